"""A model's reply in either API, put together from a response, a stream's events or its bytes."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from culpable._adapt import Json, ending_of, is_json, quoted, text_and_calls

_JSON_FORMATS = ("json_object", "json_schema")


def _get(value: Any, name: str) -> Any:
    """A field of a model or of plain JSON. `None` if a compatible server has left it out."""
    if isinstance(value, Mapping):
        return value.get(name)
    return getattr(value, name, None)


def finish_reason_of(response: Any) -> str | None:
    """The finish reason of a completion's or a chunk's first choice, or how a `Response` ended."""
    choices = _get(response, "choices") or [None]
    reason = (
        _get(choices[0], "finish_reason")
        or _get(_get(response, "incomplete_details"), "reason")
        or _get(response, "status")
    )
    if isinstance(reason, str):
        return reason
    return None


def _has_choices(output: Json) -> bool:
    """Whether a step's output is several alternative messages."""
    return isinstance(output, list) and sum(_get(item, "role") is not None for item in output) > 1


def _without_empty_fields(value: Any) -> Any:
    """A reply as JSON-like data. The client's models have many fields that are left empty."""
    if isinstance(value, list):
        return [_without_empty_fields(item) for item in value]
    if isinstance(value, BaseModel):
        value = dict(iter(value))  # A field may be called `keys`, which `dict` would try to call.
    if not isinstance(value, dict):
        return value
    filled = {}
    for key, item in value.items():
        if item is None or item == []:
            continue
        if key.startswith("parsed"):  # The user's own model, whose empty fields mean something.
            filled[key] = item
        else:
            filled[key] = _without_empty_fields(item)
    return filled


class Reply(ABC):
    """A model's reply, as far as it has come."""

    _USAGE: tuple[str, str]
    """The names of its counts of the tokens read and written."""

    def __init__(self) -> None:
        self.has_begun = False
        self.is_complete = False
        """All of its text has come, though the stream may have more to say."""
        self._usage: Any = None
        self._error: str | None = None
        self._finish_reason: str | None = None
        self._wants_json = False

    @abstractmethod
    def input_in(self, body: Mapping[str, Any]) -> Any:
        """Return the step's input from a request, and note whether that asks for JSON."""

    @abstractmethod
    def take_whole(self, response: Any) -> None:
        """Take a response that was not streamed."""

    @abstractmethod
    def take_event(self, event: Any) -> bool:
        """Take one event of a stream, and return whether it was the last."""

    @abstractmethod
    def output(self) -> Any:
        """The step's output, from what has come so far."""

    def note_error(self, error: Any) -> None:
        self._error = f"{_get(error, 'code') or 'error'}: {_get(error, 'message') or 'it failed'}"

    def fields(self, output: Json) -> dict[str, Any]:
        """The fields of the call's step. `output` is the snapshot of this reply."""
        fields: dict[str, Any] = dict(ending_of(output, self._finish_reason))
        for ours, theirs in zip(("tokens_in", "tokens_out"), self._USAGE, strict=True):
            count = _get(self._usage, theirs)
            if isinstance(count, int):
                fields[ours] = count
        if self._wants_json:
            text, calls = text_and_calls(output)
            if text and not (calls or is_json(text) or _has_choices(output)):
                fields.setdefault("parse_error", f"it is no JSON: {quoted(text)}")
        if self._error:
            fields["error"] = self._error
        return fields


@dataclass
class _ToolCall:
    """A tool call, put together from a stream's pieces."""

    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def whole(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": "".join(self.arguments)}
        return {"id": self.id, "type": "function", "function": function}


class _Message:
    """An assistant's message, put together from a stream's deltas."""

    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._calls: list[_ToolCall] = []
        self._by_index: dict[Any, _ToolCall] = {}

    def add(self, delta: Any) -> None:
        for name in ("content", "refusal"):
            text = _get(delta, name)
            if text and isinstance(text, str):
                self._texts[name].append(text)
        for piece in _get(delta, "tool_calls") or ():
            index, call_id = _get(piece, "index"), _get(piece, "id") or ""
            function = _get(piece, "function")
            call = self._continued_by(index, call_id, function)
            if call is None:
                call = _ToolCall()
                self._calls.append(call)
            self._by_index[index] = call
            call.id = call.id or call_id
            call.name += _get(function, "name") or ""
            call.arguments.append(_get(function, "arguments") or "")

    def _continued_by(self, index: Any, call_id: str, function: Any) -> _ToolCall | None:
        """The call that a piece continues. Some servers number all calls alike, or none."""
        call = self._by_index.get(index)
        if index is None and call is None and self._calls:
            call = self._calls[-1]
        if call is not None and _get(function, "name"):
            if call_id and call.id and call_id != call.id:
                return None
            if _get(function, "arguments") and is_json("".join(call.arguments)):
                return None
        elif call_id:
            return next((other for other in reversed(self._calls) if other.id == call_id), call)
        return call

    def whole(self) -> dict[str, Any]:
        message: dict[str, Any] = {name: "".join(parts) for name, parts in self._texts.items()}
        if self._calls:
            message["tool_calls"] = [call.whole() for call in self._calls]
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
        choices = _get(response, "choices") or ()
        self._whole = [_without_empty_fields(_get(choice, "message")) for choice in choices]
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
        messages = self._whole or [message.whole() for message in self._streamed.values()]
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
        """The pieces of the message that is not yet a finished item."""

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
        self._items = _without_empty_fields(_get(response, "output")) or self._items
        self._text = []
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
                self._items.append(_without_empty_fields(_get(event, "item")))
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


class RawBody:
    """Gives `reply` what the bytes of a response spell: server-sent events, or one JSON object."""

    def __init__(self, reply: Reply, has_events: bool) -> None:
        self._reply = reply
        self._has_events = has_events
        self._unread: list[bytes] = []
        self._data: list[bytes] = []

    def take(self, chunk: bytes) -> bool:
        """Take the next bytes, and return whether the reply's last event has come."""
        self._unread.append(chunk)
        if not self._has_events or b"\n" not in chunk:
            return False
        *lines, rest = b"".join(self._unread).split(b"\n")
        self._unread = [rest]
        return any(self._take_line(line.rstrip(b"\r")) for line in lines)

    def finish(self) -> None:
        if self._has_events:
            self.take(b"\n\n")
        else:
            self._reply.take_whole(json.loads(b"".join(self._unread)))

    def _take_line(self, line: bytes) -> bool:
        if line.startswith(b"data:"):
            self._data.append(line[5:])
        if line or not self._data:
            return False
        data, self._data = b"\n".join(self._data), []
        try:
            event = json.loads(data)
        except ValueError:  # Such as `[DONE]`.
            return False
        if _get(event, "error"):  # The client would have raised.
            self._reply.note_error(event["error"])
            return True
        return isinstance(event, dict) and self._reply.take_event(event)
