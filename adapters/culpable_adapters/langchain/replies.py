"""What a model replied, and what a replay answers for a tool."""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessageChunk, ToolMessage, message_chunk_to_message
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.outputs import LLMResult

from culpable._adapt.values import finish_reason_in, names_of_tools, snapshot


def reply_in(response: LLMResult) -> Any:
    """The message, or a plain model's text: the same whether it was streamed or not."""
    replies = [getattr(each, "message", each.text) for each in _generations(response)]
    replies = [
        message_chunk_to_message(each) if isinstance(each, BaseMessageChunk) else each
        for each in replies
    ]
    return replies[0] if len(replies) == 1 else replies


def tokens_in(response: LLMResult) -> dict[str, int]:
    """The step's `tokens_in` and `tokens_out`, as far as the provider tells."""
    messages = (getattr(each, "message", None) for each in _generations(response))
    usage = getattr(next(messages, None), "usage_metadata", None)
    names = ("input_tokens", "output_tokens")
    if not usage:
        usage = (response.llm_output or {}).get("token_usage")
        names = ("prompt_tokens", "completion_tokens")
    counts = [usage.get(name) if isinstance(usage, Mapping) else None for name in names]
    fields = zip(("tokens_in", "tokens_out"), counts, strict=True)
    return {field: count for field, count in fields if isinstance(count, int)}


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
