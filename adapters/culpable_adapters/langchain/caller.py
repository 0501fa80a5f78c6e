"""The runnable behind a callback. All that leans on LangChain's internals is in this file.

A callback is given a name and little else: not the function, whose `@agent` matters, nor what a
tool returned before it was turned into text. Those are read, never changed, from the frame that
made the callback. Whatever is not found there, the handlers do without.
"""

import inspect
import sys
from types import FrameType
from typing import Any, Final

from langchain_core.runnables import Runnable

from culpable._adapt.specs import source_of

UNKNOWN: Final[Any] = object()
RECORDER: Final = "_culpable_recorder"
"""The attribute of a runnable that names the only handler of ours which is to record it."""

_BETWEEN = ("culpable_adapters.", "langchain_core.callbacks.")
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_REACH = 16
_METHODS = ("_run", "_arun", "_get_relevant_documents")


class Caller:
    """The runnable whose method is making the present callback. `runnable` may be `None`."""

    __slots__ = ("_frame", "_locals", "runnable")

    def __init__(self) -> None:
        self.runnable: Any = None
        self._frame: FrameType | None = None
        self._locals: Any = {}
        frame: FrameType | None = sys._getframe(1)
        for _ in range(_REACH):
            if frame is None:
                return
            is_between = frame.f_globals.get("__name__", "").startswith(_BETWEEN)
            if not is_between and frame.f_code.co_varnames[:1] == ("self",):
                names = frame.f_locals
                if isinstance(names.get("self"), Runnable):
                    self.runnable, self._frame, self._locals = names["self"], frame, names
                return
            frame = frame.f_back

    @property
    def waits(self) -> bool:
        """Whether its caller does nothing else until it ends, unlike a stream's or a batch's."""
        if self._frame is None:
            return False
        code = self._frame.f_code
        yields = code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR)
        return not yields and "batch" not in code.co_name

    @property
    def is_watched(self) -> bool:
        """Whether it is a graph that `watch` records."""
        return "_watch" in getattr(self.runnable, "__dict__", ())

    @property
    def recorder(self) -> object:
        return getattr(self.runnable, "__dict__", {}).get(RECORDER)

    def function(self) -> Any:
        """The user's function within a tool or a `RunnableLambda`."""
        attributes = getattr(self.runnable, "__dict__", {})
        function = None
        if self._frame is not None and self._frame.f_code.co_flags & _ASYNC:
            function = attributes.get("coroutine") or attributes.get("afunc")
        return function or attributes.get("func")

    def source(self) -> str | None:
        """Where that function is, or else the method of the user's own tool or retriever class."""
        function = self.function()
        if function is not None:
            return source_of(function)
        sources = (source_of(getattr(type(self.runnable), name, None)) for name in _METHODS)
        return next(filter(None, sources), None)

    def tool_call_id(self) -> str | None:
        return self._locals.get("tool_call_id")  # type: ignore[no-any-return]

    def tool_result(self) -> tuple[Any, bool]:
        """What the tool's function returned, and whether that is the text of a handled error."""
        return self._locals.get("content", UNKNOWN), self._locals.get("status") == "error"

    def tool_never_ran(self) -> bool:
        """Whether the tool that has ended got no further than reading its arguments."""
        return "tool_input" in self._locals and "tool_kwargs" not in self._locals

    def streamed_input(self) -> Any:
        """The argument of `stream`, for which the callback is given a placeholder."""
        frame = self._frame
        for _ in range(3):
            frame = frame.f_back if frame else None
            if frame and frame.f_code.co_name in ("stream", "astream"):
                names = frame.f_locals
                if names.get("self") is self.runnable:
                    return names.get("input", UNKNOWN)
        return UNKNOWN

    def was_abandoned(self) -> bool:
        """Whether a stream's reader left early, which LangChain reports as an ordinary end."""
        source = self._locals.get("iterator")
        return inspect.isgenerator(source) and source.gi_frame is not None

    def was_interrupted(self) -> bool:
        """Whether a graph stopped at a breakpoint, which is reported as an ordinary end."""
        return str(getattr(self._locals.get("loop"), "status", "")).startswith("interrupt")


def beyond_manager(frame: FrameType | None, module: str) -> FrameType | None:
    """The frame that called LangChain's callback manager, if that frame is of `module`."""
    while frame and frame.f_globals.get("__name__") == "langchain_core.callbacks.manager":
        frame = frame.f_back
    if frame and frame.f_globals.get("__name__") == module:
        return frame
    return None


def is_from_tool_schema(error: BaseException) -> bool:
    """Whether a tool failed to validate its arguments, and not something within its function."""
    inner = error.__traceback__ and error.__traceback__.tb_next
    is_parsing = inner is not None and inner.tb_frame.f_code.co_name == "_to_args_and_kwargs"
    return is_parsing and type(error).__name__ == "ValidationError"
