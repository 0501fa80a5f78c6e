"""A monitor's working parts: what takes a finished run to its stored and logged verdict."""

import functools
import inspect
import random
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from culpable._async import Batch, Plan, awaited
from culpable._diagnose import NO_JUDGE, DiagnosisInput, diagnose
from culpable._diagnose.gather import Specs
from culpable._graph.weights import Weights
from culpable._judging.limits import Thrift
from culpable._judging.question import Judge
from culpable._judging.session import JudgeSession
from culpable._logs import log_fault, log_verdict
from culpable._model import Gap, Run, Signal, Verdict, evolve
from culpable._monitor.background import Background
from culpable._snapshot.redaction import Redaction, Rule
from culpable._spec import Outcome
from culpable._store.folder import Store
from culpable._text import error_text

_PAUSED_RUNS = 1000
_dice = random.SystemRandom()  # The application may have seeded the shared generator.


class Trace(Protocol):
    """The application's own trace, as it stood when a run began."""

    @property
    def trace_id(self) -> str | None: ...

    def report(self, verdict: Verdict, /) -> None: ...


@dataclass(kw_only=True)
class Desk:
    enabled: bool
    strict: bool
    judge: Judge | None
    outcome: Outcome | None
    store: Store | None
    on_verdict: Callable[[Verdict], object] | None
    rules: tuple[Rule, ...]
    weights: Weights
    concurrency: int | None
    deadline: float | None
    sample: float
    thrift: Thrift
    background: Background | None
    find_trace: Callable[[], Trace] | None
    note_turn: "Callable[[Desk, Run, str], None] | None"
    """Told of each run that has a thread."""
    _paused: OrderedDict[tuple[str, str], Run] = field(default_factory=OrderedDict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def diagnosis_input(
        self, run: Run, specs: Specs, redaction: Redaction | None, signals: Sequence[Signal] = ()
    ) -> DiagnosisInput:
        judge = NO_JUDGE if self.judge is None else self._session(self.judge)
        return DiagnosisInput(
            run, specs, self.weights, self.outcome, judge, signals, True, redaction
        )

    def _session(self, judge: Judge) -> JudgeSession:
        return JudgeSession(
            judge, concurrency=self.concurrency, deadline=self.deadline, thrift=self.thrift
        )

    def is_sampled(self) -> bool:
        return self.sample >= 1 or _dice.random() < self.sample

    def conclude(
        self, given: DiagnosisInput, revised: Callable[[], bool], trace: Trace | None = None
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
        log_verdict(verdict)
        for name, tell in (("otel", trace and trace.report), ("on_verdict", self.on_verdict)):
            try:
                if tell and inspect.isawaitable(rest := tell(verdict)):
                    (result,) = yield Batch([functools.partial(awaited, rest)])
                    if isinstance(result, Exception):
                        raise result
            except Exception as error:
                log_fault(run.id, f"{name} raised {error_text(error)}")
        return verdict

    def stored(self, verdict: Verdict, revised: bool) -> Verdict:
        """The verdict, with a gap if the store could not take it."""
        if self.store:
            try:
                self.store.write(verdict, revised)
            except Exception as error:
                gap = Gap(name="record", reason=f"the run was not stored: {error_text(error)}")
                return evolve(verdict, gaps=(*verdict.gaps, gap))
        return verdict

    def keep_paused(self, run: Run) -> None:
        if run.thread is not None:
            with self._lock:
                self._paused[run.name, run.thread] = run
                if len(self._paused) > _PAUSED_RUNS:
                    self._paused.popitem(last=False)

    def take_paused(self, name: str, thread: str, search: bool) -> Run | None:
        """The run that is paused on a thread. With `search`, in another process too."""
        with self._lock:
            run = self._paused.pop((name, thread), None)
        saved = self.store.latest_on(thread, name) if search and self.store else None
        if saved and (
            run is None or (saved.run.id, len(saved.run.steps)) > (run.id, len(run.steps))
        ):
            return saved.run if saved.status == "paused" else None
        return run
