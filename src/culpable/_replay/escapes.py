"""Finds the actions that ran outside a run, where a replay cannot hold them back."""

from collections.abc import Iterator, Mapping

from culpable._model import Run, Step
from culpable._model.run import is_tool, names_of_step
from culpable._recording.callee import decorated_names
from culpable._recording.outside import OutsideCall, outside_calls
from culpable._spec import Spec, named


def escape_during(run: Run, agents: Mapping[str, Spec]) -> OutsideCall | None:
    """The last action that was called in no run while this one went on, if it is known."""
    # A resumed run's own latency leaves out its pauses, so it does not span its later steps.
    timed: list[Run | Step] = [run, *(step for step in run.steps if step.parent is None)]
    spans = [
        (each.started_at, each.started_at + (each.latency_ms or 0) / 1000)
        for each in timed
        if each.started_at is not None
    ]
    calls = _actions(spans[0][0], agents) if spans else ()
    during = (call for call in calls if any(start < call.at <= end for start, end in spans))
    return max(during, key=lambda call: call.at, default=None)


def effect_since(time: float, agents: Mapping[str, Spec]) -> OutsideCall | None:
    """A call with `effects=True` in no run. Work sent to a thread may outlast its sender."""
    return next((c for c in _actions(time, agents) if True in _effects_of(c.spec, agents)), None)


def beyond_reach(run: Run, agents: Mapping[str, Spec]) -> str | None:
    """Why a run that was read from a trace cannot be run again: a tool that only that has seen."""
    if not run.transcript and run.trace_id not in (run.id, *run.aliases):
        return None
    decorated = decorated_names()
    for step in run.steps:
        spec = named(agents, *names_of_step(step))
        effects = step.effects if spec is None or spec.effects is None else spec.effects
        if (effects or (effects is None and is_tool(step))) and step.agent not in decorated:
            return (
                f"{step.agent} is known only from a trace, so it cannot be held back; put "
                "@agent(role='tool') on its function, or, if it only reads, give it effects=False"
            )
    return None


def refusal(call: OutsideCall) -> str:
    return (
        f"{call.spec.name} was called outside any run while this one went on, and a replay could "
        "not hold it back; if it is this run's work, send it to its thread with in_run"
    )


def admission(call: OutsideCall) -> str:
    return (
        f"{call.spec.name} was called outside any run during a replay, and really ran; "
        "if it is this run's work, send it to its thread with in_run"
    )


def _actions(since: float, agents: Mapping[str, Spec]) -> Iterator[OutsideCall]:
    for call in outside_calls(since):
        effects = _effects_of(call.spec, agents)
        is_tool = "tool" in (call.spec.role, agents.get(call.spec.name, call.spec).role)
        if True in effects or (is_tool and False not in effects):
            yield call


def _effects_of(spec: Spec, agents: Mapping[str, Spec]) -> tuple[bool | None, bool | None]:
    return spec.effects, agents.get(spec.name, spec).effects
