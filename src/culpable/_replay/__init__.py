"""Counterfactual replay: the run again with a step repaired, to see whether that step mattered."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from culpable._judging.panel import NoAnswer, Panel
from culpable._judging.plan import Plan
from culpable._model import Check, Run, Verdict
from culpable._model.redaction import Rule
from culpable._replay.repair import Repair, aimed
from culpable._spec import Outcome, Spec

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
    panel: Panel | NoAnswer,
    strict: bool,
    rules: Sequence[Rule],
) -> Callable[[Verdict], Plan[list[Check]]] | None:
    """What tests a verdict on `run`, if a replay is asked for. Raises on a bad argument."""
    targets = aimed([repairs] if isinstance(repairs, Repair) else repairs, run, agents)
    if replay is None and not targets:
        return None
    if type(budget) is not int or budget < 1:
        raise ValueError("budget must be a number of replays, 1 or more")

    from culpable._replay.inquest import Inquest
    from culpable._replay.stage import stage_of

    stage = None if replay is None else stage_of(replay)
    for each in targets:
        if stage and each.steps and each.repair.kind == "route":
            stage.check_route(each.steps[0], each.repair.value)
    return Inquest(
        stage=stage,
        repairs=targets,
        budget=budget,
        specs=specs,
        agents=agents,
        outcome=outcome,
        panel=panel,
        strict=strict,
        rules=rules,
    )
