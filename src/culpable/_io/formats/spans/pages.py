"""Tells which traces of a paged export may go on in a page that was not read."""

from typing import Any, Literal, TypeAlias

from culpable._io.formats.numbers import as_count
from culpable._io.formats.spans.span import Span
from culpable._model.values.parsing import as_dict

Page: TypeAlias = Literal["more", "last"]

_CURSORS = ("next_cursor", "nextCursor", "cursor", "next_page_token", "next")
_PART = "this is part of a paged export, so spans may be missing: save every page"


def page_of(envelope: dict[str, Any]) -> Page:
    """Whether an API's answer says that more follows. The last page may bear no mark at all."""
    fields = envelope | as_dict(envelope.get("cursors")) | as_dict(envelope.get("meta"))
    number = as_count(fields.get("page"))
    total = as_count(fields.get("totalPages", fields.get("total_pages")))
    is_early = number is not None and total is not None and number < total
    if is_early or any(fields.get(key) for key in _CURSORS):
        return "more"
    return "last"


class Pages:
    """The pages that have been read, by the traces on them."""

    def __init__(self) -> None:
        self._seen: dict[str | None, Page] = {}
        self._has_last = False

    def note_page(self, page: Page) -> None:
        self._has_last |= page == "last"

    def note_trace(self, trace: str | None, page: Page) -> None:
        if self._seen.get(trace) != "more":
            self._seen[trace] = page

    def lack_in(self, trace: str, spans: list[Span]) -> str | None:
        """Why a trace may not be whole, once all has been read."""
        page = self._seen.get(trace) or self._seen.get(None)
        if page is None:
            return None
        # An agent's parent may be a span that the service never keeps, such as an HTTP request.
        known = {None, *(span.id for span in spans)}
        is_torn = any(s.kind in ("tool", "model") and s.parent_id not in known for s in spans)
        if is_torn or (page == "more" and not self._has_last):
            return _PART
        return None
