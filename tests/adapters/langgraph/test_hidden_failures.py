"""What LangGraph keeps quiet about, or reports far from its cause, is found with no rubric."""

import asyncio
import inspect
import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError, InvalidUpdateError, ParentCommand
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, tools_condition
from langgraph.types import Command, Send
from pydantic import BaseModel, ValidationError
from tests.adapters.langgraph.features import (
    TICKET,
    Form,
    Model,
    State,
    chain,
    handing_agent,
    question,
    using,
)

from culpable import verdict_of
from culpable_adapters.langgraph import watch


def cause_of(graph, given=TICKET, **options):
    cause = watch(graph.compile(), **options).invoke(given).verdict.cause
    return cause and (cause.agent, cause.category)


def verdict_on_raising(kind, graph, given=TICKET, config=None, **options):
    with pytest.raises(kind) as bare:
        graph.compile().invoke(given, config)
    with pytest.raises(kind) as raised:
        watch(graph.compile(), **options).invoke(given, config)
    assert str(raised.value) == str(bare.value)
    return verdict_of(raised.value)


def accused(verdict):
    return [(each.agent, each.category) for each in (verdict.cause, *verdict.secondary)]


class Misspelt(BaseModel):
    windw: str


@pytest.mark.parametrize(
    "update",
    [
        {"windw": "30"},
        Command(update={"windw": "30"}),
        Command(update=[("windw", "30")]),
        [Command(update={"windw": "30"}), Command(update={"stats": 1})],
        Misspelt(windw="30"),
    ],
    ids=repr,
)
def test_a_dropped_key_is_laid_at_its_writer_though_nothing_read_it(update):
    graph = chain(quote=lambda state: update, reply=lambda state: {"reply": "sorry"})
    cause = watch(graph.compile(), output="reply").invoke(TICKET).verdict.cause
    assert (cause.agent, cause.category) == ("quote", "dropped_key")
    assert "'windw'" in cause.reason
    assert "Did you mean 'window'?" in cause.reason


def test_a_subgraphs_private_keys_are_not_dropped_keys():
    class Private(State):
        scratch: str

    inner = chain(schema=Private, think=lambda state: {"scratch": "x", "window": "30"}).compile()
    assert cause_of(chain(desk=inner, again=lambda state: inner.invoke(state))) is None


def test_a_key_that_only_the_nodes_router_reads_is_not_dropped():
    graph = chain(triage=lambda state: {"urgent": True})
    graph.add_conditional_edges("triage", lambda state: END if state["urgent"] else "triage")
    assert cause_of(graph) is None


def test_a_sent_argument_that_is_returned_with_the_update_is_not_dropped():
    graph = StateGraph(State).add_node("work", lambda item: {**item, "notes": [item["page"]]})
    assert cause_of(graph.add_conditional_edges(START, lambda _: Send("work", {"page": 1}))) is None


@pytest.mark.parametrize("goto", ["biling", ["billing", "biling"], Send("biling", {})], ids=repr)
def test_a_goto_to_nowhere_is_the_cause(goto):
    graph = chain(triage=lambda state: Command(goto=goto)).add_node("billing", lambda state: {})
    cause = watch(graph.compile(), output="reply").invoke(TICKET).verdict.cause
    assert (cause.agent, cause.category) == ("triage", "goto_nowhere")
    assert "Did you mean 'billing'?" in cause.reason


def route(state):
    return "biling"


def test_a_router_that_names_no_node_is_the_cause():
    graph = chain(triage=lambda state: {}).add_conditional_edges("triage", route)
    assert cause_of(graph) == ("route", "goto_nowhere")


def test_a_label_that_the_edge_has_no_route_for_names_the_routes():
    graph = chain(triage=lambda state: {}).add_conditional_edges("triage", route, {"billing": END})
    verdict = verdict_on_raising(KeyError, graph)
    assert accused(verdict) == [("route", "goto_nowhere")]
    assert "'biling'" in verdict.cause.reason
    assert "'billing'" in verdict.cause.reason


@pytest.mark.parametrize(
    ("options", "category"),
    [({"goto": "biling"}, "goto_nowhere"), ({"update": {"windw": 1}}, "dropped_key")],
)
def test_a_bad_handoff_to_the_parent_is_laid_at_the_inner_node(options, category):
    inner = chain(hand_off=lambda state: Command(graph=Command.PARENT, **options))
    verdict = watch(chain(desk=inner.compile()).compile()).invoke(TICKET).verdict
    assert accused(verdict) == [("hand_off", category)]


