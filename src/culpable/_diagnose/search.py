"""Where to look in a run that went wrong."""

from typing import TypeAlias

from culpable._diagnose.detect import hints_for
from culpable._diagnose.weights import Weights
from culpable._evidence.questions import Asked, Questions
from culpable._graph.order import ancestors
from culpable._graph.reach import reaching
from culpable._judging.session import NoAnswer
from culpable._model import Signal, Step, Verdict, evolve
from culpable._model.methods import outcome_status

Handoff: TypeAlias = tuple[Step, Step]

_MOST_HANDOFFS = 24


def handoffs_to_the_result(verdict: Verdict, questions: Questions, is_read: bool) -> list[Asked]:
    """Questions on the handoffs that lead to the result: one for each producer, then the rest.

    `is_read` says that the whole run will be read too. That answers for what a producer added to a
    shared history, so it is not asked about again for each of its later readers.
    """
    run = verdict.run
    if run.transcript:
        return []  # Everyone saw the whole history, so no handoff could drop anything.
    heard = reaching(verdict.run)
    excused = {cause.step for cause in verdict.bystanders}
    judged = {(c.step, c.consumer_step) for c in verdict.checks if c.method == "handoff"}
    handoffs = [
        (producer, consumer)
        for producer, consumer in questions.handoffs()
        if producer.kind == consumer.kind == "agent"
        and consumer.index in heard
        and producer.index not in excused
        and (producer.index, consumer.index) not in judged
    ]
    nearest: dict[int, Handoff] = {}
    others: list[Handoff] = []
    for handoff in sorted(handoffs, key=_indices):
        producer = handoff[0]
        is_nearest = nearest.setdefault(producer.index, handoff) is handoff
        if not is_nearest and not (is_read and _only_appends(producer)):
            others.append(handoff)
    marked = {
        step.index
        for hint in (hints_for(verdict) if len(nearest) + len(others) > _MOST_HANDOFFS else ())
        for step in (run.steps[hint.step], *ancestors(run, hint.step))
    }
    chosen: list[Handoff] = []
    for tier in (
        [each for each in nearest.values() if not marked.isdisjoint(_indices(each))],
        [each for each in nearest.values() if marked.isdisjoint(_indices(each))],
        others,
    ):
        chosen += _spread(tier, _MOST_HANDOFFS - len(chosen))
    asked = [questions.on_handoff(*each, needs=None) for each in sorted(chosen, key=_indices)]
    if (total := len(nearest) + len(others)) > len(chosen):
        reason = f"only {len(chosen)} of {total} handoffs were judged"
        asked.append(
            Asked(NoAnswer(reason, skipped=True), {"name": "handoff", "method": "handoff"})
        )
    return asked


def _indices(handoff: Handoff) -> tuple[int, int]:
    return handoff[0].index, handoff[1].index


def _only_appends(step: Step) -> bool:
    return bool(step.writes) and set(step.writes or ()) <= set(step.appends)


def _spread(handoffs: list[Handoff], most: int) -> list[Handoff]:
    """At most so many, evenly apart, with the last one among them."""
    if len(handoffs) <= most:
        return handoffs
    last = len(handoffs) - 1
    return [handoffs[last - last * place // max(most - 1, 1)] for place in range(most)]


def with_suspects(verdict: Verdict, weights: Weights) -> Verdict:
    from culpable._diagnose.suspicion import suspects

    run, signals = verdict.run, verdict.signals
    if run.error or outcome_status(verdict.checks) == "fail":
        signals += (Signal(kind="failed"),)
    return evolve(verdict, suspects=suspects(run, signals, hints_for(verdict), weights))
