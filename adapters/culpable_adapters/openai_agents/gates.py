"""Lets a guard turn a tool call down, through the SDK's input guardrails.

A hook can only end the whole run. So while a run may call a guarded tool, that tool has one more
guardrail, which lets every call through that is not of a run that is being watched.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from agents import FunctionTool, ToolGuardrailFunctionOutput, ToolInputGuardrail

from culpable._adapt import RuleViolation, new_lock

Admit = Callable[[Any, Any, FunctionTool], Awaitable[None]]
"""Given a call's context, its agent and its tool. Raises a `RuleViolation` to turn it down."""

_lock = new_lock()


class Gate(ToolInputGuardrail[Any]):
    """The guardrail on one tool, which all the runs that may call it share."""

    def __init__(self, tool: FunctionTool, admit: Admit) -> None:
        super().__init__(self._decide, name="requires")
        self.tool = tool
        self.users = 0
        self._admit = admit
        self._had_none = tool.tool_input_guardrails is None

    async def _decide(self, data: Any) -> ToolGuardrailFunctionOutput:
        try:
            await self._admit(data.context, data.agent, self.tool)
        except RuleViolation as violation:
            if violation.is_final:
                raise
            return ToolGuardrailFunctionOutput.reject_content(violation.reason)
        return ToolGuardrailFunctionOutput.allow()

    def release(self) -> None:
        """Note that one run is done with the gate. After the last, the tool is as it was."""
        with _lock:
            self.users -= 1
            if not self.users:
                others = [
                    other for other in self.tool.tool_input_guardrails or () if other is not self
                ]
                self.tool.tool_input_guardrails = others
                if self._had_none and not others:
                    self.tool.tool_input_guardrails = None


def gate_on(tool: FunctionTool, admit: Admit) -> Gate:
    """Return the tool's gate, added if need be. The caller must `release` it."""
    with _lock:
        guardrails = tool.tool_input_guardrails or []
        for gate in guardrails:
            if isinstance(gate, Gate) and gate.tool is tool:  # A copy of a tool has its gate too.
                break
        else:
            gate = Gate(tool, admit)
            tool.tool_input_guardrails = [*guardrails, gate]
        gate.users += 1
    return gate
