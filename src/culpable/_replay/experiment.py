"""Testing a verdict's accusations: the control, each repair alone, then several together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from culpable._contracts.spec import Outcome, Spec
from culpable._evidence.judging.session import JudgeSession, NoAnswer
from culpable._model import Check, Run, Verdict
from culpable._model.methods import outcome_status
from culpable._model.snapshot import snapshot
from culpable._model.snapshot.redaction import Redaction, Rule
from culpable._replay.blame import checks_on, first_step
from culpable._replay.declaration import refusal_to_run
from culpable._replay.player import Player
from culpable._replay.proposals import assess, complaint_of, propose, rubric_from
from culpable._replay.recorded_run import RecordedRun
from culpable._replay.repair import BoundRepair, Repair, bind
from culpable._replay.target import target_of
from culpable._replay.trials import TRIVIAL, Conclusion, Trials, replaces_result
from culpable._runtime.plans import Plan

_NO_TARGET = "there is nothing to run: pass replay=, the watched graph or the pipeline function"
_NO_OUTCOME = "a replay needs Monitor(outcome=...), or a judge and the user's comment as a signal"
_NO_REPAIRS = "there is nothing to try: pass repairs=, or use a judge that has generate()"


def replaying(
    run: Run,
    replay: object,
    repairs: Iterable[Repair] | Repair,
    *,
    budget: int,
    specs: Sequence[Spec | None],
    agents: Mapping[str, Spec],
    outcome: Outcome | None,
    judge: JudgeSession | NoAnswer,
    strict: bool,
    rules: Sequence[Rule],
    replayable: bool | None,
) -> Callable[[Verdict], Plan[list[Check]]] | None:
    """Return what tests a verdict on `run`, if a replay is asked for. Raise on a bad argument."""
    if isinstance(repairs, Repair):
        repairs = [repairs]
    bound = [bind(repair, run, agents) for repair in repairs]
    if replay is None and not bound:
        return None
    if type(budget) is not int or budget < 1:
        raise ValueError("budget must be a number of replays, 1 or more")
    player = None
    if replay is not None:
        target = target_of(replay)
        for each in bound:
            if each.steps and each.repair.kind == "route":
                target.check_route(each.steps[0], each.repair.value)
        player = Player(target, agents, replayable=replayable, rules=rules, strict=strict)
    return _Experiment(player, bound, budget, specs, outcome, judge, rules).test


@dataclass(frozen=True)
class _Experiment:
    """The application, the repairs and the budget with which a verdict's accusations are tested."""

    player: Player | None
    repairs: Sequence[BoundRepair]
    budget: int
    specs: Sequence[Spec | None]
    outcome: Outcome | None
    judge: JudgeSession | NoAnswer
    rules: Sequence[Rule]

    def test(self, verdict: Verdict) -> Plan[list[Check]]:
        if not verdict.symptom and outcome_status(verdict.checks) == "pass":
            return []
        checks = yield from self._replay(verdict)
        for bound in self.repairs:
            if not bound.steps:
                reason = f"{bound.repair.agent} did not run, so there is nothing to repair"
                checks.append(_check("repair", "skipped", reason))
        if isinstance(self.judge, JudgeSession):
            self.judge.renew()
        return checks

    def _replay(self, verdict: Verdict) -> Plan[list[Check]]:
        player, refusal = self.player, None
        if player and not player.may_run:
            refusal = refusal_to_run(player.would_run(verdict.run))
            player = None
        outcome = self._outcome(verdict)
        if outcome is None:
            return [_check("control", "skipped", why) for why in (refusal, _NO_OUTCOME) if why]
        if player is None:
            control = _check("control", "skipped", refusal or _NO_TARGET)
            return [control, *(yield from self._try_repairs(verdict, None))]

        original = RecordedRun(verdict.run, player.agents)
        trials = Trials(original, player, outcome, self.judge, self.budget)
        flaw = yield from trials.control()
        if flaw is None:
            control = _check("control", "pass", "the unrepaired replay failed too")
            return [control, *(yield from self._try_repairs(verdict, trials))]
        checks = [_check("control", "skipped", flaw.reason)]
        if flaw.answer == "impossible":
            checks += yield from self._try_repairs(verdict, None)
        return checks

    def _outcome(self, verdict: Verdict) -> Outcome | None:
        complaint = complaint_of(verdict.signals)
        if not (complaint and isinstance(self.judge, JudgeSession)):
            return self.outcome
        # An outcome that passed a run which the user disliked cannot tell if it is mended.
        if self.outcome is None or outcome_status(verdict.checks) == "pass":
            return rubric_from(complaint)
        return self.outcome

    def _try_repairs(self, verdict: Verdict, trials: Trials | None) -> Plan[list[Check]]:
        """Return the checks on each repair. One that cannot be run is put to the judge."""
        judge = None
        if isinstance(self.judge, JudgeSession) and self.judge.can_generate:
            judge = self.judge
        repairs = [bound for bound in self.repairs if bound.steps]
        checks: list[Check] = []
        if not self.repairs and judge:
            repairs, checks = yield from propose(verdict, self.specs, judge)
        elif not self.repairs and trials:
            checks.append(_check("repair", "skipped", _NO_REPAIRS))

        conclusions: dict[BoundRepair, Conclusion] = {}
        for bound in sorted(repairs, key=lambda bound: first_step(bound, verdict.run)):
            if trials:
                conclusions[bound] = yield from trials.compare([bound])
                checks += checks_on([bound], conclusions[bound], verdict)
            if judge and (trials is None or conclusions[bound].answer == "impossible"):
                checks += yield from self._assessed(bound, verdict, judge)
        if trials and all(conclusion.answer != "mends" for conclusion in conclusions.values()):
            checks += yield from _together(conclusions, trials, verdict)
        return checks

    def _assessed(
        self, bound: BoundRepair, verdict: Verdict, judge: JudgeSession
    ) -> Plan[list[Check]]:
        if bound.repair.kind == "function":  # The judge cannot be shown what it would do.
            return []
        if replaces_result(bound, verdict.run):
            return checks_on([bound], TRIVIAL, verdict)
        rubric = self.outcome if isinstance(self.outcome, str) else None
        value = Redaction(self.rules)(snapshot(bound.repair.value))
        opinion = yield from assess(bound, value, verdict, rubric, judge)
        return checks_on([bound], opinion, verdict, source="model")


