"""What guards did in a run, as the log and the scores count it."""

from collections import Counter
from typing import Literal, NamedTuple

from culpable._model.methods import REQUIRES, RETRY, traits_of
from culpable._model.verdict import Verdict


class GuardAction(NamedTuple):
    """One rule's blocking of one step, or its having one tried again."""

    kind: Literal["blocked", "retried"]
    agent: str
    rule: str


def guard_actions(verdict: Verdict) -> Counter[GuardAction]:
    """Return how often each rule blocked each agent or tool, or had it try again."""
    steps = verdict.run.steps
    counts: Counter[GuardAction] = Counter()
    for check in verdict.checks:
        if check.status == "pass":
            continue
        traits = traits_of(check)
        if traits is REQUIRES and check.consumer_step is not None:
            counts[GuardAction("blocked", steps[check.consumer_step].label, check.name)] += 1
        elif traits is RETRY and check.step is not None:
            counts[GuardAction("retried", steps[check.step].label, check.name)] += 1
    return counts
