"""The rule: one pure function from a run and its checks to a verdict.

| module | job |
|---|---|
| `status` | whether the run is bad, what is expected in it, and whether it has passed |
| `nominees` | every failure, what replays confirm and clear, and how a verdict gives one |
| `set_aside` | the failures that did not matter |
| `recovery` | those that a later step made good, with `repeats`, `revisions` and `reviews` |
| `causal_order` | which of the rest came first |
| `signs` | when a sign is the likely cause |
"""

from collections.abc import Sequence

from culpable._attribution.rule.causal_order import earliest_first, in_causal_order
from culpable._attribution.rule.nominees import (
    Nominee,
    after_replays,
    cause_of,
    nominate,
    others_than,
)
from culpable._attribution.rule.set_aside import set_aside
from culpable._attribution.rule.signs import likely_cause, without_signs
from culpable._attribution.rule.status import is_result_checked, symptom_of
from culpable._model import Cause, Check, Gap, Run, Signal, Verdict, build, evolve
from culpable._model.graph.order import Order
from culpable._model.verdict import Status
from culpable._model.workers import worker_at


def decide(run: Run, checks: Sequence[Check], signals: Sequence[Signal] = ()) -> Verdict:
    """Return the verdict that the evidence supports. The same evidence gives the same verdict.

    Args:
        run: The finished run.
        checks: All the evidence on it, from contracts, checks, detectors, judges and replays.
        signals: What its user did or said about it.

    Example:
        >>> from culpable import Step
        >>> run = Run(id="1", steps=(Step(index=0, agent="draft"),))
        >>> decide(run, [Check(name="is_polite", status="fail", step=0)]).cause.agent
        'draft'
    """
    verdict = _without_cause(run, checks, signals)
    nominees = nominate(run, checks)
    if not nominees:
        return verdict

    order = Order(run)
    is_bad = verdict.symptom is not None
    nominees = set_aside(nominees, run, checks, order, is_bad)
    nominees = after_replays(nominees, run, checks)
    survivors, bystanders = in_causal_order(without_signs(nominees), run, order)
    signs = [each for each in nominees if each.is_sign and not each.excuse]
    warnings = earliest_first(signs, run, order)

    if survivors:
        cause, *secondary = _causes(survivors, run)
        verdict = evolve(verdict, status="attributed", cause=cause, secondary=tuple(secondary))
    elif is_bad:
        sign = likely_cause(signs, run, checks, order)
        if sign is not None:
            cause = evolve(cause_of(sign, run), basis="suspected")
            verdict = evolve(verdict, status="attributed", cause=cause)
            bystanders = others_than(sign, bystanders)
            warnings = others_than(sign, warnings)
    return evolve(verdict, bystanders=_causes(bystanders, run), warnings=_causes(warnings, run))


def _without_cause(run: Run, checks: Sequence[Check], signals: Sequence[Signal]) -> Verdict:
    """Return the verdict that stands if nobody is to blame."""
    symptom = symptom_of(run, checks, signals)
    gaps = tuple(_gap_of(check, run) for check in checks if not check.answered)
    status: Status
    if symptom:
        status = "unexplained"
    elif not gaps and is_result_checked(run, checks):
        status = "passed"
    else:
        status = "unchecked"
    evidence = {"run": run, "checks": tuple(checks), "signals": tuple(signals), "gaps": gaps}
    return build(Verdict, evidence | {"status": status, "symptom": symptom})


def _gap_of(check: Check, run: Run) -> Gap:
    agent, _ = worker_at(run, check.step)
    return Gap(name=check.name, reason=check.reason, step=check.step, agent=agent)


def _causes(nominees: Sequence[Nominee], run: Run) -> tuple[Cause, ...]:
    return tuple(cause_of(each, run) for each in nominees)
