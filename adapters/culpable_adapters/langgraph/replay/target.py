"""Runs a watched graph again, cut off from all that it shares with production."""

import contextlib
import inspect
import re
import weakref
from collections.abc import Iterator
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import END, START
from langgraph.types import Command
from langsmith import tracing_context

from culpable import Run, Step
from culpable._adapt import (
    Json,
    Position,
    Recording,
    is_message,
    is_traced,
    standing_at,
    start_of,
    unknown_name,
)
from culpable._adapt.replay import (
    Unusable,
    declared_replayable,
    hints_of,
    note_missing,
    rebuilt,
    runs_every_step,
)
from culpable_adapters.langgraph.discovery import Discovery
from culpable_adapters.langgraph.internals import prebuilt, pregel
from culpable_adapters.langgraph.nodes import NodeSpecs, StepDefinition
from culpable_adapters.langgraph.replay.context import RecordedContext, ScratchStore
from culpable_adapters.langgraph.settings import WatchSettings

_scratch: weakref.WeakKeyDictionary[Recording, dict[int, Any]] = weakref.WeakKeyDictionary()
_played: weakref.WeakSet[Recording] = weakref.WeakSet()


def is_played(recording: Recording) -> bool:
    """Whether a replay's target is a graph, and not a function that may call one."""
    return recording in _played


def is_the_run(here: Position, name: str) -> bool:
    """Whether a graph that is called `here` is, outside a replay, a run and not part of one."""
    replay = here.recording.replay
    if here.parent is not None or not replay:
        return False
    recorded = replay.recorded  # Only a graph's own run lists its agents.
    return here.recording in _played or (recorded.name == name and bool(recorded.agents))


def isolated(graph: Any, recording: Recording | None) -> Any:
    """Return `graph` with one replay's own checkpointer and store, and no cache or callbacks."""
    scratch = _scratch.setdefault(recording, {}) if recording else {}
    saver, store = graph.checkpointer, graph.store
    if isinstance(saver, BaseCheckpointSaver) and saver not in scratch.values():
        saver = scratch.setdefault(id(saver), InMemorySaver(serde=saver.serde))
    if store is not None and store not in scratch.values():
        store = scratch.setdefault(id(store), ScratchStore(recording))
    config = {key: value for key, value in (graph.config or {}).items() if key != "callbacks"}
    if config.get("configurable"):
        config["configurable"] = pregel.without_shared(config["configurable"])
    return pregel.as_class(
        graph, type(graph), checkpointer=saver, store=store, cache=None, config=config
    )


class GraphTarget:
    """A watched graph as the target of a replay."""

    is_stream = False

    def __init__(self, graph: Any, settings: WatchSettings) -> None:
        self._graph = graph
        self.replayable = declared_replayable(settings.monitor)
        self.agents = settings.survey().agents
        graphs = Discovery(graph, settings.node_specs).graphs
        self._nodes = {name for inner, _ in graphs for name in inner.nodes if name != START}
        self._labels = {label for inner, _ in graphs for label in _labels_in(inner)}
        self._takes_config = any(_takes("config", inner, specs) for inner, specs in graphs)
        has_own_checkpoints = any(inner.checkpointer is True for inner, _ in graphs)
        takes_previous = _takes("previous", graph, settings.node_specs)
        self._has_other_memory = has_own_checkpoints or takes_previous
        self.is_async = any(_needs_event_loop(inner, specs) for inner, specs in graphs)

    def check_route(self, step: Step, to: str) -> None:
        is_router = step.kind == "router"
        known = (*self._nodes, END, *(self._labels if is_router else ()))
        if (is_router or is_traced(step)) and to not in known:
            raise ValueError(unknown_name("node", to, self._nodes, "to route to in this graph"))

    def play(self, run: Run, recording: Recording) -> Any:
        graph = isolated(self._graph, recording)
        _played.add(recording)
        graph.interrupt_after_nodes = ()
        graph.interrupt_before_nodes = _gates_not_passed(graph, run)
        answers = _answers_to_give(run, recording)
        needs_saver = graph.interrupt_before_nodes or answers or _has_earlier_turns(run)
        if needs_saver and not graph.checkpointer:
            graph.checkpointer = _scratch[recording][0] = InMemorySaver()
        self._note_what_is_not_on_record(run, recording)
        given = RecordedContext(graph, run, recording)
        config: Any = {"configurable": given.configurable | {"thread_id": run.thread or run.id}}
        limit = re.match(r"GraphRecursionError: Recursion limit of (\d+)", run.error or "")
        if limit:
            config["recursion_limit"] = int(limit[1])
        input = _input_for(graph, run, config, recording)
        options = {"context": given.context, **_output_keys_option(graph, run)}

        async def later() -> Any:
            with _inside(recording):
                state = await graph.ainvoke(input, config, **options)
                for answer in answers:
                    state = await graph.ainvoke(_resuming(state, answer), config, **options)
                return _unless_paused(state, graph, config)

        if self.is_async:
            return later()
        with _inside(recording):
            state = graph.invoke(input, config, **options)
            for answer in answers:
                state = graph.invoke(_resuming(state, answer), config, **options)
            return _unless_paused(state, graph, config)

    def _note_what_is_not_on_record(self, run: Run, recording: Recording) -> None:
        if run.context is None and self._takes_config:
            note_missing(recording, "a node takes the graph's config, which is not on record")
        if run.thread is not None and self._has_other_memory:
            note_missing(recording, "what earlier turns left outside the state is not on record")
        if isinstance(run.context, dict) and run.context.get("edited"):
            note_missing(recording, "a person changed its state while it was paused")


