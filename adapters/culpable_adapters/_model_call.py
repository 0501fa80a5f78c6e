"""Shared by the adapters: a model call is one step, and a replay must not let it act."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from culpable._adapt import OpenStep
from culpable_adapters._steering import Unsteerable

recorded_above: ContextVar[Callable[[], OpenStep | None] | None] = ContextVar(
    "culpable_model_call", default=None
)
"""Set by a framework's adapter: gives the step that a request sent now already is."""


def step_above() -> OpenStep | None:
    """The step that a framework has opened for the request that a wrapped client sends now."""
    ask = recorded_above.get()
    if ask is None:
        return None
    return ask()


def refuse_hosted_mcp(request: Mapping[str, Any]) -> None:
    """End a replay before a request that lets the provider call an MCP server, which may act."""
    tools = request.get("tools")
    kinds = []
    if isinstance(tools, list | tuple):
        kinds = [tool.get("type") for tool in tools if isinstance(tool, Mapping)]
    if "mcp" in kinds or "mcp_toolset" in kinds or request.get("mcp_servers"):
        raise Unsteerable(
            "the provider runs a hosted MCP server's tools, where a replay cannot hold them back"
        )
