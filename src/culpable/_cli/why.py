"""`culpable why`: follows a value back to the step that introduced it."""

import argparse
import json
from collections import defaultdict

from culpable._cli import inputs
from culpable._io.formats import on_its_thread
from culpable._model import Run
from culpable._model.graph.provenance import why
from culpable._model.provenance import Provenance
from culpable._model.text import one_line
from culpable._model.verdict import run_in


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_paths(parser)
    parser.add_argument("value", metavar="VALUE", help='a word, a phrase or a number: "90 days"')
    parser.add_argument("--json", action="store_true", help="print one object a line")


def run(args: argparse.Namespace, reader: inputs.RunReader) -> int:
    searched = holding = 0
    # Only the turns that hold the value can have introduced it.
    threads: dict[str | None, list[Run]] = defaultdict(list)
    for each in map(run_in, reader.read(args.paths)):
        searched += 1
        found = why(on_its_thread(each, threads[each.thread].copy), args.value)
        if not found:
            continue
        holding += 1
        if each.thread is not None:
            threads[each.thread].append(each)
        if args.json:
            print(json.dumps({"run_id": each.id} | found.to_dict()))
        else:
            print(_described(found, each))
    if not holding and not args.json:
        print(one_line(f"{args.value!r} appears in none of the runs ({searched:,} searched)"))
    return 0


def _described(found: Provenance, run: Run) -> str:
    way = [f"{run.steps[index].label} ({index})" for index in found.carriers]
    if len(way) > 8:
        way = [*way[:6], "...", way[-1]]
    lines = [f"{run.name} (run {run.id})", f"  {found}"]
    if way:
        lines.append(f"  passed on by {', '.join(way)}")
    lines.append("  it is in the result" if found.in_result else "  it is not in the result")
    return "\n".join(map(one_line, lines))
