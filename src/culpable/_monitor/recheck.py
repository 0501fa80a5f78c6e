"""Runs one recorded input on today's code, and says what that proves.

`verify` and the frozen cases share it.
"""

import functools
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from culpable._attribution.diagnosis import NO_JUDGE, diagnose
from culpable._attribution.diagnosis.gather import code_evidence, merged, reopened
from culpable._attribution.rule import decide
from culpable._contracts.spec import Outcome, Spec, laid_over, named, recorded_specs
from culpable._evidence.questions import Questions, ask
from culpable._model import Check, Run, Step, Verdict, evolve
from culpable._model.fingerprints import FAILED
from culpable._model.graph.order import ancestors
from culpable._model.methods import OUTCOME, finished_review, outcome_status, traits_of
from culpable._model.run import names_for, names_of_step
from culpable._model.signals import comments_in, complaint_in
from culpable._model.snapshot.redaction import Redaction
from culpable._model.text import error_text, shortened
from culpable._model.verification import Finding
from culpable._model.workers import label_at
from culpable._monitor.config import MonitorConfig
from culpable._recording.callee import describe, name_of
from culpable._replay.declaration import NOT_DECLARED, is_replayable, steps_that_would_run
from culpable._replay.differences import ChangedCall, blocks_in, changed_calls, has_same_result
from culpable._replay.escapes import (
    admission,
    beyond_reach,
    effect_since,
    escape_during,
    refusal,
    stopping_escapes,
)
from culpable._replay.proposals import rubric_from
from culpable._replay.recorded_run import RecordedRun
from culpable._replay.repair import BoundRepair
from culpable._replay.steering import ReplayLog, Setup, Steering
from culpable._replay.target import FunctionTarget, ReplayTarget, target_of
from culpable._replay.trials import play
from culpable._runtime.plans import Batch, Overdue, Plan
from culpable._scores import verdicts_of

TIMEOUT = 600.0
"""The seconds that one run may take, unless the caller says otherwise."""

_NOTHING_CHECKS = "nothing checks its result, such as an outcome or a check on the last step"
_NO_OUTCOME = "so the monitor must have an outcome check"
_A_GOOD_ANSWER = "The result answers the request fully and correctly, and would satisfy its user."
_CHANGES_SHOWN = 3


class Recheck(NamedTuple):
    """What became of one recorded run on today's code."""

    finding: Finding
    reason: str
    before: Verdict
    """The recorded verdict, or one by today's standards where those find what it could not."""
    today: Verdict | None = None
    log: ReplayLog | None = None
    changes: Sequence[ChangedCall] = ()
    """The actions that today's run asked for differently."""
    is_only_unchanged: bool = False
    """It is `still_good` only because it did just what it did before. Nothing checked it."""


@dataclass(frozen=True)
class _Rerun:
    """A recorded verdict beside that of its finished rerun."""

    before: Verdict
    today: Verdict
    log: ReplayLog
    changes: list[ChangedCall]
    """The calls of actions that are known to differ."""
    doubt: str | None
    """Why there is no telling whether the other calls of actions are the same."""
    is_unchanged: bool
    """Its result and its calls of all tools are as recorded."""

    def found(self, finding: Finding, reason: str = "") -> Recheck:
        return Recheck(finding, reason, self.before, self.today, self.log, self.changes)


