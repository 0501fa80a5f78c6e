"""Copies of agents for a replay, whose tools can return what they did before."""

import copy
import inspect
from typing import Any

from agents import Agent, FunctionTool, Handoff
from agents.tool import maybe_invoke_function_tool_failure_error_function

from culpable._adapt import current
from culpable._adapt.specs import callee_of


class StandIn:
    """A tool's `on_invoke_tool`, which does what the replay chose for its step."""

    def __init__(self, tool: FunctionTool) -> None:
        self._tool = tool

    async def __call__(self, context: Any, arguments: str) -> Any:
        here = current()
        if not (here and here.parent and here.parent.instead):
            return await self._tool.on_invoke_tool(context, arguments)
        function, args, kwargs = here.parent.instead
        try:
            output = function(*args, **kwargs)
            return await output if inspect.isawaitable(output) else output
        except Exception as error:
            message = await maybe_invoke_function_tool_failure_error_function(
                function_tool=self._tool, context=context, error=error
            )
            if message is None:
                raise
            return message


def with_stand_ins(agent: Agent[Any], copies: dict[int, tuple[Any, Any]]) -> Agent[Any]:
    """`copies` holds each original beside its copy, since handoffs may go round in a circle."""
    if known := copies.get(id(agent)):
        return known[1]  # type: ignore[no-any-return]
    twin = copy.copy(agent)
    copies[id(agent)] = agent, twin
    twin.tools = [_tool(each) for each in agent.tools]
    twin.handoffs = [
        _handoff(each, copies) if isinstance(each, Handoff) else with_stand_ins(each, copies)
        for each in agent.handoffs
    ]
    return twin


def _tool(tool: Any) -> Any:
    if not isinstance(tool, FunctionTool) or callee_of(getattr(tool, "__wrapped__", None)):
        return tool
    twin = copy.copy(tool)
    twin.on_invoke_tool = StandIn(tool)
    return twin


def _handoff(handoff: Handoff[Any, Any], copies: dict[int, tuple[Any, Any]]) -> Handoff[Any, Any]:
    async def invoke(context: Any, arguments: str) -> Agent[Any]:
        return with_stand_ins(await handoff.on_invoke_handoff(context, arguments), copies)

    twin = copy.copy(handoff)
    twin.on_invoke_handoff = invoke
    return twin
