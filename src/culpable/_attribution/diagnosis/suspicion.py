"""Suspicion: where to look first in a bad run. It orders suspects and never names a cause."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from culpable._attribution.diagnosis.weights import Weights
from culpable._model import Hint, Run, Signal, Suspect, build
from culpable._model.graph.episode import ANSWER, INPUT, Link, Nesting, episode_of, role_of
from culpable._model.graph.order import ancestors
from culpable._model.graph.traverse import distances, leading_to
from culpable._model.signals import is_dissatisfied
from culpable._model.text import one_line, shortened

__all__ = ["Weights", "suspects"]

_DEFAULTS = Weights()
_GAINS_SHOWN = 3
_MOST = 1e100
_WORDING = {
    "produces": "produced {}",
    "uses": "used by {}",
    "provided_to": "provided to {}",
    "parent_to_child": "called {}",
    "evaluated_by": "evaluated by {}",
}

_Part: TypeAlias = tuple[float, str]
_Moment: TypeAlias = tuple[int, bool]
"""A step, and whether this is its end. A parent starts before its children and ends after them,
so with two moments a step, calls and returns make no cycle."""


class _Gain(NamedTuple):
    amount: float
    link: Link


def suspects(
    run: Run, signals: Sequence[Signal], hints: Sequence[Hint], weights: Weights = _DEFAULTS
) -> tuple[Suspect, ...]:
    """Every step but plumbing with its share of the suspicion, highest first."""
    evidence = _evidence(run, hints, weights)
    own = _own_parts(run, signals, evidence, weights)
    base = {index: math.fsum(amount for amount, _ in parts) for index, parts in enumerate(own)}
    links = [link for link in episode_of(run).links if link.source != INPUT]
    distance = distances(leading_to([ANSWER], (link[:2] for link in links)))
    gains = _propagate(run, links, base | {ANSWER: weights.priors["other"]}, distance, weights)
    scores = [math.fsum([base[i], *(gain.amount for gain in gains[i])]) for i in range(len(own))]
    steps = [step for step in run.steps if not step.plumbing]
    total = math.fsum(scores[step.index] for step in steps)
    # Ties go to the step furthest upstream and then by name, never to who happened to start first.
    order = sorted(steps, key=lambda s: (-scores[s.index], -distance.get(s.index, 0), s.agent))
    return tuple(
        build(
            Suspect,
            {
                "agent": step.agent,
                "step": step.index,
                "share": scores[step.index] / total if total else 1 / len(steps),
                "trail": _trail(run, own[step.index], gains[step.index]),
                "reason": max(evidence.get(step.index, ()), default=(0, ""))[1],
            },
        )
        for step in order
    )


def _role(run: Run, index: int, weights: Weights) -> str:
    role = role_of(run.steps[index]) if index >= 0 else "other"
    return role if role in weights.priors else "other"


def _own_parts(
    run: Run, signals: Sequence[Signal], evidence: dict[int, list[_Part]], weights: Weights
) -> list[list[_Part]]:
    facts = sorted(_facts(run, signals) & weights.signals.keys())
    by_role = {
        role: [(prior, f"prior for the role {role}")]
        + [(weights.signals[fact].get(role, 0.0), fact.replace("_", " ")) for fact in facts]
        for role, prior in weights.priors.items()
    }
    return [
        [*by_role[_role(run, step.index, weights)], *evidence.get(step.index, ())]
        for step in run.steps
    ]


def _evidence(run: Run, hints: Sequence[Hint], weights: Weights) -> dict[int, list[_Part]]:
    """What each step has against it. What is against an agent's plumbing is against the agent."""
    raised = [
        Hint(kind="tool_error", step=step.index, reason=step.error)
        for step in run.steps
        if step.error and role_of(step) == "tool"
    ]
    parts: dict[int, dict[str, _Part]] = {}
    for hint in (*hints, *raised):
        around = (run.steps[hint.step], *ancestors(run, hint.step))
        owner = next((step.index for step in around if not step.plumbing), hint.step)
        if weight := weights.hints.get(hint.kind, 0.0):
            reason = f": {one_line(shortened(hint.reason, 160))}" if hint.reason else ""
            parts.setdefault(owner, {})[hint.kind] = weight, hint.kind.replace("_", " ") + reason
    return {index: list(by_kind.values()) for index, by_kind in parts.items()}


def _facts(run: Run, signals: Sequence[Signal]) -> set[str]:
    kinds = {signal.kind for signal in signals}
    if run.error or kinds & {"failed", "unfinished", "empty"}:
        kinds.add("failed_task")
    if is_dissatisfied(signals):
        kinds.add("low_satisfaction")
    return kinds


def _propagate(
    run: Run, links: Sequence[Link], base: dict[int, float], distance: dict[int, int], w: Weights
) -> dict[int, list[_Gain]]:
    """What each step gains. Every edge is crossed once, when its target's score is complete."""
    nesting = Nesting(run)
    needs: dict[_Moment, list[tuple[_Moment, Link | None]]] = {}
    for index in distance:
        needs[index, True], needs[index, False] = [], [((index, True), None)]
    for link in links:
        source, target, relation = link
        if target in distance or relation == "evaluated_by":
            receives = (target, nesting.holds(target, source))
            needs[source, not nesting.holds(source, target)].append((receives, link))
    gains: dict[int, list[_Gain]] = {index: [] for index in base}
    score: dict[_Moment, float] = {}
    for moment in _latest_first(needs):
        index = moment[0]
        amounts = [base[index]] if moment[1] else [score.get((index, True), base[index])]
        factor = w.multipliers[_role(run, index, w)] * _decay(w.decay, distance[index]) * w.damping
        for other, via in needs[moment]:
            if via is not None:
                amounts.append(score.get(other, base[other[0]]) * w.edges[via.relation] * factor)
                gains[index].append(_Gain(amounts[-1], via))
        # Thousands of layers of dense fan-out could otherwise overflow.
        score[moment] = min(math.fsum(amounts), _MOST)
    return gains


def _latest_first(needs: dict[_Moment, list[tuple[_Moment, Link | None]]]) -> Iterator[_Moment]:
    """Each moment after those it needs. In a true cycle one edge carries only a base score."""
    seen: set[_Moment] = set()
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
    rate = min(table[-1] / table[-2], 1.0) if len(table) > 1 and table[-2] else 1.0
    return table[-1] * rate ** (distance - len(table) + 1)


def _trail(run: Run, own: list[_Part], gains: list[_Gain]) -> tuple[str, ...]:
    def name(index: int) -> str:
        return "the final answer" if index < 0 else f"{run.steps[index].label} (step {index})"

    ranked = sorted(gains, key=lambda gain: (-gain.amount, name(gain.link.target)))
    parts = own + [
        (amount, one_line(_WORDING[link.relation].format(name(link.target))))
        for amount, link in ranked[:_GAINS_SHOWN]
    ]
    if rest := ranked[_GAINS_SHOWN:]:
        parts.append((math.fsum(gain.amount for gain in rest), f"from {len(rest)} more steps"))
    parts.sort(key=lambda part: -part[0])
    return tuple(f"+{amount:.3f} {what}" for amount, what in parts if amount >= 0.0005)
