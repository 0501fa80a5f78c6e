"""`culpable verify`: runs recorded inputs on today's code."""

import argparse
import contextlib
import functools
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from culpable._cli import flags
from culpable._cli.application import load, load_judge, load_specs
from culpable._cli.filters import RunFilter, add_filters
from culpable._cli.reading import RunReader, without_files
from culpable._io.present.terminal.progress import Progress, tell
from culpable._model import Run, Verdict
from culpable._model.errors import InputError
from culpable._model.text import counted, one_line
from culpable._model.verdict import run_in
from culpable._model.verification import FINDINGS, Verification
from culpable._monitor.config import MonitorConfig
from culpable._monitor.monitor import Monitor, monitor_of
from culpable._monitor.verify import Options, rechecker_for, verify
from culpable._monitor.verify.recheck import TIMEOUT
from culpable._monitor.verify.tally import as_sentence, concluded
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
    flags.add_paths(parser)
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
    add("--judge", metavar="SPEC", help=f"{flags.JUDGE_HELP} (default: the monitor's)")
    flags.add_agents(parser)
    add(
        "--replayable",
        action="store_true",
        help="declare that every step which acts on the world is a tool or has effects=True; "
        "nothing runs without this, Monitor(replayable=True) or CULPABLE_REPLAYABLE=1",
    )
    add(
        "--allow-unchecked",
        type=functools.partial(flags.count, least=0),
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
    add("--limit", type=flags.count, metavar="N", help="only the first N of the chosen runs")
    add(
        "--repeats",
        type=flags.count,
        default=1,
        metavar="N",
        help="run each N times; all must pass",
    )
    add("--concurrency", type=flags.count, default=1, metavar="N", help="run N at a time")
    add("--dry-run", action="store_true", help="say how many runs it would make, and make none")
    add(
        "--json",
        action="store_true",
        help="print one object: passed, the six counts, notes, and causes with 20 runs of each",
    )
    add_filters(parser, "just this run")


def run(args: argparse.Namespace, reader: RunReader) -> int:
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

    pipeline = _load_pipeline(args)
    config = _load_monitor(args, pipeline)._config
    repairs = _load_repairs(args)
    if args.replayable:
        config = replace(config, replayable=True)
    if args.judge:
        config = replace(config, judge=load_judge(args.judge))
    options = replace(options, agents=load_specs(args), repairs=repairs)
    rechecker = rechecker_for(config, pipeline, options)
    plan = _plan(total, matching, args, config)
    if args.dry_run:
        _print_plan(plan, total, args)
        if not rechecker.may_run:
            names = (name for each in chosen for name in rechecker.would_run(run_in(each)))
            tell(as_sentence(refusal_to_run(names)))
        return 0
    if rechecker.may_run:
        tell(plan)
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


def _with_no_runs(args: argparse.Namespace, reader: RunReader, why: str) -> int:
    """Say why no run was chosen, and return the exit status."""
    if args.dry_run:
        _print_plan(why, 0, args)
        return 0
    tell(why)
    counts: dict[str, int] = dict.fromkeys(FINDINGS, 0)
    return _print_result(Verification(passed=False, **counts, causes=(), notes=()), args, reader)


def _print_plan(plan: str, total: int, args: argparse.Namespace) -> None:
    if args.json:
        plan = json.dumps({"runs": total, "replays": total * args.repeats})
    print(plan)


def _print_result(found: Verification, args: argparse.Namespace, reader: RunReader) -> int:
    """Print the findings, and return the exit status."""
    found = concluded(found, reader.skipped, args.allow_unchecked)
    print(json.dumps(found.to_dict()) if args.json else found)
    return 0 if found.passed else 1


class _Chosen:
    """The runs that the flags choose, read afresh each time."""

    def __init__(self, args: argparse.Namespace, reader: RunReader, total: int) -> None:
        self._args, self._reader, self._total = args, reader, total

    def __iter__(self) -> Iterator[Run | Verdict]:
        found = self._reader.read_again(self._args.paths)
        return islice(without_files(RunFilter(self._args).among(found)), self._total)


def _load_pipeline(args: argparse.Namespace) -> object:
    pipeline = load(args.pipeline, "--pipeline")
    try:
        target_of(pipeline)
    except TypeError as error:
        raise InputError(f"--pipeline {args.pipeline}: {error}") from None
    return pipeline


def _load_monitor(args: argparse.Namespace, pipeline: object) -> Monitor:
    if not args.monitor:
        return monitor_of(pipeline)
    monitor = load(args.monitor, "--monitor")
    if not isinstance(monitor, Monitor):
        raise InputError(f"--monitor takes a Monitor, not a {type(monitor).__name__}")
    return monitor


def _load_repairs(args: argparse.Namespace) -> list[Repair]:
    if not args.repairs:
        return []
    repairs = load(args.repairs, "--repairs")
    if not isinstance(repairs, list | tuple):
        repairs = [repairs]
    for repair in repairs:
        if not isinstance(repair, Repair):
            wanted = "a Repair or a list of them"
            raise InputError(f"--repairs takes {wanted}, not a {type(repair).__name__}")
    return list(repairs)


def _plan(total: int, matching: int, args: argparse.Namespace, config: MonitorConfig) -> str:
    """Return the sentence that says what is about to run, and what that costs."""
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
