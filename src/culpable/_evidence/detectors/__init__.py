"""Detectors: code that finds evidence in any run, with no check or rubric written for it.

A detector is a function that takes a `Scan` and yields `Finding`s. `table.py` lists them all, and
says how to add one. The three functions here run the detectors of one grade:

    scan = Scan(run, signals, bad=True)
    checks = faults_in(scan) + signs_in(scan)
"""

import functools
from collections.abc import Iterator

from culpable._evidence.detectors.scan import Finding, Need, Scan
from culpable._evidence.detectors.table import DETECTORS, Detector, Find, Grade
from culpable._model import Check, Hint
from culpable._model.graph.order import ancestors
from culpable._model.text import error_text
from culpable._runtime.logs import log_fault

__all__ = ["DETECTORS", "Scan", "faults_in", "hints_in", "signs_in"]


def faults_in(scan: Scan) -> list[Check]:
    """A failed check for each fault in a run. That of a `mild` finding has the method `sign`."""
    return [_check(detector, found, scan) for detector, found in _findings(scan, "fault")]


def signs_in(scan: Scan) -> list[Check]:
    """A failed check with the method `sign` for each sign in a run."""
    return [_check(detector, found, scan) for detector, found in _findings(scan, "sign")]


def hints_in(scan: Scan) -> list[Hint]:
    """The hints at where to look in a run."""
    return [
        Hint(kind=detector.name, step=found.step, reason=found.reason)
        for detector, found in _findings(scan, "hint")
    ]


def _findings(scan: Scan, grade: Grade) -> Iterator[tuple[Detector, Finding]]:
    for detector, find in _applicable(grade, scan.has):
        try:
            findings = _one_for_each_event(list(find(scan)), detector, scan)
        except Exception as error:  # Recorded data takes any shape, and the others may still tell.
            log_fault(scan.run.id, f"the detector {detector.name} raised {error_text(error)}")
            continue
        for finding in findings:
            yield detector, finding


def _one_for_each_event(findings: list[Finding], detector: Detector, scan: Scan) -> list[Finding]:
    """A sign's findings, less those on a step that only passed the event on, or is named for it."""
    if not findings or detector.grade != "sign":
        return findings
    covered = {outer.index for each in findings for outer in ancestors(scan.run, each.step)}
    if detector.yields_to:
        find_other = DETECTORS[detector.yields_to].find
        assert find_other is not None
        covered.update(each.step for each in find_other(scan))
    return [each for each in findings if each.step not in covered]


@functools.cache
def _applicable(grade: Grade, has: frozenset[Need]) -> list[tuple[Detector, Find]]:
    """The detectors of a grade whose needs a run meets, each with its function."""
    applicable = []
    for detector in DETECTORS.values():
        is_met = detector.needs is None or detector.needs in has
        looked_for_as = "fault" if detector.softens_a_fault else detector.grade
        if looked_for_as == grade and detector.find and is_met:
            applicable.append((detector, detector.find))
    return applicable


def _check(detector: Detector, found: Finding, scan: Scan) -> Check:
    method = detector.method
    if found.mild or detector.grade == "sign":
        method = "sign"
    consumer = None
    if found.consumer is not None:
        consumer = scan.run.steps[found.consumer].agent
    return Check(
        name=detector.name,
        category=found.category or detector.name,
        status="fail",
        method=method,
        step=found.step,
        consumer=consumer,
        consumer_step=found.consumer,
        reason=found.reason,
        related=found.related,
        key=found.key,
        recovered=found.recovered,
    )
