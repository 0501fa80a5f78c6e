"""Decides what is said about bad input: a warning for each bad record, or one error for all."""

import warnings
from collections.abc import Callable
from typing import TypeAlias

from culpable._model.errors import InputError
from culpable._model.text import one_line, shortened

OnProblem: TypeAlias = Callable[[InputError], object]

_MOST_BAD_RECORDS = 1000


class SkippedFile(InputError):
    """Nothing in a file could be read."""

    path: str


class Problems:
    """Holds problems back until something was read, since until then they may be the error."""

    def __init__(self, on_problem: OnProblem | None) -> None:
        self.anything_was_read = False
        self._report = on_problem or _warn
        self._held: list[InputError] = []

    def add(self, problem: InputError) -> None:
        if self.anything_was_read:
            self._report(problem)
        else:
            self._held.append(problem)

    def add_at(self, place: str, cause: object) -> None:
        self.add(InputError(f"{one_line(place)}: {one_line(shortened(str(cause), 400))}"))

    def release(self) -> None:
        """Note that something was read, and report the problems that were held back."""
        self.anything_was_read = True
        while self._held:
            self._report(self._held.pop(0))

    def raise_if_nothing_was_read(self, where: str) -> None:
        if self._held:
            raise InputError(self._summary())
        if not self.anything_was_read:
            raise InputError(f"{one_line(where)}: no runs in it")

    def _summary(self) -> str:
        first, *others = self._held
        if others:
            return f"{first} (and {len(others)} more)"
        return str(first)


class FileProblems(Problems):
    """One file's problems. A file with no good record is one problem, not one a line."""

    @property
    def is_hopeless(self) -> bool:
        return len(self._held) >= _MOST_BAD_RECORDS

    def close(self, path: str) -> None:
        """Report the file as skipped, if it had problems and nothing else."""
        if not self._held:
            return
        summary = self._summary()
        if self.is_hopeless:
            summary += "; the rest of the file was not tried"
        skipped = SkippedFile(summary)
        skipped.path = path
        self._report(skipped)


def _warn(problem: InputError) -> None:
    warnings.warn(f"Skipped {problem}", stacklevel=2)
