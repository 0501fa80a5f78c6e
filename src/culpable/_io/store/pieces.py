"""Puts a run's values together from the pieces that the lines of its file share.

A line's `pieces` are keyed by number, and each refers only to lower numbers. A piece is one of:

- `"text"`
- `[value, key, ...]`: a list or an object, which has a link at each of those keys
- `{"join": [number, ...]}`: texts, lists or objects, end to end

A link is the number of a piece, or a small piece of the second form. A field of the run or of a
step that is a link is written `"@input": link`. Only those marks outside users' values say where a
link stands, so nothing that a user wrote can be taken for one.
"""

import json
import marshal
import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

from culpable._model import Json
from culpable._model.values.parsing import MAX_DEPTH

LINK = "@"
MOST_JOINED = 400_000_000
"""The bytes, in all, that a reader may have to put end to end for one run."""
BYTES_TO_JOIN: dict[type, int] = {str: 1, list: 8, dict: 32}
"""For each character, item or key."""
MOST_IN_A_VALUE = 200_000_000
"""Well above the limits of a snapshot, and far below what pieces of pieces can make."""

_MOST_PARTS = 1_000_000
_MOST_PARTS_JOINED = 10_000_000
"""These two keep joins of tiny parts from taking long. A writer's parts are far larger."""
_MOST_HELD = 256 * 2**20
"""More than the pieces of any file that a writer makes."""
_MOST_HELD_OF_OTHER_FILES = 32 * 2**20
_BYTES_TO_HOLD_A_PIECE = 100
_FIRST_READ = 2048

Line: TypeAlias = Mapping[str, Any]
_decode = json.JSONDecoder().raw_decode


class Incomplete(ValueError):
    """A run needs a piece that its file no longer has."""


class EarlierPieces:
    """The pieces that a file's lines hold for later ones, for a reader that goes through it.

    It holds only those that have a spare, as no others are referred to. If one is missing, a line
    was lost, and it looks for the other copy. Pieces are held marshalled, which is compact and
    gives each run objects of its own.

    Args:
        again: The file's parsed lines from the start, which are read only if a piece is missing.
            `None` if the file can be read only once: then all pieces are held.
    """

    def __init__(self, again: Iterator[Json] | None) -> None:
        self._again = again
        self._held: dict[str, dict[str, bytes]] = {}
        """By their file's token, since files may have been joined."""
        self._sizes: dict[str, int] = {}
        self._size = 0

    def note(self, line: Line) -> None:
        """Take from a line what later ones may need. Call it before the line is decoded."""
        self._hold(line, everything=self._again is None or line.get("keep") is True)

    def get(self, line: Line, number: int) -> bytes:
        """Return a marshalled piece that a line refers to. Raises `Incomplete`."""
        file, key = line["file"], str(number)
        while key not in self._held.get(file, ()):
            other = next(self._again, None) if self._again else None
            if other is None:
                raise Incomplete(
                    f"run {line.get('id')} cannot be made whole: it shares a value with earlier "
                    "lines of its file, which are missing or damaged"
                )
            self._hold(other, everything=True)
        return self._held[file][key]

    def _hold(self, line: Line, everything: bool) -> None:
        file, start, pieces = line.get("file"), line.get("at"), line.get("pieces")
        if type(pieces) is not dict or type(file) is not str or type(start) is not int:
            return
        held = self._held.setdefault(file, {})
        size = _BYTES_TO_HOLD_A_PIECE
        for key, piece in pieces.items():
            is_spare = key.isdecimal() and len(key) < 20 and int(key) < start
            if everything or is_spare:
                held[key] = marshal.dumps(piece)
                size += len(held[key]) + _BYTES_TO_HOLD_A_PIECE
        self._size += size
        own_size = self._sizes[file] = self._sizes.get(file, 0) + size
        if own_size > _MOST_HELD:
            self._held, self._sizes, self._size = {}, {}, 0
        elif self._size - own_size > _MOST_HELD_OF_OTHER_FILES:
            self._held, self._sizes, self._size = {file: held}, {file: own_size}, own_size


