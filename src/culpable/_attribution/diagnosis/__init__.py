"""Gathers the evidence on a finished run, cheapest first, and then calls the rule."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from culpable._attribution.diagnosis.detect import (
    Detection,
    Normal,
    detected,
    usual_signs,
    with_advice,
)
from culpable._attribution.diagnosis.gather import asks_for_evidence, code_evidence, judged_evidence
from culpable._attribution.diagnosis.specs import Specs
from culpable._attribution.diagnosis.weights import Weights
from culpable._attribution.rule import decide
from culpable._attribution.rule.status import symptom_of
from culpable._contracts.spec import Outcome
from culpable._evidence.judging import NoAnswer
from culpable._evidence.signals import result_signals
from culpable._model import Cause, Check, Gap, Run, Signal, Verdict, evolve
from culpable._model.cause import under_their_workers
from culpable._model.evidence import merged
from culpable._model.methods import FAILURE_REVIEW_NAME, finished_review, outcome_status, traits_of
from culpable._model.record import Later
from culpable._model.signals import FROM_USERS
from culpable._model.snapshot.redaction import Redaction
from culpable._model.text import error_text
from culpable._runtime.plans import Plan

if TYPE_CHECKING:
    from culpable._evidence.judging.session import JudgeSession

NO_JUDGE = NoAnswer("there is no judge: pass Monitor(judge=...) or --judge", skipped=True)
_NOT_SAMPLED = NoAnswer("this run was not sampled for judging", skipped=True)
_CANNOT_GENERATE = NoAnswer("the judge has no generate(), so it cannot read a run", skipped=True)


@dataclass(slots=True)
class DiagnosisInput:
    """The run, the specs, the judge and the settings that one diagnosis works with."""

    run: Run
    specs: Specs
    """Each step's spec, where it is known."""
    weights: Weights
    outcome: Outcome | None = None
    judge: "JudgeSession | NoAnswer" = NO_JUDGE
    signals: Sequence[Signal] = ()
    sampled: bool = True
    """If not, the judge is asked only about a run in which something is known to be wrong."""
    redaction: Redaction | None = None
    deadline: float | None = None
    """The seconds that async checks may take."""
    whole: Run | None = None
    """The run with nothing cut or redacted, where that differs and is to be had."""
    replay: Callable[[Verdict], Plan[list[Check]]] | None = None
    """Tests the accusations in the verdict so far."""
    baseline: Normal | None = None
    review: bool | None = False
    """Whether to review a run that is not known to be bad. `None` leaves it to the default."""
    recent: Callable[[], Iterable[Verdict]] | None = None
    """Reads the store's latest verdicts, which tell what is usual where no baseline does."""


def diagnose(given: DiagnosisInput) -> Plan[Verdict]:
    """Return the verdict on a run. This is a plan: it yields wherever it waits for a judge."""
    run = given.run
    checks = yield from _evidence_asked_for(given)

    is_bad = symptom_of(run, checks, given.signals) is not None
    detection = Detection(run, given.signals, is_bad)
    checks += detection.checks()
    if given.baseline:
        checks = _redacted(given.baseline.applied(run, checks, is_bad), given)
    signals = _with_new(given.signals, result_signals(run, checks))
    verdict = decide(run, checks, signals)

    if given.replay:
        found = yield from given.replay(_with_suspects(verdict, given.weights, detection))
        verdict = decide(run, merged(verdict.checks, _redacted(found, given)), signals)
    if verdict.cause and verdict.cause.basis == "suspected":
        verdict = _with_signs_questioned(verdict, given, detection)
    if _needs_a_review(verdict, given):
        verdict = yield from _reviewed(verdict, given, detection)

    if verdict.status in ("attributed", "unexplained"):
        verdict = with_advice(_with_suspects(verdict, given.weights, detection))
        if run.thread is not None:
            verdict = _with_earlier_turns(verdict)
    return _finished(verdict, given, detection)


def _evidence_asked_for(given: DiagnosisInput) -> Plan[list[Check]]:
    """Return the run's own checks, with those of the developer's checks, rubrics and outcome."""
    run, judge = given.run, given.judge
    if given.outcome is None and run.ending != "cancelled" and not asks_for_evidence(given.specs):
        return list(run.checks)

    from culpable._evidence.questions import Questions, ask  # It brings the judge with it.

    questions = Questions(run)
    coded = yield from code_evidence(
        questions, run, given.specs, given.outcome, given.whole, given.deadline
    )
    checks = merged(run.checks, _redacted(coded, given))
    asked = judged_evidence(questions, run, given.specs, given.outcome)
    if not asked:
        return checks
    if judge is not NO_JUDGE and not _is_worth_judging(given, checks):
        judge = _NOT_SAMPLED
    judged = yield from ask(asked, judge)
    return merged(checks, _redacted(judged, given))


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
        return evolve(verdict, gaps=(*verdict.gaps, Gap(name="signs", reason=reason)))
    if not against:
        return verdict
    return decide(run, [*verdict.checks, *_redacted(against, given)], verdict.signals)


