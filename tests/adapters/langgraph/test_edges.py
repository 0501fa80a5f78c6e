"""Edges follow the keys that were read and written, and only a proven absence clears a step."""

import copy
import functools
import json
import pickle
from typing import Annotated

import pytest
import yaml
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, tools_condition
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel
from pydantic_core import to_json
from tests.adapters.langgraph import features
from tests.adapters.langgraph.features import TICKET, Form, Record, State, chain, reply

from culpable import agent, verdict_of
from culpable_adapters.langgraph import watch

FAILS = agent(checks=[lambda step: False])


def edges_of(run):
    return {(run.steps[e.source].agent, run.steps[e.target].agent, *e.fields) for e in run.edges}


def count_is_heard_by(last, schema=State):
    nodes = {"count": lambda s: {"stats": 7}, "quote": lambda s: {"window": "30"}, "reply": last}
    app = watch(chain(schema=schema, **nodes).compile(), output="reply", agents={"count": FAILS})
    state = app.invoke(TICKET)
    assert ("quote", "reply", "window") in edges_of(state.run)
    return state.verdict.cause is not None


class Stats(BaseModel):
    stats: int


def window_in(state, key="window"):
    return state[key]


def stats_in(_, state):
    return Stats.model_validate(state).stats


def through_a_variable(state):
    alias = state
    return {"reply": state["window"] + str(to_json(alias))}


def through_a_table(state):
    table = {}
    table["it"] = state
    return {"reply": state["window"] + str(to_json(table))}


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **options):
        return function(*args, **options)

    return wrapper


class Writer:
    def delegate(self, state):
        return self.write(state, "Well, ")

    def __call__(self, state):
        return {"reply": state["window"]}

    def write(self, state, tone):
        state["ticket"] += "!"
        state["stats"] = 0
        return {"reply": tone + "".join(state[key] for key in ["window"])}


@pytest.mark.parametrize(
    "last",
    [
        reply,
        lambda s: {"reply": s.get("window") if "ticket" in s else s["stats"]},
        lambda s: {"reply": s["win" + "dow".lower()] if isinstance(s, dict) and s else ""},
        lambda s: {"reply": s["window" if s["ticket"] else "stats"]},
        Writer(),
        logged(reply),
        functools.partial(Writer().write, tone="Well, "),
        RunnableLambda(reply),
        agent(reply),
        chain(inner=reply).compile(),
    ],
)
def test_a_key_that_nobody_asks_for_is_unheard(last):
    assert not count_is_heard_by(last)


@pytest.mark.parametrize(
    "last",
    [
        lambda s: {"reply": s["window"] + str(s["stats"])},
        lambda s: {"reply": s["window"] + "{stats}".format(**s)},
        lambda s: {"reply": s["window"] + f"{s}"},
        lambda s: {"reply": s["window"] + json.dumps(s)},
        lambda s: {"reply": s["window"] + yaml.safe_dump(s)},
        lambda s: {"reply": s["window"] + str(to_json(s))},
        lambda s: {"reply": s["window"] + str(Stats.model_validate(s))},
        lambda s: {"reply": s["window"] + str(stats_in(None, s))},
        lambda s: {"reply": s["window"] + str(dict.get(s, "stats"))},
        lambda s: {"reply": s["window"] + str(s.copy()["stats"])},
        lambda s: {"reply": s["window"] + str(list(s.values()))},
        lambda s: {"reply": s["window"] + str([to_json(s) for _ in "x"])},
        lambda s: {"reply": s["window"] + str(pickle.dumps(copy.deepcopy(s)))},
        lambda s: {**s, "reply": "x"},
        through_a_variable,
        through_a_table,
        lambda s: {"reply": window_in(s) + window_in(s, "ticket")},
        Writer().delegate,
        lambda s: features.reply(s),
        lambda s: {"reply": s["window"] + str(dict(s))},
        logged(lambda s: {"reply": s["window"] + str(to_json(s))}),
    ],
)
def test_a_state_that_is_used_whole_or_passed_on_counts_as_read_whole(last):
    assert count_is_heard_by(last)


@pytest.mark.parametrize("schema", [Record, Form])
def test_the_fields_of_a_state_object_are_followed_too(schema):
    assert not count_is_heard_by(lambda s: {"reply": "".join(s.window for _ in "x")}, schema)
    assert count_is_heard_by(lambda s: {"reply": s.window * s.stats}, schema)
    assert count_is_heard_by(lambda s: {"reply": repr(s)}, schema)


def test_a_property_may_read_any_field():
    class Summed(Form):
        @property
        def summary(self):
            return f"{self.window} {self.stats}"

    assert count_is_heard_by(lambda state: {"reply": state.summary}, Summed)


@pytest.mark.parametrize("is_given_the_state", [False, True])
def test_a_tool_node_reads_its_messages_unless_a_tool_is_given_the_state(is_given_the_state):
    class Chat(MessagesState):
        stats: int

    @tool("quote")
    def nosy(topic: str, state: Annotated[dict, InjectedState]) -> str:
        """Look up the policy."""
        return str(state["stats"])

    model = features.using("quote", topic="refund")
    graph = chain(
        schema=Chat,
        count=lambda state: {"stats": 7},
        model=lambda state: {"messages": [model.invoke(state["messages"])]},
    )
    graph.add_node("tools", ToolNode([nosy if is_given_the_state else features.quoting_tool("30")]))
    graph.add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    app = watch(graph.compile(), output="messages", agents={"count": FAILS})
    assert (app.invoke(features.question()).verdict.cause is not None) == is_given_the_state


def test_without_output_nobody_is_cleared_for_going_unread():
    graph = chain(count=lambda s: {"stats": 7}, reply=lambda s: {"reply": "hello"}).compile()
    assert watch(graph, agents={"count": FAILS}).invoke(TICKET).verdict.cause.agent == "count"