class PiecesByPlace(EarlierPieces):
    """A file's pieces, for a reader that looks up a few lines and reads only what those need.

    Example:
        with contextlib.closing(PiecesByPlace(path)) as pieces:
            verdict = decode(pieces.line_at(start), pieces)
    """

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        super().__init__(_lines_in(self._file))
        self._shift = 0
        """How far the last line read stands from where it was written."""

    def close(self) -> None:
        self._file.close()

    def line_at(self, start: int) -> Line:
        """Return the parsed line that begins here. Raises `ValueError` if it is torn."""
        self._file.seek(start)
        line = json.loads(self._file.readline())
        if not isinstance(line, dict):
            raise ValueError("it is no line of a store")
        if type(line.get("at")) is int:
            self._shift = start - line["at"]
        return line

    def get(self, line: Line, number: int) -> bytes:
        held = self._held.setdefault(line["file"], {})
        key = str(number)
        if key not in held:
            piece = self._read(key, number + self._shift)
            if piece is not None:
                held[key] = marshal.dumps(piece)
        return super().get(line, number)

    def _read(self, key: str, place: int) -> Json:
        """Return the piece at a place, or `None` if the file has been edited or damaged there."""
        if not 0 <= place < 2**62:
            return None
        label = f'"{key}":'
        length = _FIRST_READ
        while True:
            self._file.seek(place)
            data = self._file.readline(length)
            if not data.startswith(label.encode()):
                return None
            text = data.decode(errors="surrogateescape")
            try:
                piece, end = _decode(text, len(label))
                text[:end].encode()  # Raises for a byte that is no UTF-8.
            except (ValueError, RecursionError):
                if len(data) < length:
                    return None
                length *= 8
            else:
                return piece


def _lines_in(file: BinaryIO) -> Iterator[Line]:
    """Yield the parsed lines of a file, whose position others may move meanwhile."""
    start = 0
    while True:
        file.seek(start)
        text = file.readline()
        if not text:
            return
        start += len(text)
        try:
            line = json.loads(text)
        except (ValueError, RecursionError):
            continue
        if isinstance(line, dict):
            yield line


class _Value(NamedTuple):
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
                for key in [key for key in fields if key[:1] == LINK]:
                    fields[key[1:]] = self._whole(self._linked(fields.pop(key), math.inf))
        except (LookupError, TypeError, AttributeError, RecursionError):
            raise ValueError("one of its pieces does not fit the run") from None

    def pieces_used(self) -> Iterator[tuple[int, Json]]:
        """Yield the number of each piece that `restore` used and, as it was written, the piece."""
        for number in self._values:
            yield number, marshal.loads(self._earlier.get(self._line, number))

    def _value(self, number: int) -> _Value:
        value = self._values.get(number)
        if value is not None:
            return value
        piece = self._own.get(str(number))
        if piece is None:
            marshalled = self._earlier.get(self._line, number)
            piece = marshal.loads(marshalled)
        elif type(piece) is list:
            marshalled = marshal.dumps(piece)

        if type(piece) is str:
            value = _Value(str, len(piece), 0, piece)
        elif type(piece) is list:
            value = self._container(number, piece, len(marshalled))
        else:
            value = self._join(number, piece["join"])
        self._values[number] = value
        return value

    def _linked(self, link: Any, outer: float) -> _Value:
        """Return what a link stands for. `outer` is the number of the piece that it is in."""
        if type(link) is list:
            value = self._container(outer, link, weight=0)
        elif type(link) is int and link < outer:
            value = self._value(link)
        else:
            raise LookupError(link)
        if value.weight > MOST_IN_A_VALUE or value.parts > _MOST_PARTS:
            raise ValueError("its pieces make it larger than the limit")
        if value.depth > MAX_DEPTH:
            raise ValueError("its pieces are nested too deeply")
        return value

    def _container(self, number: float, piece: list[Any], weight: int) -> _Value:
        container, keys = piece[0], piece[1:]
        depth = 0
        for key in keys:
            inner = self._linked(container[key], number)
            container[key] = self._whole(inner)
            weight += inner.weight
            depth = max(depth, inner.depth)
        return _Value(type(container), weight, depth + 1, container)

    def _join(self, number: int, numbers: Iterable[int]) -> _Value:
        parts = [self._linked(each, number) for each in numbers]
        kinds = {part.kind for part in parts}
        if len(parts) < 2 or len(kinds) > 1:
            raise TypeError(number)
        weight = sum(part.weight for part in parts)
        depth = max(part.depth for part in parts)
        return _Value(parts[0].kind, weight, depth, parts, sum(part.parts for part in parts))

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
                raise ValueError("its pieces make it larger than the limit")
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
