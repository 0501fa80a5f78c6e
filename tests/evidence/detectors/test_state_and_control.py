import asyncio
import operator
from typing import Annotated, TypedDict

import agents as sdk
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt
from pydantic import BaseModel, Field
from tests.evidence.detectors.kit import calls, chat_model, disliked, finding, line

from culpable import Monitor, agent, verdict_of
from culpable_adapters.langgraph import watch
from culpable_adapters.openai_agents import Runner

sdk.set_tracing_disabled(True)

REQUEST = HumanMessage("Compare the kettle with the toaster, please.")
THREAD = {"configurable": {"thread_id": "1"}}


class State(TypedDict, total=False):
    question: str
    route: str
    answer: str | None
    items: Annotated[list, operator.add]
    messages: list


def answers(state):
    return {"messages": [AIMessage(f"I read {len(state['messages'])} messages.")]}


@pytest.mark.parametrize("keeps", [True, False])
def test_a_history_that_was_overwritten_is_a_sign(keeps):
    def plan(state):
        return {"messages": state["messages"] * keeps + [AIMessage("First, gather facts.")]}

    verdict = watch(line(State, plan=plan, answer=answers)).invoke({"messages": [REQUEST]}).verdict
    assert finding(verdict) == (None if keeps else ("sign", "plan", "lost_history"))


@pytest.mark.parametrize(
    ("summary", "lost"),
    [("They want a kettle and a toaster compared.", False), ("We have been chatting.", True)],
)
def test_a_history_that_was_summarised_without_its_task_is_a_sign(summary, lost):
    def shorten(state):
        removed = [RemoveMessage(id=each.id) for each in state["messages"]]
        return {"messages": [*removed, AIMessage(summary)]}

    app = watch(line(MessagesState, shorten=shorten, answer=answers))
    verdict = app.invoke({"messages": [REQUEST, AIMessage("Let me see.")]}).verdict
    assert finding(verdict) == (("sign", "shorten", "lost_history") if lost else None)


@pytest.mark.parametrize(
    ("adds", "doubled"),
    [
        (lambda items: [*items, "post"], True),
        (lambda items: ["post"], False),
        (lambda items: ["lamp"], False),
    ],
)
def test_a_list_that_was_handed_back_to_its_reducer_is_a_sign(adds, doubled):
    app = watch(line(State, ship=lambda state: {"items": adds(state["items"])}))
    verdict = app.invoke({"items": ["lamp"]}).verdict
    assert finding(verdict) == (("sign", "ship", "doubled_list") if doubled else None)


@pytest.mark.parametrize("output", ["answer", None])
@pytest.mark.parametrize("resets", [True, False])
def test_an_answer_left_over_from_the_last_turn_is_a_sign(resets, output):
    def is_answered(state):
        return END if state.get("answer") else "solve"

    graph = StateGraph(State).add_edge(START, "intake").add_conditional_edges("intake", is_answered)
    graph.add_node("intake", lambda state: {"answer": None} if resets else {"route": "any"})
    graph.add_node("solve", lambda state: {"answer": f"About {state['question']}."})
    app = watch(graph.compile(checkpointer=InMemorySaver()), output=output)
    assert finding(app.invoke({"question": "lamps"}, THREAD).verdict) is None
    verdict = app.invoke({"question": "rugs"}, THREAD).verdict
    assert finding(verdict) == (None if resets else ("sign", "is_answered", "stale_result"))


@pytest.mark.parametrize(
    ("to", "answer", "found"),
    [
        ("solve", "Yes.", None),
        (END, "Yes.", ("sign", "lead", "unwritten_output")),
        ("solve", " ", ("sign", "solve", "blank_output")),
    ],
)
def test_an_output_that_was_never_written_or_is_blank_is_a_sign(to, answer, found):
    graph = (
        StateGraph(State).add_node("lead", lambda state: Command(goto=to)).add_edge(START, "lead")
    )
    graph.add_node("solve", lambda state: {"answer": answer})
    assert (
        finding(watch(graph.compile(), output="answer").invoke({"question": "Hm?"}).verdict)
        == found
    )


@pytest.mark.parametrize(
    ("waits", "key", "early"),
    [(False, "items", True), (True, "items", False), (False, "messages", False)],
)
def test_a_join_that_ran_early_is_a_sign_if_its_first_result_was_kept(waits, key, early):
    graph = StateGraph(State).add_node(
        "report", lambda state: {key: [len(state["items"])]}, defer=waits
    )
    for name in ("flights", "hotels", "prices"):
        graph.add_node(name, lambda state, name=name: {"items": [name]})
    for edge in ((START, "flights"), (START, "hotels"), ("hotels", "prices")):
        graph.add_edge(*edge)
    app = watch(graph.add_edge("flights", "report").add_edge("prices", "report").compile())
    assert finding(app.invoke({"items": []}).verdict) == (
        ("sign", "report", "early_join") if early else None
    )


