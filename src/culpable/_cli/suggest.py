"""`culpable suggest`: what good runs have in common, as a module of contracts and checks."""

import argparse
import sys

from culpable._cli import flags
from culpable._cli.reading import RunReader
from culpable._cli.scorecards import scorecard_in
from culpable._model.errors import InputError
from culpable._scores import learn_baseline
from culpable._scores.baseline.rules import FEWEST_RUNS
from culpable._scores.baseline.suggest import module_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "PATH can also be a saved scorecard. Types, fields and labels become contracts. Carried "
        "values, sums, upper limits and lists that are never empty become checks, at most four for "
        "an agent. The only recorded text in the module is the names of agents and fields, and "
        "sets of 2 to 24 short labels under keys that suggest no secret and no person."
    )
    flags.add_paths(parser)
    flags.add_scheduler(parser)


def run(args: argparse.Namespace, reader: RunReader) -> int:
    baseline = learn_baseline(scorecard_in(args, reader, with_habits=True))
    if baseline.shortage:
        raise InputError(baseline.shortage)
    module = module_of(baseline.rules)
    if module is None:
        raise InputError(
            f"nothing to suggest: no agent or tool has a steady input or output in {FEWEST_RUNS} "
            "good runs or more"
        )
    sys.stdout.flush()
    sys.stdout.buffer.write(module.encode())  # Python reads source as UTF-8, whatever the locale.
    return 0
