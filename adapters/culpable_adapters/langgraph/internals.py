"""All that we rely on in LangGraph beyond its public interface.

Each call of a graph makes a loop object, which prepares the tasks of one superstep after another.
We follow that object and put shims into its tasks. Both last only as long as the call, so no
graph, node or class of LangGraph's is changed, and a graph that is called from deep inside a node
or a tool is followed like any other. `difference` checks the installed release for all this.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple, Protocol

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.channels import BaseChannel, BinaryOperatorAggregate, Topic
from langgraph.pregel import Pregel


def unsupported(detail: str) -> str:
    return (
        f"culpable cannot watch graphs on LangGraph {version('langgraph')}: {detail}. "
        "Upgrade culpable, or install a release of LangGraph that it supports"
    )


try:
    from langgraph._internal._runnable import RunnableSeq
    from langgraph._internal._scratchpad import PregelScratchpad
    from langgraph.graph._branch import BranchSpec
    from langgraph.pregel import _loop
    from langgraph.pregel._read import DEFAULT_BOUND
    from langgraph.types import PregelExecutableTask
except ImportError as error:
    raise ImportError(unsupported(str(error))) from error

ROOT = "__root__"
SENDS = "__pregel_tasks"
BRANCH_TO = "branch:to:"
_ERROR = "__error__"
_RETURN = "__return__"
_CONF = "configurable"
_SCRATCHPAD = "__pregel_scratchpad"
_RESUMING = "__pregel_resuming"

Loop = Any
RawTask = Any
"""LangGraph's own task: a `name`, an `input`, its `triggers`, and its `writes` so far."""


def difference(graph: Any) -> str | None:
    """How the installed release differs from those that we know, if in a way that matters."""
    wanted: list[tuple[Any, str]] = [
        (_loop, "PregelLoop SyncPregelLoop AsyncPregelLoop"),
        (getattr(_loop, "SyncPregelLoop", None), "_first tick after_tick accept_push __exit__"),
        (getattr(_loop, "AsyncPregelLoop", None), "_first tick after_tick aaccept_push __aexit__"),
        (PregelExecutableTask, "name input proc writes config triggers cache_key id writers"),
        (PregelScratchpad, "subgraph_counter"),
        (BranchSpec, "path ends _route _aroute _replace"),
        (graph, "nodes channels output_channels _defaults _migrate_checkpoint"),
    ]
    wanted += [(node, "bound node flat_writers") for node in getattr(graph, "nodes", {}).values()]
    for owner, names in wanted:
        for name in names.split():
            is_field = name in getattr(owner, "__dataclass_fields__", ())
            if not (is_field or hasattr(owner, name)):
                return f"its {getattr(owner, '__name__', type(owner).__name__)} has no {name!r}"
    used = inspect.unwrap(_loop.PregelLoop.__init__).__code__.co_names
    for name in ("subgraph_counter", "_migrate_checkpoint", "trigger_to_nodes", "is_nested"):
        if name not in used:
            return f"its PregelLoop makes no use of {name!r}"
    return None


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


def recast(graph: Any, kind: type, **attributes: Any) -> Any:
    """The same graph as an object of another class. Unlike `copy`, this validates nothing."""
    twin: Any = object.__new__(kind)
    twin.__dict__ = vars(graph) | attributes
    return twin


def with_config_hook(graph: Any, kind: type, on_config: Callable[[Any], None]) -> Any:
    """`graph` as a `kind`, for one call. `on_config` gets its config, once that is complete."""

    def defaults(config: Any, **options: Any) -> Any:
        found = graph._defaults(config, **options)
        on_config(config)
        return found

    return recast(graph, kind, _defaults=defaults)


def graph_of(loop: Loop) -> Any:
    return loop._migrate_checkpoint.__self__


def triggering_channels(loop: Loop) -> Container[str]:
    return loop.trigger_to_nodes  # type: ignore[no-any-return]


def is_triggered_by(loop: Loop, channel: str) -> bool:
    return channel in triggering_channels(loop)


def value_in(loop: Loop, key: str, default: Any = None) -> Any:
    channel = loop.channels.get(key)
    return channel.get() if channel is not None and channel.is_available() else default


def has_reported(loop: Loop) -> set[str]:
    """The ids of the tasks of this superstep that have ended, or been interrupted."""
    return {write[0] for write in loop.checkpoint_pending_writes}


