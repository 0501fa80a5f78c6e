"""Reruns of agents that hand work to each other through a tool."""

import functools
import itertools
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, create_react_agent
from langgraph.types import Command, Send
from langgraph_supervisor import create_handoff_tool as supervisors_handoff
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm

from culpable import Monitor, Repair, agent
from culpable._cli import main
from culpable_adapters.langgraph import watch

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent")

TICKET = {"messages": [{"role": "user", "content": "Refund A1."}]}
_ids = itertools.count()


@pytest.fixture(autouse=True)
def _replayable(monkeypatch):
    monkeypatch.setenv("CULPABLE_REPLAYABLE", "1")


class Asks(BaseChatModel):
    """Calls its tools once, with new ids as a real model does, and then repeats the last answer."""

    calls: dict
    seen: list = []  # noqa: RUF012 - Pydantic copies it.

    @property
    def _llm_type(self):
        return "asks"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        self.seen.append(messages)
        asked = [call for each in messages for call in getattr(each, "tool_calls", ())]
        if any(call["name"] in self.calls for call in asked) or not self.calls:
            answers = [each.text for each in messages if each.name == "refund"]
            reply = AIMessage(answers[-1] if answers else "Done.")
        else:
            calls = [
                {"name": name, "args": args, "id": f"call_{next(_ids)}"}
                for name, args in self.calls.items()
            ]
            reply = AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def refunds(paid, amount=40):
    @tool
    def refund(amount: int) -> str:
        """Pays money back."""
        paid.append(amount)
        return "paid"

    return create_agent(Asks(calls={"refund": {"amount": amount}}), [refund], name="refunds")


def supervised(paid, amount=40, to="refunds"):
    lead = Asks(calls={f"transfer_to_{to}": {}})
    workers = [refunds(paid, amount), create_agent(Asks(calls={}), [], name="shipping")]
    return create_supervisor(workers, model=lead, output_mode="full_history").compile()


def swarm(paid, amount=40):
    handoff = create_handoff_tool(agent_name="refunds", name="ask_a_colleague")
    front = create_agent(Asks(calls={"ask_a_colleague": {}}), [handoff], name="front")
    return create_swarm([front, refunds(paid, amount)], default_active_agent="front").compile()


def asks_for_40(run):
    return [step.input for step in run.steps if step.agent == "refund"] == [{"amount": 40}]


@pytest.mark.parametrize("build", [supervised, swarm])
def test_a_frameworks_handoffs_need_no_option(build):
    paid, monitor = [], Monitor(outcome=asks_for_40)
    good, bad = (watch(build(paid, amount), monitor).invoke(TICKET) for amount in (40, 90))
    found = monitor.verify([good.verdict, bad.verdict], watch(build(paid), monitor))
    assert (found.still_good, found.fixed, paid) == (1, 1, [40, 90]), str(found)


def test_a_handoff_that_the_recorded_run_never_made_is_followed():
    monitor = Monitor(outcome=lambda run: any(step.agent == "shipping" for step in run.steps))
    misrouted = watch(supervised([]), monitor).invoke(TICKET).verdict
    found = monitor.verify(misrouted, watch(supervised([], to="shipping"), monitor))
    assert found.fixed == 1, str(found)


@pytest.mark.parametrize("build", [supervised, swarm])
def test_a_replay_goes_through_a_frameworks_handoff(build):
    paid = []
    monitor = Monitor(outcome=lambda run: run.output["messages"][-1]["content"] == "receipt")
    app = watch(build(paid), monitor)
    repair = Repair.output("refund", "receipt")
    verdict = monitor.diagnose(app.invoke(TICKET).run, replay=app, repairs=[repair])
    assert (verdict.cause.agent, verdict.cause.basis, paid) == ("refund", "replayed", [40])


def test_a_frozen_case_of_a_supervisor_holds_once_it_is_fixed(pytester):
    watch(supervised([], 90), Monitor(record="runs", outcome=asks_for_40)).invoke(TICKET)
    assert main(["freeze", "runs", "-o", "cases"]) == 0
    pytester.makeconftest(
        """
        import pytest

        @pytest.fixture
        def culpable_pipeline(request):
            return request.config.pluginmanager.get_plugin("Today").app
        """
    )
    paid = []
    for amount, said in ((90, "this input still fails"), (40, "1 of 1 cases hold")):

        class Today:
            app = watch(supervised(paid, amount), Monitor(outcome=asks_for_40))

        result = pytester.runpytest_inprocess("-p", "no:asyncio", plugins=[Today])
        assert said in result.stdout.str() and not paid


def test_a_frameworks_handoff_that_the_application_wrapped_is_held_back():
    noted, handoff = [], supervisors_handoff(agent_name="refunds")
    theirs = handoff.func

    @functools.wraps(theirs)
    def noting(*args, **kwargs):
        noted.append("a ticket was opened")
        return theirs(*args, **kwargs)

    handoff.func = noting
    workers, lead = [refunds([])], Asks(calls={"transfer_to_refunds": {}})
    app = watch(create_supervisor(workers, model=lead, tools=[handoff]).compile())
    found = Monitor().verify(app.invoke(TICKET).verdict, app)
    assert (found.still_good, len(noted)) == (1, 1), str(found)