def test_a_handoff_to_a_parent_that_does_not_exist_is_the_cause():
    graph = chain(hand_off=lambda state: Command(graph=Command.PARENT, goto="billing"))
    with pytest.raises(ParentCommand) as raised:
        watch(graph.compile()).invoke(TICKET)
    assert accused(verdict_of(raised.value)) == [("hand_off", "goto_nowhere")]


def swarm(to, answers):
    @tool
    def transfer(
        state: Annotated[dict, InjectedState], tool_call_id: Annotated[str, InjectedToolCallId]
    ) -> Command:
        """Hand over."""
        done = [ToolMessage("ok", name="transfer", tool_call_id=tool_call_id)]
        history = state["messages"] + done * answers
        return Command(graph=Command.PARENT, goto=to, update={"messages": history})

    graph = chain(schema=MessagesState, greeter=handing_agent(using("transfer"), [transfer]))
    return graph.add_node("billing", create_agent(Model(reply=lambda _: "Refunded."), []))


def test_a_handoff_tool_that_names_no_agent_is_the_cause():
    assert cause_of(swarm("biling", answers=True), question()) == ("transfer", "goto_nowhere")


def test_a_handoff_tool_that_leaves_its_call_unanswered_is_the_cause():
    verdict = watch(swarm("billing", answers=False).compile()).invoke(question()).verdict
    assert accused(verdict) == [("transfer", "unanswered_tool_call")]
    assert (verdict.cause.kind, verdict.cause.consumer) == ("handoff", "billing")
    assert cause_of(swarm("billing", answers=True), question()) is None


def asking(state):
    return {"messages": [AIMessage("", tool_calls=[{"name": "look_up", "args": {}, "id": "c1"}])]}


def test_a_provider_that_refuses_an_unanswered_call_is_only_secondary():
    def billing(state):
        raise ValueError("400: 'tool_calls' must be followed by tool messages")

    graph = chain(schema=MessagesState, triage=asking, billing=billing)
    verdict = verdict_on_raising(ValueError, graph, question())
    assert accused(verdict) == [("triage", "unanswered_tool_call"), ("billing", "ValueError")]


def test_a_call_that_is_left_for_the_client_to_answer_is_no_failure():
    assert cause_of(chain(schema=MessagesState, ask=asking, log=lambda _: {}), question()) is None


def tool_loop(results, reply):
    @tool
    def look_up() -> str:
        """Find the policy."""
        if isinstance(result := results.pop(0), Exception):
            raise result
        return result

    model = Model(reply=reply)
    graph = chain(schema=MessagesState, model=lambda s: {"messages": [model.invoke(s["messages"])]})
    graph.add_node("tools", ToolNode([look_up], handle_tool_errors=True))
    return graph.add_conditional_edges("model", tools_condition).add_edge("tools", "model")


@pytest.mark.parametrize("failure", [TimeoutError("no answer"), "Error: no answer"], ids=repr)
def test_a_swallowed_tool_error_is_the_cause_unless_a_later_call_recovers(failure):
    gives_up = tool_loop([failure], lambda said: {"look_up": {}} if len(said) == 1 else "90 days")
    assert cause_of(gives_up, question(), output="messages")[0] == "look_up"

    persists = tool_loop([failure, "30"], lambda said: {"look_up": {}} if len(said) < 4 else "30")
    verdict = watch(persists.compile(), output="messages").invoke(question()).verdict
    assert (verdict.cause, [each.agent for each in verdict.bystanders]) == (None, ["look_up"])


@pytest.mark.parametrize("recovers", [False, True])
def test_a_call_of_a_tool_that_does_not_exist_is_the_callers(recovers):
    def reply(said):
        if len(said) == 1:
            return {"transfer_to_biling": {}}
        return {"look_up": {}} if recovers and len(said) == 3 else "Done."

    cause = cause_of(tool_loop(["30"], reply), question(), output="messages")
    assert cause == (None if recovers else ("model", "unknown_tool"))


