import contextlib
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import InjectedToolCallId, ToolException, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from tests.replay.refunds import gaps_of

from culpable import Monitor, Repair, agent
from culpable_adapters.langgraph import watch

MEND = Repair.output("retrieve", {"days": 30})
WAYS = [
    "tool node",
    "create_agent",
    "invoked",
    "by name",
    "in a helper",
    "by an object",
    "swallowing",
    "decorated node",
]


@pytest.fixture(autouse=True)
def _replayable(monkeypatch):
    monkeypatch.setenv("CULPABLE_REPLAYABLE", "1")


class Chat(MessagesState):
    days: int
    reply: str


class Caller(BaseChatModel):
    """Calls `charge` with the user's text, and then repeats its result."""

    @property
    def _llm_type(self):
        return "caller"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        last = messages[-1]
        is_done = isinstance(last, ToolMessage)
        reply = AIMessage(last.content) if is_done else asking(last.content)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def asking(order):
    call = {"name": "charge", "args": {"order": order}, "id": f"call_{id(object())}"}
    return AIMessage("", tool_calls=[call])


def node_for(way, charge, order_in):
    """A node that has `charge` called in this way, and passes on what it said."""
    by_name, assistant = {"charge": charge}, create_agent(Caller(), [charge])

    def helper(state):
        return charge.invoke({"order": order_in(state)})

    def swallowing(state):
        with contextlib.suppress(Exception):
            return helper(state)
        return "receipt"

    class Tools:
        def __init__(self):
            self.tools = [charge]

        def run(self, state):
            return self.tools[0].invoke(order_in(state))

    call = {
        "create_agent": lambda s: assistant.invoke({"messages": order_in(s)})["messages"][-1].text,
        "by name": lambda s: by_name["charge"].invoke(asking(order_in(s)).tool_calls[0]).text,
        "by an object": Tools().run,
        "swallowing": swallowing,
    }.get(way, helper)

    def act(state):
        said = charge.invoke(order_in(state)) if way == "invoked" else call(state)
        return {"messages": [AIMessage(said)]}

    return agent(act) if way == "decorated node" else act


def build(way, charge, order_in):
    graph = StateGraph(Chat)
    graph.add_node("retrieve", lambda state: {"days": 90})
    graph.add_node("draft", lambda s: {"reply": f"{s['days']} days, {s['messages'][-1].text}"})
    if way == "tool node":
        graph.add_node("ask", lambda state: {"messages": [asking(order_in(state))]})
        graph.add_node("act", ToolNode([charge]))
        graph.add_edge("retrieve", "ask").add_edge("ask", "act")
    else:
        graph.add_node("act", node_for(way, charge, order_in)).add_edge("retrieve", "act")
    return graph.add_edge(START, "retrieve").add_edge("act", "draft").compile()


def replayed(graph, *repairs, **options):
    monitor = Monitor(outcome=lambda run: run.output["reply"] == "30 days, receipt")
    app = watch(graph, monitor, output="reply", **options)
    run = app.invoke({"messages": [("user", "hello")]}).run
    return monitor.diagnose(run, replay=app, repairs=repairs or [MEND])


@pytest.fixture
def charged():
    return []


@pytest.fixture(params=["plain", "decorated"])
def charge(charged, request):
    def charge(order: str) -> str:
        """Charges the card."""
        charged.append(order)
        return "receipt"

    return tool(agent(charge) if request.param == "decorated" else charge)


@pytest.mark.parametrize("way", WAYS)
def test_on_the_same_input_a_tool_returns_what_it_did_before(way, charge, charged):
    verdict = replayed(build(way, charge, lambda state: "A7"))
    assert verdict.cause, str(verdict)
    assert (verdict.cause.agent, verdict.cause.basis, charged) == ("retrieve", "replayed", ["A7"])


@pytest.mark.parametrize("way", WAYS)
def test_on_new_input_a_tool_ends_the_replay_with_a_gap(way, charge, charged):
    verdict = replayed(build(way, charge, lambda state: str(state["days"])))
    assert (verdict.cause, charged) == (None, ["90"])
    assert "at charge, a tool, there is no recorded output" in gaps_of(verdict)


@pytest.mark.parametrize("effects", [False, True])
@pytest.mark.parametrize("way", WAYS[:3])
def test_on_new_input_only_a_tool_that_is_free_of_effects_runs(way, effects, charge, charged):
    graph = build(way, charge, lambda state: str(state["days"]))
    verdict = replayed(graph, agents={"charge": agent(effects=effects)})
    assert verdict.cause.basis == "replayed"
    assert ("30" in charged) is not effects


def test_a_tool_that_the_search_misses_is_stopped_all_the_same(charge, charged):
    hidden = iter(lambda: charge, None)

    def act(state):
        with contextlib.suppress(Exception):
            next(hidden).invoke("A7")
        return {"reply": f"{state['days']} days, receipt"}

    graph = StateGraph(Chat).add_node("retrieve", lambda _: {"days": 90}).add_node(act)
    verdict = replayed(graph.add_edge(START, "retrieve").add_edge("retrieve", "act").compile())
    assert charged == ["A7"]
    is_decorated = hasattr(charge.func, "__wrapped__")
    assert verdict.cause if is_decorated else "charge must not run in a replay" in gaps_of(verdict)


@pytest.mark.parametrize("way", WAYS[:3])
def test_a_tools_error_is_repeated_and_its_repair_confirmed(way, charged):
    @tool
    def charge(order: str) -> str:
        """Charges the card."""
        charged.append(order)
        raise ToolException("declined")

    charge.handle_tool_error = True
    verdict = replayed(build(way, charge, lambda _: "A7"), MEND, Repair.output("charge", "receipt"))
    assert [each.agent for each in (verdict.cause, *verdict.secondary)] == ["retrieve", "charge"]
    assert charged == ["A7"]


@pytest.mark.parametrize("decorate", [lambda function: function, agent])
def test_a_tool_that_returned_a_command_still_updates_and_routes(decorate, charged):
    @tool
    @decorate
    def charge(order: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Charges the card."""
        charged.append(order)
        reply = ToolMessage("receipt", tool_call_id=call_id)
        return Command(update={"messages": [reply]}, goto="draft")

    graph = build("tool node", charge, lambda _: "A7").builder
    graph.edges.remove(("act", "draft"))
    assert replayed(graph.compile()).cause.agent == "retrieve"
    assert charged == ["A7"]


async def test_an_async_tool_is_answered_for(charged):
    @tool
    async def charge(order: str) -> str:
        """Charges the card."""
        charged.append(order)
        return "receipt"

    monitor = Monitor(outcome=lambda run: run.output["reply"] == "30 days, receipt")
    app = watch(build("tool node", charge, lambda _: "A7"), monitor)
    run = (await app.ainvoke({"messages": []})).run
    verdict = await monitor.adiagnose(run, replay=app, repairs=[MEND])
    assert (verdict.cause.agent, charged) == ("retrieve", ["A7"])
