"""Chat messages and tool calls, in the shape of any vendor or framework.

`messages_of` brings them to one shape: `{"role", "content"}`, with `name`, `tool_calls` (each
`{"id", "name", "arguments"}`), `tool_call_id` and `is_error` where a message has them. A result
for which the tool never ran has `never_ran`: `"arguments"` if its schema refused them, and
`"denied"` if the call was not allowed.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from culpable._model import Json
from culpable._model.values.hosted import is_hosted
from culpable._model.values.media import is_encoded
from culpable._model.values.parsing import as_dict, as_list, as_text, first, parsed
from culpable._model.values.paths import digest

Message: TypeAlias = dict[str, Any]

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "aimessagechunk": "assistant",
    "model": "assistant",
    "developer": "system",
    "function": "tool",
}
_USUAL_ROLES = ("user", "assistant", "tool", "ai", "human", "system")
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
_THOUGHTS = ("reasoning", "reasoning_content", "thinking", "redacted_thinking")
_TEXTS = ("text", "input_text", "output_text", "refusal")
_TEXT_DETAILS = frozenset({"thought", "thoughtSignature", "thought_signature"})
"""What Gemini puts beside the text of a part."""
_ITEMS = _CALLS + _RESULTS + _THOUGHTS
_CALL_KEYS = ("toolUse", "functionCall", "function_call")
_RESULT_KEYS = ("toolResult", "functionResponse", "function_response")
_RESULT_FIELDS = ("content", "output", "response", "result")
_PART_KEYS = frozenset({"type", "text", "thought", "reasoningContent", *_CALL_KEYS, *_RESULT_KEYS})
"""Every part of a message that is more than data has one of these."""
_MOST_PARTS = 100
_CONTAINERS = (dict, list)

METADATA = frozenset({"response_metadata", "usage_metadata"})
_LABELS = frozenset({"id", "type", "role"})
ENVELOPE = METADATA | {"usage", "additional_kwargs", "tool_call_id", "call_id"}
"""Keys that a framework puts around what was said."""
VOLATILE = ENVELOPE | frozenset(
    """run_id request_id trace_id message_id created created_at updated_at timestamp
    system_fingerprint elapsed latency latency_ms duration duration_ms""".split()  # noqa: SIM905
)
"""Keys whose values differ on every call, whatever the call achieved."""
_VOLATILE_IN_A_MESSAGE = VOLATILE | _LABELS


def is_message(value: Json) -> bool:
    """Whether `value` is a chat message, or an item of one such as a tool call or its result."""
    if not isinstance(value, dict):
        return False
    if "lc" in value or "data" in value:
        value = unwrapped(value)
    role = value.get("role")
    if isinstance(role, str):  # So is an employee's, whose record has no body.
        return not _BODY.isdisjoint(value) or role == "assistant" or len(value) == 1
    return _is_langchain_message(value) or value.get("type") in _ITEMS


def is_item(value: Json) -> bool:
    """Whether `value` may stand in a conversation: a message, or a provider's own tool call."""
    return is_message(value) or (isinstance(value, dict) and is_hosted(value))


def _is_langchain_message(value: dict[str, Any]) -> bool:
    return "content" in value and value.get("type") in _LANGCHAIN_TYPES


def is_history(value: Json) -> bool:
    """Whether `value` is a list of messages."""
    return isinstance(value, list) and bool(value) and is_message(value[-1])


def is_call(value: Json) -> bool:
    """Whether `value` is a model's call of a tool."""
    if not isinstance(value, dict):
        return False
    if value.get("type") in _CALLS:
        return True
    if "id" not in value:
        return False
    if isinstance(value.get("function"), dict):
        value = value["function"]
    return "name" in value and not _ARGUMENTS.isdisjoint(value)


def is_result(value: Json) -> bool:
    """Whether `value` is the message that answers a tool call."""
    if not isinstance(value, dict):
        return False
    return bool(value.get("tool_call_id")) or (is_message(value) and role_of(value) == "tool")


def answered_id(message: dict[str, Any]) -> str | None:
    """The id of the call that a message answers, as text like the ids from `calls_of`."""
    call_id = message.get("tool_call_id")
    if call_id is None:
        return None
    return str(call_id)


def is_thought(item: dict[str, Any]) -> bool:
    """Whether an item of a reply is the model's reasoning, which is no part of its answer."""
    # Gemini flags a text part, and Bedrock's own blocks have no type.
    return (
        item.get("type") in _THOUGHTS or item.get("thought") is True or "reasoningContent" in item
    )


def is_completion(value: Json) -> bool:
    """Whether `value` is a whole response of the Chat Completions API."""
    return isinstance(value, dict) and isinstance(value.get("choices"), list) and "model" in value


def has_fresh_id(value: Json) -> bool:
    """Whether the `id` of `value` is made anew on each run, and so says nothing."""
    return is_message(value) or is_call(value) or is_completion(value) or _is_langchain_block(value)


