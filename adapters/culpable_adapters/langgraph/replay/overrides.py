"""Overrides of a node's or a router's input and result in a replay."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from langchain_core.runnables import Runnable
from langgraph.constants import END
from langgraph.graph import StateGraph
from langgraph.types import Command, Send
from typing_extensions import is_typeddict

from culpable import Run, Step
from culpable._adapt import Json, OpenStep, names_in
from culpable._adapt.replay import (
    Call,
    CallOverrides,
    Unusable,
    is_async,
    overlaid,
    rebuilt,
    returning,
    supplied,
)
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.nodes import Node, StepDefinition
from culpable_adapters.langgraph.replay.commands import id_of_message
from culpable_adapters.langgraph.replay.target import state_hints
from culpable_adapters.langgraph.replay.tools import copy_for_replay
from culpable_adapters.langgraph.updates import commands_in, listed


class ReplayedTask(NamedTuple):
    """What the overrides need of the task whose step they change."""

    loop: pregel.Loop
    raw: pregel.RawTask
    node: Node
    is_call: bool
    """It is the call of a `@task` function."""
    is_hosted: bool
    """Its graph runs within a task of another graph."""
    set_goto: Callable[[str], None]
    """Records where the node's last attempt sent the run."""
    run_instead: Callable[[Runnable[Any, Any], Any], Any]
    """Runs another runnable on a state, as the step's own would have been run."""
    is_awaited: bool


def overrides_for(
    task: ReplayedTask, definition: StepDefinition, step: OpenStep, call: Call
) -> CallOverrides:
    """Return the overrides that fit a step: those of a node, a router or a plain function."""
    pregel.disable_cache(task.raw.config)
    if task.is_call:
        return _TaskOverrides(step, call, task, definition)
    kind = _NodeOverrides if definition is task.node.definition else _RouterOverrides
    return kind(step, call, task, definition)


class _TaskOverrides(CallOverrides):
    """Overrides of a step that a graph runs, such as the call of a `@task`."""

    def __init__(
        self, step: OpenStep, call: Call, task: ReplayedTask, definition: StepDefinition
    ) -> None:
        super().__init__(step, call, definition.functions[0] if task.is_call else None)
        self._task, self._definition = task, definition
        self._graph = pregel.graph_of(task.loop)

    def calling(self, function: Callable[..., Any]) -> Call:
        return super().calling(self._fit_for_replay(function))

    def decorator(self) -> object:
        return self._definition.callee

    def _fit_for_replay(self, thing: Any) -> Any:
        return copy_for_replay(thing, self._graph, self.step.position_inside)


class _StateOverrides(_TaskOverrides):
    """Overrides of a step whose input is the graph's state."""

    def calling(self, function: Callable[..., Any]) -> Call:
        if is_async(function) and not self._task.is_awaited:
            raise Unusable("the repair's function is async: pass the graph's ainvoke")
        # As a node, it is handed the config, the store or the runtime if it asks for them.
        builder = StateGraph(dict).add_node("repair", function)  # type: ignore[type-var]
        runnable = self._fit_for_replay(builder.nodes["repair"].runnable)
        return functools.partial(self._task.run_instead, runnable), self.call[1], {}

    def overlay(self, fields: Mapping[str, object]) -> None:
        schema = getattr(getattr(self._graph, "builder", None), "state_schema", Any)
        state = overlaid(self.call[1][0], fields, schema)
        self.step.set_input(state)
        self.call = self.call[0], (state,), {}

    def _renumbered(self, recorded: Step) -> Json:
        """Return a step's recorded output, with the ids that its messages have in this run."""
        ids = dict(_ids_in(recorded.input, self.step.record.input))
        return _with_ids(recorded.output, ids) if ids else recorded.output


