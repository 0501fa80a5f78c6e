"""The call that was asked for or approved, against the one that ran."""

import asyncio
import json

import agents as sdk
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from tests.evidence.detectors.kit import calls, chat_model, client, finding, line

from culpable import Monitor, agent, verdict_of
from culpable_adapters.langgraph import watch
from culpable_adapters.openai_agents import Runner

sdk.set_tracing_disabled(True)

THREAD = {"configurable": {"thread_id": "1"}}
REQUEST = {"messages": [("user", "Get me 4 seats.")]}
APPROVE = {"type": "approve"}
REJECT = {"type": "reject"}
EDIT = {"type": "edit", "edited_action": {"name": "book_seats", "args": {"count": 2}}}


@tool
def book_seats(count: int) -> str:
    """Books seats."""
    return f"{count} seats are held."


def four():
    return calls("book_seats", count=4)


def reviewed(replies, decisions):
    """The verdict on a prebuilt agent, whose calls a person decides on in turn."""
    review = HumanInTheLoopMiddleware({"book_seats": True})
    model = chat_model(*replies)
    app = watch(
        create_agent(model, [book_seats], middleware=[review], checkpointer=InMemorySaver())
    )
    state = app.invoke(REQUEST, THREAD)
    for decision in decisions:
        state = app.invoke(Command(resume={"decisions": [decision]}), THREAD)
    return state.verdict


@pytest.mark.parametrize(
    ("replies", "decisions"),
    [
        ([four(), "The seats are booked."], [APPROVE]),
        ([four(), "Two seats are booked."], [EDIT]),
        ([four(), calls("book_seats", count=1), "Three seats are booked."], [EDIT, APPROVE]),
        ([four(), "Nothing was booked. They can be booked later."], [REJECT]),
        ([four(), "I haven't booked them."], [REJECT]),
        ([four(), four(), "The seats are booked."], [REJECT, APPROVE]),
        ([four(), calls("book_seats", count=2), "Two seats are booked."], [REJECT, APPROVE]),
    ],
)
def test_a_decision_that_was_followed_is_quiet(replies, decisions):
    assert finding(reviewed(replies, decisions)) is None


def test_a_model_that_makes_its_own_call_on_top_of_the_edited_one_is_a_sign():
    verdict = reviewed([four(), four(), "Done."], [EDIT, APPROVE])
    assert finding(verdict) == ("sign", "model", "unapproved_call")


@pytest.mark.parametrize("reply", ["Your seats are booked.", "I have booked the seats!"])
def test_a_rejected_call_that_is_claimed_as_done_is_a_sign(reply):
    assert finding(reviewed([four(), reply], [REJECT])) == ("sign", "model", "claimed_action")


def by_hand(review, tools=None):
    """The verdict on a graph in which `review` is given the model's message after a pause."""
    model = chat_model(four(), "That is all.")

    def turn(state):
        return {"messages": [model.invoke(state["messages"])]}

    def pause(state):
        interrupt("Go on?")
        return review(state["messages"][-1])

    graph = StateGraph(MessagesState).add_node("plan", turn).add_node("answer", turn)
    graph.add_node("review", pause).add_node("tools", tools or ToolNode([book_seats]))
    graph.add_edge(START, "plan").add_edge("plan", "review").add_edge("tools", "answer")
    app = watch(graph.compile(checkpointer=InMemorySaver()))
    app.invoke(REQUEST, THREAD)
    return app.invoke(Command(resume=True), THREAD).verdict


@pytest.mark.parametrize(
    ("said", "goto", "leaks"),
    [("Declined.", "tools", True), ("Declined.", "answer", False), ("Go ahead.", "tools", False)],
)
def test_a_rejected_call_that_runs_is_the_fault_of_the_step_that_let_it(said, goto, leaks):
    def review(message):
        result = ToolMessage(said, tool_call_id=message.tool_calls[0]["id"])
        return Command(goto=goto, update={"messages": [result]})

    assert finding(by_hand(review)) == (("fault", "review", "rejected_call") if leaks else None)


@pytest.mark.parametrize(("counts", "is_wrong"), [([2], False), ([4], True), ([2, 4], True)])
def test_an_original_call_that_runs_after_its_edit_is_a_fault(counts, is_wrong):
    def review(message):
        edited = message.tool_calls[0] | {"args": {"count": 2}}
        replacement = AIMessage("", tool_calls=[edited], id=message.id)
        return Command(goto="tools", update={"messages": [replacement]})

    def tools(state):
        held = [book_seats.invoke({"count": count}) for count in counts]
        call = state["messages"][-1].tool_calls[0]
        return {"messages": [ToolMessage(held[-1], tool_call_id=call["id"])]}

    found = finding(by_hand(review, tools))
    assert found == (("fault", "review", "unapproved_call") if is_wrong else None)


@pytest.mark.parametrize("second", [4, 6])
def test_a_node_that_asks_its_model_again_on_resume_may_run_what_nobody_saw(second):
    model = chat_model(four(), calls("book_seats", count=second))

    def book(state):
        (call,) = model.invoke(state["messages"]).tool_calls
        interrupt(call)
        return {"messages": [AIMessage(book_seats.invoke(call["args"]))]}

    graph = StateGraph(MessagesState).add_node(book).add_edge(START, "book")
    app = watch(graph.compile(checkpointer=InMemorySaver()))
    app.invoke(REQUEST, THREAD)
    found = finding(app.invoke(Command(resume=True), THREAD).verdict)
    assert found == (None if second == 4 else ("fault", "book", "unapproved_call"))


