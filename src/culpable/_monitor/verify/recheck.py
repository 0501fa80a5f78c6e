"""Runs one recorded input on today's code, and judges both runs by today's standards.

`verify` and the frozen cases share it.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from culpable._attribution.diagnosis import NO_JUDGE, diagnose
from culpable._attribution.diagnosis.gather import checks_by_code
from culpable._attribution.diagnosis.specs import reopened
from culpable._contracts.spec import Outcome, Spec, laid_over, named, recorded_specs
from culpable._evidence.questions import Questions, ask
from culpable._model import Check, Run, Step, Verdict, evolve
from culpable._model.cause import FAILED
from culpable._model.evidence import merged
from culpable._model.methods import outcome_status, traits_of
from culpable._model.run import names_for, names_of_step
from culpable._model.snapshot.redaction import Redaction
from culpable._model.verification import Finding
from culpable._monitor.config import MonitorConfig
from culpable._monitor.verify import findings
from culpable._monitor.verify.findings import NO_OUTCOME, Recheck, Rerun, why_bad, with_changes
from culpable._replay.blame import accused_steps
from culpable._replay.differences import changed_calls, has_same_result
from culpable._replay.player import Player
from culpable._replay.proposals import complaint_of, rubric_from
from culpable._replay.recorded_run import RecordedRun
from culpable._replay.repair import BoundRepair
from culpable._replay.steering import Setup, Steering
from culpable._replay.target import FunctionTarget, target_of
from culpable._runtime.plans import Batch, Plan
from culpable._scores import verdict_on

TIMEOUT = 600.0
"""The seconds that one run may take, unless the caller says otherwise."""

_A_GOOD_ANSWER = "The result answers the request fully and correctly, and would satisfy its user."


class Rechecker(Player):
    """Runs recorded inputs again, with every agent but those that a replay holds back.

    Args:
        defaults: Today's specs, for the steps that bring no standards with them.
        overriding: The caller's specs, which are laid even over those that an adapter was given.
    """

    def __init__(
        self,
        config: MonitorConfig,
        pipeline: object,
        defaults: Mapping[str, Spec],
        overriding: Mapping[str, Spec],
        *,
        strict: bool = False,
        timeout: float = TIMEOUT,
    ) -> None:
        agents = dict(config.overlay.agents) if config.overlay else {}
        for name, spec in (*defaults.items(), *overriding.items()):
            agents[name] = _overridden(agents[name], spec) if name in agents else spec
        super().__init__(
            target_of(pipeline),
            agents,
            replayable=config.replayable,
            rules=config.rules,
            strict=strict,
            overlay=config.overlay,
            timeout=timeout,
        )
        self.defaults, self.overriding = defaults, overriding
        self._config = replace(config, store=None)  # Earlier turns are not looked up.

    def recheck(self, before: Verdict, repairs: Sequence[BoundRepair] = ()) -> Plan[Recheck]:
        """Run the input of `before` again, and compare the two runs."""
        old = before.run
        original = RecordedRun(old, self.agents)
        obstacle = self._why_not_rerun(original)
        if obstacle:
            return Recheck("unchecked", obstacle, before)
        setup = Setup(repairs, afresh=range(len(old.steps)), answers_new_input=True)
        steering = Steering(original, setup)
        run = yield from self.play(steering)
        log = steering.log
        if run is None:
            return Recheck("unchecked", str(log.stopped), before, log=log)

        calls = changed_calls(original, run)
        changes = [call for call in calls if call.is_action and call.kind != "unknown"]
        doubts = [call.text for call in calls if call.is_action and call.kind == "unknown"]
        if log.stopped:
            return findings.of_stopped_run(before, log, changes)
        if self._is_foreign(old, run):
            reason = f"none of the agents of {old.name!r} ran, so it may be another pipeline's"
            return Recheck("unchecked", f"{reason}; a renamed agent needs aliases=", before)
        is_unchanged = not calls and has_same_result(old, run, is_stream=self.target.is_stream)
        if log.missing and not is_unchanged:
            return Recheck("unchecked", with_changes(log.missing, changes), before, log=log)

        today = yield from self.diagnose(run, run.steps)
        if before.status not in FAILED:
            before = yield from self._by_todays_standards(before, today)
        rerun = Rerun(before, today, log, changes, next(iter(doubts), None), is_unchanged)
        if today.status in FAILED:
            return findings.of_failing_run(rerun)
        if before.status not in FAILED:
            return findings.of_good_run(rerun)
        found = findings.of_bad_run(rerun)
        if found:
            return found
        finding, reason = yield from self._after_complaint(before, today)
        return rerun.gives(finding, with_changes(reason, changes))

    def diagnose(self, run: Run, steps: Sequence[Step]) -> Plan[Verdict]:
        """Return today's verdict on a rerun, in which only `steps` are held to their specs."""
        recorded = recorded_specs(run)
        own_specs: list[Spec | None] = [None] * len(run.steps)
        given = {}
        for step in steps:
            own_specs[step.index] = recorded[step.index]
            own = recorded[step.index] or Spec()
            names = names_for(step.agent, (), step.owner)
            default, override = named(self.defaults, *names), named(self.overriding, *names)
            is_bare = not (own.accepts or own.returns or own.checks or own.rubric or own.needs)
            if default and is_bare:
                given[step.label] = default
            if override and own.pinned:
                given[step.label] = _overridden(own, override)
            elif override and step.label in given:
                given[step.label] = _overridden(given[step.label], override)
        return self._diagnose(*reopened(run, given, own_specs=own_specs))

    def _diagnose(self, run: Run, specs: Sequence[Spec | None]) -> Plan[Verdict]:
        redaction = Redaction(self.rules) if self.rules else None
        return diagnose(self._config.diagnosis_input(run, specs, redaction))

    def _why_not_rerun(self, original: RecordedRun) -> str | None:
        old = original.run
        takes_an_input = isinstance(self.target, FunctionTarget) and self.target.takes_one_input
        if self.may_run and takes_an_input and old.input is None:
            return "its input is not on record; give it to start()"
        obstacle = self.obstacle(original)
        if obstacle is None and old.ending in ("paused", "cancelled"):
            return f"the recorded run was {old.ending}"
        return obstacle

    def _is_foreign(self, old: Run, run: Run) -> bool:
        """Whether the recorded run seems to be another pipeline's."""
        if isinstance(self.target, FunctionTarget) and old.name == self.target.name:
            return False
        names = {name for step in run.steps for name in names_of_step(step)}.union(run.agents)
        return bool(old.steps and run.steps) and names.isdisjoint(step.agent for step in old.steps)

    def _by_todays_standards(self, before: Verdict, today: Verdict) -> Plan[Verdict]:
        """Return a failing verdict on the recorded run if today's checks or judge give one.

        A run was not good just because nothing looked at it.
        """
        old, outcome = before.run, self._config.outcome
        was_checked = any(traits_of(check).option and check.answered for check in old.checks)
        specs = _specs_in(today) if not was_checked or before.status == "pending" else {}
        checks: list[Check] = []
        may_be_new = outcome_status(old.checks) != "pass" or outcome_status(today.checks) == "fail"
        if outcome and may_be_new:
            checks = yield from self._check_outcome(outcome, old)
        if outcome_status(checks) == "fail" or (specs and _has_standards(today)):
            by_code = yield from _by_code(
                evolve(old, checks=tuple(merged(old.checks, checks))), specs
            )
            if by_code and by_code.status in FAILED:
                return by_code
        if _needed_a_new_judgement(before, today):
            judged = yield from self._diagnose(*reopened(old, _specs_in(today)))
            if judged.cause and judged.cause.basis == "judged":
                return judged
        return before

    def _after_complaint(self, before: Verdict, today: Verdict) -> Plan[tuple[Finding, str]]:
        """Return the finding on a run that only its user found bad, and its reason.

        Only a standard that the disliked result fails can tell that another result is better.
        """
        old, outcome = before.run, self._config.outcome
        if _has_standards(today):  # Such as a contract that was written after the complaint.
            then = yield from _by_code(evolve(old, checks=(), signals=()), _specs_in(today))
            if then and _fails_a_standard(then):
                return "fixed", why_bad(then)
        doubt = f"only its user found it bad and there is no judge, {NO_OUTCOME}"
        if outcome:
            if outcome_status((yield from self._check_outcome(outcome, old))) == "fail":
                return "fixed", why_bad(before)
            doubt = "only its user found it bad: the outcome check does not fail that result"
        if self._config.judge is None:
            return "unchecked", doubt

        complaint = complaint_of(old.signals)
        rubric = rubric_from(complaint) if complaint else _A_GOOD_ANSWER
        (check,) = yield from self._check_outcome(rubric, today.run)
        if check.status == "fail":
            return "still_failing", f"the judge finds ground for the complaint: {check.reason}"
        if check.answered:
            (check,) = yield from self._check_outcome(rubric, old)
        if check.status == "fail":
            return "fixed", why_bad(before)
        if check.answered:
            return "unchecked", "only its user found it bad: the judge passes that result too"
        return "unchecked", check.reason

    def _check_outcome(self, outcome: Outcome, run: Run) -> Plan[list[Check]]:
        config = self._config
        redaction = Redaction(config.rules)
        run = redaction(run) if config.rules else run
        if isinstance(outcome, str):
            judge = NO_JUDGE if config.judge is None else config.session(config.judge)
            return redaction((yield from ask([Questions(run).on_outcome(outcome)], judge)))
        found = yield from checks_by_code(run, (), outcome, config.deadline)
        return redaction(found)


