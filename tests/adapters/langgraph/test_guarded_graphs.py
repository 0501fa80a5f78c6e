import asyncio
import contextlib
import threading
import uuid
from collections.abc import Callable
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from culpable import HandoffViolation, Monitor, Signal, agent, rubrics, score, verdict_of
from culpable.testing import ScriptedJudge
from culpable_adapters.langchain import CallbackHandler
from culpable_adapters.langgraph import watch

REQUEST = {"messages": [("user", "Refund the rug, please.")]}


class Scripted(BaseChatModel):
    next_reply: Callable
    prompts: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.prompts.append(messages)
        return ChatResult(generations=[ChatGeneration(message=self.next_reply())])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        reply = self._generate(messages).generations[0].message
        yield ChatGenerationChunk(
            message=AIMessageChunk(reply.content, tool_calls=reply.tool_calls)
        )


def model(*turns):
    """A turn is a text, or the amounts of the refunds that it asks for."""
    waiting = iter(turns)

    def next_reply():
        turn = next(waiting)
        if isinstance(turn, str):
            return AIMessage(turn)
        calls = [{"name": "refund", "args": {"amount": n}, "id": uuid.uuid4().hex} for n in turn]
        return AIMessage("", tool_calls=calls)

    return Scripted(next_reply=next_reply, prompts=[])


def refund_tool(decorate=lambda function: function):
    paid = []

    @tool
    @decorate
    def refund(amount: int, note: str = "") -> str:
        """Pays a refund."""
        paid.append(amount)
        return "Paid."

    return refund, paid


def as_node(worker, name="desk", **options):
    graph = StateGraph(MessagesState).add_node(name, worker).add_edge(START, name)
    return graph.compile(**options)


def under_the_cap(step):
    if step.input["amount"] > 500:
        raise AssertionError("over the cap")
    return True


def promises_no_date(step):
    if "Tuesday" in str(step.output):
        raise AssertionError("it promises a date")  # pytest would add to an `assert`'s message.
    return True


CAPPED = {"refund": agent(requires=[under_the_cap])}


@pytest.fixture(params=["invoke", "ainvoke"])
def invoke(request):
    if request.param == "invoke":
        return lambda app, *args: app.invoke(*args)
    return lambda app, *args: asyncio.run(app.ainvoke(*args))


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("given", ["agents", "decorator", "monitor"])
def test_the_model_is_told_why_and_what_it_makes_good_is_a_bystander(invoke, depth, given):
    refund, paid = refund_tool(*[CAPPED["refund"]] * (given == "decorator"))
    scripted = model([640], [164], "Done.")
    graph = create_agent(scripted, [refund])
    for level in range(depth):
        graph = as_node(graph, f"level_{level}")
    monitor = Monitor(agents=CAPPED if given == "monitor" else None)
    agents = CAPPED if given == "agents" else {"refund": agent(effects=True)}
    verdict = invoke(watch(graph, monitor, agents=agents), REQUEST).verdict
    told = scripted.prompts[1][-1]
    assert paid == [164] and told.status == "error" and "over the cap" in told.content
    assert verdict.cause is None and not verdict.warnings and not verdict.gaps
    assert [(each.reason, each.excuse) for each in verdict.bystanders] == [
        ("over the cap", "recovered")
    ]


@pytest.mark.parametrize("first", [[640], [640, 20]])
def test_a_block_that_is_not_made_good_is_the_cause(invoke, first):
    refund, _ = refund_tool()
    app = watch(as_node(create_agent(model(first, "Sorry."), [refund])), agents=CAPPED)
    verdict = invoke(app, REQUEST).verdict
    assert (verdict.cause.agent, verdict.cause.category) == ("desk", "under_the_cap")
    assert not verdict.secondary


@pytest.mark.parametrize("options", [{}, {"handle_tool_errors": True}])
def test_a_model_that_keeps_asking_is_stopped(invoke, options):
    refund, paid = refund_tool()
    scripted = model(*[[600 + n] for n in range(20)])
    graph = StateGraph(MessagesState).add_node("tools", ToolNode([refund], **options))
    graph.add_node("desk", lambda state: {"messages": [scripted.invoke(state["messages"])]})
    graph.add_edge(START, "desk").add_conditional_edges("desk", tools_condition)
    with pytest.raises(HandoffViolation, match="over the cap") as raised:
        invoke(watch(graph.add_edge("tools", "desk").compile(), agents=CAPPED), REQUEST)
    cause = verdict_of(raised.value).cause
    assert not paid and len(scripted.prompts) == 4
    assert {each.category for each in verdict_of(raised.value).secondary} <= {"under_the_cap"}
    assert (cause.agent, cause.category) == ("desk", "under_the_cap")


