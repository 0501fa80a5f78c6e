"""The verdict on a run, its parts, and the sections in which it is printed."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, TypeAlias

from culpable._model.evidence import Check, Gap, Problem, Quotation
from culpable._model.lazy import LazyField
from culpable._model.methods import traits_of
from culpable._model.provenance import Provenance
from culpable._model.record import Record, copy_of, evolve
from culpable._model.run import Run, label_of
from culpable._model.signals import Signal
from culpable._model.summary import LINES_SHOWN, Section, Summary
from culpable._model.upgrade import upgraded_verdict
from culpable._model.workers import name_of_worker, worker_of
from culpable._text import one_line, shortened

Status: TypeAlias = Literal["passed", "attributed", "unexplained", "unchecked", "paused", "pending"]

Basis: TypeAlias = Literal["replayed", "observed", "judged", "suspected"]

Excuse: TypeAlias = Literal["expected", "recovered", "unheard", "good_outcome", "replay"]

MOST_TURNS = 100
"""How far back along a thread a value is followed."""

_BASIS = {
    "replayed": "confirmed by replay",
    "observed": "observed by code",
    "judged": "a model's judgement",
    "suspected": "suspected from a sign, and not proven",
}


@dataclass(frozen=True, kw_only=True)
class Cause(Record):
    """A step, a handoff or the run's input, and what was wrong with it."""

    kind: Literal["step", "handoff", "input"]
    agent: str | None = None
    """Of a handoff, the producer."""
    consumer: str | None = None
    step: int | None = None
    category: str | None = None
    reason: str = ""
    basis: Basis = "observed"
    problems: tuple[Problem, ...] = ()
    related: tuple[int, ...] = ()
    """The path the mistake took, the steps of the loop, or the steps to repair together."""
    note: str = ""
    """Why a bystander was set aside, or what a replay showed."""
    excuse: Excuse | None = None
    """Of a bystander, the ground on which it was set aside."""
    advice: str = ""
    """Of a built-in finding or a reviewed mistake, what to do about it."""
    evidence: tuple[Quotation, ...] = ()
    """Of a mistake that the review found, what the step did and what that contradicts."""
    rule: str | None = None
    """The sentence of the agent's prompt that the mistake broke, if it broke one."""
    owner: str | None = None
    consumer_owner: str | None = None
    """The `Step.owner` of the agent, and of the consumer."""

    @property
    def place(self) -> str:
        """The cause's place as text: `retrieve`, `triage -> route` or `input -> triage`."""
        start, end = labels_of(self)
        if start is None:
            start = "input" if self.kind == "input" else "unrecorded code"
        return one_line(f"{start} -> {end}" if end else f"{start}")

    def __str__(self) -> str:
        return _described(self, f"step {self.step}")


def labels_of(cause: Cause) -> tuple[str | None, str | None]:
    """The labels of a cause's agent and consumer."""
    return (
        cause.agent and label_of(cause.agent, cause.owner),
        cause.consumer and label_of(cause.consumer, cause.consumer_owner),
    )


def label_in(run: Run, index: int | None, agent: str) -> str:
    """A step's label. A verdict that was read without its run has only the agent's name."""
    return run.steps[index].label if run.steps and index is not None else agent


def _described(cause: Cause, step: str) -> str:
    where = cause.place if cause.step is None else f"{cause.place} ({step})"
    return one_line(f"{where}: {shortened(cause.reason or cause.category or 'failed', 400)}")


def within(run: Run, index: int | None) -> str | None:
    """The agents around a step, outermost first. Many workers have a node named `model`."""
    names: list[str] = []
    while index is not None and run.steps and (index := run.steps[index].parent) is not None:
        names.append(run.steps[index].label)
    return shortened("/".join(dict.fromkeys(reversed(names))), 80) or None


@dataclass(frozen=True, kw_only=True)
class Suspect(Record):
    """A step worth looking at. Its share of suspicion is no probability and names no cause."""

    agent: str
    step: int
    share: float
    trail: tuple[str, ...] = ()
    """What the share is made of."""
    reason: str = ""
    """The strongest evidence against it. Empty if only its role and its place speak."""


