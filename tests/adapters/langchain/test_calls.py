import asyncio
from typing import Annotated

import pytest
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import InjectedToolArg, ToolException, tool
from pydantic import BaseModel
from tests.adapters.langchain.scripted import WAYS, says

from culpable import HandoffViolation, Monitor, agent
from culpable.testing import ScriptedJudge
from culpable_adapters.langchain import CallbackHandler
from culpable_adapters.langchain.calls import Calls

both_ways = pytest.mark.parametrize(
    "call", [WAYS["invoke"], WAYS["ainvoke"]], ids=["sync", "async"]
)


class Order(BaseModel):
    total: int


class Pages(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(agent(name="rank")(lambda query: f"all about {query}")(query))]


@tool
def look_up(order: str, db: Annotated[object, InjectedToolArg] = None) -> Order:
    """Find an order."""
    if order == "gone":
        raise ToolException("no such order")
    return Order(total=12)


def asked(name, **arguments):
    return {"type": "tool_call", "id": "call_1", "name": name, "args": arguments}


def within_a_step(work, specs=None, **options):
    """As a watched graph has it: a step is open, and only calls are heard."""
    config = {"callbacks": [Calls(specs)]}
    return Monitor(**options).run(agent(name="node")(lambda: work(config)))


def tool_agent(model, *tools):
    by_name = {each.name: each for each in tools}

    def helper(question):
        reply = model.invoke(question)
        while reply.tool_calls:
            use = RunnableLambda(lambda call: by_name[call["name"]].invoke(call), name="use")
            reply = model.invoke([reply, *use.batch(reply.tool_calls, {"max_concurrency": 1})])
        return reply.content

    return RunnableLambda(helper)


@both_ways
def test_a_tool_step_has_the_models_arguments_and_what_the_function_returned(call):
    request = asked("look_up", order="A1", db=object())
    result = within_a_step(lambda config: call(look_up, request, config))
    assert result.output == call(look_up, request, {})
    step = result.run.steps[1]
    assert (step.agent, step.kind, step.role, step.parent) == ("look_up", "tool", "tool", 0)
    assert (step.input, step.output) == ({"order": "A1"}, {"total": 12})


@both_ways
def test_an_error_that_the_tool_handled_is_still_its_error(call):
    forgiving = look_up.model_copy(update={"handle_tool_error": True})
    result = within_a_step(lambda config: call(forgiving, asked("look_up", order="gone"), config))
    assert result.output.content == "no such order"
    cause = result.verdict.cause
    assert (cause.agent, cause.reason) == ("look_up", "ToolException: no such order")


@both_ways
def test_strict_mode_refuses_a_tool_before_it_runs_and_blames_the_agent(call):
    paid = []

    @tool
    def refund(amount: int) -> str:
        """Pay back."""
        paid.append(amount)
        return "paid"

    limit = {"properties": {"amount": {"maximum": 100}}}
    handler = CallbackHandler(Monitor(strict=True), agents={"refund": agent(accepts=limit)})
    helper = tool_agent(says([("refund", {"amount": 900})], "done"), refund)
    with pytest.raises(HandoffViolation):
        call(helper, "Refund me", {"callbacks": [handler]})
    assert (paid, handler.verdict.cause.place) == ([], "helper -> refund")


@both_ways
def test_a_decorated_tool_is_one_step_with_its_own_contracts(call):
    @tool
    @agent(effects=True)
    def total(order: str) -> Order:
        """Add up."""
        return {"total": "lots"}

    result = within_a_step(lambda config: call(total, asked("total", order="A1"), config))
    _, step = result.run.steps
    assert (step.agent, step.kind, step.input, step.effects) == ("total", "tool", "A1", True)
    assert result.verdict.cause.problems[0].path == "total"


