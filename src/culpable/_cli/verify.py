"""`culpable verify`: runs recorded inputs on today's code."""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from culpable._cli import inputs, numbers
from culpable._cli.filters import RunFilter, add_filters
from culpable._io.present.terminal.progress import Progress
from culpable._model import Run, Verdict
from culpable._model.errors import InputError
from culpable._model.text import counted, one_line
from culpable._model.verdict import run_in
from culpable._model.verification import FINDINGS, Verification
from culpable._monitor.config import MonitorConfig
from culpable._monitor.monitor import Monitor, monitor_of
from culpable._monitor.recheck import TIMEOUT
from culpable._monitor.verify import Options, as_sentence, concluded, rechecker_for, verify
from culpable._replay import Repair
from culpable._replay.declaration import refusal_to_run
from culpable._replay.target import target_of
from culpable._runtime.plans import run_sync


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Models are really called, and a judge reads each rerun as it would a live run. Only the "
        "chosen runs are checked for new breaks. By default, the exit status is 0 only if every "
        "run is fixed or still good."
    )
    inputs.add_paths(parser)
    add = parser.add_argument
    add(
        "--pipeline",
        required=True,
        metavar="MODULE:NAME",
        help="the watched graph, or the function that a run calls",
    )
    add(
        "--monitor",
        metavar="MODULE:NAME",
        help="whose outcome check, judge and specs to use (default: the graph's, else Monitor())",
    )
    add("--judge", metavar="SPEC", help=f"{inputs.JUDGE_HELP} (default: the monitor's)")
    inputs.add_agents(parser)
    add(
        "--replayable",
        action="store_true",
        help="declare that every step which acts on the world is a tool or has effects=True; "
        "nothing runs without this, Monitor(replayable=True) or CULPABLE_REPLAYABLE=1",
    )
    add(
        "--allow-unchecked",
        type=numbers.whole,
        default=0,
        metavar="N",
        help="let up to N runs be unchecked, if some other run was checked (default: 0)",
    )
    add(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help=f"the time limit for each run (default: {TIMEOUT:g})",
    )
    add("--repairs", metavar="MODULE:NAME", help="a Repair, or a list of them, to try on every run")
    add("--limit", type=numbers.count, metavar="N", help="only the first N of the chosen runs")
    add(
        "--repeats",
        type=numbers.count,
        default=1,
        metavar="N",
        help="run each N times; all must pass",
    )
    add("--concurrency", type=numbers.count, default=1, metavar="N", help="run N at a time")
    add("--dry-run", action="store_true", help="say how many runs it would make, and make none")
    add(
        "--json",
        action="store_true",
        help="print one object: passed, the six counts, notes, and causes with 20 runs of each",
    )
    add_filters(parser, "just this run")


def run(args: argparse.Namespace, reader: inputs.RunReader) -> int:
    # All that needs none of the application's code comes before it is imported.
    options = Options(
        allow_unchecked=args.allow_unchecked,
        timeout=args.timeout,
        repeats=args.repeats,
        concurrency=args.concurrency,
    )
    reader.keep_pipes(args.paths)
    run_filter = RunFilter(args)
    matching = sum(1 for _ in run_filter.among(reader.read(args.paths)))
    total = min(matching, args.limit or matching)
    if not total:
        return _with_no_runs(args, reader, run_filter.why_none())
    chosen = _Chosen(args, reader, total)

    pipeline, monitor, repairs = _loaded(args)
    config = monitor._config
    if args.replayable:
        config = replace(config, replayable=True)
    if args.judge:
        config = replace(config, judge=inputs.judge(args.judge))
    options = replace(options, agents=inputs.agents(args), repairs=repairs)
    rechecker = rechecker_for(config, pipeline, options)
    plan = _plan(total, matching, args, config)
    if args.dry_run:
        _print_plan(plan, total, args)
        if not rechecker.may_run:
            names = (name for each in chosen for name in rechecker.would_run(run_in(each)))
            print(f"culpable: {as_sentence(refusal_to_run(names))}", file=sys.stderr)
        return 0
    if rechecker.may_run:
        print(f"culpable: {plan}", file=sys.stderr, flush=True)
    # Only the names in repairs and specs need a reading of their own, which an iterator forgoes.
    runs = chosen if repairs or options.agents else iter(chosen)
    # What the application prints must not end up in our JSON.
    with Progress() as progress, contextlib.redirect_stdout(sys.stderr):

        def show(done: int, _total: int | None) -> None:
            progress.show(f"{done:,} of {total:,} runs verified")

        with rechecker.owning_the_process():
            found = run_sync(verify(rechecker, runs, replace(options, on_progress=show)))
    status = _print_result(found, args, reader)
    is_the_command = sys.argv[1:2] == ["verify"]
    if rechecker.has_timed_out and is_the_command:
        # At exit Python waits for the threads of any pool, and one of those may never end.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return status