@pytest.mark.parametrize(
    ("price", "broken"), [(2.5, False), ("2.5", False), ("cheap", True), (-1, True)]
)
def test_a_last_write_that_the_state_forbids_is_a_sign(price, broken):
    class Quote(BaseModel):
        price: float = Field(0, ge=0)

    verdict = watch(line(Quote, quote=lambda state: {"price": price})).invoke({}).verdict
    assert finding(verdict) == (("sign", "quote", "invalid_state") if broken else None)


@pytest.mark.parametrize("targets", [["text"], ["text", "layout"]])
def test_a_second_handoff_that_was_dropped_is_a_sign(targets):
    workers = [
        sdk.Agent(name, model=ScriptedModel([[assistant_message("Here.")]]))
        for name in ("text", "layout")
    ]
    turn = [function_call(f"transfer_to_{name}", {}, call_id=name) for name in targets]
    lead = sdk.Agent("lead", handoffs=workers, model=ScriptedModel([turn]))
    verdict = asyncio.run(Runner().run(lead, "My slide, please.")).verdict
    assert finding(verdict) == (("sign", "lead", "dropped_handoff") if targets[1:] else None)


@pytest.mark.parametrize(("limit", "stopped"), [(2, True), (3, False)])
def test_a_run_that_a_call_limit_ended_has_a_fault(limit, stopped):
    def look(page: str) -> str:
        """Read a page."""
        return f"All about {page}."

    model = chat_model(calls("look", page="kettles"), calls("look", page="toasters"), "Alike.")
    graph = create_agent(model, [look], middleware=[ModelCallLimitMiddleware(run_limit=limit)])
    verdict = watch(graph).invoke({"messages": [REQUEST]}).verdict
    assert finding(verdict) == (("fault", "model", "call_limit") if stopped else None)


@pytest.mark.parametrize(
    ("says", "stuck"),
    [
        (lambda n: f"{['It is', 'I get', 'Still', 'Again', 'That makes'][n % 5]} 42.", True),
        (lambda n: f"Page {n} is done.", False),
    ],
)
def test_rounds_that_only_differ_in_wording_are_a_loop(says, stuck):
    graph = StateGraph(MessagesState).add_edge(START, "lead").add_edge("work", "lead")
    graph.add_node("lead", lambda state: Command(goto="work"))
    graph.add_node("work", lambda state: {"messages": [AIMessage(says(len(state["messages"])))]})
    with pytest.raises(GraphRecursionError) as raised:
        watch(graph.compile()).invoke({"messages": [REQUEST]}, {"recursion_limit": 12})
    cause = verdict_of(raised.value).cause
    assert (cause and (cause.agent, cause.step, cause.category)) == (
        ("lead", 2, "loop") if stuck else None
    )


@pytest.mark.parametrize(
    ("route", "blamed"), [(lambda s: s["route"], "triage"), (lambda s: "solv", "choose")]
)
def test_a_route_to_nowhere_is_laid_on_whoever_named_it(route, blamed):
    route.__name__ = "choose"
    graph = StateGraph(State).add_node("triage", lambda state: {"route": "refunds"})
    graph.add_node("solve", lambda state: {}).add_edge(START, "triage")
    with pytest.raises(KeyError) as raised:
        watch(graph.add_conditional_edges("triage", route, ["solve"]).compile()).invoke({})
    assert verdict_of(raised.value).cause.agent == blamed


def test_a_call_that_only_signals_the_end_is_no_lost_call():
    model = chat_model(calls("Finished"))
    graph = StateGraph(MessagesState).add_edge(START, "lead")
    graph.add_node(
        "lead", lambda s: Command(goto="dispatch", update={"messages": [model.invoke("Go.")]})
    )
    graph.add_node("dispatch", lambda state: Command(goto=END))
    assert finding(watch(graph.compile()).invoke({"messages": [REQUEST]}).verdict) is None


def test_a_pause_in_a_decorated_node_of_an_unwatched_graph_is_no_error():
    graph = line(
        State, InMemorySaver(), ask=agent(name="ask")(lambda s: {"answer": interrupt("?")})
    )
    result = Monitor().run(graph.invoke, {"question": "Hm?"}, THREAD)
    assert (result.verdict.cause, result.run.steps[0].ending) == (None, "paused")


