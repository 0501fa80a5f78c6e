"""Whether each step's own work passed, as the scores and the drawn runs both show it."""

from collections.abc import Iterable
from typing import TypeAlias

from culpable._model import Check, Verdict
from culpable._model.methods import passed_review, traits_of
from culpable._model.run import has_returned, is_agent, raised_by
from culpable._model.workers import Workers, worker_of

Passed: TypeAlias = bool | None
"""`None` is unchecked."""


def all_passed(results: Iterable[Passed]) -> Passed:
    """Return `False` if any failed, `True` if there are some and all passed, else `None`."""
    found = set(results)
    if False in found:
        return False
    return True if found == {True} else None


def passed_of(check: Check) -> Passed:
    return check.status == "pass" if check.answered else None


def step_results(verdict: Verdict, workers: Workers) -> list[Passed]:
    """How each step's own work fared. What it was handed, and by whom, counts for the edges."""
    steps = verdict.run.steps
    results: list[list[Passed]] = [[] for _ in steps]
    for check in verdict.checks:
        if check.step is None:
            continue
        traits = traits_of(check)
        if traits.option and traits.subject == "step":
            results[check.step].append(passed_of(check))
        elif traits.built_in and check.status == "fail":
            results[check.step].append(False)
    if verdict.cause and verdict.cause.kind == "step" and verdict.cause.step is not None:
        results[verdict.cause.step].append(False)  # A replay alone may have shown it.
        results[worker_of(verdict.run, steps[verdict.cause.step]).index].append(False)
    # The review holds what an agent did to the record, but cannot tell whether a tool was right.
    is_reviewed = verdict.status == "passed" and passed_review(verdict.checks)
    for step in steps:
        if raised_by(step) is not None:
            results[step.index].append(False)
        elif is_reviewed and is_agent(step) and has_returned(step):
            results[step.index].append(True)
    for inner, worker in workers.plumbing.items():
        results[worker] += results[inner]
    return [all_passed(each) for each in results]
