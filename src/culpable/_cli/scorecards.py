"""The scorecard of what a command is given: runs, saved scorecards, or both."""

import argparse
import functools
from collections.abc import Iterator

from culpable._cli import flags
from culpable._cli.application import load_specs
from culpable._cli.reading import Found, RunReader, without_files
from culpable._io.formats.sources import is_pipe
from culpable._model.errors import InputError
from culpable._scores import Scorecard, score_verdicts, verdicts_of
from culpable._scores.scorecard import saved_in


def baseline_of(
    args: argparse.Namespace, reader: RunReader, *, with_habits: bool
) -> Scorecard | None:
    """Return the scorecard of what `--baseline` names, if given. Drift needs no habits."""
    if not args.baseline:
        return None
    if "-" in args.baseline and "-" in args.paths:
        raise InputError("standard input cannot be both the runs and the baseline")
    reader.keep_pipes(args.baseline)  # For `--baseline <(git show main:scores.json)`.
    options = flags.changed(args, paths=args.baseline)
    if any(map(is_pipe, args.baseline)):
        options.scheduler = None
    try:
        card = scorecard_in(options, reader, with_habits=with_habits)
    except InputError as error:
        raise InputError(f"--baseline: {error}") from None
    if not card.runs:
        raise InputError(f"--baseline: {', '.join(args.baseline)}: no runs in it")
    return card


def scorecard_in(args: argparse.Namespace, reader: RunReader, *, with_habits: bool) -> Scorecard:
    """Return the sum of the saved scorecards and the runs in `args.paths`."""
    card, rest = saved_and_rest(args.paths, reader)
    if not rest:
        return card
    work = functools.partial(_scored, with_habits)
    return sum(reader.results_of(work, flags.changed(args, paths=rest)), card)


def saved_and_rest(paths: list[str], reader: RunReader) -> tuple[Scorecard, list[str]]:
    """Return the sum of the saved scorecards among `paths`, and the other paths."""
    saved = {path: saved_in(reader.source_of(path)) for path in paths}
    rest = [path for path in paths if not saved[path]]
    return sum(filter(None, saved.values()), Scorecard()), rest


def _scored(with_habits: bool, args: argparse.Namespace, found: Found) -> Iterator[Scorecard]:
    verdicts = verdicts_of(without_files(found), load_specs(args))
    yield score_verdicts(verdicts, with_habits=with_habits)
