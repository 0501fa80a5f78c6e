"""Gives verdicts on the traces that have ended in this process, off the request path."""

import sys
from collections.abc import Callable, Iterable
from contextvars import Context
from typing import NamedTuple

from culpable._attribution.diagnosis.specs import reopened
from culpable._contracts.spec import refuse_guards, specs_of
from culpable._evidence.judging.session import NoAnswer
from culpable._io.formats.spans.assembly import NoSteps
from culpable._io.formats.spans.finished import FinishedSpan, run_of_finished
from culpable._model import Check, Run, evolve, new_run_id
from culpable._model.text import error_text
from culpable._model.values.marks import mark
from culpable._monitor.background import Background, flush_all
from culpable._monitor.monitor import Monitor
from culpable._monitor.publish import Conclusion, HostTrace
from culpable._recording.secrets import hide_secrets
from culpable._runtime.plans import Batch, Plan, Work

SHED = mark("cut", "for lack of memory")
"""Stands for content that a span processor had no room for."""

_JUDGING = 1000
_WAS_SHED = "there was no memory left for its content, so what was said is unchecked"


class EndedTrace(NamedTuple):
    """The spans of one trace, and what their processor knows about them."""

    spans: Iterable[FinishedSpan]
    host: HostTrace
    lacks: str | None
    """Why these spans may not be all of it."""
    has_watched_run: bool
    """A run that has a verdict of its own was part of it, and its spans have been left out."""
    is_shed: bool
    """Its spans have lost their content."""


class TraceVerdicts:
    """Gives each trace a verdict, as the monitor would a run.

    One thread reads them, in the order that they ended. Those that wait on a judge go on in others.

    Args:
        monitor: What judges, logs and stores the runs.
        agents: Specs by the names of agents and tools.
    """

    def __init__(self, monitor: Monitor, agents: object) -> None:
        self._config = config = monitor._config
        self._agents = {} if agents is None else specs_of(agents)
        why = "a span processor sees a step only once it has run"
        refuse_guards(self._agents, why)
        if config.overlay:
            refuse_guards(config.overlay.agents, why)
        self._reading = Background(sys.maxsize, workers=1)
        self._judging = config.background or Background(_JUDGING)
        self.losses = config.publisher.losses
        monitor._queues[:0] = self._reading, self._judging

    def submit(self, trace: EndedTrace, on_read: Callable[[], object]) -> None:
        """Queue a trace. The caller bounds the queue, and `on_read` tells it of free room."""
        reading = self._reading.submit(Work(self._plan(trace)), Context())
        reading.add_done_callback(lambda _: on_read())

    def flush(self, timeout: float | None) -> bool:
        """Wait for the verdicts that are due, and return whether all have come."""
        return flush_all((self._reading, self._judging), timeout)

    def _plan(self, trace: EndedTrace) -> Plan[None]:
        yield Batch(())  # What follows is left to the thread.
        try:
            run = run_of_finished(trace.spans, trace.lacks)
            # What only surrounds a watched run, such as a tracer's decorator, is that run again.
            has_calls = any(step.kind in ("model", "tool") for step in run.steps)
            if has_calls or not trace.has_watched_run:
                self._conclude(run, trace)
        except NoSteps:
            return
        except Exception as error:
            why = f"{trace.host.trace_id}: {error_text(error)}"
            self.losses.note("a trace has no verdict, as it could not be read", why)

    def _conclude(self, run: Run, trace: EndedTrace) -> None:
        config = self._config
        # Several requests, and several services, may share one trace.
        run = evolve(run, id=new_run_id(), aliases=(run.id,), span_id=trace.host.span_id)
        if trace.is_shed:
            run = _without_content(run)
            self.losses.note("a trace lost its content, for lack of memory", run.aliases[0], run.id)
        config.warn_of_unmatched(run, self._agents)
        as_recorded = run
        run, redaction = hide_secrets(run, config.rules, config.store)
        run, specs = reopened(run, self._agents, config.overlay)
        conclusion = Conclusion(config.publisher, trace.host if config.find_trace else None)
        if run.ending == "paused":
            conclusion.store_as("paused", run)
            return
        if config.note_turn and run.thread is not None and not trace.is_shed:
            config.note_turn(config, run, run.thread)

        given = config.diagnosis_input(run, specs, redaction)
        given.sampled = config.is_sampled()
        if trace.is_shed:
            given.judge = NoAnswer(_WAS_SHED, skipped=True)
        elif redaction:
            given.whole = as_recorded
        work = Work(conclusion.plan(given))
        if not work.done:
            conclusion.leave_to(self._judging, work, run)


def _without_content(run: Run) -> Run:
    """Mark each value as cut, so that no check takes what was shed for `None`."""
    steps = []
    for step in run.steps:
        output = SHED if step.ending == "returned" else None
        steps.append(evolve(step, input=SHED, output=output, reads=None, writes=None))
    gap = Check(name="recording", status="skipped", method="recording", reason=_WAS_SHED)
    output = SHED if run.ending == "returned" else None
    return evolve(run, input=SHED, output=output, steps=tuple(steps), checks=(gap, *run.checks))
