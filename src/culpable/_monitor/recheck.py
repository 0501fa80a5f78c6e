"""One recorded input on today's code, and what that proves. `verify` and the cases share it."""

import functools
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from culpable._async import Batch, Plan
from culpable._decide import decide
from culpable._diagnose import NO_JUDGE, diagnose
from culpable._diagnose.gather import code_evidence, merged, reopened
from culpable._evidence.questions import Questions, ask
from culpable._graph.fingerprints import FAILED
from culpable._graph.order import ancestors
from culpable._model import Check, Run, Step, Verdict, evolve
from culpable._model.methods import OUTCOME, outcome_status, traits_of
from culpable._model.run import names_for, names_of_step, result_of
from culpable._model.signals import comments_in, complaint_in
from culpable._model.verification import Finding
from culpable._monitor.config import MonitorConfig
from culpable._recording.callee import name_of
from culpable._replay.declaration import NOT_DECLARED, is_replayable, steps_that_would_run
from culpable._replay.escapes import admission, beyond_reach, effect_since, escape_during, refusal
from culpable._replay.proposals import rubric_from
from culpable._replay.recorded_run import RecordedRun
from culpable._replay.repair import BoundRepair
from culpable._replay.steering import ReplayLog, Setup, Steering
from culpable._replay.target import WITHOUT_ARGUMENTS, FunctionTarget, ReplayTarget, target_of
from culpable._replay.trials import play
from culpable._scores import verdicts_of
from culpable._snapshot.redaction import Redaction
from culpable._spec import Outcome, Spec, named
from culpable._text import error_text, shortened
from culpable._values.messages import calls_in, fingerprint, leaves
from culpable._values.phrases import all_phrases, shows_in

NOTHING_CHECKS = "nothing in the pipeline has a contract, a check or a rubric"
_NO_OUTCOME = "so the monitor must have an outcome check"
_A_GOOD_ANSWER = "The result answers the request fully and correctly, and would satisfy its user."


class Recheck(NamedTuple):
    finding: Finding
    reason: str
    before: Verdict
    """The recorded verdict, or one by today's standards where those find what it could not."""
    today: Verdict | None = None
    log: ReplayLog | None = None


