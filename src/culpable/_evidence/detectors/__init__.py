"""Running the detectors over a run. `table.py` lists them."""

import functools
from collections.abc import Iterator

from culpable._evidence.detectors.scan import Finding, Need, Scan
from culpable._evidence.detectors.table import DETECTORS, Detector, Find
from culpable._logs import log_fault
from culpable._model import Check, Hint
from culpable._text import error_text

__all__ = ["DETECTORS", "Scan", "faults_in", "hints_in", "signs_in"]


def faults_in(scan: Scan) -> list[Check]:
    """A failed check for each finding of a fault's detector. A mild finding makes a sign's."""
    return [_check(each, found, scan) for each, found in _findings(scan, "fault")]


def signs_in(scan: Scan) -> list[Check]:
    return [_check(each, found, scan) for each, found in _findings(scan, "sign")]


def hints_in(scan: Scan) -> list[Hint]:
    found = _findings(scan, "hint")
    return [Hint(kind=each.name, step=hint.step, reason=hint.reason) for each, hint in found]


def _findings(scan: Scan, grade: str) -> Iterator[tuple[Detector, Finding]]:
    for each, find in _applicable(grade, scan.has):
        try:
            found = list(find(scan))
        except Exception as error:  # Recorded data takes any shape, and the others may still tell.
            log_fault(scan.run.id, f"the detector {each.name} raised {error_text(error)}")
        else:
            for finding in found:
                yield each, finding


@functools.cache
def _applicable(grade: str, has: frozenset[Need]) -> list[tuple[Detector, Find]]:
    rows = (each for each in DETECTORS.values() if each.grade == grade)
    return [(each, each.find) for each in rows if each.find and each.needs in (None, *has)]


def _check(detector: Detector, found: Finding, scan: Scan) -> Check:
    return Check(
        name=detector.name,
        category=found.category or detector.name,
        status="fail",
        method="sign" if found.mild or detector.grade == "sign" else detector.method,
        step=found.step,
        consumer=None if found.consumer is None else scan.run.steps[found.consumer].agent,
        consumer_step=found.consumer,
        reason=found.reason,
        related=found.related,
    )
