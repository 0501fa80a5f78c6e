"""`VerdictProcessor`: a verdict on each trace of any framework that emits spans."""

import functools
import threading
import weakref
from collections.abc import Callable
from contextvars import ContextVar

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.trace import NonRecordingSpan, format_trace_id, get_current_span

from culpable import Monitor
from culpable._adapt import Recording, current, error_text, is_enabled, is_own_work, reset_in_child
from culpable._adapt.traces import EndedTrace, TraceVerdicts, run_listeners
from culpable_adapters.otel import held
from culpable_adapters.otel.held import HeldSpan, HeldTrace, HeldTraces
from culpable_adapters.otel.report import SCOPE, CurrentTrace

_CONVENTIONS = ("gen_ai.", "openinference.", "llm.", "langfuse.", "traceloop.", "mlflow.", "ai.")
_UNENDED = "some of its spans never ended, so their work is not on record"
_NO_ROOM = "it outgrew the room for open traces"

_processors: list["weakref.ref[VerdictProcessor]"] = []
_latest_run: ContextVar[Callable[[], Recording | None]] = ContextVar(
    "culpable_run", default=lambda: None
)
"""A weak reference to the run that last began in this context."""


class VerdictProcessor(SpanProcessor):
    """A span processor that gives a verdict on each trace with agent, tool or model spans.

    A run is all the spans below one root span in this process. Two requests that share a caller's
    trace are two runs, and the trace id finds the later one. Spans of a run that a monitor already
    records are left out, as are those of judges, checks and `on_verdict`. A trace that your sampler
    drops is never seen. A run from here is replayed on a function only if each of its tools is
    decorated or has `effects=False`.

    Memory is bounded, and `culpable.fault` warnings count what is lost:

    - Open traces may hold 50 MB of content, and so may those that wait to be read. Past that,
      traces lose their content. They still get a verdict, with a gap.
    - Past 50,000 open spans, the trace that has been quiet longest is dropped, with no verdict. So
      is a trace of over 25,000 spans, and a new trace while 50,000 spans wait to be read.
    - If a span is still open 10 quiet minutes after its root ended, the trace gets its verdict,
      with a gap.

    Args:
        monitor: What judges, logs and stores the runs. The default is `Monitor()`.
        agents: Specs by the names of agents and tools, as for `Monitor.diagnose`.

    Example:
        provider = TracerProvider()
        provider.add_span_processor(VerdictProcessor(Monitor(record="runs")))
        opentelemetry.trace.set_tracer_provider(provider)
    """

    def __init__(self, monitor: Monitor | None = None, agents: object = None) -> None:
        if not isinstance(monitor, Monitor | None):
            raise TypeError(f"VerdictProcessor takes a Monitor, not a {type(monitor).__name__}")
        monitor = monitor or Monitor()
        self._verdicts = TraceVerdicts(monitor, agents)
        self._is_on = is_enabled(monitor)
        self._start_afresh()
        reset_in_child(self, VerdictProcessor._start_afresh)
        _processors.append(weakref.ref(self, _processors.remove))

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()  # The garbage collector may end a span while it is held.
        self._held = HeldTraces()
        # Of the traces that have ended, and wait to be read.
        self._queued_bytes = 0
        self._queued_spans = 0

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        """Note that a span is open. The OpenTelemetry SDK calls this."""
        if not self._is_on:
            return
        try:
            context = span.get_span_context()
            is_watched = _is_in_a_run()
            scope = getattr(span.instrumentation_scope, "name", None)
            is_ours = scope == SCOPE or is_own_work.get()
            with self._lock:
                self._held.start(context, span.parent, is_ignored=is_watched or is_ours)
                trace = self._held.trace_of(context)
                if is_watched and trace is not None:
                    trace.has_watched_run = True
                overdue = list(self._held.overdue())
            self._conclude(overdue)
        except Exception as error:
            self._verdicts.losses.note("a span was not followed", error_text(error))

    def on_end(self, span: ReadableSpan) -> None:
        """Hold a finished span until its trace has ended. The OpenTelemetry SDK calls this."""
        try:
            self._end(span)
        except Exception as error:
            self._verdicts.losses.note("a span was not followed", error_text(error))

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

    def _end(self, span: ReadableSpan) -> None:
        context = span.get_span_context()
        if context is None:
            return
        if self._held.trace_of(context) is None:
            if _is_ai_span(span) and self._held.account_for(context.trace_id):
                self._note_dropped(context.trace_id, _NO_ROOM)
            return
        ended = HeldSpan(span)
        if max(self._held.content_bytes, self._queued_bytes) > held.MOST_BYTES // 4:
            ended.compress()
        with self._lock:
            trace = self._held.end(context, ended, _is_ai_span(span))
            traces = list(self._held.overdue())
        if trace is not None:
            traces.insert(0, trace)
        self._conclude(traces)

    def _conclude(self, traces: list[HeldTrace]) -> None:
        for trace in traces:
            if not trace.has_ai_span:
                continue
            if trace.root.span_id not in trace.open:
                self._submit(trace)
            elif self._is_on:
                self._note_dropped(trace.root.trace_id, _NO_ROOM)
            else:
                self._note_dropped(trace.root.trace_id, "it never ended")

    def _submit(self, trace: HeldTrace) -> None:
        """Queue an ended trace to be read, if need be without its content."""
        if self._queued_spans + len(trace.ended) > held.MOST_SPANS:
            self._note_dropped(trace.root.trace_id, "too many are waiting")
            return
        if self._queued_bytes + trace.content_bytes > held.MOST_BYTES:
            trace.shed()
        ended = EndedTrace(
            spans=map(HeldSpan.read, trace.ended),
            host=CurrentTrace(NonRecordingSpan(trace.root)),
            lacks=_UNENDED if trace.open - trace.ignored else None,
            has_watched_run=trace.has_watched_run,
            is_shed=trace.is_shed,
        )
        size, spans = trace.content_bytes, len(trace.ended)
        self._add_queued(size, spans)
        self._verdicts.submit(ended, on_read=functools.partial(self._add_queued, -size, -spans))

    def _add_queued(self, size: int, spans: int) -> None:
        with self._lock:
            self._queued_bytes += size
            self._queued_spans += spans

    def _note_dropped(self, trace_id: int, why: str) -> None:
        self._verdicts.losses.note(f"a trace has no verdict, as {why}", format_trace_id(trace_id))

    def _note_watched_run(self) -> None:
        with self._lock:
            trace = self._held.trace_of(get_current_span().get_span_context())
            if trace is not None:
                trace.has_watched_run = True


def _is_ai_span(span: ReadableSpan) -> bool:
    """Whether a span follows a convention for agents, tools or models."""
    return any(
        key.startswith(_CONVENTIONS) and not key.startswith("gen_ai.evaluation.")
        for key in span.attributes or ()
    )


def _is_in_a_run() -> bool:
    """Whether a monitor is recording here. Callbacks run within a run, but outside its steps."""
    here = current()
    if here is not None:
        return not here.recording.off
    recording = _latest_run.get()()
    return recording is not None and not recording.over


def _on_run(recording: Recording) -> None:
    _latest_run.set(weakref.ref(recording))
    for find_processor in _processors.copy():
        processor = find_processor()
        if processor is not None:
            processor._note_watched_run()


run_listeners.append(_on_run)
