"""What a diagnosis starts from, and the evidence that the developer asked for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from culpable._attribution.diagnosis.detect import Normal, detected
from culpable._attribution.diagnosis.specs import Specs
from culpable._attribution.diagnosis.weights import Weights
from culpable._attribution.rule.status import symptom_of
from culpable._contracts.spec import Outcome
from culpable._evidence.code_checks import (
    CodeCheck,
    lent_run,
    lent_step,
    run_on_recorded_values,
    run_on_whole_values,
    steps_inside,
)
from culpable._evidence.judging import NoAnswer
from culpable._model import Check, Run, Signal, Verdict
from culpable._model.evidence import merged
from culpable._model.methods import traits_of
from culpable._model.run import has_returned
from culpable._model.snapshot.redaction import Redaction
from culpable._runtime.plans import Plan

if TYPE_CHECKING:
    from culpable._evidence.judging.session import JudgeSession

NO_JUDGE = NoAnswer("there is no judge: pass Monitor(judge=...) or --judge", skipped=True)
NOT_SAMPLED = NoAnswer("this run was not sampled for judging", skipped=True)
_CUT_SHORT = "it was stopped before it ended"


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

    def redacted(self, checks: list[Check]) -> list[Check]:
        """Return new checks without secrets. An exception may hold one that the run never did."""
        if self.redaction:
            return self.redaction(checks)
        if any(check.reason for check in checks):
            return Redaction(())(checks)
        return checks

    def is_worth_judging(self, checks: Sequence[Check]) -> bool:
        """Whether the run was sampled, or something in it is known to have failed."""
        run = self.run
        if self.sampled or any(step.error for step in run.steps):
            return True
        for check in (*checks, *detected(run, (), bad=False)):
            if check.status == "fail" and not traits_of(check).is_sign:
                return True
        return symptom_of(run, checks, self.signals) is not None


def evidence_asked_for(given: DiagnosisInput) -> Plan[list[Check]]:
    """Return the run's own checks, with those of the developer's checks, rubrics and outcome."""
    run, outcome = given.run, given.outcome
    checks = list(run.checks)
    asking = [spec for spec in given.specs if spec and (spec.checks or spec.rubric or spec.needs)]
    if not asking and outcome is None and run.ending != "cancelled":
        return checks
    by_code = yield from checks_by_code(run, given.specs, outcome, given.deadline, given.whole)
    checks = merged(checks, given.redacted(by_code + _cut_short(run, given.specs)))
    if isinstance(outcome, str) or any(spec.rubric or spec.needs for spec in asking):
        by_judge = yield from _checks_by_judge(given, checks)
        checks = merged(checks, given.redacted(by_judge))
    return checks


def checks_by_code(
    run: Run, specs: Specs, outcome: Outcome | None, seconds: float | None, whole: Run | None = None
) -> Plan[list[Check]]:
    """Return the results of the developer's checks, and of an outcome that is a function.

    Args:
        run: The run as it is recorded.
        specs: Each step's spec. With none at all, only the outcome is checked.
        outcome: The monitor's outcome check, if any.
        seconds: How long async checks may take.
        whole: A live run with nothing cut or redacted. Code sees this one if there is one, so that
            a placeholder neither fails nor passes anyone.
    """
    due = _code_checks(run, specs, outcome)
    if whole is None:
        return run_on_recorded_values(due, seconds)
    return run_on_whole_values(_code_checks(whole, specs, outcome), due, seconds)


def _code_checks(run: Run, specs: Specs, outcome: Outcome | None) -> list[CodeCheck]:
    due = []
    inside = None
    for step, spec in zip(run.steps, specs, strict=False):
        if spec and spec.checks and has_returned(step):
            if inside is None:
                inside = steps_inside(run)
            for function in spec.checks:
                lent = lent_step(step, inside[step.index])
                due.append(CodeCheck(function, lent, {"step": step.index}))
    if callable(outcome) and run.ending == "returned":
        due.append(CodeCheck(outcome, lent_run(run), {"name": "outcome", "method": "outcome"}))
    return due


def _cut_short(run: Run, specs: Specs) -> list[Check]:
    """Return a skipped check for a cancelled run, and for each step's unchecked partial output."""
    skipped = []
    for step, spec in zip(run.steps, specs, strict=True):
        if step.ending == "cancelled" and step.output and spec and (spec.checks or spec.rubric):
            check = Check(name="checks", status="skipped", step=step.index, reason=_CUT_SHORT)
            skipped.append(check)
    if run.ending == "cancelled":
        skipped.append(Check(name="run", status="skipped", method="recording", reason=_CUT_SHORT))
    return skipped


def _checks_by_judge(given: DiagnosisInput, so_far: Sequence[Check]) -> Plan[list[Check]]:
    """Return the judge's answers on an outcome in words, on rubrics and on `needs`."""
    from culpable._evidence.questions import Questions, ask  # It brings the judge with it.

    run, judge = given.run, given.judge
    questions = Questions(run)
    asked = []
    if isinstance(given.outcome, str) and run.ending == "returned":
        asked.append(questions.on_outcome(given.outcome))
    needs = {}
    for step, spec in zip(run.steps, given.specs, strict=True):
        if spec and spec.rubric and has_returned(step):
            asked += questions.on_rubric(step, spec, spec.rubric)
        if spec and spec.needs and step.ending != "paused":
            needs[step.index] = spec.needs
    if needs:
        for producer, consumer in questions.handoffs():
            if consumer.index in needs:
                asked.append(questions.on_handoff(producer, consumer, needs[consumer.index]))
    if not asked:
        return []
    if judge is not NO_JUDGE and not given.is_worth_judging(so_far):
        judge = NOT_SAMPLED
    return (yield from ask(asked, judge))
