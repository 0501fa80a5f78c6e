"""What a baseline of good runs adds to attribution with no checks, and how often it is wrong.

    python benchmarks/baseline.py [--sizes 30 150 1000] [--keep FILE] [--misses]

The applications, faults and scoring are those of `no_checks.py`. Each build of an application has
its own baseline, drawn from healthy traffic with every decoy in it. The healthy twins of the faults
are the fresh healthy runs. Runs are recorded once and diagnosed under each baseline.
"""

import argparse
import gc
import logging
import pickle
import random
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import attribution
import no_checks
from planted import kit
from planted.jobs import Order
from support_desk import shop
from support_desk.builds import BUILDS

from culpable import Monitor, Run, Signal, Verdict

SECRETLY_BAD = 0.02
THUMBS_DOWN = [Signal(kind="rating", value=0)]


class Recorded(NamedTuple):
    trials: list[tuple[no_checks.Trial, Run, Run]]
    """Each harmful fault, with its run and its healthy twin."""
    traffic: dict[str, list[Run]]
    """Healthy runs, by build."""


def healthy_run(build: str, number: int) -> Run:
    dice = random.Random(seed := f"baseline {build} {number}")
    if build in BUILDS:
        return BUILDS[build](shop.Shop(seed, dice.choice(shop.DECOYS)), Monitor())[1].run
    case = attribution.Case(build, "", "", dice.choice(kit.DECOYS), Order.draw(dice), seed)
    return attribution.play(case, "no checks", True, Monitor()).verdict.run


def record(size: int) -> Recorded:
    trials = []
    for trial in (*no_checks.support_trials(1), *attribution.quote_trials(1)):
        (done, spoilt), (wanted, twin) = (trial.play(Monitor(), each) for each in (False, True))
        if done != wanted:
            trials.append((trial._replace(play=None), spoilt.run, twin.run))
    builds = dict.fromkeys(trial.build for trial, *_ in trials)
    return Recorded(trials, {b: [healthy_run(b, n) for n in range(size)] for b in builds})


def judged(recorded: Recorded, size: int, polluted: bool) -> Iterator[no_checks.Judged]:
    """With `polluted`, some runs of each baseline have a fault that leaves no cause by itself."""
    by_build = defaultdict(list)
    for each in recorded.trials:
        by_build[each[0].build].append(each)
    for build, trials in by_build.items():
        runs = recorded.traffic[build][:size]
        if polluted:
            quiet = [run for _, run, _ in trials if Monitor().diagnose(run).status == "unchecked"]
            bad = random.Random(build).sample(quiet, min(len(quiet), round(SECRETLY_BAD * size)))
            runs = [*bad, *runs[len(bad) :]]
        monitor = Monitor(baseline=runs or None)
        for trial, spoilt, twin in trials:
            yield no_checks.Judged(trial, _verdicts(monitor, spoilt), _verdicts(monitor, twin))


def _verdicts(monitor: Monitor, run: Run) -> dict[str, Verdict]:
    disliked = monitor.diagnose(run, signals=THUMBS_DOWN)
    return {no_checks.ALONE: monitor.diagnose(run), no_checks.DISLIKED: disliked}


def departs(verdict: Verdict) -> bool:
    return any(each.category == "departure" for each in verdict.warnings)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[30, 150, 1000])
    parser.add_argument("--keep", type=Path, help="a file for the recorded runs, to use them again")
    parser.add_argument("--misses", action="store_true", help="list the misses at 150 runs")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    if options.keep and options.keep.exists():
        recorded = Recorded(*pickle.loads(options.keep.read_bytes()))
    else:
        recorded = record(max(options.sizes))
        if options.keep:
            options.keep.write_bytes(pickle.dumps(tuple(recorded)))
    if any(len(runs) < max(options.sizes) for runs in recorded.traffic.values()):
        parser.error(f"{options.keep} has too few runs for these sizes")
    gc.freeze()  # The collector would otherwise walk all the recorded runs again and again.
    print("| baseline | application | faults | right cause | wrong blame ", end="")
    print("| healthy runs with a departure | healthy runs accused after a thumbs-down |")
    print("|---|---|---|---|---|---|---|")
    missed, misses = [], []
    rows = [(size, False) for size in options.sizes] + [(150, True)] * (150 in options.sizes)
    for size, polluted in rows:
        results = list(judged(recorded, size, polluted))
        label = f"{size:,}" + ", 2% secretly bad" * polluted
        for name, group in no_checks.groups_of(results).items():
            right, wrong, accused = no_checks.rates(group, no_checks.DISLIKED)
            warned = sum(departs(each.twin[no_checks.ALONE]) for each in group) / len(group)
            rates = " | ".join(f"{rate:.1%}" for rate in (right, wrong, warned, accused))
            print(f"| {label} | {name} | {len(group)} | {rates} |", flush=True)
            if warned > 0.02 or (size == 150 and (right < 0.85 or wrong > 0.05)):
                missed.append(f"{name} at {label}")
        if options.misses and (size, polluted) == (150, False):
            misses = list(no_checks.misses(results))
    print("", *misses, f"MISSED: {'; '.join(missed)}" if missed else "All targets met.", sep="\n")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
