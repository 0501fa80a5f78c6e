"""`culpable diagnose`: a verdict on each run, and what to try next where there is none."""

import argparse
import functools
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from culpable._cli import inputs, numbers, scheduler
from culpable._cli.filters import RunFilter, add_filters
from culpable._cli.scorecards import add_baseline, baseline_of
from culpable._cli.sweep import Sweep
from culpable._contracts.spec import Spec
from culpable._io.present.units import first_few
from culpable._io.store.folder import Store
from culpable._model import Run, Signal, Verdict
from culpable._model.errors import InputError
from culpable._model.fingerprints import fingerprint_of
from culpable._model.run import names_of_step
from culpable._model.sections import summarize
from culpable._model.text import counted, shortened
from culpable._model.values.paths import digest
from culpable._model.verdict import key_of, run_in
from culpable._monitor.monitor import Monitor, leave_unmatched
from culpable._scores import learn_baseline

_CAUSES_SHOWN = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A bad line or document is skipped with a warning. The exit status is 2 if nothing could "
        "be read, or if a file that you named gave nothing. With --scheduler, the files of a "
        "worker that dies are done again, so a judge may be paid twice for them."
    )
    inputs.add_paths(parser)
    parser.add_argument(
        "--failed", action="store_true", help="the runs are known to be bad: look for the cause"
    )
    inputs.add_agents(parser)
    add_baseline(parser, "learn what is normal from")
    parser.add_argument(
        "--record", metavar="FOLDER", help="keep the verdicts in a run store, for other commands"
    )
    scheduler.add_scheduler(parser)
    parser.add_argument("--json", action="store_true", help="print one verdict a line, as JSON")
    add_filters(parser, "only this run")

    add = parser.add_argument_group("the judge").add_argument
    add(
        "--judge", metavar="SPEC", help=f"{inputs.JUDGE_HELP} (default: $CULPABLE_JUDGE, else none)"
    )
    add(
        "--review",
        action=argparse.BooleanOptionalAction,
        help="whether it also reads runs that are not known to be bad (default: unless local)",
    )
    add(
        "--sample",
        type=numbers.share,
        metavar="SHARE",
        help="only this share of the runs, such as 0.1",
    )
    add(
        "--token-budget",
        type=numbers.count,
        metavar="N",
        help="send it no more than about N tokens",
    )
    add("--concurrency", type=numbers.count, metavar="N", help="how many runs it reads at once (8)")


def run(args: argparse.Namespace, reader: inputs.RunReader) -> int:
    args.judge = args.judge or os.environ.get("CULPABLE_JUDGE")  # A worker may not have it set.
    if args.review and not args.judge:
        raise InputError("--review needs a judge: add --judge openai:MODEL")
    if args.token_budget and args.scheduler:
        raise InputError("--token-budget cannot be kept across a cluster: use --sample there")
    args.learnt = baseline_of(args, reader, with_habits=True)
    specs = inputs.agents(args)
    if args.judge and not args.scheduler:
        diagnosed = _swept(args, reader, specs)
    else:
        diagnosed = _recorded(scheduler.results(args, reader, _diagnosed), args.record)

    names_files = len(args.paths) > 1 or os.path.isdir(args.paths[0])
    statuses: Counter[str] = Counter()
    causes: Counter[tuple[str, str]] = Counter()
    seen: set[str] = set()
    told: set[str] = set()
    for file, verdict in diagnosed:
        for reason in {gap.reason for gap in verdict.gaps if gap.name == "baseline"} - told:
            print(f"culpable: warning: --baseline: {reason}", file=sys.stderr)
            told.add(reason)
        seen.update(verdict.run.agents, *map(names_of_step, verdict.run.steps))
        if args.json:
            print(json.dumps(verdict.to_dict()), flush=True)
        else:
            gap = "\n" if statuses else ""
            print(gap + _described(verdict, file if names_files else None), flush=True)
        statuses[verdict.status] += 1
        if verdict.cause:
            key = key_of(verdict)
            causes[fingerprint_of(key), str(key)] += 1
    inputs.warn_of_unused(specs or {}, seen)
    closing = list(_closing(statuses, causes, args))
    if closing and not args.json:
        print("", *closing, sep="\n")
    return 0