def test_a_monitor_that_is_off_still_blocks_and_keeps_no_record(invoke, tmp_path, events):
    refund, paid = refund_tool()
    graph = create_agent(model([640], [164], "Done."), [refund])
    app = watch(graph, Monitor(enabled=False, record=tmp_path), agents=CAPPED)
    assert not invoke(app, REQUEST).verdict.run.steps and paid == [164]
    assert not events("verdict") and not list(tmp_path.glob("*.jsonl*"))


@pytest.mark.parametrize("recorder", ["watch", "handler"])
async def test_a_tools_precondition_reads_the_conversation_off_the_event_loop(recorder):
    seen = []

    def looks(step, run):
        seen.append((threading.current_thread(), [each["role"] for each in run.messages]))
        return step.input["amount"] < 500

    refund, paid = refund_tool()
    graph = create_agent(model([640], [164], "Done."), [refund], system_prompt="Be fair.")
    agents = {"refund": agent(requires=[looks])}
    if recorder == "watch":
        await watch(graph, agents=agents).ainvoke(REQUEST)
    else:
        await graph.ainvoke(REQUEST, {"callbacks": [CallbackHandler(agents=agents)]})
    assert paid == [164] and seen[0][1] == ["system", "user", "assistant"]
    assert seen[0][0] is not threading.current_thread()


async def test_a_strict_check_stops_a_chain_from_off_the_event_loop():
    threads, paid = [], []
    spec = agent(checks=[lambda step: bool(threads.append(threading.current_thread()))])
    chain = RunnableLambda(lambda text: 6600, name="read") | paid.append
    handler = CallbackHandler(Monitor(strict=True), agents={"read": spec})
    with pytest.raises(HandoffViolation):
        await chain.ainvoke("Invoice 7", {"callbacks": [handler]})
    assert not paid and handler.verdict.cause.agent == "read"
    assert len(threads) == 1 and threads[0] is not threading.current_thread()


def test_the_judge_blocks_an_action_with_its_reason(invoke):
    refund, paid = refund_tool()
    scripted = model([119], [164], "Done.")
    judge = ScriptedJudge(
        lambda asked: asked.output["input"]["amount"] == 164 or "That is the lamp."
    )
    graph = create_agent(scripted, [refund])
    app = watch(graph, Monitor(judge=judge), agents={"refund": agent(requires=[rubrics.ACTION])})
    (bystander,) = invoke(app, REQUEST).verdict.bystanders
    assert paid == [164] and bystander.basis == "judged"
    assert "That is the lamp." in scripted.prompts[1][-1].content


@pytest.mark.parametrize("precondition", [under_the_cap, rubrics.ACTION])
def test_a_rerun_blocks_what_was_blocked_and_pays_nothing(precondition):
    refund, paid = refund_tool()
    judge = ScriptedJudge(lambda asked: asked.output["input"]["amount"] < 500)
    monitor = Monitor(judge=judge, replayable=True)
    graph = as_node(create_agent(model(*[[640], [164], "Done."] * 4), [refund]))
    agents = {"refund": agent(requires=[precondition]), "desk": agent(checks=[promises_no_date])}
    app = watch(graph, monitor, agents=agents)
    assert "1 still good" in str(monitor.verify([app.invoke(REQUEST).run], app)) and paid == [164]


class Invoice(TypedDict, total=False):
    amount: int
    reply: str


def invoice_graph(read, paid):
    graph = StateGraph(Invoice).add_node("read", read).add_edge(START, "read")
    graph.add_node("pay", lambda state: paid.append(state["amount"])).add_edge("read", "pay")
    return graph.compile()


@pytest.mark.parametrize(
    "agents",
    [
        {"pay": agent(requires=[under_the_cap])},
        {"read": agent(checks=[lambda step: step.output["amount"] <= 500], strict=True)},
    ],
)
def test_a_node_is_stopped_by_its_precondition_or_by_a_strict_check_before_it(invoke, agents):
    paid = []
    read = RunnableLambda(lambda state: 6600) | (lambda amount: {"amount": amount})
    with pytest.raises(HandoffViolation) as raised:
        invoke(watch(invoice_graph(read, paid), agents=agents), {})
    verdict = verdict_of(raised.value)
    assert not paid and verdict.cause.agent == "read" and not verdict.secondary
    assert verdict.cause.category in ("under_the_cap", "<lambda>")