@dataclass
class Rechecker:
    """Runs recorded inputs again, with every agent but those that a replay holds back."""

    config: MonitorConfig
    pipeline: object
    agents: Mapping[str, Spec]
    """Today's specs, for the steps that bring no standards with them."""
    strict: bool = False
    timeout: float = TIMEOUT
    overriding: Mapping[str, Spec] = field(default_factory=dict)
    """The caller's specs, which are laid even over those that an adapter was given."""
    has_timed_out: bool = False
    _began: float = field(default_factory=time.time)
    _refusal: str | None = None
    """Why no more runs may be made."""

    def __post_init__(self) -> None:
        self.target: ReplayTarget = target_of(self.pipeline)
        self.config = replace(self.config, store=None)  # Earlier turns are not looked up.
        self.may_run = is_replayable(self.config.replayable, self.target)
        self._known = dict(self.config.overlay.agents) if self.config.overlay else {}
        for name, spec in (*self.agents.items(), *self.overriding.items()):
            earlier = self._known.get(name)
            self._known[name] = _overridden(earlier, spec) if earlier else spec

    def owning_the_process(self) -> AbstractContextManager[None]:
        """Within this block the process does no other work, so a stray action is stopped."""
        return stopping_escapes(self._known, self._refuse)

    def _refuse(self, reason: str) -> None:
        self._refusal = self._refusal or reason

    def would_run(self, old: Run) -> list[str]:
        """Returns the names of the steps that a rerun of `old` would really run."""
        return steps_that_would_run(old, self.target, self._known)

    def recheck(self, before: Verdict, repairs: Sequence[BoundRepair] = ()) -> Plan[Recheck]:
        """Runs the input of `before` again, and compares the two runs."""
        old = before.run
        if obstacle := self._obstacle(old):
            return Recheck("unchecked", obstacle, before)
        original = RecordedRun(old)
        setup = Setup(repairs, afresh=range(len(old.steps)), answers_new_input=True)
        steering = Steering(original, self._known, setup, escape_during(old, self._known))
        run = yield from self.played(old, steering)
        log = steering.log
        if isinstance(run, str):
            return Recheck("unchecked", run, before, None, log)
        calls = changed_calls(original, run, self._known)
        changes = [each for each in calls if each.is_action and each.kind != "unknown"]
        if log.stopped:
            return _of_stopped_run(before, log, changes)
        if self._is_foreign(old, run):
            reason = f"none of the agents of {old.name!r} ran, so it may be another pipeline's"
            return Recheck("unchecked", f"{reason}; a renamed agent needs aliases=", before)
        is_unchanged = not calls and has_same_result(old, run, is_stream=self.target.is_stream)
        if log.missing and not is_unchanged:
            return Recheck("unchecked", _with_changes(log.missing, changes), before, None, log)
        today = yield from self.diagnosed(run, run.steps)
        if before.status not in FAILED:
            before = yield from self._by_todays_standards(before, today)
        if before.status not in FAILED and _needed_a_new_judgement(before, today):
            before = yield from self._by_todays_judge(before, today)
        doubts = (each.text for each in calls if each.is_action and each.kind == "unknown")
        rerun = _Rerun(before, today, log, changes, next(doubts, None), is_unchanged)
        if today.status in FAILED:
            return _of_failing_run(rerun)
        if before.status not in FAILED:
            return _of_good_run(rerun)
        return (yield from self._of_bad_run(rerun))

    def played(self, old: Run, steering: Steering) -> Plan[Run | str]:
        """Returns today's run, or why there is none."""
        if not self.may_run:
            return NOT_DECLARED
        if self._refusal:
            return self._refusal
        config = self.config
        make = functools.partial(
            play, self.target, steering, old, self.strict, config.rules, config.overlay
        )
        (run,) = yield Batch([make], deadline=time.monotonic() + self.timeout)
        if isinstance(run, Overdue):
            self.has_timed_out = True
            # A thread cannot be killed, but it ends at its next step.
            steering.log.stopped = f"it had not ended after the time limit of {self.timeout:g} s"
            return steering.log.stopped
        escape = escape_during(run, self._known) if isinstance(run, Run) else None
        escape = escape or effect_since(self._began, self._known)
        if escape:
            self._refuse(admission(escape))
        if self._refusal:
            return self._refusal
        return run if isinstance(run, Run) else error_text(run)

    def diagnosed(self, run: Run, steps: Sequence[Step]) -> Plan[Verdict]:
        """Returns today's verdict. `agents` fills in for those of `steps` with no standards."""
        live, given = recorded_specs(run), {}
        for step in steps:
            own = live[step.index] or Spec()
            names = names_for(step.agent, (), step.owner)
            is_bare = not (own.accepts or own.returns or own.checks or own.rubric or own.needs)
            if is_bare and (spec := named(self.agents, *names)):
                given[step.label] = spec
            if own.pinned and (spec := named(self.overriding, *names)):
                given[step.label] = _overridden(own, spec)
            elif step.label in given and (spec := named(self.overriding, *names)):
                given[step.label] = _overridden(given[step.label], spec)
        return (yield from self._diagnosed_under(given, run))

    def _diagnosed_under(self, given: Mapping[str, Spec], run: Run) -> Plan[Verdict]:
        run, specs = reopened(run, given)
        redaction = Redaction(self.config.rules) if self.config.rules else None
        return (yield from diagnose(self.config.diagnosis_input(run, specs, redaction)))

    def _obstacle(self, old: Run) -> str | None:
        """Returns why a recorded run cannot be made again, or `None` if it can."""
        if not self.may_run:
            return NOT_DECLARED
        if isinstance(self.target, FunctionTarget):
            if old.input is None and describe(self.pipeline)[1].lone is not None:
                return "its input is not on record; give it to start()"
            if escape := escape_during(old, self._known):
                return refusal(escape)
            if why := beyond_reach(old, self._known):
                return why
        if old.ending in ("paused", "cancelled"):
            return f"the recorded run was {old.ending}"
        return None

    def _is_foreign(self, old: Run, run: Run) -> bool:
        """Returns whether the recorded run seems to be another pipeline's."""
        if isinstance(self.target, FunctionTarget) and old.name == name_of(self.pipeline):
            return False
        names = {name for step in run.steps for name in names_of_step(step)}.union(run.agents)
        return bool(old.steps and run.steps) and names.isdisjoint(s.agent for s in old.steps)

    def _by_todays_standards(self, before: Verdict, today: Verdict) -> Plan[Verdict]:
        """Returns a failing verdict on the recorded run if today's checks give one.

        A run was not good just because nothing looked at it.
        """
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
        if isinstance(verdict, Verdict) and verdict.status in FAILED:
            return verdict
        return before

    def _by_todays_judge(self, before: Verdict, today: Verdict) -> Plan[Verdict]:
        """Returns a failing verdict on the recorded run if the judge finds a mistake there too."""
        verdict = yield from self._diagnosed_under(_specs_in(today), before.run)
        if verdict.cause and verdict.cause.basis == "judged":
            return verdict
        return before

    def _of_bad_run(self, rerun: _Rerun) -> Plan[Recheck]:
        """Returns the finding on a run that was bad, and in which nothing fails today."""
        before, today = rerun.before, rerun.today
        if unrelated := [each for each in rerun.changes if not _may_be_the_fix(each, before)]:
            return rerun.found("changed", _told(unrelated))._replace(changes=unrelated)
        if today.gaps:
            return rerun.found("unchecked", str(today.gaps[0]))
        # Whatever showed the failure must still be looking, or passing means nothing.
        standing = [check for check in before.run.checks if _needs_no_complaint(check)]
        by_code = decide(before.run, standing)
        if by_code.status not in FAILED and complaint_in(before.run.signals):
            finding, reason = yield from self._after_complaint(before, today)
        elif doubt := _no_longer_looked_for(by_code if by_code.cause else before, today):
            finding, reason = "unchecked", doubt
        else:
            finding, reason = "fixed", _why_bad(before)
        return rerun.found(finding, _with_changes(reason, rerun.changes))

    def _after_complaint(self, before: Verdict, today: Verdict) -> Plan[tuple[Finding, str]]:
        """Returns the finding on a run that only its user found bad.

        Only a standard that the disliked result fails can tell that another result is better.
        """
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


