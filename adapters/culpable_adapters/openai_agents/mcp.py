"""An MCP tool's `isError`, which the SDK drops before any hook sees the result."""

import functools
from collections.abc import Callable
from typing import Any

from agents.mcp.util import MCPUtil


class MCPToolError(Exception):
    """An MCP server reported that its tool failed."""


def hear_mcp_errors(tool: Any, tell: Callable[[BaseException], None]) -> None:
    """Have `tell` called when this tool's server reports an error.

    The SDK makes a function for each MCP tool on each turn, which calls the server through a
    class. That one function is given a subclass. If the SDK is built otherwise, nothing is heard.
    """
    function = getattr(getattr(tool, "on_invoke_tool", None), "_invoke_tool_impl", None)
    names = getattr(getattr(function, "__code__", None), "co_freevars", ())
    if function is not None and "cls" in names:
        cell = function.__closure__[names.index("cls")]
        if cell.cell_contents is MCPUtil:
            cell.cell_contents = _listening(tell)


@functools.cache
def _listening(tell: Callable[[BaseException], None]) -> type:
    class Listening(MCPUtil):
        @classmethod
        async def _extract_custom_data(cls, **details: Any) -> Any:
            result = details.get("result")
            if getattr(result, "is_error", None) or getattr(result, "isError", None):
                texts = (getattr(part, "text", "") for part in getattr(result, "content", ()))
                tell(MCPToolError(" ".join(texts).strip()))
            return await super()._extract_custom_data(**details)

    return Listening
