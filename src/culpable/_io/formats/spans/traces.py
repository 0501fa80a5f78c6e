"""Gathers span records by trace. A trace may go on in any later file, so they wait on disk."""

import marshal
import sqlite3
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from culpable._io.formats.problems import Problems
from culpable._io.formats.spans import langfuse, langsmith, otel
from culpable._io.formats.spans.assembly import NoSteps, run_of
from culpable._io.formats.spans.span import Piece, Span, as_count
from culpable._model import Run
from culpable._model.values.parsing import as_dict

Page: TypeAlias = Literal["more", "last"]

_CURSORS = ("next_cursor", "nextCursor", "cursor", "next_page_token", "next")
_PARTLY_EXPORTED = "this is part of a paged export, so spans may be missing: save every page"


class _Format(Protocol):
    """The functions that the module for each exporter has, such as `otel.py`."""

    def members(self, data: dict[str, Any]) -> list[Any] | None:
        """The records inside `data`, or `None` if it is no envelope of this format."""

    def claims(self, data: dict[str, Any]) -> bool:
        """Whether `data` is a span of this format."""

    def pieces(self, data: dict[str, Any]) -> Iterator[Piece]:
        """The spans in a record, with their ids. Raises `ValueError` for a bad one."""

    def span_of(self, piece: Piece) -> Span:
        """The span, once all its pieces have been merged."""


_FORMATS: tuple[_Format, ...] = (langsmith, langfuse, otel)


class Origin(NamedTuple):
    """Where a piece of a span was read, and in which of `_FORMATS`."""

    format: int
    file: int
    place: str


def spans_in(data: dict[str, Any]) -> list[Any] | None:
    """The span records inside `data`, if it is one of the formats' envelopes."""
    for format in _FORMATS:
        records = format.members(data)
        if records is not None:
            return records
    return None


class Traces:
    """Collects span records from any number of files, and then turns each trace into a run."""

    def __init__(self) -> None:
        self.pages: set[Page] = set()
        """The kinds of page of an API's answer that have been read."""
        self._page_of: dict[str | None, Page] = {}
        """By trace. It is `more` if any of the trace's pages is."""
        self._spool: _Spool | None = None

    def close(self) -> None:
        if self._spool:
            self._spool.db.close()

    def note_page(self, envelope: dict[str, Any]) -> Page:
        """Return whether an API's answer says that more follows. The last may bear no mark."""
        fields = envelope | as_dict(envelope.get("cursors")) | as_dict(envelope.get("meta"))
        number = as_count(fields.get("page"))
        total = as_count(fields.get("totalPages", fields.get("total_pages")))
        is_early = number is not None and total is not None and number < total
        page: Page = "more" if is_early or any(map(fields.get, _CURSORS)) else "last"
        self.pages.add(page)
        return page

    def take(self, data: dict[str, Any], file: int, place: str, page: Page | None) -> bool:
        """Hold a record if it is a span, and return whether it is."""
        for number, format in enumerate(_FORMATS):
            if format.claims(data):
                for piece in format.pieces(data):
                    self._hold(piece, Origin(number, file, place))
                    if page and self._page_of.get(piece.trace) != "more":
                        self._page_of[piece.trace] = page
                return True
        return False

    def _hold(self, piece: Piece, origin: Origin) -> None:
        self._spool = self._spool or _Spool()
        self._spool.add(piece, origin)

    def runs(self, problems: Problems) -> Iterator[tuple[int, Run]]:
        """Each run with the number of the file that it begins in."""
        if self._spool is None:
            return
        stepless, first_stepless = 0, ""
        for trace, format, file in self._spool.traces():
            pieces = self._spool.pieces_of(trace, format)
            where = f"{pieces[0][0]}, trace {trace[:64]}"
            spans = []
            for place, piece in pieces:
                try:
                    spans.append(_FORMATS[format].span_of(piece))
                except ValueError as error:
                    problems.add_at(place, error)
            try:
                run = run_of(trace, spans, self._lack_in(trace, spans))
            except NoSteps:
                stepless += 1
                first_stepless = first_stepless or where
            except ValueError as error:
                problems.add_at(where, error)
            else:
                yield file, run
        if stepless:
            more = f" (nor have {stepless - 1} other traces)" if stepless > 1 else ""
            problems.add_at(first_stepless, f"it has no span of an agent, a tool or a model{more}")

    def _lack_in(self, trace: str, spans: list[Span]) -> str | None:
        """The gap of a trace that may go on in a page that was not read."""
        page = self._page_of.get(trace) or self._page_of.get(None)
        if page is None:
            return None
        # An agent's parent may be a span that the service never keeps, such as an HTTP request.
        known = {None, *(span.id for span in spans)}
        calls = [span for span in spans if span.kind in ("tool", "model")]
        is_torn = any(call.parent_id not in known for call in calls)
        if is_torn or (page == "more" and "last" not in self.pages):
            return _PARTLY_EXPORTED
        return None


