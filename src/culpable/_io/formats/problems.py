"""Decides what is said about bad input: a warning for each bad record, or one error for all."""

import warnings
from collections.abc import Callable
from typing import TypeAlias

from culpable._model.errors import InputError
from culpable._model.text import one_line, shortened

OnProblem: TypeAlias = Callable[[InputError], object]

_PATIENCE = 1000


class SkippedFile(InputError):
    """Nothing in a file could be read."""

    path: str


class Problems:
    """Holds problems back until something was read, since until then they may be the error."""

    def __init__(self, on_problem: OnProblem | None) -> None:
        self._tell = on_problem or _warn
        self._held: list[InputError] | None = []

    def add(self, problem: InputError) -> None:
        if self._held is None:
            self._tell(problem)
        else:
            self._held.append(problem)

    @property
    def anything_was_read(self) -> bool:
        return self._held is None

    def release(self) -> None:
        held, self._held = self._held, None
        for problem in held or ():
            self._tell(problem)

    def raise_if_nothing_was_read(self, where: str) -> None:
        if self._held is None:
            return
        if not self._held:
            raise InputError(f"{one_line(where)}: no runs in it")
        raise InputError(_summary(self._held))


class FileProblems:
    """One file's problems. A file with no good record is one problem, not one a line."""

    def __init__(self, path: str, name: str, problems: Problems) -> None:
        self._path = path
        self._name = name
        self._problems = problems
        self._held: list[InputError] | None = []

    @property
    def is_hopeless(self) -> bool:
        return self._held is not None and len(self._held) >= _PATIENCE

    def add(self, place: str | None, cause: object) -> None:
        problem = problem_at(f"{self._name}, {place}" if place else self._name, cause)
        if self._held is None:
            self._problems.add(problem)
        else:
            self._held.append(problem)

    def release(self) -> None:
        if self._held is not None:
            held, self._held = self._held, None
            for problem in held:
                self._problems.add(problem)

    def close(self) -> None:
        if self._held:
            gave_up = "; the rest of the file was not tried" if self.is_hopeless else ""
            skipped = SkippedFile(_summary(self._held) + gave_up)
            skipped.path = self._path
            self._problems.add(skipped)


def problem_at(where: str, cause: object) -> InputError:
    return InputError(f"{one_line(where)}: {one_line(shortened(str(cause), 400))}")


def _summary(problems: list[InputError]) -> str:
    more = len(problems) - 1
    return f"{problems[0]} (and {more} more)" if more else str(problems[0])


def _warn(problem: InputError) -> None:
    warnings.warn(f"Skipped {problem}", stacklevel=2)
