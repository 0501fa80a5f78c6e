"""Detectors: code that finds evidence in any run, with no check or rubric written for it.

A detector is a function that takes a `Scan` and yields `Finding`s. `table.py` lists them all, and
says how to add one. The three functions here run the detectors of one grade:

    scan = Scan(run, signals, bad=True)
    checks = faults_in(scan) + signs_in(scan)
"""

import functools
from collections.abc import Iterator

from culpable._evidence.detectors.scan import Finding, Need, Scan
from culpable._evidence.detectors.table import DETECTORS, Detector, Grade, reported_elsewhere
from culpable._model import Check, Hint
from culpable._model.graph.order import ancestors
from culpable._model.text import error_text
from culpable._runtime.logs import log_fault

__all__ = ["DETECTORS", "Scan", "faults_in", "hints_in", "signs_in"]


def faults_in(scan: Scan) -> list[Check]:
    """A failed check for each fault in a run. A `mild` finding is reported as a sign."""
    return [_check(detector, finding, scan) for detector, finding in _findings(scan, "fault")]


def signs_in(scan: Scan) -> list[Check]:
    """A failed check with the method `sign` for each sign in a run."""
    return [_check(detector, finding, scan) for detector, finding in _findings(scan, "sign")]


def hints_in(scan: Scan) -> list[Hint]:
    """The hints at where to look in a run."""
    return [
        Hint(kind=detector.name, step=finding.step, reason=finding.reason)
        for detector, finding in _findings(scan, "hint")
    ]


def _findings(scan: Scan, grade: Grade) -> Iterator[tuple[Detector, Finding]]:
    for detector in _detectors_to_run(grade, scan.has):
        try:
            findings = list(detector.find(scan))
            if findings and detector.grade == "sign":
                findings = _one_for_each_event(findings, detector, scan)
        except Exception as error:  # Recorded data takes any shape, and the others may still tell.
            log_fault(scan.run.id, f"the detector {detector.name} raised {error_text(error)}")
            continue
        for finding in findings:
            yield detector, finding


@functools.cache
def _detectors_to_run(grade: Grade, needs_met: frozenset[Need]) -> list[Detector]:
    detectors = []
    for detector in DETECTORS.values():
        runs_with = "fault" if detector.softens_a_fault else detector.grade
        is_met = detector.needs is None or detector.needs in needs_met
        if runs_with == grade and is_met and detector.find is not reported_elsewhere:
            detectors.append(detector)
    return detectors


def _one_for_each_event(findings: list[Finding], detector: Detector, scan: Scan) -> list[Finding]:
    """Drop a finding if a step inside its step has one, or if `yields_to` finds the same step."""
    covered = {outer.index for each in findings for outer in ancestors(scan.run, each.step)}
    if detector.yields_to:
        covered.update(each.step for each in DETECTORS[detector.yields_to].find(scan))
    return [finding for finding in findings if finding.step not in covered]


def _check(detector: Detector, finding: Finding, scan: Scan) -> Check:
    method = detector.method
    if finding.mild or detector.grade == "sign":
        method = "sign"
    consumer = None
    if finding.consumer is not None:
        consumer = scan.run.steps[finding.consumer].agent
    return Check(
        name=detector.name,
        category=finding.category or detector.name,
        status="fail",
        method=method,
        step=finding.step,
        consumer=consumer,
        consumer_step=finding.consumer,
        reason=finding.reason,
        related=finding.related,
        key=finding.key,
        recovered=finding.recovered,
    )
