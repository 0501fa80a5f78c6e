"""Delivering a verdict: to the store, the log, the application's trace and `on_verdict`."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, Protocol

from culpable._async import ON_THE_CALLERS_LOOP, Batch, Plan
from culpable._diagnose import DiagnosisInput, diagnose
from culpable._logs import log_fault, log_verdict
from culpable._model import Gap, Verdict, evolve
from culpable._monitor.blind_spots import BlindSpots
from culpable._store.folder import Store
from culpable._text import error_text


class HostTrace(Protocol):
    """The application's own trace, as it stood when a run began."""

    @property
    def trace_id(self) -> str | None: ...

    def report(self, verdict: Verdict, /) -> None: ...


@dataclass(frozen=True)
class Publisher:
    store: Store | None
    on_verdict: Callable[[Verdict], object] | None
    blind_spots: BlindSpots = field(default_factory=BlindSpots)

    def conclude(
        self, given: DiagnosisInput, revised: Callable[[], bool], trace: HostTrace | None = None
    ) -> Plan[Verdict]:
        """Diagnose a run, and deliver its verdict. `revised` says if the store has it already."""
        run = given.run
        try:
            verdict = yield from diagnose(given)
        except Exception as error:
            gap = Gap(name="diagnosis", reason=f"a fault in culpable: {error_text(error)}")
            status: Any = "unchecked" if run.error is None else "unexplained"
            verdict = Verdict(status=status, run=run, checks=run.checks, gaps=(gap,))
        verdict = self.stored(verdict, revised())
        yield ON_THE_CALLERS_LOOP
        log_verdict(verdict)
        self.blind_spots.warn_of_crashes(verdict)
        for name, tell in (("otel", trace and trace.report), ("on_verdict", self.on_verdict)):
            try:
                if tell and inspect.isawaitable(rest := tell(verdict)):
                    (result,) = yield Batch([functools.partial(_in_context, rest, copy_context())])
                    if isinstance(result, Exception):
                        raise result
            except Exception as error:
                log_fault(run.id, f"{name} raised {error_text(error)}")
        return verdict

    def stored(self, verdict: Verdict, revised: bool) -> Verdict:
        """The verdict, with a gap if the store could not take it whole."""
        if self.store:
            try:
                return self.store.write(verdict, revised)
            except Exception as error:
                gap = Gap(name="record", reason=f"the run was not stored: {error_text(error)}")
                return evolve(verdict, gaps=(*verdict.gaps, gap))
        return verdict


async def _in_context(rest: Awaitable[object], context: Context) -> object:
    async def caught() -> object:
        try:
            return await rest
        except (KeyboardInterrupt, SystemExit) as error:  # Out of a task, it would end the loop.
            return error

    return await asyncio.create_task(caught(), context=context)
