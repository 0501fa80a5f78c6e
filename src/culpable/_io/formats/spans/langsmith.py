"""LangSmith runs: as the SDK sends them, or as the server returns them, flat or nested."""

import re
from collections.abc import Iterator
from typing import Any

from culpable._io.formats.spans.conventions import kind_named
from culpable._io.formats.spans.endings import fail
from culpable._io.formats.spans.payloads import count_tokens, take_named
from culpable._io.formats.spans.span import Piece, Span, as_texts, as_time
from culpable._model.values.parsing import as_dict, as_list, as_text, first, parsed
from culpable._model.values.replies import names_of_tools

_STAMP = re.compile(r"(\d{8}T\d{6})(\d{3,6})Z")
_MARKS = ("run_type", "dotted_order", "parent_run_id", "parent_run_ids")


def members(data: dict[str, Any]) -> list[Any] | None:
    """The runs in a batch that the SDK sends."""
    if data and data.keys() <= {"post", "patch"}:
        patches = [as_dict(run) | {"operation": "patch"} for run in as_list(data.get("patch"))]
        return as_list(data.get("post")) + patches
    return None


def claims(data: dict[str, Any]) -> bool:
    return not data.keys().isdisjoint(_MARKS) or data.get("operation") in ("post", "patch")


def pieces(
    data: dict[str, Any], trace: str | None = None, parent: str | None = None
) -> Iterator[Piece]:
    run_id = as_text(first(data, "id", "run_id"))
    if not run_id:
        raise ValueError("the run has no 'id'")
    lineage = _lineage_of(run_id, data)
    parent = as_text(data.get("parent_run_id")) or parent
    if not parent and len(lineage) > 1:
        parent = lineage[-2] or None
    trace = as_text(data.get("trace_id")) or trace or lineage[0] or None
    as_time(data.get("end_time"))  # A bad time is reported now, with the place of its record.
    fields = {key: value for key, value in data.items() if key not in ("child_runs", "serialized")}
    yield Piece(trace, run_id, parent, as_time(data.get("start_time")), fields)
    for child in as_list(data.get("child_runs")):
        yield from pieces(as_dict(child), trace, run_id)


def _lineage_of(run_id: str, data: dict[str, Any]) -> list[str]:
    """The ids from a trace's root down to this run. One that is not known is empty."""
    # Each part of a dotted order is a start time, a Z and an id.
    lineage = [
        part.partition("Z")[2] for part in (as_text(data.get("dotted_order")) or "").split(".")
    ]
    ancestors = as_texts(data.get("parent_run_ids"))
    if lineage[0] or not ancestors:
        return lineage
    return [*(ancestor for ancestor in ancestors if ancestor != run_id), run_id]


def span_of(piece: Piece) -> Span:
    data = piece.data
    extra = as_dict(data.get("extra"))
    metadata = as_dict(extra.get("metadata")) or as_dict(first(data, "metadata", "custom_metadata"))
    parameters = as_dict(extra.get("invocation_params"))
    thread = as_text(first(metadata, "thread_id", "session_id", "conversation_id"))
    model = as_text(metadata.get("ls_model_name"))
    span = Span(
        id=piece.id,
        parent_id=piece.parent,
        name=as_text(data.get("name")) or "run",
        kind=kind_named(data.get("run_type")) or "chain",
        start=piece.start,
        end=as_time(data.get("end_time")),
        input=parsed(data.get("inputs")),
        output=parsed(data.get("outputs")),
        is_boxed=True,
        model=model or as_text(first(parameters, "model", "model_name")),
        thread=thread or as_text(data.get("thread_id")),
        tags=as_texts(data.get("tags")),
        metadata=metadata,
        tools=names_of_tools(parameters.get("tools")),
    )
    count_tokens(span, data, metadata.get("usage_metadata"))
    is_function = metadata.get("ls_method") == "traceable" and span.kind == "chain"
    if is_function and isinstance(span.input, dict) and len(span.input) == 1:
        take_named(span, span.input)
        span.input = {"input": span.input}
    _keep_dotted_order(span, as_text(data.get("dotted_order")) or "")
    _take_ending(span, data)
    return span


def _take_ending(span: Span, data: dict[str, Any]) -> None:
    status = str(data.get("status")).lower()
    error = first(data, "error", "error_preview")
    if error or status == "error":
        fail(span, str(error or ""))
    elif status == "interrupted":
        span.ending = "paused"
    elif status == "cancelled" or (span.end is None and not span.output and status != "success"):
        span.ending = "cancelled"
    if span.ending != "returned" and span.output in ({}, {"output": None}):
        span.output = None


def _keep_dotted_order(span: Span, dotted_order: str) -> None:
    """Move a span to the start in its dotted order, by which LangSmith itself orders runs."""
    stamp = _STAMP.match(dotted_order.rpartition(".")[2])
    if stamp:
        start = as_time(f"{stamp[1]}.{stamp[2]}")
        if start and span.seconds is not None:
            span.end = start + span.seconds
        span.start = start