@pytest.mark.parametrize("is_decorated", [True, False])
def test_a_node_gets_the_reason_as_feedback(invoke, is_decorated):
    def read(state, feedback=None):
        return {"amount": 66, "reply": feedback or "Tuesday"}

    spec, paid = agent(checks=[promises_no_date], retries=1), []
    graph = invoice_graph(spec(read) if is_decorated else read, paid)
    state = invoke(watch(graph, output="reply", agents={} if is_decorated else {"read": spec}), {})
    assert state["reply"] == "it promises a date" and paid == [66]
    assert state.verdict.status == "passed" and len(state.verdict.bystanders) == 1


def test_a_task_is_blocked_and_tried_again():
    @task
    def write(order, feedback=None):
        return "Soon" if feedback else "Tuesday"

    flow = entrypoint()(lambda order: write(order).result())
    spec = agent(requires=[under_the_cap], checks=[promises_no_date], retries=1)
    app = watch(flow, agents={"write": spec})
    assert app.invoke({"amount": 5}) == "Soon"
    with pytest.raises(HandoffViolation):
        app.invoke({"amount": 6600})


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_worker_carries_on_and_repeats_no_action(invoke, is_wrapped):
    refund, paid = refund_tool()
    scripted = model([164], "It arrives on Tuesday.", [164], "It is paid.")
    worker = create_agent(scripted, [refund])
    node = (lambda state: worker.invoke(state)) if is_wrapped else worker
    graph = as_node(node, checkpointer=InMemorySaver())
    app = watch(graph, agents={"desk": agent(checks=[promises_no_date], retries=1)})
    state = invoke(app, REQUEST, {"configurable": {"thread_id": "1"}})
    assert paid == [164] and "not repeated" in scripted.prompts[3][-1].content
    assert [each.type for each in scripted.prompts[2]] == ["human", "ai", "tool", "ai", "human"]
    assert "it promises a date" in scripted.prompts[2][-1].content
    assert [each.type for each in state["messages"]] == ["human", "ai", "tool", "ai", "tool", "ai"]
    assert state.verdict.status == "passed" and len(state.verdict.bystanders) == 1
    assert not state.verdict.warnings


def test_a_worker_that_pauses_in_its_second_try_is_resumed_there():
    paid = []

    @tool
    def refund(amount: int) -> str:
        """Pays a refund, and asks before a second one."""
        if paid:
            interrupt("Again?")
        paid.append(amount)
        return "Paid."

    worker = create_agent(model([1], "On Tuesday.", [2], "Done."), [refund])
    graph = as_node(worker, checkpointer=InMemorySaver())
    app = watch(graph, agents={"desk": agent(checks=[promises_no_date], retries=1)})
    config = {"configurable": {"thread_id": "1"}}
    app.invoke(REQUEST, config)
    state = app.invoke(Command(resume="yes"), config)
    assert [each.content for each in state["messages"][1:]] == ["", "Paid.", "", "Paid.", "Done."]
    assert paid == [1, 2] and state.verdict.status == "passed" and not state.verdict.warnings


@pytest.mark.parametrize(
    "call",
    [lambda t: t.run({"amount": 640}), lambda t: t.invoke({"amount": 640}, {"callbacks": []})],
)
def test_a_tool_that_is_called_without_the_graphs_callbacks_is_blocked_too(call):
    refund, paid = refund_tool()
    with pytest.raises(HandoffViolation):
        watch(as_node(lambda state: call(refund) and {}), agents=CAPPED).invoke(REQUEST)
    assert not paid


def test_a_node_that_would_pay_again_keeps_its_first_answer(invoke):
    refund, paid = refund_tool()

    def read(state, feedback=None):
        refund.invoke({"amount": 164})
        return {"amount": 1, "reply": feedback or "Tuesday"}

    agents = {"read": agent(checks=[promises_no_date], retries=2)}
    state = invoke(watch(invoice_graph(read, []), output="reply", agents=agents), {})
    assert paid == [164] and state["reply"] == "Tuesday" and not state.verdict.gaps
    assert state.verdict.cause.category == "promises_no_date"


@pytest.mark.parametrize("node", ["desk", "model"])
@pytest.mark.parametrize("how", ["messages", "updates", "values", "events"])
async def test_no_stream_shows_an_answer_that_was_turned_down(how, node):
    graph = as_node(create_agent(model("On Tuesday.", "At customs."), []))
    app = watch(graph, agents={node: agent(checks=[promises_no_date], retries=1)})
    if how == "events":
        chunks = app.astream_events(REQUEST, version="v2")
    else:
        chunks = app.astream(REQUEST, stream_mode=how, subgraphs=True)
    seen = str([chunk async for chunk in chunks])
    assert "customs" in seen and "Tuesday" not in seen


