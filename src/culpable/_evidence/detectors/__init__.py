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
from culpable._logs import log_fault
from culpable._model import Check, Hint
from culpable._text import error_text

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
            findings = list(find(scan))
        except Exception as error:  # Recorded data takes any shape, and the others may still tell.
            log_fault(scan.run.id, f"the detector {detector.name} raised {error_text(error)}")
            continue
        for finding in findings:
            yield detector, finding


@functools.cache
def _applicable(grade: Grade, has: frozenset[Need]) -> list[tuple[Detector, Find]]:
    """The detectors of a grade whose needs a run meets, each with its function."""
    applicable = []
    for detector in DETECTORS.values():
        is_met = detector.needs is None or detector.needs in has
        if detector.grade == grade and detector.find and is_met:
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
    )
