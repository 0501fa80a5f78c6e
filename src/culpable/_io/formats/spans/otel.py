"""OpenTelemetry spans: OTLP JSON, the SDK's flat records, and Phoenix's and MLflow's exports."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from culpable._io.formats.spans.attributes import Event, attributes_of, under
from culpable._io.formats.spans.conventions import describe
from culpable._io.formats.spans.endings import fail, note_control_flow
from culpable._io.formats.spans.span import Piece, Span, as_count, as_time
from culpable._model import Json
from culpable._model.values.parsing import as_dict, as_list, as_text, first, parsed

_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_SPAN_IDS = ("context.span_id", "spanId", "span_id")
_STARTS = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")
_ENDS = ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime")
_DROPPED = ("droppedAttributesCount", "dropped_attributes_count")
_HEX = re.compile(r"(?:0x)?([0-9a-fA-F]{16}|[0-9a-fA-F]{32})")
_BASE64 = re.compile(r"[\w+/-]{11}=|[\w+/-]{22}==", re.ASCII)


def members(data: dict[str, Any]) -> list[Any] | None:
    """The spans in an OTLP request, or in a data frame that was not saved as records."""
    if not data.keys().isdisjoint(_RESOURCES):
        resources = _objects(data, *_RESOURCES)
        scopes = [scope for resource in resources for scope in _objects(resource, *_SCOPES)]
        return [span for scope in scopes for span in _items(scope, "spans")]
    if "info" in data and "spans" in as_dict(data.get("data")):  # An MLflow trace.
        session = as_dict(as_dict(data["info"]).get("trace_metadata")).get("mlflow.trace.session")
        spans = _objects(as_dict(data["data"]), "spans")
        return [{"attributes.session.id": session} | span for span in spans]
    return _rows_of_frame(data)


def _rows_of_frame(data: dict[str, Any]) -> list[Any] | None:
    """The rows of Phoenix's data frame, saved by columns, split, or by index."""
    if isinstance(data.get("context.trace_id"), dict):
        columns = {name: as_dict(column) for name, column in data.items()}
        return [
            {"context.span_id": row} | {name: column.get(row) for name, column in columns.items()}
            for row in columns["context.trace_id"]
        ]
    names = as_list(data.get("columns"))
    if "context.trace_id" in names:
        rows = _items(data, "data")
        return [dict(zip(map(str, names), as_list(row), strict=False)) for row in rows]
    rows = list(data.values())
    if rows and isinstance(rows[0], dict) and "context.trace_id" in rows[0]:
        return rows
    return None


def _items(data: dict[str, Any], *keys: str) -> list[Any]:
    key = next((key for key in keys if data.get(key) is not None), None)
    if key is None:
        return []
    items = parsed(data[key])
    if not isinstance(items, list):
        raise ValueError(f"{key!r} must be a list")
    return items


def _objects(data: dict[str, Any], *keys: str) -> list[dict[str, Any]]:
    items = [parsed(item) for item in _items(data, *keys)]
    if not all(isinstance(item, dict) for item in items):
        raise ValueError(f"{keys[0]!r} must be a list of objects")
    return items


def claims(data: dict[str, Any]) -> bool:
    has_id = bool(first(as_dict(data.get("context")) | data, *_SPAN_IDS))
    return has_id or ("attributes" in data and not data.keys().isdisjoint(_STARTS))


def pieces(data: dict[str, Any]) -> Iterator[Piece]:
    ids = as_dict(data.get("context")) | data
    span_id = _id(first(ids, *_SPAN_IDS))
    trace_id = _id(first(ids, "context.trace_id", "traceId", "trace_id"))
    if not span_id:
        raise ValueError("the span has no span id")
    if not trace_id:
        raise ValueError("the span has no trace id")
    parent = first(data, "parentSpanId", "parent_span_id", "parent_id", "parentId")
    parent = parent or first(as_dict(first(data, "parentSpanContext", "parent")), *_SPAN_IDS)
    as_time(first(data, *_ENDS))  # A bad time is reported now, with the place of its record.
    yield Piece(trace_id, span_id, _id(parent), as_time(first(data, *_STARTS)), data)


def _id(value: Json) -> str | None:
    """An id in lowercase hex, since services that share a trace may spell it differently."""
    text = as_text(value) or ""
    digits = _HEX.fullmatch(text)
    if digits:
        text = digits[1].lower()
    elif _BASE64.fullmatch(text):
        text = base64.b64decode(text.replace("-", "+").replace("_", "/")).hex()
    if len(text) >= 16 and not text.strip("0"):  # Some exporters write a missing parent so.
        return None
    return text or None


def span_of(piece: Piece) -> Span:
    data = piece.data
    span = Span(
        id=piece.id,
        parent_id=piece.parent,
        name=as_text(data.get("name")) or "span",
        start=piece.start,
        end=as_time(first(data, *_ENDS)) or None,
        is_trimmed=bool(as_count(first(data, *_DROPPED))),
    )
    attributes = attributes_of(data.get("attributes")) | attributes_of(under("attributes", data))
    attributes.setdefault("openinference.span.kind", first(data, "span_kind", "spanKind"))
    events = [
        (str(first(event, "name", "event_name")), attributes_of(event.get("attributes")))
        for event in map(as_dict, as_list(first(data, "events", "span_events")))
    ]
    describe(span, attributes, events)
    _note_status(span, data, events)
    return span


def _note_status(span: Span, data: dict[str, Any], events: list[Event]) -> None:
    status = as_dict(data.get("status")) or data
    code = str(first(status, "code", "status_code", "statusCode", "status")).upper()
    message = as_text(first(status, "message", "description", "status_message", "statusMessage"))
    exception = dict(events).get("exception", {})
    kind = as_text(exception.get("exception.type"))
    text = as_text(exception.get("exception.message"))
    # An exception that was recorded on a span that went on to give a result was handled.
    is_unhandled = exception and span.output is None and not code.endswith(("OK", "1"))
    if code.endswith("ERROR") or code == "2" or is_unhandled:
        if message or exception or not span.error:
            span.error, span.ending = None, "returned"
            fail(span, text or message, kind)
    elif kind:
        note_control_flow(span, f"{kind.rpartition('.')[2]}: {text or ''}")
