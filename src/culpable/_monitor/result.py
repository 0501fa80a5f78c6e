"""What a monitored run hands back: a `Result`, or an exception with the verdict attached."""

import contextlib
from typing import Generic, TypeVar

from culpable._model import Run, Verdict
from culpable._model.errors import is_failure

T = TypeVar("T")

_KEY = "__culpable_verdict__"


class Result(Generic[T]):
    """The output of a monitored run, with its verdict.

    Args:
        output: What the application returned, unchanged.
        verdict: The run's verdict, or `None` while the run is under way.

    Example:
        result = monitor.run(support, "Where is my order?")
        if result.verdict.cause:
            print(result.run_id, result.verdict.cause)
        send(result.output)
    """

    output: T

    def __init__(self, output: T, verdict: Verdict | None) -> None:
        self.output = output
        self._verdict = verdict

    @property
    def verdict(self) -> Verdict:
        """The run's verdict. Inside the run's `with` block there is none yet."""
        if self._verdict is None:
            raise AttributeError(
                "There is no verdict yet. Read it after the `with` block; `run_id` is there now."
            )
        return self._verdict

    @property
    def run_id(self) -> str:
        """The run's id, which is there from the start of a `with` block."""
        return self.verdict.run_id

    @property
    def run(self) -> Run:
        """The record of the run and its steps."""
        return self.verdict.run

    def __repr__(self) -> str:
        status = self._verdict.status if self._verdict else "running"
        return f"Result(output={self.output!r}, verdict=<{status}>)"


class _Note(str):
    """A text that carries a verdict.

    Applications send `vars(error)` to a log or a client as JSON, so we add nothing to it but text.
    """

    verdict: Verdict


def _note(text: str, verdict: Verdict) -> _Note:
    note = _Note(text)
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
            attributes["__notes__"] = [*others, _note(f"culpable: {verdict}", verdict)]
        else:
            attributes[_KEY] = _note(verdict.run_id, verdict)


def verdict_of(thing: object) -> Verdict | None:
    """Return the verdict that something carries, or `None` if it carries none.

    Args:
        thing: A `Result`, a watched graph's state or stream, or any exception.

    Example:
        try:
            monitor.run(support, ticket)
        except Exception as error:
            print(verdict_of(error).cause)
    """
    if isinstance(thing, Verdict):
        return thing
    carriers: list[object] = [thing]
    if isinstance(thing, BaseException):
        carriers = [*_notes_on(thing), thing]
    for carrier in carriers:
        verdict = getattr(carrier, "verdict", None)
        if isinstance(verdict, Verdict):
            return verdict
    return None


def _notes_on(error: BaseException) -> list[_Note]:
    notes = getattr(error, "__notes__", None)
    if not isinstance(notes, list):
        notes = []
    return [note for note in (*notes, getattr(error, _KEY, None)) if isinstance(note, _Note)]
