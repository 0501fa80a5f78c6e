"""Verdicts on traces that have ended in this process, reached off the request path."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from culpable._async import Batch, Plan, Work
from culpable._diagnose.gather import reopened
from culpable._formats.spans.assembly import NoSteps
from culpable._formats.spans.finished import FinishedSpan, run_of_finished
from culpable._logs import log_fault
from culpable._model import Run, Verdict, evolve, new_run_id
from culpable._monitor.background import Background, flush_all
from culpable._monitor.monitor import Monitor
from culpable._monitor.publish import HostTrace
from culpable._snapshot.redaction import Redaction
from culpable._spec import specs_of
from culpable._text import error_text

_WAITING = 10_000
_JUDGING = 1000


class EndedTrace(NamedTuple):
    spans: Sequence[FinishedSpan]
    host: HostTrace
    lacks: str | None
    """Why these spans may not be all of it."""
    has_watched_run: bool
    """A run that has a verdict of its own was part of it, and its spans have been left out."""


class TraceVerdicts:
    """Gives each trace a verdict, as the monitor would a run.

    One thread reads them, in the order that they ended. Those that wait on a judge go on in others.
    """

    def __init__(self, monitor: Monitor, agents: object) -> None:
        self._config = config = monitor._config
        self._agents = {} if agents is None else specs_of(agents)
        self._reading = Background(_WAITING, workers=1)
        self._judging = config.background or Background(_JUDGING)
        monitor._queues[:0] = self._reading, self._judging

    def submit(self, trace: EndedTrace, on_read: Callable[[], object]) -> bool:
        """`False` if there is no room for it."""
        if has_room := self._reading.has_room():
            self._reading.submit(Work(self._plan(trace))).add_done_callback(lambda _: on_read())
        return has_room

    def flush(self, timeout: float | None) -> bool:
        return flush_all((self._reading, self._judging), timeout)

    def _plan(self, trace: EndedTrace) -> Plan[None]:
        yield Batch(())  # What follows is left to the thread.
        try:
            run = run_of_finished(trace.spans, trace.lacks)
            # What only surrounds a watched run, such as a tracer's decorator, is that run again.
            if not trace.has_watched_run or any(s.kind in ("model", "tool") for s in run.steps):
                self._conclude(run, trace.host)
        except NoSteps:
            return
        except Exception as error:
            log_fault(None, f"trace {trace.host.trace_id} has no verdict: {error_text(error)}")

    def _conclude(self, run: Run, host: HostTrace) -> None:
        config = self._config
        # Several requests, and several services, may share one trace.
        run = evolve(run, id=new_run_id(), aliases=(run.id,))
        for agents in (self._agents, config.overlay.agents if config.overlay else {}):
            config.publisher.blind_spots.warn_of_unmatched(agents, run)
        redaction = Redaction(config.rules) if config.rules else None
        whole = run if redaction else None
        run, specs = reopened(redaction(run) if redaction else run, self._agents, config.overlay)
        if run.ending == "paused":
            config.publisher.stored(Verdict(status="paused", run=run, checks=run.checks), False)
            return
        if config.note_turn and run.thread is not None:
            config.note_turn(config, run, run.thread)
        given = config.diagnosis_input(run, specs, redaction)
        given.sampled, given.whole = config.is_sampled(), whole
        reported_to = host if config.find_trace else None
        work = Work(config.publisher.conclude(given, lambda: False, reported_to))
        if work.done:
            return
        if self._judging.has_room():
            self._judging.submit(work)
        else:
            config.publisher.unjudged(work)