@dataclass
class Rechecker:
    """Runs recorded inputs again, with every agent but those that a replay holds back."""

    config: MonitorConfig
    pipeline: object
    agents: Mapping[str, Spec]
    """Today's specs, for the steps that bring no standards with them."""
    strict: bool = False
    _began: float = field(default_factory=time.time)
    _refusal: str | None = None
    """Why no more runs may be made."""

    def __post_init__(self) -> None:
        self._target: ReplayTarget = target_of(self.pipeline)
        self.config = replace(self.config, store=None)  # Earlier turns are not looked up.
        overlay = self.config.overlay
        self._known = {**(overlay.agents if overlay else {}), **self.agents}
        self.may_run = is_replayable(self.config.replayable, self._target)

    def would_run(self, old: Run) -> list[str]:
        """Returns the names of the steps that a rerun of `old` would really run."""
        return steps_that_would_run(old, self._target, self._known)

    def recheck(self, before: Verdict, repairs: Sequence[BoundRepair] = ()) -> Plan[Recheck]:
        old = before.run
        if not self.may_run:
            return Recheck("unchecked", NOT_DECLARED, before)
        escape = escape_during(old, self._known)
        if escape and isinstance(self._target, FunctionTarget):
            return Recheck("unchecked", refusal(escape), before)
        if isinstance(self._target, FunctionTarget) and (why := beyond_reach(old, self._known)):
            return Recheck("unchecked", why, before)
        if old.ending in ("paused", "cancelled"):
            return Recheck("unchecked", f"the recorded run was {old.ending}", before)
        setup = Setup(repairs, afresh=range(len(old.steps)))
        steering = Steering(RecordedRun(old), self._known, setup, escape)
        run, log = (yield from self.played(old, steering)), steering.log
        if isinstance(run, str) or log.stopped:
            reason = (log.stopped or str(run)).removesuffix(WITHOUT_ARGUMENTS)
            return Recheck("unchecked", reason, before, None, log)
        if self._is_foreign(old, run):
            reason = f"none of the agents of {old.name!r} ran, so it may be another pipeline's"
            return Recheck("unchecked", f"{reason}; a renamed agent needs aliases=", before)
        today = yield from self.diagnosed(run, run.steps)
        if before.status not in FAILED:
            before = yield from self._by_todays_standards(before, today)
        finding, reason = yield from self._compared(before, today, log)
        return Recheck(finding, reason, before, today, log)

    def played(self, old: Run, steering: Steering) -> Plan[Run | str]:
        """Today's run, or why there is none."""
        if not self.may_run:
            return NOT_DECLARED
        if self._refusal:
            return self._refusal
        given = self._target, steering, old, self.strict, self.config.rules, self.config.overlay
        (run,) = yield Batch([functools.partial(play, *given)])
        escape = escape_during(run, self._known) if isinstance(run, Run) else None
        if escape := escape or effect_since(self._began, self._known):
            self._refusal = admission(escape)
        return self._refusal or (run if isinstance(run, Run) else error_text(run))

    def diagnosed(self, run: Run, steps: Sequence[Step]) -> Plan[Verdict]:
        """`agents` fills in for those of `steps` that have no standards of their own."""
        config, live, given = self.config, vars(run)["_specs"], {}
        for step in steps:
            own = live[step.index] or Spec()
            bare = not (own.accepts or own.returns or own.checks or own.rubric or own.needs)
            if bare and (spec := named(self.agents, *names_for(step.agent, (), step.owner))):
                given[step.label] = spec
        run, specs = reopened(run, given)
        redaction = Redaction(config.rules) if config.rules else None
        return (yield from diagnose(config.diagnosis_input(run, specs, redaction)))

    def _is_foreign(self, old: Run, run: Run) -> bool:
        names = {name for step in run.steps for name in names_of_step(step)}.union(run.agents)
        if isinstance(self._target, FunctionTarget) and old.name == name_of(self.pipeline):
            return False
        return bool(old.steps and run.steps) and names.isdisjoint(s.agent for s in old.steps)

    def _by_todays_standards(self, before: Verdict, today: Verdict) -> Plan[Verdict]:
        """A run was not good just because nothing looked at it, or at what is now checked."""
        old, specs, found = before.run, {}, []
        was_checked = any(traits_of(check).option and check.answered for check in old.checks)
        if not was_checked or before.status == "pending":
            specs = _specs_in(today)
        is_new = outcome_status(old.checks) != "pass" or outcome_status(today.checks) == "fail"
        if self.config.outcome and is_new:
            found = yield from self._asked(self.config.outcome, old)
        if outcome_status(found) != "fail" and not (specs and _has_standards(today)):
            return before
        run = evolve(old, checks=tuple(merged(old.checks, found)))
        (verdict,) = yield Batch([functools.partial(next, verdicts_of([run], specs))])
        return verdict if isinstance(verdict, Verdict) and verdict.status in FAILED else before

    def _compared(
        self, before: Verdict, today: Verdict, log: ReplayLog
    ) -> Plan[tuple[Finding, str]]:
        was_bad = before.status in FAILED
        if today.status in FAILED:
            if held := _held_back_cause(today, log):
                return "unchecked", (
                    f"its cause is a step that was held back, {held.label}; "
                    "if the fix is in a tool, give it effects=False so that it runs"
                )
            return "still_failing" if was_bad else "newly_broken", _why_bad(today)
        if today.gaps:
            return "unchecked", str(today.gaps[0])
        if not was_bad:
            if stale := _stale_result(before.run, today.run, log):
                return "unchecked", (
                    f"the result is the recorded output of {stale}, which has effects, "
                    "and would now be asked for something else"
                )
            return ("still_good", "") if today.status == "passed" else ("unchecked", NOTHING_CHECKS)
        # Whatever showed the failure must still be looking, or passing means nothing.
        standing = [check for check in before.run.checks if _needs_no_complaint(check)]
        by_code = decide(before.run, standing)
        if by_code.status not in FAILED and complaint_in(before.run.signals):
            return (yield from self._after_complaint(before, today))
        if doubt := _no_longer_looked_for(by_code if by_code.cause else before, today):
            return "unchecked", doubt
        return "fixed", _why_bad(before)

    def _after_complaint(self, before: Verdict, today: Verdict) -> Plan[tuple[Finding, str]]:
        """Only a standard that the disliked result fails can tell that another is better."""
        old, outcome = before.run, self.config.outcome
        if _has_standards(today):  # Such as a contract that was written after the complaint.
            bare = evolve(old, checks=(), signals=())
            (then,) = yield Batch([functools.partial(next, verdicts_of([bare], _specs_in(today)))])
            if isinstance(then, Verdict) and _fails_a_standard(then):
                return "fixed", _why_bad(then)
        doubt = f"only its user found it bad and there is no judge, {_NO_OUTCOME}"
        if outcome:
            found = yield from self._asked(outcome, old)
            if outcome_status(found) == "fail":
                return "fixed", _why_bad(before)
            doubt = "only its user found it bad: the outcome check does not fail that result"
        if self.config.judge is None:
            return "unchecked", doubt
        complaint = shortened(comments_in(old.signals), 2000)
        rubric = rubric_from(complaint) if complaint else _A_GOOD_ANSWER
        (check,) = yield from self._asked(rubric, today.run)
        if check.status == "fail":
            return "still_failing", f"the judge finds ground for the complaint: {check.reason}"
        if check.answered:
            (check,) = yield from self._asked(rubric, old)
        if check.status == "fail":
            return "fixed", _why_bad(before)
        if check.answered:
            return "unchecked", "only its user found it bad: the judge passes that result too"
        return "unchecked", check.reason

    def _asked(self, outcome: Outcome, run: Run) -> Plan[list[Check]]:
        config, specs = self.config, [None] * len(run.steps)
        redaction = Redaction(config.rules)
        run = redaction(run) if config.rules else run
        if isinstance(outcome, str):
            judge = NO_JUDGE if config.judge is None else config.session(config.judge)
            return redaction((yield from ask([Questions(run).on_outcome(outcome)], judge)))
        found = yield from code_evidence(Questions(run), run, specs, outcome, None, config.deadline)
        return redaction(found)


