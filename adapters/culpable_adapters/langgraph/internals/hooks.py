"""Hooks into the run loop of one call of a graph.

Each call of a graph makes a loop object, which prepares the tasks of one superstep after another.
We follow that object and put shims into its tasks. Both last only as long as the call, so no
graph, node or class of LangGraph's is changed, and a graph that is called from deep inside a node
or a tool is followed like any other.
"""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias

from langgraph.pregel import Pregel

from culpable_adapters.langchain.caller import beyond_manager
from culpable_adapters.langgraph.internals.pregel import Loop, RawTask, as_class

_CONF = "configurable"
_SCRATCHPAD = "__pregel_scratchpad"
_RESUMING = "__pregel_resuming"
_REACH = 4

_OnLoop: TypeAlias = Callable[[Loop, Any], None]


class LoopListener(Protocol):
    """Receives the events of one run loop.

    A fault in a method that is given tasks goes to `on_unshimmed`. The rest raise only on purpose.
    """

    def on_start(self, resumed: bool) -> None: ...
    def on_superstep(self, tasks: Iterable[RawTask]) -> None: ...
    def on_task_call(self, caller: RawTask, task: RawTask) -> None: ...
    def on_error_handler(self, failed: RawTask, handler: RawTask) -> None: ...
    def on_unshimmed(self, error: Exception) -> None: ...
    def on_superstep_end(self) -> None: ...
    def on_exit(self, error: BaseException | None) -> None: ...


class _HookedLoop:
    """A mixin for the class of one run loop, which reports to its listener."""

    listener: LoopListener
    checkpoint: Any
    config: Any
    tasks: dict[str, RawTask]

    def _first(self, *args: Any, **options: Any) -> Any:
        has_past = bool(self.checkpoint["channel_versions"])
        updated = super()._first(*args, **options)  # type: ignore[misc]
        self.listener.on_start(has_past and is_resuming(self.config))
        return updated

    def tick(self, *args: Any, **options: Any) -> Any:
        has_tasks = super().tick(*args, **options)  # type: ignore[misc]
        if has_tasks:
            try:
                self.listener.on_superstep(self.tasks.values())
            except Exception as error:
                self.listener.on_unshimmed(error)
        return has_tasks

    def after_tick(self, *args: Any, **options: Any) -> Any:
        self.listener.on_superstep_end()
        return super().after_tick(*args, **options)  # type: ignore[misc]

    def accept_push(self, *args: Any, **options: Any) -> Any:
        task = super().accept_push(*args, **options)  # type: ignore[misc]
        return self._report("on_task_call", args[0], task)

    async def aaccept_push(self, *args: Any, **options: Any) -> Any:
        task = await super().aaccept_push(*args, **options)  # type: ignore[misc]
        return self._report("on_task_call", args[0], task)

    def schedule_error_handler(self, *args: Any, **options: Any) -> Any:
        handler = super().schedule_error_handler(*args, **options)  # type: ignore[misc]
        return self._report("on_error_handler", args[0], handler)

    async def aschedule_error_handler(self, *args: Any, **options: Any) -> Any:
        handler = await super().aschedule_error_handler(*args, **options)  # type: ignore[misc]
        return self._report("on_error_handler", args[0], handler)

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> Any:
        try:
            return super().__exit__(kind, error, trace)  # type: ignore[misc]
        finally:
            self._stop_listening(error)

    async def __aexit__(self, kind: Any, error: BaseException | None, trace: Any) -> Any:
        try:
            return await super().__aexit__(kind, error, trace)  # type: ignore[misc]
        finally:
            self._stop_listening(error)

    def _report(self, event: str, cause: RawTask, task: RawTask) -> RawTask:
        """Tell the listener of a task that another has started, and return it."""
        listener = vars(self).get("listener")  # A task may outlive the loop.
        if task and listener:
            try:
                getattr(listener, event)(cause, task)
            except Exception as error:
                listener.on_unshimmed(error)
        return task

    def _stop_listening(self, error: BaseException | None) -> None:
        vars(self).pop("listener").on_exit(error)


