"""The failures of tools, which the SDK catches and gives its hooks only as text, if at all.

Some are heard or read through the SDK's private parts. If it is built otherwise, a call is recorded
without them.
"""

import functools
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from agents import UserError
from agents.mcp.util import MCPUtil

from culpable import HandoffViolation
from culpable._adapt import error_in

_ERROR_AS_RESULT = re.compile(
    r"An error occurred while (running the tool|parsing tool arguments)"
    r"|Tool '[^']+' timed out after"
)
REFUSED_ARGUMENTS = re.compile(r"Invalid JSON input for tool|parsing tool arguments")
_NATIVE_TOOLS_MODULE = "agents.run_internal.tool_actions"
_MOST_FRAMES = 12


class ToolError(Exception):
    """A tool failed, and the SDK told the model so."""


class MCPToolError(Exception):
    """An MCP server reported that its tool failed."""


class NativeCall:
    """One call of a shell, apply-patch or custom tool, from its start hook to its end hook.

    The hooks get neither its arguments nor its exception. Both are read, never changed, from the
    SDK's frame that runs the call.
    """

    def __init__(self, frame: FrameType) -> None:
        self._frame = frame

    @classmethod
    def under_way(cls) -> "NativeCall | None":
        """The call whose start hook is running now."""
        frame: FrameType | None = sys._getframe(1)
        for _ in range(_MOST_FRAMES):
            if frame is None:
                break
            if frame.f_globals.get("__name__") == _NATIVE_TOOLS_MODULE:
                return cls(frame)
            frame = frame.f_back
        return None

    def arguments(self) -> Any:
        """What the model asked a shell or an editor to do."""
        names = self._frame.f_locals
        if "shell_call" in names:
            return {"commands": list(names["shell_call"].action.commands)}
        if "operations" in names:
            edits = names["operations"]
            return [{"type": edit.type, "path": edit.path, "diff": edit.diff} for edit in edits]
        return None

    def failure(self, result: object) -> str | None:
        """Why the call failed, if it did. `result` is the text that the model will be shown."""
        names = self._frame.f_locals
        # `trace_error` is set only where the SDK catches an exception.
        if "trace_error" in names or names.get("status") == "failed":
            return str(result)
        commands = names.get("shell_output_payload")
        if not commands:
            return None
        last = commands[-1]
        if last.get("status") == "timeout":
            return "the command timed out"
        return error_in({key: last.get(key) for key in ("exit_code", "stdout", "stderr")})


def error_behind(result: object, native: NativeCall | None) -> ToolError | None:
    """The failure of a tool whose exception the SDK has turned into text for the model."""
    failure = native and native.failure(result)
    if failure:
        return ToolError(failure)
    if isinstance(result, str) and _ERROR_AS_RESULT.match(result):
        return ToolError(result)
    return None


def violation_in(error: BaseException | None) -> HandoffViolation | None:
    """The violation behind `error`. The SDK wraps what a tool's hook raises in a `UserError`."""
    while isinstance(error, UserError):
        error = error.__cause__
    if isinstance(error, HandoffViolation):
        return error
    return None


def hear_mcp_errors(tool: Any, tell: Callable[[BaseException], None]) -> None:
    """Have `tell` called when this MCP tool's result has `isError`, which the SDK drops.

    The SDK makes a function for each MCP tool on each turn, which calls the server through a
    class. That one function is given a subclass.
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