def _is_langchain_block(value: Json) -> bool:
    """Whether `value` is a content block for which LangChain has made up an id."""
    if not isinstance(value, dict) or "type" not in value or _is_langchain_message(value):
        return False
    made_up = value.get("id")
    return isinstance(made_up, str) and made_up.startswith("lc_")


def role_of(message: dict[str, Any]) -> str:
    """`system`, `user`, `assistant`, `tool`, or whatever else a message calls its speaker."""
    kind = message.get("type")
    if kind in _ITEMS:
        return "tool" if kind in _RESULTS else "assistant"
    role = message.get("role") or kind
    if role not in _USUAL_ROLES:
        role = (as_text(message.get("role")) or str(kind)).strip().lower()
    return _ROLES.get(role, role)


def content_of(message: dict[str, Any]) -> Json:
    """What a message says: one text, unless some of its parts are no text."""
    if message.get("type") in _RESULTS:
        return _result(message)["content"]
    content = message.get("content") or first(message, "content", "parts", "refusal")
    if isinstance(content, list):
        return _parts(content).content
    return content


def content_as_sent(message: dict[str, Any]) -> Json:
    """`content_of`, but a tool's result that went to the model as JSON text is not parsed."""
    if message.get("type") in _RESULTS:
        result = first(message, *_RESULT_FIELDS)
        if isinstance(result, str):
            return result
    return content_of(message)


def text_in(content: Json) -> str | None:
    """The text of a message's content, whatever stands beside it. `None` if it has no text."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        return None
    said = _parts(content).content
    if isinstance(said, list):
        return "\n".join(part for part in said if isinstance(part, str)) or None
    return text_in(said)


def calls_of(message: Json) -> list[Message]:
    """The tool calls that a message asks for, each as `{"id", "name", "arguments"}`."""
    if not isinstance(message, dict):
        return []
    if message.get("type") in _CALLS:
        return [call_of(message)]
    extra = as_dict(message.get("additional_kwargs"))
    listed = message.get("tool_calls") or extra.get("tool_calls")
    listed = as_list(listed or message.get("toolCalls") or extra.get("toolCalls"))
    listed = listed or [message.get("function_call") or extra.get("function_call")]
    calls = [call_of(call) for call in listed if call and isinstance(call, dict)]
    return calls or _parts(first(message, "content", "parts")).calls


def calls_in(value: Json) -> Iterator[Message]:
    """The tool calls anywhere in `value`."""
    if is_call(value):
        yield call_of(value)
    elif isinstance(value, _CONTAINERS):
        items = value.values() if isinstance(value, dict) else value
        for item in items:
            if item and isinstance(item, _CONTAINERS):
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
        cut = dict(value)
        for key, item in value.items():
            if isinstance(item, _CONTAINERS):
                cut[key] = latest(item)
        return cut
    if is_history(value):
        return value[-1:]
    return value


def leaves(value: Json, key: str = "") -> Iterator[tuple[str, Json]]:
    """Each scalar in `value` with its key, without ids, labels, times and token counts."""
    if isinstance(value, dict):
        left_out = VOLATILE
        if not _LABELS.isdisjoint(value) and has_fresh_id(value):
            left_out = _VOLATILE_IN_A_MESSAGE
        for name, item in value.items():
            if item is None or name in left_out:
                continue
            if isinstance(item, _CONTAINERS):
                yield from leaves(item, name)
            else:
                yield name, item
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, key)
    elif value is not None:
        yield key, value


def text_of(value: Json) -> str:
    """All that `value` says, as one text. Encoded pictures and files among it are left out."""
    if isinstance(value, str):
        return value
    texts = (str(leaf) for _, leaf in leaves(value))
    return "\n".join(text for text in texts if text and not is_encoded(text))


def without_metadata(value: Json) -> Json:
    """`value`, with ids, token counts and empty fields left out of its LangChain messages."""
    if isinstance(value, list | tuple):
        return [without_metadata(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _is_langchain_block(value):
        return {key: item for key, item in value.items() if key != "id"}
    if not _is_langchain_message(value):
        return {key: without_metadata(item) for key, item in value.items()}
    kept = {"type": value["type"]}
    kept |= {k: item for k, item in value.items() if item and k != "id" and k not in METADATA}
    if not kept.get("tool_calls"):
        kept["content"] = value["content"]  # An empty reply is worth seeing.
    if isinstance(kept.get("content"), list):
        kept["content"] = without_metadata(kept["content"])
    return kept


def fingerprint(value: Json) -> str:
    """A hash that is equal for values which differ at most in their messages' metadata."""
    return digest(without_metadata(value))