class _NodeOverrides(_StateOverrides):
    """Overrides of a node's update and of where it sends the run."""

    def can_skip(self, recorded: Step) -> bool:
        # The record has neither the argument of a `Send` nor the type of an `Overwrite`.
        if recorded.goto and any(map(_mentions_send, self._definition.functions)):
            return False
        channels = pregel.state_channels(self._graph)
        overwritten = set(recorded.writes or ()).difference(recorded.appends)
        return not any(pregel.has_reducer(channels.get(key)) for key in overwritten)

    def repeating(self, recorded: Step) -> Call:
        update = self._recorded_update(recorded)
        return returning(self.call, self._as_command(update, recorded.goto))

    def replacing(self, recorded: Step | None, value: object) -> Call:
        if commands_in(value):
            return returning(self.call, supplied(value))
        update = self._update(value, supplied, "the repair")
        return returning(self.call, self._as_command(update, recorded.goto if recorded else ()))

    def removing(self, recorded: Step | None) -> Call:
        return returning(self.call, self._as_command(None, recorded.goto if recorded else ()))

    def routing(self, recorded: Step | None, to: str, run: Run) -> Call | None:
        if self._is_outside(to):
            update = self._recorded_update(recorded) if recorded else None
            return returning(self.call, self._as_command(update, (to,)))
        # The task is this call's own. Its routers go, and its edges are written over.
        pregel.replace_routers(self._task.raw, _is_router_shim, _Redirect(self._task, to))
        return None

    def _recorded_update(self, recorded: Step) -> Any:
        output = self._renumbered(recorded)
        schema = getattr(getattr(self._graph, "builder", None), "state_schema", dict)
        if isinstance(output, dict) and recorded.writes and not is_typeddict(schema):
            # A state object is on record with all its fields, and only some were written.
            output = {key: value for key, value in output.items() if key in recorded.writes}
        return self._update(output, rebuilt, f"the output of {recorded.agent}")

    def _update(self, value: Any, build: Any, what: str) -> Any:
        """Return an update in which `build` has given each key the type that the state declares."""
        if not (pregel.state_channels(self._graph) and isinstance(value, dict)):
            return build(value, Any, what)
        hints = state_hints(self._graph)
        return {key: build(item, hints.get(key, Any), what) for key, item in value.items()}

    def _as_command(self, update: Any, goto: tuple[str, ...]) -> Any:
        if not goto:
            return update
        graph = Command.PARENT if any(map(self._is_outside, goto)) else None
        return Command(update=update, goto=list(goto), graph=graph)

    def _is_outside(self, name: str) -> bool:
        """Whether a route leads to a node of the graph around this one."""
        return name != END and name not in self._graph.nodes and self._task.is_hosted


class _Redirect(Runnable[Any, Any]):
    """A runnable that ends a task, and sends the run to one node only."""

    def __init__(self, task: ReplayedTask, to: str) -> None:
        self._task, self._to = task, to

    def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        task = self._task
        pregel.redirect(task.loop, task.raw, None if self._to == END else self._to)
        task.set_goto(self._to)
        return input


class _RouterOverrides(_StateOverrides):
    """Overrides of a router's answer."""

    def can_skip(self, recorded: Step) -> bool:
        return True

    def repeating(self, recorded: Step) -> Call:
        output = self._renumbered(recorded)
        if any(map(_is_send, listed(output))):
            return self._answering(output, rebuilt)
        labels = [self._label(name) for name in recorded.goto]
        choice = labels if isinstance(output, list) else next(iter(labels), None)
        return returning(self.call, choice)

    def replacing(self, recorded: Step | None, value: object) -> Call:
        return self._answering(value, supplied)

    def removing(self, recorded: Step | None) -> Call:
        raise Unusable("a router cannot be removed; use Repair.route")

    def routing(self, recorded: Step | None, to: str, run: Run) -> Call:
        if to not in (END, *self._graph.nodes, *self._ends()):
            raise Unusable(f"there is no node named {to!r} in its graph")
        return returning(self.call, self._label(to))

    def _answering(self, answer: Any, build: Any) -> Call:
        def choice(each: Any) -> Any:
            if not _is_send(each):
                return each
            node = self._graph.builder.nodes.get(each["node"])
            return Send(each["node"], build(each["arg"], node and node.input_schema, "a Send"))

        is_list = isinstance(answer, list | tuple)
        return returning(self.call, list(map(choice, answer)) if is_list else choice(answer))

    def _label(self, node: str) -> Any:
        return next((label for label, name in self._ends().items() if name == node), node)

    def _ends(self) -> dict[Any, str]:
        """Return the node that each of the router's answers stands for."""
        node = self._task.node
        place = next(at for at, router in node.routers.items() if router is self._definition)
        return pregel.branch_in(node.writers[place]).ends or {}


def _is_router_shim(shim: Any) -> bool:
    return pregel.branch_in(vars(shim).get("runnable")) is not None


def _is_send(choice: Any) -> bool:
    return isinstance(choice, dict) and choice.keys() == {"node", "arg"}


def _mentions_send(function: Callable[..., Any]) -> bool:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code is not None and "Send" in (*names_in(code), *code.co_freevars)


def _ids_in(old: Json, new: Json) -> Iterator[tuple[str, str]]:
    """Yield the ids of each two messages that stand at the same place in two values."""
    old_id, new_id = id_of_message(old), id_of_message(new)
    if old_id and new_id:
        yield old_id, new_id
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() & new.keys():
            yield from _ids_in(old[key], new[key])
    elif isinstance(old, list) and isinstance(new, list):
        for old_item, new_item in zip(old, new, strict=False):
            yield from _ids_in(old_item, new_item)


def _with_ids(value: Json, ids: Mapping[str, str]) -> Json:
    """Return `value`, in which each message has the new id that `ids` gives for its own."""
    old_id = id_of_message(value)
    if old_id:
        return value | {"id": ids.get(old_id, old_id)}
    if isinstance(value, list):
        return [_with_ids(item, ids) for item in value]
    if isinstance(value, dict):
        return {key: _with_ids(item, ids) for key, item in value.items()}
    return value
