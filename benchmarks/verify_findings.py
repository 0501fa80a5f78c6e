"""Whether `verify` finds what running the application for real does.

    python benchmarks/verify_findings.py

Each planted fault of `attribution.py` gives a spoilt version and a healthy one. A run of each is
verified on both, with an outcome check and without. The truth is the two versions' live verdicts.
"""

import itertools
import logging
import sys
from collections import Counter

from attribution import built, cases, play

from culpable import Monitor

EXPECTED = {
    (True, False): "fixed",
    (True, True): "still_failing",
    (False, True): "newly_broken",
    (False, False): "still_good",
}
FINDINGS = (*EXPECTED.values(), "unchecked")


def trials(case):
    """What `verify` should find and what it found, for each pair of versions."""
    for monitor in (
        Monitor(outcome=case.order.is_quoted, replayable=True),
        Monitor(replayable=True),
    ):
        live = [play(case, "all checks", healthy, monitor).verdict for healthy in (False, True)]
        is_bad = [each.status in ("attributed", "unexplained") for each in live]
        for then, now in itertools.product((False, True), repeat=2):
            found = monitor.verify(live[then], built(case, "all checks", now, monitor))
            yield EXPECTED[is_bad[then], is_bad[now]], found


def main() -> int:
    logging.disable(logging.WARNING)
    counts = Counter()
    for case in cases(1):
        for expected, found in trials(case):
            finding = next(name for name in FINDINGS if getattr(found, name))
            counts[expected, finding] += 1
            if finding != expected and "--misses" in sys.argv:
                print(*case[:4], f"should be {expected}:", " ".join(str(found).split()))
    print("| live | runs | found so | unchecked | wrong |\n|---|---|---|---|---|")
    all_wrong = 0
    for name in EXPECTED.values():
        runs = sum(counts[name, finding] for finding in FINDINGS)
        right, unchecked = counts[name, name], counts[name, "unchecked"]
        all_wrong += (wrong := runs - right - unchecked)
        print(f"| `{name}` | {runs:,} | {right:,} | {unchecked:,} | {wrong:,} |")
    return int(all_wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