def _with_no_runs(args: argparse.Namespace, reader: inputs.RunReader, why: str) -> int:
    """Says why no run was chosen, and returns the exit status."""
    if args.dry_run:
        _print_plan(why, 0, args)
        return 0
    print(f"culpable: {why}", file=sys.stderr)
    counts: dict[str, int] = dict.fromkeys(FINDINGS, 0)
    return _print_result(Verification(passed=False, **counts, causes=(), notes=()), args, reader)


def _print_plan(plan: str, total: int, args: argparse.Namespace) -> None:
    print(json.dumps({"runs": total, "replays": total * args.repeats}) if args.json else plan)


def _print_result(found: Verification, args: argparse.Namespace, reader: inputs.RunReader) -> int:
    """Prints the findings, and returns the exit status."""
    found = concluded(found, reader.skipped, args.allow_unchecked)
    print(json.dumps(found.to_dict()) if args.json else found)
    return 0 if found.passed else 1


class _Chosen:
    """The runs that the flags choose, read afresh each time."""

    def __init__(self, args: argparse.Namespace, reader: inputs.RunReader, total: int) -> None:
        self._args, self._reader, self._total = args, reader, total

    def __iter__(self) -> Iterator[Run | Verdict]:
        found = self._reader.read_again(self._args.paths)
        return islice(RunFilter(self._args).among(found), self._total)


def _loaded(args: argparse.Namespace) -> tuple[object, Monitor, list[Repair]]:
    pipeline = inputs.load(args.pipeline, "--pipeline")
    try:
        target_of(pipeline)
    except TypeError as error:
        raise InputError(one_line(f"--pipeline {args.pipeline}: {error}")) from None
    monitor = inputs.load(args.monitor, "--monitor") if args.monitor else monitor_of(pipeline)
    if not isinstance(monitor, Monitor):
        raise _wrong("--monitor", "a Monitor", monitor)
    given = inputs.load(args.repairs, "--repairs") if args.repairs else []
    repairs = list(given) if isinstance(given, list | tuple) else [given]
    for each in repairs:
        if not isinstance(each, Repair):
            raise _wrong("--repairs", "a Repair or a list of them", each)
    return pipeline, monitor, repairs


def _wrong(flag: str, wanted: str, found: Any) -> InputError:
    return InputError(one_line(f"{flag} takes {wanted}, not a {type(found).__name__}"))


def _plan(total: int, matching: int, args: argparse.Namespace, config: MonitorConfig) -> str:
    """Returns the sentence that says what is about to run, and what that costs."""
    chosen = counted(matching, "recorded input")
    if total < matching:
        chosen = f"the first {total:,} of {chosen}"
    if args.repeats > 1:
        chosen += f", {args.repeats} times each"
    cost = "Its models are really called"
    if config.judge is not None:
        cost += ", and the monitor's judge is asked"
    runs = counted(total * args.repeats, "run")
    return one_line(f"{runs} of {args.pipeline} to make: {chosen}. {cost}.")
