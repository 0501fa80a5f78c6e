"""What a run adds to the scores, apart from its values and times.

Most runs have the structure of many others, so it is worked out once for all of them.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from culpable._model import Check, Run, Step, Verdict
from culpable._model.cause import labels_of
from culpable._model.graph.step_results import Passed, all_passed, passed_of
from culpable._model.graph.traverse import reached_from
from culpable._model.methods import ACCEPTS, NEEDS, RETURNS, Traits, traits_of
from culpable._model.run import is_traced
from culpable._model.workers import Workers, label_at
from culpable._scores.counts import Key, Stop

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
    "source",
    "role",
)
_OF_CHECK = attrgetter("name", "method", "status", "step", "consumer_step")
_OF_EDGE = attrgetter("source", "target", "observed")


def structure_of(verdict: Verdict) -> Hashable:
    """Return a key that two verdicts share if `step_results` and this module treat them alike."""
    run = verdict.run
    return (
        verdict.status,
        run.name,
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
    broken: list[int]
    """The positions of the failed contract checks among the verdict's checks."""


def handoffs(verdict: Verdict, workers: Workers) -> Iterator[HandoffResult]:
    """Yield the result of each handoff between two workers of a run."""
    run, owner = verdict.run, workers.owner
    returns = _checks_by_holder(verdict, workers, RETURNS)
    accepts = _checks_by_holder(verdict, workers, ACCEPTS)
    needs = _checks_by_holder(verdict, workers, NEEDS)
    for target, sources in _sources_by_target(verdict, workers).items():
        caller = owner(run.steps[target].parent)
        for source, direct in sources.items():
            results = {position: passed_of(check) for position, check in accepts[target].items()}
            for position, check in accepts[target].items():
                if check.status == "fail" and owner(check.step) != source:
                    results[position] = True  # Only another producer broke it.
            if source not in (target, caller):  # What a caller returns was not handed on here.
                results |= {position: passed_of(c) for position, c in returns[source].items()}
            judged = [passed_of(c) for c in needs[target].values() if owner(c.step) == source]
            if results or judged or not _is_within_one_agent(run, workers, source, target):
                broken = [position for position, passed in results.items() if passed is False]
                contract = all_passed(results.values())
                yield HandoffResult(source, target, contract, all_passed(judged), direct, broken)


def _checks_by_holder(
    verdict: Verdict, workers: Workers, contract: Traits
) -> dict[int | None, dict[int, Check]]:
    """Return the checks of one kind of contract, by the worker that has it and by position."""
    found: dict[int | None, dict[int, Check]] = defaultdict(dict)
    for position, check in enumerate(verdict.checks):
        if traits_of(check) is contract:
            holder = check.step if contract is RETURNS else check.consumer_step
            found[workers.owner(holder)][position] = check
    return found


def _is_within_one_agent(run: Run, workers: Workers, source: int | None, target: int) -> bool:
    """Whether a prebuilt agent only read what it had itself written in an earlier round."""
    label = run.steps[target].label
    if source is None or run.steps[source].label != label:
        return False
    return label_at(run, target) != label or target in workers.prebuilt


def _sources_by_target(verdict: Verdict, workers: Workers) -> dict[int, dict[int | None, bool]]:
    """Return the producers of each step's input, each with `HandoffResult.direct`."""
    run, owner = verdict.run, workers.owner
    sources: dict[int, dict[int | None, bool]] = defaultdict(dict)
    for edge in run.edges:
        target = workers.plumbing.get(edge.target, edge.target)
        if owner(edge.source) != target:
            sources[target][owner(edge.source)] = True
    for check in verdict.checks:
        traits = traits_of(check)
        if check.consumer_step is None or traits not in (ACCEPTS, NEEDS):
            continue
        target = workers.plumbing.get(check.consumer_step, check.consumer_step)
        if traits is ACCEPTS and not sources[target]:
            sources[target][owner(run.steps[target].parent)] = True
        if traits is NEEDS or check.status == "fail":
            sources[target].setdefault(owner(check.step), traits is NEEDS)
    return sources


def route_of(run: Run, workers: Workers) -> Key:
    """Return the agents in order, each once, whichever parallel branch happened to start first."""
    children: dict[int | None, list[Step]] = defaultdict(list)
    for step in run.steps:
        children[step.parent].append(step)
    names: Counter[str] = Counter()
    waiting = _in_order(children[None])[::-1]
    while waiting:
        step = waiting.pop()
        is_stop = step.kind in ("agent", "router") or (step.kind == "tool" and step.parent is None)
        if is_stop and step.index not in workers.plumbing:
            names[workers.name(step.index)] += 1
        waiting += _in_order(children.get(step.index, ()))[::-1]
    return tuple(Stop(name, repeated=count > 1) for name, count in names.items())


def _in_order(siblings: Sequence[Step]) -> list[Step]:
    if not any(step.after for step in siblings):
        return list(siblings)  # Nothing says which of them ran side by side.
    depth: dict[int, int] = {}
    for step in siblings:
        depth[step.index] = 1 + max((depth.get(index, 0) for index in step.after), default=0)
    return sorted(siblings, key=lambda step: (depth[step.index], step.label))


def versions(run: Run, workers: Workers) -> set[Key]:
    """Return each agent with its version and its model, which may be that of a call in it."""
    models: dict[int | None, set[str]] = defaultdict(set)
    for step in run.steps:
        if step.model:
            models[workers.owner(step.index)].add(step.model)
            if step.kind == "model" and step.parent is not None:
                models[workers.owner(step.parent)].add(step.model)
    found: set[Key] = set()
    for step in run.steps:
        parts = [step.version, "+".join(sorted(models[step.index]))]
        if any(parts):
            found.add((workers.name(step.index), " on ".join(filter(None, parts))))
    return found


def missed_by(verdict: Verdict) -> set[str]:
    """Return the agents that had the faulty work before them, and then failed their own checks."""
    cause, run = verdict.cause, verdict.run
    if cause is None or not verdict.secondary:
        return set()
    feeds = [(edge.source, edge.target) for edge in run.edges]
    feeds += [(step.index, step.parent) for step in run.steps if step.parent is not None]
    starts = [step.index for step in run.steps if cause.step in (None, step.index)]
    reached = reached_from(starts, feeds).keys()
    failed_own_checks = {
        check.step
        for check in verdict.checks
        if check.status == "fail" and traits_of(check).option in ("checks", "rubric")
    }
    missed = reached & failed_own_checks
    names = {labels_of(s)[0] for s in verdict.secondary if s.step in missed}
    return {name for name in names if name and name != labels_of(cause)[0]}
