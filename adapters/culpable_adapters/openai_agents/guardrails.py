"""What a run's guardrails did. The SDK has no hook for them, so it is read when the run ends."""

import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

from agents import (
    InputGuardrail,
    InputGuardrailTripwireTriggered,
    OutputGuardrail,
    OutputGuardrailTripwireTriggered,
    ToolInputGuardrail,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrail,
    ToolOutputGuardrailTripwireTriggered,
)

_GUARDS = {
    InputGuardrail: "input",
    OutputGuardrail: "output",
    ToolInputGuardrail: "tool input",
    ToolOutputGuardrail: "tool output",
}
_RESULTS = (
    "input_guardrail_results",
    "tool_input_guardrail_results",
    "tool_output_guardrail_results",
    "output_guardrail_results",
)


class Decision(NamedTuple):
    """One guardrail's answer."""

    guardrail: Any
    output: Any
    """The SDK's `GuardrailFunctionOutput` or `ToolGuardrailFunctionOutput`."""
    agent_output: Any = None
    """What an output guardrail judged."""

    @property
    def tripped(self) -> bool:
        behavior = getattr(self.output, "behavior", None)
        if behavior is not None:
            return bool(behavior["type"] != "allow")
        return bool(self.output.tripwire_triggered)


def guarded_by(guardrail: object) -> str | None:
    """What a guardrail judges, such as `input`. `None` for any other object."""
    for kind, guards in _GUARDS.items():
        if isinstance(guardrail, kind):
            return guards
    return None


def tripwire_in(error: BaseException | None) -> Decision | None:
    """The decision that ended the run, if a guardrail's tripwire did."""
    if isinstance(error, InputGuardrailTripwireTriggered | OutputGuardrailTripwireTriggered):
        return _decision_in(error.guardrail_result)
    if isinstance(
        error, ToolInputGuardrailTripwireTriggered | ToolOutputGuardrailTripwireTriggered
    ):
        return Decision(error.guardrail, error.output)
    return None


def decisions_in(result: object, error: BaseException | None) -> Iterator[Decision]:
    """Every guardrail's answer in a run's result, or in its error. A tripwire comes last."""
    tripwire = tripwire_in(error)
    holder = result or getattr(error, "run_data", None)
    for name in _RESULTS:
        for each in getattr(holder, name, ()):
            if tripwire is None or each.output is not tripwire.output:
                yield _decision_in(each)
    if tripwire is not None:
        yield tripwire


def _decision_in(result: Any) -> Decision:
    return Decision(result.guardrail, result.output, getattr(result, "agent_output", None))


def guardrail_that_raised(error: BaseException) -> Any:
    """The guardrail whose own function raised `error`, or `None`."""
    for raised in (error, error.__cause__):  # The SDK wraps what is raised around a tool.
        if raised is None:
            continue
        for frame, _ in traceback.walk_tb(raised.__traceback__):
            if frame.f_code.co_name == "run" and guarded_by(frame.f_locals.get("self")):
                return frame.f_locals["self"]
    return None
