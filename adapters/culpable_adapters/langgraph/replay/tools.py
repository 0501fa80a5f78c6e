"""Lets a recorded result stand in for a LangChain tool, wherever a node calls it.

A callback can stop a tool but cannot answer for it. So in a replay a node runs as a copy of itself,
in which each tool that it refers to is a copy that catches the stop. No original is changed, and a
tool that this search misses is stopped all the same, which ends the replay with a gap.
"""

import copy
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any

import wrapt
from langchain_core.messages import ToolMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, ToolException
from langgraph.pregel import Pregel
from langgraph.types import Command

from culpable._adapt import (
    Json,
    Position,
    Recording,
    current,
    is_own_module,
    is_result,
    names_in,
    standing_at,
)
from culpable._adapt.replay import Unusable, note_missing, rebuilt
from culpable._adapt.specs import callee_of
from culpable_adapters._steering import Answered, Unsteerable, is_disarmed, overrides_in_force
from culpable_adapters.langchain.replies import tool_message
from culpable_adapters.langgraph.replay.commands import ReplayedCall
from culpable_adapters.langgraph.replay.target import isolated

_DEEPEST = 6
_WIDEST = 500

_under_way: ContextVar[ReplayedCall] = ContextVar("culpable_replayed_call")


def copy_for_replay(runnable: Any, graph: Any, inside: Callable[[], Position]) -> Any:
    """Return a node's runnable or, if it refers to tools or graphs, a copy fit for a replay.

    `inside` gives the position within the node, for a call from a thread that has none.
    """
    return _Copier(graph, inside).copied(runnable, _DEEPEST)


