"""Delivers a verdict: to the store, the log, the application's trace and `on_verdict`."""

import asyncio
import difflib
import functools
import inspect
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from contextvars import Context, copy_context
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Protocol

from culpable._attribution.diagnosis import DiagnosisInput, diagnose
from culpable._attribution.diagnosis.specs import reopened
from culpable._contracts.spec import WILDCARD, Spec
from culpable._model import Gap, Run, Signal, Verdict, evolve
from culpable._model.methods import REQUIRES, traits_of
from culpable._model.run import names_of_step
from culpable._model.signals import added_up
from culpable._model.text import error_text, shortened, unknown_name
from culpable._model.verdict import ComingVerdict, Status, with_gap
from culpable._monitor.background import Background
from culpable._recording.callee import decorated_names
from culpable._runtime.logs import Losses, log_fault, log_verdict
from culpable._runtime.plans import ON_THE_CALLERS_LOOP, Batch, Plan, Work

if TYPE_CHECKING:
    from culpable._io.store.folder import Store

_MOST_REMEMBERED = 4096
_QUEUE_IS_FULL = "the queue for background judging is full"


class HostTrace(Protocol):
    """The application's own trace, as it stood when a run began."""

    @property
    def trace_id(self) -> str | None: ...

    @property
    def span_id(self) -> str | None: ...

    def report(self, verdict: Verdict, /) -> None: ...


class Tracer(Protocol):
    """Finds the application's traces: when called, the current one."""

    def __call__(self) -> HostTrace: ...

    def of_run(self, run: Run, /) -> HostTrace | None: ...


class BlindSpots:
    """Warns, once each, of a spec that matches nothing and of a check that crashes."""

    def __init__(self) -> None:
        self._settled: set[Hashable] = {WILDCARD}

    def settle(self, names: Iterable[str]) -> None:
        """Never warn that these names match no agent."""
        self._settled.update(names)

    def warn_of_unmatched(self, agents: Mapping[str, Spec], run: Run) -> None:
        """Warn of each spec whose name is that of no step in a run."""
        if self._settled.issuperset(agents) or not run.steps:
            return
        seen = {name for step in run.steps for name in names_of_step(step)}.union(run.agents)
        used = {id(spec) for name, spec in agents.items() if name in seen}
        unclaimed = seen.difference(agents)
        decorated = decorated_names()
        for name, spec in agents.items():
            if not self._is_new(name) or id(spec) in used:
                continue
            used.add(id(spec))  # One spec may go by several names.
            if name in decorated and not difflib.get_close_matches(name, unclaimed, cutoff=0.85):
                continue  # A function that this run did not call is a branch not taken.
            labels = {step.label for step in run.steps}.union(run.agents)
            message = unknown_name("agent", name, labels, "has run, so its spec is unused")
            log_fault(run.id, shortened(f"agents=: {message}", 500))

    def warn_of_crashes(self, verdict: Verdict) -> None:
        """Warn of each of the application's checks that raised."""
        run = verdict.run
        for check in verdict.checks:
            if check.status != "error" or check.source != "code":
                continue
            whose = run.name if check.step is None else run.steps[check.step].label
            if not self._is_new((whose, check.name)):
                continue
            if traits_of(check) is REQUIRES:
                log_fault(run.id, f"a guard gave no answer, so it blocked a step: {check.reason}")
            else:
                log_fault(run.id, f"{whose} is not being checked: {check.reason}")

    def _is_new(self, key: Hashable) -> bool:
        is_new = key not in self._settled and len(self._settled) < _MOST_REMEMBERED
        if is_new:
            self._settled.add(key)
        return is_new


