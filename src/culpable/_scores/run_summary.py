"""What a run adds to the scores, apart from its values and times.

Most runs have the structure of many others, so it is worked out once for all of them.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from culpable._graph.prebuilt_agents import Workers
from culpable._graph.step_results import Passed, all_passed, passed_of
from culpable._graph.traverse import reached_from
from culpable._model import Check, Run, Step, Verdict
from culpable._model.methods import ACCEPTS, NEEDS, RETURNS, Traits, traits_of
from culpable._model.run import is_traced
from culpable._scores.counts import Key

INPUT = ""
"""The run's input, where it stands for a producer."""
REPEATED = "\0"
"""Ends the name, in a route, of an agent that ran more than once."""

_OF_STEP = attrgetter(
    "agent",
    "owner",
    "kind",
    "parent",
    "after",
    "ending",
    "error",
    "error_from",
    "version",
    "model",
    "aliases",
    "plumbing",
)
_OF_CHECK = attrgetter("name", "method", "status", "step", "consumer_step")
_OF_EDGE = attrgetter("source", "target", "observed")


def structure_of(verdict: Verdict) -> Hashable:
    """A key that is equal where `step_results` and every function here give equal answers."""
    run = verdict.run
    return (
        verdict.status,
        run.ending,
        verdict.cause and (verdict.cause.kind, verdict.cause.step),
        *map(_OF_STEP, run.steps),
        *map(is_traced, run.steps),
        *map(_OF_CHECK, verdict.checks),
        *map(_OF_EDGE, run.edges),
    )


class HandoffResult(NamedTuple):
    """Whether one handoff kept its contract, and whether the judge passed it."""

    source: int | None
    target: int
    contract: Passed
    judged: Passed
    direct: bool
    """`False` if only a broken contract shows it: the value came by way of other steps."""
    broken: tuple[int, ...]
    """The places of the failed contract checks among the verdict's checks."""


def handoffs(verdict: Verdict, workers: Workers) -> Iterator[HandoffResult]:
    run, owner = verdict.run, workers.owner
    sources: dict[int, dict[int | None, bool]] = defaultdict(dict)
    for edge in run.edges:
        target = workers.plumbing.get(edge.target, edge.target)
        if owner(edge.source) != target:
            sources[target][owner(edge.source)] = True
    about: dict[tuple[Traits, int | None], list[tuple[int, Check]]] = defaultdict(list)
    for place, check in enumerate(verdict.checks):
        traits = traits_of(check)
        if traits is RETURNS:
            about[RETURNS, owner(check.step)].append((place, check))
        elif check.consumer_step is not None and traits in (ACCEPTS, NEEDS):
            target = workers.plumbing.get(check.consumer_step, check.consumer_step)
            about[traits, target].append((place, check))
            if traits is ACCEPTS and not sources[target]:
                sources[target][owner(run.steps[target].parent)] = True
            if traits is NEEDS or check.status == "fail":
                sources[target].setdefault(owner(check.step), traits is NEEDS)
    for target, found in sources.items():
        for source, direct in found.items():
            # A contract that only another producer broke is one that this producer kept.
            accepts = [
                (place, passed_of(check) if check.status != "fail" else owner(check.step) != source)
                for place, check in about[ACCEPTS, target]
            ]
            handed_on = source not in (target, owner(run.steps[target].parent))
            returns = [(at, passed_of(check)) for at, check in about[RETURNS, source] if handed_on]
            yield HandoffResult(
                source,
                target,
                all_passed(passed for _, passed in accepts + returns),
                all_passed(
                    passed_of(c) for _, c in about[NEEDS, target] if owner(c.step) == source
                ),
                direct,
                tuple(place for place, passed in accepts + returns if passed is False),
            )


def route_of(run: Run, workers: Workers) -> Key:
    """The agents in order, each once, whichever parallel branch happened to start first."""
    children: dict[int | None, list[Step]] = defaultdict(list)
    for step in run.steps:
        children[step.parent].append(step)
    names: Counter[str] = Counter()
    waiting = _in_order(children[None])[::-1]
    while waiting:
        step = waiting.pop()
        is_stop = step.kind in ("agent", "router") or (step.kind == "tool" and step.parent is None)
        if is_stop and step.index not in workers.plumbing:
            names[step.label] += 1
        waiting += _in_order(children.get(step.index, ()))[::-1]
    return tuple(name + REPEATED * (count > 1) for name, count in names.items())


def _in_order(siblings: Sequence[Step]) -> list[Step]:
    if not any(step.after for step in siblings):
        return list(siblings)  # Nothing says which of them ran side by side.
    depth: dict[int, int] = {}
    for step in siblings:
        depth[step.index] = 1 + max((depth.get(index, 0) for index in step.after), default=0)
    return sorted(siblings, key=lambda step: (depth[step.index], step.label))


def versions(run: Run, workers: Workers) -> set[Key]:
    """Each agent with its version and its model, which may be that of a call inside it."""
    models: dict[int | None, set[str]] = defaultdict(set)
    for step in run.steps:
        if step.model:
            models[workers.owner(step.index)].add(step.model)
            if step.kind == "model" and step.parent is not None:
                models[workers.owner(step.parent)].add(step.model)
    return {
        (
            workers.name(step.index),
            " on ".join(filter(None, (step.version, "+".join(sorted(used))))),
        )
        for step in run.steps
        if (used := models[step.index]) or step.version
    }


def missed_by(verdict: Verdict, workers: Workers) -> set[str]:
    """The agents that had the faulty work before them, and then failed their own checks."""
    cause, run = verdict.cause, verdict.run
    if cause is None or not verdict.secondary:
        return set()
    feeds = [(edge.source, edge.target) for edge in run.edges]
    feeds += [(step.index, step.parent) for step in run.steps if step.parent is not None]
    starts = range(len(run.steps)) if cause.step is None else [cause.step]
    reached = reached_from(starts, feeds).keys()
    failed = ((c.step, traits_of(c)) for c in verdict.checks if c.status == "fail")
    judged = {step for step, traits in failed if traits.option in ("checks", "rubric")}
    names = {
        workers.named(s.agent, s.step) for s in verdict.secondary if s.step in reached & judged
    }
    return {name for name in names if name and name != workers.named(cause.agent, cause.step)}
