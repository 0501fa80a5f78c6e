"""What an adapter needs to read recorded values, and to word what it finds."""

from culpable._model import Json, Problem
from culpable._model.errors import InputError
from culpable._model.frameworks import (
    MODEL_NODES,
    UNNAMED_GRAPH,
    descends_from,
    goto_of,
    is_control_flow,
    is_plumbing_name,
    is_refused_resume,
)
from culpable._model.run import is_traced, trimmed_name
from culpable._model.snapshot import snapshot
from culpable._model.text import either, error_text, one_line, quoted, shortened, unknown_name
from culpable._model.values import guardrails
from culpable._model.values.marks import marks_in
from culpable._model.values.mcp import content_of_result
from culpable._model.values.messages import (
    answered_id,
    calls_in,
    calls_of,
    is_message,
    is_result,
    without_metadata,
)
from culpable._model.values.paths import same
from culpable._model.values.replies import (
    ending_of,
    finish_reason_in,
    is_json,
    names_of_tools,
    text_and_calls,
)
from culpable._model.values.tool_errors import error_in, is_error_result

__all__ = [
    "MODEL_NODES",
    "UNNAMED_GRAPH",
    "InputError",
    "Json",
    "Problem",
    "answered_id",
    "calls_in",
    "calls_of",
    "content_of_result",
    "descends_from",
    "either",
    "ending_of",
    "error_in",
    "error_text",
    "finish_reason_in",
    "goto_of",
    "guardrails",
    "is_control_flow",
    "is_error_result",
    "is_json",
    "is_message",
    "is_plumbing_name",
    "is_refused_resume",
    "is_result",
    "is_traced",
    "marks_in",
    "names_of_tools",
    "one_line",
    "quoted",
    "same",
    "shortened",
    "snapshot",
    "text_and_calls",
    "trimmed_name",
    "unknown_name",
    "without_metadata",
]
