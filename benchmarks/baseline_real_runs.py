"""How often departures warn on real models' runs, good and failed.

    python benchmarks/baseline_real_runs.py RUNS.jsonl [--splits N] [--show]

The file is that of `real_runs.py`, with a `task` such as `tau2-airline-7` on each line. In each
domain, the good runs of half the tasks are the baseline for the other half, and the reverse.
The first split takes every other task, and the rest are drawn at random.
"""

import argparse
import json
import logging
import random
import sys
from collections import Counter, defaultdict
from pathlib import Path

from culpable import Monitor, read

LIMIT = 0.05


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--show", action="store_true", help="print each departure")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    lines = options.runs.read_text(encoding="utf-8").splitlines()
    labels = [json.loads(line) for line in lines if line.strip()]
    domains = defaultdict(lambda: defaultdict(list))
    for label, run in zip(labels, read(options.runs), strict=True):
        domain = "-".join(label["task"].split("-")[:2])
        domains[domain][label["task"]].append((run, bool(label["success"])))
    print("| split | good runs with a departure | failed runs with a departure |\n|---|---|---|")
    worst = 0.0
    for split in range(options.splits):
        warned, total = Counter(), Counter()
        for tasks in domains.values():
            names = random.Random(split).sample(list(tasks), len(tasks)) if split else list(tasks)
            for taught, tried in ((names[::2], names[1::2]), (names[1::2], names[::2])):
                monitor = Monitor(baseline=[r for name in taught for r, ok in tasks[name] if ok])
                for run, good in (each for name in tried for each in tasks[name]):
                    found = [w for w in monitor.diagnose(run).warnings if w.category == "departure"]
                    total[good] += 1
                    warned[good] += bool(found)
                    for each in found if options.show else ():
                        print("good" if good else "failed", each)
        cells = (f"{warned[g]} of {total[g]}, {warned[g] / total[g]:.1%}" for g in (True, False))
        print(f"| {split + 1} | {' | '.join(cells)} |", flush=True)
        worst = max(worst, warned[True] / total[True])
    print("\nMISSED the limit of 5%." if worst > LIMIT else "\nAll are within the limit of 5%.")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
