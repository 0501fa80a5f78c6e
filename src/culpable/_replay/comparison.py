"""Whether some repairs mend a run: replays with them, beside replays without."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from culpable._attribution.rule.replay_evidence import last_writers
from culpable._model import Json, Run
from culpable._model.run import result_of
from culpable._model.values.messages import fingerprint
from culpable._replay.differences import has_same_result
from culpable._replay.repair import BoundRepair
from culpable._replay.steering import Setup
from culpable._replay.trials import Trial, Trials
from culpable._runtime.plans import Plan

_REPEATS = 5
_MARGIN = 3
"""Of five replays each way, so many more must pass with the repair. Luck does that 1 time in 18."""

Effect = Literal["mends", "futile", "unclear", "impossible", "chance", "trivial"]

TRIVIAL = "it wrote the result, and replacing that would mend any run"


class Conclusion(NamedTuple):
    """What the replays showed about some repairs, and why."""

    answer: Effect
    reason: str


def control(trials: Trials) -> Plan[Conclusion | None]:
    """Replays the run as it was. Gives what is wrong, if that does not fail as the run did."""
    old = trials.original.run
    trial = yield from trials.make(Setup())
    log = trial.log
    # A record cannot stand in for a step that did more than return, or whose type was lost.
    distrusted = log.repeated if _broke(trial, old) else log.distrusted & log.repeated
    if distrusted and not log.stopped:
        trials.afresh |= distrusted
        trial = yield from trials.make(Setup())
    if trial.good is None:
        return Conclusion("impossible" if trial.log.stopped else "unclear", trial.reason)
    if trial.log.missing and not (trial.run and has_same_result(old, trial.run)):
        return Conclusion("impossible", f"the run did not reproduce: {trial.log.missing}")
    if trial.good:
        return Conclusion("chance", "the failure did not reproduce: the unrepaired replay passed")
    if _broke(trial, old):
        return Conclusion(
            "impossible", f"the failure did not reproduce: unrepaired, {trial.reason}"
        )
    return None


def compare(repairs: Sequence[BoundRepair], trials: Trials) -> Plan[Conclusion]:
    old = trials.original.run
    if any(replaces_result(each, old) for each in repairs):
        return Conclusion("trivial", TRIVIAL)
    first = yield from trials.make(Setup(repairs))
    if first.good is None:
        return Conclusion("impossible" if first.log.stopped else "unclear", first.reason)
    if unused := [each for each in repairs if each not in first.log.applied]:
        return Conclusion("unclear", f"the replay never called {unused[0].steps[0].label}")
    if _broke(first, old):
        return Conclusion("unclear", f"it broke the run: {first.reason}")
    # Steps that ran again had a second chance, so the controls give them one too.
    unrepaired = Setup(afresh={step.index for step in first.log.ran if step})
    repaired, controls = [first], list[Trial]()
    if first.log.ran:
        yield from _fill(repaired, 3 if first.good else 2, Setup(repairs), trials)
    if any(each.good for each in repaired):
        yield from _fill(controls, 1, unrepaired, trials)
    results = {each.result for each in repaired}
    as_before = (False, fingerprint(old.output))
    varied = len(results) > 1 or any(each.result != as_before for each in controls)
    if varied:
        yield from _fill(repaired, _REPEATS, Setup(repairs), trials)
        if any(each.good for each in repaired):
            yield from _fill(controls, _REPEATS, unrepaired, trials)
    finding = _weighed(repaired, controls, varied)
    if finding.answer == "futile" and (stale := ", ".join(sorted(first.log.stale))):
        note = f"{stale} has effects, so it gave its recorded output for a new input"
        return Conclusion("futile", f"{finding.reason}; {note}")
    if finding.answer == "mends" and any(_shows_in(each, repaired) for each in repairs):
        frozen = yield from trials.make(Setup(repairs, frozen=True))
        if frozen.good:
            return Conclusion("trivial", TRIVIAL)
        if frozen.good is None and not frozen.log.stopped:
            return Conclusion("unclear", frozen.reason)
    return finding


def replaces_result(each: BoundRepair, run: Run) -> bool:
    repaired = (step.index for step in each.steps)
    return each.repair.kind == "output" and not last_writers(run).isdisjoint(repaired)


def _fill(made: list[Trial], count: int, setup: Setup, trials: Trials) -> Plan[None]:
    while len(made) < count:
        made.append((yield from trials.make(setup)))


def _weighed(repaired: list[Trial], controls: list[Trial], varied: bool) -> Conclusion:
    mended, lucky = (sum(bool(each.good) for each in made) for made in (repaired, controls))
    unknown = [each for each in (*repaired, *controls) if each.good is None]
    counts = f"the outcome passed in {mended} of {_replays(len(repaired))}"
    if controls:
        counts += f" with it and {lucky} of {len(controls)} without"
    if varied and controls and not unknown:
        counts += f" ({mended / len(repaired) - lucky / len(controls):+.0%})"
    # A replay with no answer counts against whichever conclusion is drawn.
    doubtful = sum(each.good is None for each in controls)
    if mended - lucky - doubtful >= (_MARGIN if varied else 1):
        return Conclusion("mends", counts)
    if unknown:
        return Conclusion("unclear", f"{counts}; {unknown[0].reason}")
    if not mended:
        return Conclusion("futile", counts)
    if lucky:
        return Conclusion("chance", f"the failure did not reproduce reliably: {counts}")
    return Conclusion("unclear", f"too few to tell from luck: {counts}")


def _replays(count: int) -> str:
    return f"{count} replay{'s' * (count != 1)}"


def _broke(trial: Trial, old: Run) -> bool:
    """Whether it raised something that the run did not."""
    error = trial.run and trial.run.error
    return bool(error) and str(error).partition(":")[0] != (old.error or "").partition(":")[0]


def _shows_in(each: BoundRepair, repaired: list[Trial]) -> bool:
    """Whether a replaced output may have gone into the result just as it was."""
    run = next(trial.run for trial in repaired if trial.good)
    if each.repair.kind != "output" or run is None:
        return False
    shown = _parts(result_of(run))
    return any(
        step.index in run.output_from or any(part in shown for part in _parts(step.output))
        for step in run.steps
        if each.steps[0].label in (step.label, step.agent)
    )


def _parts(value: Json) -> list[Json]:
    parts = [value]
    if type(value) is dict:
        parts += value.values()
    return [each for each in parts if each]
