"""Delivers a verdict: to the store, the log, the application's trace and `on_verdict`."""

import asyncio
import difflib
import functools
import inspect
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from contextvars import Context, copy_context
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from culpable._attribution.diagnosis import DiagnosisInput, diagnose
from culpable._attribution.diagnosis.specs import reopened
from culpable._contracts.spec import WILDCARD, Spec
from culpable._model import Gap, Run, Signal, Verdict, evolve
from culpable._model.methods import REQUIRES, traits_of
from culpable._model.run import names_of_step
from culpable._model.signals import added_up
from culpable._model.text import error_text, shortened, unknown_name
from culpable._model.verdict import Status
from culpable._recording.callee import decorated_names
from culpable._runtime.logs import Losses, log_fault, log_verdict
from culpable._runtime.plans import ON_THE_CALLERS_LOOP, Batch, Plan, Work

if TYPE_CHECKING:
    from culpable._io.store.folder import Store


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


_MOST_REMEMBERED = 4096


class BlindSpots:
    """What one monitor has already warned of, or has found to be in order."""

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
            said = unknown_name("agent", name, labels, "has run, so its spec is unused")
            log_fault(run.id, shortened(f"agents=: {said}", 500))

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
        self.store = store
        self.on_verdict = on_verdict
        self.blind_spots = BlindSpots()
        self.losses = Losses()

    def conclude(
        self, given: DiagnosisInput, is_in_store: Callable[[], bool], trace: HostTrace | None = None
    ) -> Plan[Verdict]:
        """Diagnose a run that has just ended, and then store and deliver its verdict.

        Args:
            given: The run, and what to diagnose it with.
            is_in_store: Says, once there is a verdict, whether the run was stored as paused or
                pending. If so, it may have had feedback since.
            trace: The application's trace, which gets the verdict too.
        """
        verdict = yield from diagnosis_of(given)
        if is_in_store():
            verdict = yield from self.store_as_latest(verdict, given, weighed=())
        else:
            verdict = self.stored(verdict)
        yield from self.deliver(verdict, trace)
        return verdict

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

        while True:
            try:
                return self.revised(verdict, unless=functools.partial(_has_other_signals, weighed))
            except Superseded as news:
                weighed = news.latest.signals
            stored = given.redaction(weighed) if given.redaction else weighed
            run, _ = reopened(verdict.run, {})
            signals = added_up(stored, verdict.signals)
            verdict = yield from diagnosis_of(replace(given, run=run, signals=signals))

    def stored(self, verdict: Verdict, revised: bool = False) -> Verdict:
        """Call `Store.write`. The verdict that this returns has a gap if that failed."""
        if self.store is None:
            return verdict
        try:
            return self.store.write(verdict, revised)
        except Exception as error:
            return self._not_stored(verdict, self.store, error)

    def revised(self, verdict: Verdict, unless: Callable[[Verdict], bool]) -> Verdict:
        """Call `Store.revise`. A failure is a gap, and only `Superseded` is raised."""
        if self.store is None:
            return verdict

        from culpable._io.store.folder import Superseded

        try:
            return self.store.revise(verdict, unless)
        except Superseded:
            raise
        except Exception as error:
            return self._not_stored(verdict, self.store, error)

    def _not_stored(self, verdict: Verdict, store: "Store", error: Exception) -> Verdict:
        why = error_text(error)
        self.losses.note(f"a run was not stored in {store.folder}", why, verdict.run.id)
        gap = Gap(name="record", reason=f"the run was not stored: {why}")
        return evolve(verdict, gaps=(*verdict.gaps, gap))

    def unjudged(self, work: Work[Verdict]) -> Verdict:
        """Finish a diagnosis without its judge, because the queue has no room for it."""
        reason = "the queue for background judging is full"
        verdict = work.give_up(reason)
        self.losses.note("a run was not judged", reason, verdict.run.id)
        return verdict

    def deliver(self, verdict: Verdict, trace: HostTrace | None = None) -> Plan[None]:
        """Log a verdict, put it on the application's trace, and pass it to `on_verdict`."""
        yield ON_THE_CALLERS_LOOP
        log_verdict(verdict)
        if verdict.gaps:
            self.blind_spots.warn_of_crashes(verdict)
        if trace is not None:
            yield from put_on_trace(verdict, trace)
        if self.on_verdict is not None:
            yield from _tell("on_verdict", self.on_verdict, verdict)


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


def _has_other_signals(weighed: tuple[Signal, ...], latest: Verdict) -> bool:
    return latest.signals != weighed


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