@functools.cache
def _hooked_class(kind: type) -> type:
    return type(kind.__name__, (_HookedLoop, kind), {})


def listen_to(loop: Loop, listener: LoopListener) -> None:
    """Make a run loop report to `listener`."""
    loop.listener = listener
    loop.__class__ = _hooked_class(loop.__class__)


class _LoopHook:
    """A stand-in for a task's subgraph counter.

    LangGraph calls this as it builds a run loop, so we hook the loop here.
    """

    __slots__ = ("count", "host", "on_loop")

    def __init__(self, count: Callable[..., int], on_loop: _OnLoop, host: Any) -> None:
        self.count, self.on_loop, self.host = count, on_loop, host

    def __call__(self, *args: Any, **options: Any) -> int:
        frame: Any = sys._getframe(1)
        for _ in range(_REACH):
            if frame is None:
                break
            if frame.f_code.co_name == "__init__":
                loop = frame.f_locals.get("self")
                if hasattr(loop, "after_tick"):
                    self.on_loop(loop, self.host)
                break
            frame = frame.f_back
        return self.count(*args, **options)


def hook_loops_in(task: RawTask, on_loop: _OnLoop, host: object) -> None:
    """Have `on_loop` called with the run loop of each graph that runs within `task`, and `host`."""
    pad = task.config[_CONF][_SCRATCHPAD]
    object.__setattr__(pad, "subgraph_counter", _LoopHook(pad.subgraph_counter, on_loop, host))


def host_in(config: Any) -> Any:
    """The `host` of the hooked task that a graph is being called from, if there is one."""
    count = getattr(config.get(_CONF, {}).get(_SCRATCHPAD), "subgraph_counter", None)
    return count.host if isinstance(count, _LoopHook) else None


def is_resuming(config: Any) -> bool:
    """Whether a config is that of a resumed graph, or of one of its nodes."""
    return bool(config and (config.get(_CONF) or {}).get(_RESUMING))


def hook_loop_of(config: Any, on_loop: Callable[[Loop], object]) -> None:
    """Have `on_loop` called with the run loop that LangGraph is about to build from `config`.

    The config is changed, so it must be that call's own.
    """
    from langgraph._internal._scratchpad import PregelScratchpad

    real = config[_CONF].get(_SCRATCHPAD)
    count = real.subgraph_counter if real else int
    if isinstance(count, _LoopHook):  # This hook takes its place.
        count = count.count

    def restore_and_call(loop: Loop, _host: None) -> None:
        del loop.config[_CONF][_SCRATCHPAD]
        if real:
            loop.config[_CONF][_SCRATCHPAD] = real
        on_loop(loop)

    stand_in = object.__new__(PregelScratchpad)
    object.__setattr__(stand_in, "subgraph_counter", _LoopHook(count, restore_and_call, None))
    config[_CONF][_SCRATCHPAD] = stand_in


def hook_graph_that_calls_back(on_loop: Callable[[Loop], None]) -> None:
    """Hook the graph, if any, whose start a handler's `on_chain_start` is being told of.

    A graph that a step calls with its own `thread_id` does not inherit the step's task, so
    `hook_loops_in` misses it. Call this directly from the callback.
    """
    frame = beyond_manager(sys._getframe(2), Pregel.__module__)
    if frame:
        config = frame.f_locals.get("config") or {}
        if _CONF in config and _SCRATCHPAD not in config[_CONF]:
            hook_loop_of(config, on_loop)


def with_config_hook(graph: Any, kind: type, on_config: Callable[[Any], None]) -> Any:
    """A copy of `graph` as a `kind`, for one call, which gives `on_config` its final config."""

    def defaults(config: Any, *args: Any, **options: Any) -> Any:
        resolved = graph._defaults(config, *args, **options)
        on_config(config)
        return resolved

    return as_class(graph, kind, _defaults=defaults)
