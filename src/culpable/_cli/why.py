"""`culpable why`: follows a value back to the step that introduced it."""

import argparse
import json
from collections import defaultdict

from culpable._cli import flags
from culpable._cli.reading import RunReader
from culpable._io.formats import on_its_thread
from culpable._model import Run
from culpable._model.cause import Provenance
from culpable._model.graph.provenance import why
from culpable._model.text import one_line
from culpable._model.verdict import run_in


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_paths(parser)
    parser.add_argument("value", metavar="VALUE", help='a word, a phrase or a number: "90 days"')
    parser.add_argument("--json", action="store_true", help="print one object a line")


def run(args: argparse.Namespace, reader: RunReader) -> int:
    searched = holding = 0
    # Only the turns that hold the value can have introduced it.
    threads: dict[str | None, list[Run]] = defaultdict(list)
    for _, stored in reader.read(args.paths):
        recorded = run_in(stored)
        searched += 1
        provenance = why(on_its_thread(recorded, threads[recorded.thread].copy), args.value)
        if not provenance:
            continue
        holding += 1
        if recorded.thread is not None:
            threads[recorded.thread].append(recorded)
        if args.json:
            print(json.dumps({"run_id": recorded.id} | provenance.to_dict()))
        else:
            print(_described(provenance, recorded))
    if not holding and not args.json:
        print(one_line(f"{args.value!r} appears in none of the runs ({searched:,} searched)"))
    return 0


def _described(provenance: Provenance, run: Run) -> str:
    carriers = [f"{run.steps[index].label} ({index})" for index in provenance.carriers]
    if len(carriers) > 8:
        carriers = [*carriers[:6], "...", carriers[-1]]
    lines = [f"{run.name} (run {run.id})", f"  {provenance}"]
    if carriers:
        lines.append(f"  passed on by {', '.join(carriers)}")
    lines.append("  it is in the result" if provenance.in_result else "  it is not in the result")
    return "\n".join(map(one_line, lines))
