"""Brings every vendor's chat messages to one shape.

A message is `{"role", "content"}`, with `name`, `tool_calls` (each `{"id", "name", "arguments"}`),
`tool_call_id` and `is_error` where it has them.
"""

from typing import Any, TypeAlias

from culpable._formats.values import as_dict, as_list, as_text, first, parsed
from culpable._model import Json

Message: TypeAlias = dict[str, Any]

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "developer": "system",
    "function": "tool",
}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool")
_CALLS = ("function_call", "custom_tool_call", "tool_call", "tool_use", "tool-call")
_RESULTS = (
    "function_call_output",
    "custom_tool_call_output",
    "tool_call_response",
    "tool_result",
    "tool-result",
)
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")


def is_message(value: Json) -> bool:
    if not isinstance(value, dict):
        return False
    value = unwrapped(value)
    kind = value.get("type")
    return (
        isinstance(value.get("role"), str)
        or (kind in _LANGCHAIN_TYPES and "content" in value)
        or kind in _CALLS + _RESULTS + _THOUGHTS
    )


def unwrapped(value: dict[str, Any]) -> dict[str, Any]:
    """A LangChain message out of either of its envelopes."""
    if "lc" in value and isinstance(value.get("kwargs"), dict):
        name = str((as_list(value.get("id")) or [""])[-1])
        kind = name.removesuffix("Chunk").removesuffix("Message").lower()
        return {**value["kwargs"], "type": kind} if kind in _LANGCHAIN_TYPES else value["kwargs"]
    if value.get("type") in _LANGCHAIN_TYPES and isinstance(value.get("data"), dict):
        return {"type": value["type"], **value["data"]}
    return value


def messages_of(items: list[Any]) -> list[Message]:
    found: list[Message] = []
    for item in items:
        for message in _split(unwrapped(item)):
            # The Responses API gives each call of one turn as an item of its own.
            if item.get("type") in _CALLS and found and found[-1]["role"] == "assistant":
                found[-1].setdefault("tool_calls", []).extend(message["tool_calls"])
            else:
                found.append(message)
    return found


def plain(value: Json) -> Json:
    """`value` with LangChain's messages and documents as a live run records them."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in unwrapped(value).items()}
    return [plain(item) for item in value] if isinstance(value, list) else value


def said(message: Message) -> Json:
    """A reply as a step's output: its text, or the text with the tool calls it asks for."""
    if "tool_calls" not in message:
        return message["content"]
    return {"content": message["content"], "tool_calls": message["tool_calls"]}


def _split(item: dict[str, Any]) -> list[Message]:
    """The message, after any tool results that it carries as parts."""
    kind = item.get("type")
    if kind in _THOUGHTS:
        return []
    if kind in _CALLS:
        return [{"role": "assistant", "content": None, "tool_calls": [_call(item)]}]
    if kind in _RESULTS:
        return [_result(item)]
    role = (as_text(item.get("role")) or str(kind)).strip().lower()
    role = _ROLES.get(role, role)
    content, calls, results = _parts(first(item, "content", "parts", "refusal"))
    asked = as_dict(item.get("additional_kwargs")) | {k: v for k, v in item.items() if v}
    listed = as_list(first(asked, "tool_calls", "toolCalls")) or [asked.get("function_call")]
    calls = [_call(call) for call in listed if call and isinstance(call, dict)] or calls
    if results and content is None and not calls:
        return results
    if role == "tool":
        return [*results, _result(item | {"content": content})]
    message: Message = {"role": role, "content": content}
    if name := as_text(item.get("name")):
        message["name"] = name
    if calls:
        message["tool_calls"] = calls
    return [*results, message]


def _parts(content: Json) -> tuple[Json, list[Message], list[Message]]:
    if not isinstance(content, list):
        return content, [], []
    rest: list[Json] = []
    calls, results = [], []
    for part in content:
        if not isinstance(part, dict):
            rest.append(part)
        elif part.get("type") in _CALLS:
            calls.append(_call(part))
        elif part.get("type") in _RESULTS:
            results.append(_result(part))
        elif call := as_dict(first(part, "toolUse", "functionCall", "function_call")):
            calls.append(_call(call))
        elif result := as_dict(first(part, "toolResult", "functionResponse", "function_response")):
            results.append(_result(result))
        elif part.get("type") in ("text", "input_text", "output_text", "refusal"):
            rest.append(first(part, "text", "content", "refusal") or "")
        elif part.get("type") not in _THOUGHTS:
            rest.append(part["text"] if part.keys() == {"text"} else part)
    if all(isinstance(part, str) for part in rest):
        return "\n".join(rest) or None, calls, results
    return rest, calls, results


def _call(call: dict[str, Any]) -> Message:
    inner = as_dict(first(call, "function", "custom")) or call
    return {
        "id": as_text(first(call, "call_id", "toolUseId", "toolCallId", "id")),
        "name": as_text(first(inner, "name", "toolName")) or "tool",
        "arguments": parsed(first(inner, "arguments", "args", "input"), reprs=True),
    }


def _result(result: dict[str, Any]) -> Message:
    content = first(result, "content", "output", "response", "result")
    if isinstance(content, list) and content:
        text = _parts(content)[0]
        content = text if isinstance(text, str) and isinstance(content[0], dict) else content
    message: Message = {"role": "tool", "content": parsed(content)}
    ids = ("tool_call_id", "call_id", "tool_use_id", "toolUseId", "toolCallId", "id")
    if call_id := as_text(first(result, *ids)):
        message["tool_call_id"] = call_id
    if name := as_text(first(result, "name", "toolName")):
        message["name"] = name
    if result.get("is_error") is True or result.get("status") == "error":
        message["is_error"] = True
    return message
