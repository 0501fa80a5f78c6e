"""What a verdict points at: a `Cause`, which accuses, and a `Suspect` or a `Provenance`."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from culpable._model.evidence import Problem, Quotation
from culpable._model.record import Record
from culpable._model.run import label_of
from culpable._model.text import one_line, shortened

Basis: TypeAlias = Literal["replayed", "observed", "judged", "suspected"]

Excuse: TypeAlias = Literal["expected", "recovered", "unheard", "good_outcome", "replay"]

LONGEST_LINE = 400
"""The most characters of a reason or a quotation that are printed."""

UNEXPLAINED = "unexplained"
FAILED = ("attributed", UNEXPLAINED)

_INDEX = re.compile(r"\[\d+\]")


@dataclass(frozen=True, kw_only=True)
class Cause(Record):
    """A step, a handoff or the run's input, and what was wrong with it.

    A verdict's `cause` is one, and so is each of its `secondary`, `bystanders` and `warnings`.

    A failure is `recovered` if the same agent later passed on the same input, or overwrote the same
    state keys. After an error, a fallback on the same input or another call of the same tool counts
    too, and so does a second try after a reviewer's rejection. Another item of a batch does not,
    and nothing recovers a wrong effect or an output that was used anyway.

    A step is not `unheard` if it steered the run, reviewed the result, had effects or ended the
    run. A mistake that the review found is neither `unheard` nor excused by a `good_outcome` if its
    agent ran a tool that is not marked `effects=False`.

    Args:
        kind: Whether a step's own work, a value that it handed on, or the run's input was wrong.
        agent: The agent that answers for it, which of a handoff is the producer. A model call and a
            framework's inner node go by the name of the agent that they work for. A prebuilt agent
            that is the whole graph goes by the graph's name.
        consumer: Of a handoff between two agents, the one that received the value.
        step: The index in `run.steps` of the exact step, which may lie inside `agent`.
        category: The kind of failure: a detector's or a check's name, or an exception's type.
        reason: What was wrong, in a sentence.
        basis: How we know: it was `replayed`, `observed` by code or `judged` by a model. One that
            is `suspected` rests on a sign, and is only the likely cause.
        problems: The fields that broke a contract.
        related: The path the mistake took, the steps of the loop, or the steps to repair together.
        note: Why a bystander was set aside, or what a replay showed.
        excuse: Of a bystander, the ground on which it was set aside.
        advice: Of a built-in finding or a reviewed mistake, what to do about it.
        evidence: Of a mistake that the review found, quotations of what the step did and of what
            that contradicts. Each has a `step` and a `text`.
        rule: The sentence of the agent's prompt that the mistake broke, if it broke one.
        source: `path.py:line` of the function of the agent, node or tool at fault, if it has one. A
            model call has that of the function around it.
        owner: If `agent` is a method, its class, as in `Step.owner`.
        consumer_owner: The same for `consumer`.

    Example:
        >>> cause = Cause(kind="handoff", agent="triage", consumer="route", step=0, reason="no id")
        >>> print(cause)
        triage -> route (step 0): no id
    """

    kind: Literal["step", "handoff", "input"]
    agent: str | None = None
    consumer: str | None = None
    step: int | None = None
    category: str | None = None
    reason: str = ""
    basis: Basis = "observed"
    problems: tuple[Problem, ...] = ()
    related: tuple[int, ...] = ()
    note: str = ""
    excuse: Excuse | None = None
    advice: str = ""
    evidence: tuple[Quotation, ...] = ()
    rule: str | None = None
    source: str | None = None
    owner: str | None = None
    consumer_owner: str | None = None

    @property
    def place(self) -> str:
        """The cause's place as text: `retrieve`, `triage -> route` or `input -> triage`."""
        start, end = labels_of(self)
        if start is None:
            start = "input" if self.kind == "input" else "unrecorded code"
        if not end or end == start:
            return one_line(start)
        return one_line(f"{start} -> {end}")

    def __str__(self) -> str:
        return described(self, f"step {self.step}")


def labels_of(cause: Cause) -> tuple[str | None, str | None]:
    """Return the labels of a cause's agent and consumer."""
    return (
        cause.agent and label_of(cause.agent, cause.owner),
        cause.consumer and label_of(cause.consumer, cause.consumer_owner),
    )


def described(cause: Cause, step: str) -> str:
    """Return a cause in one line, with `step` as the words for its step."""
    where = cause.place
    if cause.step is not None:
        where += f" ({step})"
    what = cause.reason or cause.category or "failed"
    return one_line(f"{where}: {shortened(what, LONGEST_LINE)}")


@dataclass(frozen=True, kw_only=True)
class Suspect(Record):
    """A step worth looking at. Its share of suspicion is no probability and names no cause."""

    agent: str
    step: int
    share: float
    """Its score, over the sum for all steps but a framework's plumbing."""
    trail: tuple[str, ...] = ()
    """What the share is made of."""
    reason: str = ""
    """The strongest evidence against it. A printed verdict leaves out a suspect that has none."""


@dataclass(frozen=True, kw_only=True)
class Provenance(Record):
    """Which step introduced a value and which passed it on, as `why` found it."""

    value: str
    agent: str | None
    """Who introduced it. `None` if it was in the input, or in a history that is not stored."""
    step: int | None
    excerpt: str
    """The text around it, where it first appeared."""
    carriers: tuple[int, ...]
    """The later steps that passed it on."""
    in_result: bool
    """Whether it reached the run's result."""
    owner: str | None = None
    from_history: bool = False
    """It came in with the thread's history."""
    earlier_run: str | None = None
    """The turn of the thread that introduced it. If this is set, `step` is a step of that run."""

    def __str__(self) -> str:
        source = "the input" if self.earlier_run else "the run's input"
        if self.agent is not None:
            source = f"{label_of(self.agent, self.owner)} (step {self.step})"
        if self.earlier_run:
            source += f" of the earlier run {self.earlier_run}"
        elif self.from_history:
            source = "the history of earlier turns"
        return one_line(f"{self.value!r} came from {source}: {self.excerpt}")


class CauseKey(NamedTuple):
    """What stays of a cause from run to run: no value, wording, step index or version.

    The log, the scores, the cases and `verify` all group failed runs by it.
    """

    kind: str = UNEXPLAINED
    agent: str = ""
    consumer: str = ""
    category: str = ""
    field: str = ""
    rule: str = ""
    """The sentence of the agent's prompt that was broken. It stands in for category and field."""

    @property
    def parts(self) -> tuple[str, ...]:
        """The key as it is hashed and saved, in which `rule` is left out if there is none."""
        return tuple(self) if self.rule else self[:-1]

    def __str__(self) -> str:
        place = self.agent or self.kind
        if self.consumer and self.consumer != place:
            place += f" -> {self.consumer}"
        if self.rule:
            return one_line(f'{place}, rule "{shortened(self.rule, 200)}"')
        what = " in ".join(filter(None, (self.category, self.field)))
        return one_line(f"{place}: {what}" if what else place)


def fingerprint_of(key: CauseKey) -> str:
    """Return a short name for a key. Alerts are written against it, so it must never change."""
    if key.kind == UNEXPLAINED:
        return UNEXPLAINED
    return hashlib.sha256(json.dumps(key.parts).encode()).hexdigest()[:12]


def field_of(problem: Problem) -> str:
    """Return the path of a problem's field, with `[]` for any item of a list."""
    return shortened(_INDEX.sub("[]", problem.path), 200)
