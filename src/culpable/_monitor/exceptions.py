"""Attaches a verdict to the exception that ended its run, and finds it there again."""

import contextlib
from typing import Self

from culpable._model import Verdict
from culpable._model.errors import is_failure

_KEY = "__culpable_verdict__"


class _Note(str):
    """A text that carries a verdict.

    Applications send `vars(error)` to a log or a client as JSON, so we add nothing to it but text.
    """

    verdict: Verdict

    @classmethod
    def of(cls, verdict: Verdict, text: str) -> Self:
        note = cls(text)
        note.verdict = verdict
        return note


def attach_to(error: BaseException, verdict: Verdict) -> None:
    """Attach a verdict to an exception. A failure shows it in its traceback, as a note."""
    with contextlib.suppress(Exception):  # An exception may have no room for attributes.
        attributes = vars(error)
        notes = attributes.get("__notes__", [])
        if is_failure(error) and isinstance(notes, list):
            # One exception object may end many runs. Only the last has a say.
            others = [note for note in notes if not isinstance(note, _Note)]
            attributes["__notes__"] = [*others, _Note.of(verdict, f"culpable: {verdict}")]
        else:
            attributes[_KEY] = _Note.of(verdict, verdict.run_id)


def attached_to(error: BaseException) -> Verdict | None:
    """Return the verdict that is attached to an exception, if any."""
    notes = getattr(error, "__notes__", None)
    if not isinstance(notes, list):
        notes = []
    for note in [*notes, getattr(error, _KEY, None)]:
        if isinstance(note, _Note):
            return note.verdict
    return None