def _together(
    conclusions: Mapping[BoundRepair, Conclusion], trials: Trials, verdict: Verdict
) -> Plan[list[Check]]:
    """Try one repair of each step at once."""

    def with_answer(*answers: str) -> list[BoundRepair]:
        return [bound for bound in conclusions if conclusions[bound].answer in answers]

    pools = [with_answer("futile")]
    # A repair that failed for want of another may have stopped the replay or broken the run.
    doubtful = with_answer("unclear", "impossible")
    if doubtful and not trials.is_spent:
        pools.append(pools[0] + doubtful)
    for pool in pools:
        repairs = _one_for_each_step(pool)
        if len(repairs) < 2:
            continue
        conclusion = yield from trials.compare(repairs)
        if conclusion.answer == "mends":
            return (yield from _without_the_needless(repairs, conclusion, trials, verdict))
        if trials.is_spent:
            return [] if conclusion.answer == "futile" else checks_on(repairs, conclusion, verdict)
    return []


def _without_the_needless(
    needed: list[BoundRepair], conclusion: Conclusion, trials: Trials, verdict: Verdict
) -> Plan[list[Check]]:
    """Leave out each of some repairs that mend the run together, if the others do without it."""
    for candidate in needed[::-1]:
        fewer = [other for other in needed if other is not candidate]
        if len(fewer) > 1:
            without = yield from trials.compare(fewer)
            if without.answer == "mends":
                needed, conclusion = fewer, without
            elif without.answer == "unclear" and trials.is_spent:
                return checks_on(needed, without, verdict)
    return checks_on(needed, conclusion, verdict)


def _one_for_each_step(repairs: Sequence[BoundRepair]) -> list[BoundRepair]:
    chosen: list[BoundRepair] = []
    taken: set[tuple[int, bool]] = set()
    for bound in repairs:
        places = {(step.index, bound.repair.kind == "evidence") for step in bound.steps}
        if taken.isdisjoint(places):
            chosen.append(bound)
            taken |= places
    return chosen


def _check(
    name: Literal["control", "repair"], status: Literal["pass", "skipped"], reason: str
) -> Check:
    return Check(name=name, status=status, source="replay", method=name, reason=reason)
