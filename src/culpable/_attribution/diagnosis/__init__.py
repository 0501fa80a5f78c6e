"""Gathers the evidence on a finished run, cheapest first, and then calls the rule."""

from culpable._attribution.diagnosis.detect import Detection, usual_signs, with_advice
from culpable._attribution.diagnosis.gather import (
    NO_JUDGE,
    NOT_SAMPLED,
    DiagnosisInput,
    evidence_asked_for,
)
from culpable._attribution.diagnosis.weights import Weights
from culpable._attribution.rule import decide
from culpable._attribution.rule.status import symptom_of
from culpable._evidence.judging import NoAnswer
from culpable._evidence.signals import result_signals
from culpable._model import Cause, Signal, Verdict, evolve
from culpable._model.cause import FAILED
from culpable._model.evidence import merged
from culpable._model.methods import FAILURE_REVIEW_NAME, finished_review, outcome_status
from culpable._model.record import Later
from culpable._model.signals import FROM_USERS
from culpable._model.text import error_text
from culpable._model.verdict import with_gap
from culpable._runtime.plans import Plan

__all__ = ["NO_JUDGE", "DiagnosisInput", "diagnose"]

_CANNOT_GENERATE = NoAnswer("the judge has no generate(), so it cannot read a run", skipped=True)


def diagnose(given: DiagnosisInput) -> Plan[Verdict]:
    """Return the verdict on a run. This is a plan: it yields wherever it waits for a judge."""
    run = given.run
    checks = yield from evidence_asked_for(given)

    is_bad = symptom_of(run, checks, given.signals) is not None
    detection = Detection(run, given.signals, is_bad, given.baseline, given.redaction)
    checks += detection.checks()
    if given.baseline:
        checks = given.redacted(given.baseline.applied(run, checks, is_bad))
    signals = tuple(given.signals)
    for signal in result_signals(run, checks):
        if all(known.kind != signal.kind for known in given.signals):
            signals += (signal,)
    verdict = decide(run, checks, signals)

    if given.replay:
        found = yield from given.replay(_with_suspects(verdict, given.weights, detection))
        verdict = decide(run, merged(verdict.checks, given.redacted(found)), signals)
    if verdict.cause and verdict.cause.basis == "suspected":
        verdict = _with_signs_questioned(verdict, given, detection)
    if _needs_a_review(verdict, given):
        verdict = yield from _reviewed(verdict, given, detection)

    if verdict.status in FAILED:
        verdict = with_advice(_with_suspects(verdict, given.weights, detection))
        if run.thread is not None:
            verdict = _with_earlier_turns(verdict)
    return _finished(verdict, given, detection)


def _with_signs_questioned(
    verdict: Verdict, given: DiagnosisInput, detection: Detection
) -> Verdict:
    """Return the verdict after looking for evidence against a cause that is only a sign."""
    run = verdict.run
    try:
        against = detection.pointed_at_by_comment()
        is_in_baseline = given.baseline is not None and given.baseline.gap_for(run) is None
        if given.recent is not None and not is_in_baseline:
            against += usual_signs(verdict, given.recent())
    except Exception as error:
        reason = f"what speaks against the likely cause was not looked for: {error_text(error)}"
        return with_gap(verdict, "signs", reason)
    if not against:
        return verdict
    return decide(run, [*verdict.checks, *given.redacted(against)], verdict.signals)


def _needs_a_review(verdict: Verdict, given: DiagnosisInput) -> bool:
    """Whether the judge is to read the run: a bad one with no sure cause, or any if it reviews."""
    if verdict.cause and verdict.cause.basis != "suspected" and not _was_only_blocked(verdict):
        return False
    earlier = finished_review(verdict.checks)
    if verdict.symptom:
        return earlier is None or earlier.name != FAILURE_REVIEW_NAME or _has_new_feedback(given)
    if given.review is False or earlier is not None:
        return False
    if given.review:
        return True
    is_able = not isinstance(given.judge, NoAnswer) and given.judge.reviews_unasked
    return is_able and given.outcome is None and outcome_status(verdict.checks) is None


