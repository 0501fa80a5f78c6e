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

from culpable._evidence.review.quotations import Span
from culpable._io.present.payload import LeftOut, keys_shown
from culpable._io.present.prompts import span_in
from culpable._model import Json, Run
from culpable._model.evidence import Quotation
from culpable._model.values.messages import Message, is_message, messages_of
from culpable._model.values.parsing import parsed
from culpable._model.values.paths import Location
from culpable._model.workers import worker_at

_Entry: TypeAlias = str | tuple[str | int, ...]
_Route: TypeAlias = tuple[int, ...]
"""The way down from an entry of the table: a position among the parts of each entry in turn."""

_CONTENT, _CALLS = 3, 4
"""Where these stand among the parts of a turn."""

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_LATEST_ITEMS = 24
"""How many items a list may have gained on one that it goes on from."""
_WORTH_GOING_ON_FROM = 5


class Cut(NamedTuple):
    """The most that is kept of a text, of a list or an object, and of their nesting."""

    characters: int = sys.maxsize
    items: int = sys.maxsize
    depth: int = 150


class _Leaf(NamedTuple):
    text: str
    route: _Route | None
    """`None` for a key, which is searched but never marked."""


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
        self._entries: list[_Entry] = []
        self._numbers: dict[_Entry, int] = {}
        self._texts: list[str] = []
        self._seen: dict[tuple[int, Cut], tuple[Json, int]] = {}
        """By identity, since steps share their histories. A value is held, to keep its `id`."""
        self._room = self.spent = 0

    @contextlib.contextmanager
    def within(self, room: int) -> Iterator[None]:
        """Let a block spend `room` bytes. Past that it raises `Full`, and its entries are gone."""
        self._room, self.spent = room, 0
        kept = len(self._entries)
        try:
            yield
        except Full:
            for entry in self._entries[kept:]:
                del self._numbers[entry]
            del self._entries[kept:], self._texts[kept:]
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
        entry = self._entries[number]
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
        each_end = cut.items // 2 if cut.depth > 0 else 0
        for key in keys_shown(value, each_end, marked_at):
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
        """The number of a list or an object. One that goes on from an earlier one is written so."""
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
            self._numbers[entry] = len(self._entries)
            self._entries.append(entry)
        return self._numbers[entry]

    def with_quotations(
        self, payloads: Sequence[tuple[int | None, int]], quotations: Sequence[Quotation], run: Run
    ) -> list[int]:
        """Return the payloads' numbers, with each quotation marked in the last that holds it.

        A payload is a step, or `None` for the run, and the number of its input or output.
        """
        numbers = [number for _, number in payloads]
        for quotation in quotations:
            of_its_step = [at for at, (step, _) in enumerate(payloads) if step == quotation.step]
            for at in reversed(of_its_step):
                speaker, _ = worker_at(run, quotation.step)
                places = self._places_of(quotation.text, speaker, numbers[at])
                for route, span in places:
                    numbers[at] = self._marked(numbers[at], route, span)
                if places:
                    break
        return numbers

    def _places_of(self, words: str, speaker: str | None, number: int) -> list[tuple[_Route, Span]]:
        """Return the part of each text and number that a quotation covers."""
        for verb, leaves in self._passages(number, ()):
            span = span_in(" ".join(leaf.text for leaf in leaves), words, f"{speaker} {verb}: ")
            if span is None:
                continue
            places = []
            offset = 0
            for text, route in leaves:
                start, end = max(span.start - offset, 0), min(span.end - offset, len(text))
                if route is not None and start < end:
                    places.append((route, Span(start, end)))
                offset += len(text) + 1
            return places
        return []

    def _passages(self, number: int, route: _Route) -> Iterator[tuple[str, list[_Leaf]]]:
        """Yield what a judge read as one piece, after its verb: each message, latest first."""
        entry = self._entries[number]
        if isinstance(entry, str) or entry[0] != "turn":
            messages: list[tuple[int, _Route]] = []
            rest = list(self._leaves(number, route, messages))
            for turn, its_route in reversed(messages):
                yield from self._passages(turn, its_route)
            yield "returns", rest
            return
        _, role, _, content, *calls = entry
        for at in range(1, len(calls), 2):
            tool = self._entries[int(calls[at - 1])]
            yield f"calls {tool}", list(self._leaves(int(calls[at]), (*route, _CALLS + at), []))
        for verb, leaves in self._passages(int(content), (*route, _CONTENT)):
            if verb == "returns" and self._entries[int(role)] != "tool":
                verb = "says"
            yield verb, leaves

    def _leaves(
        self, number: int, route: _Route, turns: list[tuple[int, _Route]]
    ) -> Iterator[_Leaf]:
        """Yield a value's keys, texts and numbers in order. Its messages go into `turns`."""
        entry = self._entries[number]
        if isinstance(entry, str):
            yield _Leaf(entry, route)
        elif entry[0] == "=":
            yield _Leaf(str(entry[1]), route)
        elif entry[0] == "turn":
            turns.append((number, route))
        else:
            for at, part in enumerate(entry):
                is_as_recorded = entry[0] in ("message", "json") and at == 1
                if isinstance(part, str) or is_as_recorded:
                    continue
                if entry[0] == "{" and at % 2:
                    yield _Leaf(str(self._entries[part]), None)
                else:
                    yield from self._leaves(part, (*route, at), turns)

    def _marked(self, number: int, route: _Route, span: Span) -> int:
        """Return the number of a copy of a value, with `span` of the leaf at `route` marked."""
        if not route:
            return self.quoted(number, *span)
        parts: list[str | int] = list(self._entries[number])
        parts[route[0]] = self._marked(int(parts[route[0]]), route[1:], span)
        return self.number_of(tuple(parts))


def _turns_in(value: Json) -> list[Message]:
    if isinstance(value, dict) and value.keys() == {"content", "tool_calls"}:
        value = {"role": "assistant", **value}  # A reply, as a step's output has it.
    # `{"role": "admin"}` says nothing, and is more likely a record than a message.
    if is_message(value) and len(value) > 1:
        return messages_of([value])
    return []
