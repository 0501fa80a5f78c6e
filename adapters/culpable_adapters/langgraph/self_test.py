"""Proves on a few small graphs that the installed LangGraph is followed rightly.

Between them the probes depend on each private detail of LangGraph's that we use. They run apart
from the application, and their records are compared with the known ones.
"""

import asyncio
import contextvars
import inspect
import operator
import threading
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import Tool
from langgraph import types
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import CachePolicy, Command, Send, interrupt
from langsmith import tracing_context
from pydantic import BaseModel
from typing_extensions import TypedDict

from culpable import Monitor, Run, Step
from culpable._adapt import Recording, error_text, is_own_work
from culpable._adapt.specs import Spec
from culpable_adapters.langchain.root import data_in
from culpable_adapters.langgraph.discovery import Discovery
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.nodes import NodeSpecs
from culpable_adapters.langgraph.settings import Survey, WatchSettings
from culpable_adapters.langgraph.tracked_call import TrackedCall

_PATIENCE = 60


def first_difference() -> str | None:
    """How the installed LangGraph differs from what the tracker expects, if it does."""
    found: list[str | None] = []

    def test() -> None:
        is_own_work.set(True)  # A span processor is to give these graphs no verdict.
        found.append(asyncio.run(_first_difference()))

    # The caller may be on an event loop, in a run, or in a node whose config a graph would inherit.
    thread = threading.Thread(target=contextvars.Context().run, args=(test,), daemon=True)
    thread.start()
    thread.join(_PATIENCE)
    return found[0] if found else "the self-test did not end"


async def _first_difference() -> str | None:
    for probe in _PROBES:
        try:
            with tracing_context(enabled=False):
                await probe()
        except Exception as error:
            why = str(error) if isinstance(error, _Difference) else error_text(error)
            return f"its self-test of {probe.__name__.replace('_', ' ')} failed ({why})"
    return None


class _Difference(Exception):
    """A probe saw something other than what it should."""


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise _Difference(otherwise)


class _QuietRun:
    """Stands in for a `LiveRun`, so that nothing is judged, logged or stored."""

    def __init__(self, input: Any, earlier: Run | None) -> None:
        self.recording = Recording("self-test", data_in(input))
        self._earlier = earlier

    def resume(self, specs: Mapping[str, Spec], *, required: bool = True) -> Run | None:
        if self._earlier:
            self.recording.resume(self._earlier, specs)
        return self._earlier


class _QuietCall(TrackedCall):
    earlier: Run | None = None

    def _begin_run(self, config: Any, tags: Any, metadata: Any) -> Any:
        live: Any = _QuietRun(self._input, self.earlier)
        self._live = live
        return live

    def run(self, error: BaseException | None = None) -> Run:
        ending = self.finish(error)
        if ending is None:
            raise _Difference("the call went unseen") from error
        error = None if ending.is_paused else ending.error
        run = ending.live.recording.finish(ending.output, error, ending.is_paused)
        for check in run.checks:
            _require(check.method != "recording", check.reason)
        return run


class _Trial:
    """The calls of one graph on one thread, recorded as a watched graph's are."""

    def __init__(self, graph: Any) -> None:
        node_specs = NodeSpecs({})
        self.agents = tuple(Discovery(graph, node_specs).agents)
        for name in graph.nodes:
            node = node_specs.node(graph, name).definition
            _require(not node or node.is_subgraph or node.functions, "a node's code was missed")
        self._graph = graph
        self._settings = WatchSettings(
            kind=type(graph),
            name="self-test",
            monitor=Monitor(judge="", record="", strict=False, enabled=True),
            output=None,
            node_specs=node_specs,
            survey=lambda: Survey({}, self.agents),
        )
        self._paused: Run | None = None
        self.config: dict[str, Any] = {
            "run_name": "culpable self-test",
            "configurable": {"thread_id": "self-test"},
        }

    async def run(self, input: Any, way: str = "invoke") -> Run:
        """The record of one call, also if it raised. `way` is the name of the graph's method."""
        call = _QuietCall(self._graph, self._settings, input, self.config)
        call.earlier = self._paused
        was_waiting = False
        try:
            result = getattr(call.graph, way)(input, self.config)
            if way == "ainvoke":
                await result
            elif way == "stream":
                was_waiting = [call.is_waiting() for _ in result][-1]
            elif way == "astream_events":
                _ = [event async for event in result]
        except Exception as error:
            return call.run(error)
        run = call.run()
        self._paused = run if run.ending == "paused" else None
        _require(way != "stream" or was_waiting == bool(self._paused), "a pause was mistaken")
        return run


