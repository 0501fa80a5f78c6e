"""What is known about a run, and what is not."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from culpable._model.record import Json, Record
from culpable._model.text import one_line, quoted

Method: TypeAlias = Literal[
    "contract",  # `accepts` or `returns`
    "check",  # one of an agent's `checks`
    "requires",  # one of an agent's `requires`; if it fails, the step was blocked
    "retry",  # a step was tried again for the check of this name; `related` is the next try
    "rubric",  # an agent's `rubric`
    "handoff",  # a consumer's `needs`, or the handoff question on a bad run
    "outcome",
    "error",  # an error that no step raised: a reducer's, or one that a tool returned as text
    "lost",  # a dropped key, a `goto` to nowhere, a tool call left without its result
    "loop",
    "fault",  # a detector saw that a step's work failed
    "sign",  # a detector saw something that is often harmless
    "hint",  # a sign that the baseline's good runs often show
    "review",  # the judge read the whole run
    "trajectory",  # the same, in runs stored before the review quoted its evidence
    "control",  # the unrepaired replay: it passes if the run still fails
    "repair",  # fails if repairing the step mended the run, passes if it did not
    "recording",  # part of the run is missing from the record
]


@dataclass(frozen=True, kw_only=True)
class Problem(Record):
    """One way in which a value breaks a contract."""

    path: str
    """Where, such as `documents[0].title`. Empty for the value as a whole."""
    expected: str
    got: Json = None
    missing: bool = False

    def __str__(self) -> str:
        got = "missing" if self.missing else quoted(self.got)
        return one_line(f"{self.path or 'the value'} is {got}, expected {self.expected}")


@dataclass(frozen=True, kw_only=True)
class Quotation(Record):
    """Words that a judge cited, and that code then found in the run."""

    step: int | None = None
    """The step that wrote them or first received them. `None` is the run's input or feedback."""
    text: str


@dataclass(frozen=True, kw_only=True)
class Check(Record):
    """One piece of evidence about a step, a handoff or the outcome.

    Args:
        name: The name of the check, contract, rubric or detector.
        status: `pass` or `fail`; or `error` or `skipped`, which leave a gap.
        source: Whether code, a model or a replay gave the answer.
        method: How it was found: `contract`, `check`, `requires`, `retry`, `rubric`, `handoff`,
            `outcome`, `error`, `lost`, `loop`, `fault`, `sign`, `hint`, `review`, `control`,
            `repair` or `recording`. Runs of 0.2 and earlier have `trajectory` for `review`.
        category: The kind of failure.
        consumer: Of a handoff, the agent that received the value. `consumer_step` is its step.
        reason: What was wrong, in a sentence.
        problems: The fields that broke a contract.

    Example:
        >>> Check(name="is_polite", status="fail", step=0, reason="it is curt").answered
        True
    """

    name: str
    status: Literal["pass", "fail", "error", "skipped"]
    step: int | None = None
    """Who answers for it: of a failed handoff, the producer. `None` is the run or its input."""
    source: Literal["code", "model", "replay"] = "code"
    method: Method = "check"
    category: str | None = None
    consumer: str | None = None
    consumer_step: int | None = None
    reason: str = ""
    problems: tuple[Problem, ...] = ()
    related: tuple[int, ...] = ()
    """The path a mistake took, the steps of a loop, or the steps repaired together."""
    assumed: bool = False
    """The step was not seen to write the value. It is named because of the order of the steps."""
    implied: bool = False
    """Of a contract, that it came from a type annotation and nobody asked for it."""
    key: str | None = None
    """Of a sign, the key of the step's output that it speaks of, if it speaks of only one."""
    recovered: bool = False
    """Of a sign, that the run got past what it flags. It warns, and is never the cause."""
    evidence: tuple[Quotation, ...] = ()
    """Of a mistake that the review found, what the step did and what that contradicts."""
    rule: str | None = None
    """The sentence of the agent's prompt that the mistake broke."""
    advice: str = ""
    """What the judge says to change."""

    @property
    def answered(self) -> bool:
        """Whether the check passed or failed, as opposed to leaving a gap."""
        return self.status in ("pass", "fail")


@dataclass(frozen=True, kw_only=True)
class Gap(Record):
    """Something that could not be checked or done, and why."""

    name: str
    reason: str
    step: int | None = None
    agent: str | None = None

    def __str__(self) -> str:
        what = f"{self.agent}, {self.name}" if self.agent else self.name
        return one_line(f"{what}: {self.reason}")


@dataclass(frozen=True, kw_only=True)
class Hint(Record):
    """A reason to suspect a step that is too weak to accuse it."""

    kind: str
    step: int
    reason: str = ""


def merged(old: Sequence[Check], new: list[Check]) -> list[Check]:
    """Return both lists as one. A new check replaces an old one, unless only that has an answer."""
    if not old or not new:
        return [*old, *new]
    by_question = dict(_keyed(old))
    for key, check in _keyed(new):
        if check.answered or key not in by_question or not by_question[key].answered:
            by_question[key] = check
    return list(by_question.values())


def _keyed(checks: Sequence[Check]) -> Iterator[tuple[Hashable, Check]]:
    seen: Counter[Hashable] = Counter()  # Two lambdas on one step have the same name.
    for check in checks:
        key = check.method, check.name, check.step, check.consumer_step
        seen[key] += 1
        yield (key, seen[key]), check
