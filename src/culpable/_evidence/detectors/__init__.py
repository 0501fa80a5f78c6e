"""The one list of detectors: evidence that code finds in any run, with no check or rubric.

To add one, write a function of a `Scan` that yields `Finding`s, and give it a row here.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from culpable._evidence.detectors import commitment, complaints, hints, instructions, loops, tools
from culpable._evidence.detectors.scan import Finding, Scan
from culpable._model import Check, Hint
from culpable._model.evidence import Method

__all__ = ["BY_NAME", "DETECTORS", "Scan", "faults_in", "hints_in"]


@dataclass(frozen=True)
class Detector:
    name: str
    """The category of what it finds, and its key in `Weights.hints`."""
    grade: Literal["fault", "hint"]
    find: Callable[[Scan], Iterable[Finding]]
    _: KW_ONLY
    weight: float | None = None
    """What a finding adds to a step's suspicion."""
    method: Method = "error"
    """That of a fault's check."""
    to_judge: Literal["hidden", "flag", "suspect"] = "flag"
    """What trajectory analysis makes of a finding."""


def _first(find: Callable[[Scan], Iterable[Finding]]) -> Callable[[Scan], Iterable[Finding]]:
    """A detector of words, for a bad run's earliest such step only: later ones tend to follow."""
    return lambda scan: itertools.islice(find(scan), 1) if scan.bad else ()


DETECTORS = (
    Detector("tool_error", "fault", tools.returned_errors, weight=0.30),
    Detector("loop", "fault", loops.loops, method="loop"),
    Detector("invention", "hint", _first(hints.inventions), weight=0.60, to_judge="suspect"),
    Detector("unsupported_claim", "hint", _first(hints.unsupported_claims), weight=0.35),
    Detector("commitment", "hint", _first(commitment.commitment), weight=0.25, to_judge="hidden"),
    Detector("unrecovered_error", "hint", _first(hints.unrecovered_errors), weight=0.15),
    Detector("empty_result", "hint", _first(hints.empty_results), weight=0.40),
    Detector(
        "ignored_instruction",
        "hint",
        _first(instructions.ignored_instructions),
        weight=0.15,
        to_judge="suspect",
    ),
    Detector("asked_again", "hint", _first(instructions.asked_again), weight=0.10),
    Detector("first_attempt", "hint", _first(hints.first_attempt), weight=0.20, to_judge="hidden"),
    Detector("quoted", "hint", complaints.quoted_values, weight=0.50),
)
BY_NAME = {each.name: each for each in DETECTORS}
_FAULTS = [each for each in DETECTORS if each.grade == "fault"]


def faults_in(scan: Scan) -> list[Check]:
    """A failed check for each finding that accuses a step."""
    return [
        Check(
            name=each.name,
            category=each.name,
            status="fail",
            method=each.method,
            step=found.step,
            reason=found.reason,
            related=found.related,
        )
        for each in _FAULTS
        for found in each.find(scan)
    ]


def hints_in(scan: Scan) -> list[Hint]:
    """A hint for each finding that adds suspicion."""
    return [
        Hint(kind=each.name, step=found.step, reason=found.reason)
        for each in DETECTORS
        if each.weight is not None
        for found in each.find(scan)
    ]
