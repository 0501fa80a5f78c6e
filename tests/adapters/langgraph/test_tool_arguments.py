"""A call that a tool cannot take is the fault of whoever wrote it."""

import asyncio
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import MessagesState
from langgraph.prebuilt import InjectedState, ToolNode
from pydantic import BaseModel, ValidationError
from tests.adapters.langchain.scripted import says
from tests.adapters.langgraph.features import chain, question

from culpable import Monitor, agent, verdict_of
from culpable_adapters.langchain import CallbackHandler
from culpable_adapters.langgraph import watch

BAD, GOOD = [("refund", {"order": "last", "days": "3"})], [("refund", {"order": 7})]


def refund_tool(**options):
    @tool
    def refund(order: int, days: int = 0) -> str:
        """Refund an order."""
        return "done"

    return refund.model_copy(update=options)


def blame(cause):
    return cause.kind, cause.agent, cause.consumer, [each.path for each in cause.problems]


@pytest.mark.parametrize("is_async", [False, True])
def test_bad_arguments_are_a_handoff_from_the_node_whose_model_wrote_them(is_async):
    app = watch(create_agent(says(BAD, "Sorry."), [refund_tool()]), output="messages")
    verdict = (asyncio.run(app.ainvoke(question())) if is_async else app.invoke(question())).verdict
    assert blame(verdict.cause) == ("handoff", "model", "refund", ["order"])
    assert verdict.cause.reason == "order is 'last', expected a valid integer"
    assert verdict.run.steps[verdict.cause.step].kind == "agent"
    assert verdict.secondary == ()
    again = Monitor().diagnose(verdict.run, agents={"refund": agent(checks=[bool])})
    assert again.cause == verdict.cause


@pytest.mark.parametrize("is_async", [False, True])
def test_a_tool_that_turns_the_refusal_into_text_is_not_blamed_either(is_async):
    refund = refund_tool(handle_validation_error=True)
    app = watch(create_agent(says([("refund", {})], "Sorry."), [refund]))
    verdict = (asyncio.run(app.ainvoke(question())) if is_async else app.invoke(question())).verdict
    assert blame(verdict.cause) == ("handoff", "model", "refund", ["order"])
    assert verdict.secondary == ()


def test_a_later_call_of_the_tool_recovers_bad_arguments():
    app = watch(create_agent(says(BAD, GOOD, "Done."), [refund_tool()]), output="messages")
    verdict = app.invoke(question()).verdict
    assert verdict.cause is None
    assert [blame(each) for each in verdict.bystanders] == [
        ("handoff", "model", "refund", ["order"])
    ]


def test_a_good_call_beside_the_bad_one_recovers_nothing():
    app = watch(create_agent(says(BAD + GOOD, "Done."), [refund_tool()]), output="messages")
    assert app.invoke(question()).verdict.cause.consumer == "refund"


def asking(arguments):
    call = {"name": "refund", "args": arguments, "id": "c1"}
    return lambda _: {"messages": [AIMessage("", tool_calls=[call])]}


def test_the_writer_is_found_when_a_node_passes_on_only_the_arguments_and_dies():
    def tools(state):
        refund_tool().invoke(state["messages"][-1].tool_calls[0]["args"])

    graph = chain(schema=MessagesState, plan=asking({"order": "x"}), log=lambda _: {}, tools=tools)
    with pytest.raises(ValidationError) as raised:
        watch(graph.compile()).invoke(question())
    verdict = verdict_of(raised.value)
    assert blame(verdict.cause) == ("handoff", "plan", "refund", ["order"])
    assert verdict.secondary == ()


def test_a_node_that_makes_up_the_arguments_itself_answers_for_them():
    graph = chain(schema=MessagesState, pay=lambda _: refund_tool().invoke({"order": "x1"}))
    with pytest.raises(ValidationError) as raised:
        watch(graph.compile()).invoke(question())
    assert blame(verdict_of(raised.value).cause) == ("handoff", "pay", "refund", ["order"])


class Receipt(BaseModel):
    amount: int


def refund_that_fails_within(order: int) -> str:
    """Refund an order."""
    return str(Receipt(amount="all"))


def refund_that_wants_another_state(order: int, state: Annotated[Receipt, InjectedState]) -> str:
    """Refund an order."""
    return "done"


@pytest.mark.parametrize("function", [refund_that_fails_within, refund_that_wants_another_state])
@pytest.mark.parametrize("as_text", [False, True])
def test_a_validation_error_that_the_caller_had_no_part_in_stays_the_tools(function, as_text):
    refund = tool("refund")(function).model_copy(update={"handle_validation_error": as_text})
    tools = ToolNode([refund], handle_tool_errors=True)
    graph = chain(schema=MessagesState, plan=asking({"order": 7}), tools=tools)
    cause = watch(graph.compile()).invoke(question()).verdict.cause
    assert (cause.kind, cause.agent) == ("step", "refund")


def test_the_callback_handler_names_the_same_handoff():
    handler = CallbackHandler()
    create_agent(says(BAD, "Sorry."), [refund_tool()]).invoke(question(), {"callbacks": [handler]})
    assert blame(handler.verdict.cause) == ("handoff", "model", "refund", ["order"])


def test_a_tool_that_does_not_exist_is_laid_on_the_worker_whose_model_asked_for_it():
    worker = create_agent(says([("refnud", {})], "Sorry."), [refund_tool()])
    verdict = (
        watch(chain(schema=MessagesState, billing=worker).compile()).invoke(question()).verdict
    )
    kind, producer, _, fields = blame(verdict.cause)
    assert (kind, producer, fields) == ("handoff", "billing", ["name"])
    assert verdict.run.steps[verdict.cause.step].agent == "model"