def is_draining(loop: Loop) -> bool:
    return bool(loop.status == "draining")


class Layout(NamedTuple):
    """What a task runs."""

    parts: Sequence[Any]
    """The user's runnable, or the links of their chain."""
    writers: list[Any]


def layout_of(node: Any) -> Layout:
    writers = node.flat_writers
    steps = getattr(node.node, "steps", [node.node])
    return Layout(
        [] if node.bound is DEFAULT_BOUND else steps[: len(steps) - len(writers)], writers
    )


def layout_of_call(task: RawTask) -> Layout:
    """That of a `@task`, which has no node."""
    return Layout(task.proc.steps[:1], task.proc.steps[1:])


def run_instead(task: RawTask, parts: list[Any], writers: list[Any]) -> None:
    steps = parts + writers
    proc = steps[0]
    if isinstance(task.proc, RunnableSeq):
        proc = object.__new__(type(task.proc))
        proc.__dict__.update(task.proc.__dict__)
        proc.steps = steps
    object.__setattr__(task, "proc", proc)
    if writers is not task.writers:
        object.__setattr__(task, "writers", writers)  # They also carry out a subgraph's `Command`.


def branch_in(writer: Any) -> Any:
    """The conditional edge that a writer follows: its `path` and its `ends`."""
    owner = getattr(getattr(writer, "func", None), "__self__", None)
    return owner if hasattr(owner, "ends") and hasattr(owner, "path") else None


def take_branch(writer: Any, branch: Any, input: Any, config: Any) -> Any:
    return branch._route(input, config, **writer.kwargs)


def atake_branch(writer: Any, branch: Any, input: Any, config: Any) -> Any:
    return branch._aroute(input, config, **writer.kwargs)


def error_of(task: RawTask) -> BaseException | None:
    for channel, value in task.writes:
        if channel == _ERROR and isinstance(value, BaseException):
            return value
    return None


def result_of(task: RawTask) -> Any:
    return next((value for channel, value in task.writes if channel == _RETURN), None)


def pairs_in(command: Any) -> Sequence[tuple[str, Any]]:
    return command._update_as_tuples()  # type: ignore[no-any-return]


def state_channels(graph: Pregel[Any, Any, Any, Any]) -> Mapping[str, Any]:
    """The keys of a state graph. Any other graph, and a state that is one value, have none."""
    builder = getattr(graph, "builder", None)
    return {} if builder is None or ROOT in builder.channels else builder.channels


def merges(channel: object) -> bool:
    """Whether a write is added to what was there."""
    return _merges(type(channel))  # type: ignore[arg-type]


@functools.cache
def _merges(kind: type) -> bool:
    is_newer_kind = any(word in kind.__name__ for word in ("Delta", "Transcript"))
    return is_newer_kind or issubclass(kind, BinaryOperatorAggregate | Topic)


def refusing_channel(error: BaseException) -> tuple[str, list[Any]] | None:
    """The key of the channel that raised `error`, and the writes that it could not take."""
    key, values = None, list[Any]()
    for is_theirs, names in _locals_along(error):
        if key is None and is_theirs and isinstance(names.get("self"), BaseChannel):
            key, values = names["self"].key, list(names.get("values", ()))
        # The write that was being worked on is still held by a variable, whole or by an item.
        held = {id(value) for value in names.values() if value is not None}
        parts = ([each, *each] if isinstance(each, list) else [each] for each in values)
        found = [part[0] for part in parts if not held.isdisjoint(map(id, part))]
        if len(found) == 1 and not names.get("seen_overwrite"):
            return str(key), found
    return None if key is None else (key, values)


def refused_state(error: BaseException) -> Any:
    """The state schema that raised `error` when it was built for a node or a router."""
    for is_theirs, names in _locals_along(error):
        if is_theirs and set(names) == {"schema", "input"}:
            return names["schema"]
    return None


def _locals_along(error: BaseException) -> Iterator[tuple[bool, Mapping[str, Any]]]:
    """The variables of each frame that `error` passed, and whether the frame is LangGraph's."""
    trace = error.__traceback__
    while trace:
        frame = trace.tb_frame
        yield str(frame.f_globals.get("__name__")).startswith("langgraph."), frame.f_locals
        trace = trace.tb_next
