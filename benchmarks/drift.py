"""How often drift raises a false alarm, and how often it catches a rare new value.

    python benchmarks/drift.py [--trials 200]

Exits 1 unless false alarms stay under 5% for every kind of traffic and no new value is missed.
"""

import argparse
import random
import sys
from collections.abc import Iterator

from culpable import Cause, Edge, Run, Scorecard, Step, Verdict, score

DESKS = ("billing", "technical", "shipping", "legal")
INTENTS = [f"intent_{a}{b}" for a in "abcdefgh" for b in "abcdefghij"]
ZIPF = [rank**-1.5 for rank in range(1, len(INTENTS) + 1)]
WORDS = ("refund", "order", "late", "card", "help", "login", "twice", "please", "broken", "thanks")


def traffic(seed: str, runs: int, *, long_tail: bool, new: int = 0) -> Scorecard:
    """`new` of the runs hand over a category that no other does."""
    return score(_verdicts(random.Random(seed), runs, long_tail, new))


def _verdicts(dice: random.Random, runs: int, long_tail: bool, new: int) -> Iterator[Verdict]:
    for number in range(runs):
        (desk,) = dice.choices(DESKS, (55, 30, 14.7, 0.3 * long_tail))
        handed = {
            "category": "refund_issue" if number < new else desk,
            "ticket": f"{dice.getrandbits(64):x}",
            "customer": f"cust-{dice.randrange(10, 400)}",
            "gist": " ".join(dice.choices(WORDS, k=dice.randint(1, 9))),
            "urgent": dice.random() < 0.2,
            "amount": dice.choice((None, round(dice.random() * 90, 2))),
        }
        rounds = 1
        if long_tail:
            # A run repeats its own tag, as the rounds of a loop and the items of a list tend to.
            intent, tag = dice.choices(INTENTS, ZIPF, k=2)
            handed |= {"intent": intent, "tags": [tag] * dice.randint(0, 6)}
            handed |= {key: 1 for key in ("vip", "coupon", "locale") if dice.random() < 0.004}
            rounds = dice.choices((1, 2, 9), (90, 8, 2))[0]
        steps = (
            *(Step(index=at, agent="triage", output=handed) for at in range(rounds)),
            Step(index=rounds, agent=desk, input=handed, output=f"Done in {dice.random()} s."),
        )
        run = Run(id=f"{number:06}", steps=steps, edges=(Edge(source=rounds - 1, target=rounds),))
        if dice.random() < 0.05:
            category = dice.choices(INTENTS, ZIPF)[0] if long_tail else "tone"
            cause = Cause(kind="step", agent=desk, step=rounds, category=category)
            yield Verdict(status="attributed", run=run, cause=cause)
        else:
            yield Verdict(status="passed", run=run)


def false_alarms(trials: int, sizes: tuple[int, int], long_tail: bool) -> int:
    alarms = 0
    for trial in range(trials):
        before, after = (
            traffic(f"{trial} {side} {sizes}", runs, long_tail=long_tail)
            for side, runs in enumerate(sizes)
        )
        alarms += any(each.alarm for each in after.drift(before))
    return alarms


def catches(trials: int, baseline_runs: int, long_tail: bool) -> int:
    caught = 0
    for trial in range(trials):
        before = traffic(f"before {trial}", baseline_runs, long_tail=long_tail)
        found = traffic(f"after {trial}", 1000, long_tail=long_tail, new=20).drift(before)
        caught += any(each.value == "refund_issue" and each.alarm for each in found)
    return caught


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=200)
    trials, met = parser.parse_args().trials, True
    for long_tail in (False, True):
        print("long-tailed traffic" if long_tail else "plain traffic")
        for sizes in ((30, 30), (200, 1000), (1000, 200), (1000, 1000)):
            alarms = false_alarms(trials, sizes, long_tail)
            print(f"  {sizes[0]} runs, then {sizes[1]}: false alarms in {alarms} of {trials}")
            met &= alarms < 0.05 * trials
        caught = catches(trials, 1000, long_tail)
        print(f"  a new value in 20 of 1000 runs: caught in {caught} of {trials}", flush=True)
        met &= caught == trials
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
