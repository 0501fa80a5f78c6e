"""The OpenTelemetry SDK's finished spans, read as the records that a file would hold."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeAlias

from culpable._io.formats.records import records_in
from culpable._io.formats.sources import Source
from culpable._io.formats.spans import otel
from culpable._io.formats.spans.assembly import run_of
from culpable._io.formats.spans.span import Piece
from culpable._model import Run
from culpable._model.values.marks import mark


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
        groups = (each if isinstance(each, Iterable) else [each] for each in given)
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
        return map(_line_of, self._spans)


def run_of_finished(spans: Iterable[FinishedSpan], lacks: str | None) -> Run:
    """The run in one trace's spans. Raises `NoSteps`, or another `ValueError`."""
    pieces: list[Piece] = []
    for record in records_in(map(_line_of, spans)):
        if record.fault:
            raise ValueError(f"a span cannot be read: {record.fault}")
        pieces += otel.pieces(record.value)
    return run_of(str(pieces[0].trace), list(map(otel.span_of, pieces)), lacks)


def _line_of(span: Any) -> str:
    # Not the span's own `to_json`, which rounds times, omits what was dropped and fails on bytes.
    record = {
        "trace_id": f"{span.context.trace_id:032x}",
        "span_id": f"{span.context.span_id:016x}",
        "parent_id": f"{span.parent.span_id:016x}" if span.parent else None,
        "name": span.name,
        "start_time": span.start_time,
        "end_time": span.end_time,
        "status": {"code": span.status.status_code.name, "message": span.status.description},
        "attributes": span.attributes or {},
        "dropped_attributes_count": span.dropped_attributes,
        "events": [{"name": each.name, "attributes": each.attributes} for each in span.events],
    }
    return json.dumps(record, default=_plain) + "\n"


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else mark("bytes")
