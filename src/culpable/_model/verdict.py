"""The verdict on a run, and what is read off it."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from culpable._model.cause import (
    FAILED,
    Cause,
    CauseKey,
    Provenance,
    Suspect,
    field_of,
    fingerprint_of,
    labels_of,
)
from culpable._model.evidence import Check, Gap
from culpable._model.methods import REQUIRES, RETRY, traits_of
from culpable._model.record import LazyField, Local, Record, copy_of, evolve
from culpable._model.run import Run, RunLocal
from culpable._model.sections import summarize
from culpable._model.signals import Signal
from culpable._model.text import shortened
from culpable._model.upgrade import upgraded_verdict
from culpable._model.workers import parties_at, worker_at

Status: TypeAlias = Literal["passed", "attributed", "unexplained", "unchecked", "paused", "pending"]

MOST_TURNS = 100
"""How far back along a thread a value is followed."""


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


class ComingVerdict(Local):
    """The final verdict that this process is working out, for `final` of a `pending` one."""

    def __init__(self, future: "Future[Verdict]") -> None:
        self.future = future


@dataclass(frozen=True, kw_only=True)
class Verdict(Record):
    """Which step or handoff started a run's failure, why, and how we know.

    Print it for a summary. `to_dict` and `from_dict` turn it into JSON and back.

    A run's result counts as checked by the `outcome`, by the review, or by a check, rubric or
    explicit contract. Those three must be on the step that wrote the result, on a step around that
    one, or on a step whose output became the result unchanged. A contract that comes from an
    annotation does not pass a run.

    A step that only passes on its child's exception is not blamed. A failure with no path to the
    result comes after those that have one. A sign is too usual to be the likely cause if the
    baseline says so or, without one, if at least five of the store's last 100 runs are good runs
    that show it, and those are 5% of that agent's.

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
        earlier: The values in doubt that came in with the thread's history, and who gave each. They
            are followed through the thread's last 100 stored runs, and accuse nobody.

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

    _coming: ComingVerdict | None = field(default=None, init=False, compare=False, repr=False)

    @property
    def run_id(self) -> str:
        """The id of the run, which `Monitor.feedback` takes."""
        return self.run.id

    @property
    def fingerprint(self) -> str | None:
        """A short name that runs with the same cause share, to group and alert by.

        It is `unexplained` for a bad run with no cause, and `None` for a run not known to be bad.
        Otherwise it is 12 hexadecimal digits, which do not depend on step numbers, list indexes or
        versions. Of several broken fields, the first in the alphabet counts. Renaming a check gives
        a new one.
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
        return self._coming.future.result(timeout)

    async def afinal(self) -> "Verdict":
        """Return what `final` does, without blocking the event loop."""
        if self._coming is None:
            return self
        return await asyncio.shield(asyncio.wrap_future(self._coming.future))

    def to_dict(self) -> dict[str, Any]:
        """Return this verdict as JSON data. Of the run, that holds only the id."""
        names = [name for name in self._stored_fields() if name != "run"]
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


def with_gap(verdict: Verdict, name: str, reason: str) -> Verdict:
    """Return the verdict with one more gap, which leaves its status alone."""
    return evolve(verdict, gaps=(*verdict.gaps, Gap(name=name, reason=reason)))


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
        suspects=tuple(
            evolve(each, agent=worker_at(run, each.step)[0]) for each in verdict.suspects
        ),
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


def with_earlier_turns(run: Run, find: Callable[[], Sequence[Run | Verdict]]) -> Run:
    """Return the run, knowing where to `find` the runs before it on its thread, latest first."""
    specs = run._local.specs if run._local else ()
    return evolve(run, _local=RunLocal(specs, find))


def earlier_turns(run: Run) -> Sequence[Run | Verdict]:
    """Return the runs before this one on its thread, if it knows of any. It may read files."""
    if run._local is None or run._local.find_earlier_turns is None:
        return ()
    return run._local.find_earlier_turns()


def run_in(found: Run | Verdict) -> Run:
    """Return a verdict's run, or a run as it is."""
    if isinstance(found, Verdict):
        return found.run
    return found


class GuardAction(NamedTuple):
    """One rule's blocking of one step, or its having one tried again."""

    kind: Literal["blocked", "retried"]
    agent: str
    rule: str


def guard_actions(verdict: Verdict) -> Counter[GuardAction]:
    """Return how often each rule blocked each agent or tool, or had it try again."""
    steps = verdict.run.steps
    counts: Counter[GuardAction] = Counter()
    for check in verdict.checks:
        if check.status == "pass":
            continue
        traits = traits_of(check)
        if traits is REQUIRES and check.consumer_step is not None:
            counts[GuardAction("blocked", steps[check.consumer_step].label, check.name)] += 1
        elif traits is RETRY and check.step is not None:
            counts[GuardAction("retried", steps[check.step].label, check.name)] += 1
    return counts