def _expect(run: Run, lines: str, output: object = None) -> None:
    """Raise a `_Difference` unless `lines` describe the run. Their order is of no account."""
    _require(run.error is None or "error" in lines, f"it raised {run.error}")
    seen, wanted = sorted(_lines_of(run)), sorted(filter(None, map(str.strip, lines.splitlines())))
    for line in (*seen, *wanted):
        verb = "saw" if line in seen else "missed"
        _require(seen.count(line) == wanted.count(line), f"{verb} {line!r}")
    _require(output is None or run.output == output, f"its output was {run.output!r}")


def _lines_of(run: Run) -> Iterator[str]:
    yield from (_line_of(step, run) for step in run.steps)
    for check in run.checks:
        yield f"{check.category} by {None if check.step is None else run.steps[check.step].agent}"
    if run.error:
        yield "error"


def _line_of(step: Step, run: Run) -> str:
    facts = {
        "in": [] if step.parent is None else [run.steps[step.parent].agent],
        "after": [run.steps[index].agent for index in step.after],
        "writes": set(step.writes or ()) - set(step.appends),
        "appends": step.appends,
        "goto": step.goto,
    }
    words = (f"{name}={','.join(sorted(values))}" for name, values in facts.items() if values)
    return " ".join([step.agent, *words, *[step.ending] * (step.ending != "returned")])


class _State(TypedDict, total=False):
    a: int
    b: int
    parts: Annotated[list[int], operator.add]


class _Form(BaseModel):
    a: int = 0


def _graph(schema: Any = _State, /, **nodes: Any) -> Any:
    """A builder with these nodes, which starts at the first."""
    builder = StateGraph(schema)
    for name, node in nodes.items():
        builder.add_node(name, node)
    return builder.add_edge(START, next(iter(nodes)))


def _with_pause() -> Any:
    def fan(state: Any) -> Any:
        return [Send("sent", {"b": state["a"]}), "sub"]

    builder = _graph(
        first=lambda state: Command(update=[("a", 1)]),
        sent=lambda state: {"parts": [state["b"]]},
        sub=_graph(inner=lambda state: {"b": state["a"] + 1}).compile(),
        ask=lambda state: {"a": interrupt("?")},
        last=lambda state: {"b": state["a"] + state["b"] + state["parts"][0]},
    )
    builder.add_conditional_edges("first", fan, ["sent", "sub"])
    builder.add_edge("sub", "ask").add_edge(["sent", "ask"], "last")
    return builder.compile(checkpointer=InMemorySaver())


async def routing_and_resuming() -> None:
    for begin, resume in (("stream", "invoke"), ("astream_events", "ainvoke")):
        trial = _Trial(_with_pause())
        _require((await trial.run({"a": 0}, begin)).ending == "paused", "it did not pause")
        lines = """
            first writes=a
            fan after=first goto=sent,sub
            sent after=fan appends=parts
            sub after=fan writes=b appends=parts
            inner in=sub writes=b
            ask after=sub paused
            ask after=ask writes=a
            last after=ask,sent writes=b
        """
        run = await trial.run(Command(resume=4), resume)
        _expect(run, lines, {"a": 4, "b": 7, "parts": [1]})
        links = {(run.steps[edge.source].agent, run.steps[edge.target].agent) for edge in run.edges}
        _require(("fan", "sent") in links, "a Send was missed")