def test_a_retriever_holds_its_own_steps_and_not_the_later_ones():
    later = agent(name="later")(lambda: None)

    async def work():
        await Pages().ainvoke("refunds", {"callbacks": [Calls()]})
        later()

    run = asyncio.run(Monitor().arun(work)).run
    shape = [(step.agent, step.parent, step.after) for step in run.steps]
    assert shape == [("Pages", None, ()), ("rank", 0, ()), ("later", None, (0,))]
    assert (run.steps[0].kind, run.steps[0].effects) == ("tool", False)
    assert run.steps[0].output[0]["page_content"] == "all about refunds"


@pytest.mark.parametrize("call", WAYS.values(), ids=WAYS)
def test_a_model_call_is_recorded_alike_streamed_or_not(call):
    model = says([("look_up", {"order": "A1"})])
    _, step = within_a_step(lambda config: call(model, "hi", config)).run.steps
    assert (step.kind, step.parent, step.tokens_in, step.tokens_out) == ("model", 0, 11, 7)
    assert (step.output["type"], step.output["tool_calls"][0]["args"]) == ("ai", {"order": "A1"})


@both_ways
def test_a_fallback_within_a_step_makes_good_the_call_that_failed(call):
    model = says(TimeoutError("slow")).with_fallbacks([says("fine")])
    verdict = within_a_step(lambda config: call(model, "hi", config)).verdict
    assert (verdict.cause, [each.step for each in verdict.bystanders]) == (None, [1])


def test_parallel_tool_calls_follow_the_model_and_not_each_other():
    def work(config):
        says("both, please").invoke("hi", config)
        calls = [asked("look_up", order="A1"), asked("look_up", order="B2")]
        look_up.batch(calls, config | {"max_concurrency": 1})
        says("done").invoke("and?", config)

    run = within_a_step(work).run
    assert [step.after for step in run.steps] == [(), (), (1,), (1,), (2, 3)]
    assert (2, 3) not in [(edge.source, edge.target) for edge in run.edges]


def test_outside_a_run_calls_go_through():
    assert look_up.invoke({"order": "A1"}, {"callbacks": [Calls()]}) == Order(total=12)


def test_a_handler_inside_a_step_that_hears_calls_records_each_once():
    handler = CallbackHandler(agents={"look_up": agent(returns=str)})
    chain = RunnableLambda(lambda order: {"order": order}, name="ask") | look_up

    def work(config):
        return chain.invoke("A1", {"callbacks": [*config["callbacks"], handler]})

    result = within_a_step(work)
    assert [step.agent for step in result.run.steps] == ["node", "ask", "look_up"]
    assert result.verdict.cause.agent == "look_up"


@pytest.mark.parametrize("transfers", [True, False])
def test_the_judge_sees_a_steps_tool_calls_and_the_handoffs_it_made(transfers):
    command = pytest.importorskip("langgraph.types").Command

    @tool
    def transfer() -> object:
        """Hand over."""
        return command(goto="billing", update={"owner": "billing"})

    def triage(ticket):
        says("I will transfer you.").invoke(ticket)
        look_up.invoke({"order": "A1"})
        if transfers:
            transfer.invoke({})
        return "I will transfer you."

    judge = ScriptedJudge(lambda question: bool(question.goto) or "It promised a transfer.")
    handler = CallbackHandler(
        Monitor(judge=judge), agents={"triage": agent(rubric="Keeps its word.")}
    )
    RunnableLambda(triage).invoke("Charged twice", {"callbacks": [handler]})
    (question,) = judge.questions
    assert question.calls[0] == {
        "tool": "look_up",
        "input": {"order": "A1"},
        "output": {"total": 12},
    }
    assert question.goto == (("billing",) if transfers else ())
    assert handler.verdict.status == ("passed" if transfers else "attributed")


def test_an_interrupt_in_a_tool_is_a_pause_and_no_failure():
    create_agent = pytest.importorskip("langchain.agents").create_agent
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import interrupt

    @tool
    def confirm() -> str:
        """Ask a person."""
        return interrupt("Sure?")

    handler = CallbackHandler()
    app = create_agent(says([("confirm", {})]), [confirm], checkpointer=InMemorySaver())
    app.invoke({"messages": ["hi"]}, {"callbacks": [handler], "configurable": {"thread_id": "1"}})
    assert handler.verdict.status == "paused"
    assert [(s.agent, s.ending, s.error) for s in handler.run.steps[-2:]] == [
        ("tools", "paused", None),
        ("confirm", "paused", None),
    ]


