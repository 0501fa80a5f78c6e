"""The spans of the traces that are under way, within a bound on memory.

When room runs short, content is compressed first, and then shed. A trace is dropped only when
there are too many spans even without their content.
"""

import pickle
import re
import time
import zlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, TypeAlias

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import SpanContext

from culpable._adapt.traces import SHED

MOST_BYTES = 50_000_000
"""Of content."""
MOST_SPANS = 50_000
_GRACE_SECONDS = 600
_MOST_GIVEN_UP = 10_000
_SPAN_FIELDS = "name context parent status start_time end_time dropped_attributes".split()  # noqa: SIM905
"""What a run is read from, beside a span's attributes and events."""
_WORTH_COMPRESSING = 2000
_LONGEST_LABEL = 1000
# The attributes that say what a span is and how it ended. Any other may be content.
_LABEL = re.compile(
    r"(name|kind|type|model|id|system|to_agent|tags|status|level|reasons?|_tokens)$"
    r"|metadata|token_count|usage|properties|(exception\.|error\.|status_)message",
    re.IGNORECASE,
)
_LIST_ITEM = re.compile(r"\.\d+\.")

_Events: TypeAlias = list[tuple[str, dict[str, Any]]]
_Key: TypeAlias = tuple[int, int]
"""A trace id and a span id."""


class HeldSpan:
    """A span that is held whole, with its content compressed, or without its content."""

    __slots__ = ("_compressed", "_span", "content_bytes")

    def __init__(self, span: ReadableSpan) -> None:
        self._span = span
        self._compressed: bytes | None = None
        self.content_bytes = _size_of(span.attributes)
        """About how much memory `shed` would free."""
        for event in span.events:
            self.content_bytes += _size_of(event.attributes)

    def compress(self) -> None:
        if self.content_bytes < _WORTH_COMPRESSING:
            return
        events = [(event.name, dict(event.attributes or {})) for event in self._span.events]
        compressed = zlib.compress(pickle.dumps((dict(self._span.attributes or {}), events)), 1)
        self.shed()
        self._compressed = compressed
        self.content_bytes = len(compressed)

    def shed(self) -> None:
        """Let go of all but what the span is and how it ended."""
        errors = [
            (event.name, _labels_in(event.attributes))
            for event in self._span.events
            if event.name == "exception"
        ]
        self._span = _with_content(self._span, _labels_in(self._span.attributes), errors)
        self._compressed = None
        self.content_bytes = 0

    def read(self) -> Any:
        """Return the span, with as much of its content as is left."""
        if self._compressed is None:
            return self._span
        attributes, events = pickle.loads(zlib.decompress(self._compressed))
        return _with_content(self._span, attributes, events)


def _with_content(span: ReadableSpan, attributes: dict[str, Any], events: _Events) -> Any:
    """A stand-in for a span, which the exporters share, with other attributes and events."""
    return SimpleNamespace(
        attributes=attributes,
        events=[Event(name, details) for name, details in events],
        **{name: getattr(span, name) for name in _SPAN_FIELDS},
    )


def _labels_in(attributes: Mapping[str, Any] | None) -> dict[str, Any]:
    labels = {}
    for key, value in (attributes or {}).items():
        if _LIST_ITEM.search(key):
            continue
        if not _LABEL.search(key):
            labels[key] = SHED  # That a span had an output still says that it did not fail.
        elif _size_of(value) <= _LONGEST_LABEL:
            labels[key] = value
        elif isinstance(value, str):
            labels[key] = SHED  # Not its beginning, which could end in half of a secret.
    return labels


def _size_of(value: object) -> int:
    if isinstance(value, str | bytes):
        return 100 + len(value)
    if isinstance(value, Mapping):
        return 100 + sum(map(_size_of, value.values()))
    if isinstance(value, tuple | list):
        return 100 + sum(map(_size_of, value))
    return 30


