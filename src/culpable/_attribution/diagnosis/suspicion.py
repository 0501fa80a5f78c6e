"""Suspicion: where to look first in a bad run. It orders suspects and never names a cause."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from culpable._attribution.diagnosis.weights import Weights
from culpable._model import Hint, Run, Signal, Suspect, build
from culpable._model.graph.episode import ANSWER, INPUT, Link, Nesting, episode_of, role_of_step
from culpable._model.graph.order import ancestors, end_of, start_of
from culpable._model.graph.traverse import distances, leading_to
from culpable._model.signals import is_dissatisfied
from culpable._model.text import one_line, shortened
from culpable._model.workers import worker_at

_GAINS_SHOWN = 3
_HIGHEST_SCORE = 1e100
_WORDING = {
    "produces": "produced {}",
    "uses": "used by {}",
    "provided_to": "provided to {}",
    "parent_to_child": "called {}",
    "evaluated_by": "evaluated by {}",
}


class _Part(NamedTuple):
    """A part of a step's score, with the words for it in the trail."""

    amount: float
    words: str


class _Gain(NamedTuple):
    """What a step gains along one of the edges that leave it."""

    amount: float
    link: Link


_Needs: TypeAlias = dict[int, list[tuple[int, Link | None]]]
"""The later moments whose scores each moment needs, with the edge that leads to each.

A moment is a step's start or its end. A parent starts before its children and ends after them, so
with two moments for each step, calls and returns make no cycle.
"""


def suspects(
    run: Run, signals: Sequence[Signal], hints: Sequence[Hint], weights: Weights
) -> tuple[Suspect, ...]:
    """Return every step but plumbing with its share of the suspicion, highest first."""
    evidence = _evidence(run, hints, weights)
    by_role = _parts_by_role(run, signals, weights)
    own_parts, own_scores = {}, {ANSWER: weights.priors["other"]}
    for step in run.steps:
        parts = by_role[_role(run, step.index, weights)] + evidence.get(step.index, [])
        own_parts[step.index] = parts
        own_scores[step.index] = math.fsum(part.amount for part in parts)

    links = [link for link in episode_of(run).links if link.source != INPUT]
    distance = distances(leading_to([ANSWER], ((link.source, link.target) for link in links)))
    gains = _gains(run, _needs(run, links, distance), own_scores, distance, weights)
    steps = [step for step in run.steps if not step.plumbing]
    scores = {}
    for step in steps:
        gained = (gain.amount for gain in gains[step.index])
        scores[step.index] = math.fsum([own_scores[step.index], *gained])

    # Ties go to the step furthest upstream and then by name, never to who happened to start first.
    steps.sort(key=lambda step: (-scores[step.index], -distance.get(step.index, 0), step.agent))
    total = math.fsum(scores.values())
    ranked = []
    for step in steps:
        share = scores[step.index] / total if total else 1 / len(steps)
        trail = _trail(run, own_parts[step.index], gains[step.index])
        reason = max(evidence.get(step.index, [_Part(0, "")])).words
        agent, _ = worker_at(run, step.index)
        fields = {"agent": agent, "step": step.index, "share": share, "trail": trail}
        ranked.append(build(Suspect, fields | {"reason": reason}))
    return tuple(ranked)


def _role(run: Run, index: int, weights: Weights) -> str:
    role = role_of_step(run.steps[index]) if index >= 0 else "other"
    return role if role in weights.priors else "other"


def _parts_by_role(run: Run, signals: Sequence[Signal], weights: Weights) -> dict[str, list[_Part]]:
    """Return what a step starts with: its role's prior, and what the signals add to that role."""
    kinds = {signal.kind for signal in signals}
    if run.error or kinds & {"failed", "unfinished", "empty"}:
        kinds.add("failed_task")
    if is_dissatisfied(signals):
        kinds.add("low_satisfaction")
    by_role = {}
    for role, prior in weights.priors.items():
        by_role[role] = [_Part(prior, f"prior for the role {role}")]
        for kind in sorted(kinds & weights.signals.keys()):
            amount = weights.signals[kind].get(role, 0.0)
            by_role[role].append(_Part(amount, kind.replace("_", " ")))
    return by_role


