"""A guard is never dropped. Where it cannot be enforced, its step does not run."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import agents as sdk
import pytest
from langchain_core.runnables import RunnableLambda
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


@pytest.mark.parametrize("how", ["as a node", "on its own thread", "without callbacks"])
@pytest.mark.parametrize("guarded", ["outer", "inner"])
def test_of_two_watched_graphs_either_may_guard_a_tool(refund, paid, guarded, how):
    agents = {"refund": agent(effects=True), "desk": agent(requires=[lambda step: True])}
    options = {"outer": agents, "inner": agents} | {guarded: GUARDED}
    graph = calling(refund)
    if how == "without callbacks":
        graph = graph_of(lambda state: refund.run(ORDER) and {})
    inner = watch(graph, agents=options["inner"])

    def apart(state):
        return inner.invoke(state, {"configurable": {"thread_id": "1"}})

    outer = graph_of(apart if how == "on its own thread" else inner)
    with pytest.raises(HandoffViolation, match="refund was blocked"):
        watch(outer, agents=options["outer"]).invoke(REQUEST)
    assert not paid


def test_a_graphs_guard_does_not_reach_the_next_graph_of_its_run(refund, paid):
    agents = {"refund": agent(requires=[lambda step: step.kind == "agent"])}
    first = watch(graph_of(lambda state: {}, "refund"), agents=agents)
    second = watch(graph_of(lambda state: refund.run(ORDER) and {}))
    Monitor().run(lambda: second.invoke(first.invoke(REQUEST)))
    assert paid == [640]


def test_a_tool_is_guarded_in_a_chain_that_has_a_handler_of_its_own(refund, paid):
    def desk(state, config):
        config["callbacks"].add_handler(CallbackHandler())
        (RunnableLambda(lambda state: ORDER) | refund).invoke(state, config)

    with pytest.raises(HandoffViolation, match="refund was blocked"):
        watch(graph_of(desk), agents=GUARDED).invoke(REQUEST)
    assert not paid


@pytest.mark.parametrize("enabled", [True, False])
def test_a_handler_guards_a_tool_that_is_called_without_callbacks(refund, paid, enabled):
    for handler in (
        CallbackHandler(Monitor(enabled=enabled), agents=GUARDED),
        CallbackHandler(Monitor(enabled=enabled, agents=GUARDED)),
    ):
        with pytest.raises(HandoffViolation, match="refund was blocked"):
            RunnableLambda(lambda order: refund.run(order)).invoke(ORDER, {"callbacks": [handler]})
    assert not paid


def test_a_guard_is_refused_where_another_records_the_tool(refund, paid):
    guarding, other = CallbackHandler(agents=GUARDED), CallbackHandler()
    with pytest.raises(HandoffViolation, match="cannot be enforced: another handler"):
        refund.invoke(ORDER, {"callbacks": [other, guarding]})
    with pytest.raises(HandoffViolation, match="cannot be enforced: another handler"):
        watch(calling(refund)).invoke(REQUEST, {"callbacks": [guarding]})
    assert not paid and other.run.ending == "raised"


def test_a_guard_that_both_recorders_have_is_not_refused(refund, paid):
    agents = {"refund": agent(requires=[lambda step: True])}
    config = {"callbacks": [CallbackHandler(agents=agents)]}
    watch(calling(refund), agents=agents).invoke(REQUEST, config)
    assert paid == [640]


def test_a_guard_is_refused_on_a_thread_that_is_in_no_run(refund, paid):
    def desk(state, config):
        with ThreadPoolExecutor() as pool:
            pool.submit(refund.invoke, ORDER, config).result()

    with pytest.raises(HandoffViolation, match="cannot be enforced: it was called outside"):
        watch(graph_of(desk), agents=GUARDED).invoke(REQUEST)
    assert not paid


@pytest.mark.parametrize("adapter", ["watch", "handler", "runner"])
def test_a_monitors_guard_is_refused_in_another_monitors_run(refund, paid, adapter):
    monitor = Monitor(agents=GUARDED)

    def pipeline():
        if adapter == "watch":
            watch(calling(refund), monitor).invoke(REQUEST)
        elif adapter == "handler":
            refund.invoke(ORDER, {"callbacks": [CallbackHandler(monitor)]})
        else:
            asyncio.run(Runner(monitor).run(triage(paid), "Refund the rug."))

    with pytest.raises(HandoffViolation, match="cannot be enforced: its monitor"):
        Monitor().run(pipeline)
    assert not paid


def test_a_result_that_a_fault_has_lost_does_not_let_a_tool_pay_twice(refund, paid, break_it):
    only_once = agent(requires=[lambda step, run: not run.results("refund")])
    graph = graph_of(lambda state: refund.invoke(ORDER) and refund.invoke(ORDER))
    break_it("langchain.calls.content_of_result")
    with pytest.raises(HandoffViolation, match="off the record"):
        watch(graph, agents={"refund": only_once}).invoke(REQUEST)
    assert paid == [640]


def test_a_handlers_guard_on_a_node_of_a_watched_graph_is_refused(paid):
    app = watch(graph_of(paid.append, "pay"))
    with pytest.raises(HandoffViolation, match="cannot be enforced: the graph is watched"):
        app.invoke(REQUEST, {"callbacks": [CallbackHandler(agents={"pay": NEVER})]})
    assert not paid


def desk_that_asks(worker, **options):
    turns = [("ask", {"input": "Refund the rug."})], "Done."
    tool = worker.as_tool("ask", "Handles refunds.", **options)
    return sdk.Agent("desk", model=model(*turns), tools=[tool])


@pytest.mark.parametrize("name", ["triage", "billing", "refund"])
@pytest.mark.parametrize("handoff", [lambda target: target, sdk.handoff])
async def test_a_guard_within_an_agent_tool_needs_the_hooks(paid, guarding, name, handoff):
    worker = triage(paid)
    worker.handoffs = [handoff(worker.handoffs[0])]
    with pytest.raises(HandoffViolation, match=rf"{name} has requires=.* within ask.*Runner.hooks"):
        await Runner(**guarding(name)).run(desk_that_asks(worker), "Hello")
    assert not paid


async def test_a_guard_within_an_agent_tool_holds_with_the_hooks(paid, guarding):
    desk = desk_that_asks(triage(paid), hooks=Runner.hooks)
    result = await Runner(**guarding("refund")).run(desk, "Hello")
    assert not paid and result.final_output == "Done."


async def test_an_agent_tool_needs_no_hooks_for_a_guard_outside_it(paid):
    runner = Runner(agents={"ask": agent(requires=[lambda step: True])})
    await runner.run(desk_that_asks(triage(paid)), "Hello")
    assert paid == [640]


async def test_a_decorated_tool_within_an_agent_tool_needs_no_hooks(paid):
    @sdk.function_tool
    @agent
    def refund(amount: int) -> None:
        paid.append(amount)

    billing = sdk.Agent("billing", model=model([("refund", ORDER)], "Done."), tools=[refund])
    with pytest.raises(HandoffViolation, match="refund was blocked"):
        await Runner(Monitor(agents=GUARDED)).run(desk_that_asks(billing), "Hello")
    assert not paid