def test_a_guard_on_a_router_is_refused_and_not_dropped():
    def route(state):
        return END

    graph = StateGraph(Invoice).add_node("read", lambda state: {}).add_edge(START, "read")
    graph.add_conditional_edges("read", route)
    with pytest.raises(ValueError, match="requires=, which cannot be enforced"):
        watch(graph.compile(), agents={"route": agent(requires=[under_the_cap])}).invoke({})


def test_two_calls_of_one_reply_do_not_outrun_a_precondition(invoke):
    paid, crowd = [], threading.Barrier(2)

    @tool
    def refund(amount: int) -> str:
        """Pays a refund."""
        with contextlib.suppress(threading.BrokenBarrierError):
            crowd.wait(0.05)  # It gives the other call the time to get in.
        paid.append(amount)
        return "Paid."

    only_once = agent(requires=[lambda step, run: not run.results("refund")])
    graph = create_agent(model([164, 164], "Done."), [refund])
    state = invoke(watch(graph, agents={"refund": only_once}), REQUEST)
    results = [each.status for each in state["messages"] if each.type == "tool"]
    assert paid == [164] and sorted(results) == ["error", "success"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_block_is_not_logged_as_a_crash_of_a_callback(invoke, is_async, caplog):
    refund, paid = refund_tool()
    if is_async:
        refund.coroutine = lambda **arguments: asyncio.to_thread(refund.func, **arguments)
    seen = []

    class Watching(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            seen.append(request.tool is refund)
            return handler(request)

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    graph = create_agent(model(*[[640]] * 4), [refund], middleware=[Watching()])
    with pytest.raises(HandoffViolation, match="over the cap"):
        invoke(watch(as_node(graph), agents=CAPPED), REQUEST)
    assert not paid and seen == [True] * 4
    assert not [each for each in caplog.records if each.name.startswith("langchain")]


def declined(invoke=lambda app, request: app.invoke(request), agents=CAPPED, **options):
    """The verdict on a worker that is blocked, and then tells the customer so."""
    refund, _ = refund_tool()
    worker = create_agent(model([640], "That is over our limit."), [refund])
    return invoke(watch(as_node(worker), Monitor(**options), agents=agents), REQUEST).verdict


@pytest.mark.parametrize(
    "options",
    [
        {"judge": ScriptedJudge(review={})},
        {"judge": ScriptedJudge(review={"desk": {"reason": "It was curt.", "harm": False}})},
        {"outcome": lambda run: True},
    ],
    ids=["review", "slip", "outcome"],
)
def test_a_block_is_a_bystander_once_the_result_has_passed(invoke, options):
    verdict = declined(invoke, **options)
    assert verdict.status == "passed"
    assert [(b.category, b.excuse) for b in verdict.bystanders] == [
        ("under_the_cap", "good_outcome")
    ]
    assert [(each.rule, each.count) for each in score([verdict]).guards] == [("under_the_cap", 1)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"outcome": lambda run: False},
        {"judge": ScriptedJudge(review={}), "review": False},
        {"judge": ScriptedJudge(generate=lambda prompt, schema: 1 / 0)},
        {"judge": ScriptedJudge(review={"desk": "It gave up."})},
        {"judge": ScriptedJudge(review={"desk": {"reason": "It lied.", "did": "words of nobody"}})},
    ],
    ids=["unchecked", "failed", "no review", "no answer", "harm", "unfounded harm"],
)
def test_otherwise_a_block_is_the_cause(options):
    assert declined(**options).cause.category == "under_the_cap"


def test_a_thumbs_down_makes_a_reviewed_block_the_cause_again():
    run = declined(judge=ScriptedJudge(review={})).run
    verdict = Monitor().diagnose(run, signals=[Signal(kind="rating", value=0)])
    assert verdict.cause.category == "under_the_cap"


@pytest.mark.parametrize("on", ["refund", "desk"])
def test_a_block_can_be_expected_on_the_tool_or_on_its_worker(on):
    normal = {"refund": {"requires": [under_the_cap]}, "desk": {}}
    normal[on]["expected"] = ["under_the_cap"]
    verdict = declined(agents={name: agent(**options) for name, options in normal.items()})
    assert verdict.cause is None and verdict.bystanders[0].excuse == "expected"


def test_a_blocked_call_of_a_prebuilt_agent_points_at_the_tool():
    verdict = declined()
    (tool_step,) = [step for step in verdict.run.steps if step.kind == "tool"]
    assert verdict.cause.source == tool_step.source is not None
