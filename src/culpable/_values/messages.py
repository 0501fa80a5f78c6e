"""Chat messages and tool calls, in the shape of any vendor or framework.

`messages_of` brings them to one shape: `{"role", "content"}`, with `name`, `tool_calls` (each
`{"id", "name", "arguments"}`), `tool_call_id` and `is_error` where a message has them.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

from culpable._model import Json
from culpable._values.parsing import as_dict, as_list, as_text, first, parsed
from culpable._values.paths import digest

Message: TypeAlias = dict[str, Any]

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "aimessagechunk": "assistant",
    "model": "assistant",
    "developer": "system",
    "function": "tool",
}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "function", "chat", "AIMessageChunk")
_BODY = frozenset({"content", "parts", "refusal", "tool_calls", "toolCalls", "function_call"})
_ARGUMENTS = frozenset({"args", "arguments", "input"})
_CALLS = ("function_call", "custom_tool_call", "tool_call", "tool_use", "tool-call")
_RESULTS = (
    "function_call_output",
    "custom_tool_call_output",
    "tool_call_response",
    "tool_result",
    "tool-result",
)
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_ITEMS = _CALLS + _RESULTS + _THOUGHTS

_METADATA = frozenset({"response_metadata", "usage_metadata"})
_LABELS = frozenset({"id", "type", "role"})
ENVELOPE = _METADATA | {"usage", "additional_kwargs", "tool_call_id", "call_id"}
"""Keys that a framework puts around what was said."""
VOLATILE = ENVELOPE | frozenset(
    """run_id request_id trace_id message_id created created_at updated_at timestamp
    system_fingerprint elapsed latency latency_ms duration duration_ms""".split()  # noqa: SIM905
)
"""Keys whose values differ on every call, whatever the call achieved."""


def is_message(value: Json) -> bool:
    """Whether `value` is a chat message, or an item of one such as a tool call or its result."""
    if not isinstance(value, dict):
        return False
    value = unwrapped(value)
    role = value.get("role")
    if isinstance(role, str):  # So is an employee's, whose record has no body.
        return not _BODY.isdisjoint(value) or role == "assistant" or len(value) == 1
    return _is_langchain_message(value) or value.get("type") in _ITEMS


def _is_langchain_message(value: dict[str, Any]) -> bool:
    return "content" in value and value.get("type") in _LANGCHAIN_TYPES


def is_history(value: Json) -> bool:
    """Whether `value` is a list of messages."""
    return isinstance(value, list) and bool(value) and is_message(value[-1])


def is_call(value: Json) -> bool:
    """Whether `value` is a model's call of a tool."""
    if not isinstance(value, dict):
        return False
    inner = value["function"] if isinstance(value.get("function"), dict) else value
    is_named = "name" in inner and not _ARGUMENTS.isdisjoint(inner)
    return value.get("type") in _CALLS or (is_named and "id" in value)


def is_result(value: Json) -> bool:
    """Whether `value` is the message that answers a tool call."""
    if not isinstance(value, dict):
        return False
    return bool(value.get("tool_call_id")) or (is_message(value) and role_of(value) == "tool")


def is_thought(item: dict[str, Any]) -> bool:
    """Whether an item of a reply is the model's reasoning, which is no part of its answer."""
    return item.get("type") in _THOUGHTS


def is_completion(value: Json) -> bool:
    """Whether `value` is a whole response of the Chat Completions API."""
    return isinstance(value, dict) and isinstance(value.get("choices"), list) and "model" in value


def has_fresh_id(value: Json) -> bool:
    """Whether the `id` of `value` is made anew on each run, and so says nothing."""
    return is_message(value) or is_call(value) or is_completion(value)


def role_of(message: dict[str, Any]) -> str:
    """`system`, `user`, `assistant`, `tool`, or whatever else a message calls its speaker."""
    kind = message.get("type")
    if kind in _ITEMS:
        return "tool" if kind in _RESULTS else "assistant"
    role = (as_text(message.get("role")) or str(kind)).strip().lower()
    return _ROLES.get(role, role)


def content_of(message: dict[str, Any]) -> Json:
    """What a message says: one text, unless some of its parts are no text."""
    if message.get("type") in _RESULTS:
        return _result(message)["content"]
    return _parts(first(message, "content", "parts", "refusal"))[0]


