"""A paused run outlasts a refused resume, and ends after an accepted one."""

import inspect

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel, ValidationError
from tests.adapters.langgraph.features import BAD, TICKET, State, chain, reply
from tests.adapters.langgraph.test_features import THREAD, is_current

from culpable import agent, verdict_of
from culpable_adapters.langchain import CallbackHandler
from culpable_adapters.langgraph import watch

CHECKED = {"quote": agent(checks=[is_current])}
YES = Command(resume="yes")


class Approval(BaseModel):
    amount: int


def quote(state):
    return {"window": BAD}


def approve(state):
    return {"notes": [interrupt("send it?")]}


@pytest.fixture(params=["watch", "fallback", "handler"])
def recorded(request):
    """Compiles a graph, and gives a function from its input to its verdict."""

    def compiled(builder, **options):
        graph = builder.compile(checkpointer=InMemorySaver(), **options)
        if request.param == "fallback":
            request.getfixturevalue("fallback")
        if request.param != "handler":
            app = watch(graph, agents=CHECKED)
            return lambda given: app.invoke(given, THREAD).verdict
        handler = CallbackHandler(agents=CHECKED)

        def call(given):
            graph.invoke(given, THREAD | {"callbacks": [handler]})
            return handler.verdict

        return call

    return compiled


def assert_ends_whole(first, last):
    assert (first.status, last.status, last.cause.agent) == ("paused", "attributed", "quote")
    assert last.run.id == first.run.id
    assert all("cannot watch" in gap.reason for gap in last.gaps)


def test_each_interrupt_pauses_and_the_last_resume_ends_the_run(recorded):
    call = recorded(chain(quote=quote, approve=approve, again=approve, reply=reply))
    first = call(TICKET)
    assert call(YES).status == "paused"
    last = call(YES)
    assert_ends_whole(first, last)
    assert [step.after for step in last.run.steps] == [(), (0,), (1,), (2,), (3,), (4,)]


def test_a_breakpoint_pauses_and_none_resumes(recorded):
    call = recorded(chain(quote=quote, reply=reply), interrupt_before=["reply"])
    assert_ends_whole(call(TICKET), call(None))


def ask_amount():
    return interrupt("how much?", response_schema=Approval).amount


@tool
def amount() -> int:
    """Asks a person."""
    return ask_amount()


def in_a_node(state):
    return {"stats": ask_amount()}


@pytest.mark.skipif(
    "response_schema" not in inspect.signature(interrupt).parameters,
    reason="this LangGraph takes any resume value",
)
@pytest.mark.parametrize(
    "asking",
    [
        in_a_node,
        chain(inner=in_a_node).compile(),
        lambda state: {"stats": amount.invoke({})},
        lambda state: {"stats": agent(ask_amount)()},
    ],
    ids=["node", "subgraph", "tool", "decorated function"],
)
def test_a_value_that_its_schema_refuses_leaves_the_run_paused(recorded, asking):
    call = recorded(chain(quote=quote, ask=asking, reply=reply))
    first = call(TICKET)
    with pytest.raises(ValidationError) as refusal:
        call(Command(resume={"amount": "ten"}))
    assert verdict_of(refusal.value).status == "paused"
    last = call(Command(resume={"amount": 10}))
    assert_ends_whole(first, last)
    assert not any(step.error for step in last.run.steps)


def test_a_resume_that_does_not_say_which_interrupt_leaves_the_run_paused(recorded):
    asked = {}

    def asking(state):
        try:
            return approve(state)
        except Exception as pause:
            asked[pause.args[0][0].id] = "yes"
            raise

    builder = StateGraph(State).add_node(quote).add_edge(START, "quote")
    for name in ("legal", "finance"):
        builder.add_node(name, asking).add_edge("quote", name)
    call = recorded(builder)
    first = call(TICKET)
    with pytest.raises(RuntimeError, match="multiple pending") as refusal:
        call(YES)
    assert verdict_of(refusal.value).status == "paused"
    assert_ends_whole(first, call(Command(resume=asked)))
