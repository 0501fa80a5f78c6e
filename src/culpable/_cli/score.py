"""`culpable score`: what to fix next, and gates on scores and drift."""

import argparse
import functools
import json
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from culpable._cli import flags
from culpable._cli.application import load_specs, unknown_in_runs, warn_of_unmatched
from culpable._cli.filters import add_where, has_values
from culpable._cli.reading import Found, RunReader
from culpable._cli.scorecards import baseline_of, saved_and_rest
from culpable._io.present.terminal.console import Terminal
from culpable._io.present.terminal.progress import tell
from culpable._io.present.terminal.scorecard import groups_view, scorecard_view
from culpable._io.present.units import percent
from culpable._model import Verdict
from culpable._model.errors import InputError
from culpable._model.run import names_in_label
from culpable._model.scores import Drift, Score
from culpable._model.text import counted, one_line
from culpable._model.verdict import run_in
from culpable._scores import Scorecard, score_verdicts, verdicts_of
from culpable._scores.groups import Groups
from culpable._scores.prompt_changes import PromptHistory
from culpable._scores.scorecard import scores_of

_MINIMUMS = {
    "score": "the runs as a whole score",
    "node": "any node scores",
    "edge": "any edge's contract or judged quality scores",
    "path": "any path scores",
}
_FEW_RUNS = 100
_MISSES_SHOWN = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "PATH can also be a saved scorecard. With --agents, every run is diagnosed again. --where "
        "does not apply to the baseline. A gate applies to every row, however few runs it has, and "
        "fails if nothing that it covers passed a check. --baseline also fails if it shares no "
        "agent with the runs. A judged cause is said to begin with a new prompt if the old one "
        "went out of use and the cause is now at least five times as common."
    )
    flags.add_paths(parser)
    flags.add_baseline(parser)
    flags.add_agents(parser)
    flags.add_scheduler(parser)
    add_where(parser.add_argument)
    parser.add_argument(
        "--by", metavar="KEY", help="compare the values of this key of the metadata"
    )
    parser.add_argument(
        "--json", action="store_true", help="print the scorecard as JSON, to keep as a baseline"
    )
    gates = parser.add_argument_group("gates", "Exit 1 on a miss. A RATE is 0.95 or 95%.")
    add_gate = functools.partial(gates.add_argument, type=flags.rate, metavar="RATE")
    for name, what in _MINIMUMS.items():
        add_gate(f"--min-{name}", help=f"fail if {what} less")
    add_gate("--max-unchecked", help="fail if more of the runs are unchecked")


def run(args: argparse.Namespace, reader: RunReader) -> int:
    baseline = baseline_of(args, reader, with_habits=False)
    card, groups, prompts = _counts_in(args, reader)
    changes = {}
    for cause in card.causes:
        change = prompts.change_behind(cause.fingerprint)
        if change:
            changes[cause.fingerprint] = str(change)
    names = {name for node in card.nodes for name in names_in_label(node.agent)}
    warn_of_unmatched(load_specs(args), names)

    drift: Sequence[Drift] = ()
    missed = list(_thresholds_missed(args, card))
    if baseline:
        drift = card.drift(baseline)
        missed += _drifted(drift, card, baseline)
    if args.json:
        data = card.to_dict() | {
            "drift": [each.to_dict() for each in drift],
            "gates_missed": missed,
        }
        if changes:
            data["prompt_changes"] = changes
        if args.by:
            data["by"] = {"key": args.by, "groups": [each.to_dict() for each in groups.scores()]}
        print(json.dumps(data))
        for line in missed[:_MISSES_SHOWN]:
            tell(f"failed: {line}")
    else:
        terminal = Terminal(sys.stdout, wrap=False)
        terminal.print(scorecard_view(scores_of(card), drift, changes))
        if args.by:
            terminal.print(["", *groups_view(args.by, groups.scores())])
        if baseline or _minimums(args) or args.max_unchecked is not None:
            print("", *_closing(missed, drift, card, baseline), sep="\n")
    return 1 if missed else 0


class _Counts(NamedTuple):
    """All that the command counts in its one reading of the runs."""

    card: Scorecard
    groups: Groups
    prompts: PromptHistory


