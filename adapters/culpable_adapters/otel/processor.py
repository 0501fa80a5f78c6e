"""`VerdictProcessor`: a verdict on each trace of any framework that emits spans."""

import functools
import os
import threading
import time
import weakref
from contextvars import ContextVar

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.trace import NonRecordingSpan, get_current_span

from culpable import Monitor
from culpable._adapt import Recording, current, is_enabled, is_own_work, log_fault
from culpable._adapt.traces import EndedTrace, TraceVerdicts, run_listeners
from culpable._adapt.values import error_text
from culpable_adapters.otel.held import MOST_BYTES, HeldTrace, HeldTraces
from culpable_adapters.otel.report import SCOPE, CurrentTrace

_QUIET_SECONDS = 60
_UNENDED = "some of its spans never ended, so their work is not on record"

_processors: list["weakref.ref[VerdictProcessor]"] = []
_latest_run: ContextVar["weakref.ref[Recording] | None"] = ContextVar("culpable_run", default=None)


class VerdictProcessor(SpanProcessor):
    """A span processor that gives a verdict on each trace with agent, tool or model spans.

    Args:
        monitor: What judges, logs and stores the runs. The default is `Monitor()`.
        agents: Specs by the names of agents and tools, as for `Monitor.diagnose`.
    """

    def __init__(self, monitor: Monitor | None = None, agents: object = None) -> None:
        if not isinstance(monitor, Monitor | None):
            raise TypeError(f"VerdictProcessor takes a Monitor, not a {type(monitor).__name__}")
        monitor = monitor or Monitor()
        self._verdicts = TraceVerdicts(monitor, agents)
        self._is_on = is_enabled(monitor)
        self._start_afresh()
        _processors.append(weakref.ref(self, _processors.remove))

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()  # The garbage collector may end a span while it is held.
        self._held = HeldTraces()
        self._queued_bytes = 0
        self._quiet_until: dict[str, float] = {}

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if not self._is_on:
            return
        try:
            context, is_watched = span.get_span_context(), _is_in_a_run()
            is_ours = (
                getattr(span.instrumentation_scope, "name", None) == SCOPE or is_own_work.get()
            )
            with self._lock:
                self._held.start(context, span.parent, is_watched or is_ours)
                if is_watched and (trace := self._held.trace_of(context)):
                    trace.has_watched_run = True
                overdue = list(self._held.overdue())
            self._conclude(overdue)
        except Exception as error:
            self._warn("a span was not followed", error_text(error))

    def on_end(self, span: ReadableSpan) -> None:
        try:
            with self._lock:
                traces = [*filter(None, [self._held.end(span)]), *self._held.overdue()]
            self._conclude(traces)
        except Exception as error:
            self._warn("a span was not followed", error_text(error))

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Wait for the verdicts on the traces that have ended, and say whether all have come."""
        return self._verdicts.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        """Stop following spans, and wait for the verdicts that are due."""
        self._is_on = False
        with self._lock:
            traces = list(self._held.overdue(everything=True))
        self._conclude(traces)
        self.force_flush()

    def _conclude(self, traces: list[HeldTrace]) -> None:
        for trace in filter(lambda each: each.has_ai_span, traces):
            host = CurrentTrace(NonRecordingSpan(trace.root))
            if trace.root.span_id in trace.open:
                why = "it outgrew the room for open traces" if self._is_on else "it never ended"
                self._warn(f"a trace has no verdict, as {why}", host.trace_id)
                continue
            lacks = _UNENDED if trace.open - trace.ignored else None
            ended = EndedTrace(trace.ended, host, lacks, trace.has_watched_run)
            on_read = functools.partial(self._add_queued, -trace.size)
            has_room = self._add_queued(trace.size) <= 2 * MOST_BYTES
            if not (has_room and self._verdicts.submit(ended, on_read)):
                on_read()
                self._warn("a trace has no verdict, as too many are waiting", host.trace_id)

    def _add_queued(self, size: int) -> int:
        with self._lock:
            self._queued_bytes += size
            return self._queued_bytes

    def _note_watched_run(self) -> None:
        with self._lock:
            if trace := self._held.trace_of(get_current_span().get_span_context()):
                trace.has_watched_run = True

    def _warn(self, what: str, detail: str | None) -> None:
        if (now := time.monotonic()) >= self._quiet_until.get(what, now):
            self._quiet_until[what] = now + _QUIET_SECONDS
            log_fault(None, f"{what} (said once a minute at most): {detail}")


def _is_in_a_run() -> bool:
    """A framework's callbacks start spans within a run, but outside any of its steps."""
    if here := current():
        return not here.recording.off
    find = _latest_run.get()
    recording = find() if find else None
    return recording is not None and not recording.over


def _all_processors() -> list[VerdictProcessor]:
    return [processor for find in _processors.copy() if (processor := find())]


def _on_run(recording: Recording) -> None:
    _latest_run.set(weakref.ref(recording))
    for processor in _all_processors():
        processor._note_watched_run()


def _after_fork() -> None:
    for processor in _all_processors():
        processor._start_afresh()


run_listeners.append(_on_run)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