def mutate_and_return(state):
    state["stats"] = 1
    return state


@pytest.mark.parametrize("middle", [mutate_and_return, lambda state: {**state, "stats": 1}])
def test_a_node_that_returns_the_whole_state_writes_only_what_it_changed(middle):
    app = watch(chain(quote=lambda s: {"window": "30"}, middle=middle, reply=reply).compile())
    state = app.invoke(TICKET)
    assert state["stats"] == 1
    assert {edge for edge in edges_of(state.run) if edge[1] == "reply"} == {
        ("quote", "reply", "window")
    }
    assert "stats" not in state.run.steps[1].input


def test_a_step_that_changes_the_state_in_place_is_heard():
    def spoil(state):
        state["ticket"].append("90 days")
        return {"stats": 1}

    graph = chain(spoil=spoil, reply=lambda state: {"reply": state["ticket"][-1]}).compile()
    state = watch(graph, output="reply", agents={"spoil": FAILS}).invoke({"ticket": ["refund?"]})
    assert state.verdict.cause.agent == "spoil"
    assert state.run.input == {"ticket": ["refund?"]}


def test_a_step_that_left_out_what_a_later_one_looked_for_is_heard():
    graph = chain(quote=lambda s: {}, reply=lambda s: {"reply": s.get("window", "no idea")})
    app = watch(graph.compile(), output="reply", agents={"quote": FAILS})
    assert app.invoke(TICKET).verdict.cause.agent == "quote"


@pytest.mark.parametrize("idle", [lambda s: {"window": s["window"]}, lambda s: s, lambda s: {**s}])
def test_a_step_that_passed_on_what_it_should_have_changed_is_heard(idle):
    graph = chain(quote=lambda s: {"window": "90"}, mend=idle, reply=reply).compile()
    app = watch(graph, output="reply", agents={"mend": FAILS})
    assert app.invoke(TICKET).verdict.cause.agent == "mend"


def test_a_step_that_left_out_the_result_is_heard():
    app = watch(
        chain(reply=lambda s: {"stats": 1}).compile(), output="reply", agents={"reply": FAILS}
    )
    assert app.invoke(TICKET).verdict.cause.agent == "reply"


def test_a_step_that_uses_the_store_is_heard():
    def remember(state, *, store):
        store.put(("policy",), "window", {"days": 90})
        return {"stats": 1}

    graph = chain(remember=remember, reply=lambda s: {"reply": "x"}).compile(store=InMemoryStore())
    app = watch(graph, output="reply", agents={"remember": FAILS})
    assert app.invoke(TICKET).verdict.cause.agent == "remember"


def test_a_field_that_a_router_read_is_heard():
    graph = chain(count=lambda s: {"stats": 7}, reply=lambda s: {"reply": "x"})
    graph.add_conditional_edges("reply", lambda state: END if state["stats"] else "reply")
    state = watch(graph.compile(), output="reply", agents={"count": FAILS}).invoke(TICKET)
    router = state.run.steps[-1]
    assert (router.agent, router.kind, router.goto) == ("route_from_reply", "router", (END,))
    assert state.verdict.cause.agent == "count"


def test_an_unread_step_of_a_subgraph_is_a_bystander():
    inner = chain(count=lambda s: {"stats": 7}, quote=lambda s: {"window": "90"}).compile()
    agents = {"count": FAILS, "quote": FAILS}
    state = watch(chain(desk=inner, reply=reply).compile(), output="reply", agents=agents).invoke(
        TICKET
    )
    assert (state.verdict.cause.agent, state.verdict.bystanders[0].agent) == ("quote", "count")


def test_an_unread_step_is_a_bystander_when_the_run_dies_before_its_result():
    graph = chain(count=lambda state: {"stats": 7}, reply=lambda state: 1 / 0).compile()
    with pytest.raises(ZeroDivisionError) as raised:
        watch(graph, output="reply", agents={"count": FAILS}).invoke(TICKET)
    assert verdict_of(raised.value).cause.agent == "reply"


def test_parallel_branches_have_no_edge_and_no_order_between_them():
    graph = StateGraph(State).add_node("a", lambda state: {"window": str(state.get("stats"))})
    graph.add_node("b", lambda state: {"stats": 1}).add_edge(START, "a").add_edge(START, "b")
    run = watch(graph.compile()).invoke(TICKET, {"max_concurrency": 1}).run
    assert (run.edges, [step.after for step in run.steps]) == ((), [(), ()])


def test_a_long_loop_has_few_edges_a_step_and_its_first_append_is_still_heard():
    graph = chain(first=lambda s: {"notes": ["x"]}, note=lambda s: {"notes": ["y"]})
    graph.add_conditional_edges("note", lambda s: "note" if len(s["notes"]) < 150 else END)
    app = watch(graph.compile(), output="notes", agents={"first": FAILS})
    state = app.invoke(TICKET, {"recursion_limit": 200})
    assert len(state.run.edges) < 15 * len(state.run.steps)
    assert state.verdict.cause.agent == "first"


@pytest.mark.parametrize(
    "write", [{"__overwrite__": ["new"]}, {"type": "__overwrite__", "value": ["new"]}]
)
def test_an_overwrite_that_came_through_json_replaces_the_earlier_writer(write):
    nodes = {"first": lambda s: {"notes": ["old"]}, "reset": lambda s: {"notes": write}}
    graph = chain(**nodes, reply=lambda s: {"reply": s["notes"][0]}).compile()
    try:
        graph.invoke(TICKET)
    except TypeError:
        pytest.skip("this release of LangGraph takes no overwrite in this form")
    assert edges_of(watch(graph).invoke(TICKET).run) == {("reset", "reply", "notes")}