def _counts_in(args: argparse.Namespace, reader: RunReader) -> _Counts:
    card, paths = saved_and_rest(args.paths, reader)
    if (args.by or args.where) and paths != args.paths:
        raise InputError("--by and --where need runs: a saved scorecard has no metadata")
    groups, prompts = Groups(args.by or ""), PromptHistory()
    if paths:
        for part in reader.results_of(_count, flags.changed(args, paths=paths)):
            card += part.card
            groups.merge(part.groups)
            prompts.merge(part.prompts)
    if args.where and not card.runs:  # Or a misspelt value would pass every gate.
        wanted = " and ".join(f"{key}={value}" for key, value in args.where)
        raise InputError(f"--where: no run has {wanted} in its metadata")
    if args.by and args.by not in groups.keys_seen:
        raise InputError(unknown_in_runs("metadata key", args.by, groups.keys_seen))
    return _Counts(card, groups, prompts)


def _count(args: argparse.Namespace, found: Found) -> Iterator[_Counts]:
    groups, prompts = Groups(args.by or ""), PromptHistory()
    chosen = (run for _, run in found if has_values(run_in(run), args.where))

    def verdicts() -> Iterator[Verdict]:
        for verdict in verdicts_of(chosen, load_specs(args)):
            prompts.add(verdict)
            if args.by:
                groups.add(verdict)
            yield verdict

    # Only a scorecard that is saved can become a monitor's baseline.
    yield _Counts(score_verdicts(verdicts(), with_habits=args.json), groups, prompts)


def _minimums(args: argparse.Namespace) -> dict[str, float]:
    """Return the rate of each `--min-*` that was given."""
    rates = {name: getattr(args, f"min_{name}") for name in _MINIMUMS}
    return {name: rate for name, rate in rates.items() if rate is not None}


def _thresholds_missed(args: argparse.Namespace, card: Scorecard) -> Iterator[str]:
    for what, least in _minimums(args).items():
        yield from _under(what, least, card)
    most, unchecked = args.max_unchecked, card.overall.unchecked
    if most is not None and card.runs and unchecked / card.runs > most:
        yield (
            f"{percent(unchecked / card.runs)} of runs are unchecked ({unchecked:,} of "
            f"{card.runs:,}), over --max-unchecked {most:g}"
        )


def _scores(what: str, card: Scorecard) -> list[tuple[str, Score]]:
    if what == "node":
        return [(f"node {node.agent}", node.score) for node in card.nodes]
    if what == "path":
        return [(f"path {path.place}", path.score) for path in card.paths]
    if what == "edge":
        contracts = [(f"the contract on {edge.place}", edge.contract) for edge in card.edges]
        return contracts + [(f"judged quality on {edge.place}", edge.judged) for edge in card.edges]
    return [("the whole", card.overall)]


def _under(what: str, least: float, card: Scorecard) -> Iterator[str]:
    scores = _scores(what, card)
    if all(score.rate is None or score.at_most is not None for _, score in scores):
        yield f"--min-{what} cannot be met: no {'run' if what == 'score' else what} passed a check"
    for name, score in scores:
        rate, bound = score.rate, ""
        if score.at_most is not None:
            rate, bound = score.at_most, "at most "
        if rate is not None and rate < least:
            counts = f"{score.passed:,} passed, {score.failed:,} failed"
            yield one_line(
                f"{name} scores {bound}{percent(rate)}, under --min-{what} {least:g} "
                f"({counts}; see {' '.join(score.failed_runs[:1])})"
            )


def _drifted(drift: Sequence[Drift], card: Scorecard, baseline: Scorecard) -> Iterator[str]:
    alarms = sum(each.alarm for each in drift)
    if alarms:
        yield f"drift: {counted(alarms, 'change')} from the baseline"
    # The sum has each agent once, under its latest name.
    shares_an_agent = len((baseline + card).nodes) < len(baseline.nodes) + len(card.nodes)
    if card.nodes and not shares_an_agent:
        yield "drift cannot be told: the baseline has none of these agents"


def _closing(
    missed: list[str], drift: Sequence[Drift], card: Scorecard, baseline: Scorecard | None
) -> Iterator[str]:
    """Yield the lines on the gates, which end a printed scorecard."""
    if baseline and not any(each.alarm for each in drift):
        line = f"No drift from the baseline of {counted(baseline.runs, 'run')}."
        if min(baseline.runs, card.runs) < _FEW_RUNS:
            line += " With so few runs, only a large change would show."
        yield line
    for line in missed[:_MISSES_SHOWN]:
        yield f"FAILED  {line}"
    if len(missed) > _MISSES_SHOWN:
        yield f"        and {len(missed) - _MISSES_SHOWN:,} more"
    if not missed:
        yield "All gates passed."
