"""Finds the pieces that a line shares with earlier lines of its file. See `pieces.py`."""

import json
import marshal
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

from culpable._model import Json

_MOST_HELD = 256 * 2**20
"""More than the pieces of any file that a writer makes."""
_MOST_HELD_OF_OTHER_FILES = 32 * 2**20
_BYTES_TO_HOLD_A_PIECE = 100
_MOST_ASSEMBLED = 8 * 2**20
_FIRST_READ = 2048

Line: TypeAlias = Mapping[str, Any]
_decode = json.JSONDecoder().raw_decode


class Incomplete(ValueError):
    """A run needs a piece that its file no longer has."""


class Assembled(NamedTuple):
    """A marshalled piece, and its value with all the pieces in it."""

    piece: bytes
    value: bytes
    weight: int
    depth: int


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
        self.assembled: dict[tuple[str, int], Assembled] = {}
        """By file and number, what recent runs have put together. It only saves time."""
        self._assembled_size = 0

    def note_assembled(self, key: tuple[str, int], assembled: Assembled) -> None:
        if self._assembled_size > _MOST_ASSEMBLED:
            self.assembled.clear()
            self._assembled_size = 0
        self.assembled[key] = assembled
        self._assembled_size += len(assembled.value) + 3 * _BYTES_TO_HOLD_A_PIECE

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
