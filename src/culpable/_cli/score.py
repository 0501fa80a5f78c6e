"""`culpable score`: what to fix next, and a gate on scores and drift."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from culpable._cli import gates, inputs, numbers, scheduler
from culpable._cli.filters import add_where, has_values
from culpable._io.formats.sources import is_pipe
from culpable._io.present.terminal.console import Terminal
from culpable._io.present.terminal.scorecard import groups_view, scorecard_view
from culpable._model import Verdict
from culpable._model.errors import InputError
from culpable._model.run import names_in_label
from culpable._model.scores import Drift
from culpable._model.text import counted, one_line, shortened, unknown_name
from culpable._model.verdict import run_in
from culpable._scores import Scorecard, verdicts_of
from culpable._scores.batch import tally_of
from culpable._scores.groups import Groups
from culpable._scores.prompt_changes import PromptHistory
from culpable._scores.saved import saved_in
from culpable._scores.scorecard import scores_of

_GATES = {
    "score": "the runs as a whole score",
    "node": "any node scores",
    "edge": "any edge's contract or judged quality scores",
    "path": "any path scores",
}
_FEW_RUNS = 100
_MISSES_SHOWN = 20


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_paths(parser)
    add_baseline(parser)
    inputs.add_agents(parser)
    scheduler.add_scheduler(parser)
    add_where(parser.add_argument)
    parser.add_argument(
        "--by", metavar="KEY", help="compare the values of this key of the metadata"
    )
    parser.add_argument(
        "--json", action="store_true", help="print the scorecard as JSON, to keep as a baseline"
    )
    group = parser.add_argument_group("gates", "Exit 1 on a miss. A RATE is 0.95 or 95%.")
    for name, what in _GATES.items():
        group.add_argument(
            f"--min-{name}", type=numbers.rate, metavar="RATE", help=f"fail if {what} less"
        )
    group.add_argument(
        "--max-unchecked",
        type=numbers.rate,
        metavar="RATE",
        help="fail if more of the runs are unchecked",
    )


def add_baseline(parser: argparse.ArgumentParser, purpose: str = "find drift from") -> None:
    parser.add_argument(
        "--baseline",
        action="append",
        metavar="PATH",
        help=f"runs, or the output of `score --json`, to {purpose}; may be repeated",
    )


def _names_in(card: Scorecard) -> set[str]:
    return {name for node in card.nodes for name in names_in_label(node.agent)}


def run(args: argparse.Namespace, reader: inputs.RunReader) -> int:
    baseline = baseline_of(args, reader, with_habits=False)
    card, groups, prompts = _counted_in(args, reader)
    changes = {}
    for cause in card.causes:
        if change := prompts.change_behind(cause.fingerprint):
            changes[cause.fingerprint] = str(change)
    inputs.warn_of_unused(inputs.agents(args) or {}, _names_in(card))
    drift = card.drift(baseline) if baseline else ()
    least = {name: rate for name in _GATES if (rate := getattr(args, f"min_{name}")) is not None}
    missed = gates.missed(card, least, args.max_unchecked)
    if alarms := sum(each.alarm for each in drift):
        missed.append(f"drift: {counted(alarms, 'change')} from the baseline")
    if baseline and not _have_an_agent_in_common(baseline, card):
        missed.append("drift cannot be told: the baseline has none of these agents")
    if args.json:
        extras: dict[str, object] = {
            "drift": [each.to_dict() for each in drift],
            "gates_missed": missed,
        }
        if changes:
            extras["prompt_changes"] = changes
        if args.by:
            extras["by"] = {"key": args.by, "groups": [each.to_dict() for each in groups.scores()]}
        print(json.dumps(card.to_dict() | extras))
        for line in missed[:_MISSES_SHOWN]:
            print(f"culpable: failed: {line}", file=sys.stderr)
    else:
        terminal = Terminal(sys.stdout, wrap=False)
        terminal.print(scorecard_view(scores_of(card), drift, changes))
        if args.by:
            terminal.print(["", *groups_view(args.by, groups.scores())])
        gated = bool(least or baseline or args.max_unchecked is not None)
        if gated:
            print("", *_closing(card, baseline, drift, missed), sep="\n")
    return 1 if missed else 0


def _have_an_agent_in_common(baseline: Scorecard, card: Scorecard) -> bool:
    """Whether two scorecards share an agent, under its latest name."""
    return len((baseline + card).nodes) < len(baseline.nodes) + len(card.nodes) or not card.nodes


def _closing(
    card: Scorecard, baseline: Scorecard | None, drift: Sequence[Drift], missed: list[str]
) -> Iterator[str]:
    if baseline and not any(each.alarm for each in drift):
        few = min(baseline.runs, card.runs) < _FEW_RUNS
        caveat = " With so few runs, only a large change would show." * few
        yield f"No drift from the baseline of {counted(baseline.runs, 'run')}.{caveat}"
    yield from (f"FAILED  {line}" for line in missed[:_MISSES_SHOWN])
    if len(missed) > _MISSES_SHOWN:
        yield f"        and {len(missed) - _MISSES_SHOWN:,} more"
    if not missed:
        yield "All gates passed."


def baseline_of(
    args: argparse.Namespace, reader: inputs.RunReader, *, with_habits: bool
) -> Scorecard | None:
    """Returns the scorecard of what `--baseline` names, if given. Drift needs no habits."""
    if not args.baseline:
        return None
    if "-" in args.baseline and "-" in args.paths:
        raise InputError("standard input cannot be both the runs and the baseline")
    reader.keep_pipes(args.baseline)  # For `--baseline <(git show main:scores.json)`.
    only_here = {"scheduler": None} if any(map(is_pipe, args.baseline)) else {}
    try:
        card = scorecard_in(args, reader, paths=args.baseline, with_habits=with_habits, **only_here)
    except InputError as error:
        raise InputError(f"--baseline: {error}") from None
    if not card.runs:
        raise InputError(one_line(f"--baseline: {', '.join(args.baseline)}: no runs in it"))
    return card


def scorecard_in(
    args: argparse.Namespace, reader: inputs.RunReader, **changes: object
) -> Scorecard:
    """Returns the sum of the saved scorecards and the runs in `args.paths`.

    `changes` are laid over `args`, and one of the two must have `with_habits`.
    """
    card, options = _saved_and_rest(argparse.Namespace(**vars(args) | changes), reader)
    if not options.paths:
        return card
    return sum(scheduler.results(options, reader, scored), card)


def _saved_and_rest(
    args: argparse.Namespace, reader: inputs.RunReader
) -> tuple[Scorecard, argparse.Namespace]:
    """The sum of the saved scorecards in `args.paths`, and `args` with only the other paths."""
    saved = {path: saved_in(reader.source_of(path)) for path in args.paths}
    rest = [path for path in args.paths if not saved[path]]
    card = sum(filter(None, saved.values()), Scorecard())
    return card, argparse.Namespace(**vars(args) | {"paths": rest})


class _Counted(NamedTuple):
    """All that the command counts in its one reading of the runs."""

    card: Scorecard
    groups: Groups
    prompts: PromptHistory


def _counted_in(args: argparse.Namespace, reader: inputs.RunReader) -> _Counted:
    card, options = _saved_and_rest(args, reader)
    if (args.by or args.where) and options.paths != args.paths:
        raise InputError("--by and --where need runs: a saved scorecard has no metadata")
    groups, prompts = Groups(args.by or ""), PromptHistory()
    if options.paths:
        for part in scheduler.results(options, reader, _count):
            card += part.card
            groups.merge(part.groups)
            prompts.merge(part.prompts)
    if args.where and not card.runs:  # Or a misspelt value would pass every gate.
        wanted = " and ".join(f"{key}={value}" for key, value in args.where)
        raise InputError(f"--where: no run has {wanted} in its metadata")
    if args.by and args.by not in groups.keys_seen:
        unknown = unknown_name("metadata key", args.by, groups.keys_seen, "in these runs")
        raise InputError(shortened(unknown, 400))
    return _Counted(card, groups, prompts)


def _count(args: argparse.Namespace, found: scheduler.Found) -> Iterator[_Counted]:
    groups, prompts = Groups(args.by or ""), PromptHistory()
    chosen = (each for _, each in found if has_values(run_in(each), args.where))

    def verdicts() -> Iterator[Verdict]:
        for verdict in verdicts_of(chosen, inputs.agents(args)):
            prompts.add(verdict)
            if args.by:
                groups.add(verdict)
            yield verdict

    # Only a scorecard that is saved can become a monitor's baseline.
    yield _Counted(Scorecard(tally_of(verdicts(), with_habits=args.json)), groups, prompts)


def scored(args: argparse.Namespace, found: scheduler.Found) -> Iterator[Scorecard]:
    verdicts = verdicts_of((each for _, each in found), inputs.agents(args))
    yield Scorecard(tally_of(verdicts, with_habits=args.with_habits))