class Publisher:
    """The places that one monitor's verdicts go to. A fault in any of them never raises."""

    def __init__(
        self, store: "Store | None", on_verdict: Callable[[Verdict], object] | None
    ) -> None:
        self._store = store
        self._on_verdict = on_verdict
        self.blind_spots = BlindSpots()
        self.losses = Losses()

    def store_as_latest(
        self, verdict: Verdict, given: DiagnosisInput, weighed: tuple[Signal, ...]
    ) -> Plan[Verdict]:
        """Store a run's new verdict. If signals came meanwhile, diagnose it again with those first.

        Args:
            verdict: What the diagnosis gave.
            given: What the diagnosis was given.
            weighed: The signals that the store had for the run when the diagnosis began.
        """
        from culpable._io.store.folder import Superseded

        def has_other_signals(latest: Verdict) -> bool:
            return latest.signals != weighed

        while True:
            try:
                return self.revised(verdict, unless=has_other_signals)
            except Superseded as news:
                weighed = news.latest.signals
            stored = given.redaction(weighed) if given.redaction else weighed
            run, _ = reopened(verdict.run, {})
            signals = added_up(stored, verdict.signals)
            verdict = yield from diagnosis_of(replace(given, run=run, signals=signals))

    def stored(self, verdict: Verdict, revised: bool = False) -> Verdict:
        """Call `Store.write`. The verdict that this returns has a gap if that failed."""
        if self._store is None:
            return verdict
        try:
            return self._store.write(verdict, revised)
        except Exception as error:
            return self._not_stored(verdict, self._store, error)

    def revised(self, verdict: Verdict, unless: Callable[[Verdict], bool]) -> Verdict:
        """Call `Store.revise`. A failure is a gap, and only `Superseded` is raised."""
        if self._store is None:
            return verdict

        from culpable._io.store.folder import Superseded

        try:
            return self._store.revise(verdict, unless)
        except Superseded:
            raise
        except Exception as error:
            return self._not_stored(verdict, self._store, error)

    def _not_stored(self, verdict: Verdict, store: "Store", error: Exception) -> Verdict:
        why = error_text(error)
        self.losses.note(f"a run was not stored in {store.folder}", why, verdict.run.id)
        return with_gap(verdict, "record", f"the run was not stored: {why}")

    def deliver(self, verdict: Verdict, trace: HostTrace | None = None) -> Plan[None]:
        """Log a verdict, put it on the application's trace, and pass it to `on_verdict`."""
        yield ON_THE_CALLERS_LOOP
        log_verdict(verdict)
        if verdict.gaps:
            self.blind_spots.warn_of_crashes(verdict)
        if trace is not None:
            yield from _tell("otel", trace.report, verdict)
        if self._on_verdict is not None:
            yield from _tell("on_verdict", self._on_verdict, verdict)


class Conclusion:
    """Takes one run that has ended to its final verdict, which it stores and delivers.

    Args:
        publisher: Where the verdict goes.
        trace: The application's trace, which gets the verdict too.
    """

    __slots__ = ("_publisher", "is_stored", "trace")

    def __init__(self, publisher: Publisher, trace: HostTrace | None = None) -> None:
        self._publisher = publisher
        self.trace = trace
        self.is_stored = False
        """Whether the run was stored as paused or pending, and so may have had feedback since."""

    def plan(self, given: DiagnosisInput) -> Plan[Verdict]:
        """Diagnose the run, and then store and deliver its verdict."""
        verdict = yield from diagnosis_of(given)
        if self.is_stored:
            verdict = yield from self._publisher.store_as_latest(verdict, given, weighed=())
        else:
            verdict = self._publisher.stored(verdict)
        yield from self._publisher.deliver(verdict, self.trace)
        return verdict

    def store_as(self, status: Literal["paused", "pending"], run: Run) -> Verdict:
        """Store the run before it has a final verdict, so that feedback can find it."""
        verdict = Verdict(status=status, run=run, checks=run.checks)
        verdict = self._publisher.stored(verdict, revised=self.is_stored)
        self.is_stored = True
        return verdict

    def leave_to(self, background: Background, work: Work[Verdict], run: Run) -> Verdict:
        """Have a `plan` that waits for its judge finished in the background, if there is room."""
        if not background.has_room():
            verdict = work.give_up(_QUEUE_IS_FULL)
            self._publisher.losses.note("a run was not judged", _QUEUE_IS_FULL, run.id)
            return verdict
        pending = self.store_as("pending", run)
        return evolve(pending, _coming=ComingVerdict(background.submit(work, copy_context())))


def put_on_trace(verdict: Verdict, trace: HostTrace | None) -> Plan[None]:
    """Put a verdict on the application's trace, if there is one."""
    if trace is not None:
        yield from _tell("otel", trace.report, verdict)


def diagnosis_of(given: DiagnosisInput) -> Plan[Verdict]:
    """Diagnose a run. A fault of ours gives a verdict with a gap, and with all the signals."""
    try:
        return (yield from diagnose(given))
    except Exception as error:
        run, signals = given.run, tuple(given.signals)
        gap = Gap(name="diagnosis", reason=f"a fault in culpable: {error_text(error)}")
        status: Status = "unchecked" if run.error is None else "unexplained"
        return Verdict(status=status, run=run, checks=run.checks, signals=signals, gaps=(gap,))


def _tell(name: str, listener: Callable[[Verdict], object], verdict: Verdict) -> Plan[None]:
    """Pass a verdict to a sync or an async function, and log what that raises."""
    try:
        rest = listener(verdict)
        if inspect.isawaitable(rest):
            (result,) = yield Batch([functools.partial(_in_context, rest, copy_context())])
            if isinstance(result, Exception):
                raise result
    except Exception as error:
        log_fault(verdict.run.id, f"{name} raised {error_text(error)}")


async def _in_context(rest: Awaitable[object], context: Context) -> object:
    async def caught() -> object:
        try:
            return await rest
        except (KeyboardInterrupt, SystemExit) as error:  # Out of a task, it would end the loop.
            return error

    return await asyncio.create_task(caught(), context=context)