def _of_stopped_run(before: Verdict, log: ReplayLog, changes: list[ChangedCall]) -> Recheck:
    """Returns the finding on a rerun that could not go on. What it had asked for still counts."""
    made = [each for each in changes if each.kind != "dropped"]
    if made and before.status not in FAILED and not log.missing:
        return Recheck("changed", _told(made), before, None, log, made)
    return Recheck("unchecked", _with_changes(str(log.stopped), made), before, None, log)


def _of_failing_run(rerun: _Rerun) -> Recheck:
    """Returns the finding on a rerun that fails, which may be the fault of what was held back."""
    today, changes = rerun.today, rerun.changes
    reason = _with_changes(_why_bad(today), changes)
    was_bad = rerun.before.status in FAILED
    if changes and not was_bad:
        return rerun.found("newly_broken", reason)
    unanswered = [each for each in today.checks if each.method == "review" and not each.answered]
    if unanswered and block_at_fault(today) and not today.secondary:
        # A block is harmless if the review passes the run, which we do not know.
        return rerun.found("unchecked", _with_changes(unanswered[0].reason, changes))
    held = _held_back_cause(today, rerun.log)
    if changes and (held or any(_may_have_misled(each, today) for each in changes)):
        doubt = f"with the recorded answer to that, {_why_bad(today)}"
        return rerun.found("changed", f"{_told(changes)}; {doubt}")
    if held:
        return rerun.found(
            "unchecked",
            f"its cause is a step that was held back, {held.label}: "
            f"{shortened(_why_bad(today), 220)}; stand in for it with "
            "Repair.function or, if it only reads, give it effects=False so that it runs",
        )
    if rerun.doubt:
        return rerun.found("unchecked", rerun.doubt)
    return rerun.found("still_failing" if was_bad else "newly_broken", reason)


