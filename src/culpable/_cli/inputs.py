"""What the commands take in: runs from files, and agents' specs from a module."""

import argparse
import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from culpable._formats.problems import OnProblem, SkippedFile
from culpable._formats.reader import located
from culpable._model import Run, Verdict
from culpable._model.errors import InputError
from culpable._model.verdict import run_in
from culpable._text import error_text, one_line, unknown_name

if TYPE_CHECKING:
    from culpable._spec import Spec

T = TypeVar("T")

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
        metavar="MODULE:NAME",
        required=required,
        help="contracts, checks and rubrics by agent name: a mapping of agent(...) specs, "
        "a list of decorated functions or a watched graph",
    )


def runs(args: argparse.Namespace) -> Iterator[Run]:
    return (run_in(each) for each in verdicts(args))


def verdicts(args: argparse.Namespace, *, history: bool = False) -> Iterator[Run | Verdict]:
    """The stored verdict of each run that has one, and the bare run otherwise."""
    return (found for _, found in with_files(args, history=history))


def with_files(
    args: argparse.Namespace, *, history: bool = False
) -> Iterator[tuple[str, Run | Verdict]]:
    """As `verdicts`, each with the name of its file.

    Sets `args.skipped` to the count of problems, and `args.unreadable` if a file that was named
    on the command line gave nothing.
    """
    return counting(located(args.paths, reporter(args), history), args)


def reporter(args: argparse.Namespace) -> OnProblem:
    args.skipped = 0

    def report(problem: InputError) -> None:
        args.skipped += 1
        if isinstance(problem, SkippedFile) and problem.path in args.paths:
            args.unreadable = True
        if args.skipped <= _PROBLEMS_SHOWN:
            print(f"culpable: warning: skipped {problem}", file=sys.stderr)

    return report


def counting(found: Iterator[T], args: argparse.Namespace) -> Iterator[T]:
    yield from found
    if args.skipped:
        records = "1 record" if args.skipped == 1 else f"{args.skipped} records"
        print(f"culpable: skipped {records} that could not be read", file=sys.stderr)


def agents(args: argparse.Namespace) -> "dict[str, Spec] | None":
    """The specs that `--agents` names, if it was given."""
    if args.agents is None:
        return None
    from culpable._spec import specs_of

    value = load(args.agents, "--agents")
    try:
        return specs_of(value)
    except (TypeError, ValueError) as error:
        raise InputError(one_line(f"--agents {args.agents}: {error}")) from None


def load(reference: str, flag: str) -> Any:
    """The object that `module:name` or `path/to/file.py:name` stands for."""
    where, _, name = reference.rpartition(":")
    if not where or not name:
        raise InputError(f"{flag} takes MODULE:NAME, such as app.graph:agents, not {reference!r}")
    folders = [os.getcwd()]
    if where.endswith(".py") and os.path.isfile(where):
        folder, file = os.path.split(os.path.abspath(where))
        folders, where = [folder, *folders], file.removesuffix(".py")
    sys.path[:0] = [folder for folder in folders if folder not in sys.path]
    importlib.invalidate_caches()
    try:
        # What a module prints as it loads must not end up in our JSON.
        with contextlib.redirect_stdout(sys.stderr):
            value: Any = importlib.import_module(where)
    except (Exception, SystemExit) as error:
        reason = f"cannot import {where!r}: {error_text(error)}"
        raise InputError(one_line(f"{flag} {reference}: {reason}")) from None
    for part in name.split("."):
        if not hasattr(value, part):
            known = [each for each in dir(value) if not each.startswith("_")]
            raise InputError(f"{flag}: {unknown_name('object', part, known, f'in {where}')}")
        value = getattr(value, part)
    return value
