"""The commands' inputs: runs from files, and agents' specs from a module."""

import argparse
import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePath
from types import ModuleType
from typing import Any, TypeVar

from culpable._contracts.spec import Spec, specs_of
from culpable._evidence.judging.question import Judge
from culpable._evidence.judging.resolve import judge_from
from culpable._io.formats.problems import OnProblem, SkippedFile
from culpable._io.formats.reader import located
from culpable._io.formats.sources import Source
from culpable._model import Run, Verdict
from culpable._model.errors import InputError
from culpable._model.text import counted, error_text, one_line, shortened, unknown_name
from culpable._runtime.plugins import judge_named

T = TypeVar("T")

JUDGE_HELP = "openai:MODEL, local, local:MODEL, or MODULE:NAME of a judge or a LangChain chat model"

_PROBLEMS_SHOWN = 10


def add_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a trace file, a folder of them or a run store; - is standard input",
    )


def add_agents(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    parser.add_argument(
        "--agents",
        metavar="MODULE[:NAME]",
        required=required,
        help="contracts, checks and rubrics by agent name: a mapping of agent(...) specs, "
        "a list of decorated functions or a watched graph; or a module's decorated functions",
    )


class RunReader:
    """Reads the runs of one command, and warns of what it skips."""

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self.missed_a_file = False
        """Whether a file that was named on the command line gave nothing."""
        self.skipped = 0
        """The records that the latest reading could not read."""
        self.source_of = functools.cache(Source)
        self._cleanup = cleanup

    def read(self, paths: Sequence[str], *, history: bool = False) -> Iterator[Run | Verdict]:
        """The stored verdict of each run that has one, and the bare run otherwise."""
        return (found for _, found in self.with_files(paths, history=history))

    def with_files(
        self, paths: Sequence[str], *, history: bool = False
    ) -> Iterator[tuple[str, Run | Verdict]]:
        """The runs of `read`, each with the name of its file."""
        return self.reporting(paths, lambda tell: located(paths, tell, history, self.source_of))

    def keep_pipes(self, paths: Sequence[str]) -> None:
        """Spools the pipes among `paths`, so that they can be read twice."""
        for path in paths:
            self.source_of(path).keep(self._cleanup)

    def read_again(self, paths: Sequence[str]) -> Iterator[Run | Verdict]:
        """The runs of `read`, without repeating its warnings."""
        return (found for _, found in self.with_files_again(paths))

    def with_files_again(self, paths: Sequence[str]) -> Iterator[tuple[str, Run | Verdict]]:
        """The runs of `with_files`, without repeating its warnings."""
        return located(paths, lambda _: None, False, self.source_of)

    def reporting(
        self, paths: Sequence[str], read: Callable[[OnProblem], Iterator[T]]
    ) -> Iterator[T]:
        """What `read` yields, with a warning for its first problems and a count of all."""
        self.skipped = 0

        def tell(problem: InputError) -> None:
            self.skipped += 1
            self.missed_a_file |= isinstance(problem, SkippedFile) and problem.path in paths
            if self.skipped <= _PROBLEMS_SHOWN:
                print(f"culpable: warning: skipped {problem}", file=sys.stderr)

        def counting(found: Iterator[T]) -> Iterator[T]:
            yield from found
            if self.skipped:
                records = counted(self.skipped, "record")
                print(f"culpable: skipped {records} that could not be read", file=sys.stderr)

        return counting(read(tell))  # Not a generator, so that a missing path raises at once.


def agents(args: argparse.Namespace) -> dict[str, Spec] | None:
    """The specs that `--agents` names, if it was given."""
    if args.agents is None:
        return None
    value = load(args.agents, "--agents", name_is_optional=True)
    if isinstance(value, ModuleType) and not specs_of(value):
        advice = "--agents takes MODULE:NAME, or a module with decorated functions"
        raise InputError(one_line(f"{advice}, and {args.agents} has none"))
    try:
        return specs_of(value)
    except (TypeError, ValueError) as error:
        raise InputError(one_line(f"--agents {args.agents}: {error}")) from None


def judge(spec: str) -> Judge:
    """Return the judge that `--judge` names: an installed one, or else one in a module."""
    try:
        found = judge_named(spec)
    except InputError as unknown:
        if ":" not in spec:
            raise
        try:
            found = load(spec, "--judge")
        except InputError as error:
            raise InputError(f"{unknown}. {error}") from None
    try:
        resolved = judge_from(found)
        if resolved:
            return resolved
    except TypeError:
        pass
    wanted = "name an instance with a grade() method, or a LangChain chat model"
    raise InputError(one_line(f"--judge {spec} is no judge: {wanted}"))


def changed(args: argparse.Namespace, **options: object) -> argparse.Namespace:
    """Returns a copy of `args` in which some options have other values."""
    return argparse.Namespace(**vars(args) | options)


def unused(specs: Mapping[str, Spec], seen: set[str]) -> list[str]:
    """Returns a sentence on each spec that matches no agent, and so would seem to have passed."""
    used = {id(spec) for name, spec in specs.items() if name in seen}
    names = {id(spec): name for name, spec in specs.items() if id(spec) not in used}
    sentences = (unknown_name("agent", name, seen, "in these runs") for name in names.values())
    return [shortened(each, 400) for each in sentences]


def warn_of_unused(specs: Mapping[str, Spec], seen: set[str]) -> None:
    for sentence in unused(specs, seen):
        print(f"culpable: warning: --agents: {sentence}", file=sys.stderr)


def load(reference: str, flag: str, *, name_is_optional: bool = False) -> Any:
    """The object that `module:name` or `path/to/file.py:name` stands for."""
    where, _, name = reference.rpartition(":")
    if name_is_optional and name and (":" not in reference or os.path.isfile(reference)):
        where, name = reference, ""
    elif not where or not name:
        raise InputError(f"{flag} takes MODULE:NAME, such as app.graph:agents, not {reference!r}")
    folders = [os.getcwd()]
    if where.endswith(".py") and os.path.isfile(where):
        folder, file = os.path.split(os.path.abspath(where))
        folders, where = [folder, *folders], file.removesuffix(".py")
    sys.path[:0] = [folder for folder in folders if folder not in sys.path]
    importlib.invalidate_caches()
    value: Any = _imported(where, f"{flag} {reference}")
    if not name:
        return value
    for part in name.split("."):
        if not hasattr(value, part):
            known = [each for each in dir(value) if not each.startswith("_")]
            raise InputError(f"{flag}: {unknown_name('object', part, known, f'in {where}')}")
        value = getattr(value, part)
    return value


def _imported(module: str, what: str) -> ModuleType:
    """Import a module of the application's, which may neither start a run nor act meanwhile."""
    from culpable._replay.imports import only_importing  # Most commands import nothing.

    # What a module prints as it loads must not end up in our JSON.
    with only_importing(what, _exit_if_the_command), contextlib.redirect_stdout(sys.stderr):
        try:
            return importlib.import_module(module)
        except (Exception, SystemExit) as error:
            reason = f"cannot import {module!r}: {error_text(error)}"
            raise InputError(one_line(f"{what}: {reason}")) from None


def _exit_if_the_command(message: str) -> None:
    """End the process with a message, unless it is another program that has called `main`."""
    program = PurePath(sys.argv[0])
    if program.stem == "culpable" or program.parts[-2:] == ("culpable", "__main__.py"):
        print(f"culpable: {message}", file=sys.stderr, flush=True)
        os._exit(2)
