"""An insurer's desk with no check of any kind, whose steps can be spoilt one at a time."""

import functools
import random

from culpable import Monitor, Signal, agent, score

KINDS = ("water", "theft", "other")
EXCESS = {"water": 150, "theft": 90, "other": 40}
_WORDS = {"water": "A pipe burst", "theft": "My bike is gone", "other": "A tile fell"}


def claim(number, **changes):
    dice = random.Random(number)
    text = f"{_WORDS[dice.choice(KINDS)]} {'last night ' * dice.randint(1, 4)}. Please help."
    made = {"claim_id": f"C-{1000 + number}", "text": text, "damage": dice.randint(200, 900)}
    return made | {"filed": f"2026-03-{dice.randint(1, 28):02}"} | changes


def desk(*, skip="", twice="", misroute=False, **spoilers):
    """`spoilers` change what the steps of those names return."""

    def step(name, work, **options):
        spoil = spoilers.get(name, lambda output: output)
        return agent(name=name, **options)(lambda given: spoil(work(given)))

    def classify(given):
        kind = next((k for k, words in _WORDS.items() if words in given["text"]), "other")
        return {"claim_id": given["claim_id"], "kind": kind, "damage": given["damage"]}

    def cover(case):
        return {"policy": f"P-{case['claim_id'][2:]}", "excess": EXCESS.get(case["kind"], 40)}

    def settle(case):
        policy = look_up(case) if skip != "look_up" else cover(case)
        amount = assess({"damage": case["damage"], "excess": policy["excess"]})
        for _ in range(0 if skip == "pay" else 2 if twice == "pay" else 1):
            pay(spoilers.get("arguments", dict)({"policy": policy["policy"]} | amount))
        return {"claim_id": case["claim_id"], "paid": amount.get("amount")}

    triage = step("triage", classify)
    search = step("search", lambda kind: [{"title": "What we cover, in full."}], role="tool")
    look_up = step("look_up", cover, role="tool")
    assess = step("assess", lambda given: {"amount": given["damage"] - given["excess"]})
    pay = step("pay", lambda given: {"ok": True}, role="tool", effects=True)
    teams = {name: step(name, dict) for name in ("plumbing", "general")}
    settlement = step("settle", settle)
    write = step("write", lambda done: f"We have paid {done['paid']} euros, as agreed with you.")

    def handle(given):
        case = triage(given)
        case = teams["plumbing" if (case.get("kind") == "water") != misroute else "general"](case)
        search(case["kind"])
        return write(settlement(case))

    return handle


def runs(count, start=0, monitor=None, **faults):
    monitor, handle = monitor or Monitor(), desk(**faults)
    return [monitor.run(handle, claim(start + number)) for number in range(count)]


@functools.cache
def good(count=100):
    return score(runs(count))


def disliked(monitor, run):
    return monitor.diagnose(run, signals=[Signal(kind="rating", value=0)])


def departures(verdict):
    return [each for each in verdict.warnings if each.category == "departure"]
