"""How often `grounded` fails real models' texts, faithful and not.

    python benchmarks/faithfulness.py CASES.jsonl [--show HALF]

Each line of the file has the data that a model was given as `input`, its `task`, its text as
`output`, and `expected`, which is `pass` or `fail`. Texts of one `source` are in the same half.
Look only at the development half when changing the rules, so the other stays a test of them.

Many marked errors are in words, so the last column measures what the check is for: each faithful
text that passes is tried again with one digit of one of its numbers changed.
"""

import argparse
import json
import random
import re
import sys
import zlib
from collections import Counter
from pathlib import Path

from culpable import Step, grounded

HALVES = ("development", "held out")
LIMIT = 0.05


def complaint(case: dict, text: str) -> str | None:
    """Why `grounded` fails the text, if it does."""
    given = {"task": case["task"], "data": case["input"]}
    try:
        grounded(Step(index=0, agent="writer", input=given, output=text))
    except AssertionError as failure:
        return str(failure)
    return None


def with_a_digit_changed(text: str) -> str | None:
    """The text with another first digit in one of its numbers."""
    dice = random.Random(text)
    numbers = list(re.finditer(r"(?<![\w.,:])[1-9]", text))
    if not numbers:
        return None
    digit = dice.choice(numbers)
    other = dice.choice("123456789".replace(digit[0], ""))
    return text[: digit.start()] + other + text[digit.end() :]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path)
    parser.add_argument("--show", choices=HALVES, help="print each failure in this half")
    options = parser.parse_args()
    tried, failed = Counter(), Counter()
    for line in options.cases.read_text(encoding="utf-8").splitlines():
        case = json.loads(line)
        half = HALVES[zlib.crc32(case["source"].encode()) % 2]
        reasons = {case["expected"]: complaint(case, case["output"])}
        if reasons == {"pass": None} and (changed := with_a_digit_changed(case["output"])):
            reasons["changed"] = complaint(case, changed)
        for label, reason in reasons.items():
            tried.update([(half, label), ("all", label)])
            failed.update([(half, label), ("all", label)] if reason else [])
        if half == options.show and (reason := reasons[case["expected"]]):
            print(f"{case['id']}, expected to {case['expected']}: {reason}")
    print("| half | faithful texts failed | unfaithful texts failed | changed digits found |")
    print("|---|---|---|---|")
    for half in (*HALVES, "all"):
        cells = [
            f"{failed[key]} of {tried[key]} ({failed[key] / max(tried[key], 1):.1%})"
            for key in ((half, "pass"), (half, "fail"), (half, "changed"))
        ]
        print(f"| {half} | {' | '.join(cells)} |")
    missed = failed["all", "pass"] > LIMIT * tried["all", "pass"]
    print(f"\n{'MISSED' if missed else 'Within'} the limit of {LIMIT:.0%} of faithful texts.")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
