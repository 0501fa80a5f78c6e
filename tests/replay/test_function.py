import asyncio
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from tests.adapters.langgraph.test_replay_tools import Caller
from tests.replay.refunds import gaps_of

from culpable import Monitor, Repair, agent
from culpable_adapters.langgraph import watch

monitor = Monitor(outcome=lambda run: "30" in str(run.output))


def tried(pipeline, *repairs):
    is_async = asyncio.iscoroutinefunction(pipeline)
    result = asyncio.run(monitor.arun(pipeline, "q")) if is_async else monitor.run(pipeline, "q")
    return monitor.diagnose(result.run, replay=pipeline, repairs=repairs)


@agent
def retrieve(question, most=2):
    return [90, 30][:most]


@agent
def draft(days):
    return f"{days[0]} days"


def support(question):
    return draft(retrieve(question, most=2))


def current(question, most):
    return [30]


@pytest.mark.parametrize(
    "fix",
    [
        current,
        agent(name="retrieve")(current),
        lambda question, most: sorted(retrieve(question, most)),
        lambda question, most: [min(retrieve(question) + retrieve(question, 1))],
    ],
    ids=["plain", "decorated", "around the agent", "around it twice"],
)
def test_a_function_that_mends_the_run_confirms_its_agent(fix):
    cause = tried(support, Repair.function("retrieve", fix)).cause
    assert (cause.agent, cause.basis) == ("retrieve", "replayed")
    assert "in place of retrieve mends the run" in cause.reason


@pytest.mark.parametrize("fix", [lambda question, most: [60], lambda: [30], lambda *a, **k: 1 / 0])
def test_a_function_that_does_not_mend_it_accuses_nobody(fix):
    assert tried(support, Repair.function("retrieve", fix)).cause is None


def test_it_is_held_to_the_agents_checks_as_one_step():
    days = agent(name="days", checks=[lambda step: step.output <= 30])(lambda question: 90)
    run = Monitor().run(days, "q")
    capped = Repair.function("days", lambda question: min(days(question), 30))
    assert Monitor().verify(run, days, repairs=[capped]).fixed == 1
    worse = Repair.function("days", lambda question: 60)
    assert Monitor().verify(run, days, repairs=[worse]).still_failing == 1


class Library:
    def __init__(self):
        self.pages = [90, 30]

    @agent
    def find(self, question):
        return self.pages


@pytest.mark.parametrize("fix", [lambda self, question: self.pages[1:], lambda question: [30]])
def test_in_place_of_a_method_it_gets_self_if_it_asks(fix):
    verdict = tried(lambda q: draft(Library().find(q)), Repair.function("Library.find", fix))
    assert (verdict.cause.agent, verdict.cause.basis) == ("find", "replayed")


async def acurrent(question, most=1):
    return [30]


@pytest.mark.parametrize("fix", [acurrent, lambda question: [30]])
def test_an_async_agent_takes_either_kind(fix):
    @agent
    async def fetch(question):
        return [90]

    async def pipeline(question):
        return draft(await asyncio.create_task(fetch(question)))

    assert tried(pipeline, Repair.function("fetch", fix)).cause.agent == "fetch"


def test_a_sync_agent_takes_no_async_function():
    assert "acurrent is async" in gaps_of(tried(support, Repair.function("retrieve", acurrent)))


def test_a_generator_takes_a_generator():
    @agent
    def pages(question):
        yield from (90, 30)

    def fix(question):
        yield min(pages(question))

    assert tried(lambda q: draft([*pages(q)]), Repair.function("pages", fix)).cause.agent == "pages"


def test_no_function_repeats_an_effect():
    paid = []

    def pay(question):
        paid.append(question)
        return [90]

    refund = agent(name="refund", effects=True)(pay)

    def pipeline(question):
        return draft(refund(question))

    for fix in (pay, agent(effects=True)(pay)):
        assert "agent(effects=False)" in gaps_of(tried(pipeline, Repair.function("refund", fix)))
    around = agent(effects=False)(lambda question: [refund(question)[0] - 60])
    assert tried(pipeline, Repair.function("refund", around)).cause.agent == "refund"
    assert paid == ["q"] * 3  # Once in each of the three recorded runs.


