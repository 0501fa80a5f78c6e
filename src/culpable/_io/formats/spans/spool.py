"""Gathers spans by trace. A trace may go on in any later file, so they wait on disk."""

import marshal
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from culpable._io.formats.spans.span import Piece, Span


class Format(Protocol):
    """The functions that the module for each exporter has, such as `otel.py`."""

    def members(self, data: dict[str, Any]) -> list[Any] | None:
        """The records inside `data`, or `None` if it is no envelope of this format."""

    def claims(self, data: dict[str, Any]) -> bool:
        """Whether `data` is a span of this format."""

    def pieces(self, data: dict[str, Any]) -> Iterator[Piece]:
        """The spans in a record, with their ids. Raises `ValueError` for a bad one."""

    def span_of(self, piece: Piece) -> Span:
        """The span, once all its pieces have been merged."""


class Trace(NamedTuple):
    """All the spans of one trace, as they were read."""

    id: str
    format: int
    file: int
    pieces: list[tuple[str, Piece]]
    """One a span, each with the file and the place where it was first seen."""


_FROM_KIN = """
    UPDATE pieces SET trace = (
        SELECT trace FROM pieces AS kin
        WHERE kin.id IN (pieces.id, pieces.parent) AND kin.trace IS NOT NULL
    ) WHERE trace IS NULL AND EXISTS (
        SELECT 1 FROM pieces AS kin
        WHERE kin.id IN (pieces.id, pieces.parent) AND kin.trace IS NOT NULL
    )
"""
_FROM_ROOTS = """
    UPDATE pieces SET trace = coalesce(parent, id) WHERE trace IS NULL AND NOT EXISTS (
        SELECT 1 FROM pieces AS own JOIN pieces AS above ON above.id = own.parent
        WHERE own.id = pieces.id
    ) AND (parent IS NOT NULL OR NOT EXISTS (
        SELECT 1 FROM pieces AS own WHERE own.id = pieces.id AND own.parent IS NOT NULL
    ))
"""


class Spool:
    """A temporary database that holds spans until every file has been read."""

    def __init__(self) -> None:
        # A database without a name is private, touches the disk only once it outgrows its cache,
        # and is gone when closed. A generator may be advanced from any thread.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("PRAGMA journal_mode = OFF")
        self._db.execute(
            "CREATE TABLE pieces (format, trace, id, parent, start, file, place, data)"
        )
        self._lacks_traces = False

    def close(self) -> None:
        self._db.close()

    def add(self, format: int, file: int, place: str, piece: Piece) -> None:
        self._lacks_traces |= piece.trace is None
        row = (format, *piece[:4], file, place, marshal.dumps(piece.data))
        self._db.execute("INSERT INTO pieces VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def traces(self) -> Iterator[Trace]:
        """The traces, in order of the file that each begins in, and then of time."""
        if self._lacks_traces:
            self._trace_the_rest()
        self._db.execute("CREATE INDEX by_trace ON pieces (trace, format)")
        for trace, format, file in self._db.execute(
            "SELECT trace, format, min(file) FROM pieces GROUP BY trace, format "
            "ORDER BY min(file), min(start), trace"
        ):
            yield Trace(trace, format, file, self._pieces(trace, format))

    def _trace_the_rest(self) -> None:
        self._db.execute("CREATE INDEX by_id ON pieces (id)")
        for start in (_FROM_KIN, _FROM_ROOTS):
            self._db.execute(start)
            while self._db.execute(_FROM_KIN).rowcount:
                pass
        self._db.execute("UPDATE pieces SET trace = id WHERE trace IS NULL")

    def _pieces(self, trace: str, format: int) -> list[tuple[str, Piece]]:
        rows = self._db.execute(
            "SELECT id, parent, start, place, data FROM pieces WHERE trace = ? AND format = ?",
            (trace, format),
        )
        parts = [
            (place, Piece(trace, own, parent, start, marshal.loads(data)))
            for own, parent, start, place, data in rows
        ]
        # What was sent when a span ended overrides what was sent when it began.
        parts.sort(
            key=lambda part: bool(part[1].data.get("end_time") or part[1].data.get("endTime"))
        )
        merged: dict[str, tuple[str, Piece]] = {}
        for place, piece in parts:
            if piece.id in merged:
                place, earlier = merged[piece.id]
                piece = _merged(earlier, piece)
            merged[piece.id] = place, piece
        return list(merged.values())


def _merged(earlier: Piece, later: Piece) -> Piece:
    news = {key: value for key, value in later.data.items() if value or key not in earlier.data}
    parent, start = later.parent or earlier.parent, later.start or earlier.start
    return Piece(later.trace, later.id, parent, start, earlier.data | news)
