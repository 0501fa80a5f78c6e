"""Whether some repairs mend a run: replays with them, beside replays without."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from culpable._attribution.rule.nominees import last_writers
from culpable._contracts.spec import Outcome
from culpable._evidence.code_checks import CodeCheck, lent_run, run_checks
from culpable._evidence.judging.session import JudgeSession, NoAnswer
from culpable._evidence.questions import Questions, ask
from culpable._model import Check, Json, Run
from culpable._model.run import result_of
from culpable._model.text import counted
from culpable._model.values.messages import fingerprint
from culpable._replay.differences import has_same_result
from culpable._replay.player import Player
from culpable._replay.recorded_run import RecordedRun
from culpable._replay.repair import BoundRepair
from culpable._replay.steering import ReplayLog, Setup, Steering
from culpable._runtime.plans import Plan

_REPEATS = 5
_MARGIN = 3
"""Of five replays each way, so many more must pass with the repair. Luck does that 1 time in 18."""


class Conclusion(NamedTuple):
    """What the replays showed about some repairs, and why."""

    answer: Literal["mends", "futile", "unclear", "impossible", "chance", "trivial"]
    reason: str


TRIVIAL = Conclusion("trivial", "it wrote the result, and replacing that would mend any run")


class _Trial(NamedTuple):
    """One replay, and whether it came out well."""

    log: ReplayLog
    run: Run | None = None
    good: bool | None = None
    """`None` if there is no telling."""
    reason: str = ""
    """Why it is bad, or why there is no telling."""

    @property
    def result(self) -> tuple[object, ...]:
        return self.good, self.run and fingerprint(self.run.output)

    def without_answer(self) -> Conclusion:
        return Conclusion("impossible" if self.log.stopped else "unclear", self.reason)


@dataclass
class Trials:
    """Replays of one run, until the budget is spent."""

    original: RecordedRun
    player: Player
    outcome: Outcome
    judge: JudgeSession | NoAnswer
    budget: int
    _afresh: set[int] = field(default_factory=set)
    """Steps that every replay runs again, since their record does not stand in for them."""
    _made: int = 0

    @property
    def is_spent(self) -> bool:
        return self._made >= self.budget

    def control(self) -> Plan[Conclusion | None]:
        """Replay the run as it was. Return what is wrong, if that does not fail as the run did."""
        trial = yield from self._make(Setup())
        # A record cannot stand in for a step that did more than return, or whose type was lost.
        distrusted = trial.log.repeated
        if not self._broke(trial):
            distrusted = distrusted & trial.log.distrusted
        if distrusted and not trial.log.stopped:
            self._afresh |= distrusted
            trial = yield from self._make(Setup())
        if trial.good is None:
            return trial.without_answer()
        if trial.log.missing and not (trial.run and has_same_result(self.original.run, trial.run)):
            return Conclusion("impossible", f"the run did not reproduce: {trial.log.missing}")
        if trial.good:
            reason = "the failure did not reproduce: the unrepaired replay passed"
            return Conclusion("chance", reason)
        if self._broke(trial):
            reason = f"the failure did not reproduce: unrepaired, {trial.reason}"
            return Conclusion("impossible", reason)
        return None

    def compare(self, repairs: Sequence[BoundRepair]) -> Plan[Conclusion]:
        """Return whether these repairs, made together, mend the run."""
        if any(replaces_result(bound, self.original.run) for bound in repairs):
            return TRIVIAL
        first = yield from self._make(Setup(repairs))
        if first.good is None:
            return first.without_answer()
        for bound in repairs:
            if bound not in first.log.applied:
                return Conclusion("unclear", f"the replay never called {bound.steps[0].label}")
        if self._broke(first):
            return Conclusion("unclear", f"it broke the run: {first.reason}")

        repaired = [first]
        conclusion = yield from self._rule_out_luck(repaired, Setup(repairs))
        stale = ", ".join(sorted(first.log.stale))
        if conclusion.answer == "futile" and stale:
            note = f"{stale} has effects, so it gave its recorded output for a new input"
            return Conclusion("futile", f"{conclusion.reason}; {note}")
        if conclusion.answer == "mends" and any(_shows_in(repaired, bound) for bound in repairs):
            frozen = yield from self._make(Setup(repairs, frozen=True))
            if frozen.good:
                return TRIVIAL
            if frozen.good is None and not frozen.log.stopped:
                return frozen.without_answer()
        return conclusion

    def _rule_out_luck(self, repaired: list[_Trial], setup: Setup) -> Plan[Conclusion]:
        """Add to the one trial in `repaired`, and make controls, until a conclusion is safe."""
        (first,) = repaired
        # Steps that ran again had a second chance, so the controls give them one too.
        unrepaired = Setup(afresh={step.index for step in first.log.ran if step})
        controls: list[_Trial] = []
        if first.log.ran:
            yield from self._fill(repaired, 3 if first.good else 2, setup)
        if any(trial.good for trial in repaired):
            yield from self._fill(controls, 1, unrepaired)
        as_before = (False, fingerprint(self.original.run.output))
        varied = any(trial.result != first.result for trial in repaired) or any(
            trial.result != as_before for trial in controls
        )
        if varied:
            yield from self._fill(repaired, _REPEATS, setup)
            if any(trial.good for trial in repaired):
                yield from self._fill(controls, _REPEATS, unrepaired)
        return _weighed(repaired, controls, varied)

    def _fill(self, trials: list[_Trial], count: int, setup: Setup) -> Plan[None]:
        while len(trials) < count:
            trials.append((yield from self._make(setup)))

    def _make(self, setup: Setup) -> Plan[_Trial]:
        if self.is_spent:
            return _Trial(ReplayLog(), reason=f"the budget of {self.budget} replays is spent")
        if not self.player.obstacle(self.original):
            self._made += 1
        steering = Steering(self.original, replace(setup, afresh={*setup.afresh, *self._afresh}))
        run = yield from self.player.play(steering)
        log = steering.log
        if run is None or log.stopped:
            return _Trial(log, reason=f"the replay stopped: {log.stopped}")
        # A step that only now ran may have needed what one that was repeated left behind.
        missed = (log.distrusted & log.repeated) - self._afresh
        if missed and setup.repairs and run.error not in (None, self.original.run.error):
            self._afresh |= missed
            return (yield from self._make(setup))
        if run.error is not None:
            return _Trial(log, run, False, f"it raised {run.error}")
        (check,) = yield from self._check_outcome(run)
        if not check.answered:
            return _Trial(log, run, None, f"the outcome of the replay is unknown: {check.reason}")
        return _Trial(log, run, check.status == "pass", check.reason)

    def _check_outcome(self, run: Run) -> Plan[list[Check]]:
        if not isinstance(self.outcome, str):
            return run_checks([CodeCheck(self.outcome, lent_run(run), {})])
        if isinstance(self.judge, JudgeSession):
            self.judge.renew()
        return ask([Questions(run).on_outcome(self.outcome)], self.judge)

    def _broke(self, trial: _Trial) -> bool:
        """Whether a replay raised a type of error that the run did not."""
        if trial.run is None or not trial.run.error:
            return False
        recorded = self.original.run.error or ""
        return trial.run.error.partition(":")[0] != recorded.partition(":")[0]


def replaces_result(bound: BoundRepair, run: Run) -> bool:
    """Whether a repair replaces the output of a step that wrote the run's result."""
    repaired = (step.index for step in bound.steps)
    return bound.repair.kind == "output" and not last_writers(run).isdisjoint(repaired)