@pytest.mark.parametrize("wrong", ["text", None, tool(description="A tool.")(current)])
def test_what_is_no_function_is_refused(wrong):
    with pytest.raises(TypeError, match="takes a function"):
        Repair.function("retrieve", wrong)


class State(TypedDict, total=False):
    question: str
    days: int
    reply: str


def graph_with(node):
    graph = StateGraph(State).add_node("retrieve", node).add_edge(START, "retrieve")
    graph.add_node("quote", lambda state: {"reply": f"{state['days']} days"})
    graph.add_node("usual", lambda state: {"reply": "30 days"})
    graph.add_conditional_edges(
        "retrieve", agent(name="pick")(lambda s: "quote"), ["quote", "usual"]
    )
    return watch(graph.compile(), monitor, output="reply")


@agent
def stale(state):
    return {"days": 90}


def with_config(state, config):
    return {"days": 30 if config["metadata"]["langgraph_node"] == "retrieve" else 0}


async def later(state):
    return {"days": 30}


@pytest.mark.parametrize(
    ("name", "fix", "method"),
    [
        ("retrieve", with_config, "invoke"),
        ("retrieve", with_config, "ainvoke"),
        ("retrieve", later, "ainvoke"),
        ("retrieve", lambda state: {"days": stale(state)["days"] - 60}, "invoke"),
        ("pick", lambda state: "usual", "invoke"),
    ],
)
def test_it_stands_in_for_a_node_or_a_router(name, fix, method):
    app = graph_with(stale)
    run = app.invoke({"question": "q"}).run
    repairs = [Repair.function(name, fix)]
    cause = monitor.diagnose(run, replay=getattr(app, method), repairs=repairs).cause
    assert (cause.agent, cause.basis) == (name, "replayed")


def test_an_async_node_in_a_sync_graph_is_a_gap():
    app = graph_with(stale)
    run, repairs = app.invoke({"question": "q"}).run, [Repair.function("retrieve", later)]
    assert "pass the graph's ainvoke" in gaps_of(monitor.diagnose(run, replay=app, repairs=repairs))


def test_a_tool_that_the_function_calls_is_held_back():
    calls = []

    @tool
    def policy(question: str) -> int:
        """Looks it up."""
        calls.append(question)
        return 90

    app = graph_with(lambda state: {"days": policy.invoke(state["question"])})
    run = app.invoke({"question": "q"}).run
    fix = Repair.function("retrieve", lambda state: {"days": policy.invoke(state["question"]) - 60})
    assert monitor.diagnose(run, replay=app, repairs=[fix]).cause.agent == "retrieve"
    assert calls == ["q"]


@pytest.mark.parametrize("decorate", [agent, lambda function: function])
def test_it_stands_in_for_a_models_tool(decorate):
    calls = []

    def charge(order: str) -> str:
        """Charges."""
        calls.append(order)
        return "ninety"

    reads_right = Monitor(outcome=lambda run: run.output["messages"][-1]["content"] == "A1: thirty")
    app = watch(create_agent(Caller(), [tool(decorate(charge))]), reads_right)
    state = app.invoke({"messages": [("user", "A1")]})
    fix = Repair.function("charge", lambda order: f"{order}: thirty")
    assert (reads_right.verify(state, app, repairs=[fix]).fixed, calls) == (1, ["A1"])


def test_it_stands_in_for_a_task():
    @task
    def look_up(question):
        return 90

    @entrypoint()
    def workflow(question):
        return {"reply": f"{look_up(question).result()} days"}

    app = watch(workflow, monitor)
    fix = Repair.function("look_up", lambda question: 30)
    assert monitor.verify(app.invoke("q"), app, repairs=[fix]).fixed == 1
