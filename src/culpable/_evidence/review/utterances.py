"""Messages of any shape, taken apart into what was said: texts, calls and results."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from culpable._model import Json
from culpable._model.values.messages import Message, is_history, is_message, messages_of
from culpable._model.values.parsing import parsed


@dataclass(frozen=True)
class Utterance:
    """One text, call or result, without the ids and metadata that came with it."""

    role: Literal["system", "user", "assistant", "call", "result"]
    body: Json
    name: str | None = None
    """Of a call or a result, the tool."""
    speaker: str | None = None

    @cached_property
    def key(self) -> str:
        """The same for an utterance wherever it turns up. Not every history names its speakers."""
        tool = self.name if self.role == "call" else None
        return json.dumps([self.role, tool, self.body], sort_keys=True)


def result_utterance(tool: str | None, output: Json) -> Utterance:
    """Return a tool's output as a model gets it, in which `714` is `"714"`."""
    if is_message(output):
        output = next((each["content"] for each in messages_of([output])), None)
    if not isinstance(output, str | list | dict):
        output = str(output)
    return Utterance("result", parsed(output, reprs=True), tool)


class Conversation:
    """Takes the messages of one run apart, each once, however many histories hold it."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Json, list[Utterance]]] = {}
        """By the message's `id`, beside the message, so that its `id` stays in use."""
        self._tools: dict[str, str] = {}
        """The tool of each call, by the call's id."""

    def in_history(self, history: list[Json]) -> list[Utterance]:
        utterances = []
        for item in history:
            if id(item) not in self._known:
                self._known[id(item)] = item, list(self._in_item(item))
            utterances += self._known[id(item)][1]
        return utterances

    def in_prompt(self, prompt: Json) -> list[Utterance]:
        """Return what a model was given: a history, or else one text."""
        if is_history(prompt):
            return self.in_history(prompt)
        if not prompt:
            return []
        return [Utterance("user", prompt)]

    def in_reply(self, reply: Json) -> list[Utterance]:
        """Return what a model wrote. An empty reply is worth seeing, so it gives an empty text."""
        if is_history(reply):
            items = reply
        elif is_message(reply):
            items = [reply]
        elif isinstance(reply, dict) and "tool_calls" in reply:
            items = [{"role": "assistant", **reply}]
        else:
            items = [{"role": "assistant", "content": reply}]
        return self.in_history(items) or [Utterance("assistant", "")]

    def _in_item(self, item: Json) -> Iterator[Utterance]:
        if is_message(item):
            for message in messages_of([item]):
                yield from self._in_message(message)

    def _in_message(self, message: Message) -> Iterator[Utterance]:
        role, content, name = message["role"], message["content"], message.get("name")
        if role == "tool":
            yield result_utterance(
                name or self._tools.get(message.get("tool_call_id", "")), content
            )
            return
        if role not in ("system", "user"):
            role = "assistant"
        if content:
            yield Utterance(role, parsed(content), speaker=name)
        for call in message.get("tool_calls", ()):
            self._tools[call["id"]] = call["name"]
            yield Utterance("call", call["arguments"], call["name"], name)
