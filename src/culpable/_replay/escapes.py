"""Finds the actions that ran outside a run, where a replay cannot hold them back."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from culpable._contracts.spec import Spec, named
from culpable._model import Run, Step
from culpable._model.run import is_tool, names_of_step
from culpable._recording.callee import decorated_names
from culpable._recording.outside import OutsideCall, call_listeners, outside_calls, start_listeners
from culpable._runtime.plans import is_own_work


def escape_during(run: Run, agents: Mapping[str, Spec]) -> OutsideCall | None:
    """Returns the last action that was called in no run while this one went on, if any."""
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
    """Returns a call with `effects=True` in no run. Work in a thread may outlast its sender."""
    return next((c for c in _actions(time, agents) if True in _effects_of(c.spec, agents)), None)


def beyond_reach(run: Run, agents: Mapping[str, Spec]) -> str | None:
    """Returns why a traced run cannot be made again: it has a tool that we cannot hold back."""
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


@contextmanager
def stopping_escapes(agents: Mapping[str, Spec], tell: Callable[[str], None]) -> Iterator[None]:
    """Stops each action and each run that begins outside a replay, and tells why.

    This is for a process that does no other work, in which they can only be a replay's.
    """

    def stop(what: str) -> None:
        if not is_own_work.get():  # A check or a judge may call what it likes.
            reason = (
                f"{what} in a thread outside the run, and was stopped; "
                "send the work to its thread with in_run"
            )
            tell(reason)
            raise Escaped(reason)

    def on_call(spec: Spec) -> None:
        if is_action(spec, agents):
            stop(f"{spec.name} was called")

    def on_start() -> None:
        stop("another run was begun")

    call_listeners.append(on_call)
    start_listeners.append(on_start)
    try:
        yield
    finally:
        call_listeners.remove(on_call)
        start_listeners.remove(on_start)


class Escaped(BaseException):
    """Stops an action outside a replay. No `except Exception` catches it."""


def _actions(since: float, agents: Mapping[str, Spec]) -> Iterator[OutsideCall]:
    return (call for call in outside_calls(since) if is_action(call.spec, agents))


def is_action(spec: Spec, agents: Mapping[str, Spec]) -> bool:
    """Returns whether a replay would hold back a call of this spec."""
    effects = _effects_of(spec, agents)
    has_tool_role = "tool" in (spec.role, agents.get(spec.name, spec).role)
    return True in effects or (has_tool_role and False not in effects)


def _effects_of(spec: Spec, agents: Mapping[str, Spec]) -> tuple[bool | None, bool | None]:
    return spec.effects, agents.get(spec.name, spec).effects
