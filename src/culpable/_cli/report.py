"""`culpable report`: one HTML page about many runs."""

import argparse
import os
import shlex
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from culpable._cli import flags
from culpable._cli.application import load_specs
from culpable._cli.reading import Found, RunReader, path_to_print, without_files
from culpable._cli.scorecards import baseline_of, saved_and_rest
from culpable._io.formats.sources import files_in
from culpable._io.present.html.page import Scored, Shortlist, page_of
from culpable._model import Verdict
from culpable._model.errors import InputError
from culpable._model.scores import Drift
from culpable._model.snapshot.private_files import FOLDER_MODE, write_private
from culpable._model.text import counted, one_line
from culpable._model.verdict import run_in
from culpable._scores import Scorecard, score_verdicts, verdicts_of
from culpable._scores.scorecard import scores_of

_DATA = (".json", ".jsonl", ".ndjson", ".gz")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Failures and drift leave the exit status 0. The page needs JavaScript and a browser from "
        "2024 or later. It lists up to 5,000 runs, and draws up to 32 agents and 72 handoffs. "
        "Where it leaves something out, it gives the command that prints it. In its search, a run "
        "must hold every word, and quotes keep a phrase together. The arrow keys move between "
        "steps, and Escape closes a run. The page names the paths that it was built from."
    )
    flags.add_paths(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        default="report.html",
        help="where to write the page; - is standard output (default: %(default)s)",
    )
    flags.add_baseline(parser)
    flags.add_agents(parser)


def run(args: argparse.Namespace, reader: RunReader) -> int:
    files = files_in(args.paths)
    _check_output(args.output, [*files, *(args.baseline or ())])
    specs = load_specs(args)
    baseline = baseline_of(args, reader, with_habits=False)
    # Which runs the page will show is known only once all are scored, so they are read twice.
    reader.keep_pipes(files)
    shortlist = Shortlist()

    def count(_: argparse.Namespace, found: Found) -> Iterator[Scorecard]:
        verdicts = verdicts_of(without_files(found), specs)
        yield score_verdicts(map(shortlist.note, verdicts), with_habits=False)

    def scored(card: Scorecard, paths: list[str]) -> Scored:
        def fetch(ids: Collection[str]) -> Iterator[Verdict]:
            if paths:
                wanted = (run for _, run in reader.read_again(paths) if run_in(run).id in ids)
                yield from verdicts_of(wanted, specs)

        return Scored(scores_of(card), fetch, shlex.join(map(path_to_print, paths)) or None)

    (card,) = reader.results_of(count, args)
    before = None
    drift: Sequence[Drift] = ()
    if baseline:
        _, paths = saved_and_rest(args.baseline, reader)
        before, drift = scored(baseline, paths), card.drift(baseline)
    page = page_of(scored(card, args.paths), shortlist, before, drift).encode()
    if args.output == "-":
        sys.stdout.buffer.write(page)
    else:
        write_private(args.output, page)
        runs = f"{counted(card.runs, 'run')}, {card.overall.failed:,} failed"
        print(f"Wrote {one_line(args.output)} ({len(page) / 1e6:.1f} MB): {runs}")
    return 0


def _check_output(output: str, read: list[str]) -> None:
    """Refuse an output path that is a folder or holds data, before the long read."""
    if output == "-":
        return
    if not output or os.path.isdir(output) or output.endswith(os.sep):
        raise InputError(f"-o {output}: name a file, such as report.html")
    is_read = os.path.realpath(output) in map(os.path.realpath, read)
    if is_read or (os.path.isfile(output) and output.endswith(_DATA)):
        raise InputError(f"-o {output}: the page would overwrite a file of data")
    Path(output).parent.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
