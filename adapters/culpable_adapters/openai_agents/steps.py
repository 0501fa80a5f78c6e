"""Turns what the SDK's hooks report of one run into the steps of agents, tools and guardrails."""

import asyncio
from contextvars import ContextVar
from typing import Any

from agents import Agent, FunctionTool, ModelResponse

from culpable._adapt import Position, guarded, guarded_specs, is_failure
from culpable_adapters._specs import Specs
from culpable_adapters.openai_agents.agent_steps import AgentSteps
from culpable_adapters.openai_agents.guardrails import GuardrailSteps
from culpable_adapters.openai_agents.tool_steps import SdkRun, ToolSteps, running_tool

watching: ContextVar["Steps | None"] = ContextVar("culpable_sdk_steps", default=None)
"""The steps of the innermost call of a `Runner`."""


class Steps:
    """The steps of one run of the SDK. The `on_` methods take the arguments of its hooks.

    Args:
        here: Where the run's first agent stands.
        specs: What the developer said about its agents and tools.
        model: The model of the run's configuration, which overrides each agent's.
        given: The input of the first agent.
    """

    def __init__(self, here: Position, specs: Specs, model: object, given: object) -> None:
        self.recording = here.recording
        self.agents = AgentSteps(here, specs, model)
        self.tools = ToolSteps(self, _admit_call)
        self._guardrails = GuardrailSteps(self.agents, given)
        self.has_answer = False
        self.called_in = running_tool()

    @guarded("a hook of the Agents SDK")
    def tell(self, hook: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Record what one of the SDK's hooks reports."""
        if hasattr(self, hook):
            getattr(self, hook)(*args, **kwargs)

    def on_agent_start(self, context: Any, agent: Agent[Any]) -> None:
        self.agents.starting = agent

    def on_llm_start(
        self, context: Any, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        self.agents.step_of(agent, input_items)
        if guarded_specs:
            self.tools.add_gates(agent)
        self.agents.open_model_call(agent, system_prompt, input_items)

    def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        self.agents.close_model_call(agent, response)

    def on_tool_start(self, context: Any, agent: Agent[Any], tool: Any) -> None:
        self.tools.start(context, agent, tool)

    def on_tool_end(self, context: Any, agent: Agent[Any], tool: Any, result: object) -> None:
        self.tools.end(context, tool, result)

    def on_handoff(self, context: Any, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        self.agents.hand_off(from_agent, to_agent)

    def on_agent_end(self, context: Any, agent: Agent[Any], output: object) -> None:
        self.has_answer = True
        self.agents.close(self.agents.step_of(agent), output)

    async def admit(self, context: Any, agent: Agent[Any], tool: FunctionTool) -> None:
        """Raise a `RuleViolation` unless a tool call may run."""
        if not self.recording.over:
            await self.tools.admit(context, agent, tool)

    def settle(
        self, output: object, error: BaseException | None, paused: bool, result: object = None
    ) -> None:
        """End the steps that no hook has ended, and add those of the guardrails."""
        self.tools.release_gates(paused)
        if not paused:  # The result of the resumed run has these decisions too.
            self._guardrails.add_decisions(result, error)
        if error is not None and self._guardrails.account_for(error):
            error = asyncio.CancelledError()
        if self.agents.starting and self._has_no_step(error):  # Its instructions raised, say.
            self.agents.step_of(self.agents.starting)
        self.tools.settle(paused)
        self.agents.settle(output, error, paused)

    def _has_no_step(self, error: BaseException | None) -> bool:
        """Whether `error` is a failure that no step has raised."""
        if error is None or not is_failure(error):
            return False
        return self.recording.crashes.raiser_of(error) is None


def steps_for_nested(hook: str) -> SdkRun | None:
    """The steps that a hook of an agent which runs as a tool reports to."""
    call = running_tool()
    if call is None:
        return None
    if hook == "on_tool_end":
        return call.owner
    if call.nested is None:
        outer = call.owner.agents
        call.nested = Steps(call.inside, outer.specs, outer.model_override, call.step.record.input)
    return call.nested


async def _admit_call(context: Any, agent: Agent[Any], tool: FunctionTool) -> None:
    """Put a call that has come to a gate before the run that it is part of."""
    watched = watching.get()
    steps: SdkRun | None = watched
    if watched and watched.called_in is not running_tool():
        steps = steps_for_nested("on_tool_start")
    if steps:
        await steps.admit(context, agent, tool)