def _needs_a_review(verdict: Verdict, given: DiagnosisInput) -> bool:
    """A bad run is read unless its cause is known. Any other is read if the review is on."""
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
    blocks = {(c.step, c.reason) for c in verdict.checks if c.method == "requires"}
    failures = filter(None, (verdict.cause, *verdict.secondary))
    return not verdict.symptom and all((each.step, each.reason) in blocks for each in failures)


def _has_new_feedback(given: DiagnosisInput) -> bool:
    return any(s.kind in FROM_USERS and s not in given.run.signals for s in given.signals)


def _reviewed(verdict: Verdict, given: DiagnosisInput, detection: Detection) -> Plan[Verdict]:
    """Return the verdict after the review, or with a gap that says why there was none."""
    judge = given.judge
    if isinstance(judge, NoAnswer):
        return _unreviewed(verdict, judge)
    if not judge.can_generate:
        return _unreviewed(verdict, _CANNOT_GENERATE)
    if not _is_worth_judging(given, verdict.checks):
        return _unreviewed(verdict, _NOT_SAMPLED)
    if not verdict.run.steps:
        return verdict

    from culpable._evidence.review import review  # Most programs have no judge.

    leads = _leads(verdict, given, detection)
    found = _redacted((yield from review(verdict, leads, judge)), given)
    kept = verdict.checks
    if any(check.answered for check in found):
        kept = tuple(check for check in kept if check.method != "review")
    return decide(verdict.run, [*kept, *found], verdict.signals)


def _unreviewed(verdict: Verdict, why: NoAnswer) -> Verdict:
    """A run that was passed or explained in another way needs no gap."""
    if verdict.status not in ("unchecked", "unexplained"):
        return verdict
    return evolve(verdict, gaps=(*verdict.gaps, Gap(name="review", reason=why.reason)))


def _leads(verdict: Verdict, given: DiagnosisInput, detection: Detection) -> list[Cause]:
    """Return the signs that the judge is told to look at."""
    if verdict.symptom:
        signs = [verdict.cause, *verdict.warnings] if verdict.cause else list(verdict.warnings)
    else:
        signs = list(detection.warnings(verdict, given.baseline, given.redaction))
    return [sign for sign in signs if sign.basis != "judged"]


def _finished(verdict: Verdict, given: DiagnosisInput, detection: Detection) -> Verdict:
    """Return the verdict with its cost, and with a run that a later diagnosis can start from."""
    run = evolve(given.run, checks=verdict.checks, signals=verdict.signals)
    changes: dict[str, object] = {"run": run}
    if not verdict.symptom:
        # Signs cost more than all the rest, and in most runs nobody reads them.
        baseline, redaction = given.baseline, given.redaction
        changes["warnings"] = Later(lambda _: detection.warnings(verdict, baseline, redaction))
    if not isinstance(given.judge, NoAnswer):
        changes["cost"] = given.judge.cost
    gaps = verdict.gaps
    if given.baseline and (gap := given.baseline.gap_for(run)):
        gaps += (gap,)
    if given.redaction and (failure := given.redaction.failure):
        reason = f"the redactor raised {failure}, so the text it was given is hidden"
        gaps += (Gap(name="redact", reason=reason),)
    return evolve(verdict, gaps=gaps, **changes)


def _with_suspects(verdict: Verdict, weights: Weights, detection: Detection) -> Verdict:
    from culpable._attribution.diagnosis.suspicion import suspects

    run, signals = verdict.run, verdict.signals
    if run.error or outcome_status(verdict.checks) == "fail":
        signals += (Signal(kind="failed"),)
    ranked = suspects(run, signals, detection.hints(verdict), weights)
    return evolve(verdict, suspects=under_their_workers(ranked, run))


def _with_earlier_turns(verdict: Verdict) -> Verdict:
    from culpable._attribution.diagnosis.turns import from_earlier_turns

    try:
        return evolve(verdict, earlier=from_earlier_turns(verdict))
    except Exception as error:
        gap = Gap(name="earlier turns", reason=f"they were not searched: {error_text(error)}")
        return evolve(verdict, gaps=(*verdict.gaps, gap))


def _with_new(signals: Sequence[Signal], more: list[Signal]) -> tuple[Signal, ...]:
    if not more:
        return tuple(signals)
    kinds = {each.kind for each in signals}
    return (*signals, *(each for each in more if each.kind not in kinds))


def _redacted(checks: list[Check], given: DiagnosisInput) -> list[Check]:
    """A check's or a judge's own exception may hold a secret that the run has not shown."""
    if given.redaction:
        return given.redaction(checks)
    if any(check.reason for check in checks):
        return Redaction(())(checks)
    return checks


def _is_worth_judging(given: DiagnosisInput, checks: Sequence[Check]) -> bool:
    """Whether the run was sampled, or something in it is known to have failed."""
    run = given.run
    if given.sampled or any(step.error for step in run.steps):
        return True
    for check in (*checks, *detected(run, (), bad=False)):
        if check.status == "fail" and not traits_of(check).is_sign:
            return True
    return symptom_of(run, checks, given.signals) is not None
