"""Puts a run's values together from the pieces that the lines of its file share.

A line's `pieces` are keyed by number, and each refers only to lower numbers. A piece is one of:

- `"text"`
- `[value, key, ...]`: a list or an object, which has a link at each of those keys
- `{"join": [number, ...]}`: texts, lists or objects, end to end

A link is the number of a piece, or a small piece of the second form. A field of the run or of a
step that is a link is written `"@input": link`. Only those marks outside users' values say where a
link stands, so nothing that a user wrote can be taken for one.
"""

import marshal
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from culpable._io.store.earlier import Assembled, EarlierPieces, Line
from culpable._model import Json
from culpable._model.values.parsing import MAX_DEPTH

LINKS = {
    name: f"@{name}" for name in ("input", "output", "state", "changed", "context", "metadata")
}
"""The fields of a run or a step that hold the application's data, and each one's key as a link."""
MOST_JOINED = 400_000_000
"""The bytes, in all, that a reader may have to put end to end for one run."""
BYTES_TO_JOIN: dict[type, int] = {str: 1, list: 8, dict: 32}
"""For each character, item or key."""
MOST_IN_A_VALUE = 200_000_000
"""Well above the limits of a snapshot, and far below what pieces of pieces can make."""

_MOST_PARTS = 1_000_000
_MOST_PARTS_JOINED = 10_000_000
"""These two keep joins of tiny parts from taking long. A writer's parts are far larger."""
_TOO_LARGE = "its pieces make it larger than the limit"
_LARGEST_ASSEMBLED = 2**16
"""A piece up to this weight is put together once, and then copied for each run."""


@dataclass(slots=True)
class _Value:
    """What a piece stands for."""

    kind: type
    weight: int
    """About how many bytes it would take if nothing in it were shared."""
    depth: int
    content: Any
    """The value or, for a join, the `_Value` of each part."""
    parts: int = 1
    """Of a join, how many pieces it puts end to end, with those of the joins in it."""


class Assembler:
    """Puts the pieces back into one line's run.

    Anyone can write a line, so this refuses pieces that would make a huge or a cyclic value.

    Example:
        Assembler(line, earlier).restore()
    """

    def __init__(self, line: Line, earlier: EarlierPieces) -> None:
        self._line = line
        self._earlier = earlier
        self._own: Any = line.get("pieces", {})
        self._values: dict[int, _Value] = {}
        self._joins: dict[int, Json] = {}
        self._joined = 0
        self._parts_joined = 0

    def restore(self) -> None:
        """Change the line's run in place. Raises `ValueError` for pieces that no writer made."""
        run = self._line["run"]
        try:
            for fields in (run, *run.get("steps", ())):
                for name, key in LINKS.items():
                    if key in fields:
                        fields[name] = self._whole(self._linked(fields.pop(key), math.inf))
        except (LookupError, TypeError, AttributeError, RecursionError):
            raise ValueError("one of its pieces does not fit the run") from None

    def pieces_used(self) -> Iterator[tuple[int, Json]]:
        """Yield the number of each piece that `restore` used and, as it was written, the piece."""
        for number in self._values:
            yield number, marshal.loads(self._earlier.get(self._line, number))

    def _linked(self, link: Any, outer: float) -> _Value:
        """Return what a link stands for. `outer` is the number of the piece that it is in."""
        if type(link) is list:
            return self._container(outer, link, weight=0)
        if type(link) is not int or link >= outer:
            raise LookupError(link)
        value = self._values.get(link)
        if value is None:
            piece = self._own.get(str(link))
            if piece is None:
                value = self._from_earlier_line(link)
            else:
                value = self._from_piece(link, piece)
            self._values[link] = value
        return value

    def _from_earlier_line(self, number: int) -> _Value:
        marshalled = self._earlier.get(self._line, number)
        key = self._line["file"], number
        known = self._earlier.assembled.get(key)
        if known and known.piece is marshalled:
            content = marshal.loads(known.value)
            return _Value(type(content), known.weight, known.depth, content)

        piece = marshal.loads(marshalled)
        value = self._from_piece(number, piece)
        has_links = type(piece) is list and len(piece) > 1
        if has_links and value.weight <= _LARGEST_ASSEMBLED:
            whole = marshal.dumps(value.content)
            self._earlier.note_assembled(
                key, Assembled(marshalled, whole, value.weight, value.depth)
            )
        return value

    def _from_piece(self, number: int, piece: Json) -> _Value:
        if type(piece) is str:
            return _Value(str, len(piece), 0, piece)
        if type(piece) is list:
            return self._container(number, piece, weight=len(marshal.dumps(piece)))
        return self._join(number, piece["join"])

    def _container(self, number: float, piece: list[Any], weight: int) -> _Value:
        container = piece[0]
        if len(piece) == 1:
            return _Value(type(container), weight, 1, container)
        links = []
        for key in piece[1:]:
            links.append((key, container[key]))
            container[key] = None  # A key that came twice would have its value taken for a link.
        depth = 0
        for key, link in links:
            inner = self._linked(link, number)
            container[key] = self._whole(inner)
            weight += inner.weight
            if inner.depth > depth:
                depth = inner.depth
        if weight > MOST_IN_A_VALUE:
            raise ValueError(_TOO_LARGE)
        if depth >= MAX_DEPTH:
            raise ValueError("its pieces are nested too deeply")
        return _Value(type(container), weight, depth + 1, container)

    def _join(self, number: int, numbers: Iterable[int]) -> _Value:
        parts = [self._linked(each, number) for each in numbers]
        kinds = {part.kind for part in parts}
        if len(parts) < 2 or len(kinds) > 1:
            raise TypeError(number)
        weight = sum(part.weight for part in parts)
        depth = max(part.depth for part in parts)
        count = sum(part.parts for part in parts)
        if weight > MOST_IN_A_VALUE or count > _MOST_PARTS:
            raise ValueError(_TOO_LARGE)
        return _Value(parts[0].kind, weight, depth, parts, count)

    def _whole(self, value: _Value) -> Json:
        """Return a piece's value. A join that is only a part of another is never carried out."""
        if value.parts == 1:
            return value.content
        if id(value) not in self._joins:
            leaves: list[Any] = []
            _gather(value, leaves)
            self._joined += sum(map(len, leaves)) * BYTES_TO_JOIN[value.kind]
            self._parts_joined += len(leaves)
            if self._joined > MOST_JOINED or self._parts_joined > _MOST_PARTS_JOINED:
                raise ValueError(_TOO_LARGE)
            self._joins[id(value)] = _end_to_end(leaves)
        return self._joins[id(value)]


def _gather(join: _Value, leaves: list[Any]) -> None:
    for part in join.content:
        if part.parts > 1:
            _gather(part, leaves)
        else:
            leaves.append(part.content)


def _end_to_end(parts: list[Any]) -> Json:
    if type(parts[0]) is str:
        return "".join(parts)
    if type(parts[0]) is list:
        return list(chain.from_iterable(parts))
    return dict(chain.from_iterable(map(dict.items, parts)))