@pytest.mark.parametrize("way", ["invoke", "stream", "ainvoke", "astream"])
def test_a_chat_model_on_a_wrapped_client_is_one_step(way):
    chat = pytest.importorskip("langchain_openai").ChatOpenAI
    from tests.adapters.openai.wire import Wire

    from culpable_adapters.openai import wrap

    wire = Wire("Thirty days.")
    client, aclient = wrap(wire.client()), wrap(wire.async_client())
    model = chat(
        model="small",
        api_key="unused",
        client=client.chat.completions,
        async_client=aclient.chat.completions,
        stream_usage=True,
    )

    def work(config):
        WAYS[way](model, "How long?", config)
        client.responses.create(model="other", input="And now?")

    steps = within_a_step(work).run.steps
    assert [(step.agent, step.tokens_in) for step in steps[1:]] == [("small", 11), ("other", 11)]


class TestReplay:
    def pipeline(self, pay):
        @agent
        def plan(ticket):
            return "wrong"

        @agent
        def act(decision):
            paid = pay.invoke(asked("pay", amount=5), {"callbacks": [Calls()]})
            assert isinstance(paid, ToolMessage)
            return f"{decision}, {paid.content}"

        return lambda ticket: act(plan(ticket))

    def diagnosed(self, pay):
        from culpable import Repair

        pipeline = self.pipeline(pay)
        monitor = Monitor(replayable=True, outcome=lambda run: run.output == "right, paid")
        run = monitor.run(pipeline, "ticket").run
        return monitor.diagnose(run, replay=pipeline, repairs=[Repair.output("plan", "right")])

    @pytest.mark.parametrize(
        ("decorate", "runs_again", "proves"),
        [
            (lambda function: function, False, False),
            (agent, False, True),
            (agent(effects=True), False, True),
            (agent(effects=False), True, True),
        ],
        ids=["plain", "decorated", "effects", "no effects"],
    )
    def test_a_tool_runs_only_if_it_has_no_effects(self, decorate, runs_again, proves):
        paid = []

        @tool
        @decorate
        def pay(amount: int) -> str:
            """Pay."""
            paid.append(amount)
            return "paid"

        verdict = self.diagnosed(pay)
        assert (len(paid) > 1) == runs_again
        if proves:
            assert (verdict.cause.agent, verdict.cause.basis) == ("plan", "replayed")
        else:
            assert any("pay must not run in a replay" in gap.reason for gap in verdict.gaps)


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
@pytest.mark.parametrize("in_a_chain", [True, False])
def test_a_watched_graph_is_recorded_once_though_a_handler_hears_it_too(way, in_a_chain):
    create_agent = pytest.importorskip("langchain.agents").create_agent
    from culpable_adapters.langgraph import watch

    graph = create_agent(says([("look_up", {"order": "A1"})], "done"), [look_up])
    app, handler = watch(graph, agents={"look_up": agent(returns=str)}), CallbackHandler()
    if in_a_chain:
        app = RunnableLambda(dict, name="before") | app | RunnableLambda(len, name="after")
    state = WAYS[way](app, {"messages": ["hi"]}, {"callbacks": [handler]})
    verdict = handler.verdict if in_a_chain else state.verdict
    steps = verdict.run.steps
    names = [step.agent for step in steps if step.kind != "router"]
    assert names[in_a_chain:][:6] == ["model", "Scripted", "tools", "look_up", "model", "Scripted"]
    assert (len(names), verdict.cause.agent) == (6 + 2 * in_a_chain, "look_up")
    if in_a_chain:
        assert steps[1].after == (0,)
        assert min(steps[-1].after) > 4