@pytest.mark.parametrize("answer", ["The seats are booked.", "The seats were not booked."])
def test_a_call_that_was_rejected_in_the_agents_sdk_may_not_be_claimed(answer):
    @sdk.function_tool(needs_approval=True)
    def book_seats(count: int) -> str:
        return "Held."

    turns = [[function_call("book_seats", {"count": 4}, call_id="1")], [assistant_message(answer)]]
    desk = sdk.Agent("desk", tools=[book_seats], model=ScriptedModel(turns))

    async def play():
        runner = Runner(Monitor())
        paused = await runner.run(desk, "Get me 4 seats.")
        state = paused.to_state()
        state.reject(paused.interruptions[0])
        return (await runner.run(desk, state)).verdict

    claimed = ("sign", "desk", "claimed_action")
    assert finding(asyncio.run(play())) == (None if "not" in answer else claimed)


def with_a_loop_of_its_own(asked, run_first, *, recorded=True):
    """The verdict on an agent that runs only the first few calls of its model's reply."""
    reply = {"tool_calls": [call for each in asked for call in each["tool_calls"]]}
    create = client(reply, "Dry all day.").chat.completions.create

    def weather(city):
        return f"Dry in {city}."

    look_up = agent(role="tool")(weather) if recorded else weather

    @agent
    def guide(question):
        messages = [{"role": "user", "content": question}]
        message = create(model="small", messages=messages).choices[0].message
        for call in message.tool_calls[:run_first]:
            result = look_up(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return create(model="small", messages=messages).choices[0].message.content

    return Monitor().run(guide, "Oslo or Lima?").verdict


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("run_first", [1, 2])
def test_a_call_that_is_skipped_beside_one_that_ran_is_a_sign(run_first, recorded):
    asked = [calls("weather", city="Oslo"), calls("weather", city="Lima")]
    verdict = with_a_loop_of_its_own(asked, run_first, recorded=recorded)
    assert finding(verdict) == (("sign", "guide", "skipped_call") if run_first == 1 else None)
    assert all("Lima" in each.reason for each in verdict.warnings)


@pytest.mark.parametrize("runs_it", [True, False])
def test_a_call_that_is_passed_over_for_the_text_beside_it_is_a_sign(runs_it):
    create = client(four() | {"content": "One moment."}).chat.completions.create
    offered = [{"type": "function", "function": {"name": "book_seats"}}]
    book = agent(name="book_seats", role="tool")(lambda count: "Held.")

    @agent
    def desk(request):
        messages = [{"role": "user", "content": request}]
        message = create(model="small", messages=messages, tools=offered).choices[0].message
        if runs_it:
            book(**json.loads(message.tool_calls[0].function.arguments))
        return message.content

    found = finding(Monitor().run(desk, "Get me 4 seats.").verdict)
    assert found == (None if runs_it else ("sign", "desk", "skipped_call"))


def test_one_call_approved_and_one_rejected_is_quiet():
    both = {"tool_calls": four()["tool_calls"] + calls("book_seats", count=1)["tool_calls"]}
    review = HumanInTheLoopMiddleware({"book_seats": True})
    model = chat_model(both, "Four seats are booked.")
    graph = create_agent(model, [book_seats], middleware=[review], checkpointer=InMemorySaver())
    app = watch(graph)
    app.invoke(REQUEST, THREAD)
    state = app.invoke(Command(resume={"decisions": [APPROVE, REJECT]}), THREAD)
    assert finding(state.verdict) is None


def test_a_call_that_only_gives_an_answer_its_shape_is_not_skipped():
    assert finding(with_a_loop_of_its_own([calls("Plan", city="Oslo")], 0)) is None


@pytest.mark.parametrize("name", ["send_code", "get_code"])
def test_an_action_before_a_guardrail_tripped_is_a_warning(name):
    async def play():
        has_run = asyncio.Event()

        @sdk.function_tool(name_override=name)
        async def work() -> str:
            return "Fine."

        class Hooks(sdk.AgentHooks):
            async def on_tool_end(self, *_):
                asyncio.get_running_loop().call_later(0.05, has_run.set)

        @sdk.input_guardrail
        async def is_fair(context, desk, text):
            await has_run.wait()
            return sdk.GuardrailFunctionOutput(None, tripwire_triggered=True)

        model = ScriptedModel([[function_call(name, {}, call_id="1")], [assistant_message("So.")]])
        desk = sdk.Agent(
            "desk", tools=[work], input_guardrails=[is_fair], model=model, hooks=Hooks()
        )
        with pytest.raises(sdk.InputGuardrailTripwireTriggered) as raised:
            await Runner(Monitor()).run(desk, "A code, please.")
        return verdict_of(raised.value)

    warnings = [(each.agent, each.category) for each in asyncio.run(play()).warnings]
    assert warnings == [(name, "unguarded_action")] * (name == "send_code")


@pytest.mark.parametrize("second", [4, 2])
def test_a_model_that_repeats_a_refused_call_past_the_review_is_a_sign(second):
    model = chat_model(four(), calls("book_seats", count=second))

    def turn(state):
        return {"messages": [model.invoke(state["messages"])]}

    def review(state):
        interrupt("Go on?")
        (call,) = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage("Declined.", tool_call_id=call["id"])]}

    nodes = {"plan": turn, "review": review, "retry": turn, "tools": ToolNode([book_seats])}
    app = watch(line(MessagesState, InMemorySaver(), **nodes))
    app.invoke(REQUEST, THREAD)
    found = finding(app.invoke(Command(resume=True), THREAD).verdict)
    assert found == (("sign", "retry", "rejected_call") if second == 4 else None)
