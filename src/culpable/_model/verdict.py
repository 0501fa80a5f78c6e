"""The verdict on a run, its parts, and the sections in which it is printed."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future  # noqa: F401
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, TypeAlias

from culpable._model.evidence import Check, Gap, Problem, Quotation
from culpable._model.fingerprints import FAILED, CauseKey, field_of, fingerprint_of
from culpable._model.lazy import LazyField
from culpable._model.methods import traits_of
from culpable._model.provenance import Provenance
from culpable._model.record import Record, copy_of, evolve
from culpable._model.run import Run, label_of
from culpable._model.signals import Signal
from culpable._model.summary import LINES_SHOWN, Section, Summary
from culpable._model.text import one_line, shortened
from culpable._model.upgrade import upgraded_verdict
from culpable._model.workers import label_at, parties_at, worker_at, worker_of

Status: TypeAlias = Literal["passed", "attributed", "unexplained", "unchecked", "paused", "pending"]

Basis: TypeAlias = Literal["replayed", "observed", "judged", "suspected"]

Excuse: TypeAlias = Literal["expected", "recovered", "unheard", "good_outcome", "replay"]

MOST_TURNS = 100
"""How far back along a thread a value is followed."""

_LONGEST_LINE = 400
_LONGEST_TRAIL = 8
BASIS_IN_WORDS = {
    "replayed": "confirmed by replay",
    "observed": "observed by code",
    "judged": "a model's judgement",
    "suspected": "a likely cause: suspected from a sign, and not proven",
}


@dataclass(frozen=True, kw_only=True)
class Cause(Record):
    """A step, a handoff or the run's input, and what was wrong with it.

    A verdict's `cause` is one, and so is each of its `secondary`, `bystanders` and `warnings`.

    Args:
        kind: Whether a step's own work, a value that it handed on, or the run's input was wrong.
        agent: The agent that answers for it, which of a handoff is the producer. A model call and
            a framework's inner node go by the name of the agent that they work for.
        consumer: Of a handoff, the agent that received the value.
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
        source: `path.py:line` of the function of the agent, node or tool at fault, if it has one.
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
        return _described(self, f"step {self.step}")


def labels_of(cause: Cause) -> tuple[str | None, str | None]:
    """Return the labels of a cause's agent and consumer."""
    return (
        cause.agent and label_of(cause.agent, cause.owner),
        cause.consumer and label_of(cause.consumer, cause.consumer_owner),
    )


def label_in(run: Run, index: int | None, agent: str) -> str:
    """Return the label of a step's worker, or `agent` if the verdict was read without its run."""
    if index is None or not run.steps:
        return agent
    return label_at(run, index)


def _described(cause: Cause, step: str) -> str:
    where = cause.place
    if cause.step is not None:
        where += f" ({step})"
    what = cause.reason or cause.category or "failed"
    return one_line(f"{where}: {_short(what)}")


