"""`culpable score`: what to fix next, and a gate on scores and drift."""

import argparse
import json
import sys
from collections.abc import Iterator
from typing import NamedTuple

from culpable._cli import inputs, scheduler
from culpable._cli.filters import add_where, has_values
from culpable._cli.gates import Gates, add_gates
from culpable._cli.scorecards import add_baseline, baseline_of, saved_and_rest
from culpable._io.present.terminal.console import Terminal
from culpable._io.present.terminal.scorecard import groups_view, scorecard_view
from culpable._model import Verdict
from culpable._model.errors import InputError
from culpable._model.run import names_in_label
from culpable._model.text import shortened, unknown_name
from culpable._model.verdict import run_in
from culpable._scores import Scorecard, score_verdicts, verdicts_of
from culpable._scores.groups import Groups
from culpable._scores.prompt_changes import PromptHistory
from culpable._scores.scorecard import scores_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "PATH can also be a saved scorecard. With --agents, every run is diagnosed again. --where "
        "does not apply to the baseline. A gate applies to every row, however few runs it has, and "
        "fails if nothing that it covers passed a check. --baseline also fails if it shares no "
        "agent with the runs. A judged cause is said to begin with a new prompt if the old one "
        "went out of use and the cause is now at least five times as common."
    )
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
    add_gates(parser)


def run(args: argparse.Namespace, reader: inputs.RunReader) -> int:
    baseline = baseline_of(args, reader, with_habits=False)
    card, groups, prompts = _counted_in(args, reader)
    changes = {}
    for cause in card.causes:
        change = prompts.change_behind(cause.fingerprint)
        if change:
            changes[cause.fingerprint] = str(change)
    names = {name for node in card.nodes for name in names_in_label(node.agent)}
    inputs.warn_of_unused(inputs.agents(args) or {}, names)
    gates = Gates(args, card, baseline)
    if args.json:
        data = card.to_dict()
        data["drift"] = [each.to_dict() for each in gates.drift]
        data["gates_missed"] = gates.missed
        if changes:
            data["prompt_changes"] = changes
        if args.by:
            data["by"] = {"key": args.by, "groups": [each.to_dict() for each in groups.scores()]}
        print(json.dumps(data))
        gates.warn()
    else:
        terminal = Terminal(sys.stdout, wrap=False)
        terminal.print(scorecard_view(scores_of(card), gates.drift, changes))
        if args.by:
            terminal.print(["", *groups_view(args.by, groups.scores())])
        for line in gates.closing():
            print(line)
    return 1 if gates.missed else 0


class _Counted(NamedTuple):
    """All that the command counts in its one reading of the runs."""

    card: Scorecard
    groups: Groups
    prompts: PromptHistory


def _counted_in(args: argparse.Namespace, reader: inputs.RunReader) -> _Counted:
    card, options = saved_and_rest(args, reader)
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
    yield _Counted(score_verdicts(verdicts(), with_habits=args.json), groups, prompts)