def has_same_result(old: Run, new: Run) -> bool:
    """Whether they say the same. The ids of messages and tool calls are new in every run."""
    one, other = result_of(old), result_of(new)
    if any(calls_in(one)):
        return list(leaves(one)) == list(leaves(other))
    return fingerprint(one) == fingerprint(other)


def _specs_in(today: Verdict) -> dict[str, Spec]:
    own = zip(today.run.steps, vars(today.run)["_specs"], strict=True)
    return {name: spec for step, spec in own if spec for name in (step.label, *step.aliases)}


def _fails_a_standard(verdict: Verdict) -> bool:
    accused = {each.step for each in (verdict.cause, *verdict.secondary) if each}
    failed = (each for each in verdict.checks if each.status == "fail" and each.step in accused)
    return any(traits_of(each).option for each in failed)


def _why_bad(verdict: Verdict) -> str:
    return (verdict.cause and verdict.cause.reason) or verdict.symptom or "it failed"


def _has_standards(verdict: Verdict) -> bool:
    return any(traits_of(check).option for check in verdict.checks)


def _needs_no_complaint(check: Check) -> bool:
    """Whether it would have been made, and would accuse, in a run that nobody had called bad."""
    traits = traits_of(check)
    return bool(traits.option) or (traits.built_in and check.source == "code")


def _held_back_cause(today: Verdict, log: ReplayLog) -> Step | None:
    if today.cause is None or today.cause.step is None:
        return None
    index = today.cause.step
    steps = (today.run.steps[index], *ancestors(today.run, index))
    return next((step for step in steps if step.index in log.withheld), None)


def _stale_result(old: Run, new: Run, log: ReplayLog) -> str | None:
    """The action whose recorded output puts in the result what it is no longer given."""
    if not (log.stale and has_same_result(old, new)):
        return None
    for name in sorted(log.stale):
        then, now = ([s for s in run.steps if s.agent == name] for run in (old, new))
        echoed = all_phrases([step.output for step in then]) & all_phrases(result_of(new))
        if shows_in([step.input for step in then], echoed, all_phrases([s.input for s in now])):
            return name
    return None


def _no_longer_looked_for(before: Verdict, today: Verdict) -> str | None:
    """What found the failure that today's run was not held to, if anything."""
    if outcome_status(before.checks) == "fail" and outcome_status(today.checks) is None:
        return f"it failed its outcome check, {_NO_OUTCOME}"
    accused = {each.step for each in (before.cause, *before.secondary) if each}
    for check in before.checks:
        traits = traits_of(check)
        if check.status != "fail" or traits is OUTCOME or not traits.option:
            continue
        if check.step not in accused or (index := holder_of(check)) is None:
            continue
        step = before.run.steps[index]
        heirs = [each for each in today.run.steps if step.label in names_of_step(each)]
        if not heirs:  # The run now goes another way, and stands on the checks along that.
            if today.status != "passed":
                return NOTHING_CHECKS
            continue
        then, now = (
            Counter(
                each.name
                for each in verdict.checks
                if holder_of(each) == at and traits_of(each).option == traits.option
            )
            for verdict, at in ((before, index), (today, heirs[-1].index))
        )
        # A contract gives a check for each producer that broke it, and a check may be renamed.
        is_fewer = traits.option == "checks" and now[check.name] < then[check.name]
        if not now or (is_fewer and not now - then):
            return f"the check that found the failure is gone: {check.name}, of {step.label}"
    return None


def holder_of(check: Check) -> int | None:
    """The step whose spec asked for a check."""
    return check.step if check.consumer_step is None else check.consumer_step
