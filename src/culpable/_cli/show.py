"""`culpable show`: list runs, or draw one."""

import argparse
import json
import sys
from collections.abc import Iterable

from culpable._cli import flags
from culpable._cli.filters import RunFilter, add_filters, single_run
from culpable._cli.reading import Found, RunReader, path_to_print, without_files
from culpable._io.present.markdown import PromptDiff, option, write_up
from culpable._io.present.mermaid import mermaid
from culpable._io.present.occurrences import Occurrences, started_at
from culpable._io.present.terminal.console import Terminal
from culpable._io.present.terminal.progress import tell
from culpable._io.present.terminal.runs import entry_of, history_view, listing, run_view, step_view
from culpable._model import Run, Verdict
from culpable._model.errors import InputError
from culpable._model.verdict import key_of, run_in
from culpable._scores import verdict_on
from culpable._scores.prompt_changes import PromptHistory


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Several runs are listed, oldest first. One run is drawn as a tree, where > marks the "
        "field at fault. Long values and runs of over 200 steps are folded. A run with no stored "
        "verdict is diagnosed by code alone. If nothing matches, the exit status is still 0. "
        "COLUMNS sets the width, and NO_COLOR turns colour off."
    )
    flags.add_paths(parser)
    add_filters(parser, "draw this run")
    add = parser.add_argument_group("what to print").add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="one run a line, as JSON")
    add("--step", type=int, metavar="N", help="one step's checks and whole payloads")
    add("--history", action="store_true", help="every verdict that one run has had")
    add("--mermaid", action="store_true", help="one run's graph, as a Mermaid flowchart")
    add(
        "--markdown",
        action="store_true",
        help="one run or one fingerprint, written up for whoever will fix it",
    )


def run(args: argparse.Namespace, reader: RunReader) -> int:
    if args.markdown:
        print(_markdown(args, reader), end="")
        return 0
    terminal = Terminal(sys.stdout)
    run_filter = RunFilter(args)
    found = run_filter.among(reader.read(args.paths, history=args.history))
    if args.id is not None or args.history or args.mermaid or args.step is not None:
        _print_one(_single_run(found, run_filter, args), args, terminal)
    elif args.json:
        for _, each in found:
            print(json.dumps(run_in(each).to_dict()))
    else:
        _print_all(_verdicts_on(found), run_filter, terminal)
    if not run_filter.chosen:
        tell(run_filter.why_none())
    return 0


def _verdicts_on(found: Found) -> Iterable[Verdict]:
    return map(verdict_on, without_files(found))


def _print_all(verdicts: Iterable[Verdict], run_filter: RunFilter, terminal: Terminal) -> None:
    """List the runs, or draw the only one that there is."""
    entries = []
    for verdict in verdicts:
        entries.append(entry_of(verdict))
    if not entries:
        return
    if run_filter.read == 1:
        terminal.print(run_view(verdict, terminal))
    else:
        sys.stdout.writelines(f"{line}\n" for line in listing(entries, terminal))


def _markdown(args: argparse.Namespace, reader: RunReader) -> str:
    """The write-up. The runs are read twice: for the one to show, and to count its cause."""
    reader.keep_pipes(args.paths)
    run_filter = RunFilter(args)
    chosen = run_filter.among(reader.read(args.paths))
    if args.id is None:
        subject = _latest_of_one_cause(_verdicts_on(chosen), run_filter)
    else:
        subject = verdict_on(_single_run(chosen, run_filter, args)[-1])

    # These flags pick out failures, and the good runs beside them are to be counted too.
    unset = dict.fromkeys(("id", "status", "cause", "fingerprint", "text"))
    around = RunFilter(flags.changed(args, **unset))
    occurrences, prompts = Occurrences(subject), PromptHistory()
    for verdict in _verdicts_on(around.among(reader.read_again(args.paths))):
        if verdict.run.name == subject.run.name or verdict.fingerprint == subject.fingerprint:
            occurrences.add(verdict)
            prompts.add(verdict)
    change = prompts.change_behind(subject.fingerprint or "")
    diff = change and PromptDiff(str(change), change.before.text, change.after.text)
    where = list(map(path_to_print, args.paths))
    for key, value in args.where:
        where += option("--where", f"{key}={value}")
    return write_up(occurrences, diff, where)


def _latest_of_one_cause(verdicts: Iterable[Verdict], run_filter: RunFilter) -> Verdict:
    """The latest failed run, if all that failed have one cause. Of a single run, that run."""
    latest: dict[str | None, Verdict] = {}
    for verdict in verdicts:
        known = latest.get(verdict.fingerprint, verdict)
        latest[verdict.fingerprint] = max(verdict, known, key=started_at)
    if not latest:
        raise InputError(run_filter.why_none())
    if run_filter.chosen == 1:
        return latest.popitem()[1]
    causes = [fingerprint for fingerprint in latest if fingerprint]
    if not causes:
        raise InputError(f"none of the {run_filter.chosen:,} runs failed: name one with --run ID")
    if len(causes) > 1:
        some = "; ".join(f"{each} ({key_of(latest[each])})" for each in causes[:5])
        raise InputError(f"these runs have {len(causes):,} causes: give a --fingerprint, as {some}")
    return latest[causes[0]]


def _single_run(
    found: Found, run_filter: RunFilter, args: argparse.Namespace
) -> list[Run | Verdict]:
    """The verdicts on the one run that is meant."""
    records = single_run(found, args.id)
    if not records:
        raise InputError(run_filter.why_none())
    return list(without_files(records))


def _print_one(found: list[Run | Verdict], args: argparse.Namespace, terminal: Terminal) -> None:
    recorded = run_in(found[-1])
    if args.json:
        print(json.dumps(recorded.to_dict()))
    elif args.mermaid:
        print(mermaid(recorded), end="")
    elif args.history:
        terminal.print(history_view(list(map(verdict_on, found))))
    elif args.step is None:
        terminal.print(run_view(verdict_on(found[-1]), terminal))
    elif 0 <= args.step < len(recorded.steps):
        terminal.print(step_view(verdict_on(found[-1]), args.step, terminal))
    else:
        has = f"steps 0 to {len(recorded.steps) - 1}" if recorded.steps else "no steps"
        raise InputError(f"--step {args.step}: this run has {has}")