@contextlib.contextmanager
def _inside(recording: Recording) -> Iterator[None]:
    # LangSmith's callback is switched on by the environment, not by the config.
    with standing_at(start_of(recording)), tracing_context(enabled=False):
        yield


def _output_keys_option(graph: Any, run: Run) -> dict[str, Any]:
    keys = graph.output_channels
    if isinstance(keys, str) or not run.output_keys:
        return {}
    return {"output_keys": list(dict.fromkeys((*keys, *run.output_keys)))}


def _answers_to_give(run: Run, recording: Recording) -> list[Any]:
    """Return what a person answered to each `interrupt()`, if all of them will be met again."""
    if not (isinstance(run.context, dict) and runs_every_step(recording)):
        return []
    for step in run.steps:
        is_held_back = step.effects or (step.kind == "tool" and step.effects is None)
        if step.ending == "paused" and is_held_back:
            return []
    return [rebuilt(each, Any, "a person's answer") for each in run.context.get("answers", ())]


def _resuming(state: Any, answer: Any) -> Command[Any]:
    if not (isinstance(state, dict) and pregel.INTERRUPT in state):
        raise Unusable("the recorded run paused for a person's answer, and today's does not")
    return Command(resume=answer)


def _unless_paused(state: Any, graph: Any, config: Any) -> Any:
    asks = isinstance(state, dict) and pregel.INTERRUPT in state
    is_gated = graph.interrupt_before_nodes and graph.get_state(config).next
    if asks or is_gated:
        raise Unusable("the graph was interrupted, and nobody is there to resume it")
    return state


def _gates_not_passed(graph: Any, run: Run) -> list[str]:
    """Return the `interrupt_before` nodes that the recorded run never got approval for."""
    gates = graph.nodes if graph.interrupt_before_nodes == "*" else graph.interrupt_before_nodes
    passed = {name for step in run.steps for name in (step.agent, *step.aliases)}
    return [name for name in gates or () if name not in passed and name != START]


def _has_earlier_turns(run: Run) -> bool:
    """Whether earlier turns may have left something in the state."""
    return run.thread is not None and bool(run.steps) and run.steps[0].input != run.input


def _labels_in(graph: Any) -> Iterator[Any]:
    for branches in getattr(getattr(graph, "builder", None), "branches", {}).values():
        for branch in branches.values():
            yield from branch.ends or ()