def _of_good_run(rerun: _Rerun) -> Recheck:
    """Returns the finding on a run that was not bad, and in which nothing fails today."""
    if rerun.changes:
        return rerun.found("changed", _told(rerun.changes))
    if rerun.doubt:
        return rerun.found("unchecked", rerun.doubt)
    if rerun.today.gaps:
        return rerun.found("unchecked", str(rerun.today.gaps[0]))
    if rerun.today.status == "passed":
        return rerun.found("still_good")
    if rerun.is_unchanged:
        return rerun.found("still_good", _NOTHING_CHECKS)._replace(is_only_unchanged=True)
    return rerun.found("unchecked", f"it has changed, and {_NOTHING_CHECKS}")


def _may_be_the_fix(change: ChangedCall, before: Verdict) -> bool:
    """Returns whether mending the recorded cause could have changed this call."""
    if change.kind == "repeated":
        return False
    accused = [each.step for each in (before.cause, *before.secondary) if each]
    if not accused or any(step is None or step <= change.recorded.index for step in accused):
        return True
    # A judge may quote the reply in which an agent told of the action, and not the call.
    caller = change.recorded.parent
    if change.kind != "blocked" or caller is None:
        return False
    workers = {label_at(before.run, step) for step in accused if step is not None}
    return label_at(before.run, caller) in workers


def _may_have_misled(change: ChangedCall, today: Verdict) -> bool:
    """Returns whether today's failure may come of a tool's answer to other arguments.

    A tool that is not marked may be a lookup, whose recorded answer is then the wrong one.
    """
    if change.today is None or change.today.effects or change.recorded.effects:
        return False
    return today.cause is None or (today.cause.step or 0) > change.today.index


def _told(changes: Sequence[ChangedCall]) -> str:
    texts = [each.text for each in changes[:_CHANGES_SHOWN]]
    if len(changes) > _CHANGES_SHOWN:
        texts.append(f"and {len(changes) - _CHANGES_SHOWN:,} more")
    return "; ".join(texts)