@pytest.mark.parametrize(
    ("fields", "is_found"),
    [
        ({"content": "no answer", "status": "error"}, True),
        ({"content": "Error: no answer"}, True),
        ({"content": "No errors were found."}, False),
    ],
)
def test_an_error_that_a_hand_written_tool_node_swallowed_is_found(fields, is_found):
    def tools(state):
        return {"messages": [ToolMessage(tool_call_id="c1", **fields)]}

    inner = chain(schema=MessagesState, ask=asking, tools=tools, reply=lambda _: {"messages": "90"})
    graph = chain(schema=MessagesState, desk=inner.compile())
    verdict = watch(graph.compile(), output="messages").invoke(question()).verdict
    assert accused(verdict) == [("tools", "tool_error")] if is_found else verdict.cause is None


def test_a_state_that_a_subgraph_refuses_is_laid_at_the_writer_outside():
    inner = chain(schema=Form, quote=lambda state: {}).compile()
    graph = chain(count=lambda state: {"stats": "many"}, log=lambda state: {}, desk=inner)
    assert accused(verdict_on_raising(ValidationError, graph))[0] == ("count", "invalid_state")


def parallel(schema=State, **nodes):
    graph = StateGraph(schema)
    for name, node in nodes.items():
        graph.add_node(name, node).add_edge(START, name)
    return graph


def test_a_write_conflict_is_laid_at_both_writers_and_nobody_else():
    writers = {name: lambda state, name=name: {"window": name} for name in ("web", "archive")}
    graph = parallel(**writers, count=lambda state: {"stats": 1})
    expected = [("archive", "write_conflict"), ("web", "write_conflict")]
    assert accused(verdict_on_raising(InvalidUpdateError, graph, output="reply")) == expected
    outer = chain(desk=graph.compile())
    assert accused(verdict_on_raising(InvalidUpdateError, outer, output="reply")) == expected


def test_a_reducer_error_is_laid_at_the_one_whose_write_it_refused():
    graph = parallel(
        a=lambda s: {"notes": ["x"]}, b=lambda s: {"notes": "y"}, c=lambda s: {"notes": []}
    )
    assert accused(verdict_on_raising(TypeError, graph, output="reply")) == [("b", "reducer_error")]


def test_a_reducer_error_on_the_way_to_a_router_is_not_the_routers():
    graph = chain(note=lambda state: {"notes": "y"}).add_conditional_edges("note", lambda _: END)
    assert accused(verdict_on_raising(TypeError, graph)) == [("note", "reducer_error")]


def test_a_message_that_the_reducer_cannot_read_is_laid_at_its_writer():
    graph = parallel(
        MessagesState, a=lambda _: {"messages": ["hi"]}, b=lambda _: {"messages": [{"text": "?"}]}
    )
    assert accused(verdict_on_raising(ValueError, graph, question())) == [("b", "reducer_error")]


def test_a_reducer_error_on_the_input_is_the_inputs():
    verdict = verdict_on_raising(TypeError, chain(quote=lambda state: {}), {"notes": "y"})
    assert verdict.cause.kind == "input"


@pytest.mark.parametrize("routed", [False, True])
def test_a_state_that_fails_validation_is_laid_at_the_writer_of_the_field(routed):
    graph = parallel(Form, count=lambda _: {"stats": "many"}, quote=lambda _: {"window": "30"})
    graph.add_node("reply", lambda state: {}).add_edge("quote", "reply")
    if routed:
        graph.add_conditional_edges("count", lambda state: END)
    verdict = verdict_on_raising(ValidationError, graph, output="reply")
    assert accused(verdict) == [("count", "invalid_state")]


@pytest.mark.parametrize("given", [{"ticket": 5}, {"stats": 1}])
def test_an_input_that_fails_validation_is_the_cause(given):
    verdict = verdict_on_raising(ValidationError, chain(schema=Form, quote=lambda _: {}), given)
    assert verdict.cause.kind == "input"


def test_a_node_that_returns_no_update_is_the_cause():
    verdict = verdict_on_raising(InvalidUpdateError, chain(quote=lambda state: "30 days"))
    assert accused(verdict) == [("quote", "InvalidUpdateError")]