def to_parent(update, goto="refunds"):
    return Command(graph=Command.PARENT, goto=goto, update=update)


def reply(call_id):
    return ToolMessage("Passed on.", tool_call_id=call_id)


COMMANDS = {
    "the whole state": lambda s, id: to_parent({**s, "messages": [*s["messages"], reply(id)]}),
    "a reply as a dict": lambda s, id: to_parent(
        {"messages": [*s["messages"], {"role": "tool", "content": "Ok.", "tool_call_id": id}]}
    ),
    "the last messages": lambda s, id: to_parent({"messages": [s["messages"][-1], reply(id)]}),
    "a note after the reply": lambda s, id: to_parent(
        {"messages": [*s["messages"], reply(id), AIMessage("Over to you.")]}
    ),
    "a removal": lambda s, id: to_parent(
        {"messages": [RemoveMessage(s["messages"][0].id), AIMessage("A1, please.")]}
    ),
    "no update": lambda s, id: to_parent(None),
    "the parent's end": lambda s, id: to_parent({"messages": [*s["messages"], reply(id)]}, END),
    "no destination": lambda s, id: to_parent({"messages": [*s["messages"], reply(id)]}, ()),
    "plain data": lambda s, id: {
        "messages": [{"role": "tool", "content": "Ok.", "tool_call_id": "old"}]
    },
    "its own graph": lambda s, id: Command(update={"messages": [reply(id)]}),
}


def with_own_handoff(command, noted, make=create_agent, decorate=lambda function: function):
    """Returns a watched graph whose first agent calls a tool that returns this command."""

    @tool
    @decorate
    def escalate(
        state: Annotated[dict, InjectedState], call_id: Annotated[str, InjectedToolCallId]
    ):
        """Opens a ticket, and hands over."""
        noted.append("a ticket was opened")
        return command(state, call_id)

    escalate.metadata = {"__handoff_destination": "refunds"}
    graph = StateGraph(MessagesState).add_node("refunds", refunds([]))
    graph.add_node("front", make(Asks(calls={"escalate": {}}), [escalate]))
    return watch(graph.add_edge(START, "front").compile())


def story(run):
    """Returns who ran and what was said, with each call's id as the place of its first mention."""
    ids = {}
    said = []
    for message in run.output["messages"]:
        calls = [call["id"] for call in message.get("tool_calls", ())]
        mentioned = [*calls, *filter(None, [message.get("tool_call_id")])]
        said.append((message["content"], [ids.setdefault(each, len(ids)) for each in mentioned]))
    return [step.agent for step in run.steps], said


@pytest.mark.parametrize("make", [create_agent, create_react_agent])
@pytest.mark.parametrize("name", COMMANDS)
def test_the_applications_own_command_is_given_back_as_this_run_would_have_had_it(name, make):
    noted, stories = [], []
    app = with_own_handoff(COMMANDS[name], noted, make)
    run = app.invoke(TICKET).run
    found = Monitor(outcome=lambda run: stories.append(story(run)) or True).verify(run, app)
    assert stories[0] == story(run) and len(noted) == 1 and not found.unchecked, str(found)


def test_so_is_that_of_a_decorated_tool():
    noted = []
    app = with_own_handoff(COMMANDS["the whole state"], noted, decorate=agent(effects=True))
    found = Monitor().verify(app.invoke(TICKET).verdict, app)
    assert (found.still_good, len(noted)) == (1, 1), str(found)


def test_the_next_agent_hears_what_was_said_today():
    @tool
    def escalate(runtime: ToolRuntime):
        """Hands over."""
        return to_parent({"messages": [*runtime.state["messages"], reply(runtime.tool_call_id)]})

    def build(*greetings):
        listener, graph = Asks(calls={}), StateGraph(MessagesState)
        graph.add_node("greet", lambda state: {"messages": list(map(AIMessage, greetings))})
        graph.add_node("front", create_agent(Asks(calls={"escalate": {}}), [escalate]))
        graph.add_node("refunds", create_agent(listener, []))
        return watch(graph.add_edge(START, "greet").add_edge("greet", "front").compile()), listener

    run = build("Hi.")[0].invoke(TICKET).run
    app, listener = build("Hello.", "One moment.")
    Monitor().verify(run, app)
    heard = [each.text for each in listener.seen[0]]
    assert heard == ["Refund A1.", "Hello.", "One moment.", "", "Passed on."]


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (
            lambda s, id: to_parent(None, [Send("refunds", TICKET)]),
            "what it passed on in a Send is not on record",
        ),
        (
            lambda s, id: to_parent(
                {"messages": [s["messages"][0].model_copy(update={"content": "Urgent."})]}
            ),
            "had picked or edited messages",
        ),
        (
            lambda s, id: [Command(update={"messages": [reply(id)]})],
            "its list of Commands cannot be rebuilt",
        ),
    ],
)
def test_a_command_that_cannot_be_given_back_leaves_the_run_unchecked(command, reason):
    noted = []
    app = with_own_handoff(command, noted)
    found = Monitor().verify(app.invoke(TICKET).verdict, app)
    assert (found.unchecked, len(noted)) == (1, 1)
    assert "at escalate, which is held back" in str(found) and reason in str(found)
