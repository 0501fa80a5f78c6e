"""The calls of shell, apply-patch and custom tools, of which the SDK's hooks say too little.

The SDK catches what these tools raise and hands the hooks only its bare text, and it hands them no
arguments. Both are read, never changed, from the SDK's frame that runs the call. If the SDK is
built otherwise, the call is recorded without them.
"""

import sys
from types import FrameType
from typing import Any

from culpable._adapt import error_in

_MODULE = "agents.run_internal.tool_actions"
_REACH = 12


class NativeCall:
    """One call of such a tool, from its start hook to its end hook."""

    def __init__(self, frame: FrameType) -> None:
        self._frame = frame

    @classmethod
    def under_way(cls) -> "NativeCall | None":
        """The call whose start hook is running now."""
        frame: FrameType | None = sys._getframe(1)
        for _ in range(_REACH):
            if frame is None:
                break
            if frame.f_globals.get("__name__") == _MODULE:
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
            return [{"type": each.type, "path": each.path, "diff": each.diff} for each in edits]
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