def calls_of(message: Json) -> list[Message]:
    """The tool calls that a message asks for, each as `{"id", "name", "arguments"}`."""
    if not isinstance(message, dict):
        return []
    if message.get("type") in _CALLS:
        return [call_of(message)]
    asked = as_dict(message.get("additional_kwargs")) | {k: v for k, v in message.items() if v}
    listed = as_list(first(asked, "tool_calls", "toolCalls")) or [asked.get("function_call")]
    calls = [call_of(call) for call in listed if call and isinstance(call, dict)]
    return calls or _parts(first(message, "content", "parts"))[1]


def calls_in(value: Json) -> Iterator[Message]:
    """The tool calls anywhere in `value`."""
    if is_call(value):
        yield call_of(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from calls_in(item)


def histories_in(value: Json) -> Iterator[tuple[str, list[Json]]]:
    """`value` if it is a history, or else each history under one of its keys, with that key."""
    if is_history(value):
        yield "", value
    elif isinstance(value, dict):
        yield from ((key, item) for key, item in value.items() if is_history(item))


def latest(value: Json) -> Json:
    """`value` with each history in it cut down to its last message."""
    if isinstance(value, dict):
        return {key: latest(item) for key, item in value.items()}
    return value[-1:] if is_history(value) else value


def leaves(value: Json, key: str = "") -> Iterator[tuple[str, Json]]:
    """`scalars_in`, without the ids, labels, times and counts that come with what was said."""
    if isinstance(value, dict):
        labels = _LABELS if has_fresh_id(value) else ()
        for name, item in value.items():
            if name not in VOLATILE and name not in labels:
                yield from leaves(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, key)
    elif value is not None:
        yield key, value


def text_of(value: Json) -> str:
    """All that `value` says, as one text."""
    if isinstance(value, str):
        return value
    return "\n".join(str(leaf) for _, leaf in leaves(value) if leaf != "")


def without_metadata(value: Json) -> Json:
    """`value`, with ids, token counts and empty fields left out of its LangChain messages."""
    if isinstance(value, list | tuple):
        return [without_metadata(item) for item in value]
    if not isinstance(value, dict):
        return value
    if not _is_langchain_message(value):
        return {key: without_metadata(item) for key, item in value.items()}
    kept = {"type": value["type"]}
    kept |= {k: item for k, item in value.items() if item and k != "id" and k not in _METADATA}
    if not kept.get("tool_calls"):
        kept["content"] = value["content"]  # An empty reply is worth seeing.
    return kept


def fingerprint(value: Json) -> str:
    """A hash that is equal for values which differ at most in their messages' metadata."""
    return digest(without_metadata(value))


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
    """A history in the one shape."""
    found: list[Message] = []
    for item in items:
        _append(item, found)
    return found


def places_of(items: list[Any]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each item, out of any envelope, with the place in `messages_of` of its last message."""
    found: list[Message] = []
    for item in items:
        _append(item, found)
        yield len(found) - 1, unwrapped(item)


def _append(item: dict[str, Any], found: list[Message]) -> None:
    for message in _split(unwrapped(item)):
        # The Responses API gives each call of one turn as an item of its own.
        if item.get("type") in _CALLS and found and found[-1]["role"] == "assistant":
            found[-1].setdefault("tool_calls", []).extend(message["tool_calls"])
        else:
            found.append(message)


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
        return [{"role": "assistant", "content": None, "tool_calls": [call_of(item)]}]
    if kind in _RESULTS:
        return [_result(item)]
    role, calls = role_of(item), calls_of(item)
    content, _, results = _parts(first(item, "content", "parts", "refusal"))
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
            calls.append(call_of(part))
        elif part.get("type") in _RESULTS:
            results.append(_result(part))
        elif call := as_dict(first(part, "toolUse", "functionCall", "function_call")):
            calls.append(call_of(call))
        elif result := as_dict(first(part, "toolResult", "functionResponse", "function_response")):
            results.append(_result(result))
        elif part.get("type") in ("text", "input_text", "output_text", "refusal"):
            rest.append(first(part, "text", "content", "refusal") or "")
        elif part.get("type") not in _THOUGHTS:
            rest.append(part["text"] if part.keys() == {"text"} else part)
    if all(isinstance(part, str) for part in rest):
        return "\n".join(rest) or None, calls, results
    return rest, calls, results


def call_of(call: dict[str, Any]) -> Message:
    """A tool call as `{"id", "name", "arguments"}`."""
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