def unwrapped(value: dict[str, Any]) -> dict[str, Any]:
    """A LangChain message out of either of its envelopes."""
    if "lc" in value and isinstance(value.get("kwargs"), dict):
        name = str((as_list(value.get("id")) or [""])[-1])
        kind = name.removesuffix("Chunk").removesuffix("Message").lower()
        fields: dict[str, Any] = value["kwargs"]
        if kind in _LANGCHAIN_TYPES:
            return {**fields, "type": kind}
        return fields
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
    """Adds an item to a history. The Responses API gives one reply as several items."""
    for message in _split(unwrapped(item)):
        if not found or found[-1]["role"] != "assistant" or message["role"] != "assistant":
            found.append(message)
        elif item.get("type") in _CALLS and "tool_calls" in message:
            found[-1].setdefault("tool_calls", []).extend(message["tool_calls"])
        elif is_hosted(item) or _ends_in_a_hosted_call(found[-1]):
            content = _as_parts(found[-1]["content"]) + _as_parts(message["content"])
            found[-1] = found[-1] | message | {"content": content}
        else:
            found.append(message)


def _ends_in_a_hosted_call(message: Message) -> bool:
    content = message["content"]
    if not isinstance(content, list) or not content:
        return False
    return isinstance(content[-1], dict) and is_hosted(content[-1])


def _as_parts(content: Json) -> list[Json]:
    if isinstance(content, list):
        return content
    if content is None:
        return []
    return [content]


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
    if is_hosted(item):
        return [{"role": "assistant", "content": [item]}]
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
    name = as_text(item.get("name"))
    if name:
        message["name"] = name
    if calls:
        message["tool_calls"] = calls
    return [*results, message]


class _Parts(NamedTuple):
    """The parts of a message, sorted."""

    content: Json
    """One text, or a list if some parts are no text. Reasoning is left out."""
    calls: list[Message]
    results: list[Message]


def _is_a_table(content: list[Json]) -> bool:
    """Whether a message's content is a long list of records, and no list of parts."""
    if len(content) <= _MOST_PARTS:
        return False
    ends = content[0], content[-1]
    return all(isinstance(row, dict) and _PART_KEYS.isdisjoint(row) for row in ends)


def _parts(content: Json) -> _Parts:
    if not isinstance(content, list) or _is_a_table(content):
        return _Parts(content, [], [])
    rest: list[Json] = []
    calls, results = [], []
    for part in content:
        if not isinstance(part, dict) or _PART_KEYS.isdisjoint(part):
            rest.append(part)
        elif is_thought(part):
            continue
        elif part.get("type") in _TEXTS:
            rest.append(first(part, "text", "content", "refusal") or "")
        elif is_hosted(part):
            rest.append(part)
        elif part.get("type") in _CALLS:
            calls.append(call_of(part))
        elif part.get("type") in _RESULTS:
            results.append(_result(part))
        elif call := as_dict(first(part, *_CALL_KEYS)):
            calls.append(call_of(call))
        elif result := as_dict(first(part, *_RESULT_KEYS)):
            results.append(_result(result))
        elif "type" not in part and part.keys() - _TEXT_DETAILS == {"text"}:
            rest.append(part["text"])
        else:
            rest.append(part)
    if all(isinstance(part, str) for part in rest):
        return _Parts("\n".join(rest) or None, calls, results)
    return _Parts(rest, calls, results)


def call_of(call: dict[str, Any]) -> Message:
    """A tool call as `{"id", "name", "arguments"}`."""
    inner = as_dict(first(call, "function", "custom")) or call
    return {
        "id": as_text(first(call, "call_id", "toolUseId", "toolCallId", "id")),
        "name": _tool_name(inner) or "tool",
        "arguments": parsed(first(inner, "arguments", "args", "input"), reprs=True),
    }


def _tool_name(holder: dict[str, Any]) -> str | None:
    """The tool that a call or a result names. In Inspect, `function` is that name."""
    return as_text(first(holder, "name", "toolName", "function"))


def _result(result: dict[str, Any]) -> Message:
    """A tool's result, or the part of a message that holds one, as a message of the one shape."""
    content = first(result, *_RESULT_FIELDS)
    if isinstance(content, list) and content and isinstance(content[0], dict):
        text = _parts(content).content
        if isinstance(text, str):
            content = text
    message: Message = {"role": "tool", "content": parsed(content)}
    ids = ("tool_call_id", "call_id", "tool_use_id", "toolUseId", "toolCallId", "id")
    call_id = as_text(first(result, *ids))
    if call_id:
        message["tool_call_id"] = call_id
    name = _tool_name(result)
    if name:
        message["name"] = name
    if result.get("is_error") is True or result.get("status") == "error":
        message["is_error"] = True
    if result.get("never_ran") in ("arguments", "denied"):
        message["never_ran"] = result["never_ran"]
    error = result.get("error")
    if isinstance(error, dict) and error.get("message"):  # Inspect keeps it beside the content.
        message |= {"content": error["message"], "is_error": True}
        if error.get("type") == "parsing":
            message["never_ran"] = "arguments"
        elif error.get("type") == "approval":
            message["never_ran"] = "denied"
    return message