def _by_code(run: Run, specs: Mapping[str, Spec]) -> Plan[Verdict | None]:
    """Return the verdict that `specs` give with no judge, or `None` if that failed."""
    (verdict,) = yield Batch([functools.partial(verdict_on, run, specs)])
    return verdict if isinstance(verdict, Verdict) else None


def _overridden(base: Spec, given: Spec) -> Spec:
    """Return `base` with the options that `given` states. Nothing takes `effects=True` back."""
    spec = laid_over(replace(base, pinned=frozenset()), given)
    return replace(spec, effects=True) if base.effects else spec


def _specs_in(today: Verdict) -> dict[str, Spec]:
    """Return the specs that a rerun's steps had, by name."""
    own = zip(today.run.steps, recorded_specs(today.run), strict=True)
    return {name: spec for step, spec in own if spec for name in (step.label, *step.aliases)}


def _has_standards(verdict: Verdict) -> bool:
    """Whether any of its checks is one that the developer asked for."""
    return any(traits_of(check).option for check in verdict.checks)


def _fails_a_standard(verdict: Verdict) -> bool:
    accused = accused_steps(verdict)
    failed = (check for check in verdict.checks if check.status == "fail")
    return any(check.step in accused and traits_of(check).option for check in failed)


def _needed_a_new_judgement(before: Verdict, today: Verdict) -> bool:
    """Whether a judge fails today's run in a way that nobody tried on the recorded one."""
    if today.cause is None or today.cause.basis != "judged":
        return False
    tried = {check.method for check in before.checks if check.source == "model" and check.answered}
    failed = (check for check in today.checks if check.source == "model" and check.status == "fail")
    return any(check.method not in tried for check in failed)
