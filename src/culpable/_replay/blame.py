"""Turns what replays showed about some repairs into checks that the rule can weigh."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from culpable._model import Check, Run, Step, Verdict
from culpable._model.graph.origin import origin_of
from culpable._model.snapshot import snapshot
from culpable._model.values.messages import fingerprint
from culpable._replay.repair import BoundRepair
from culpable._replay.trials import Conclusion


class _Party(NamedTuple):
    """A step that answers for what a repair changed. `None` is the run's input."""

    step: int | None
    consumer: Step | None = None
    """The step that received the value, if the fault is in a handoff."""


def checks_on(
    repairs: Sequence[BoundRepair],
    conclusion: Conclusion,
    verdict: Verdict,
    source: Literal["replay", "model"] = "replay",
) -> list[Check]:
    """Return a check on each step that the repairs accuse or clear, or else one gap."""
    status: Literal["pass", "fail", "skipped"]
    if conclusion.answer == "mends":
        status = "fail"
        parties = [(bound, party) for bound in repairs for party in _accused_by(bound, verdict)]
    else:
        status = "pass" if conclusion.answer == "futile" else "skipped"
        parties = [(bound, party) for bound in repairs for party in _tested_by(bound, verdict.run)]
    steps = sorted({party.step for _, party in parties if party.step is not None})
    method: Literal["control", "repair"] = "control" if conclusion.answer == "chance" else "repair"
    checks = [
        Check(
            name=method,
            method=method,
            status=status,
            source=source,
            reason=f"{_claim(repairs, conclusion, source)}: {conclusion.reason}",
            category=bound.repair.kind,
            step=party.step,
            consumer=party.consumer.agent if party.consumer else None,
            consumer_step=party.consumer.index if party.consumer else None,
            related=tuple(steps) if status == "fail" and len(steps) > 1 else (),
        )
        for bound, party in parties
    ]
    return checks[:1] if status == "skipped" else checks


def first_step(bound: BoundRepair, run: Run) -> int:
    """Return the earliest step whose work a repair tests, or -1 for the run's input."""
    return min(-1 if party.step is None else party.step for party in _tested_by(bound, run))


def accused_steps(verdict: Verdict) -> list[int | None]:
    """Return the steps of a verdict's cause and its secondary causes."""
    return [cause.step for cause in (verdict.cause, *verdict.secondary) if cause]


def _claim(repairs: Sequence[BoundRepair], conclusion: Conclusion, source: str) -> str:
    what = " and ".join(map(str, repairs))
    if conclusion.answer not in ("mends", "futile"):
        return f"{what} proves nothing"
    if source == "model":
        would = "would" if conclusion.answer == "mends" else "would not"
        return f"the judge thinks that {what} {would} mend the run"
    if conclusion.answer == "futile":
        return f"{what} does not mend the run"
    if len(repairs) == 1:
        return f"{what} mends the run"
    neither = "neither" if len(repairs) == 2 else "none"
    return f"{what} mends the run together, and {neither} does alone"


def _accused_by(bound: BoundRepair, verdict: Verdict) -> list[_Party]:
    """Return whom a repair that mends the run accuses: one call of an agent, not all of them."""
    if bound.repair.kind == "evidence":
        for step in bound.steps:
            if producers := _producers(_changed_fields(bound, step), step, verdict.run):
                return producers
        return [_Party(bound.steps[0].index)]
    accused = accused_steps(verdict)
    excused = {cause.step for cause in verdict.bystanders}
    value = fingerprint(snapshot(bound.repair.value))

    def unlikelihood(step: Step) -> tuple[bool, ...]:
        is_unchanged = fingerprint(step.output) == value or bound.repair.value in step.goto
        return is_unchanged, step.index not in accused, step.index in excused

    return [_Party(min(bound.steps, key=unlikelihood).index)]


def _tested_by(bound: BoundRepair, run: Run) -> list[_Party]:
    """Return all whose work a repair replaces."""
    if bound.repair.kind != "evidence":
        return [_Party(step.index) for step in bound.steps]
    fields = [_changed_fields(bound, step) for step in bound.steps]
    if not any(fields):
        fields = [list(bound.repair.value)] * len(bound.steps)
    parties = {}
    for names, step in zip(fields, bound.steps, strict=True):
        parties.update({party.step: party for party in _producers(names, step, run)})
    return list(parties.values())


def _changed_fields(bound: BoundRepair, consumer: Step) -> list[str]:
    """Return the fields to which a repair of the evidence gives another value than they had."""
    given = consumer.input if isinstance(consumer.input, dict) else {}
    return [
        name
        for name, value in bound.repair.value.items()
        if name not in given or fingerprint(given[name]) != fingerprint(snapshot(value))
    ]


def _producers(fields: Sequence[str], consumer: Step, run: Run) -> list[_Party]:
    """Return who wrote these fields of a step's input, or should have."""
    has_fields = isinstance(consumer.input, dict)
    parties: dict[int | None, _Party] = {}
    for name in fields:
        is_missing = has_fields and name not in consumer.input
        location = (name,) if has_fields else ()
        producer = origin_of(run.steps, run.input, consumer, location, is_missing).step
        if is_missing or producer is None:
            parties[producer] = _Party(producer, consumer)
        else:
            parties.setdefault(producer, _Party(producer))
    return list(parties.values())
