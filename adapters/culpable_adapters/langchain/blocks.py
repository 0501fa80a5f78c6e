"""Turns a blocked tool call into the error that a `ToolNode` hands to the model.

LangChain logs a warning for each `Exception` that a callback raises, as if the callback had
crashed. So where a `QuietTool` is there to unwrap it, a block leaves as a `BaseException`.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import wrapt

from culpable._adapt.guards import RuleViolation
from culpable_adapters.langchain.arguments import ToolCall

_quiet_call: ContextVar[tuple[Any, str | None]] = ContextVar(
    "culpable_quiet_call", default=(None, None)
)
"""The tool that the innermost `QuietTool` is calling, and the id of that call."""


class _Carrier(BaseException):
    """Takes an error past LangChain's callback manager."""


class QuietTool(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A tool whose blocks are raised from `invoke`, and not from within its callback."""

    def invoke(self, call: Any, *args: Any, **options: Any) -> Any:
        with _unwrapping(self.__wrapped__, call):
            return self.__wrapped__.invoke(call, *args, **options)

    async def ainvoke(self, call: Any, *args: Any, **options: Any) -> Any:
        with _unwrapping(self.__wrapped__, call):
            return await self.__wrapped__.ainvoke(call, *args, **options)


@contextmanager
def _unwrapping(tool: Any, call: Any) -> Iterator[None]:
    outer = _quiet_call.get()
    _quiet_call.set((tool, call["id"]))
    try:
        yield
    except _Carrier as carrier:
        error = carrier.args[0]
        raise error from error.__cause__
    finally:
        _quiet_call.set(outer)


def to_raise(error: RuleViolation, call: ToolCall) -> BaseException:
    """Return what the callback of a blocked call raises, so that its caller gets `error`."""
    tool, call_id = _quiet_call.get()
    if call.id and call.id == call_id and call.tool is tool:
        return _Carrier(error)
    return error


def as_tool_error(violation: RuleViolation) -> RuleViolation:
    """Return the same violation as an error that a `ToolNode` answers the call with."""
    error: RuleViolation = _tool_error_class()(violation)
    error.__cause__ = violation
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
