"""A run's steps in the order of a tree, each with what the verdict says of it."""

from collections import defaultdict
from typing import Literal, NamedTuple

from culpable._io.present.units import duration
from culpable._model import Step, Verdict
from culpable._model.graph.step_results import step_results
from culpable._model.workers import Workers

Standing = Literal["cause", "secondary", "bystander", "suspect", "failed", "gap", "passed", ""]

_SUSPECTS = 3


class Row(NamedTuple):
    """A step in a drawn run, with what the verdict says of it."""

    step: Step
    depth: int
    standing: Standing
    remark: str
    left_out: int
    """How many steps were left out just before this one."""


def rows_of(
    verdict: Verdict, most: int, keep: frozenset[int] = frozenset(), fold: bool = False
) -> list[Row]:
    """Return a run's rows.

    Args:
        verdict: The verdict on the run.
        most: Past this many steps, only both ends, the accused and their parents are shown.
        keep: Steps that are shown in any case.
        fold: Leave out plumbing of which the verdict says nothing, and move up the steps in it.
    """
    steps = verdict.run.steps
    standings = _standings(verdict)
    children: dict[int | None, list[Step]] = defaultdict(list)
    for step in steps:
        children[step.parent].append(step)
    order = []
    waiting = [(step, 0) for step in reversed(children[None])]
    while waiting:
        step, depth = waiting.pop()
        if not (fold and _is_mere_plumbing(step, standings)):
            order.append((step, depth))
            depth += 1
        waiting += [(child, depth) for child in reversed(children[step.index])]
    shown = set(range(len(steps)))
    if len(order) > most:
        notable = [index for index, (standing, _) in standings.items() if standing != "passed"]
        near = {index + by for index in notable[: most // 6] for by in (-1, 0, 1)}
        shown &= {*near, *keep}
        others = [step.index for step, _ in order if step.index not in shown]
        each_end = max(most - len(shown), 2) // 2
        shown.update(others[:each_end], others[-each_end:])
        for step in reversed(steps):
            if step.index in shown and step.parent is not None:
                shown.add(step.parent)
    rows, left_out = [], 0
    for step, depth in order:
        if step.index not in shown:
            left_out += 1
            continue
        standing, remark = standings.get(step.index, ("", ""))
        rows.append(Row(step, depth, standing, remark, left_out))
        left_out = 0
    return rows


def _is_mere_plumbing(step: Step, standings: dict[int, tuple[Standing, str]]) -> bool:
    standing, remark = standings.get(step.index, ("", ""))
    only_passed_an_error_on = standing == "failed" and step.error_from is not None
    return step.plumbing and (not remark or only_passed_an_error_on)


def _standings(verdict: Verdict) -> dict[int, tuple[Standing, str]]:
    """The standing and the remark of each step that has one, the gravest first."""
    found: dict[int | None, tuple[Standing, str]] = {}
    if cause := verdict.cause:
        found[cause.step] = ("cause", cause.reason or cause.category or "")
    for each in verdict.secondary:
        found.setdefault(each.step, ("secondary", each.reason or each.category or ""))
    for each in verdict.bystanders:
        found.setdefault(each.step, ("bystander", each.note))
    for suspect in () if cause else verdict.suspects[:_SUSPECTS]:
        why = suspect.reason or "by its role and its place alone"
        found.setdefault(suspect.step, ("suspect", f"{suspect.share:.0%} of the suspicion: {why}"))
    for check in verdict.checks:
        if check.status == "fail" and check.consumer_step is not None:
            found.setdefault(check.consumer_step, ("", f"received it: {check.reason}"))
    for step in verdict.run.steps:
        if step.error is not None:
            found.setdefault(step.index, ("failed", step.error))
    for gap in verdict.gaps:
        found.setdefault(gap.step, ("gap", f"{gap.name}: {gap.reason}"))
    for index, passed in enumerate(step_results(verdict, Workers(verdict.run))):
        if passed:
            found.setdefault(index, ("passed", ""))
    return {index: said for index, said in found.items() if index is not None}


def facts_of(step: Step) -> list[str]:
    """The facts that are printed beside a step's name."""
    tokens = (step.tokens_in or 0) + (step.tokens_out or 0)
    facts = [
        step.kind if step.kind != "agent" else "",
        step.model if step.model != step.agent else "",
        f"version {step.version}" if step.version else "",
        duration(step.latency_ms),
        f"{tokens:,} tokens" if tokens else "",
        f"goto {', '.join(step.goto)}" if step.goto else "",
        step.ending if step.ending != "returned" else "",
    ]
    return [fact for fact in facts if fact]
