"""A run's steps in the order of a tree, each with what the verdict says of it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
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
    left_out: int = 0
    """How many steps were left out just before this one."""


def rows_of(
    verdict: Verdict, most: int, keep: Collection[int] = (), *, fold: bool = False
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
    rows = []
    waiting = [(step, 0) for step in reversed(children[None])]
    while waiting:
        step, depth = waiting.pop()
        row = Row(step, depth, *standings.get(step.index, ("", "")))
        if not (fold and _is_mere_plumbing(row)):
            rows.append(row)
            depth += 1
        waiting += [(child, depth) for child in reversed(children[step.index])]
    if len(rows) <= most:
        return rows
    notable = [index for index, (standing, _) in standings.items() if standing != "passed"]
    near = {index + by for index in notable[: most // 6] for by in (-1, 0, 1)}
    return _abridged(rows, steps, {*near, *keep}.intersection(range(len(steps))), most)


def _abridged(rows: list[Row], steps: Sequence[Step], shown: set[int], most: int) -> list[Row]:
    """Return the rows of `shown`, those at both ends up to `most`, and the parents of all."""
    others = [row.step.index for row in rows if row.step.index not in shown]
    each_end = max(most - len(shown), 2) // 2
    shown = {*shown, *others[:each_end], *others[-each_end:]}
    for step in reversed(steps):
        if step.index in shown and step.parent is not None:
            shown.add(step.parent)
    kept, left_out = [], 0
    for row in rows:
        if row.step.index in shown:
            kept.append(row._replace(left_out=left_out))
            left_out = 0
        else:
            left_out += 1
    return kept


def _is_mere_plumbing(row: Row) -> bool:
    only_passed_an_error_on = row.standing == "failed" and row.step.error_from is not None
    return row.step.plumbing and (not row.remark or only_passed_an_error_on)


def _standings(verdict: Verdict) -> dict[int, tuple[Standing, str]]:
    """The standing and the remark of each step that has one, the gravest first."""
    found: dict[int | None, tuple[Standing, str]] = {}
    cause = verdict.cause
    if cause:
        found[cause.step] = ("cause", cause.reason or cause.category or "")
    for each in verdict.secondary:
        found.setdefault(each.step, ("secondary", each.reason or each.category or ""))
    for each in verdict.bystanders:
        found.setdefault(each.step, ("bystander", each.note))
    if not cause:
        for suspect in verdict.suspects[:_SUSPECTS]:
            why = suspect.reason or "by its role and its place alone"
            remark = f"{suspect.share:.0%} of the suspicion: {why}"
            found.setdefault(suspect.step, ("suspect", remark))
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
    return {index: found[index] for index in found if index is not None}


def facts_of(step: Step) -> list[str]:
    """The facts that are printed beside a step's name."""
    tokens = (step.tokens_in or 0) + (step.tokens_out or 0)
    facts = [
        (step.kind != "agent", step.kind),
        (step.model != step.agent, step.model),
        (step.version, f"version {step.version}"),
        (step.latency_ms is not None, duration(step.latency_ms)),
        (tokens, f"{tokens:,} tokens"),
        (step.goto, f"goto {', '.join(step.goto or ())}"),
        (step.ending != "returned", step.ending),
    ]
    return [fact for applies, fact in facts if applies and fact]
