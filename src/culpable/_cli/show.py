"""`culpable show`: list runs, or draw one."""

import argparse
import json
import re
import sys
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import get_args

from culpable._cli import inputs
from culpable._graph.prebuilt_agents import Workers
from culpable._model import Run, Verdict
from culpable._model.errors import InputError
from culpable._model.run import goes_by, names_of_step
from culpable._model.verdict import Status, run_in
from culpable._present.mermaid import mermaid
from culpable._present.terminal.console import Terminal
from culpable._present.terminal.listing import entry_of, listing
from culpable._present.terminal.run import history_view, run_view, step_view
from culpable._scores import verdicts_of
from culpable._text import either, one_line, quoted, shortened, unknown_name

_AGO = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_paths(parser)
    add = parser.add_argument_group("which runs").add_argument
    add("--run", dest="id", metavar="ID", help="draw this run; a unique part of its id will do")
    add("--status", action="extend", type=_statuses, help="with one of these, by commas")
    add("--agent", action="append", metavar="NAME", help="in which this agent ran")
    add("--cause", metavar="NAME", help="whose cause is this agent, or a handoff from it")
    add("--thread", metavar="ID", help="the turns of this thread")
    add("--tag", action="append", help="with this tag")
    add("--since", type=_time, metavar="TIME", help="such as 2h, 7d or 2026-03-01T09:00 (UTC)")
    add("--until", type=_time, metavar="TIME", help="started before this time")
    add = parser.add_argument_group("what to print").add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="one run a line, as JSON")
    add("--step", type=int, metavar="N", help="one step's checks and whole payloads")
    add("--history", action="store_true", help="every verdict that one run has had")
    add("--mermaid", action="store_true", help="one run's graph, as a Mermaid flowchart")


def run(args: argparse.Namespace, reader: inputs.RunReader) -> int:
    terminal = Terminal(sys.stdout)
    run_filter = _RunFilter(args)
    found = run_filter.among(reader.read(args.paths, history=args.history))
    if args.id is not None or args.history or args.mermaid or args.step is not None:
        _print_one(_single_run(found, run_filter, args), args, terminal)
    elif args.json:
        for each in found:
            print(json.dumps(run_in(each).to_dict()))
    else:
        entries = [entry_of(latest := _verdict_on(each)) for each in found]
        if entries:
            is_alone = run_filter.read == 1
            terminal.print(run_view(latest, terminal) if is_alone else listing(entries, terminal))
    if not run_filter.chosen:
        print(f"culpable: {run_filter.why_none()}", file=sys.stderr)
    return 0


def _verdict_on(found: Run | Verdict) -> Verdict:
    """The stored verdict, or else what code alone can tell: looking at runs asks no judge."""
    return next(verdicts_of([found]))


class _RunFilter:
    """Applies the filters, and remembers enough to say why nothing matched."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._agents: set[str] = set()
        self._tags: set[str] = set()
        self._untimed = self.read = self.chosen = 0

    def among(self, found: Iterable[Run | Verdict]) -> Iterator[Run | Verdict]:
        args = self._args
        for each in found:
            self.read += 1
            if not self._suits(run_in(each)):
                continue
            if args.status or args.cause is not None:
                each = _verdict_on(each)
                if args.status and each.status not in args.status:
                    continue
                if args.cause is not None and args.cause not in _names_of_cause(each):
                    continue
            self.chosen += 1
            yield each

    def _suits(self, run: Run) -> bool:
        args = self._args
        agents = {name for step in run.steps for name in names_of_step(step)}
        self._agents |= agents
        self._tags.update(run.tags if args.tag else ())
        if args.since is not None or args.until is not None:
            if run.started_at is None:
                self._untimed += 1
                return False
            if args.since is not None and run.started_at < args.since:
                return False
            if args.until is not None and run.started_at >= args.until:
                return False
        has_all = agents.issuperset(args.agent or ()) and set(run.tags).issuperset(args.tag or ())
        return has_all and goes_by(run, args.id or "") and args.thread in (None, run.thread)

    def why_none(self) -> str:
        args = self._args
        agents = [*(args.agent or ()), *([args.cause] if args.cause not in (None, "input") else [])]
        for what, names, known in (("agent", agents, self._agents), ("tag", args.tag, self._tags)):
            for name in names or ():
                if name not in known:
                    return shortened(unknown_name(what, name, known, "in these runs"), 400)
        id_part = "" if args.id is None else f" and has {quoted(args.id)} in its id"
        id_part += "" if args.thread is None else f" on the thread {quoted(args.thread)}"
        untimed = f"; {self._untimed:,} have no start time" if self._untimed else ""
        return f"no run of the {self.read:,} read matches{id_part}{untimed}"


def _names_of_cause(verdict: Verdict) -> tuple[str, ...]:
    if verdict.cause is None:
        return ()
    if verdict.cause.step is None:
        return ("input",)
    index, steps = verdict.cause.step, verdict.run.steps
    step, worker = steps[index], steps[Workers(verdict.run).plumbing.get(index, index)]
    return *names_of_step(step), *names_of_step(worker)


def _single_run(
    found: Iterable[Run | Verdict], run_filter: _RunFilter, args: argparse.Namespace
) -> list[Run | Verdict]:
    """The verdicts on the one run that is meant. A whole id beats ids that only contain it."""
    ids: dict[str, None] = {}
    kept: dict[str, list[Run | Verdict]] = {}
    for each in found:
        ids[run_id := run_in(each).id] = None
        if len(ids) == 1 or run_id == args.id:
            kept.setdefault(run_id, []).append(each)
    if not ids:
        raise InputError(run_filter.why_none())
    if args.id in kept or len(ids) == 1:
        return kept[args.id if args.id in kept else next(iter(ids))]
    some = ", ".join(shortened(each, 60) for each in list(ids)[:3]) + ", ..." * (len(ids) > 3)
    advice = "name one with --run ID" if args.id is None else "give more of the id"
    raise InputError(one_line(f"{len(ids):,} runs match ({some}): {advice}"))


def _print_one(found: list[Run | Verdict], args: argparse.Namespace, terminal: Terminal) -> None:
    recorded = run_in(found[-1])
    if args.json:
        print(json.dumps(recorded.to_dict()))
    elif args.mermaid:
        print(mermaid(recorded), end="")
    elif args.history:
        terminal.print(history_view(list(map(_verdict_on, found))))
    elif args.step is None:
        terminal.print(run_view(_verdict_on(found[-1]), terminal))
    elif 0 <= args.step < len(recorded.steps):
        terminal.print(step_view(_verdict_on(found[-1]), args.step, terminal))
    else:
        has = f"steps 0 to {len(recorded.steps) - 1}" if recorded.steps else "no steps"
        raise InputError(f"--step {args.step}: this run has {has}")


def _statuses(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in get_args(Status):
            raise argparse.ArgumentTypeError(f"{quoted(name)} is not {either(get_args(Status))}")
    return names


def _time(text: str) -> float:
    if ago := _AGO.fullmatch(text.strip()):
        return time.time() - float(ago[1]) * _SECONDS[ago[2]]
    try:
        when = datetime.fromisoformat(text.strip().removesuffix(" UTC"))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{quoted(text)} is no time: write 30m, 2h, 7d, 2026-03-01 or 2026-03-01T09:00+01:00"
        ) from None
    return (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()
