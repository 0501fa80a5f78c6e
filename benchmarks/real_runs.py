"""How often each detector fires on real models' runs, good and failed.

    python benchmarks/real_runs.py RUNS.jsonl [--show DETECTOR]

Each line of the file is one conversation: `messages` in the Chat Completions shape, and `success`,
true or false, which only this script reads. Use your own application's chats, or the trajectories
of a benchmark such as tau2-bench.

A run is diagnosed as it would be in production: with no check, and no word on how it went. Hints
are only given in a bad run, so they are counted after a thumbs-down. A second table gives how many
runs get a cause when they are said to have failed, or get a thumbs-down.
"""

import argparse
import json
import logging
import sys
from collections import Counter
from pathlib import Path

from culpable import Monitor, Run, Signal, read
from culpable._evidence.detectors import DETECTORS, Scan, hints_in
from culpable._evidence.detectors.table import reported_elsewhere

LIMITS = {"all faults": 0.01, "each sign": 0.05, "all signs": 0.15}
COMPLAINTS = {
    "said to have failed": Signal(kind="failed"),
    "after a thumbs-down": Signal(kind="rating", value=0),
}
MOST_EXPLAINED = 0.02


def findings(run: Run) -> dict[tuple[str, str], str]:
    """The reason of each finding, by its detector and the grade that it had here."""
    verdict = Monitor().diagnose(run)
    names = {(check.step, check.category): check.name for check in verdict.checks}
    accused = [each for each in (verdict.cause, *verdict.secondary) if each]
    found = {}
    for grade, causes in (("fault", accused), ("sign", verdict.warnings)):
        for cause in causes:
            name = names.get((cause.step, cause.category), cause.category)
            found[name if name in DETECTORS else "tool_error", grade] = cause.reason
            found[f"all {grade}s", grade] = cause.reason
    disliked = Scan(run, [Signal(kind="rating", value=0)], bad=True)
    return found | {(hint.kind, "hint"): hint.reason for hint in hints_in(disliked)}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", type=Path)
    parser.add_argument("--show", metavar="DETECTOR", help="print each of its findings")
    options = parser.parse_args()
    logging.disable(logging.INFO)
    lines = options.runs.read_text(encoding="utf-8").splitlines()
    labels = [bool(json.loads(line)["success"]) for line in lines if line.strip()]
    fired = {True: Counter(), False: Counter()}
    explained = {True: Counter(), False: Counter()}
    for number, (good, run) in enumerate(zip(labels, read(options.runs), strict=True), 1):
        found = findings(run)
        fired[good].update(found.keys())
        for complaint, signal in COMPLAINTS.items():
            explained[good][complaint] += bool(Monitor().diagnose(run, signals=[signal]).cause)
        for (name, grade), reason in found.items():
            if name == options.show:
                print(f"line {number}, {'good' if good else 'failed'}, {grade}: {reason}")
    total = Counter(labels)
    rows = {(d.name, d.grade) for d in DETECTORS.values() if d.find is not reported_elsewhere}
    rows |= {("all faults", "fault"), ("all signs", "sign"), *fired[True], *fired[False]}
    print(f"| detector | grade | of {total[True]} good runs | of {total[False]} failed runs |")
    print("|---|---|---|---|")
    missed = []
    for row in sorted(rows, key=lambda row: (["fault", "sign", "hint"].index(row[1]), row[0])):
        good, failed = (fired[label][row] / max(total[label], 1) for label in (True, False))
        print(f"| {row[0]} | {row[1]} | {good:.1%} | {failed:.1%} |")
        if good > LIMITS.get(row[0], LIMITS["each sign"] if row[1] == "sign" else 1):
            missed.append(row[0])
    print("\n| runs with a cause | of good runs | of failed runs |\n|---|---|---|")
    for complaint in COMPLAINTS:
        good, failed = (explained[each][complaint] / max(total[each], 1) for each in (True, False))
        print(f"| {complaint} | {good:.1%} | {failed:.1%} |")
        if good > MOST_EXPLAINED:
            missed.append(complaint)
    print(
        f"\nMISSED the limit: {', '.join(missed)}" if missed else "\nAll are within their limits."
    )
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