@dataclass(frozen=True, kw_only=True)
class Cost(Record):
    """The questions, tokens and time that judging a run took. The judge reports the tokens."""

    questions: int = 0
    cached: int = 0
    """The questions that were not asked, since the monitor knew their answers."""
    tokens_in: int = 0
    tokens_out: int = 0
    tokens_cached: int = 0
    """Those of `tokens_in` that the provider took from its cache."""
    seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Verdict(Record):
    """Which step or handoff started a run's failure, why, and how we know."""

    status: Status
    run: Run = field(repr=False)
    cause: Cause | None = None
    secondary: tuple[Cause, ...] = ()
    bystanders: tuple[Cause, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    checks: tuple[Check, ...] = ()
    gaps: tuple[Gap, ...] = ()
    signals: tuple[Signal, ...] = ()
    symptom: str | None = None
    """Why the run counts as bad, if it does."""
    cost: Cost = Cost()
    warnings: tuple[Cause, ...] = LazyField()  # type: ignore[assignment]
    """The signs that accuse nobody, earliest first."""
    earlier: tuple[Provenance, ...] = ()
    """The values in doubt that came in with the thread's history, and who introduced each."""

    _has_lazy_fields = True

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"warnings": self.warnings}

    @property
    def run_id(self) -> str:
        return self.run.id

    def final(self, timeout: float | None = None) -> "Verdict":
        """This verdict or, if it is `pending`, the one that follows. May raise `TimeoutError`."""
        coming: Future[Verdict] | None = vars(self).get("_coming")
        return coming.result(timeout) if coming else self

    async def afinal(self) -> "Verdict":
        """The verdict that `final` gives, without blocking the event loop."""
        coming: Future[Verdict] | None = vars(self).get("_coming")
        return await asyncio.shield(asyncio.wrap_future(coming)) if coming else self

    def to_dict(self) -> dict[str, Any]:
        names = [each.name for each in fields(self) if each.name != "run"]
        return {"run_id": self.run.id} | {name: copy_of(getattr(self, name)) for name in names}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The verdict that `to_dict` gave `data` for. Of its run, that holds only the id."""
        if isinstance(data, Mapping) and "run" not in data and "run_id" in data:
            data = {**data, "run": {"id": data["run_id"]}}
        return super().from_dict(upgraded_verdict(data))

    def _repr_html_(self) -> str:
        from culpable._model.notebook import html_of

        return html_of(summarize(self))

    def __str__(self) -> str:
        return str(summarize(self))


def summarize(verdict: Verdict) -> Summary:
    """The parts that `str`, a notebook, `show` and `diagnose` all print of a verdict."""
    return Summary(verdict.status, verdict.run, list(_sections(verdict)))


def _sections(verdict: Verdict) -> Iterator[Section]:
    run, secondary, bystanders = verdict.run, verdict.secondary, verdict.bystanders

    def described(cause: Cause) -> str:
        return _described(cause, _step(run, cause.step))

    if verdict.symptom:
        yield Section("symptom", [shortened(verdict.symptom, 400)])
    if cause := verdict.cause:
        label = "likely" if cause.basis == "suspected" else "cause"
        yield Section(label, [described(cause)], [cause.step], cause.problems)
        basis = filter(None, (_BASIS[cause.basis], cause.category, cause.note))
        yield Section("basis", ["; ".join(basis)])
        if len(cause.related) > 1 and run.steps:
            yield Section("steps", _trail(run, cause.related))
        yield Section("evidence", [_quoted(each) for each in cause.evidence])
        yield Section("rule", [shortened(cause.rule, 400)] if cause.rule else [])
        yield Section("advice", [cause.advice] if cause.advice else [])
    elif pointed_at := [each for each in verdict.suspects if each.reason]:
        lines = [
            f"{label_in(run, s.step, s.agent)} ({_step(run, s.step)}) {s.share:.0%}: {s.reason}"
            for s in pointed_at
        ]
        yield Section("suspect", lines)
    elif verdict.suspects and not verdict.earlier:
        yield Section("suspects", ["nothing in the run points anywhere"])
    elif verdict.status == "passed":
        yield Section("checks", [f"{sum(c.status == 'pass' for c in verdict.checks)} passed"])
    elif verdict.status == "unchecked" and not verdict.gaps:
        yield Section("checks", ["no fault seen; for a pass, add a judge, a check or an outcome"])
    yield Section("earlier", [shortened(str(each), 400) for each in verdict.earlier])
    yield Section("secondary", list(map(described, secondary)), [each.step for each in secondary])
    for warning in verdict.warnings[:LINES_SHOWN]:
        yield Section("warning", [f"{described(warning)} [{warning.category}]"], [warning.step])
        yield Section("advice", [warning.advice] if warning.advice else [])
    if (more := len(verdict.warnings) - LINES_SHOWN) > 0:
        yield Section("", [f"and {more} more"])
    excused = [f"{described(each)} [{each.note}]" for each in bystanders]
    yield Section("bystander", excused, [each.step for each in bystanders])
    yield Section("replay", [shortened(each, 400) for each in _futile_repairs(verdict)])
    gaps = (evolve(g, agent=g.agent and label_in(run, g.step, g.agent)) for g in verdict.gaps)
    yield Section("gap", [shortened(str(gap), 400) for gap in gaps])


def _quoted(quotation: Quotation) -> str:
    where = "the run" if quotation.step is None else f"step {quotation.step}"
    return f"{where}: {shortened(quotation.text, 400)}"


def _futile_repairs(verdict: Verdict) -> list[str]:
    said = {each.note for each in verdict.bystanders}
    passed = ((check, traits_of(check)) for check in verdict.checks if check.status == "pass")
    tried = (c.reason for c, traits in passed if traits.of_replay and traits.subject != "run")
    return [reason for reason in dict.fromkeys(tried) if reason not in said]


def _step(run: Run, index: int | None) -> str:
    """Return a step's number, with the agents around the worker that answers for it."""
    around = None
    if index is not None and run.steps:
        around = within(run, worker_of(run, run.steps[index]).index)
    return f"step {index}, in {around}" if around else f"step {index}"


def _trail(run: Run, indexes: tuple[int, ...]) -> list[str]:
    """Return the line that shows a mistake's path, unless it never left the step that made it."""
    workers = {worker_of(run, run.steps[index]).index: index for index in reversed(indexes)}
    if len(workers) < 2:
        return []
    names = [
        f"{name_of_worker(run, run.steps[worker])} ({index})"
        for worker, index in sorted(workers.items(), key=lambda each: indexes.index(each[1]))
    ]
    if len(names) > 8:
        names = [*names[:6], "...", names[-1]]
    return [" > ".join(names)]


def with_earlier_turns(run: Run, find: Callable[[], Sequence[Run | Verdict]]) -> Run:
    """`run`, knowing where to `find` the runs before it on its thread, latest first."""
    return evolve(run, _earlier_turns=find)


def earlier_turns(run: Run) -> Sequence[Run | Verdict]:
    """What `with_earlier_turns` told a run of. It may read files."""
    find: Callable[[], Sequence[Run | Verdict]] = vars(run).get("_earlier_turns", tuple)
    return find()


def run_in(found: Run | Verdict) -> Run:
    return found.run if isinstance(found, Verdict) else found