# A piece that names no trace is in that of its parent, or of another piece of its span.
_FROM_KIN = """
    UPDATE pieces SET trace = (
        SELECT trace FROM pieces AS kin
        WHERE kin.id IN (pieces.id, pieces.parent) AND kin.trace IS NOT NULL
    ) WHERE trace IS NULL AND EXISTS (
        SELECT 1 FROM pieces AS kin
        WHERE kin.id IN (pieces.id, pieces.parent) AND kin.trace IS NOT NULL
    )
"""
# Failing that, each span that has no parent on record begins a trace.
_FROM_ROOTS = """
    UPDATE pieces SET trace = coalesce(parent, id) WHERE trace IS NULL AND NOT EXISTS (
        SELECT 1 FROM pieces AS own JOIN pieces AS above ON above.id = own.parent
        WHERE own.id = pieces.id
    ) AND (parent IS NOT NULL OR NOT EXISTS (
        SELECT 1 FROM pieces AS own WHERE own.id = pieces.id AND own.parent IS NOT NULL
    ))
"""


class _Spool:
    """A temporary database that holds spans until every file has been read."""

    def __init__(self) -> None:
        # A database without a name is private, touches the disk only once it outgrows its cache,
        # and is gone when closed. A generator may be advanced from any thread.
        self.db = sqlite3.connect("", check_same_thread=False)
        self.db.execute("PRAGMA journal_mode = OFF")
        self.db.execute("CREATE TABLE pieces (format, file, place, trace, id, parent, start, data)")
        self._lacks_traces = False

    def add(self, piece: Piece, origin: Origin) -> None:
        self._lacks_traces |= piece.trace is None
        row = (*origin, *piece[:4], marshal.dumps(piece.data))
        self.db.execute("INSERT INTO pieces VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def traces(self) -> Iterator[tuple[str, int, int]]:
        """Each trace's id, format and first file, in order of that file and then of time."""
        if self._lacks_traces:
            self.db.execute("CREATE INDEX by_id ON pieces (id)")
            for statement in (_FROM_KIN, _FROM_ROOTS):
                self.db.execute(statement)
                while self.db.execute(_FROM_KIN).rowcount:
                    pass
            self.db.execute("UPDATE pieces SET trace = id WHERE trace IS NULL")
        self.db.execute("CREATE INDEX by_trace ON pieces (trace, format)")
        return self.db.execute(
            "SELECT trace, format, min(file) FROM pieces GROUP BY trace, format "
            "ORDER BY min(file), min(start), trace"
        )

    def pieces_of(self, trace: str, format: int) -> list[tuple[str, Piece]]:
        """One piece for each span of a trace, with the place where it was first seen."""
        rows = self.db.execute(
            "SELECT id, parent, start, place, data FROM pieces WHERE trace = ? AND format = ?",
            (trace, format),
        )
        pieces = [
            (place, Piece(trace, span_id, parent, start, marshal.loads(data)))
            for span_id, parent, start, place, data in rows
        ]
        # What was sent when a span ended overrides what was sent when it began.
        pieces.sort(key=lambda placed: _has_ended(placed[1]))
        merged: dict[str, tuple[str, Piece]] = {}
        for place, piece in pieces:
            if piece.id in merged:
                place, earlier = merged[piece.id]
                piece = _merged(earlier, piece)
            merged[piece.id] = place, piece
        return list(merged.values())


def _has_ended(piece: Piece) -> bool:
    return bool(piece.data.get("end_time") or piece.data.get("endTime"))


def _merged(earlier: Piece, later: Piece) -> Piece:
    news = {key: value for key, value in later.data.items() if value or key not in earlier.data}
    parent, start = later.parent or earlier.parent, later.start or earlier.start
    return Piece(later.trace, later.id, parent, start, earlier.data | news)
