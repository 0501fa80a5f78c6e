"""Refuses a guard within an agent that runs as a tool, where no hook of ours could enforce it."""

from collections.abc import Iterator, Mapping
from typing import Any

from agents import Agent

from culpable._adapt import closed_over, trimmed_name
from culpable._adapt.specs import Spec, callee_of
from culpable_adapters._guards import any_requires, refuse_unheld
from culpable_adapters.openai_agents.hooks import Hooks


def refuse_unheard_guards(
    first: Agent[Any], own: Mapping[str, Spec], monitors: Mapping[str, Spec]
) -> None:
    """Raise if a run that begins with this agent could call a guarded step unheard.

    Args:
        first: The run's first agent.
        own: The runner's `agents=`.
        monitors: The monitor's `agents=`, which a decorated function enforces by itself.
    """
    if not (any_requires(own) or any_requires(monitors)):
        return
    for agent, outer_tool in _unheard_agents(first):
        why = f"it runs within {outer_tool}. Give that as_tool(..., hooks=Runner.hooks)"
        for part in (agent, *agent.tools):
            name = trimmed_name(part.name)
            callee = callee_of(getattr(part, "__wrapped__", None))
            refuse_unheld(name, own.get(name), callee.declared if callee else None, why)
            if callee is None:
                refuse_unheld(name, monitors.get(name), None, why)


def _unheard_agents(first: Agent[Any]) -> Iterator[tuple[Agent[Any], str]]:
    """Yield each agent that may run without our hooks, and the name of the tool that it runs in."""
    waiting: list[tuple[object, str | None]] = [(first, None)]
    seen = set()
    while waiting:
        agent, outer_tool = waiting.pop()
        if not isinstance(agent, Agent) or (id(agent), outer_tool) in seen:
            continue
        seen.add((id(agent), outer_tool))
        if outer_tool is not None:
            yield agent, outer_tool
        for handoff in agent.handoffs:
            find_agent = getattr(handoff, "_agent_ref", None)
            waiting.append((find_agent() if find_agent else handoff, outer_tool))
        for tool in agent.tools:
            inner = getattr(tool, "_agent_instance", None)
            if inner is not None:
                waiting.append((inner, tool.name if _lacks_our_hooks(tool) else None))


def _lacks_our_hooks(tool: Any) -> bool:
    """Whether `as_tool` is seen to have been given no `Runner.hooks`. Only its closure has them."""
    function = getattr(tool.on_invoke_tool, "_invoke_tool_impl", None)
    if function is None:
        return False
    return not any(isinstance(value, Hooks) for value in closed_over(function))
