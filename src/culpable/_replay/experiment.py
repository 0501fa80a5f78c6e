"""Testing a verdict's accusations: the control, each repair alone, then several together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from culpable._contracts.spec import Outcome, Spec
from culpable._evidence.judging.session import JudgeSession, NoAnswer
from culpable._model import Check, Verdict
from culpable._model.methods import outcome_status
from culpable._model.snapshot import snapshot
from culpable._model.snapshot.redaction import Redaction, Rule
from culpable._replay.blame import checks_for, first_step
from culpable._replay.comparison import TRIVIAL, Conclusion, compare, control, replaces_result
from culpable._replay.proposals import assess, complaint_of, propose, rubric_from
from culpable._replay.recorded_run import RecordedRun
from culpable._replay.repair import BoundRepair
from culpable._replay.target import ReplayTarget
from culpable._replay.trials import Trials
from culpable._runtime.plans import Plan

_NO_TARGET = "there is nothing to run: pass replay=, the watched graph or the pipeline function"
_NO_OUTCOME = "a replay needs Monitor(outcome=...), or a judge and the user's comment as a signal"
_NO_REPAIRS = "there is nothing to try: pass repairs=, or use a judge that has generate()"


@dataclass(frozen=True, kw_only=True)
class ReplayExperiment:
    """The pipeline, the repairs and the budget with which a verdict's accusations are tested."""

    target: ReplayTarget | None
    refusal: str | None
    """Why there is no target, although the caller gave one."""
    repairs: Sequence[BoundRepair]
    budget: int
    specs: Sequence[Spec | None]
    agents: Mapping[str, Spec]
    outcome: Outcome | None
    judge: JudgeSession | NoAnswer
    strict: bool
    rules: Sequence[Rule]

    def __call__(self, verdict: Verdict) -> Plan[list[Check]]:
        if not verdict.symptom and outcome_status(verdict.checks) == "pass":
            return []
        checks = yield from self._test(verdict)
        idle = (each.repair.agent for each in self.repairs if not each.steps)
        checks += [_gap(f"{name} did not run, so there is nothing to repair") for name in idle]
        if isinstance(self.judge, JudgeSession):
            self.judge.renew()
        return checks

    def _test(self, verdict: Verdict) -> Plan[list[Check]]:
        outcome = self._outcome(verdict)
        if outcome is None:
            return [_control("skipped", why) for why in (self.refusal, _NO_OUTCOME) if why]
        trials, flaw = None, Conclusion("impossible", self.refusal or _NO_TARGET)
        if self.target:
            original, rest = (
                RecordedRun(verdict.run),
                (self.judge, self.strict, self.rules, self.budget),
            )
            trials = Trials(original, self.target, self.agents, outcome, *rest)
            flaw = (yield from control(trials)) or Conclusion("futile", "")
        if flaw.answer in ("chance", "unclear"):
            return [_control("skipped", flaw.reason)]
        if flaw.answer == "impossible":
            trials, checks = None, [_control("skipped", flaw.reason)]
        else:
            checks = [_control("pass", "the unrepaired replay failed too")]
        repairs = [each for each in self.repairs if each.steps]
        if not self.repairs and isinstance(self.judge, JudgeSession) and self.judge.can_generate:
            repairs, gaps = yield from propose(verdict, self.specs, self.judge)
            checks += gaps
        elif not self.repairs and trials:
            checks.append(_gap(_NO_REPAIRS))

        findings: dict[BoundRepair, Conclusion] = {}
        for each in sorted(repairs, key=lambda each: first_step(each, verdict)):
            if trials:
                findings[each] = yield from compare([each], trials)
                checks += checks_for([each], findings[each], verdict)
            if not trials or findings[each].answer == "impossible":
                checks += yield from self._assessed(each, verdict)
        if trials and not any(found.answer == "mends" for found in findings.values()):
            checks += yield from _together(findings, trials, verdict)
        return checks

    def _outcome(self, verdict: Verdict) -> Outcome | None:
        # An outcome that passed a run which the user disliked cannot tell if it is mended.
        complaint = complaint_of(verdict) if isinstance(self.judge, JudgeSession) else ""
        if complaint and (self.outcome is None or outcome_status(verdict.checks) == "pass"):
            return rubric_from(complaint)
        return self.outcome

    def _assessed(self, each: BoundRepair, verdict: Verdict) -> Plan[list[Check]]:
        if not (isinstance(self.judge, JudgeSession) and self.judge.can_generate):
            return []
        if each.repair.kind == "function":  # The judge cannot be shown what it would do.
            return []
        if replaces_result(each, verdict.run):
            return checks_for([each], Conclusion("trivial", TRIVIAL), verdict)
        rubric = self.outcome if isinstance(self.outcome, str) else None
        value = Redaction(self.rules)(snapshot(each.repair.value))
        opinion = yield from assess(each, value, verdict, rubric, self.judge)
        return checks_for([each], opinion, verdict, source="model")


def _together(
    findings: Mapping[BoundRepair, Conclusion], trials: Trials, verdict: Verdict
) -> Plan[list[Check]]:
    """Tries one repair of each step at once, and then leaves out those that are not needed."""
    usable = [each for each, found in findings.items() if found.answer == "futile"]
    # A repair that failed for want of another may have stopped the replay or broken the run.
    doubtful = [e for e, found in findings.items() if found.answer in ("unclear", "impossible")]
    pools = [usable]
    if doubtful and not trials.spent:
        pools.append(usable + doubtful)
    for pool in pools:
        needed = _one_for_each_step(pool)
        if len(needed) < 2:
            continue
        finding = yield from compare(needed, trials)
        if finding.answer == "mends":
            break
        if trials.spent:
            return checks_for(needed, finding, verdict) if finding.answer != "futile" else []
    else:
        return []
    for each in needed[::-1]:
        fewer = [other for other in needed if other is not each]
        if len(fewer) > 1:
            without = yield from compare(fewer, trials)
            if without.answer == "mends":
                needed, finding = fewer, without
            elif without.answer == "unclear" and trials.spent:
                return checks_for(needed, without, verdict)
    return checks_for(needed, finding, verdict)


def _one_for_each_step(repairs: Sequence[BoundRepair]) -> list[BoundRepair]:
    chosen: list[BoundRepair] = []
    taken: set[tuple[int, bool]] = set()
    for each in repairs:
        places = {(step.index, each.repair.kind == "evidence") for step in each.steps}
        if taken.isdisjoint(places):
            chosen.append(each)
            taken |= places
    return chosen


def _control(status: Literal["pass", "skipped"], reason: str) -> Check:
    return Check(name="control", status=status, source="replay", method="control", reason=reason)


def _gap(reason: str) -> Check:
    return Check(name="repair", status="skipped", source="replay", method="repair", reason=reason)
