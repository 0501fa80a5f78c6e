"""Where to look in a run that went wrong."""

from culpable._diagnose.detect import hints_for
from culpable._diagnose.weights import Weights
from culpable._evidence.questions import Asked, Questions
from culpable._graph.reach import reaching
from culpable._judging.session import NoAnswer
from culpable._model import Signal, Verdict, evolve
from culpable._model.methods import outcome_status

_MOST_HANDOFFS = 24


def handoffs_to_the_result(verdict: Verdict, questions: Questions) -> list[Asked]:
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
    asked = [questions.on_handoff(*pair, needs=None) for pair in handoffs[:_MOST_HANDOFFS]]
    if len(handoffs) > _MOST_HANDOFFS:
        reason = f"only the first {_MOST_HANDOFFS} of {len(handoffs)} handoffs were judged"
        asked.append(
            Asked(NoAnswer(reason, skipped=True), {"name": "handoff", "method": "handoff"})
        )
    return asked


def with_suspects(verdict: Verdict, weights: Weights) -> Verdict:
    from culpable._diagnose.suspicion import suspects

    run, signals = verdict.run, verdict.signals
    if run.error or outcome_status(verdict.checks) == "fail":
        signals += (Signal(kind="failed"),)
    return evolve(verdict, suspects=suspects(run, signals, hints_for(verdict), weights))