def within(run: Run, index: int | None) -> str | None:
    """Return the agents around a step's worker, outermost first: `supervisor/refunds`."""
    if index is None or not run.steps:
        return None
    names = []
    step = worker_of(run, run.steps[index])
    while step.parent is not None:
        step = run.steps[step.parent]
        if not step.plumbing:
            names.append(step.label)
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
    """Which step or handoff started a run's failure, why, and how we know.

    Print it for a summary. `to_dict` and `from_dict` turn it into JSON and back.

    Args:
        status: `attributed` if there is a cause, and `unexplained` if the run is bad without one.
            A run with no known failure has `passed` if its result was checked, and is otherwise
            `unchecked`. The verdict on a `paused` or `pending` run is still to come.
        run: The run that it is about.
        cause: The first failure that mattered.
        secondary: Later failures that mattered too.
        bystanders: Failures that did not matter, each with its `excuse`.
        suspects: In a bad run, the steps worth looking at, most suspect first.
        checks: All the evidence.
        gaps: What could not be checked or done.
        signals: What users did or said about the run.
        symptom: Why the run counts as bad, if it does.
        cost: What judging it took.
        warnings: The signs that accuse nobody, earliest first.
        earlier: The values in doubt that came in with the thread's history, and who gave each.

    Example:
        >>> from culpable import Monitor, agent
        >>> count = agent(name="count", checks=[lambda step: step.output > 0])(len)
        >>> verdict = Monitor().run(count, "").verdict
        >>> verdict.status, verdict.cause.agent
        ('attributed', 'count')
    """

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
    cost: Cost = Cost()
    warnings: tuple[Cause, ...] = LazyField()  # type: ignore[assignment]
    earlier: tuple[Provenance, ...] = ()

    _coming = None  # type: Future[Verdict] | None
    """Of a `pending` verdict, the final one, which this process is working out.

    `final` is given only the verdict. This is no field: it is never stored, pickled or compared.
    """

    _has_lazy_fields = True

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"warnings": self.warnings}

    @property
    def run_id(self) -> str:
        """The id of the run, which `Monitor.feedback` takes."""
        return self.run.id

    @property
    def fingerprint(self) -> str | None:
        """A short name that runs with the same cause share, to group and alert by.

        It is `unexplained` for a bad run with no cause, and `None` for a run not known to be bad.
        """
        if self.status not in FAILED:
            return None
        return fingerprint_of(key_of(self))

    def final(self, timeout: float | None = None) -> "Verdict":
        """Return this verdict or, if it is `pending`, wait for the one that follows.

        Args:
            timeout: The most seconds to wait, after which it raises `TimeoutError`.

        Example:
            pending = Monitor(judge=judge, background=True).run(support, ticket).verdict
            print(pending.final(timeout=30).status)
        """
        if self._coming is None:
            return self
        return self._coming.result(timeout)

    async def afinal(self) -> "Verdict":
        """Return what `final` does, without blocking the event loop."""
        if self._coming is None:
            return self
        return await asyncio.shield(asyncio.wrap_future(self._coming))

    def to_dict(self) -> dict[str, Any]:
        """Return this verdict as JSON data. Of the run, that holds only the id."""
        names = [each.name for each in fields(self) if each.name != "run"]
        identity = {"run_id": self.run.id, "fingerprint": self.fingerprint}
        return identity | {name: copy_of(getattr(self, name)) for name in names}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Return the verdict that `to_dict` gave `data` for, in this release or an earlier one."""
        if isinstance(data, Mapping) and "run" not in data and "run_id" in data:
            data = {**data, "run": {"id": data["run_id"]}}
        return super().from_dict(upgraded_verdict(data))

    def _repr_html_(self) -> str:
        from culpable._model.notebook import html_of

        return html_of(summarize(self))

    def __str__(self) -> str:
        return str(summarize(self))


def key_of(verdict: Verdict) -> CauseKey:
    """Return the key of a verdict's cause, which is that of `unexplained` if it has none."""
    cause = verdict.cause
    if cause is None:
        return CauseKey()
    agent, consumer = labels_of(cause)
    rule = " ".join((cause.rule or "").split())
    if rule:
        # A judge words and categorises one mistake differently from run to run.
        return CauseKey("step", shortened(agent or "", 200), rule=rule)
    path = min(map(field_of, cause.problems), default="")
    parts = (cause.kind, agent, consumer, cause.category, path)
    return CauseKey(*(shortened(part or "", 200) for part in parts))


def with_workers_named(verdict: Verdict) -> Verdict:
    """Return a stored verdict with a worker's name wherever an earlier release had a step's own."""
    run = verdict.run
    if not any(step.kind == "model" or step.plumbing for step in run.steps):
        return verdict

    def renamed(cause: Cause) -> Cause:
        consumer_step = _consumer_step(cause, verdict)
        parties = parties_at(run, cause.step, consumer_step, cause.consumer)
        if consumer_step is None:
            parties = parties._replace(consumer_owner=cause.consumer_owner)
        return evolve(cause, **parties._asdict())

    return evolve(
        verdict,
        cause=verdict.cause and renamed(verdict.cause),
        secondary=tuple(map(renamed, verdict.secondary)),
        bystanders=tuple(map(renamed, verdict.bystanders)),
        warnings=tuple(map(renamed, verdict.warnings)),
        suspects=under_their_workers(verdict.suspects, run),
    )


def _consumer_step(cause: Cause, verdict: Verdict) -> int | None:
    """Return the step that a cause names as its consumer by that step's own name."""
    if cause.consumer is None:
        return None
    for check in verdict.checks:
        is_same = (check.status, check.step, check.consumer) == ("fail", cause.step, cause.consumer)
        if is_same and check.consumer_step is not None:
            return check.consumer_step
    return None


def under_their_workers(suspects: Sequence[Suspect], run: Run) -> tuple[Suspect, ...]:
    """Return the suspects, each with the name of the agent that answers for its step."""
    named = []
    for suspect in suspects:
        agent, _ = worker_at(run, suspect.step)
        if agent != suspect.agent:
            suspect = evolve(suspect, agent=agent)
        named.append(suspect)
    return tuple(named)


def summarize(verdict: Verdict) -> Summary:
    """Return the parts that `str`, a notebook, `show` and `diagnose` all print of a verdict."""
    return Summary(verdict.status, verdict.run, list(_sections(verdict)))


def _sections(verdict: Verdict) -> Iterator[Section]:
    run = verdict.run
    if verdict.symptom:
        yield Section("symptom", [_short(verdict.symptom)])
    if verdict.cause:
        yield from _sections_of_cause(verdict.cause, run)
    else:
        yield from _sections_in_place_of_a_cause(verdict)
    yield Section("earlier", [_short(str(each)) for each in verdict.earlier])

    secondary = [_line_of(each, run) for each in verdict.secondary]
    yield Section("secondary", secondary, [each.step for each in verdict.secondary])
    yield from _sections_of_warnings(verdict.warnings, run)
    excused = [f"{_line_of(each, run)} [{each.note}]" for each in verdict.bystanders]
    yield Section("bystander", excused, [each.step for each in verdict.bystanders])
    yield Section("replay", [_short(each) for each in _futile_repairs(verdict)])
    yield Section("gap", [_line_of_gap(gap, run) for gap in verdict.gaps])