def _weighed(repaired: list[_Trial], controls: list[_Trial], varied: bool) -> Conclusion:
    mended = sum(bool(trial.good) for trial in repaired)
    lucky = sum(bool(trial.good) for trial in controls)
    unknown = [trial for trial in (*repaired, *controls) if trial.good is None]
    counts = f"the outcome passed in {mended} of {counted(len(repaired), 'replay')}"
    if controls:
        counts += f" with it and {lucky} of {len(controls)} without"
    if varied and controls and not unknown:
        counts += f" ({mended / len(repaired) - lucky / len(controls):+.0%})"
    # A replay with no answer counts against whichever conclusion is drawn.
    doubtful = sum(trial.good is None for trial in controls)
    if mended - lucky - doubtful >= (_MARGIN if varied else 1):
        return Conclusion("mends", counts)
    if unknown:
        return Conclusion("unclear", f"{counts}; {unknown[0].reason}")
    if not mended:
        return Conclusion("futile", counts)
    if lucky:
        return Conclusion("chance", f"the failure did not reproduce reliably: {counts}")
    return Conclusion("unclear", f"too few to tell from luck: {counts}")


def _shows_in(repaired: list[_Trial], bound: BoundRepair) -> bool:
    """Whether a replaced output may have gone into the result just as it was."""
    run = next(trial.run for trial in repaired if trial.good)
    if bound.repair.kind != "output" or run is None:
        return False
    shown = _parts(result_of(run))
    return any(
        step.index in run.output_from or any(part in shown for part in _parts(step.output))
        for step in run.steps
        if bound.steps[0].label in (step.label, step.agent)
    )


def _parts(value: Json) -> list[Json]:
    """Return a value and its fields, but for the empty ones."""
    parts = [value]
    if type(value) is dict:
        parts += value.values()
    return [part for part in parts if part]
