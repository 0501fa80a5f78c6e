"""An ended span that waits for the rest of its trace, and that can be made to take less room."""

import pickle
import re
import zlib
from collections.abc import Mapping
from typing import Any, TypeAlias

from opentelemetry.sdk.trace import Event, ReadableSpan

from culpable._adapt.traces import SHED

_Events: TypeAlias = list[tuple[str, dict[str, Any]]]

_WORTH_COMPRESSING = 2000
_LONGEST_LABEL = 1000
_CONVENTIONS = ("gen_ai.", "openinference.", "llm.", "langfuse.", "traceloop.", "mlflow.", "ai.")
# The attributes that say what a span is and how it ended. Any other may be content.
_LABEL = re.compile(
    r"(name|kind|type|model|id|system|to_agent|tags|status|level|reasons?|_tokens)$"
    r"|metadata|token_count|usage|properties|(exception\.|error\.|status_)message",
    re.IGNORECASE,
)
_LIST_ITEM = re.compile(r"\.\d+\.")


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
        self._span = _Copy(self._span, _labels_in(self._span.attributes), errors)
        self._compressed = None
        self.content_bytes = 0

    def read(self) -> ReadableSpan:
        """Return the span, with as much of its content as is left."""
        if self._compressed is None:
            return self._span
        attributes, events = pickle.loads(zlib.decompress(self._compressed))
        return _Copy(self._span, attributes, events)


class _Copy(ReadableSpan):
    """A span with other attributes and events. The exporters share the original."""

    def __init__(self, span: ReadableSpan, attributes: dict[str, Any], events: _Events) -> None:
        super().__init__(
            span.name,
            span.context,
            span.parent,
            span.resource,
            attributes,
            [Event(name, details) for name, details in events],
            kind=span.kind,
            status=span.status,
            start_time=span.start_time,
            end_time=span.end_time,
            instrumentation_scope=span.instrumentation_scope,
        )
        self._dropped = span.dropped_attributes

    @property
    def dropped_attributes(self) -> int:
        return self._dropped


def is_ai_span(span: ReadableSpan) -> bool:
    """Whether a span follows a convention for agents, tools or models."""
    return any(
        key.startswith(_CONVENTIONS) and not key.startswith("gen_ai.evaluation.")
        for key in span.attributes or ()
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
