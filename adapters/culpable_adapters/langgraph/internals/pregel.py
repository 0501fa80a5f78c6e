"""Reads and changes Pregel's graphs, run loops, tasks and channels by their private names."""

import functools
import inspect
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from types import MethodType
from typing import Any

from langchain_core.runnables import RunnableLambda
from langgraph.channels import BaseChannel, BinaryOperatorAggregate, Topic
from langgraph.pregel import Pregel

ROOT = "__root__"
SENDS = "__pregel_tasks"
BRANCH_TO = "branch:to:"
INTERRUPT = "__interrupt__"
_STREAM = "__pregel_stream"
_ERROR = "__error__"
_RETURN = "__return__"
_OVERWRITE = "__overwrite__"
_SHARED = ("__pregel_checkpointer", "__pregel_runtime", "checkpoint_id", "checkpoint_ns")

Loop = Any
RawTask = Any
"""LangGraph's own task: a `name`, an `input`, its `triggers`, and its `writes` so far."""


def as_class(original: Any, kind: type, **attributes: Any) -> Any:
    """A shallow copy as a `kind`, with `attributes`. Unlike `copy`, this validates nothing."""
    twin: Any = object.__new__(kind)
    twin.__dict__ = vars(original) | attributes
    return twin


def graph_of(loop: Loop) -> Any:
    return loop._migrate_checkpoint.__self__


def input_of(loop: Loop) -> Any:
    return loop.input


def triggering_channels(loop: Loop) -> Container[str]:
    return loop.trigger_to_nodes  # type: ignore[no-any-return]


def is_nested(loop: Loop) -> bool:
    return loop.is_nested  # type: ignore[no-any-return]


def has_store(loop: Loop) -> bool:
    return loop.store is not None


def has_value(loop: Loop, channel: str) -> bool:
    return loop.channels[channel].is_available()  # type: ignore[no-any-return]


def is_sent(loop: Loop, task: RawTask) -> bool:
    """Whether a `Send` started the task, and no edge."""
    return not any(each in loop.channels for each in task.triggers)


def arrivals_at_joins(loop: Loop) -> Iterator[tuple[str, str]]:
    """The channel of each join that still waits, with each node that has arrived there."""
    for name, channel in loop.channels.items():
        if not channel.is_available():
            yield from ((name, node) for node in getattr(channel, "seen", ()))


def value_in(loop: Loop, key: str, default: Any = None) -> Any:
    channel = loop.channels.get(key)
    return channel.get() if channel is not None and channel.is_available() else default


def finished_task_ids(loop: Loop) -> set[str]:
    """The ids of the tasks of this superstep that have ended, or been interrupted."""
    return {write[0] for write in loop.checkpoint_pending_writes}


def is_draining(loop: Loop) -> bool:
    return bool(loop.status == "draining")


def layout_of(node: Any) -> tuple[Sequence[Any], list[Any]]:
    """What a node runs: the user's runnable or the links of their chain, and then its writers."""
    from langgraph.pregel._read import DEFAULT_BOUND

    writers = node.flat_writers
    if node.bound is DEFAULT_BOUND:  # It has no code of the user's.
        return [], writers
    steps = getattr(node.node, "steps", [node.node])
    return steps[: len(steps) - len(writers)], writers


def layout_of_call(task: RawTask) -> tuple[Sequence[Any], list[Any]]:
    """The layout of a `@task` call, which has no node."""
    return task.proc.steps[:1], task.proc.steps[1:]


def run_instead(task: RawTask, parts: list[Any], writers: list[Any]) -> None:
    """Have one task run these in place of its node's own, which stay as they are."""
    steps = parts + writers
    proc, kind = steps[0], type(task.proc)
    if kind.__name__ == "RunnableSeq":
        proc = object.__new__(kind)
        proc.__dict__.update(task.proc.__dict__, steps=steps)
    object.__setattr__(task, "proc", proc)
    if writers is not task.writers:
        object.__setattr__(task, "writers", writers)  # They also carry out a subgraph's `Command`.


def replace_routers(task: RawTask, is_router: Callable[[Any], bool], last: Any) -> None:
    """Take the routers out of what a shimmed task runs, and have it run `last` at its end."""
    task.proc.steps[:] = [*(each for each in task.proc.steps if not is_router(each)), last]


def redirect(loop: Loop, task: RawTask, node: str | None) -> None:
    """Rewrite a task's writes so that they start `node` and nothing else."""
    triggering = triggering_channels(loop)
    kept = [each for each in task.writes if each[0] != SENDS and each[0] not in triggering]
    task.writes.clear()
    task.writes.extend(kept)
    if node is not None:
        task.writes.append((BRANCH_TO + node, None))


def disable_cache(config: Any) -> None:
    """Keep the graphs that are called with a config from using the cache."""
    config["configurable"]["__pregel_cache"] = None


def stream_only_custom(config: Any) -> None:
    """Have the graphs that are called with a task's config stream only their custom events."""
    stream = config["configurable"].get(_STREAM)
    if stream:
        custom_only = type(stream)(stream.__call__, stream.modes & {"custom"})
        config["configurable"] = config["configurable"] | {_STREAM: custom_only}