def _swept(
    args: argparse.Namespace, reader: inputs.RunReader, specs: dict[str, Spec] | None
) -> Iterator[tuple[str, Verdict]]:
    """Return the verdicts of a judge in this process, which is told the cost before it starts."""
    monitor_with = functools.partial(_monitor, args, specs)
    sweep = Sweep(
        args, inputs.judge(args.judge), monitor_with, functools.partial(_one, args, specs)
    )
    reader.keep_pipes(args.paths)
    sweep.plan(_chosen(args, reader.with_files(args.paths)))
    return sweep.verdicts(reader.with_files_again(args.paths))


def _diagnosed(args: argparse.Namespace, found: scheduler.Found) -> Iterator[tuple[str, Verdict]]:
    specs = inputs.agents(args)
    monitor = _monitor(args, specs, judge=inputs.judge(args.judge) if args.judge else "")
    for file, each in _chosen(args, found):
        yield file, _one(args, specs, monitor, run_in(each), False)


def _recorded(
    diagnosed: Iterator[tuple[str, Verdict]], folder: str | None
) -> Iterator[tuple[str, Verdict]]:
    store = Store(folder) if folder else None
    for file, verdict in diagnosed:
        if store:
            store.write(verdict, revised=True)
        yield file, verdict


def _monitor(args: argparse.Namespace, specs: dict[str, Spec] | None, **options: Any) -> Monitor:
    baseline = args.learnt and learn_baseline(args.learnt)
    monitor = Monitor(review=args.review, baseline=baseline, **options)
    leave_unmatched(monitor, specs or {})  # The command reports them, for all the runs together.
    return monitor


def _one(
    args: argparse.Namespace,
    specs: dict[str, Spec] | None,
    monitor: Monitor,
    run: Run,
    record: bool,
) -> Verdict:
    signals = [Signal(kind="failed")] if args.failed else []
    return monitor.diagnose(run, agents=specs, signals=signals, record=record)


def _chosen(args: argparse.Namespace, found: scheduler.Found) -> scheduler.Found:
    """Yield the runs that pass the filters and fall in the sample."""
    choice = RunFilter(args)
    for file, each in found:
        if any(choice.among([each])) and _is_in_sample(run_in(each), args.sample):
            yield file, each
    if choice.read and not choice.chosen and not args.scheduler:
        raise InputError(choice.why_none())


def _is_in_sample(run: Run, share: float | None) -> bool:
    """The sample goes by the run's id, so that a second sweep takes the same runs."""
    return share is None or int(digest(run.id)[:8], 16) < share * 16**8


def _described(verdict: Verdict, file: str | None) -> str:
    return str(summarize(verdict).with_facts(file=file, read=_contents(verdict.run)))


def _contents(run: Run) -> str:
    """A line that counts a run's steps, calls and tokens, so that a bad export shows at once."""
    agents = list(dict.fromkeys(step.label for step in run.steps if step.kind == "agent"))
    named = first_few([shortened(name, 40) for name in agents], 5)
    kinds = Counter(step.kind for step in run.steps)
    counts = {
        "model call": kinds["model"],
        "tool call": kinds["tool"],
        "token": sum((step.tokens_in or 0) + (step.tokens_out or 0) for step in run.steps),
    }
    parts = [counted(len(run.steps), "step")]
    if named:
        parts[0] += f" ({named})"
    return ", ".join(parts + [counted(n, what) for what, n in counts.items() if n])


def _closing(
    statuses: Counter[str], causes: Counter[tuple[str, str]], args: argparse.Namespace
) -> Iterator[str]:
    if statuses.total() > 1:
        tally = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
        yield f"{counted(statuses.total(), 'run')}: {tally}"
        for (fingerprint, cause), count in causes.most_common(_CAUSES_SHOWN):
            yield f"{count:>6,}  {fingerprint}  {shortened(cause, 300)}"
        if len(causes) > _CAUSES_SHOWN:
            yield f"        and {counted(len(causes) - _CAUSES_SHOWN, 'rarer cause')}"
    if args.judge:
        return
    if statuses["unchecked"] and not args.failed:
        yield (
            "Code sees only faults of form. To have a model read the runs, "
            "add --judge openai:MODEL. If they are known to be bad, add --failed."
        )
    if statuses["unexplained"]:
        yield (
            "Code alone found no cause; suspects only say where to look. "
            "To have a model read the run, add --judge openai:MODEL or --judge local."
        )
