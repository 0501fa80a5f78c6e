"""Reads runs from the store, and from the traces that other tools export."""

from collections.abc import Iterator

from culpable._formats.problems import OnProblem
from culpable._formats.sources import Path
from culpable._model import Run, Verdict
from culpable._model.verdict import run_in

__all__ = ["read", "read_verdicts"]


def read(*paths: Path, on_problem: OnProblem | None = None) -> Iterator[Run]:
    """The runs in files, folders, `-` (standard input) or fsspec URLs, in any format we read.

    A record that cannot be read is skipped with a warning, or handed to `on_problem` as a
    `ValueError` that names the file, the place and the cause. Such an error is raised if a path
    does not exist, or if nothing at all can be read.
    """
    found = read_verdicts(*paths, on_problem=on_problem)
    return (run_in(each) for each in found)


def read_verdicts(
    *paths: Path, on_problem: OnProblem | None = None, history: bool = False
) -> Iterator[Run | Verdict]:
    """The runs of `read`, each stored one as its latest verdict, or with `history` as all."""
    from culpable._formats.reader import located

    return (found for _, found in located(paths, on_problem, history))
