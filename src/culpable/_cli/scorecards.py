"""The scorecard of what a command is given: runs, saved scorecards, or both."""

import argparse
import functools
from collections.abc import Iterator

from culpable._cli import inputs, scheduler
from culpable._io.formats.sources import is_pipe
from culpable._model.errors import InputError
from culpable._model.text import one_line
from culpable._scores import Scorecard, score_verdicts, verdicts_of
from culpable._scores.saved import saved_in


def add_baseline(parser: argparse.ArgumentParser, purpose: str = "find drift from") -> None:
    parser.add_argument(
        "--baseline",
        action="append",
        metavar="PATH",
        help=f"runs, or the output of `score --json`, to {purpose}; may be repeated",
    )


def baseline_of(
    args: argparse.Namespace, reader: inputs.RunReader, *, with_habits: bool
) -> Scorecard | None:
    """Returns the scorecard of what `--baseline` names, if given. Drift needs no habits."""
    if not args.baseline:
        return None
    if "-" in args.baseline and "-" in args.paths:
        raise InputError("standard input cannot be both the runs and the baseline")
    reader.keep_pipes(args.baseline)  # For `--baseline <(git show main:scores.json)`.
    options = inputs.changed(args, paths=args.baseline)
    if any(map(is_pipe, args.baseline)):
        options.scheduler = None
    try:
        card = scorecard_in(options, reader, with_habits=with_habits)
    except InputError as error:
        raise InputError(f"--baseline: {error}") from None
    if not card.runs:
        raise InputError(one_line(f"--baseline: {', '.join(args.baseline)}: no runs in it"))
    return card


def scorecard_in(
    args: argparse.Namespace, reader: inputs.RunReader, *, with_habits: bool
) -> Scorecard:
    """Returns the sum of the saved scorecards and the runs in `args.paths`."""
    card, options = saved_and_rest(args, reader)
    if not options.paths:
        return card
    return sum(scheduler.results(options, reader, functools.partial(_scored, with_habits)), card)


def saved_and_rest(
    args: argparse.Namespace, reader: inputs.RunReader
) -> tuple[Scorecard, argparse.Namespace]:
    """Returns the sum of the saved scorecards in `args.paths`, and `args` without their paths."""
    saved = {path: saved_in(reader.source_of(path)) for path in args.paths}
    rest = [path for path in args.paths if not saved[path]]
    card = sum(filter(None, saved.values()), Scorecard())
    return card, inputs.changed(args, paths=rest)


def _scored(
    with_habits: bool, args: argparse.Namespace, found: scheduler.Found
) -> Iterator[Scorecard]:
    verdicts = verdicts_of((each for _, each in found), inputs.agents(args))
    yield score_verdicts(verdicts, with_habits=with_habits)