class HeldTrace:
    """The spans below one root in this process. Requests that share a trace each have their own."""

    def __init__(self, root: SpanContext) -> None:
        self.root = root
        self.ended: list[HeldSpan] = []
        self.keys: list[_Key] = []
        self.open: set[int] = set()
        """The ids of the spans that have not ended."""
        self.ignored: set[int] = set()
        """The ids of the spans that are no part of its run."""
        self.content_bytes = 0
        self.touched = 0.0
        self.has_ai_span = False
        self.has_watched_run = False
        self.is_shed = False

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self.touched > _GRACE_SECONDS

    def shed(self) -> None:
        """Let go of all content. With only some of it, a step could seem to invent what it read."""
        for span in self.ended:
            span.shed()
        self.content_bytes = 0
        self.is_shed = True


class HeldTraces:
    """The open traces. The caller holds a lock, and tells of each span's start before its end."""

    def __init__(self) -> None:
        self._by_span: dict[_Key, HeldTrace] = {}
        self._traces: OrderedDict[HeldTrace, None] = OrderedDict()
        """The one that has been quiet for longest comes first."""
        self._lingering: OrderedDict[HeldTrace, None] = OrderedDict()
        """Those whose root has ended before another span."""
        self._given_up: OrderedDict[int, bool] = OrderedDict()
        """The traces that were let go while open, and whether each is accounted for."""
        self.content_bytes = 0

    def trace_of(self, span: SpanContext | None) -> HeldTrace | None:
        if span is None:
            return None
        return self._by_span.get((span.trace_id, span.span_id))

    def start(self, span: SpanContext, parent: SpanContext | None, is_ignored: bool) -> None:
        """Follow a span. One that `is_ignored` only keeps its trace open, as do its children."""
        trace = self.trace_of(parent)
        if trace is None:
            if parent and not parent.is_remote and span.trace_id in self._given_up:
                return  # The rest of it would pass for a whole trace.
            trace = HeldTrace(span)
        if is_ignored or (parent and parent.span_id in trace.ignored):
            trace.ignored.add(span.span_id)
        trace.open.add(span.span_id)
        key = span.trace_id, span.span_id
        trace.keys.append(key)
        self._by_span[key] = trace
        self._touch(trace)

    def end(self, context: SpanContext, span: HeldSpan, is_ai_span: bool) -> HeldTrace | None:
        """Hold a span that has ended. If it was the last, release and return its trace."""
        trace = self.trace_of(context)
        if trace is None:
            return None
        trace.open.discard(context.span_id)
        if trace.root.span_id not in trace.open:
            self._lingering[trace] = None
        self._touch(trace)
        if context.span_id not in trace.ignored:
            if trace.is_shed:
                span.shed()
            trace.ended.append(span)
            trace.has_ai_span = trace.has_ai_span or is_ai_span
            trace.content_bytes += span.content_bytes
            self.content_bytes += span.content_bytes
        if not trace.open:
            return self._release(trace)
        if self.content_bytes > MOST_BYTES:
            self._shed_content()
        return None

    def account_for(self, trace_id: int) -> bool:
        """Return `True`, once, for a trace that was let go before it showed itself to be a run."""
        if self._given_up.get(trace_id, True):
            return False
        self._given_up[trace_id] = True
        return True

    def overdue(self, everything: bool = False) -> Iterator[HeldTrace]:
        """Release the traces that there is no room or no time left for."""
        while self._traces:
            latest = next(reversed(self._traces))
            waiting = next(iter(self._lingering), None)
            if len(latest.keys) > MOST_SPANS // 2:  # It is not to push all the others out.
                trace = latest
            elif everything or len(self._by_span) > MOST_SPANS:
                trace = next(iter(self._traces))
            elif waiting and waiting.is_stale:
                trace = waiting
            else:
                return
            self._given_up[trace.root.trace_id] = trace.has_ai_span or trace.has_watched_run
            if len(self._given_up) > _MOST_GIVEN_UP:
                self._given_up.popitem(last=False)
            yield self._release(trace)

    def _shed_content(self) -> None:
        """Make a tenth of the room free, from abandoned traces first and then from the largest."""
        traces = sorted(self._traces, key=lambda trace: (trace.is_stale, trace.content_bytes))
        while traces and self.content_bytes > 0.9 * MOST_BYTES:
            trace = traces.pop()
            if trace.content_bytes:
                self.content_bytes -= trace.content_bytes
                trace.shed()

    def _touch(self, trace: HeldTrace) -> None:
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
        self.content_bytes -= trace.content_bytes
        return trace
