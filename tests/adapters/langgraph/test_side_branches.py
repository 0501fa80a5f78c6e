"""A node that passes the state on may have read any key. That shows nothing of a side branch."""

from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph

from culpable import agent, verdict_of
from culpable_adapters.langgraph import watch

FAILS = agent(checks=[lambda step: False])


class State(TypedDict, total=False):
    words: int
    item: str
    price: int
    reply: str


def passing_the_state_to(helper):
    return lambda state: helper(state)


def verdict_with(price, agents):
    graph = StateGraph(State)
    graph.add_node("analytics", lambda state: {"words": -1})
    graph.add_node("parse", lambda state: {"item": "lamp"})
    graph.add_node("price", price)
    graph.add_node("write", passing_the_state_to(lambda state: {"reply": "It costs 9."}))
    graph.add_edge(START, "analytics").add_edge(START, "parse")
    graph.add_edge("parse", "price").add_edge("price", "write")
    try:
        return watch(graph.compile(), output="reply", agents=agents).invoke({}).verdict
    except ZeroDivisionError as error:
        return verdict_of(error)


@pytest.mark.parametrize("helper", [lambda state: {"price": 9}, lambda state: 1 / 0])
def test_a_failure_in_a_side_branch_comes_after_one_on_the_way_to_the_result(helper):
    verdict = verdict_with(passing_the_state_to(helper), {"analytics": FAILS, "price": FAILS})
    assert [each.agent for each in (verdict.cause, *verdict.secondary)] == ["price", "analytics"]


def test_a_side_branch_whose_key_was_seen_to_be_read_comes_first():
    verdict = verdict_with(
        lambda state: {"price": state["words"]}, {"analytics": FAILS, "price": FAILS}
    )
    assert verdict.cause.agent == "analytics"


def test_a_side_branch_that_may_have_been_read_is_not_cleared():
    price = passing_the_state_to(lambda state: {"price": 9})
    assert verdict_with(price, {"analytics": FAILS}).cause.agent == "analytics"


@pytest.mark.parametrize(
    ("quote", "cause"),
    [
        (passing_the_state_to(lambda state: {"price": 9}), "quote"),
        (lambda state: {"price": state["words"]}, "analytics"),
    ],
)
def test_a_subgraph_reads_a_side_branch_only_if_one_of_its_nodes_is_seen_to(quote, cause):
    price = StateGraph(State).add_node("quote", quote).add_edge(START, "quote").compile()
    assert verdict_with(price, {"analytics": FAILS, "quote": FAILS}).cause.agent == cause
