"""`culpable diagnose`: a verdict on each run, and what to try next where there is none."""

import argparse
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator

from culpable._baseline import Baseline
from culpable._cli import inputs, scheduler
from culpable._cli.score import add_baseline, baseline_of
from culpable._model import Run, Signal, Verdict
from culpable._model.run import names_of_step
from culpable._model.verdict import run_in, summarize
from culpable._monitor.monitor import Monitor, leave_unmatched
from culpable._store.folder import Store
from culpable._text import counted, shortened


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_paths(parser)
    parser.add_argument(
        "--failed", action="store_true", help="the runs are known to be bad: look for the cause"
    )
    parser.add_argument(
        "--judge",
        metavar="SPEC",
        help="the model that reads the runs: openai:MODEL, local or local:MODEL "
        "(default: $CULPABLE_JUDGE, else code alone)",
    )
    inputs.add_agents(parser)
    add_baseline(parser, "learn what is normal from")
    parser.add_argument(
        "--record", metavar="FOLDER", help="keep the verdicts in a run store, for other commands"
    )
    scheduler.add_scheduler(parser)
    parser.add_argument("--json", action="store_true", help="print one verdict a line, as JSON")


def run(args: argparse.Namespace, reader: inputs.RunReader) -> int:
    args.judge = args.judge or os.environ.get("CULPABLE_JUDGE")  # A worker may not have it set.
    store = Store(args.record) if args.record else None
    args.learnt = baseline_of(args, reader)
    diagnosed = scheduler.results(args, reader, _diagnosed)
    specs = inputs.agents(args)
    names_files = len(args.paths) > 1 or os.path.isdir(args.paths[0])
    statuses: Counter[str] = Counter()
    seen: set[str] = set()
    told: set[str] = set()
    for file, verdict in diagnosed:
        recorded = verdict.run
        for reason in {gap.reason for gap in verdict.gaps if gap.name == "baseline"} - told:
            print(f"culpable: warning: --baseline: {reason}", file=sys.stderr)
            told.add(reason)
        if store:
            store.write(verdict, revised=True)
        seen.update(recorded.agents, *map(names_of_step, recorded.steps))
        if args.json:
            print(json.dumps(verdict.to_dict()), flush=True)
        else:
            gap = "\n" if statuses else ""
            print(gap + _described(verdict, file if names_files else None), flush=True)
        statuses[verdict.status] += 1
    inputs.warn_of_unused(specs or {}, seen)
    if not args.json and (closing := list(_closing(statuses, args))):
        print("", *closing, sep="\n")
    return 0


def _diagnosed(args: argparse.Namespace, found: scheduler.Found) -> Iterator[tuple[str, Verdict]]:
    specs = inputs.agents(args)
    monitor = Monitor(judge=args.judge or "", baseline=args.learnt and Baseline(args.learnt))
    leave_unmatched(monitor, specs or {})  # The command reports them, for all the runs together.
    signals = [Signal(kind="failed")] if args.failed else []
    for file, each in found:
        recorded = run_in(each)
        yield file, monitor.diagnose(recorded, agents=specs, signals=signals)


def _described(verdict: Verdict, file: str | None) -> str:
    return str(summarize(verdict).with_facts(file=file, read=_contents(verdict.run)))


def _contents(run: Run) -> str:
    """A line that counts a run's steps, calls and tokens, so that a bad export shows at once."""
    agents = list(dict.fromkeys(step.label for step in run.steps if step.kind == "agent"))
    named = ", ".join(shortened(name, 40) for name in agents[:5]) + ", ..." * (len(agents) > 5)
    kinds = Counter(step.kind for step in run.steps)
    counts = {
        "model call": kinds["model"],
        "tool call": kinds["tool"],
        "token": sum((step.tokens_in or 0) + (step.tokens_out or 0) for step in run.steps),
    }
    parts = [counted(len(run.steps), "step") + (f" ({named})" if named else "")]
    return ", ".join(parts + [counted(n, what) for what, n in counts.items() if n])


def _closing(statuses: Counter[str], args: argparse.Namespace) -> Iterator[str]:
    if statuses.total() > 1:
        tally = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
        yield f"{counted(statuses.total(), 'run')}: {tally}"
    if statuses["unchecked"] and not args.failed:
        yield "A trace seldom says that its answer was wrong. If it was, add --failed."
    if statuses["unexplained"] and not args.judge:
        yield (
            "Code alone found no cause; suspects only say where to look. "
            "To have a model read the run, add --judge openai:MODEL or --judge local."
        )