def _sections_of_cause(cause: Cause, run: Run) -> Iterator[Section]:
    label = "likely" if cause.basis == "suspected" else "cause"
    yield Section(label, [_line_of(cause, run)], [cause.step], cause.problems)
    if cause.source:
        yield Section("source", [_short(cause.source)])
    basis = filter(None, (BASIS_IN_WORDS[cause.basis], cause.category, cause.note))
    yield Section("basis", ["; ".join(basis)])
    if len(cause.related) > 1 and run.steps:
        yield Section("steps", _trail(run, cause.related))
    yield Section("evidence", [_quoted(each) for each in cause.evidence])
    if cause.rule:
        yield Section("rule", [_short(cause.rule)])
    if cause.advice:
        yield Section("advice", [cause.advice])


def _sections_in_place_of_a_cause(verdict: Verdict) -> Iterator[Section]:
    pointed_at = [each for each in verdict.suspects if each.reason]
    passed = sum(check.status == "pass" for check in verdict.checks)
    if pointed_at:
        yield Section("suspect", [_line_of_suspect(each, verdict.run) for each in pointed_at])
    elif verdict.suspects and not verdict.earlier:
        yield Section("suspects", ["nothing in the run points anywhere"])
    elif verdict.status == "passed":
        yield Section("checks", [f"{passed} passed"])
    elif verdict.status == "unchecked" and not verdict.gaps and passed:
        advice = "for a pass, add a judge, an outcome, or a check on the step that writes it"
        yield Section("checks", [f"{passed} passed, but none covers the result; {advice}"])
    elif verdict.status == "unchecked" and not verdict.gaps:
        yield Section("checks", ["no fault seen; for a pass, add a judge, a check or an outcome"])


def _sections_of_warnings(warnings: Sequence[Cause], run: Run) -> Iterator[Section]:
    for warning in warnings[:LINES_SHOWN]:
        yield Section("warning", [f"{_line_of(warning, run)} [{warning.category}]"], [warning.step])
        if warning.advice:
            yield Section("advice", [warning.advice])
    if len(warnings) > LINES_SHOWN:
        yield Section("", [f"and {len(warnings) - LINES_SHOWN} more"])


def _line_of(cause: Cause, run: Run) -> str:
    return _described(cause, _step(run, cause.step))


def _line_of_suspect(suspect: Suspect, run: Run) -> str:
    label = label_in(run, suspect.step, suspect.agent)
    return f"{label} ({_step(run, suspect.step)}) {suspect.share:.0%}: {suspect.reason}"


def _line_of_gap(gap: Gap, run: Run) -> str:
    if gap.agent:
        gap = evolve(gap, agent=label_in(run, gap.step, gap.agent))
    return _short(str(gap))


def _quoted(quotation: Quotation) -> str:
    where = "the run" if quotation.step is None else f"step {quotation.step}"
    return f"{where}: {_short(quotation.text)}"


def _short(text: str) -> str:
    return shortened(text, _LONGEST_LINE)


def _futile_repairs(verdict: Verdict) -> list[str]:
    """Return what each repair that did not help showed, unless a bystander's note says it."""
    said = {each.note for each in verdict.bystanders}
    reasons = []
    for check in verdict.checks:
        traits = traits_of(check)
        is_repair = traits.of_replay and traits.subject != "run"
        if is_repair and check.status == "pass" and check.reason not in said:
            said.add(check.reason)
            reasons.append(check.reason)
    return reasons


def _step(run: Run, index: int | None) -> str:
    """Return a step's number, with the agents around the worker that answers for it."""
    around = within(run, index)
    if around:
        return f"step {index}, in {around}"
    return f"step {index}"


def _trail(run: Run, indexes: tuple[int, ...]) -> list[str]:
    """Return the line that shows a mistake's path, unless it never left the step that made it."""
    first_steps: dict[int, int] = {}
    for index in indexes:
        first_steps.setdefault(worker_of(run, run.steps[index]).index, index)
    if len(first_steps) < 2:
        return []
    names = [f"{label_at(run, index)} ({index})" for index in first_steps.values()]
    if len(names) > _LONGEST_TRAIL:
        names = [*names[: _LONGEST_TRAIL - 2], "...", names[-1]]
    return [" > ".join(names)]


def with_earlier_turns(run: Run, find: Callable[[], Sequence[Run | Verdict]]) -> Run:
    """Return the run, knowing where to `find` the runs before it on its thread, latest first."""
    return evolve(run, _find_earlier_turns=find)


def earlier_turns(run: Run) -> Sequence[Run | Verdict]:
    """Return the runs before this one on its thread, if it knows of any. It may read files."""
    if run._find_earlier_turns is None:
        return ()
    return run._find_earlier_turns()


def run_in(found: Run | Verdict) -> Run:
    """Return a verdict's run, or a run as it is."""
    if isinstance(found, Verdict):
        return found.run
    return found
