"""`culpable verify`: runs recorded inputs on today's code."""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

from culpable._cli import inputs
from culpable._cli.filters import RunFilter, add_filters
from culpable._model import Run, Verdict, evolve
from culpable._model.errors import InputError
from culpable._monitor.monitor import Monitor, monitor_of
from culpable._present.terminal.progress import Progress
from culpable._replay import Repair
from culpable._replay.target import target_of
from culpable._text import counted, one_line


def configure(parser: argparse.ArgumentParser) -> None:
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
    add("--repairs", metavar="MODULE:NAME", help="a Repair, or a list of them, to try on every run")
    add("--limit", type=_count, metavar="N", help="only the first N of the chosen runs")
    add("--repeats", type=_count, default=1, metavar="N", help="run each N times; all must pass")
    add("--concurrency", type=_count, default=1, metavar="N", help="run N at a time")
    add("--dry-run", action="store_true", help="say how many runs it would make, and make none")
    add("--json", action="store_true", help="print one object")
    add_filters(parser, "just this run")


def run(args: argparse.Namespace, reader: inputs.RunReader) -> int:
    pipeline, monitor, repairs = _loaded(args)
    reader.keep_pipes(args.paths)
    run_filter = RunFilter(args)
    matching = sum(1 for _ in run_filter.among(reader.read(args.paths)))
    total = min(matching, args.limit or matching)
    plan = _plan(total, matching, args, monitor) if total else run_filter.why_none()
    if args.dry_run:
        print(json.dumps({"runs": total, "replays": total * args.repeats}) if args.json else plan)
        return 0
    print(f"culpable: {plan}", file=sys.stderr, flush=True)
    chosen = _Chosen(args, reader, total)
    # What the application prints must not end up in our JSON.
    with Progress() as progress, contextlib.redirect_stdout(sys.stderr):
        found = monitor.verify(
            chosen if repairs else iter(chosen),  # Only their names need another reading.
            pipeline,
            repairs=repairs,
            repeats=args.repeats,
            concurrency=args.concurrency,
            on_progress=lambda done, _: progress.show(f"{done:,} of {total:,} runs verified"),
        )
    if reader.skipped:
        note = f"{counted(reader.skipped, 'record')} could not be read, and may have failed."
        unchecked = found.unchecked + reader.skipped
        found = evolve(found, unchecked=unchecked, notes=(*found.notes, note))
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


def _plan(total: int, matching: int, args: argparse.Namespace, monitor: Monitor) -> str:
    of = f"the first {total:,} of " * (total < matching) + counted(matching, "recorded input")
    each = f", {args.repeats} times each" * (args.repeats > 1)
    judged = ", and the monitor's judge is asked" * (monitor._config.judge is not None)
    return one_line(
        f"{counted(total * args.repeats, 'run')} of {args.pipeline} to make: {of}{each}. "
        f"Its models are really called{judged}."
    )


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)