def _evidence(run: Run, hints: Sequence[Hint], weights: Weights) -> dict[int, list[_Part]]:
    """Return what speaks against each step. That against an agent's plumbing goes to the agent."""
    raised = [
        Hint(kind="tool_error", step=step.index, reason=step.error)
        for step in run.steps
        if step.error and role_of_step(step) == "tool"
    ]
    by_kind: dict[int, dict[str, _Part]] = defaultdict(dict)
    for hint in (*hints, *raised):
        if not weights.hints.get(hint.kind):
            continue
        around = (run.steps[hint.step], *ancestors(run, hint.step))
        owner = next((step.index for step in around if not step.plumbing), hint.step)
        words = hint.kind.replace("_", " ")
        if hint.reason:
            words += f": {one_line(shortened(hint.reason, 160))}"
        by_kind[owner][hint.kind] = _Part(weights.hints[hint.kind], words)
    return {index: list(parts.values()) for index, parts in by_kind.items()}


def _needs(run: Run, links: Sequence[Link], on_the_way: Collection[int]) -> _Needs:
    """Return the graph of the moments of those steps that are on the way to the answer."""
    nesting = Nesting(run)
    needs: _Needs = {}
    for index in on_the_way:
        needs[end_of(index)] = []
        needs[start_of(index)] = [(end_of(index), None)]
    for link in links:
        source, target, relation = link
        if target in on_the_way or relation == "evaluated_by":
            sends = start_of(source) if nesting.holds(source, target) else end_of(source)
            receives = end_of(target) if nesting.holds(target, source) else start_of(target)
            needs[sends].append((receives, link))
    return needs


def _gains(
    run: Run,
    needs: _Needs,
    own_scores: dict[int, float],
    distance: dict[int, int],
    weights: Weights,
) -> dict[int, list[_Gain]]:
    """Return what each step gains. An edge is crossed once, when its target's score is complete."""
    gains: dict[int, list[_Gain]] = defaultdict(list)
    scores: dict[int, float] = {}
    for moment in _latest_first(needs):
        index = _step_of(moment)
        # A step's start comes after its end here, and takes over that score.
        amounts = [scores.get(end_of(index), own_scores[index])]
        multiplier = weights.multipliers[_role(run, index, weights)]
        factor = multiplier * _decay(weights.decay, distance[index]) * weights.damping
        for later, link in needs[moment]:
            if link is not None:
                score = scores.get(later, own_scores[_step_of(later)])
                amounts.append(score * weights.edges[link.relation] * factor)
                gains[index].append(_Gain(amounts[-1], link))
        # Thousands of layers of dense fan-out could otherwise overflow.
        scores[moment] = min(math.fsum(amounts), _HIGHEST_SCORE)
    return gains


def _step_of(moment: int) -> int:
    return moment // 2


def _latest_first(needs: _Needs) -> Iterator[int]:
    """Yield each moment after those that it needs. In a cycle, one edge carries an own score."""
    seen: set[int] = set()
    for first in needs:
        if first in seen:
            continue
        seen.add(first)
        stack = [(first, iter(needs[first]))]
        while stack:
            for other, _ in stack[-1][1]:
                if other not in seen and other in needs:
                    seen.add(other)
                    stack.append((other, iter(needs[other])))
                    break
            else:
                yield stack.pop()[0]


def _decay(table: Sequence[float], distance: int) -> float:
    if distance < len(table):
        return table[distance]
    rate = 1.0
    if len(table) > 1 and table[-2]:
        rate = min(table[-1] / table[-2], 1.0)
    return table[-1] * rate ** (distance - len(table) + 1)


def _trail(run: Run, own_parts: list[_Part], gains: list[_Gain]) -> tuple[str, ...]:
    """Return what a step's score is made of, the largest part first."""

    def name(index: int) -> str:
        return "the final answer" if index < 0 else f"{run.steps[index].label} (step {index})"

    ranked = sorted(gains, key=lambda gain: (-gain.amount, name(gain.link.target)))
    parts = list(own_parts)
    for amount, link in ranked[:_GAINS_SHOWN]:
        parts.append(_Part(amount, one_line(_WORDING[link.relation].format(name(link.target)))))
    rest = [gain.amount for gain in ranked[_GAINS_SHOWN:]]
    if rest:
        parts.append(_Part(math.fsum(rest), f"from {len(rest)} more steps"))
    parts.sort(key=lambda part: -part.amount)
    return tuple(f"+{amount:.3f} {words}" for amount, words in parts if amount >= 0.0005)
