"""Hooks into the run loop of one call of a graph.

Each call of a graph makes a loop object, which prepares the tasks of one superstep after another.
We follow that object and put shims into its tasks. Both last only as long as the call, so no
graph, node or class of LangGraph's is changed, and a graph that is called from deep inside a node
or a tool is followed like any other.
"""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.pregel import Pregel

from culpable_adapters.langgraph.internals.compat import PregelScratchpad
from culpable_adapters.langgraph.internals.pregel import Loop, RawTask, recast

_CONF = "configurable"
_SCRATCHPAD = "__pregel_scratchpad"
_RESUMING = "__pregel_resuming"


class LoopListener(Protocol):
    """Hears of all that a loop does. It raises only on purpose."""

    def begin(self, resumed: bool) -> None: ...
    def prepare(self, tasks: Iterable[RawTask]) -> None: ...
    def push(self, caller: RawTask, task: RawTask) -> None: ...
    def rescue(self, failed: RawTask, handler: RawTask) -> None: ...
    def settle(self) -> None: ...
    def end(self, error: BaseException | None) -> None: ...


class _HookedLoop:
    """Mixed into the class of one loop."""

    listener: LoopListener
    checkpoint: Any
    config: Any
    tasks: dict[str, RawTask]

    def _first(self, **options: Any) -> Any:
        has_past = bool(self.checkpoint["channel_versions"])
        updated = super()._first(**options)  # type: ignore[misc]
        self.listener.begin(has_past and bool(self.config[_CONF].get(_RESUMING)))
        return updated

    def tick(self, *args: Any, **options: Any) -> Any:
        if more := super().tick(*args, **options):  # type: ignore[misc]
            self.listener.prepare(self.tasks.values())
        return more

    def after_tick(self) -> Any:
        self.listener.settle()
        return super().after_tick()  # type: ignore[misc]

    def accept_push(self, task: RawTask, *args: Any) -> Any:
        if pushed := super().accept_push(task, *args):  # type: ignore[misc]
            self.listener.push(task, pushed)
        return pushed

    async def aaccept_push(self, task: RawTask, *args: Any) -> Any:
        if pushed := await super().aaccept_push(task, *args):  # type: ignore[misc]
            self.listener.push(task, pushed)
        return pushed

    def schedule_error_handler(self, failed: RawTask, *args: Any) -> Any:
        if handler := super().schedule_error_handler(failed, *args):  # type: ignore[misc]
            self.listener.rescue(failed, handler)
        return handler

    async def aschedule_error_handler(self, failed: RawTask, *args: Any) -> Any:
        if handler := await super().aschedule_error_handler(failed, *args):  # type: ignore[misc]
            self.listener.rescue(failed, handler)
        return handler

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> Any:
        try:
            return super().__exit__(kind, error, trace)  # type: ignore[misc]
        finally:
            vars(self).pop("listener").end(error)

    async def __aexit__(self, kind: Any, error: BaseException | None, trace: Any) -> Any:
        try:
            return await super().__aexit__(kind, error, trace)  # type: ignore[misc]
        finally:
            vars(self).pop("listener").end(error)


@functools.cache
def _hooked_class(kind: type) -> type:
    return type(kind.__name__, (_HookedLoop, kind), {})


def follow(loop: Loop, listener: LoopListener) -> None:
    loop.listener = listener
    loop.__class__ = _hooked_class(loop.__class__)


class _LoopHook:
    """A new loop asks the task around it for a number. That is when we meet the loop."""

    __slots__ = ("count", "host", "meet")

    def __init__(self, count: Callable[[], int], meet: Callable[[Loop], None], host: Any) -> None:
        self.count, self.meet, self.host = count, meet, host

    def __call__(self) -> int:
        loop = sys._getframe(1).f_locals.get("self")
        if hasattr(loop, "after_tick"):
            self.meet(loop)
        return self.count()


def await_loops_in(task: RawTask, meet: Callable[[Loop], None], host: object) -> None:
    """Have `meet` called with the loop of each graph that runs within `task`."""
    pad = task.config[_CONF][_SCRATCHPAD]
    object.__setattr__(pad, "subgraph_counter", _LoopHook(pad.subgraph_counter, meet, host))


def host_in(config: Any) -> Any:
    """The `host` of the followed task that a graph is being called from, if there is one."""
    count = getattr(config[_CONF].get(_SCRATCHPAD), "subgraph_counter", None)
    return count.host if isinstance(count, _LoopHook) else None


def await_loop_of(config: Any, meet: Callable[[Loop], None]) -> None:
    """Have `meet` called with the loop that is about to be made from `config`, which is its own."""
    real = config[_CONF].get(_SCRATCHPAD)
    count = real.subgraph_counter if real else int

    def restore_and_meet(loop: Loop) -> None:
        del loop.config[_CONF][_SCRATCHPAD]
        if real:
            loop.config[_CONF][_SCRATCHPAD] = real
        meet(loop)

    hook = _LoopHook(count.count if isinstance(count, _LoopHook) else count, restore_and_meet, None)
    stand_in = config[_CONF][_SCRATCHPAD] = object.__new__(PregelScratchpad)
    object.__setattr__(stand_in, "subgraph_counter", hook)


class NestedGraphHook(BaseCallbackHandler):
    """Finds a graph that a step calls with a thread of its own, and so without the step's task."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_agent = ignore_retriever = True
    ignore_retry = ignore_custom_event = True

    def __init__(self, meet: Callable[[Loop], None]) -> None:
        self._meet = meet

    def on_chain_start(self, *_args: Any, **_event: Any) -> None:
        frame: Any = sys._getframe(1)
        while frame and frame.f_globals.get("__name__") == "langchain_core.callbacks.manager":
            frame = frame.f_back
        if frame and frame.f_globals.get("__name__") == Pregel.__module__:
            config = frame.f_locals.get("config") or {}
            if _CONF in config and _SCRATCHPAD not in config[_CONF]:
                await_loop_of(config, self._meet)


def with_config_hook(graph: Any, kind: type, on_config: Callable[[Any], None]) -> Any:
    """`graph` as a `kind`, for one call. `on_config` gets its config, once that is complete."""

    def defaults(config: Any, **options: Any) -> Any:
        found = graph._defaults(config, **options)
        on_config(config)
        return found

    return recast(graph, kind, _defaults=defaults)
