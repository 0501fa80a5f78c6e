"""Gathers the evidence on a finished run, and then calls the rule."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from culpable._async import Plan
from culpable._decide import decide
from culpable._decide.symptom import symptom_of
from culpable._diagnose.detect import Normal, detected, hints_for, warnings_in, with_advice
from culpable._diagnose.gather import Specs, code_evidence, judged_evidence, merged
from culpable._diagnose.search import handoffs_to_the_result, with_suspects
from culpable._diagnose.weights import Weights
from culpable._evidence.questions import Questions, ask
from culpable._evidence.signals import result_signals
from culpable._judging.session import JudgeSession, NoAnswer
from culpable._model import Check, Gap, Run, Signal, Verdict, evolve
from culpable._model.methods import outcome_status, traits_of
from culpable._model.signals import FROM_USERS
from culpable._snapshot.redaction import Redaction
from culpable._spec import Outcome
from culpable._text import error_text

NO_JUDGE = NoAnswer("there is no judge: pass Monitor(judge=...) or --judge", skipped=True)
_NOT_SAMPLED = NoAnswer("this run was not sampled for judging", skipped=True)


@dataclass(slots=True)
class DiagnosisInput:
    """The run, the specs, the judge and the settings that one diagnosis works with."""

    run: Run
    specs: Specs
    """Each step's spec, where it is known."""
    weights: Weights
    outcome: Outcome | None = None
    judge: JudgeSession | NoAnswer = NO_JUDGE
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


def diagnose(given: DiagnosisInput) -> Plan[Verdict]:
    run, judge = given.run, given.judge
    questions = Questions(run)
    coded = yield from code_evidence(
        questions, run, given.specs, given.outcome, given.whole, given.deadline
    )
    checks = merged(run.checks, _redacted(coded, given))
    if asked := judged_evidence(questions, run, given.specs, given.outcome):
        worth_it = given.sampled or _is_troubled(given, checks)
        judged = yield from ask(asked, judge if worth_it or judge is NO_JUDGE else _NOT_SAMPLED)
        checks = merged(checks, _redacted(judged, given))
    bad = symptom_of(run, checks, given.signals) is not None
    checks += detected(run, given.signals, bad)
    if given.baseline:
        checks = _redacted(given.baseline.applied(run, checks, bad), given)
    signals = _with_new(given.signals, result_signals(run, checks))
    verdict = decide(run, checks, signals)
    if given.replay:
        found = yield from given.replay(with_suspects(verdict, given.weights))
        verdict = _with(verdict, found, given)
    if _is_open(verdict):
        verdict = yield from _look_further(verdict, questions, given)
    if verdict.status in ("attributed", "unexplained"):
        verdict = with_advice(with_suspects(verdict, given.weights))
        if run.thread is not None:
            verdict = _with_earlier_turns(verdict)
    fields = vars(verdict)  # Nobody else has seen this verdict yet.
    fields["run"] = evolve(run, checks=verdict.checks, signals=verdict.signals)
    if not bad:
        fields.pop("warnings", None)
        fields["_find_warnings"] = functools.partial(
            warnings_in, verdict.run, given.baseline, given.redaction
        )
    if given.baseline and (gap := given.baseline.gap_for(run)):
        fields["gaps"] += (gap,)
    if isinstance(judge, JudgeSession):
        fields["cost"] = judge.cost
    if given.redaction and (failure := given.redaction.failure):
        reason = f"the redactor raised {failure}, so the text it was given is hidden"
        fields["gaps"] += (Gap(name="redact", reason=reason),)
    return verdict


def _look_further(verdict: Verdict, questions: Questions, given: DiagnosisInput) -> Plan[Verdict]:
    """The run is bad and nothing is proven: judge the handoffs, then the whole trajectory."""
    from culpable._evidence.trajectory import analyse

    judge = given.judge
    if isinstance(judge, NoAnswer):
        if verdict.cause:
            return verdict
        gap = Gap(name="handoffs and trajectory", reason=judge.reason)
        return evolve(verdict, gaps=(*verdict.gaps, gap))
    found = yield from ask(handoffs_to_the_result(verdict, questions, judge.can_generate), judge)
    verdict = _with(verdict, found, given)
    if _is_open(verdict) and verdict.run.steps:
        found = yield from analyse(verdict.run, judge, verdict.signals, hints_for(verdict))
        verdict = _with(verdict, found, given)
    complained = any(each.kind in FROM_USERS for each in verdict.signals)
    if complained and outcome_status(verdict.checks) is None and _is_open(verdict):
        # What is wrong with the answer only ranks the suspects: the developer set no such standard.
        opinion = yield from ask([questions.on_answer()], judge)
        signals = result_signals(verdict.run, _redacted(opinion, given))
        verdict = evolve(verdict, signals=_with_new(verdict.signals, signals))
    return verdict


def _with_earlier_turns(verdict: Verdict) -> Verdict:
    from culpable._diagnose.turns import from_earlier_turns

    try:
        return evolve(verdict, earlier=from_earlier_turns(verdict))
    except Exception as error:
        gap = Gap(name="earlier turns", reason=f"they were not searched: {error_text(error)}")
        return evolve(verdict, gaps=(*verdict.gaps, gap))


def _with(verdict: Verdict, found: list[Check], given: DiagnosisInput) -> Verdict:
    return decide(verdict.run, merged(verdict.checks, _redacted(found, given)), verdict.signals)


def _with_new(signals: Sequence[Signal], more: list[Signal]) -> tuple[Signal, ...]:
    kinds = {each.kind for each in signals}
    return (*signals, *(each for each in more if each.kind not in kinds))


def _redacted(checks: list[Check], given: DiagnosisInput) -> list[Check]:
    """A check's or a judge's own exception may hold a secret that the run has not shown."""
    redaction = given.redaction or (any(each.reason for each in checks) and Redaction(()))
    return redaction(checks) if redaction else checks


def _is_open(verdict: Verdict) -> bool:
    """Whether the run is bad, and no more than a sign speaks against any step."""
    cause = verdict.cause
    if cause is None:
        return verdict.status == "unexplained"
    charges = (c for c in verdict.checks if (c.step, c.category) == (cause.step, cause.category))
    return cause.basis == "observed" and any(traits_of(each).is_sign for each in charges)


def _is_troubled(given: DiagnosisInput, checks: Sequence[Check]) -> bool:
    run = given.run
    failed = [c for c in (*checks, *detected(run, (), bad=False)) if c.status == "fail"]
    has_failure = any(not traits_of(c).is_sign for c in failed) or any(s.error for s in run.steps)
    return has_failure or symptom_of(run, checks, given.signals) is not None
