"""A guard is never dropped. Where it cannot be enforced, its step does not run."""

import asyncio

import agents as sdk
import pytest
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from tests.adapters.openai_agents.test_runner import model

from culpable import HandoffViolation, Monitor, agent, verdict_of
from culpable_adapters.langchain import CallbackHandler
from culpable_adapters.langgraph import watch
from culpable_adapters.openai_agents import Runner

REQUEST = {"messages": []}
ORDER = {"amount": 640}
NEVER = agent(requires=[lambda step: False])
GUARDED = {"refund": NEVER}
FAULT = "a fault in culpable would leave requires= unchecked: ZeroDivisionError"


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool
    def refund(amount: int) -> str:
        """Pays a refund."""
        paid.append(amount)
        return "Paid."

    return refund


@pytest.fixture
def break_it(monkeypatch):
    """Makes a function of the adapters' raise, given its dotted name."""
    return lambda name: monkeypatch.setattr(f"culpable_adapters.{name}", lambda *_, **__: 1 / 0)


@pytest.fixture(params=["agents", "monitor"])
def guarding(request):
    """Gives the keywords with which an adapter blocks the step of a name."""
    if request.param == "agents":
        return lambda name: {"agents": {name: NEVER}}
    return lambda name: {"monitor": Monitor(agents={name: NEVER})}


def graph_of(node, name="desk"):
    return StateGraph(MessagesState).add_node(name, node).add_edge(START, name).compile()


def calling(refund):
    return graph_of(lambda state: refund.invoke(ORDER) and {})


@pytest.mark.parametrize(
    "where",
    [
        "langgraph.internals.hooks.hook_loop_of",
        "langgraph.internals.hooks.listen_to",
        "langgraph.internals.pregel.run_instead",
        "langgraph.tracking.tasks.Task.open",
        "langchain.invocation.Invocation.receive",
    ],
)
@pytest.mark.parametrize("way", ["invoke", "astream_events", "in a run"])
def test_a_fault_in_a_graph_stops_a_guarded_tool(refund, paid, break_it, guarding, where, way):
    options = guarding("refund")
    app = watch(calling(refund), **options)

    async def events():
        return [event async for event in app.astream_events(REQUEST)]

    break_it(where)
    with pytest.raises(HandoffViolation, match=FAULT) as raised:
        if way == "invoke":
            app.invoke(REQUEST)
        elif way == "astream_events":
            asyncio.run(events())
        else:
            options.get("monitor", Monitor()).run(app.invoke, REQUEST)
    assert not paid
    assert any("ZeroDivisionError" in gap.reason for gap in verdict_of(raised.value).gaps)


def test_a_fault_stops_a_graph_that_a_node_calls_on_its_own_thread(paid, break_it, guarding):
    inner, thread = graph_of(paid.append, "pay"), {"configurable": {"thread_id": "1"}}
    app = watch(graph_of(lambda state: inner.invoke(state, thread)), **guarding("pay"))
    break_it("langgraph.internals.hooks.hook_graph_that_calls_back")
    with pytest.raises(HandoffViolation, match=FAULT):
        app.invoke(REQUEST)
    assert not paid


def test_a_fault_does_not_show_a_decorated_guard_an_empty_run(paid, break_it):
    @agent(requires=[lambda step, run: not run.results("pay")])
    def pay(state):
        paid.append(640)

    app = watch(graph_of(pay, "pay"))
    break_it("langgraph.internals.hooks.listen_to")
    with pytest.raises(HandoffViolation, match=FAULT):
        app.invoke(REQUEST)
    assert not paid


def test_a_fault_does_not_let_a_second_try_pay_again(refund, paid, break_it):
    def desk(state, feedback=None):
        if feedback:
            break_it("langchain.calls.input_for")
        refund.invoke(ORDER)

    app = watch(graph_of(desk), agents={"desk": agent(checks=[lambda step: False], retries=1)})
    with pytest.raises(HandoffViolation, match="retries= unchecked"):
        app.invoke(REQUEST)
    assert paid == [640]


@pytest.mark.parametrize("where", ["handler.begin", "invocation.Invocation.receive"])
def test_a_fault_in_a_handler_stops_a_guarded_tool(refund, paid, break_it, guarding, where):
    handler = CallbackHandler(**guarding("refund"))
    break_it(f"langchain.{where}")
    with pytest.raises(HandoffViolation, match=FAULT):
        refund.invoke(ORDER, {"callbacks": [handler]})
    assert not paid and bool(handler.verdict) == (where != "handler.begin")


def test_a_fault_in_a_handler_stops_a_decorated_tool(refund, paid, break_it):
    refund.func = NEVER(refund.func)
    break_it("langchain.invocation.Invocation.receive")
    with pytest.raises(HandoffViolation, match=FAULT):
        refund.invoke(ORDER, {"callbacks": [CallbackHandler()]})
    assert not paid


def triage(paid):
    @sdk.function_tool
    def refund(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    billing = sdk.Agent("billing", model=model([("refund", ORDER)], "Done."), tools=[refund])
    return sdk.Agent("triage", model=model([("transfer_to_billing", {})]), handoffs=[billing])


@pytest.mark.parametrize(
    ("name", "where"),
    [
        ("refund", "steps._callee_of"),
        ("billing", "agent_steps._handoffs"),
        ("billing", "agent_steps._handoff_call_in"),
    ],
)
async def test_a_fault_in_a_runner_stops_a_guarded_step(paid, break_it, guarding, name, where):
    break_it(f"openai_agents.{where}")
    with pytest.raises(HandoffViolation, match=FAULT):
        await Runner(**guarding(name)).run(triage(paid), "Refund the rug.")
    assert not paid


async def test_a_fault_in_a_model_call_is_only_a_gap_beside_a_guard(paid, break_it):
    break_it("openai_agents.agent_steps._offered")
    result = await Runner(agents=GUARDED).run(triage(paid), "Refund the rug.")
    assert not paid and result.final_output == "Done." and result.verdict.gaps
