"""The payloads in a page, as a table in which each value stands once.

An entry is a text, or a list of a tag and its parts. A number among those is an earlier entry:

    ["=", "1.0"]                a number, flag or null, as JSON. JavaScript's own would be rounded.
    ["[", item, ...]            a list; ["[+", list, item, ...] goes on from an earlier one
    ["{", key, value, ...]      an object; "{+" likewise
    ["message", as_recorded, turn, ...]
    ["turn", role, speaker, content, tool, arguments, ...]
    ["json", text, value]       a text that spells out an object or a list
    ["quoted", text, from, to]  a text or a number, of which the review quoted a part
    ["cut", count, unit, start] what was left out; of a text, `start` is what was not
"""

import contextlib
import json
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from culpable._io.present.payload import LeftOut, keys_shown
from culpable._model import Json
from culpable._model.values.messages import Message, is_message, messages_of
from culpable._model.values.parsing import parsed
from culpable._model.values.paths import Location

_Entry: TypeAlias = str | tuple[str | int, ...]

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_LATEST_ITEMS = 24
"""How many items a list may have gained on one that it goes on from."""
_WORTH_GOING_ON_FROM = 5


class Cut(NamedTuple):
    """The most that is kept of a text, of a list or an object, and of their nesting."""

    characters: int = sys.maxsize
    items: int = sys.maxsize
    depth: int = 150


class Full(Exception):
    """There is no room for a value."""


def script_safe(data: Json) -> str:
    """JSON that cannot end the `script` element that holds it, and that UTF-8 can encode."""
    text = _encode(data).replace("<", "\\u003c")
    return text.encode(errors="backslashreplace").decode()


def size_of(text: str) -> int:
    """The bytes that a JSON text takes in a list, with its comma."""
    return len(text.encode()) + 1


class Values:
    """The table. What one run adds to it has a limit, and can be taken back."""

    def __init__(self) -> None:
        self.entries: list[_Entry] = []
        self._numbers: dict[_Entry, int] = {}
        self._texts: list[str] = []
        self._seen: dict[tuple[int, Cut], tuple[Json, int]] = {}
        """By identity, since steps share their histories. A value is held, to keep its `id`."""
        self._room = self.spent = 0

    @contextlib.contextmanager
    def within(self, room: int) -> Iterator[None]:
        """Let a block spend `room` bytes. Past that it raises `Full`, and its entries are gone."""
        self._room, self.spent = room, 0
        kept = len(self.entries)
        try:
            yield
        except Full:
            for entry in self.entries[kept:]:
                del self._numbers[entry]
            del self.entries[kept:], self._texts[kept:]
            raise
        finally:
            self._seen.clear()

    def spend(self, text: str) -> str:
        self.spent += size_of(text)
        if self.spent > self._room:
            raise Full
        return text

    def to_json(self) -> str:
        return f"[{','.join(self._texts)}]"

    def add(self, value: Json, cut: Cut, marked: Sequence[Location] = ()) -> int:
        """A value's number. Whatever the `cut`, the way to each of `marked` is kept."""
        if isinstance(value, str):
            return self._text(value, cut, marked)
        if not isinstance(value, dict | list):
            return self.number_of(("=", json.dumps(value)))
        if marked:
            return self._container(value, cut, marked)
        if (id(value), cut) not in self._seen:
            self._seen[id(value), cut] = value, self._container(value, cut, ())
        return self._seen[id(value), cut][1]

    def turn(self, message: Message, cut: Cut) -> int:
        """The number of a message in the one shape, to be drawn as a turn of a chat."""
        role = "error" if message.get("is_error") else message["role"]
        calls = message.get("tool_calls", ())
        parts = [role, message.get("name", ""), message["content"]]
        parts += (part for call in calls for part in (call["name"], call["arguments"]))
        return self.number_of(("turn", *(self.add(part, cut) for part in parts)))

    def quoted(self, number: int, start: int, end: int) -> int:
        """Return the number of a text or a number in which `start` to `end` is marked."""
        entry = self.entries[number]
        if isinstance(entry, str):
            # JavaScript counts an emoji as two characters.
            start += sum(ord(each) > 0xFFFF for each in entry[:start])
            end += sum(ord(each) > 0xFFFF for each in entry[:end])
        return self.number_of(("quoted", number, str(start), str(end)))

    def _text(self, text: str, cut: Cut, marked: Sequence[Location]) -> int:
        most = max(cut.characters, 400 * bool(marked))
        if len(text) - 60 > most:
            start = self.number_of(text[:most])
            return self.number_of(("cut", str(len(text) - most), "character", start))
        spelled = parsed(text)
        if isinstance(spelled, str) or not spelled:
            return self.number_of(text)
        return self.number_of(("json", self.number_of(text), self.add(spelled, cut, marked)))

    def _container(self, value: Json, cut: Cut, marked: Sequence[Location]) -> int:
        is_object = isinstance(value, dict)
        inner = Cut(cut.characters, cut.items, cut.depth - 1)
        marked_at: dict[str | int, list[Location]] = {}
        for location in filter(None, marked):
            marked_at.setdefault(location[0], []).append(location[1:])
        parts: list[int] = []
        for key in keys_shown(value, cut.items // 2 if cut.depth > 0 else 0, marked_at):
            if isinstance(key, LeftOut) and is_object:
                parts += [self.number_of(("cut", str(key.number), "field"))] * 2  # Key and value.
            elif isinstance(key, LeftOut):
                parts.append(self.number_of(("cut", str(key.number), "item")))
            else:
                if is_object:
                    parts.append(self.number_of(str(key)))
                parts.append(self.add(value[key], inner, marked_at.get(key, ())))
        recorded = self._sequence("{" if is_object else "[", parts)
        turns = cut.depth > 0 and [self.turn(message, inner) for message in _turns_in(value)]
        if not turns:
            return recorded
        return self.number_of(("message", recorded, *turns))

    def _sequence(self, tag: str, parts: list[int]) -> int:
        whole: tuple[str | int, ...] = (tag, *parts)
        if whole not in self._numbers:
            shortest = max(len(parts) - _LATEST_ITEMS, _WORTH_GOING_ON_FROM)
            for length in reversed(range(shortest, len(parts))):
                start = self._numbers.get(whole[: length + 1])
                if start is not None:
                    return self.number_of(whole, (f"{tag}+", start, *parts[length:]))
        return self.number_of(whole)

    def number_of(self, entry: _Entry, written: _Entry | None = None) -> int:
        """Return an entry's number, and add it if it is new: as `written`, if that is given."""
        if entry not in self._numbers:
            self._texts.append(self.spend(script_safe(written or entry)))
            self._numbers[entry] = len(self.entries)
            self.entries.append(entry)
        return self._numbers[entry]


def _turns_in(value: Json) -> list[Message]:
    if isinstance(value, dict) and value.keys() == {"content", "tool_calls"}:
        value = {"role": "assistant", **value}  # A reply, as a step's output has it.
    # `{"role": "admin"}` says nothing, and is more likely a record than a message.
    if is_message(value) and len(value) > 1:
        return messages_of([value])
    return []
