"""Takes span records as they come, and gives runs once all have come."""

from collections.abc import Callable, Iterator
from typing import Any

from culpable._io.formats.spans import langfuse, langsmith, otel
from culpable._io.formats.spans.assembly import NoSteps, run_of
from culpable._io.formats.spans.pages import Page, Pages
from culpable._io.formats.spans.spool import Format, Spool
from culpable._model import Run

_FORMATS: tuple[Format, ...] = (langsmith, langfuse, otel)


def members(data: dict[str, Any]) -> list[Any] | None:
    """The span records inside `data`, if it is one of the formats' envelopes."""
    found = (format.members(data) for format in _FORMATS)
    return next((records for records in found if records is not None), None)


def trace_ids(data: dict[str, Any]) -> list[str | None] | None:
    """The traces that a span record names, or `None` if `data` is no span."""
    for format in _FORMATS:
        if format.claims(data):
            return [piece.trace for piece in format.pieces(data)]
    return None


class Traces:
    """Collects span records from any number of files, and then turns each trace into a run."""

    def __init__(self) -> None:
        self._spool: Spool | None = None
        self._pages = Pages()

    def note_page(self, page: Page) -> None:
        self._pages.note_page(page)

    def close(self) -> None:
        if self._spool:
            self._spool.close()

    def take(self, data: dict[str, Any], file: int, place: str, page: Page | None) -> bool:
        """Holds a record if it is a span, and returns whether it is."""
        for number, format in enumerate(_FORMATS):
            if format.claims(data):
                self._spool = self._spool or Spool()
                for piece in format.pieces(data):
                    self._spool.add(number, file, place, piece)
                    if page:
                        self._pages.note_trace(piece.trace, page)
                return True
        return False

    def runs(self, report: Callable[[str, object], None]) -> Iterator[tuple[int, Run]]:
        """Each run with the number of the file that it begins in."""
        others, first_other = 0, ""
        if self._spool is None:
            return
        for trace in self._spool.traces():
            where = f"{trace.pieces[0][0]}, trace {trace.id[:64]}"
            spans = []
            for place, piece in trace.pieces:
                try:
                    spans.append(_FORMATS[trace.format].span_of(piece))
                except ValueError as error:
                    report(place, error)
            try:
                run = run_of(trace.id, spans, self._pages.lack_in(trace.id, spans))
            except NoSteps:
                others, first_other = others + 1, first_other or where
            except ValueError as error:
                report(where, error)
            else:
                yield trace.file, run
        if others:
            more = f" (nor have {others - 1} other traces)" if others > 1 else ""
            report(first_other, f"it has no span of an agent, a tool or a model{more}")
