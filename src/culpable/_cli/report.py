"""`culpable report`: one HTML page about many runs."""

import argparse
import contextlib
import os
import pickle
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import IO

from culpable._cli import inputs, scheduler
from culpable._cli.score import add_baseline, baseline_of
from culpable._formats import files_in, read_verdicts
from culpable._model import Run, Verdict
from culpable._model.errors import InputError
from culpable._model.verdict import run_in
from culpable._present.html.page import page_of
from culpable._scores import Scorecard, score, verdicts_of
from culpable._scores.scorecard import scores_of
from culpable._text import one_line

_DATA = (".json", ".jsonl", ".ndjson", ".gz")


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_paths(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        default="report.html",
        help="where to write the page; - is standard output (default: %(default)s)",
    )
    add_baseline(parser)
    inputs.add_agents(parser)


def run(args: argparse.Namespace) -> int:
    files = files_in(args.paths)
    _check_output(args.output, [*files, *(args.baseline or ())])
    specs = inputs.agents(args)
    baseline = baseline_of(args)
    with contextlib.ExitStack() as cleanup:
        # Which runs the page will show is known only once all are scored, so they are read twice.
        is_piped = any(map(_is_pipe, files))
        spool = cleanup.enter_context(tempfile.TemporaryFile()) if is_piped else None

        def scored(_: argparse.Namespace, located: scheduler.Found) -> Iterator[Scorecard]:
            found = (each for _, each in located)
            yield score(verdicts_of(_copied(found, spool) if spool else found, specs))

        (card,) = scheduler.results(args, scored)

        def fetch(ids: Collection[str]) -> Iterator[Verdict]:
            again = _read_back(spool) if spool else _read_again(args.paths)
            return verdicts_of((each for each in again if _id_of(each) in ids), specs)

        drift = card.drift(baseline) if baseline else ()
        before = scores_of(baseline) if baseline else None
        page = page_of(scores_of(card), before, drift, fetch).encode()
    if args.output == "-":
        sys.stdout.buffer.write(page)
    else:
        Path(args.output).write_bytes(page)
        runs = f"{card.runs:,} run{'s' * (card.runs != 1)}, {card.overall.failed:,} failed"
        print(f"Wrote {one_line(args.output)} ({len(page) / 1e6:.1f} MB): {runs}")
    return 0


def _check_output(output: str, read: list[str]) -> None:
    """Before the long read, and before `-o runs.jsonl` destroys the runs."""
    if output == "-":
        return
    if not output or os.path.isdir(output) or output.endswith(os.sep):
        raise InputError(one_line(f"-o {output}: name a file, such as report.html"))
    is_read = os.path.realpath(output) in map(os.path.realpath, read)
    if is_read or (os.path.isfile(output) and output.endswith(_DATA)):
        raise InputError(one_line(f"-o {output}: the page would overwrite a file of data"))
    Path(output).parent.mkdir(parents=True, exist_ok=True)


def _is_pipe(path: str) -> bool:
    return path == "-" or (os.path.exists(path) and not os.path.isfile(path))


def _id_of(found: Run | Verdict) -> str:
    return run_in(found).id


def _read_again(paths: list[str]) -> Iterator[Run | Verdict]:
    return read_verdicts(*paths, on_problem=lambda already_told: None)


def _copied(found: Iterable[Run | Verdict], spool: IO[bytes]) -> Iterator[Run | Verdict]:
    for each in found:
        pickle.dump(each, spool)
        yield each


def _read_back(spool: IO[bytes]) -> Iterator[Run | Verdict]:
    end = spool.tell()
    spool.seek(0)
    while spool.tell() < end:
        yield pickle.load(spool)
