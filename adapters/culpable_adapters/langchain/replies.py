"""A model's request and reply, whether a parser could read the reply, and a tool's message."""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import (
    BaseMessage,
    BaseMessageChunk,
    ToolMessage,
    message_chunk_to_message,
)
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.outputs import LLMResult

from culpable._adapt import (
    Recording,
    error_text,
    finish_reason_in,
    names_of_tools,
    quoted,
    shortened,
    snapshot,
    text_and_calls,
)

_RECENT_STEPS = 200


def reply_in(response: LLMResult) -> Any:
    """The message, or a plain model's text: the same whether it was streamed or not."""
    replies = []
    for generation in _generations(response):
        reply = getattr(generation, "message", generation.text)
        if isinstance(reply, BaseMessageChunk):
            reply = message_chunk_to_message(reply)
        replies.append(reply)
    return replies[0] if len(replies) == 1 else replies


def tokens_in(response: LLMResult) -> dict[str, int]:
    """The step's `tokens_in` and `tokens_out`, as far as the provider tells."""
    messages = (getattr(each, "message", None) for each in _generations(response))
    usage = getattr(next(messages, None), "usage_metadata", None)
    names = ("input_tokens", "output_tokens")
    if not usage:
        usage = (response.llm_output or {}).get("token_usage")
        names = ("prompt_tokens", "completion_tokens")
    if not isinstance(usage, Mapping):
        return {}
    counts = {"tokens_in": usage.get(names[0]), "tokens_out": usage.get(names[1])}
    return {field: count for field, count in counts.items() if isinstance(count, int)}


def finish_reason_of(response: LLMResult) -> str | None:
    """The finish reason beside the reply, where a plain model keeps it."""
    details = [each.generation_info for each in _generations(response)[:1]]
    details.append(response.llm_output)
    return finish_reason_in([each for each in details if each])


def request_in(event: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters of a model call, from its starting callback."""
    return {**(event.get("options") or {}), **(event.get("invocation_params") or {})}


def tools_in(event: Mapping[str, Any]) -> tuple[str, ...] | None:
    """The tools bound to a model. `None` if its parameters list none, since some never do."""
    options = request_in(event)
    tools = options.get("tools") or options.get("functions")
    if not isinstance(tools, list | tuple):
        return None
    named = []
    for tool in tools:
        if isinstance(tool, dict):
            named.append(tool)
        else:
            named.append({"name": getattr(tool, "name", None) or getattr(tool, "__name__", None)})
    return names_of_tools(named)


def _generations(response: LLMResult) -> list[Any]:
    return [each for group in response.generations for each in group]


def note_unparsed(recording: Recording, reply: Any, error: BaseException | None) -> None:
    """Note on a model's step that a parser raised `error` for its reply, or else gave `None`."""
    if not isinstance(reply, BaseMessage | str):
        return
    try:
        content = text_and_calls(recording.snapshot(reply))
        for step in reversed(recording.steps[-_RECENT_STEPS:]):
            is_author = step.kind == "model" and text_and_calls(step.output) == content
            if is_author and not step.parse_error:
                reason = f"the parser gave None for {quoted(content[0])}"
                if error:
                    reason = error_text(error)
                recording.set_step(step.index, parse_error=shortened(reason, 400))
                return
    except Exception as fault:
        recording.add_fault("a parser's failure", fault)


def tool_message(output: Any, tool_call: Mapping[str, Any]) -> Any:
    """What a tool that returned `output` would have handed to its `ToolNode`."""
    identity = {"tool_call_id": tool_call["id"], "name": tool_call["name"]}
    if isinstance(output, ToolMessage):
        return output.model_copy(update=identity)
    if isinstance(output, ToolOutputMixin):
        return output
    if isinstance(output, dict) and output.get("type") == "tool" and "tool_call_id" in output:
        return ToolMessage(**(output | identity | {"id": None}))
    if not isinstance(output, str):
        output = json.dumps(snapshot(output), ensure_ascii=False)
    return ToolMessage(output, **identity)
