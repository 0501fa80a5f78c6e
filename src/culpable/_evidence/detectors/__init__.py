"""Running the detectors over a run. `table.py` lists them."""

from collections.abc import Iterator

from culpable._evidence.detectors.scan import Finding, Scan
from culpable._evidence.detectors.table import DETECTORS, Detector
from culpable._logs import log_fault
from culpable._model import Check, Hint
from culpable._text import error_text

__all__ = ["DETECTORS", "Scan", "faults_in", "hints_in", "signs_in"]

_BY_GRADE = {
    grade: [each for each in DETECTORS.values() if each.grade == grade]
    for grade in ("fault", "sign", "hint")
}


def faults_in(scan: Scan) -> list[Check]:
    """A failed check for each finding of a fault's detector. A mild finding makes a sign's."""
    return [_check(each, found, scan) for each, found in _findings(scan, "fault")]


def signs_in(scan: Scan) -> list[Check]:
    return [_check(each, found, scan) for each, found in _findings(scan, "sign")]


def hints_in(scan: Scan) -> list[Hint]:
    found = _findings(scan, "hint")
    return [Hint(kind=each.name, step=hint.step, reason=hint.reason) for each, hint in found]


def _findings(scan: Scan, grade: str) -> Iterator[tuple[Detector, Finding]]:
    lacks = {"models": not scan.models, "tools": not scan.tools, "checks": not scan.run.checks}
    for each in _BY_GRADE[grade]:
        if each.find is None or (each.needs and lacks[each.needs]):
            continue
        try:
            found = list(each.find(scan))
        except Exception as error:  # Recorded data takes any shape, and the others may still tell.
            log_fault(scan.run.id, f"the detector {each.name} raised {error_text(error)}")
        else:
            yield from ((each, finding) for finding in found)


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
