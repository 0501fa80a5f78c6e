"""The steps of a run's guardrails. The SDK has no hook for them, so they are added at its end."""

import traceback
from collections.abc import Iterator
from dataclasses import replace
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

from culpable import Check
from culpable._adapt import OpenStep, guardrails
from culpable_adapters.openai_agents.agent_steps import AgentSteps, index_of
from culpable_adapters.openai_agents.gates import Gate

_JUDGED_BY = {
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


class GuardrailSteps:
    """Adds the steps of the guardrails, once a run has ended.

    Args:
        agents: The steps of the agents that the guardrails judged.
        given: The input of the first agent.
    """

    def __init__(self, agents: AgentSteps, given: object) -> None:
        self._agents = agents
        self._recording = agents.recording
        self._given = given

    def add_decisions(self, result: object, error: BaseException | None) -> None:
        """Add a step for each guardrail that tripped, or that `agents=` holds to something."""
        for decision in _decisions_in(result, error):
            guardrail = decision.guardrail
            if isinstance(guardrail, Gate):
                continue
            if decision.tripped or guardrail.get_name() in self._agents.specs.given:
                guards, info = str(_judged_by(guardrail)), decision.output.output_info
                step = self._open(guardrail, decision.agent_output)
                step.close(guardrails.decision(guards, decision.tripped, info))

    def account_for(self, error: BaseException) -> bool:
        """If a guardrail raised `error` or tripped, record who answers for it and return `True`."""
        tripwire = _tripwire_in(error)
        if tripwire is None:
            return self._fail_raiser(error)
        guardrail = tripwire.guardrail
        if _judged_by(guardrail) not in ("input", "output"):
            return False  # The error shows in the step of the tool, or of its agent.
        # A tripwire is a failed check of whoever gave the input or the output.
        name = guardrail.get_name()
        giver = max(self._before(guardrail) or index_of(self._agents.here.parent), default=None)
        reason = f"the guardrail {name} tripped"
        self._recording.add_check(
            Check(name=name, status="fail", step=giver, category=name, reason=reason)
        )
        return True

    def _fail_raiser(self, error: BaseException) -> bool:
        """If a guardrail's own function raised `error`, fail its step and return `True`."""
        if not self._agents.no_step_raised(error):
            return False
        guardrail = _guardrail_that_raised(error)
        if guardrail is None:
            return False
        answer = None
        if self._agents.latest:
            answer = self._agents.latest.record.output
        self._open(guardrail, answer).fail(error)
        return True

    def _open(self, guardrail: Any, agent_output: object) -> OpenStep:
        spec = self._agents.specs.find(guardrail.get_name(), "guardrail")
        judged: object = self._agents.reply  # A tool's guardrail is told of one of these calls.
        if _judged_by(guardrail) == "output":
            judged = agent_output
        elif _judged_by(guardrail) == "input":
            judged = self._given
        return OpenStep(
            self._recording,
            replace(spec, role=guardrails.ROLE),
            judged,
            self._agents.here.parent,
            after=self._before(guardrail),
        )

    def _before(self, guardrail: Any) -> tuple[int, ...]:
        """The steps whose work a guardrail judged. There are none for the run's own input."""
        if _judged_by(guardrail) != "input":
            return self._agents.last()
        if self._agents.handoff:
            giver, receiver = self._agents.handoff
            if guardrail in receiver.input_guardrails:
                return index_of(giver)
        return self._agents.entry.after


def _judged_by(guardrail: object) -> str | None:
    """What a guardrail judges, such as `input`. `None` for any other object."""
    for kind, guards in _JUDGED_BY.items():
        if isinstance(guardrail, kind):
            return guards
    return None


def _tripwire_in(error: BaseException | None) -> Decision | None:
    """The decision that ended the run, if a guardrail's tripwire did."""
    if isinstance(error, InputGuardrailTripwireTriggered | OutputGuardrailTripwireTriggered):
        return _decision_in(error.guardrail_result)
    if isinstance(
        error, ToolInputGuardrailTripwireTriggered | ToolOutputGuardrailTripwireTriggered
    ):
        return Decision(error.guardrail, error.output)
    return None


def _decisions_in(result: object, error: BaseException | None) -> Iterator[Decision]:
    """Every guardrail's answer in a run's result, or in its error. A tripwire comes last."""
    tripwire = _tripwire_in(error)
    holder = result or getattr(error, "run_data", None)
    for name in _RESULTS:
        for decision in map(_decision_in, getattr(holder, name, ())):
            if tripwire is None or decision.output is not tripwire.output:
                yield decision
    if tripwire is not None:
        yield tripwire


def _decision_in(result: Any) -> Decision:
    return Decision(result.guardrail, result.output, getattr(result, "agent_output", None))


def _guardrail_that_raised(error: BaseException) -> Any:
    """The guardrail whose own function raised `error`, or `None`."""
    for raised in (error, error.__cause__):  # The SDK wraps what is raised around a tool.
        if raised is None:
            continue
        for frame, _ in traceback.walk_tb(raised.__traceback__):
            if frame.f_code.co_name == "run" and _judged_by(frame.f_locals.get("self")):
                return frame.f_locals["self"]
    return None