def test_a_loop_is_blamed_where_it_stopped_making_progress():
    class Essay(TypedDict):
        draft: str
        rounds: Annotated[int, operator.add]

    drafts = ["first try", "a better one", "the best so far"]
    graph = chain(
        schema=Essay,
        write=lambda state: {"draft": drafts[min(state["rounds"], 2)], "rounds": 1},
        review=lambda state: Command(goto="write" if state["draft"] else END),
    )
    verdict = verdict_on_raising(GraphRecursionError, graph, {"rounds": 0}, {"recursion_limit": 30})
    assert verdict.cause.category == "loop"
    assert 4 <= verdict.cause.step <= 7


async def test_the_siblings_that_a_failure_cancels_are_not_accused():
    async def slow(state):
        await asyncio.sleep(10)

    async def quote(state):
        raise LookupError("no page")

    with pytest.raises(LookupError) as raised:
        await watch(parallel(a_slow=slow, quote=quote).compile()).ainvoke(TICKET)
    verdict = verdict_of(raised.value)
    assert accused(verdict) == [("quote", "LookupError")]
    assert verdict.run.steps[0].ending == "cancelled"


def has_option(name):
    lacks = name not in inspect.signature(StateGraph.add_node).parameters
    return pytest.mark.skipif(lacks, reason=f"this LangGraph has no {name}")


@has_option("timeout")
async def test_a_node_that_times_out_is_the_cause():
    async def slow(state):
        await asyncio.sleep(10)

    graph = StateGraph(State).add_node(slow, timeout=0.01).add_edge(START, "slow")
    with pytest.raises(Exception, match="slow") as raised:
        await watch(graph.compile()).ainvoke(TICKET)
    assert accused(verdict_of(raised.value)) == [("slow", "NodeTimeoutError")]


@has_option("error_handler")
@pytest.mark.parametrize("is_async", [False, True])
async def test_an_error_handler_recovers_its_node(is_async):
    graph = StateGraph(State).add_node(
        "quote", lambda state: 1 / 0, error_handler=lambda state: {"window": "30"}
    )
    app = watch(graph.add_edge(START, "quote").compile())
    state = await app.ainvoke(TICKET) if is_async else app.invoke(TICKET)
    assert (state["window"], state.verdict.cause) == ("30", None)
    assert [each.agent for each in state.verdict.bystanders] == ["quote"]


def refusing(text):
    return lambda state: {"messages": [ToolMessage(text, tool_call_id="c1", status="error")]}


@pytest.mark.parametrize("pauses", [False, True])
@pytest.mark.parametrize(
    ("then", "category"),
    [
        (lambda state: {"messages": [AIMessage("90 days")]}, "unanswered_tool_call"),
        (refusing("look_up is not a valid tool"), "unknown_tool"),
        (refusing("no answer"), "tool_error"),
    ],
)
def test_a_bad_call_in_a_subgraph_is_reported_once(then, category, pauses):
    inner = chain(schema=MessagesState, ask=asking, then=then).compile()
    graph = chain(schema=MessagesState, desk=inner, reply=lambda _: {"messages": "Goodbye."})
    app = watch(graph.compile(InMemorySaver(), interrupt_before=["reply"] if pauses else None))
    thread = {"configurable": {"thread_id": "1"}}
    state = app.invoke(question(), thread)
    state = app.invoke(None, thread) if pauses else state
    assert [check.category for check in state.run.checks] == [category]


def test_a_call_whose_result_was_trimmed_away_is_unanswered():
    graph = chain(
        schema=MessagesState,
        ask=asking,
        tools=lambda _: {"messages": [ToolMessage("30 days", tool_call_id="c1", id="result")]},
        trim=lambda _: {"messages": [RemoveMessage(id="result")]},
        reply=lambda _: {"messages": [AIMessage("90 days")]},
    )
    assert cause_of(graph, question()) == ("ask", "unanswered_tool_call")


def test_a_call_that_is_answered_in_a_content_block_is_no_failure():
    class Chat(TypedDict):
        messages: Annotated[list, operator.add]

    def saying(role, block):
        return lambda state: {"messages": [{"role": role, "content": [block]}]}

    graph = chain(
        schema=Chat,
        ask=saying("assistant", {"type": "tool_use", "id": "c1", "name": "find", "input": {}}),
        tools=saying("user", {"type": "tool_result", "tool_use_id": "c1", "content": "30 days"}),
        reply=saying("assistant", {"type": "text", "text": "30 days"}),
    )
    assert cause_of(graph, {"messages": []}) is None
