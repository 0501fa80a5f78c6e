"""Chat message lists: each reply is a step, and so is each tool call that has a result."""

from typing import Any

from culpable._io.formats import pydantic_ai
from culpable._io.formats.imported import answer_of, each_redacted, refused_arguments
from culpable._model import Check, Edge, Json, Run, Signal, Step, evolve
from culpable._model.run import trimmed_name
from culpable._model.text import shortened
from culpable._model.values.marks import mark
from culpable._model.values.messages import (
    Message,
    is_item,
    is_message,
    messages_of,
    places_of,
    said,
)
from culpable._model.values.parsing import as_dict, as_list
from culpable._model.values.paths import digest
from culpable._model.values.replies import ending_of, finish_reason_in, names_of_tools
from culpable._model.values.tool_errors import error_in

_KEYS = (
    "messages",
    "traj",
    "trajectory",
    "conversation",
    "chat_history",
    "history",
    "all_messages",
)
_OPENING, _RECENT = 4, 200
"""How many of its first and last messages a reply's input keeps."""
_MOST_OPEN_CALLS = 1000


def is_part_of_a_chat(value: Json) -> bool:
    """Whether `value` is a message or an item that a saved conversation may hold."""
    return is_item(value) or pydantic_ai.is_message(value)


def messages_in(data: dict[str, Any]) -> list[Any] | None:
    """The conversation in an object, or in a logged request and its response."""
    request = as_dict(data.get("request")) or as_dict(data.get("body")) or data
    for key in _KEYS:
        messages = as_list(request.get(key))
        if not any(map(is_part_of_a_chat, messages)):
            continue
        choices = as_list((as_dict(data.get("response")) or data).get("choices"))
        reply: Json = choices and as_dict(choices[0]).get("message")
        if not is_message(reply):
            return messages
        details = {"finish_reason": finish_reason_in(choices), "tools": request.get("tools")}
        return [*messages, details | reply]
    return None


def run_of(items: list[Any]) -> Run:
    """The run in a conversation. Raises `ValueError` if nobody replied."""
    items = pydantic_ai.as_chat(items)
    # Redacted once here, so that the replies' inputs share their messages.
    messages = each_redacted(messages_of(items))
    endings = _endings(items)
    chat = _Chat(messages)
    for place, message in enumerate(messages):
        if message["role"] == "tool":
            chat.add_result(message)
        elif message["role"] not in ("system", "user"):
            chat.add_reply(place, endings.get(place, {}))
    if not chat.steps:
        raise ValueError("the conversation has no reply from an assistant")

    output, output_from = None, []
    for index, place in chat.places.items():
        if messages[place]["content"]:
            output, output_from = messages[place]["content"], [index]
    requests = [message["content"] for message in messages if message["role"] == "user"]
    after_last_reply = messages[max(chat.places.values(), default=len(messages)) :]
    comments = [message["content"] for message in after_last_reply if message["role"] == "user"]
    return Run(
        id=digest(messages)[:24],
        name="chat",
        transcript=True,
        input=next(iter(requests), None),
        output=answer_of(output),
        steps=tuple(chat.steps),
        edges=tuple(chat.edges),
        checks=tuple(chat.checks),
        output_from=tuple(output_from),
        signals=tuple(
            Signal(kind="comment", value=text) for text in comments if isinstance(text, str)
        ),
    )


def _endings(items: list[Any]) -> dict[int, dict[str, Any]]:
    """How each reply ended and its tools, by its place among the messages, which omit both."""
    endings: dict[int, dict[str, Any]] = {}
    for place, item in places_of(items):
        if ending_of(item):  # Its words may quote a secret.
            endings[place] = {**ending_of(each_redacted([item])[0])}
        tools = names_of_tools(item.get("tools"))
        if tools:
            endings.setdefault(place, {})["tools"] = tools
    return endings


class _Chat:
    """The steps of a conversation, as its messages are added in order."""

    def __init__(self, messages: list[Message]) -> None:
        self.steps: list[Step] = []
        self.edges: list[Edge] = []
        self.checks: list[Check] = []
        self.places: dict[int, int] = {}
        """For each reply's step, the place of its message."""
        self._messages = messages
        self._open_calls: list[tuple[int, Message]] = []
        self._reply: tuple[int, ...] = ()
        """The step of the latest reply, if there is one."""
        self._results: list[int] = []
        """The steps of the tools that have answered since."""

    def add_reply(self, place: int, ending: dict[str, Any]) -> None:
        index, message = len(self.steps), self._messages[place]
        self.steps.append(
            Step(
                index=index,
                agent=trimmed_name(message.get("name", "")) or message["role"],
                input=self._history(place),
                output=said(message),
                after=tuple(self._results) or self._reply,
                **ending,
            )
        )
        for source in (*self._reply, *self._results):
            self.edges.append(Edge(source=source, target=index))
        self.places[index] = place
        # Ids repeat from turn to turn on some servers, so the newest calls are matched first.
        self._open_calls[:0] = [(index, call) for call in message.get("tool_calls", ())]
        del self._open_calls[_MOST_OPEN_CALLS:]
        self._reply, self._results = (index,), []

    def add_result(self, message: Message) -> None:
        index, content = len(self.steps), message["content"]
        caller, call = self._call_answered_by(message)
        step = Step(
            index=index,
            agent=trimmed_name(call.get("name") or message.get("name", "")) or "tool",
            kind="tool",
            role="tool",
            input=call.get("arguments"),
            output=content,
            after=self._reply,
        )
        if caller is not None:
            step = evolve(step, after=(caller,))
            self.edges.append(Edge(source=caller, target=index))
        if message.get("never_ran") == "denied":
            step = evolve(step, ending="cancelled")
        elif error_in(message) is not None:
            step = evolve(step, ending="raised", error=shortened(str(content).strip(), 10_000))
        if message.get("never_ran") == "arguments":
            step = evolve(step, ending="refused")
            self.checks.append(refused_arguments(step, caller))
        self.steps.append(step)
        self._results.append(index)

    def _call_answered_by(self, result: Message) -> tuple[int | None, Message]:
        """The call that a result answers, and the step that made it."""
        call_id, name = result.get("tool_call_id"), result.get("name")
        for place, (_, call) in enumerate(self._open_calls):
            if call["id"] and call_id:
                is_answered = call["id"] == call_id
            else:
                is_answered = name in (None, call["name"])
            if is_answered:
                return self._open_calls.pop(place)
        return None, {}

    def _history(self, place: int) -> list[Json]:
        left_out = place - _OPENING - _RECENT
        if left_out <= 0:
            return list(self._messages[:place])
        recent = self._messages[place - _RECENT : place]
        return [*self._messages[:_OPENING], mark("cut", f"{left_out} messages"), *recent]