def _with_changes(reason: str, changes: Sequence[ChangedCall]) -> str:
    if not changes:
        return reason
    return f"{shortened(reason, 220)}; {_told(changes)}"


def _overridden(base: Spec, given: Spec) -> Spec:
    """Returns `base` with the options that `given` states. Nothing takes `effects=True` back."""
    spec = laid_over(replace(base, pinned=frozenset()), given)
    return replace(spec, effects=True) if base.effects else spec


def _specs_in(today: Verdict) -> dict[str, Spec]:
    own = zip(today.run.steps, recorded_specs(today.run), strict=True)
    return {name: spec for step, spec in own if spec for name in (step.label, *step.aliases)}


def _fails_a_standard(verdict: Verdict) -> bool:
    accused = {each.step for each in (verdict.cause, *verdict.secondary) if each}
    failed = (each for each in verdict.checks if each.status == "fail" and each.step in accused)
    return any(traits_of(each).option for each in failed)


def _why_bad(verdict: Verdict) -> str:
    return (verdict.cause and verdict.cause.reason) or verdict.symptom or "it failed"


def _was_read(verdict: Verdict) -> bool:
    """Returns whether a judge has read the run as a whole."""
    if finished_review(verdict.checks):
        return True
    return any(traits_of(each) is OUTCOME and each.source == "model" for each in verdict.checks)


def _needed_a_new_judgement(before: Verdict, today: Verdict) -> bool:
    """Returns whether a judge fails today's run in a way that nobody tried on the recorded one."""
    if today.cause is None or today.cause.basis != "judged":
        return False
    tried = {each.method for each in before.checks if each.source == "model" and each.answered}
    failed = (each for each in today.checks if each.source == "model" and each.status == "fail")
    return any(each.method not in tried for each in failed)


def _has_standards(verdict: Verdict) -> bool:
    return any(traits_of(check).option for check in verdict.checks)


def _needs_no_complaint(check: Check) -> bool:
    """Returns whether a check would accuse even in a run that nobody had called bad."""
    traits = traits_of(check)
    return bool(traits.option) or (traits.built_in and check.source == "code")


def block_at_fault(verdict: Verdict) -> Check | None:
    """Returns the failed precondition that is a verdict's cause, if one is."""
    cause = verdict.cause
    for check in blocks_in(verdict.run).values():
        if cause and (check.step, check.reason) == (cause.step, cause.reason):
            return check
    return None


def _held_back_cause(today: Verdict, log: ReplayLog) -> Step | None:
    if today.cause is None or today.cause.step is None or block_at_fault(today):
        return None
    index = today.cause.step
    steps = (today.run.steps[index], *ancestors(today.run, index))
    return next((step for step in steps if step.index in log.withheld), None)


def _no_longer_looked_for(before: Verdict, today: Verdict) -> str | None:
    """Returns what found the recorded failure, if today's run was not held to it."""
    if outcome_status(before.checks) == "fail" and outcome_status(today.checks) is None:
        return f"it failed its outcome check, {_NO_OUTCOME}"
    accused = {each.step for each in (before.cause, *before.secondary) if each}
    for check in before.checks:
        traits = traits_of(check)
        is_judged = check.source == "model" and traits.built_in
        if is_judged and check.status == "fail" and check.step in accused and not _was_read(today):
            return "a judge found the failure, so the monitor must have one that reviews each run"
        if check.status != "fail" or traits is OUTCOME or not traits.option:
            continue
        if check.step not in accused or (index := holder_of(check)) is None:
            continue
        step = before.run.steps[index]
        heirs = [each for each in today.run.steps if step.label in names_of_step(each)]
        if not heirs:  # The run now goes another way, and stands on the checks along that.
            if today.status != "passed":
                return _NOTHING_CHECKS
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
    """Returns the step whose spec asked for a check."""
    return check.step if check.consumer_step is None else check.consumer_step
