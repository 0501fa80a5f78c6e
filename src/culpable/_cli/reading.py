"""Reads a command's runs and does its work on them: here, or with `--scheduler` on a cluster."""

import argparse
import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from culpable._cli import flags
from culpable._cli.application import load_specs
from culpable._io.formats import partition
from culpable._io.formats.problems import Problems, SkippedFile
from culpable._io.formats.reader import located
from culpable._io.formats.sources import Source, files_in, is_pipe
from culpable._io.present.terminal.progress import Progress, tell
from culpable._model import Run, Verdict
from culpable._model.errors import InputError
from culpable._model.text import counted
from culpable._runtime import plugins

T = TypeVar("T")
Found: TypeAlias = Iterable[tuple[str, Run | Verdict]]
"""Runs, each after the name of its file. One that has a stored verdict comes as that."""
Work: TypeAlias = Callable[[argparse.Namespace, Found], Iterable[T]]
"""A module's function, or a partial of one, so that a worker can import it. It may run twice."""

_PROBLEMS_SHOWN = 10


class RunReader:
    """Reads the runs of one command, and warns of what it skips."""

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self.missed_a_file = False
        """Whether a file that was named on the command line gave nothing."""
        self.skipped = 0
        """The records that the latest reading could not read."""
        self.source_of = functools.cache(Source)
        self._cleanup = cleanup

    def read(self, paths: Sequence[str], *, history: bool = False) -> Found:
        """Return the runs in `paths`. A missing path raises at once."""
        on_problem = functools.partial(self._skip, paths)
        return self._counting_skipped(located(paths, on_problem, history, self.source_of))

    def keep_pipes(self, paths: Sequence[str]) -> None:
        """Spool the pipes among `paths`, so that they can be read again."""
        for path in paths:
            self.source_of(path).keep(self._cleanup)

    def read_again(self, paths: Sequence[str]) -> Found:
        """Return the runs of `read`, without repeating its warnings."""
        return located(paths, lambda _: None, False, self.source_of)

    def results_of(self, work: Work[T], args: argparse.Namespace) -> Iterator[T]:
        """Yield what `work` makes of `args.paths`: in one go, or of one share after another."""
        with Progress() as progress:
            if args.scheduler is None:
                results = work(args, _with_progress(self.read(args.paths), progress))
            else:
                problems = Problems(functools.partial(self._skip, args.paths))
                results = self._counting_skipped(_on_cluster(work, args, problems, progress))
            for result in results:
                progress.clear()
                yield result

    def _skip(self, paths: Sequence[str], problem: InputError) -> None:
        self.skipped += 1
        if isinstance(problem, SkippedFile) and problem.path in paths:
            self.missed_a_file = True
        if self.skipped <= _PROBLEMS_SHOWN:
            tell(f"warning: skipped {problem}")

    def _counting_skipped(self, results: Iterable[T]) -> Iterator[T]:
        self.skipped = 0
        yield from results
        if self.skipped:
            tell(f"skipped {counted(self.skipped, 'record')} that could not be read")


def without_files(found: Found) -> Iterator[Run | Verdict]:
    return (run for _, run in found)


def path_to_print(path: str) -> str:
    """A path for a command that is run later. A pipe is gone by then, and a URL may be secret."""
    has_secret = not os.path.exists(path) and any(sign in path for sign in "@?")
    if is_pipe(path) or has_secret or not path.isprintable():
        return "PATH"
    if path.startswith("-"):
        return f"./{path}"
    return path


def _with_progress(found: Found, progress: Progress) -> Found:
    for count, each in enumerate(found):
        progress.show(f"{count:,} runs")
        yield each


class _ShareResult(NamedTuple):
    results: list[Any]
    problems: list[InputError]
    anything_was_read: bool


def _on_cluster(
    work: Work[T], args: argparse.Namespace, problems: Problems, progress: Progress
) -> Iterator[T]:
    def ticker(total: int, what: str) -> Callable[[int], None]:
        return lambda done: progress.show(f"{done:,} of {total:,} {what}")

    files = []
    for number, name in enumerate(files_in(args.paths)):
        if is_pipe(name):
            raise InputError(f"{name}: a cluster cannot read a pipe. Save it to a file.")
        files.append(partition.NumberedFile(number, _absolute(name), name))
    names = {file.path: file.name for file in files}
    load_specs(args)  # A mistake in them should not wait for the cluster.

    # Its `map` yields the results in order. While it waits, it tells the ticker how many are done.
    with contextlib.closing(plugins.load("executor", "dask")(args.scheduler)) as cluster:
        surveys = cluster.map(_survey_on_worker, list(names), ticker(len(files), "files surveyed"))
        shares, latest = partition.divided(files, surveys)
        job = functools.partial(_work_on_worker, work, _portable(args), os.getcwd(), latest)
        for done in cluster.map(job, shares, ticker(len(shares), "shares done")):
            if done.anything_was_read:
                problems.release()
            for problem in done.problems:
                if isinstance(problem, SkippedFile):
                    problem.path = names[problem.path]
                problems.add(problem)
            yield from done.results
    problems.raise_if_nothing_was_read(", ".join(args.paths))


def _absolute(path: str) -> str:
    """Return a path as a worker in another folder needs it. A URL stays as it is."""
    if os.path.exists(path):
        return os.path.abspath(path)
    return path


def _portable(args: argparse.Namespace) -> argparse.Namespace:
    """Return the options, as a worker in another folder needs them."""
    options = flags.changed(args, paths=[], run=None)
    for option in ("agents", "judge"):
        reference = getattr(args, option) or ""
        file, _, name = reference.rpartition(":")
        if reference.endswith(".py"):
            setattr(options, option, _absolute(reference))
        elif file.endswith(".py"):
            setattr(options, option, f"{_absolute(file)}:{name}")
    return options


def _survey_on_worker(path: str) -> partition.FileDependencies:
    try:
        files_in([path])
    except InputError as error:
        advice = "Give a path on a shared disk, or a URL."
        raise InputError(f"A worker cannot reach {error}. {advice}") from None
    return partition.dependencies_of(path)


def _work_on_worker(
    work: Work[Any],
    args: argparse.Namespace,
    folder: str,
    latest: partition.Latest,
    share: list[partition.NumberedFile],
) -> _ShareResult:
    if (args.agents or args.judge) and os.path.isdir(folder) and folder not in sys.path:
        sys.path.append(folder)
    skipped: list[InputError] = []
    problems = Problems(skipped.append)
    results = list(work(args, partition.read_share(share, latest, problems)))
    anything_was_read = problems.anything_was_read
    problems.release()
    return _ShareResult(results, skipped, anything_was_read)