class _Copier:
    """Copies an object as far as needed to replace the tools and graphs that it refers to."""

    def __init__(self, graph: Any, inside: Callable[[], Position]) -> None:
        self._graph, self._inside = graph, inside
        self._done: dict[int, tuple[Any, Any]] = {}

    def copied(self, thing: Any, depth: int) -> Any:
        """Return `thing` itself, unless there is a tool or a graph in it."""
        if not depth or issubclass(type(thing), str | int | float | type | None):
            return thing
        if id(thing) not in self._done:
            self._done[id(thing)] = thing, thing
            try:
                self._done[id(thing)] = thing, self._copy(thing, depth - 1)
            except Exception:  # Somebody's object that does not like to be looked at.
                return thing
        return self._done[id(thing)][1]

    def _changes(self, named: Mapping[Any, Any], depth: int) -> dict[Any, Any]:
        """Return the copies of those values of a mapping that need one."""
        copies = ((key, old, self.copied(old, depth)) for key, old in list(named.items()))
        return {key: new for key, old, new in copies if new is not old}

    def _copy(self, thing: Any, depth: int) -> Any:
        kind = type(thing)
        if issubclass(kind, Pregel):  # Called on a thread of its own, it inherits nothing.
            return self._joining(isolated(thing, self._inside().recording))
        if issubclass(kind, BaseTool):
            return self._tool(thing, depth)
        if callee_of(thing) and not inspect.ismethod(thing):
            inner = self.copied(thing.__wrapped__, depth)
            is_same = inner is thing.__wrapped__
            return thing if is_same else wrapt.FunctionWrapper(inner, thing._self_wrapper)
        if kind is types.FunctionType:
            return self._function(thing, depth) if is_own_module(thing.__module__) else thing
        if kind is types.MethodType:
            parts = self._changes({0: thing.__func__, 1: thing.__self__}, depth)
            function, owner = parts.get(0, thing.__func__), parts.get(1, thing.__self__)
            return types.MethodType(function, owner) if parts else thing
        if kind is functools.partial:
            old = [thing.func, thing.args, thing.keywords]
            function, args, keywords = new = self.copied(old, depth + 2)
            return thing if new is old else functools.partial(function, *args, **keywords)
        if kind in (dict, list, tuple):
            return self._container(thing, depth) if len(thing) <= _WIDEST else thing
        if issubclass(kind, Runnable) or is_own_module(kind.__module__):
            return self._object(thing, depth)
        return thing

    def _container(self, thing: Any, depth: int) -> Any:
        is_dict = type(thing) is dict
        items = thing if is_dict else dict(enumerate(thing))
        changes = self._changes(items, depth)
        if not changes:
            return thing
        return items | changes if is_dict else type(thing)((items | changes).values())

    def _in_replay(self) -> AbstractContextManager[None]:
        """A copy belongs to one replay, so whichever thread calls it is doing that one's work."""
        return nullcontext() if current() else standing_at(self._inside())

    def _joining(self, graph: Any) -> Any:
        """Return `graph`, with `invoke` and `ainvoke` made to join the replay."""
        twin = copy.copy(graph)

        def invoke(*args: Any, **options: Any) -> Any:
            with self._in_replay():
                return graph.invoke(*args, **options)

        async def ainvoke(*args: Any, **options: Any) -> Any:
            with self._in_replay():
                return await graph.ainvoke(*args, **options)

        vars(twin).update(invoke=invoke, ainvoke=ainvoke)
        return twin

    def _object(self, thing: Any, depth: int) -> Any:
        changes = self._changes(vars(thing), depth)
        if not changes:
            return thing
        twin = copy.copy(thing)
        for name, value in vars(thing).items():
            if type(value) is types.MethodType and value.__self__ is thing:
                changes[name] = types.MethodType(value.__func__, twin)
        vars(twin).update(changes)
        return twin

    def _function(self, function: Any, depth: int) -> Any:
        code, space = function.__code__, function.__globals__
        cells = dict(enumerate(function.__closure__ or ()))
        used = {name: space[name] for name in names_in(code) if name in space}
        globals_ = self._changes(used, depth)
        enclosed = self._changes({at: cell.cell_contents for at, cell in cells.items()}, depth)
        defaults = self.copied(function.__defaults__, depth)
        if not (globals_ or enclosed or defaults is not function.__defaults__):
            return function
        cells |= {at: types.CellType(value) for at, value in enclosed.items()}
        space = space | globals_ if globals_ else space
        twin = types.FunctionType(code, space, function.__name__, defaults, tuple(cells.values()))
        twin.__kwdefaults__ = function.__kwdefaults__
        twin.__annotations__ = function.__annotations__
        return twin

    def _tool(self, tool: BaseTool, depth: int) -> BaseTool:
        """Return a copy of a tool that, when it is stopped, gives its recorded result."""
        twin: BaseTool = copy.copy(self._object(tool, depth))
        kind, own = type(tool), vars(twin)

        def run(*args: Any, **options: Any) -> Any:
            replayed = ReplayedCall(tool, self._graph, options.get("tool_call_id"))
            try:
                with self._in_replay(), _during(replayed), _fit_for(twin, args, options) as called:
                    return _with_call_id(kind.run(called, *args, **options), replayed)
            except (Answered, ToolException) as stop:
                return self._reply(stop, replayed)

        async def arun(*args: Any, **options: Any) -> Any:
            replayed = ReplayedCall(tool, self._graph, options.get("tool_call_id"))
            try:
                with self._in_replay(), _during(replayed), _fit_for(twin, args, options) as called:
                    return _with_call_id(await kind.arun(called, *args, **options), replayed)
            except (Answered, ToolException) as stop:
                return self._reply(stop, replayed)

        # A decorated function answers for itself, and only its `Command` has to be made anew.
        def call(function: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
            return _from_record(function(*args, **kwargs))

        async def acall(function: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
            return _from_record(await function(*args, **kwargs))

        for name, wrapper in (("func", call), ("coroutine", acall)):
            if callee_of(own.get(name)):
                own[name] = wrapt.FunctionWrapper(own[name], wrapper)
        own.update(run=run, arun=arun)
        return twin

    def _reply(self, stop: Answered | ToolException, replayed: ReplayedCall) -> Any:
        """Return what the tool's caller got the first time."""
        tool, call_id = replayed.tool, replayed.call_id
        if isinstance(stop, Answered):
            output = _with_call_id(_as_command(stop.output, replayed), replayed)
        elif tool.handle_tool_error:
            error = ToolMessage(str(stop), tool_call_id="", status="error")
            output = str(stop) if call_id is None else error
        else:
            raise stop
        if call_id is None:
            return output
        reply = tool_message(output, {"id": call_id, "name": tool.name})
        has_artifact = tool.response_format == "content_and_artifact"
        if has_artifact and isinstance(reply, ToolMessage) and reply.status != "error":
            reply.artifact = _recorded_artifact(reply, self._inside().recording)
        return reply


@contextmanager
def _during(replayed: ReplayedCall) -> Iterator[None]:
    """Within this block, `replayed` is the tool call that is under way."""
    call_token = _under_way.set(replayed)
    overrides_token = overrides_in_force.set(replayed.overrides)
    try:
        yield
    finally:
        overrides_in_force.reset(overrides_token)
        _under_way.reset(call_token)


def _from_record(output: Any) -> Any:
    """Return what a decorated tool's function is to give, given what its decorator answered."""
    here = current()
    replayed = _under_way.get(None)
    if replayed and here and here.parent and here.parent.instead:
        return _as_command(output, replayed)
    return output


def _as_command(output: Any, replayed: ReplayedCall) -> Any:
    """Return the tool's recorded `Command`, one for a repair that is an update, or `output`."""
    if replayed.command:
        return replayed.command
    if replayed.is_repaired and _last_reply(output):
        return Command(update=output)
    return output


@contextmanager
def _fit_for(tool: BaseTool, args: tuple[Any, ...], options: dict[str, Any]) -> Iterator[BaseTool]:
    """Give `tool` or, if its schema refuses this call, a copy that has no function to run.

    A replay lets that copy be called, so that LangChain itself answers as it would in a real run.
    """
    given = args[0] if args else options.get("tool_input")
    if not _is_refused(tool, given, options.get("tool_call_id")):
        yield tool
        return

    def stop(*_args: Any, **_options: Any) -> Any:
        raise Unsteerable(f"the schema of {tool.name} refuses a call only at times")

    disarmed = copy.copy(tool)
    vars(disarmed).update(_run=stop, _arun=stop)
    token = is_disarmed.set(True)
    try:
        yield disarmed
    finally:
        is_disarmed.reset(token)


def _is_refused(tool: BaseTool, given: Any, call_id: str | None) -> bool:
    try:
        tool._to_args_and_kwargs(copy.copy(given), call_id)
    except ValueError:  # Pydantic's errors are of this type, in both of its versions.
        return True
    except Exception:  # The call is then held back like any other.
        return False
    return False


def _recorded_artifact(reply: ToolMessage, recording: Recording) -> Any:
    """Return the artifact that came with this reply. Only the node that ran the tool shows it."""
    assert recording.replay
    steps = recording.replay.recorded.steps
    for step in steps:
        if step.kind != "tool" or step.parent is None:
            continue
        for message in _tool_messages_in(steps[step.parent].output):
            if (message.get("name"), message["content"]) == (reply.name, reply.content):
                with suppress(Unusable):
                    return rebuilt(message.get("artifact"))
    note_missing(recording, f"the artifact of {reply.name} is not on record")
    return None


def _tool_messages_in(value: Json) -> Iterator[dict[str, Json]]:
    if is_result(value) and "content" in value:
        yield value
    elif isinstance(value, dict):
        yield from _tool_messages_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _tool_messages_in(item)


def _with_call_id(output: Any, replayed: ReplayedCall) -> Any:
    """Return `output`, with the reply in a repair's `Command` given the call's id in this run."""
    if replayed.call_id and replayed.is_repaired and isinstance(output, Command):
        reply = _last_reply(output.update)
        if reply:
            reply.tool_call_id = replayed.call_id
    return output


def _last_reply(update: Any) -> ToolMessage | None:
    messages = update.get("messages") if isinstance(update, dict) else None
    last = messages[-1] if isinstance(messages, list) and messages else None
    return last if isinstance(last, ToolMessage) else None
