"""Lets a replay answer for a step that a framework, and not a decorator, is about to run."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from culpable._adapt import OpenStep
from culpable._adapt.replay import Call, CallOverrides


class Unsteerable(BaseException):
    """Ends a replay with a gap. The application would take an `Exception` for the tool's own."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.culpable_gap = reason


class Answered(Unsteerable):
    """A replay has the result of a call that must not run, and a callback can only raise."""

    def __init__(self, name: str, output: Any) -> None:
        super().__init__(
            f"{name} must not run in a replay, and its framework cannot be handed a recorded "
            "output here; put @agent on its function or, if it only reads, give it effects=False"
        )
        self.output = output


def _as_usual(*_: Any, **__: Any) -> None:
    """Stands for the framework's own call of a step, when a replay is asked what to call."""
    raise AssertionError("Only its framework can run this step.")


overrides_in_force: ContextVar[Callable[[OpenStep, Call], CallOverrides]] = ContextVar(
    "culpable_overrides", default=CallOverrides
)
"""Makes the overrides of the step that is about to run. Whoever calls a tool may know better."""

vars(_as_usual).update(
    culpable_reported=True,  # A replay lets such a step run where it may.
    culpable_overrides=lambda step, call: overrides_in_force.get()(step, call),
)


def _as_refused(*_: Any, **__: Any) -> None:
    """Stands for the call of a tool that `is_disarmed`."""
    raise AssertionError("Only its framework can refuse this call.")


vars(_as_refused).update(culpable_reported=True, culpable_cannot_act=True)

is_disarmed = ContextVar("culpable_disarmed", default=False)
"""Whether the tool that is being called is a copy that can do nothing but refuse its arguments."""


def substitute(step: OpenStep, input: object) -> Call | None:
    """What a replay wants called in place of `step`. `None` lets the step run."""
    if not step.recording.replay:
        return None
    function = _as_refused if is_disarmed.get() else _as_usual
    usual: Call = (function, (input,), {})
    call = step.steer(usual)
    if call[0] is not function:
        return call
    if call != usual:
        raise Unsteerable(f"a replay cannot change the arguments of {step.spec.name}")
    return None
