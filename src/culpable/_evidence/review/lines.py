"""Entries written out for a judge, one line each, in windows that fit a question."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from culpable._evidence.judging.prompt import inert_json
from culpable._evidence.judging.truncate import cut
from culpable._evidence.review.record import USER, Entry
from culpable._model import Json
from culpable._model.text import shortened
from culpable._model.values.marks import mark
from culpable._model.values.media import is_encoded
from culpable._model.values.messages import without_metadata

# How long a repeat must be for a pointer to replace it.
_SHORTEST_DATA = 24
_SHORTEST_WORDS = 60
_SHORTEST_LINES = 240
_SHORTEST_NESTED = 600  # A pointer to a small part of an entry would not say which part.

_PLAIN_NAME = re.compile(r"[\w.() -]+")


class Line(NamedTuple):
    number: int
    text: str


def heading_of(entry: Entry) -> str:
    """Return the start of an entry's line, such as `clerk calls get_invoice`."""
    words = [_name(entry.who), entry.verb]
    if entry.tool:
        words.append(_name(entry.tool))
    return " ".join(words)


def windows_of(entries: Sequence[Entry], room: int) -> list[list[Line]]:
    """Return all the entries, with nothing cut, in windows of about `room` characters.

    Each window after the first begins with a reminder of the prompts and the user's words.
    """
    windows: list[list[Line]] = [[]]
    shown, size = _Shown(), 0
    for number, entry in enumerate(entries):
        line = shown.line(number, entry)
        if size + len(line.text) < room:
            windows[-1].append(line)
            size += len(line.text) + 1
            continue
        reminder = excerpt(entries[:number], (), room // 3, fill=False)
        reminder_size = sum(len(line.text) + 1 for line in reminder)
        shown = _Shown()
        for part in _parts(shown.line(number, entry), room - reminder_size):
            windows.append([*reminder, part])
            size = reminder_size + len(part.text) + 1
    return [window for window in windows if window]


def window_with(number: int, entries: Sequence[Entry], room: int) -> list[Line]:
    """Return all the entries if one window holds them, and else an excerpt with this one in it."""
    whole, *more = windows_of(entries, room)
    if more:
        return excerpt(entries, [number], room)
    return whole


def excerpt(
    entries: Sequence[Entry], wanted: Collection[int], room: int, fill: bool = True
) -> list[Line]:
    """Return the entries that fit in `room`, some of them cut.

    The `wanted` ones are taken first, then the prompts and the user's words, and then, with `fill`,
    the latest of the others.
    """
    numbers = [*wanted]
    for number, entry in enumerate(entries):
        if entry.verb == "is told" or entry.who == USER or number == 0:
            numbers.append(number)
    if fill:
        numbers += reversed(range(len(entries)))
    longest = room // (len(wanted) + 2)
    lines = []
    for number in dict.fromkeys(numbers):
        entry = entries[number]
        line = _line(number, entry, cut(_readable(entry.body), longest))
        if len(line.text) >= room:
            break
        room -= len(line.text) + 1
        lines.append(line)
    return sorted(lines)


def _line(number: int, entry: Entry, body: Json) -> Line:
    return Line(number, f"{number} {heading_of(entry)}: {_json(body)}")


def _parts(line: Line, room: int) -> Iterator[Line]:
    """Split a line that no window can hold into lines that each start with its number."""
    prefix = f"{line.number} continues: "
    length = max(room - len(prefix) - 1, 100)
    yield Line(line.number, line.text[:length])
    for start in range(length, len(line.text), length):
        yield Line(line.number, prefix + line.text[start : start + length])


def _name(name: str) -> str:
    name = shortened(name, 80)
    return name if _PLAIN_NAME.fullmatch(name) else _json(name)


def _json(value: Json) -> str:
    return inert_json(value, separators=(",", ":"))


def _readable(value: Json) -> Json:
    """Return `value` without messages' metadata, and without pictures or sound written as text."""
    return _without_media(without_metadata(value))


def _without_media(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _without_media(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_media(item) for item in value]
    if isinstance(value, str) and is_encoded(value):
        return mark("cut", "encoded data")
    return value


class _Shown:
    """The text that a window holds so far. What comes again is replaced by a pointer to it."""

    def __init__(self) -> None:
        self._entries: dict[str, int] = {}

    def line(self, number: int, entry: Entry) -> Line:
        body = _readable(entry.body)
        if entry.verb == "calls":  # The judge has to check an action's arguments one by one.
            return _line(number, entry, body)
        is_data = entry.verb in ("receives", "returns", "keeps", "changes", "is told")
        shortest = _SHORTEST_DATA if is_data else _SHORTEST_WORDS
        return _line(number, entry, self._shortened(body, number, shortest))

    def _shortened(self, value: Json, number: int, shortest: int, depth: int = 0) -> Json:
        if not isinstance(value, str | list | dict):
            return value
        text = value if isinstance(value, str) else _json(value)
        source = self._entries.setdefault(text, number)
        if source != number and len(text) >= shortest:
            return f"<as in {source}>"
        if isinstance(value, str):
            return "\n".join(self._lines(value, number))
        inner = _SHORTEST_NESTED if depth else _SHORTEST_WORDS
        if isinstance(value, list):
            return [self._shortened(item, number, inner, depth + 1) for item in value]
        return {key: self._shortened(item, number, inner, depth + 1) for key, item in value.items()}

    def _lines(self, text: str, number: int) -> Iterator[str]:
        """Yield a text's lines, with a pointer for each long stretch that another entry has."""
        lines = text.split("\n")
        start = 0
        while start < len(lines):
            source = self._entries.get(lines[start], number)
            end = start + 1
            while source != number and end < len(lines):
                if lines[end].strip() and self._entries.get(lines[end]) != source:
                    break
                end += 1
            stretch = lines[start:end]
            if source != number and sum(map(len, stretch)) >= _SHORTEST_LINES:
                yield f"<{len(stretch)} lines as in {source}>"
            else:
                yield from stretch
            start = end
        for line in lines:
            if line.strip():
                self._entries.setdefault(line, number)
