"""`culpable freeze`: writes runs as regression cases."""

import argparse
import contextlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from culpable._cli import flags
from culpable._cli.application import load_specs
from culpable._cli.filters import single_run
from culpable._cli.reading import RunReader, without_files
from culpable._model import Verdict
from culpable._model.errors import InputError
from culpable._model.text import counted, one_line, quoted
from culpable._model.verdict import run_in
from culpable._monitor.monitor import Monitor
from culpable.testing._case import SUFFIX, Case, GrowingCase, cannot_run, case_of, load, write


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Runs of one pipeline with the same fingerprint share a case, which keeps five distinct "
        "inputs and any run named with --run. Freezing again counts only new runs, and keeps your "
        "edits. To run the cases with pytest, define the fixture culpable_pipeline in a "
        "conftest.py, and if need be culpable_monitor (the judge and outcome check) and "
        "culpable_agents (the specs). A case fails where verify would call its run changed or "
        "unchecked. A renamed agent must list its old name in aliases."
    )
    flags.add_paths(parser)
    parser.add_argument(
        "-o", "--output", default="tests/cases", metavar="FOLDER", help="default: tests/cases"
    )
    parser.add_argument(
        "--run",
        dest="run_id",
        metavar="ID",
        help="just this run, even a good one; a unique part of its id will do",
    )
    parser.add_argument(
        "--expect",
        choices=("pass", "cause"),
        default="pass",
        help="pass: this input must now pass (the default); "
        "cause: this saved run must still yield this cause",
    )
    flags.add_agents(parser)


def run(args: argparse.Namespace, reader: RunReader) -> int:
    folder = Path(args.output)
    known = _cases_in(folder)
    cases: dict[Path, GrowingCase] = {}
    for verdict in _chosen(args, reader):
        case = case_of(verdict, args.expect)
        # Files can be renamed and copied, so several may hold this cause.
        path, *copies = known.get(case.name) or [folder / f"{case.name}{SUFFIX}"]
        if path not in cases:
            # A case that is there already may have been edited, so it only gains runs.
            elsewhere = (run_id for copy in copies for run_id in load(copy).seen_in)
            cases[path] = GrowingCase(load(path) if path.exists() else case, elsewhere)
        cases[path].add(case.run, must_be_kept=bool(args.run_id))
    if not cases:
        wanted = "has a cause" if args.expect == "cause" else "went wrong"
        print(f"Nothing to freeze: no run {wanted}. To freeze another, name it with --run.")
        return 0
    grown = {path: case.grown() for path, case in cases.items()}
    for path, case in sorted(grown.items(), key=lambda item: -item[1].weight):
        _save(case, path)
    return 0


def _save(case: Case, path: Path) -> None:
    done = "kept" if path.exists() else "wrote"
    write(case, path)
    held = f"{counted(len(case.inputs), 'input')} of {counted(case.weight, 'run')}"
    print(one_line(f"{done} {path} ({held})"))
    print(one_line(f"  {case.cause or case.symptom or 'a good run'}"))
    if case.expect != "pass" or case.cause is None or case.cause.step is None:
        return
    blamed = case.run.steps[case.cause.step]
    if cannot_run(blamed):
        way_out = "use --expect cause"
        if not blamed.effects:
            way_out += " or, if it only reads, give it effects=False"
        print(f"  A case never runs this step, and so cannot pass: {way_out}.")


def _cases_in(folder: Path) -> dict[str, list[Path]]:
    """The files in a folder, under the name that each would get today."""
    found = defaultdict(list)
    for path in sorted(folder.glob(f"*{SUFFIX}")):
        with contextlib.suppress(InputError):  # It is reported if it stands in the way.
            found[load(path).name].append(path)
    return found


def _chosen(args: argparse.Namespace, reader: RunReader) -> Iterator[Verdict]:
    agents, monitor = load_specs(args), Monitor(judge="")
    found = reader.read(args.paths)
    if args.run_id:
        found = single_run(found, args.run_id)
        if not found:
            raise InputError(f"no run has {quoted(args.run_id)} in its id")
    for verdict in without_files(found):
        if not isinstance(verdict, Verdict) or agents:
            verdict = monitor.diagnose(run_in(verdict), agents)
        if verdict.cause or (args.expect == "pass" and (verdict.symptom or args.run_id)):
            yield verdict
        elif args.run_id:
            raise InputError(
                f"run {verdict.run.id} is {verdict.status}, so it has no cause to expect"
            )
