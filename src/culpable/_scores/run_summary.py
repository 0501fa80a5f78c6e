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
from culpable._model.methods import ACCEPTS, NEEDS, RETURNS, traits_of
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
    """Returns a key that two verdicts share if `step_results` and this module treat them alike."""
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
    broken: tuple[int, ...]
    """The places of the failed contract checks among the verdict's checks."""


class _ContractChecks:
    """A verdict's checks on handoffs, each with its place, by the step that they are on."""

    def __init__(self, verdict: Verdict, workers: Workers) -> None:
        self.returns: dict[int | None, list[tuple[int, Check]]] = defaultdict(list)
        self.accepts: dict[int | None, list[tuple[int, Check]]] = defaultdict(list)
        self.needs: dict[int | None, list[tuple[int, Check]]] = defaultdict(list)
        for place, check in enumerate(verdict.checks):
            traits = traits_of(check)
            if traits is RETURNS:
                self.returns[workers.owner(check.step)].append((place, check))
            elif traits is ACCEPTS:
                self.accepts[workers.owner(check.consumer_step)].append((place, check))
            elif traits is NEEDS:
                self.needs[workers.owner(check.consumer_step)].append((place, check))


def handoffs(verdict: Verdict, workers: Workers) -> Iterator[HandoffResult]:
    """Yields the result of each handoff between two workers of a run."""
    owner = workers.owner
    checks = _ContractChecks(verdict, workers)
    for target, sources in _sources_by_target(verdict, workers).items():
        caller = owner(verdict.run.steps[target].parent)
        for source, direct in sources.items():
            results: dict[int, Passed] = {}
            for place, check in checks.accepts[target]:
                # A contract that only another producer broke is one that this producer kept.
                is_broken = check.status == "fail"
                results[place] = owner(check.step) != source if is_broken else passed_of(check)
            if source not in (target, caller):  # What a caller returns was not handed on here.
                for place, check in checks.returns[source]:
                    results[place] = passed_of(check)
            judged = [check for _, check in checks.needs[target] if owner(check.step) == source]
            if (
                not results
                and not judged
                and _is_within_one_agent(verdict.run, workers, source, target)
            ):
                continue
            yield HandoffResult(
                source,
                target,
                contract=all_passed(results.values()),
                judged=all_passed(map(passed_of, judged)),
                direct=direct,
                broken=tuple(place for place, passed in results.items() if passed is False),
            )


def _is_within_one_agent(run: Run, workers: Workers, source: int | None, target: int) -> bool:
    """Returns whether a prebuilt agent only read what it had itself written in an earlier round."""
    label = run.steps[target].label
    if source is None or run.steps[source].label != label:
        return False
    return label_at(run, target) != label or target in workers.prebuilt


def _sources_by_target(verdict: Verdict, workers: Workers) -> dict[int, dict[int | None, bool]]:
    """Returns the producers of each step's input, each with `HandoffResult.direct`."""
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
    """Returns the agents in order, each once, whichever parallel branch happened to start first."""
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
    """Returns each agent with its version and its model, which may be that of a call in it."""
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
    """Returns the agents that had the faulty work before them, and then failed their own checks."""
    cause, run = verdict.cause, verdict.run
    if cause is None or not verdict.secondary:
        return set()
    feeds = [(edge.source, edge.target) for edge in run.edges]
    feeds += [(step.index, step.parent) for step in run.steps if step.parent is not None]
    starts = range(len(run.steps)) if cause.step is None else [cause.step]
    reached = reached_from(starts, feeds).keys()
    failed_own_checks = {
        check.step
        for check in verdict.checks
        if check.status == "fail" and traits_of(check).option in ("checks", "rubric")
    }
    missed = reached & failed_own_checks
    names = {labels_of(s)[0] for s in verdict.secondary if s.step in missed}
    return {name for name in names if name and name != labels_of(cause)[0]}
