"""Turns a blocked tool call into the error that a `ToolNode` hands to the model."""

import functools
from typing import Any

from culpable._adapt.guards import RuleViolation


def as_tool_error(violation: RuleViolation) -> RuleViolation:
    """Return the same violation as an error that a `ToolNode` answers the call with."""
    error: RuleViolation = _tool_error_class()(violation)
    return error


@functools.cache
def _tool_error_class() -> Any:
    # By default a `ToolNode` tells the model only of this class, and raises any other.
    try:
        from langgraph.prebuilt.tool_node import ToolInvocationError as ToolError
    except ImportError:
        from langchain_core.tools import ToolException as ToolError  # type: ignore[assignment]

    class BlockedCall(RuleViolation, ToolError):
        def __init__(self, violation: RuleViolation) -> None:
            self.args = violation.args
            vars(self).update(vars(violation), message=violation.reason)

        def __reduce__(self) -> Any:
            return RuleViolation, self.args

    return BlockedCall