async def nested_graphs() -> None:
    apart = _graph(own=lambda state: {"a": 1}).compile()
    leaving = _graph(leave=lambda state: Command(graph=Command.PARENT, goto="call")).compile()

    def call(state: Any, config: RunnableConfig) -> Any:
        missing = pregel.ties_missing_from(config["configurable"])
        _require(not missing, f"a task's config has no {missing}")
        thread = {"configurable": {"thread_id": "apart"}}
        return {"b": apart.invoke({"a": 0}, thread)["a"], "stray": 1}

    lines = """
        sub goto=call
        leave in=sub goto=call
        call after=sub writes=b
        own in=call writes=a
        dropped_key by call
    """
    _expect(await _Trial(_graph(sub=leaving, call=call).compile()).run({"a": 0}), lines)


async def subagents() -> None:
    named = _graph(own=lambda state: {"b": 1}).compile(name="named")
    hand = Tool("hand", lambda text: named.invoke({"a": 0})["b"], "")
    run = await _Trial(_graph(call=lambda state: {"a": hand.invoke("")}).compile()).run({"a": 0})
    _expect(run, "call writes=a \n hand in=call \n named in=hand \n own in=named writes=b")
    _require(run.steps[2].input == {"a": 0}, "a subagent's input was missed")


async def tasks() -> None:
    policy: Any = CachePolicy()

    @task(cache_policy=policy)
    def double(number: int) -> int:
        return number * 2

    @task
    async def halve(number: int) -> int:
        return number // 2

    @entrypoint(cache=InMemoryCache())
    def plain(number: int) -> int:
        return double(number).result()

    @entrypoint()
    async def awaited(number: int) -> int:
        return await halve(number)

    trial = _Trial(plain)
    _require("double" in trial.agents, "a task was not found")
    for _ in ("runs", "is cached"):
        run = await trial.run(1)
        _expect(run, "plain \n double in=plain", 2)
        _require(run.steps[1].output == 2, "a task's result was missed")
    _expect(await _Trial(awaited).run(2, "ainvoke"), "awaited \n halve in=awaited", 1)


async def caching() -> None:
    calls: list[int] = []

    def once(state: Any) -> Any:
        calls.append(1)
        return [1]

    builder: Any = StateGraph(Annotated[list[int], operator.add])  # type: ignore[arg-type]
    builder.add_node(once, cache_policy=CachePolicy()).add_edge(START, "once")
    graph = builder.compile(cache=InMemoryCache())
    _require(not pregel.state_channels(graph), "a state of one value was taken for keys")
    trial = _Trial(graph)
    for _ in ("runs", "is cached"):
        run = await trial.run([0])
        _expect(run, "once", [0, 1])
        _require(run.steps[0].output == [1], "a node's update was missed")
    pregel.disable_cache(trial.config)
    await trial.run([0])
    _require(len(calls) == 2, "the cache could not be switched off")


async def refused_writes() -> None:
    both = _graph(one=lambda state: {"a": 1}, two=lambda state: {"a": 2}).add_edge(START, "two")
    lines = "one writes=a \n two writes=a \n write_conflict by one \n write_conflict by two"
    _expect(await _Trial(both.compile()).run({"a": 0}), f"{lines} \n error")

    form = _graph(_Form, one=lambda state: {"a": "?"}, two=lambda state: None)
    run = await _Trial(form.add_edge("one", "two").compile()).run({"a": 0})
    _expect(run, "one writes=a \n invalid_state by one \n error")

    run = await _Trial(_graph(one=lambda state: 1).compile()).run({"a": 0})
    _expect(run, "one raised \n error")


async def newer_features() -> None:
    overwrite = getattr(types, "Overwrite", None)
    if overwrite:
        graph = _graph(one=lambda state: {"parts": overwrite([1])}).compile()
        _expect(await _Trial(graph).run({"a": 0}), "one writes=parts")
    if "error_handler" in inspect.signature(StateGraph.add_node).parameters:
        builder: Any = StateGraph(_State)
        builder.add_node("one", lambda state: 1 // 0, error_handler=lambda state: {"a": 1})
        trial = _Trial(builder.add_edge(START, "one").compile())
        for way in ("invoke", "ainvoke"):
            steps = (await trial.run({"a": 0}, way)).steps
            _require([step.after for step in steps] == [(), (0,)], "an error handler was missed")


_PROBES = (
    routing_and_resuming,
    nested_graphs,
    subagents,
    tasks,
    caching,
    refused_writes,
    newer_features,
)
