"""Tool calls that are refused: by the tool's schema, or by a guard.

Arguments that break the schema are blamed on the step that wrote them. A guard's block becomes the
error that a `ToolNode` hands to the model.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import wrapt

from culpable._adapt import Json, OpenStep, RuleViolation, calls_in
from culpable_adapters._arguments import (
    breaches_in,
    refuse_arguments,
    undeclared_in,
    warn_of_undeclared,
)

_quiet_call: ContextVar[tuple[Any, str | None]] = ContextVar(
    "culpable_quiet_call", default=(None, None)
)
"""The tool that the innermost `QuietTool` is calling, and the id of that call."""


class ToolCall(NamedTuple):
    """A LangChain tool, and the arguments that it was called with."""

    tool: Any
    arguments: Any
    id: str | None
    """`None` for a call that the application's own code made."""

    def blame_arguments(self, step: OpenStep, error: BaseException | None) -> None:
        """Blame the writer of arguments that the schema refused, but not for what was injected.

        There is no `error` where the tool has turned it into text.
        """
        if self.tool is None or step.index is None:
            return
        arguments = step.recording.snapshot(self.arguments)
        is_by_name = isinstance(arguments, dict)
        offered = getattr(self.tool.tool_call_schema, "model_fields", None)
        fields = set(self.tool.args if offered is None else offered)
        if is_by_name:
            fields.update(arguments)
        faulty = _fields_named_by(error)
        if faulty:
            fields &= faulty
            if not fields:
                return

        all_breaches = breaches_in(self.tool.args_schema, arguments)
        breaches = []
        for breach in all_breaches:
            is_in_a_field = breach.location and breach.location[0] in fields
            if is_in_a_field or (is_by_name and not breach.location):
                breaches.append(breach)
        if error is None and is_by_name and all_breaches and not breaches:
            return

        writer = self._writer(step, arguments)
        if writer is None:
            where = (breaches[0].location, breaches[0].missing) if breaches else ((), False)
            writer = step.recording.writer_of(step.record, *where)
        refuse_arguments(step, writer, breaches, arguments)

    def note_undeclared(self, step: OpenStep) -> None:
        """Warn of arguments that the tool's schema lacks. LangChain drops them in silence."""
        if self.id is None or step.index is None:
            return
        undeclared = undeclared_in(getattr(self.tool, "args_schema", None), self.arguments)
        if undeclared:
            warn_of_undeclared(step, self._writer(step, None), undeclared)

    def _writer(self, tool_step: OpenStep, arguments: Json) -> int | None:
        """The last earlier step to make or change the call. A model speaks for its agent."""
        for step in reversed(tool_step.recording.steps[: tool_step.index]):
            made = [call for call in calls_in(step.output) if self._matches(call, arguments)]
            if not made or step.kind == "router":
                continue
            if step.kind == "model":
                return step.index if step.parent is None else step.parent
            if made[-1] not in calls_in(step.input):
                return step.index
        return None

    def _matches(self, call: dict[str, Json], arguments: Json) -> bool:
        if self.id:
            return call.get("id") == self.id
        return bool(call.get("name") == self.tool.name and call["arguments"] == arguments)

    def block_for(self, violation: RuleViolation) -> BaseException:
        """What its starting callback raises, so that its caller learns of `violation`."""
        error = violation
        if not violation.is_final:
            error = _tool_error_class()(violation)
            error.__cause__ = violation
        tool, call_id = _quiet_call.get()
        if self.id == call_id and self.tool is tool:
            return _Carrier(error)
        return error


def _fields_named_by(error: Any) -> set[Any]:
    """The fields that a validation error names. None if it objects to the arguments as a whole."""
    if error is None:
        return set()
    places = [problem["loc"] for problem in error.errors()]
    if not all(places):
        return set()
    return {place[0] for place in places}


class _Carrier(BaseException):
    """Takes a block past LangChain's callback manager, to the `QuietTool` that unwraps it.

    The manager logs a warning for each `Exception` that a callback raises, as if it had crashed.
    """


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
