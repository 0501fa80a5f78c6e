"""Langfuse traces and observations: from the UI, the API, a bucket export or an SDK's batch."""

import re
from collections.abc import Iterator
from typing import Any

from culpable._io.formats.spans.attributes import attributes_of, unquoted
from culpable._io.formats.spans.conventions import describe, kind_named
from culpable._io.formats.spans.endings import fail, note_control_flow
from culpable._io.formats.spans.payloads import count_tokens, take_input
from culpable._io.formats.spans.span import Piece, Span, as_texts, as_time
from culpable._model.values.parsing import as_dict, as_list, as_text, first, scalar_in

_EVENT = re.compile(r"([a-z]+)-(create|update)")
_TRACE_MARKS = ("htmlPath", "html_path", "bookmarked", "projectId", "project_id")
_NO_PAYLOADS = {"input": None, "output": None}  # Elsewhere these keys count tokens.


def members(data: dict[str, Any]) -> list[Any] | None:
    """A trace and its observations, or the same from a batch of events."""
    if isinstance(data.get("batch"), list):
        return list(_from_events(data["batch"]))
    if "observations" not in data:
        return None
    trace = as_dict(data.get("trace")) or data
    if not trace.get("id"):
        return None
    listed = as_list(data["observations"]) or as_list(trace.get("observations"))
    # A list of traces names its observations by id only.
    observations = [as_dict(item) for item in listed if not isinstance(item, str) or as_dict(item)]
    summary = {key: value for key, value in trace.items() if key not in ("observations", "scores")}
    return [
        summary | {"type": "TRACE", "traceId": trace["id"]},
        *({"type": "SPAN"} | item | {"traceId": trace["id"]} for item in observations),
    ]


def _from_events(events: list[Any]) -> Iterator[Any]:
    for event in map(as_dict, events):
        body = as_dict(event.get("body"))
        kind = _EVENT.fullmatch(str(event.get("type")))
        if kind and kind[1] == "trace":
            yield body | {"type": "TRACE", "traceId": body.get("id")}
        elif kind and kind[1] != "score":
            yield {"type": kind[1].upper(), "traceId": None} | body


def claims(data: dict[str, Any]) -> bool:
    names_a_trace = "traceId" in data or "trace_id" in data
    if "type" in data:
        is_typed = data["type"] in ("TRACE", "OBSERVATION") or kind_named(data["type"])
        return bool(is_typed) and names_a_trace and "id" in data
    # A score has the marks of a trace too, and names the one that it is on.
    return "timestamp" in data and not data.keys().isdisjoint(_TRACE_MARKS) and not names_a_trace


def pieces(data: dict[str, Any]) -> Iterator[Piece]:
    data = {_camel_case(key): value for key, value in data.items()}
    span_id = as_text(data.get("id"))
    if not span_id:
        raise ValueError("the observation has no 'id'")
    if data.setdefault("type", "TRACE") == "TRACE":
        yield Piece(span_id, f"trace {span_id}", None, None, data)
        return
    as_time(data.get("endTime"))  # A bad time is reported now, with the place of its record.
    trace, parent = as_text(data.get("traceId")), as_text(data.get("parentObservationId"))
    yield Piece(trace, span_id, parent, as_time(data.get("startTime")), data)


def _camel_case(key: str) -> str:
    start, *words = key.split("_")
    return start + "".join(map(str.capitalize, words))


def span_of(piece: Piece) -> Span:
    data = piece.data
    metadata = as_dict(data.get("metadata"))
    span = Span(
        id=piece.id,
        parent_id=piece.parent,
        name=as_text(data.get("name")) or str(data["type"]).lower(),
        kind=kind_named(data["type"]) or "chain",
        start=piece.start,
        end=as_time(data.get("endTime")),
        output=unquoted(data.get("output")),
        model=as_text(first(data, "model", "providedModelName")),
        thread=as_text(data.get("sessionId")),
        tags=as_texts(data.get("tags")),
        metadata=metadata,
    )
    if data["type"] == "TRACE":
        span.kind = "trace"
    take_input(span, unquoted(data.get("input")))
    if span.kind != "model" and span.output == data.get("output"):
        span.output = scalar_in(span.output)
    totals = {"input": data.get("inputUsage"), "output": data.get("outputUsage")}
    count_tokens(span, totals, data.get("usage"), data.get("usageDetails"), data | _NO_PAYLOADS)
    message = as_text(data.get("statusMessage"))
    if data.get("level") == "ERROR":
        fail(span, message)
    elif message:
        note_control_flow(span, message)
    if span.kind != "trace":
        describe(span, attributes_of(as_dict(metadata.get("attributes"))), [])
    for name in ("release", "version", "userId"):
        if data.get(name):
            span.own_attributes[name] = data[name]
    return span