def was_updated(loop: Loop) -> bool:
    """Whether a resumed loop's checkpoint came from `update_state`. `False` if that is unknown."""
    return getattr(loop, "checkpoint_metadata", {}).get("source") == "update"


def without_shared(configurable: Mapping[str, Any]) -> dict[str, Any]:
    """A config's `configurable`, without its ties to a checkpointer, a checkpoint or a store."""
    return {key: value for key, value in configurable.items() if key not in _SHARED}


def ties_missing_from(configurable: Mapping[str, Any]) -> list[str]:
    """The keys that `without_shared` takes out, and a task's `configurable` does not have."""
    return [key for key in _SHARED if key not in configurable]


def functions_in(runnable: Any) -> list[Any]:
    """The user's function, or their sync and async ones, if that is all that a runnable runs."""
    if not (isinstance(runnable, RunnableLambda) or type(runnable).__name__ == "RunnableCallable"):
        return []
    func, afunc = getattr(runnable, "func", None), getattr(runnable, "afunc", None)
    if func and isinstance(afunc, functools.partial) and func in afunc.args:
        afunc = None  # It only runs the sync one in a thread.
    functions = [each for each in (func, afunc) if each is not None]
    if all(callable(each) and not inspect.isclass(each) for each in functions):
        return functions
    return []


def function_of_call(runnable: Any) -> Any:
    """The user's function in the runnable of a `@task` call."""
    return runnable.func or runnable.afunc


def function_of_task(thing: Any) -> Any:
    """The user's function if `thing` is what `@task` makes of one, and otherwise `None`."""
    return thing.func if type(thing).__name__ == "_TaskFunction" else None


def branch_in(writer: Any) -> Any:
    """The conditional edge that a writer follows: its `path` and its `ends`."""
    owner = getattr(getattr(writer, "func", None), "__self__", None)
    return owner if hasattr(owner, "ends") and hasattr(owner, "path") else None


def with_ends(branch: Any, ends: dict[Any, str]) -> Any:
    return branch._replace(ends=ends)


def with_path(writer: Any, branch: Any, path: Any) -> Any:
    """A copy of a conditional edge's writer that follows `branch`, and asks `path` the way."""
    branch = branch._replace(path=path)
    func = MethodType(writer.func.__func__, branch)
    afunc = MethodType(writer.afunc.__func__, branch)
    return as_class(writer, type(writer), func=func, afunc=afunc)


def is_graph(runnable: Any) -> bool:
    """Whether a runnable is a graph, here or remote."""
    names = {kind.__name__ for kind in type(runnable).__mro__}
    return isinstance(runnable, Pregel) or not names.isdisjoint(("RemoteGraph", "PregelProtocol"))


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
    channels = getattr(getattr(graph, "builder", None), "channels", {})
    return {} if ROOT in channels else channels


def has_reducer(channel: object) -> bool:
    """Whether a channel merges a write into what it holds."""
    return _has_reducer(type(channel))  # type: ignore[arg-type]


@functools.cache
def _has_reducer(kind: type) -> bool:
    is_newer_kind = any(word in kind.__name__ for word in ("Delta", "Transcript"))
    return is_newer_kind or issubclass(kind, BinaryOperatorAggregate | Topic)


def is_overwrite(value: Any) -> bool:
    """Whether a write is an `Overwrite`, in any of its spellings, and so skips the reducer."""
    if type(value) is not dict:
        return type(value).__name__ == "Overwrite"
    if "value" in value:
        tag = value.get("type")
        return type(tag) is str and tag == _OVERWRITE
    return len(value) == 1 and _OVERWRITE in value


def refusing_channel(error: BaseException) -> tuple[str, list[Any]] | None:
    """The key of the channel that raised `error`, and the writes that it could not take."""
    key, values = None, list[Any]()
    for is_langgraphs, names in _locals_along(error):
        if key is None and is_langgraphs and isinstance(names.get("self"), BaseChannel):
            key, values = names["self"].key, list(names.get("values", ()))
        # The write that was being worked on is still held by a variable, whole or by an item.
        held = {id(value) for value in names.values() if value is not None}
        in_hand = [value for value in values if _is_held(value, held)]
        if len(in_hand) == 1 and not names.get("seen_overwrite"):
            return str(key), in_hand
    return None if key is None else (key, values)


def _is_held(value: Any, held: set[int]) -> bool:
    return id(value) in held or (isinstance(value, list) and not held.isdisjoint(map(id, value)))


def refused_state(error: BaseException) -> Any:
    """The state schema that raised `error` when it was built for a node or a router."""
    for is_langgraphs, names in _locals_along(error):
        if is_langgraphs and set(names) == {"schema", "input"}:
            return names["schema"]
    return None


def _locals_along(error: BaseException) -> Iterator[tuple[bool, Mapping[str, Any]]]:
    """The variables of each frame that `error` passed, and whether the frame is LangGraph's."""
    trace = error.__traceback__
    while trace:
        frame = trace.tb_frame
        yield str(frame.f_globals.get("__name__")).startswith("langgraph."), frame.f_locals
        trace = trace.tb_next
