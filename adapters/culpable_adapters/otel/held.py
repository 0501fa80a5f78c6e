"""The spans of the traces that are under way, within a bound."""

import time
from collections import OrderedDict
from collections.abc import Iterator

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

MOST_BYTES = 50_000_000
_STARTED_BYTES = 1500
_ENDED_BYTES = 2000
_GRACE_SECONDS = 600
_GIVEN_UP = 10_000
_CONVENTIONS = ("gen_ai.", "openinference.", "llm.", "langfuse.", "traceloop.", "mlflow.", "ai.")

_Key = tuple[int, int]


class HeldTrace:
    """The spans below one root in this process. Requests that share a trace each have their own."""

    def __init__(self, root: SpanContext) -> None:
        self.root = root
        self.ended: list[ReadableSpan] = []
        self.keys: list[_Key] = []
        self.open: set[int] = set()
        self.ignored: set[int] = set()
        self.size = 0
        self.touched = 0.0
        self.has_ai_span = False
        self.has_watched_run = False


class HeldTraces:
    """Its caller holds a lock. A span whose start it was not told of is never held."""

    def __init__(self) -> None:
        self._by_span: dict[_Key, HeldTrace] = {}
        self._traces: OrderedDict[HeldTrace, None] = OrderedDict()
        """The one that has been quiet for longest comes first."""
        self._lingering: OrderedDict[HeldTrace, None] = OrderedDict()
        """Those whose root has ended before another span."""
        self._given_up: OrderedDict[int, None] = OrderedDict()
        self._size = 0

    def trace_of(self, span: SpanContext | None) -> HeldTrace | None:
        return self._by_span.get((span.trace_id, span.span_id)) if span else None

    def start(self, span: SpanContext, parent: SpanContext | None, is_ignored: bool) -> None:
        trace = self.trace_of(parent)
        if trace is None and parent and not parent.is_remote and span.trace_id in self._given_up:
            return  # The rest of it would pass for a whole trace.
        trace = trace or HeldTrace(span)
        if is_ignored or (parent and parent.span_id in trace.ignored):
            trace.ignored.add(span.span_id)
        trace.open.add(span.span_id)
        trace.keys.append(key := (span.trace_id, span.span_id))
        self._by_span[key] = trace
        self._grow(trace, _STARTED_BYTES)

    def end(self, span: ReadableSpan) -> HeldTrace | None:
        """The span's trace, if that has now ended."""
        context = span.get_span_context()
        if context is None or (trace := self.trace_of(context)) is None:
            return None
        trace.open.discard(context.span_id)
        if trace.root.span_id not in trace.open:
            self._lingering[trace] = None
        if context.span_id in trace.ignored:
            self._grow(trace, 0)
        else:
            trace.ended.append(span)
            trace.has_ai_span = trace.has_ai_span or _follows_a_convention(span)
            self._grow(trace, _size_of(span))
        return None if trace.open else self._release(trace)

    def overdue(self, everything: bool = False) -> Iterator[HeldTrace]:
        """Releases the traces that there is no room or no time left for."""
        while self._traces:
            quietest, latest = next(iter(self._traces)), next(reversed(self._traces))
            waiting = next(iter(self._lingering), None)
            if latest.size > MOST_BYTES // 2:  # It is not to push all the others out.
                trace = latest
            elif everything or self._size > MOST_BYTES:
                trace = quietest
            elif waiting and time.monotonic() - waiting.touched > _GRACE_SECONDS:
                trace = waiting
            else:
                return
            self._given_up[trace.root.trace_id] = None
            if len(self._given_up) > _GIVEN_UP:
                self._given_up.popitem(last=False)
            yield self._release(trace)

    def _grow(self, trace: HeldTrace, size: int) -> None:
        trace.size += size
        self._size += size
        trace.touched = time.monotonic()
        self._traces[trace] = None
        self._traces.move_to_end(trace)
        if trace in self._lingering:
            self._lingering.move_to_end(trace)

    def _release(self, trace: HeldTrace) -> HeldTrace:
        self._traces.pop(trace, None)
        self._lingering.pop(trace, None)
        for key in trace.keys:
            self._by_span.pop(key, None)
        self._size -= trace.size
        return trace


def _follows_a_convention(span: ReadableSpan) -> bool:
    return any(
        key.startswith(_CONVENTIONS) and not key.startswith("gen_ai.evaluation.")
        for key in span.attributes or ()
    )


def _size_of(span: ReadableSpan) -> int:
    groups = (span.attributes, *(event.attributes for event in span.events))
    return _ENDED_BYTES + sum(_length(value) for each in groups if each for value in each.values())


def _length(value: object) -> int:
    if isinstance(value, str | bytes):
        return 100 + len(value)
    if isinstance(value, dict):
        value = tuple(value.values())
    return 100 + sum(map(_length, value)) if isinstance(value, tuple | list) else 30
