"""The OpenTelemetry SDK's finished spans, read as the records that a file would hold."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeAlias

from culpable._io.formats.records import TOO_DEEP
from culpable._io.formats.sources import Source
from culpable._io.formats.spans import otel
from culpable._io.formats.spans.assembly import run_of
from culpable._io.formats.spans.span import Piece
from culpable._model import Json, Run
from culpable._model.values.marks import mark
from culpable._model.values.parsing import is_too_deep


class FinishedSpan(Protocol):
    """A `ReadableSpan`."""

    @property
    def end_time(self) -> int | None: ...


Finished: TypeAlias = FinishedSpan | Iterable[FinishedSpan]


class SpanSource(Source):
    """Spans, and lists of spans, in place of a file."""

    NAME = "the spans"

    def __init__(self, given: Iterable[Any]) -> None:
        super().__init__(self.NAME)
        self.can_be_read_twice = True
        groups = (item if isinstance(item, Iterable) else [item] for item in given)
        self._spans = [span for group in groups for span in group]
        for span in self._spans:
            if not hasattr(span, "end_time") or not hasattr(span, "context"):
                raise TypeError(
                    "read takes paths, each as an argument of its own, and finished OpenTelemetry "
                    f"spans, but was given a {type(span).__name__}"
                )
            if span.end_time is None:
                raise ValueError(f"the span {span.name!r} has not ended")

    def chunks(self) -> Iterator[str]:
        return (json.dumps(_record_of(span)) + "\n" for span in self._spans)


def run_of_finished(spans: Iterable[FinishedSpan], lacks: str | None) -> Run:
    """The run in one trace's spans. Raises `NoSteps`, or another `ValueError`."""
    pieces: list[Piece] = []
    for record in map(_record_of, spans):
        if is_too_deep(record):
            raise ValueError(f"a span cannot be read: {TOO_DEEP}")
        pieces += otel.pieces(record)
    return run_of(str(pieces[0].trace), list(map(otel.span_of, pieces)), lacks)


def _record_of(span: Any) -> dict[str, Json]:
    # Not the span's own `to_json`, which rounds times, omits what was dropped and fails on bytes.
    record = {
        "trace_id": f"{span.context.trace_id:032x}",
        "span_id": f"{span.context.span_id:016x}",
        "name": _as_json(span.name),
        "start_time": span.start_time,
        "end_time": span.end_time,
        "status": {
            "code": span.status.status_code.name,
            "message": _as_json(span.status.description),
        },
        "attributes": _as_json(span.attributes or {}),
        "dropped_attributes_count": span.dropped_attributes,
        "events": [
            _as_json({"name": event.name, "attributes": event.attributes}) for event in span.events
        ],
    }
    if span.parent:
        record["parent_id"] = f"{span.parent.span_id:016x}"
    return record


def _as_json(value: Any) -> Json:
    """An attribute as a file would hold it. It is not written out, as texts may be long."""
    if type(value) is str and value.isascii():
        return value
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()  # It may have a lone surrogate.
    if isinstance(value, Mapping):
        return {_as_json(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_as_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return mark("number", json.dumps(value).lower())
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, int | float):
        return json.loads(json.dumps(value))  # Such as a member of an enum.
    return mark("bytes")
