"""Counterfactual replay: the run again with a step repaired, to see whether that step mattered."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from culpable._contracts.spec import Outcome, Spec
from culpable._evidence.judging.session import JudgeSession, NoAnswer
from culpable._model import Check, Run, Verdict
from culpable._model.snapshot.redaction import Rule
from culpable._replay.repair import Repair, bound_repairs
from culpable._runtime.plans import Plan

__all__ = ["Repair", "replaying"]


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
    """What tests a verdict on `run`, if a replay is asked for. Raises on a bad argument."""
    bound = bound_repairs([repairs] if isinstance(repairs, Repair) else repairs, run, agents)
    if replay is None and not bound:
        return None
    if type(budget) is not int or budget < 1:
        raise ValueError("budget must be a number of replays, 1 or more")

    from culpable._replay.declaration import is_replayable, refusal_to_run, steps_that_would_run
    from culpable._replay.experiment import ReplayExperiment
    from culpable._replay.target import target_of

    target = None if replay is None else target_of(replay)
    for each in bound:
        if target and each.steps and each.repair.kind == "route":
            target.check_route(each.steps[0], each.repair.value)
    refusal = None
    if target and not is_replayable(replayable, target):
        refusal = refusal_to_run(steps_that_would_run(run, target, agents))
        target = None
    return ReplayExperiment(
        target=target,
        refusal=refusal,
        repairs=bound,
        budget=budget,
        specs=specs,
        agents=agents,
        outcome=outcome,
        judge=judge,
        strict=strict,
        rules=rules,
    )