def _was_only_blocked(verdict: Verdict) -> bool:
    """Whether all that is wrong is a block, which did no harm if the review passes the run."""
    blocks = {(check.step, check.reason) for check in verdict.checks if check.method == "requires"}
    failures = filter(None, (verdict.cause, *verdict.secondary))
    return not verdict.symptom and all((each.step, each.reason) in blocks for each in failures)


def _has_new_feedback(given: DiagnosisInput) -> bool:
    new = [signal for signal in given.signals if signal not in given.run.signals]
    return any(signal.kind in FROM_USERS for signal in new)


def _reviewed(verdict: Verdict, given: DiagnosisInput, detection: Detection) -> Plan[Verdict]:
    """Return the verdict after the review, or with a gap that says why there was none."""
    judge = given.judge
    if isinstance(judge, NoAnswer):
        return _unreviewed(verdict, judge)
    if not judge.can_generate:
        return _unreviewed(verdict, _CANNOT_GENERATE)
    if not given.is_worth_judging(verdict.checks):
        return _unreviewed(verdict, NOT_SAMPLED)
    if not verdict.run.steps:
        return verdict

    from culpable._evidence.review import review  # Most programs have no judge.

    leads = _leads(verdict, detection)
    found = yield from review(verdict, leads, judge)
    found = given.redacted(found)
    kept = verdict.checks
    if any(check.answered for check in found):
        kept = tuple(check for check in kept if check.method != "review")
    return decide(verdict.run, [*kept, *found], verdict.signals)


def _unreviewed(verdict: Verdict, why: NoAnswer) -> Verdict:
    """Return the verdict with a gap, unless the run was passed or explained in another way."""
    if verdict.status not in ("unchecked", "unexplained"):
        return verdict
    return with_gap(verdict, "review", why.reason)


def _leads(verdict: Verdict, detection: Detection) -> list[Cause]:
    """Return the signs that the judge is told to look at."""
    signs = (verdict.cause, *verdict.warnings) if verdict.symptom else detection.warnings(verdict)
    return [sign for sign in signs if sign and sign.basis != "judged"]


def _finished(verdict: Verdict, given: DiagnosisInput, detection: Detection) -> Verdict:
    """Return the verdict with its cost, and with a run that a later diagnosis can start from."""
    run = evolve(given.run, checks=verdict.checks, signals=verdict.signals)
    changes: dict[str, object] = {"run": run}
    if not verdict.symptom:
        # Signs cost more than all the rest, and in most runs nobody reads them.
        changes["warnings"] = Later(lambda _: detection.warnings(verdict))
    if not isinstance(given.judge, NoAnswer):
        changes["cost"] = given.judge.cost
    no_baseline = given.baseline and given.baseline.gap_for(run)
    if no_baseline:
        changes["gaps"] = (*verdict.gaps, no_baseline)
    finished = evolve(verdict, **changes)
    if given.redaction and given.redaction.failure:
        failure = f"the redactor raised {given.redaction.failure}"
        return with_gap(finished, "redact", f"{failure}, so the text it was given is hidden")
    return finished


def _with_suspects(verdict: Verdict, weights: Weights, detection: Detection) -> Verdict:
    from culpable._attribution.diagnosis.suspicion import suspects

    run, signals = verdict.run, verdict.signals
    if run.error or outcome_status(verdict.checks) == "fail":
        signals += (Signal(kind="failed"),)
    return evolve(verdict, suspects=suspects(run, signals, detection.hints(verdict), weights))


def _with_earlier_turns(verdict: Verdict) -> Verdict:
    from culpable._attribution.diagnosis.turns import from_earlier_turns

    try:
        return evolve(verdict, earlier=from_earlier_turns(verdict))
    except Exception as error:
        return with_gap(verdict, "earlier turns", f"they were not searched: {error_text(error)}")
