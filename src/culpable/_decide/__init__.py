"""The rule: one pure function from a run and its checks to a verdict."""

from collections.abc import Sequence

from culpable._decide.nominees import cause_of, in_causal_order, nominate
from culpable._decide.replay_evidence import tested
from culpable._decide.set_aside import set_aside
from culpable._decide.signs import first_lead, standing_signs, without_signs
from culpable._decide.symptom import symptom_of
from culpable._graph.order import Order
from culpable._model import Check, Gap, Run, Signal, Verdict, build, evolve
from culpable._model.methods import finished_review, outcome_status, traits_of
from culpable._model.verdict import Status


def decide(run: Run, checks: Sequence[Check], signals: Sequence[Signal] = ()) -> Verdict:
    symptom = symptom_of(run, checks, signals)
    gaps = _gaps_in(run, checks)
    verdict = {"run": run, "checks": tuple(checks), "signals": tuple(signals), "gaps": gaps}
    if nominees := nominate(run, checks):
        order = Order(run)
        ended_well = not symptom and outcome_status(checks) == "pass"
        nominees = tested(set_aside(nominees, run, checks, order, ended_well), run, checks)
        survivors, bystanders = in_causal_order(without_signs(nominees), run, order)
        signs = standing_signs(nominees, run, order)
        if symptom and not survivors and (lead := first_lead(signs, checks)):
            survivors = [lead]
            bystanders = [each for each in bystanders if each.check.step != lead.check.step]
        verdict["bystanders"] = tuple(cause_of(each, run) for each in bystanders)
        verdict["warnings"] = tuple(cause_of(each, run) for each in signs if each not in survivors)
        if survivors:
            cause, *secondary = (cause_of(each, run) for each in survivors)
            if survivors[0].is_sign:
                cause = evolve(cause, basis="suspected")
            verdict |= {"cause": cause, "secondary": tuple(secondary)}
    status = "attributed" if "cause" in verdict else _without_cause(symptom, checks, gaps)
    return build(Verdict, verdict | {"status": status, "symptom": symptom})


def _without_cause(symptom: str | None, checks: Sequence[Check], gaps: Sequence[Gap]) -> Status:
    if symptom:
        return "unexplained"
    checked = any(traits_of(check).option for check in checks) or finished_review(checks)
    return "passed" if checked and not gaps else "unchecked"


def _gaps_in(run: Run, checks: Sequence[Check]) -> tuple[Gap, ...]:
    return tuple(
        Gap(
            name=check.name,
            reason=check.reason,
            step=check.step,
            agent=None if check.step is None else run.steps[check.step].agent,
        )
        for check in checks
        if not check.answered
    )
