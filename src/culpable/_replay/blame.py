"""From what a repair did to the checks that the rule reads."""

from collections.abc import Sequence
from typing import Any

from culpable._model import Check, Run, Step, Verdict
from culpable._model.graph.origin import origin_of
from culpable._model.snapshot import snapshot
from culpable._model.values.messages import fingerprint
from culpable._replay.comparison import Conclusion
from culpable._replay.repair import BoundRepair


def checks_for(
    repairs: Sequence[BoundRepair], finding: Conclusion, verdict: Verdict, source: str = "replay"
) -> list[Check]:
    what = " and ".join(map(str, repairs))
    several = len(repairs) > 1
    mends = finding.answer == "mends"
    if source == "model":
        claim = f"the judge thinks that {what} would {'' if mends else 'not '}mend the run"
    elif mends and several:
        claim = f"{what} mends the run together, and neither does alone"
        claim = claim.replace("neither", "none") if len(repairs) > 2 else claim
    else:
        claim = f"{what} {'mends' if mends else 'does not mend'} the run"
    status = {"mends": "fail", "futile": "pass"}.get(finding.answer, "skipped")
    if status == "skipped":
        claim = f"{what} proves nothing"
    parties = [(each, party) for each in repairs for party in _parties(each, verdict, status)]
    steps = sorted({party["step"] for _, party in parties} - {None})
    shared: dict[str, Any] = {
        "name": "control" if finding.answer == "chance" else "repair",
        "method": "control" if finding.answer == "chance" else "repair",
        "status": status,
        "source": source,
        "reason": f"{claim}: {finding.reason}",
        "related": tuple(steps) if mends and len(steps) > 1 else (),
    }
    checks = [Check(**shared, **party, category=each.repair.kind) for each, party in parties]
    return checks[:1] if status == "skipped" else checks


def _parties(each: BoundRepair, verdict: Verdict, status: str) -> list[dict[str, Any]]:
    """Who answers for it. A repair that mends names one call of an agent, not all of them."""
    if each.repair.kind == "evidence":
        found = [_producers(each, step, verdict.run) for step in each.steps]
        if status == "fail":
            return next(filter(None, found), [{"step": each.steps[0].index}])
        if not any(found):
            found = [_producers(each, step, verdict.run, changed=False) for step in each.steps]
        return list({party["step"]: party for parties in found for party in parties}.values())
    if status != "fail":
        return [{"step": step.index} for step in each.steps]
    accused = {cause.step for cause in (verdict.cause, *verdict.secondary) if cause}
    excused = {cause.step for cause in verdict.bystanders}
    value = fingerprint(snapshot(each.repair.value))

    def unlikely(step: Step) -> tuple[bool, ...]:
        unchanged = fingerprint(step.output) == value or each.repair.value in step.goto
        return unchanged, step.index not in accused, step.index in excused

    return [{"step": min(each.steps, key=unlikely).index}]


def _producers(
    each: BoundRepair, consumer: Step, run: Run, changed: bool = True
) -> list[dict[str, Any]]:
    given = consumer.input
    parties: dict[int | None, dict[str, Any]] = {}
    for name, value in each.repair.value.items():
        held = isinstance(given, dict) and name in given
        if changed and held and fingerprint(given[name]) == fingerprint(snapshot(value)):
            continue
        missing = isinstance(given, dict) and not held
        location = (name,) if isinstance(given, dict) else ()
        producer = origin_of(run.steps, run.input, consumer, location, missing).step
        handoff = {"consumer": consumer.agent, "consumer_step": consumer.index}
        parties.setdefault(producer, {"step": producer})
        if missing or producer is None:
            parties[producer] |= handoff
    return list(parties.values())


def first_step(each: BoundRepair, verdict: Verdict) -> int:
    steps = (party["step"] for party in _parties(each, verdict, "pass"))
    return min(-1 if step is None else step for step in steps)