def _input_for(graph: Any, run: Run, config: Any, recording: Recording) -> Any:
    """Return the graph's input. On a thread, put the state that it began with in a checkpoint."""
    channels = pregel.state_channels(graph)
    if not channels or not isinstance(run.input, dict):
        return rebuilt(run.input, _input_type(graph), "the run's input")
    hints = state_hints(graph)
    first = run.steps[0].input if run.steps else None
    is_on_a_thread = run.thread is not None and isinstance(graph.checkpointer, InMemorySaver)
    known = _state_at_first(graph, run, recording) if is_on_a_thread else {}

    def typed(key: str, value: Json) -> Any:
        return rebuilt(value, hints.get(key, Any), f"the key {key!r}")

    state = {key: typed(key, value) for key, value in known.items() if key in channels}
    given = {key: typed(key, value) for key, value in run.input.items() if key not in state}
    for key, value in given.items():
        if isinstance(first, dict) and _was_one_message(value, first.get(key)):
            given[key] = tuple(value)
    if state:
        saver, checkpoint = graph.checkpointer, empty_checkpoint()
        versions = dict.fromkeys(state, saver.get_next_version(None, None))
        checkpoint["channel_values"], checkpoint["channel_versions"] = state, versions
        place = {"configurable": config["configurable"] | {"checkpoint_ns": ""}}
        saver.put(place, checkpoint, {"source": "update", "step": -1, "parents": {}}, versions)
    return given


def _state_at_first(graph: Any, run: Run, recording: Recording) -> dict[str, Json]:
    """Return the state that a turn began with, as far as its steps show it."""
    if not run.steps or not isinstance(run.steps[0].input, dict):
        return {}
    state = dict(run.steps[0].input)
    builder = getattr(graph, "builder", None)
    node = builder.nodes.get(run.steps[0].agent) if builder else None
    if node is None:
        return state
    if hints_of(node.input_schema).keys() >= hints_of(graph.builder.state_schema).keys():
        return state
    # The first node saw only some keys. A later one shows others, until a step writes them.
    written: set[str] = set()
    for step in run.steps:
        if step.parent is None and isinstance(step.input, dict):
            for key in step.input.keys() - state.keys() - written - run.input.keys():
                state[key] = step.input[key]
            for key in set(step.appends) - state.keys():
                note_missing(recording, f"what earlier turns left in {key!r} is not on record")
            written.update(step.writes or ())
    for key in run.input.keys() - state.keys():
        if pregel.has_reducer(pregel.state_channels(graph).get(key)):
            note_missing(recording, f"what earlier turns left in {key!r} is not on record")
    return state


def _was_one_message(given: Any, seen: Json) -> bool:
    """Whether a recorded list was the pair `(role, text)`. JSON has no tuples."""
    if not (isinstance(given, list) and len(given) == 2 and isinstance(given[0], str)):
        return False
    return isinstance(seen, list) and len(seen) == 1 and is_message(seen[0])


def state_hints(graph: Any) -> dict[str, Any]:
    """Return the type of each key, from all of the graph's schemas."""
    schemas = getattr(getattr(graph, "builder", None), "schemas", ())
    return {key: hint for schema in reversed(schemas) for key, hint in hints_of(schema).items()}


def _input_type(graph: Any) -> Any:
    builder = getattr(graph, "builder", None)
    if builder:
        return builder.input_schema
    bound = next(iter(graph.nodes.values())).bound
    function = getattr(bound, "func", None) or getattr(bound, "afunc", None)
    first = next(iter(inspect.signature(function).parameters), "") if function else ""
    return hints_of(function).get(first, Any)


def _definitions_in(graph: Any, node_specs: NodeSpecs) -> Iterator[StepDefinition]:
    """Yield the definition of each of a graph's nodes and routers."""
    for name in graph.nodes:
        node = node_specs.node(graph, name)
        yield from filter(None, (node.definition, *node.routers.values()))


def _takes(parameter: str, graph: Any, node_specs: NodeSpecs) -> bool:
    """Whether any of the application's nodes or routers has this parameter."""
    for definition in _definitions_in(graph, node_specs):
        if definition.is_plumbing:
            continue
        for function in definition.functions:
            with contextlib.suppress(TypeError, ValueError):  # A builtin has no signature.
                if parameter in inspect.signature(function).parameters:
                    return True
    return False


def _needs_event_loop(graph: Any, node_specs: NodeSpecs) -> bool:
    """Whether any of its nodes, routers, tools or middleware can only be awaited."""
    if any(getattr(node, "timeout", None) for node in graph.nodes.values()):
        return True
    for definition in _definitions_in(graph, node_specs):
        if prebuilt.has_only_async_middleware(definition.runnable):
            return True
        tools = getattr(definition.runnable, "tools_by_name", {}).values()
        for fields in map(vars, (definition.runnable, *tools)):
            if (fields.get("afunc") or fields.get("coroutine")) and not fields.get("func"):
                return True
    return False
