"""The evidence that the developer asked for: contracts, checks, rubrics and the outcome."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from culpable._attribution.diagnosis.specs import Specs
from culpable._attribution.diagnosis.specs import contract_checks as contract_checks  # MOVED
from culpable._attribution.diagnosis.specs import reopened as reopened  # MOVED
from culpable._attribution.diagnosis.specs import spec_for as spec_for  # MOVED
from culpable._contracts.spec import Outcome
from culpable._evidence.code_checks import CodeCheck, lent_run, lent_step, run_checks, spared
from culpable._model import Check, Run, evolve
from culpable._model.evidence import merged as merged  # MOVED
from culpable._model.run import has_returned
from culpable._runtime.plans import Plan

if TYPE_CHECKING:
    from culpable._evidence.questions import Asked, Questions


_HIDDEN = "it did not pass, for a reason that lies in a value that was cut or redacted"
_CUT_SHORT = "it was stopped before it ended"


def asks_for_evidence(specs: Specs) -> bool:
    """Return whether any step has a check, a rubric or `needs`."""
    return any(spec.checks or spec.rubric or spec.needs for spec in filter(None, specs))


def code_evidence(
    questions: "Questions",
    run: Run,
    specs: Specs,
    outcome: Outcome | None,
    whole: Run | None,
    seconds: float | None,
) -> Plan[list[Check]]:
    """Return the results of the developer's checks, and of an outcome that is a function.

    Args:
        questions: Knows which steps lie within each step of `run`.
        run: The run as it is recorded.
        specs: Each step's spec.
        outcome: The monitor's outcome check, if any.
        whole: A live run with nothing cut or redacted. Code sees this one if there is one, so that
            a placeholder neither fails nor passes anyone.
        seconds: How long async checks may take.
    """
    stopped = _cut_short(run, specs)
    due = list(_code_checks(questions, run, specs, outcome))
    if not due:
        return stopped
    if whole is None:
        checks = yield from run_checks(due, seconds)
        if any(each.status in ("fail", "error") for each in checks):
            checks = yield from spared(due, checks, seconds)
        return checks + stopped

    from culpable._evidence.questions import Questions

    live = list(_code_checks(Questions(whole), whole, specs, outcome))
    checks = yield from run_checks(live, seconds)
    # What a check says may quote a secret, so the reason comes from a second look, without them.
    failed = [place for place, check in enumerate(checks) if check.status in ("fail", "error")]
    second_looks = yield from run_checks([due[place] for place in failed], seconds)
    for place, again in zip(failed, second_looks, strict=True):
        if again.status == checks[place].status:
            checks[place] = again
        else:
            checks[place] = evolve(checks[place], reason=_HIDDEN)
    return checks + stopped


def _code_checks(
    questions: "Questions", run: Run, specs: Specs, outcome: Outcome | None
) -> Iterator[CodeCheck]:
    for step, spec in zip(run.steps, specs, strict=True):
        if spec and spec.checks and has_returned(step):
            within = questions.within(step)
            for each in spec.checks:
                yield CodeCheck(each, lent_step(step, within), {"step": step.index})
    if callable(outcome) and run.ending == "returned":
        yield CodeCheck(outcome, lent_run(run), {"name": "outcome", "method": "outcome"})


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


def judged_evidence(
    questions: "Questions", run: Run, specs: Specs, outcome: Outcome | None
) -> list["Asked"]:
    """Return the questions for the judge: on an outcome in words, on rubrics and on `needs`."""
    asked = []
    if isinstance(outcome, str) and run.ending == "returned":
        asked.append(questions.on_outcome(outcome))
    needs = {}
    for step, spec in zip(run.steps, specs, strict=True):
        if spec and spec.rubric and has_returned(step):
            asked += questions.on_rubric(step, spec, spec.rubric)
        if spec and spec.needs and step.ending != "paused":
            needs[step.index] = spec.needs
    if needs:
        for producer, consumer in questions.handoffs():
            if consumer.index in needs:
                asked.append(questions.on_handoff(producer, consumer, needs[consumer.index]))
    return asked
