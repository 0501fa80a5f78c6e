"""A model's reply in either API, put together from a whole response or from a stream's events."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from culpable._adapt.values import Json, ending_of, is_json, quoted, text_and_calls

_JSON_FORMATS = ("json_object", "json_schema")


def _get(value: Any, name: str) -> Any:
    """A field of a model or of plain JSON. `None` if a compatible server has left it out."""
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def finish_reason_of(response: Any) -> str | None:
    """The finish reason of a completion's or a chunk's first choice, or how a `Response` ended."""
    choices = _get(response, "choices")
    reason = _get(choices[0], "finish_reason") if choices else None
    reason = reason or _get(_get(response, "incomplete_details"), "reason")
    reason = reason or _get(response, "status")
    return reason if isinstance(reason, str) else None


def _has_choices(output: Json) -> bool:
    return isinstance(output, list) and sum(_get(item, "role") is not None for item in output) > 1


def _filled(value: Any) -> Any:
    """A reply as JSON-like data, without the many fields that it leaves empty."""
    if isinstance(value, list):
        return [_filled(item) for item in value]
    if isinstance(value, dict | BaseModel):
        pairs = value.items() if isinstance(value, dict) else iter(value)
        return {
            key: item if key.startswith("parsed") else _filled(item)
            for key, item in pairs
            if item is not None and item != []
        }
    return value


class Reply(ABC):
    """A model's reply, as far as it has come."""

    _USAGE: tuple[str, str]

    def __init__(self) -> None:
        self.has_begun = False
        self.is_complete = False
        """All of its text has come, though the stream may have more to say."""
        self._usage: Any = None
        self._error: str | None = None
        self._finish_reason: str | None = None
        self._wants_json = False

    @abstractmethod
    def input_in(self, body: Mapping[str, Any]) -> Any: ...

    @abstractmethod
    def take_whole(self, response: Any) -> None: ...

    @abstractmethod
    def take_event(self, event: Any) -> bool:
        """Takes one event of a stream, and returns whether it was the last."""

    @abstractmethod
    def output(self) -> Any: ...

    def note_error(self, error: Any) -> None:
        self._error = f"{_get(error, 'code') or 'error'}: {_get(error, 'message') or 'it failed'}"

    def fields(self, output: Json) -> dict[str, Any]:
        """The fields of the call's step. `output` is the snapshot of this reply."""
        counts = [_get(self._usage, name) for name in self._USAGE]
        tokens = zip(("tokens_in", "tokens_out"), counts, strict=True)
        fields: dict[str, Any] = {name: n for name, n in tokens if isinstance(n, int)}
        fields |= ending_of(output, self._finish_reason)
        text, calls = text_and_calls(output)
        if self._wants_json and text and not (calls or is_json(text) or _has_choices(output)):
            fields.setdefault("parse_error", f"it is no JSON: {quoted(text)}")
        if self._error:
            fields["error"] = self._error
        return fields


class _Message:
    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._calls: list[dict[str, list[str]]] = []
        self._by_index: dict[Any, dict[str, list[str]]] = {}

    def add(self, delta: Any) -> None:
        for name in ("content", "refusal"):
            if isinstance(text := _get(delta, name), str) and text:
                self._texts[name].append(text)
        for call in _get(delta, "tool_calls") or ():
            index, identity = _get(call, "index"), _get(call, "id")
            parts = self._by_index[index] = self._call_of(index, identity, _get(call, "function"))
            parts["id"] = parts["id"] or [identity] * bool(identity)
            for name in ("name", "arguments"):
                parts[name].append(_get(_get(call, "function"), name) or "")

    def _call_of(self, index: Any, identity: Any, function: Any) -> dict[str, list[str]]:
        """The call that a piece belongs to. Some servers number all calls alike, or none."""
        parts = self._by_index.get(index)
        if index is None and parts is None and self._calls:
            parts = self._calls[-1]
        if parts is not None and _get(function, "name"):
            is_other = identity and parts["id"] not in ([], [identity])
            if is_other or (_get(function, "arguments") and is_json("".join(parts["arguments"]))):
                parts = None
        elif identity:
            parts = next((each for each in self._calls[::-1] if each["id"] == [identity]), parts)
        if parts is None:
            parts = defaultdict(list)
            self._calls.append(parts)
        return parts

    def whole(self) -> dict[str, Any]:
        message: dict[str, Any] = {name: "".join(parts) for name, parts in self._texts.items()}
        if self._calls:
            message["tool_calls"] = [
                {
                    "id": "".join(parts["id"]),
                    "type": "function",
                    "function": {name: "".join(parts[name]) for name in ("name", "arguments")},
                }
                for parts in self._calls
            ]
        return {"role": "assistant"} | message


class ChatReply(Reply):
    """The assistant's message, or a list of them if there are several choices."""

    _USAGE = ("prompt_tokens", "completion_tokens")

    def __init__(self) -> None:
        super().__init__()
        self._whole: list[Any] | None = None
        self._streamed: dict[Any, _Message] = defaultdict(_Message)

    def input_in(self, body: Mapping[str, Any]) -> Any:
        self._wants_json = _get(body.get("response_format"), "type") in _JSON_FORMATS
        return body.get("messages")

    def take_whole(self, response: Any) -> None:
        self._whole = [_filled(_get(each, "message")) for each in _get(response, "choices") or ()]
        self._usage = _get(response, "usage")
        self._finish_reason = finish_reason_of(response)

    def take_event(self, event: Any) -> bool:
        self.has_begun = True
        self._usage = _get(event, "usage") or self._usage
        for choice in _get(event, "choices") or ():
            self._streamed[_get(choice, "index")].add(_get(choice, "delta"))
            self.is_complete = self.is_complete or bool(_get(choice, "finish_reason"))
        self._finish_reason = finish_reason_of(event) or self._finish_reason
        return False

    def output(self) -> Any:
        messages = self._whole or [each.whole() for each in self._streamed.values()]
        if len(messages) > 1:
            return messages
        return next(iter(messages), None)


class ResponsesReply(Reply):
    """The response's output items."""

    _USAGE = ("input_tokens", "output_tokens")

    def __init__(self) -> None:
        super().__init__()
        self._items: list[Any] = []
        self._text: list[str] = []

    def input_in(self, body: Mapping[str, Any]) -> Any:
        self._wants_json = _get(_get(body.get("text"), "format"), "type") in _JSON_FORMATS
        given, instructions = body.get("input"), body.get("instructions")
        items = given or []
        if isinstance(given, str):
            items = [{"role": "user", "content": given}]
        if instructions:
            return [{"role": "system", "content": instructions}, *items]
        return items

    def take_whole(self, response: Any) -> None:
        self._items, self._text = _filled(_get(response, "output")) or self._items, []
        self._usage = _get(response, "usage")
        self._finish_reason = finish_reason_of(response)
        if _get(response, "status") == "failed":
            self.note_error(_get(response, "error"))

    def take_event(self, event: Any) -> bool:
        self.has_begun = True
        match _get(event, "type"):
            case "response.output_text.delta":
                self._text.append(_get(event, "delta") or "")
            case "response.output_item.done":
                self._items.append(_filled(_get(event, "item")))
                self._text = []
            case "response.completed" | "response.incomplete" | "response.failed":
                self.take_whole(_get(event, "response"))
                return True
            case "error":
                self.note_error(event)
                return True
        return False

    def output(self) -> Any:
        if not self._text:
            return self._items
        content = [{"type": "output_text", "text": "".join(self._text)}]
        return [*self._items, {"type": "message", "role": "assistant", "content": content}]