async def test_an_attempt_that_timed_out_is_a_recovered_error():
    delays = [9, 0]

    async def solve(state):
        await asyncio.sleep(delays.pop(0))
        return {"answer": "Yes."}

    retry = RetryPolicy(initial_interval=0, jitter=False)
    graph = (
        StateGraph(State).add_node(solve, timeout=0.3, retry_policy=retry).add_edge(START, "solve")
    )
    (bystander,) = (await watch(graph.compile()).ainvoke({"question": "Hm?"})).verdict.bystanders
    assert (bystander.category, bystander.excuse) == ("NodeTimeoutError", "recovered")


async def test_graphs_that_one_node_runs_at_once_do_not_lose_each_others_histories():
    inner = line(MessagesState, search=answers, write=answers)

    async def delegate(state):
        topics = ("Heat pumps in Norway", "Solar panels around Spain")
        await asyncio.gather(*(inner.ainvoke({"messages": [("user", each)]}) for each in topics))
        return {"answer": "Both are researched."}

    verdict = (await watch(line(State, delegate=delegate)).ainvoke({"question": "?"})).verdict
    assert len(verdict.run.steps) == 5
    assert finding(verdict) is None


@pytest.mark.parametrize("key", ["items", "question"])
def test_a_doubled_list_is_a_sign_only_if_something_reads_it(key):
    graph = line(
        State,
        gather=lambda state: {"items": [*state["items"], "c"]},
        write=lambda state: {"answer": f"About {state[key]}"},
    )
    verdict = watch(graph).invoke({"question": "kettles", "items": ["a", "b"]}).verdict
    assert finding(verdict) == (("sign", "gather", "doubled_list") if key == "items" else None)


@pytest.mark.parametrize("output", ["answer", "items"])
def test_a_list_that_the_last_node_doubled_is_a_sign_only_if_it_is_the_output(output):
    graph = line(State, write=lambda state: {"answer": "Both.", "items": [*state["items"]]})
    verdict = watch(graph, output=output).invoke({"items": ["a", "b"]}).verdict
    assert finding(verdict) == (("sign", "write", "doubled_list") if output == "items" else None)


@pytest.mark.parametrize("output", ["messages", None])
@pytest.mark.parametrize("routes", [["answer"], [], END])
def test_a_chat_that_ends_on_the_users_own_message_is_a_sign(routes, output):
    def choose(state):
        return routes

    graph = StateGraph(MessagesState).add_node("answer", answers).add_node("read", lambda s: {})
    graph.add_edge(START, "read").add_conditional_edges("read", choose, ["answer", END])
    verdict = watch(graph.compile(), output=output).invoke({"messages": [REQUEST]}).verdict
    unanswered = ("sign", "choose", "unwritten_output")
    assert finding(verdict) == (None if routes == ["answer"] else unanswered)


def test_a_graph_that_labels_a_chat_owes_it_no_reply():
    graph = line(State, label=lambda state: {"route": "kitchen"})
    assert finding(watch(graph).invoke({"messages": [REQUEST]}).verdict) is None


@pytest.mark.parametrize(
    ("message", "found"),
    [
        (AIMessage("Which kettle?"), None),
        (HumanMessage("Which kettle?", name="clarify"), None),
        (HumanMessage("Now compare them."), ("sign", "clarify", "unwritten_output")),
        (("user", "Now compare them."), ("sign", "clarify", "unwritten_output")),
    ],
)
def test_a_graph_that_asks_the_user_back_need_not_write_its_output(message, found):
    graph = line(State, clarify=lambda state: {"messages": [message]})
    assert finding(watch(graph, output="answer").invoke({"messages": [REQUEST]}).verdict) == found


def test_what_a_person_changes_at_a_pause_is_not_the_nodes_slip():
    graph = line(
        State,
        InMemorySaver(),
        draft=lambda state: {"route": "The invoice comes to $12,480."},
        confirm=lambda state: {"answer": interrupt(state["route"])},
    )
    app = watch(graph)
    app.invoke({"question": "How much?"}, THREAD)
    edited = Command(resume="The invoice comes to $12,840.")
    assert finding(app.invoke(edited, THREAD).verdict) is None


def test_a_model_that_repeats_one_call_is_a_loop_of_its_agent_once_the_run_is_bad():
    def think(note: str) -> str:
        """Think."""
        return "Noted."

    model = chat_model(*(calls("think", note="Plan first.") for _ in range(4)), "Prices vary.")
    limit = ModelCallLimitMiddleware(run_limit=4)
    verdict = watch(create_agent(model, [think], middleware=[limit])).invoke(
        {"messages": [REQUEST]}
    )
    assert disliked(verdict.verdict).cause.agent == "model"
