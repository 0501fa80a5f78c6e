"""Small graphs that between them depend on each private detail of LangGraph's that we use."""

import inspect
import operator
from typing import Annotated, Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import Tool
from langgraph import types
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import CachePolicy, Command, Send, interrupt
from pydantic import BaseModel
from typing_extensions import TypedDict

from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.self_test.trial import Trial, expect, require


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
        trial = Trial(_with_pause())
        require((await trial.run({"a": 0}, begin)).ending == "paused", "it did not pause")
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
        expect(run, lines, {"a": 4, "b": 7, "parts": [1]})
        links = {(run.steps[edge.source].agent, run.steps[edge.target].agent) for edge in run.edges}
        require(("fan", "sent") in links, "a Send was missed")


async def nested_graphs() -> None:
    apart = _graph(own=lambda state: {"a": 1}).compile()
    leaving = _graph(leave=lambda state: Command(graph=Command.PARENT, goto="call")).compile()

    def call(state: Any, config: RunnableConfig) -> Any:
        missing = pregel.ties_missing_from(config["configurable"])
        require(not missing, f"a task's config has no {missing}")
        thread = {"configurable": {"thread_id": "apart"}}
        return {"b": apart.invoke({"a": 0}, thread)["a"], "stray": 1}

    lines = """
        sub goto=call
        leave in=sub goto=call
        call after=sub writes=b
        own in=call writes=a
        dropped_key by call
    """
    expect(await Trial(_graph(sub=leaving, call=call).compile()).run({"a": 0}), lines)


async def subagents() -> None:
    named = _graph(own=lambda state: {"b": 1}).compile(name="named")
    hand = Tool("hand", lambda text: named.invoke({"a": 0})["b"], "")
    run = await Trial(_graph(call=lambda state: {"a": hand.invoke("")}).compile()).run({"a": 0})
    expect(run, "call writes=a \n hand in=call \n named in=hand \n own in=named writes=b")
    require(run.steps[2].input == {"a": 0}, "a subagent's input was missed")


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

    trial = Trial(plain)
    require("double" in trial.agents, "a task was not found")
    for _ in ("runs", "is cached"):
        run = await trial.run(1)
        expect(run, "plain \n double in=plain", 2)
        require(run.steps[1].output == 2, "a task's result was missed")
    expect(await Trial(awaited).run(2, "ainvoke"), "awaited \n halve in=awaited", 1)


async def caching() -> None:
    calls: list[int] = []

    def once(state: Any) -> Any:
        calls.append(1)
        return [1]

    builder: Any = StateGraph(Annotated[list[int], operator.add])  # type: ignore[arg-type]
    builder.add_node(once, cache_policy=CachePolicy()).add_edge(START, "once")
    graph = builder.compile(cache=InMemoryCache())
    require(not pregel.state_channels(graph), "a state of one value was taken for keys")
    trial = Trial(graph)
    for _ in ("runs", "is cached"):
        run = await trial.run([0])
        expect(run, "once", [0, 1])
        require(run.steps[0].output == [1], "a node's update was missed")
    pregel.disable_cache(trial.config)
    await trial.run([0])
    require(len(calls) == 2, "the cache could not be switched off")


async def refused_writes() -> None:
    both = _graph(one=lambda state: {"a": 1}, two=lambda state: {"a": 2}).add_edge(START, "two")
    lines = "one writes=a \n two writes=a \n write_conflict by one \n write_conflict by two"
    expect(await Trial(both.compile()).run({"a": 0}), f"{lines} \n error")

    form = _graph(_Form, one=lambda state: {"a": "?"}, two=lambda state: None)
    run = await Trial(form.add_edge("one", "two").compile()).run({"a": 0})
    expect(run, "one writes=a \n invalid_state by one \n error")

    run = await Trial(_graph(one=lambda state: 1).compile()).run({"a": 0})
    expect(run, "one raised \n error")


async def newer_features() -> None:
    if overwrite := getattr(types, "Overwrite", None):
        graph = _graph(one=lambda state: {"parts": overwrite([1])}).compile()
        expect(await Trial(graph).run({"a": 0}), "one writes=parts")
    if "error_handler" in inspect.signature(StateGraph.add_node).parameters:
        builder: Any = StateGraph(_State)
        builder.add_node("one", lambda state: 1 // 0, error_handler=lambda state: {"a": 1})
        trial = Trial(builder.add_edge(START, "one").compile())
        for way in ("invoke", "ainvoke"):
            steps = (await trial.run({"a": 0}, way)).steps
            require([step.after for step in steps] == [(), (0,)], "an error handler was missed")


PROBES = (
    routing_and_resuming,
    nested_graphs,
    subagents,
    tasks,
    caching,
    refused_writes,
    newer_features,
)
