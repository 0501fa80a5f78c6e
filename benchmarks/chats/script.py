"""A recorded conversation as a script: what the user, the model and the tools say in each turn."""

import base64
import itertools
import json
import random
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from review import shuffled_by, written_out

Message = dict[str, Any]
Say = Callable[[Message], Any]
"""Runs one turn, and returns the reply or an awaitable of it."""


@dataclass(frozen=True)
class Turn:
    """A user's message, and the model's and the tools' messages up to the reply."""

    said: Message
    answers: list[Message]

    @property
    def reply(self) -> str:
        return self.answers[-1]["content"] or ""


@dataclass(frozen=True)
class Chat:
    policy: str
    turns: list[Turn]

    @property
    def messages(self) -> list[Message]:
        messages = [{"role": "system", "content": self.policy}]
        for turn in self.turns:
            messages += [turn.said, *turn.answers]
        return messages

    @property
    def replies(self) -> list[Message]:
        """The model's messages, in order."""
        return [each for each in self.messages if each["role"] == "assistant"]

    @property
    def size(self) -> int:
        """The bytes of the chat as plain text, with its policy once."""
        return len(written_out(self.messages).encode())


class ToolResults:
    """The results that a chat's tools gave, handed out once each, by name and arguments."""

    def __init__(self, chat: Chat) -> None:
        self._results: dict[tuple[str, str], deque[str]] = defaultdict(deque)
        calls = {}
        for message in chat.messages:
            for call in message.get("tool_calls") or ():
                calls[call["id"]] = call["function"]
            if message["role"] == "tool":
                call = calls[message["tool_call_id"]]
                key = self._key(call["name"], json.loads(call["arguments"]))
                self._results[key].append(message["content"])
        self.names = sorted({name for name, _ in self._results})

    def function(self, name: str) -> Callable[..., str]:
        """The tool of this name."""

        def tool(**arguments: Any) -> str:
            return self._results[self._key(name, arguments)].popleft()

        tool.__name__ = tool.__qualname__ = name
        return tool

    @staticmethod
    def _key(name: str, arguments: dict[str, Any]) -> tuple[str, str]:
        return name, json.dumps(arguments, sort_keys=True)


def chat_of(messages: list[Message]) -> Chat:
    """The turns of a conversation, up to the first that has no reply."""
    starts = [number for number, each in enumerate(messages) if each["role"] == "user"]
    turns = []
    for start, end in itertools.pairwise([*starts, len(messages)]):
        last = messages[end - 1]
        if last["role"] != "assistant" or last.get("tool_calls"):
            break
        turns.append(Turn(messages[start], messages[start + 1 : end]))
    return Chat(messages[0]["content"], turns)


def read_chats(path: Path) -> list[Chat]:
    """The chats of a file with one conversation a line, in an order that is random but fixed."""
    with path.open(encoding="utf-8-sig") as file:
        rows = [json.loads(line) for line in file if line.strip()]
    rows.sort(key=lambda row: shuffled_by(row["id"]))
    chats = [chat_of(row["messages"]) for row in rows]
    return [chat for chat in chats if chat.turns]


def joined(chats: list[Chat], turns: int) -> Chat:
    """One long chat of so many turns, taken from one chat after another."""
    every_turn = [turn for chat in chats for turn in chat.turns]
    return Chat(chats[0].policy, every_turn[:turns])


def with_image(chat: Chat) -> Chat:
    """The chat with a photo of 675 KB in its first message."""
    encoded = base64.b64encode(random.Random(0).randbytes(675_000)).decode()
    photo = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded}"}}
    first, *later = chat.turns
    content = [{"type": "text", "text": first.said["content"]}, photo]
    return replace(chat, turns=[replace(first, said={**first.said, "content": content}), *later])


def with_table(chat: Chat) -> Chat:
    """The chat with a tool that returns 200 KB of rows in its first turn."""
    dice = random.Random(0)
    rows = [
        {
            "order_id": f"#W{dice.randrange(10**6, 10**7)}",
            "placed": f"2024-{dice.randint(1, 12):02}-{dice.randint(1, 28):02}",
            "item": dice.choice(["desk lamp", "office chair", "kettle", "backpack"]),
            "price": round(dice.uniform(5, 900), 2),
        }
        for _ in range(2300)
    ]
    function = {"name": "list_orders", "arguments": "{}"}
    call = {"id": "call_table", "type": "function", "function": function}
    exchange = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(rows)},
    ]
    first, *later = chat.turns
    return replace(chat, turns=[replace(first, answers=[*exchange, *first.answers]), *later])
