"""A span's attributes, whose dotted keys spell out lists, mappings and whole conversations."""

from typing import Any, TypeAlias

from culpable._io.formats.spans.span import as_count
from culpable._model import Json
from culpable._model.values.marks import mark
from culpable._model.values.parsing import as_dict, as_list, parsed

Attributes: TypeAlias = dict[str, Any]
Event: TypeAlias = tuple[str, Attributes]
"""An event's name and its attributes."""

_NAMESPACES = frozenset(
    "agent gen_ai graph input llm openinference output retrieval session tag tool".split()  # noqa: SIM905
)
_VALUES = ("value", "arguments", "result", "parameters", "invocation_parameters")
_EMPTY_CELL = mark("number", "nan")  # Of a data frame.
_PART_LABELS = frozenset({"type", "id", "name", "builtin"})
_MOST_LEVELS = 12


def attributes_of(value: Json) -> Attributes:
    """The attributes by dotted key, from OTLP's list of pairs or from a nested mapping."""
    value = parsed(value)
    if isinstance(value, list):
        return _from_pairs(value)
    if value is not None and not isinstance(value, dict):
        raise ValueError("the span's attributes are neither a list nor an object")
    attributes: Attributes = {}
    waiting = list((value or {}).items())
    while waiting:
        key, item = waiting.pop()
        if isinstance(item, dict) and _is_group(key):
            waiting += ((f"{key}.{name}", inner) for name, inner in item.items())
        elif item is not None and item != _EMPTY_CELL:
            attributes[key] = item
    return attributes


def _is_group(key: str) -> bool:
    """Whether a mapping under `key` holds further attributes, and is not one attribute's value."""
    return key.partition(".")[0] in _NAMESPACES and key.rpartition(".")[2] not in _VALUES


def _from_pairs(pairs: Json) -> Attributes:
    return {
        str(pair.get("key")): _from_typed(pair.get("value"))
        for pair in map(as_dict, as_list(pairs))
    }


def _from_typed(typed: Json) -> Json:
    """The value in one of OTLP's boxes, such as `{"intValue": "3"}`."""
    if not isinstance(typed, dict):
        return typed
    kind, value = next(((key, item) for key, item in typed.items() if item is not None), ("", None))
    if kind.startswith("array"):
        return [_from_typed(item) for item in as_list(as_dict(value).get("values"))]
    if kind.startswith("kvlist"):
        return _from_pairs(as_dict(value).get("values"))
    if kind.startswith("int") and isinstance(value, str):
        size = as_count(value.removeprefix("-"))
        if size is not None:
            return -size if value.startswith("-") else size
    return value


def unquoted(value: Json) -> Json:
    """A value that was written as JSON, scalars too."""
    if isinstance(value, str) and (value[:1] == '"' or value in ("null", "true", "false")):
        inner = parsed(f"[{value}]")
        if isinstance(inner, list) and len(inner) == 1:
            value = inner[0]
    return parsed(value)


def under(prefix: str, attributes: Attributes) -> Attributes:
    """The attributes whose keys begin with `prefix`, by the rest of their keys."""
    prefix += "."
    return {
        key[len(prefix) :]: value for key, value in attributes.items() if key.startswith(prefix)
    }


def nested(prefix: str, attributes: Attributes) -> Json:
    """The value that keys such as `prefix.0.message.role` spell out."""
    return _unflattened(parsed(attributes.get(prefix)) or under(prefix, attributes), _MOST_LEVELS)


def _unflattened(value: Json, depth: int) -> Json:
    if isinstance(value, list) and depth:
        return [_unflattened(item, depth - 1) for item in value]
    if not isinstance(value, dict) or not depth:
        return value
    whole: dict[str, Any] = {}
    groups: dict[str, dict[str, Any]] = {}
    for key, item in value.items():
        head, dot, rest = key.partition(".")
        if dot:
            groups.setdefault(head, {})[rest] = item
        elif type(item) is str or key in ("arguments", "metadata", "content"):
            whole[key] = item  # The user's own keys may have dots in them.
        else:
            whole[key] = _unflattened(item, depth - 1)
    whole |= {head: _unflattened(group, depth - 1) for head, group in groups.items()}
    if whole and all(key.isdecimal() for key in whole):
        return [whole[key] for key in sorted(whole, key=lambda key: (len(key), key))]
    return whole


def messages_in(attributes: Attributes, events: list[Event]) -> tuple[list[Any], list[Any]]:
    """What was sent and what was received, each in whichever vendor's shape."""
    sent = as_list(attributes.get("gen_ai.input.messages"))
    if _is_outline(sent):
        return [], []
    system = parsed(attributes.get("gen_ai.system_instructions"))
    if sent and system:
        sent = [{"role": "system", "content": system}, *sent]
    sent = sent or _numbered_messages("llm.input_messages", "gen_ai.prompt", attributes)
    received = as_list(attributes.get("gen_ai.output.messages"))
    received = received or _numbered_messages(
        "llm.output_messages", "gen_ai.completion", attributes
    )
    logged_sent, logged_received = _logged_messages(attributes, events)
    sent, received = sent or logged_sent, received or logged_received
    return (
        [{"role": "user"} | message for message in sent if isinstance(message, dict)],
        [{"role": "assistant"} | message for message in received if isinstance(message, dict)],
    )


def _logged_messages(attributes: Attributes, events: list[Event]) -> tuple[list[Any], list[Any]]:
    """What was sent and received, from a span's events or an attribute that lists them."""
    listed = map(as_dict, as_list(attributes.get("events")))
    sent, received = [], []
    for name, details in events + [(str(event.get("event.name")), event) for event in listed]:
        if name == "gen_ai.choice":
            message = as_dict(details.get("message"))
            if message.keys().isdisjoint(("role", "tool_calls")):
                message = {"content": _parts(details.get("message"))}
            received.append(message)
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            body = as_dict(details.get("gen_ai.event.content")) or details
            sent.append({"role": name.split(".")[1]} | body | {"content": _content_of(body)})
    return sent, received


def _is_outline(messages: list[Any]) -> bool:
    """Whether messages have only their parts' types, as Pydantic AI's do with content off."""
    parts = [as_dict(part) for item in messages for part in as_list(as_dict(item).get("parts"))]
    return bool(parts) and all(part and part.keys() <= _PART_LABELS for part in parts)


def _content_of(event: Attributes) -> Json:
    if "content" in event:
        return _parts(event["content"])
    # What stands under a key that we do not know is kept rather than dropped in silence.
    known = ("gen_ai.", "event.", "role", "id", "name", "tool_call")
    return {key: value for key, value in event.items() if not key.startswith(known)} or None


def _parts(content: Json) -> Json:
    parts = parsed(content)
    return parts if isinstance(parts, list) else content


def _numbered_messages(openinference: str, gen_ai: str, attributes: Attributes) -> list[Any]:
    """The messages under either convention's prefix, as in `llm.input_messages.0.message.role`."""
    messages = []
    for listed in as_list(nested(openinference, attributes)):
        message = dict(as_dict(as_dict(listed).get("message")))
        parts = [as_dict(part).get("message_content") for part in as_list(message.get("contents"))]
        calls = [as_dict(call).get("tool_call") for call in as_list(message.get("tool_calls"))]
        name = message.get("function_call_name")
        if name:
            calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
        messages.append(message | {"content": message.get("content") or parts, "tool_calls": calls})
    # Without a single text or call, the list is only what a tracer made of a value it did not know.
    if any(message["content"] or message["tool_calls"] for message in messages):
        return messages
    if gen_ai in attributes:
        return []
    return as_list(nested(gen_ai, attributes))
