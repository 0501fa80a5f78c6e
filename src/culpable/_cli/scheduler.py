"""Carries out a command's work on its files: here, or with `--scheduler` on a cluster."""

import argparse
import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from culpable._cli import inputs
from culpable._io.formats.partition import (
    FileDependencies,
    Latest,
    NumberedFile,
    dependencies_of,
    divided,
    read_share,
)
from culpable._io.formats.problems import OnProblem, Problems, SkippedFile
from culpable._io.formats.sources import files_in, is_pipe
from culpable._io.present.terminal.progress import Progress
from culpable._model import Run, Verdict
from culpable._model.errors import InputError
from culpable._model.text import one_line
from culpable._runtime import plugins

T = TypeVar("T")
Found: TypeAlias = Iterable[tuple[str, Run | Verdict]]
Work: TypeAlias = Callable[[argparse.Namespace, Found], Iterable[T]]
"""A module's function, or a partial of one, so that a worker can import it. It may run twice."""


class Executor(Protocol):
    """A cluster that runs a job on each of some items."""

    def map(
        self, job: Callable[[Any], T], items: Sequence[Any], tick: Callable[[int], None]
    ) -> Iterator[T]:
        """The results in order. While it waits it calls `tick` with how many are done."""

    def close(self) -> None: ...


def add_scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="spread the files over this Dask cluster, whose workers have the same release of "
        "culpable, reach the same paths and can import --agents",
    )


def results(args: argparse.Namespace, reader: inputs.RunReader, work: Work[T]) -> Iterator[T]:
    """What `work` yields for `args.paths`: in one go, or for one share of them after another."""
    progress = Progress()
    if getattr(args, "scheduler", None) is None:
        found = work(args, _with_progress(reader.with_files(args.paths), progress))
    else:
        spread = functools.partial(_on_cluster, args, work, _entries(args.paths), progress)
        found = reader.reporting(args.paths, spread)
    return _with_a_clear_line(found, progress)


def _with_progress(found: Found, progress: Progress) -> Found:
    for count, each in enumerate(found):
        progress.show(f"{count:,} runs")
        yield each


def _with_a_clear_line(found: Iterable[T], progress: Progress) -> Iterator[T]:
    with progress:
        for each in found:
            progress.clear()
            yield each


def _entries(paths: list[str]) -> list[NumberedFile]:
    entries = []
    for number, name in enumerate(files_in(paths)):
        if is_pipe(name):
            raise InputError(one_line(f"{name}: a cluster cannot read a pipe. Save it to a file."))
        path = os.path.abspath(name) if os.path.exists(name) else name
        entries.append(NumberedFile(number, path, name))
    return entries


class _ShareResult(NamedTuple):
    results: list[Any]
    problems: list[InputError]
    anything_was_read: bool


def _on_cluster(
    args: argparse.Namespace,
    work: Work[T],
    entries: list[NumberedFile],
    progress: Progress,
    tell: OnProblem,
) -> Iterator[T]:
    def ticker(total: int, what: str) -> Callable[[int], None]:
        return lambda done: progress.show(f"{done:,} of {total:,} {what}")

    inputs.agents(args)  # A mistake in it should not wait for the cluster.
    problems = Problems(tell)
    names = {entry.path: entry.name for entry in entries}
    executor: Executor = plugins.load("executor", "dask")(args.scheduler)
    with contextlib.closing(executor):
        dependencies = executor.map(
            _dependencies_on_worker, list(names), ticker(len(entries), "files surveyed")
        )
        shares, latest = divided(entries, dependencies)
        job = functools.partial(_run_on_worker, work, _portable(args), os.getcwd(), latest)
        for done in executor.map(job, shares, ticker(len(shares), "shares done")):
            if done.anything_was_read:
                problems.release()
            for problem in done.problems:
                if isinstance(problem, SkippedFile):
                    problem.path = names[problem.path]
                problems.add(problem)
            yield from done.results
    problems.raise_if_nothing_was_read(", ".join(args.paths))


def _portable(args: argparse.Namespace) -> argparse.Namespace:
    """The options, as a worker in another folder needs them."""
    options = inputs.changed(args, paths=[], run=None)
    for option in ("agents", "judge"):
        file, _, name = (getattr(args, option, None) or "").rpartition(":")
        if file.endswith(".py") and os.path.isfile(file):
            setattr(options, option, f"{os.path.abspath(file)}:{name}")
    return options


def _dependencies_on_worker(path: str) -> FileDependencies:
    try:
        files_in([path])
    except InputError as error:
        advice = "Give a path on a shared disk, or a URL."
        raise InputError(f"A worker cannot reach {error}. {advice}") from None
    return dependencies_of(path)


def _run_on_worker(
    work: Work[Any],
    args: argparse.Namespace,
    folder: str,
    latest: Latest,
    share: list[NumberedFile],
) -> _ShareResult:
    loads_a_module = getattr(args, "agents", None) or getattr(args, "judge", None)
    if loads_a_module and os.path.isdir(folder) and folder not in sys.path:
        sys.path.append(folder)
    told: list[InputError] = []
    problems = Problems(told.append)
    made = list(work(args, read_share(share, latest, problems)))
    anything_was_read = problems.anything_was_read
    problems.release()
    return _ShareResult(made, told, anything_was_read)
