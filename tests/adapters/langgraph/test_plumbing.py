"""A step is plumbing for what it runs, and never for its name."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import after_model, before_model
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent, tools_condition
from pydantic import BaseModel, Field
from tests.adapters.langgraph.features import chain, question, using

from culpable import agent, verdict_of
from culpable_adapters.langgraph import watch

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent has been moved")


@tool
def look_up() -> str:
    """Find the policy."""
    return "30 days"


def with_middleware():
    @before_model
    def trim(state, runtime):
        return None

    @after_model
    def audit(state, runtime):
        return None

    return create_agent(using("look_up"), [look_up], middleware=[trim, audit])


def with_hooks():
    hooks = {"pre_model_hook": lambda state: {}, "post_model_hook": lambda state: {}}
    return create_react_agent(using("look_up"), [look_up], **hooks)


prebuilt = pytest.mark.parametrize(
    ("build", "model", "hooks"),
    [
        (lambda: create_agent(using("look_up"), [look_up]), "model", set()),
        (with_middleware, "model", {"trim.before_model", "audit.after_model"}),
        (lambda: create_react_agent(using("look_up"), [look_up]), "agent", set()),
        (with_hooks, "agent", {"pre_model_hook", "post_model_hook"}),
    ],
    ids=["create_agent", "middleware", "create_react_agent", "hooks"],
)


def steps_of(graph, **options):
    return watch(graph, **options).invoke(question()).run.steps


def plumbing(steps):
    return {step.agent for step in steps if step.plumbing}


def routers(steps):
    names = {step.agent for step in steps if step.kind == "router"}
    assert names
    return names


def ask(state):
    return {"messages": [using("look_up").invoke(state["messages"])]}


@prebuilt
def test_all_of_an_outermost_agent_but_its_model_node_is_plumbing(build, model, hooks):
    steps = steps_of(build())
    assert plumbing(steps) == {"tools", *hooks, *routers(steps)}
    assert {model, "look_up"} <= {step.agent for step in steps}


@prebuilt
@pytest.mark.parametrize("as_node", [True, False])
def test_a_nested_agents_model_node_is_plumbing_too(build, model, hooks, as_node):
    worker = build()
    node = worker if as_node else lambda state: worker.invoke(state)
    steps = steps_of(chain(schema=MessagesState, billing=node).compile())
    assert plumbing(steps) == {model, "tools", *hooks, *routers(steps)}


@prebuilt
def test_an_outermost_model_node_is_no_plumbing_under_another_name(build, model, hooks):
    steps = steps_of(build(), agents={model: agent(name="billing")})
    assert {step.plumbing for step in steps if step.agent == "billing"} == {False}


@pytest.mark.parametrize("name", ["tools", "act", "agent"])
def test_a_tool_node_is_plumbing_in_any_graph_and_under_any_name(name):
    graph = chain(schema=MessagesState, ask=ask, **{name: ToolNode([look_up])})
    assert plumbing(steps_of(graph.compile())) == {name}


def test_the_router_for_a_tool_node_is_plumbing():
    graph = chain(schema=MessagesState, model=ask).add_node("tools", ToolNode([look_up]))
    graph.add_conditional_edges("model", tools_condition)
    assert plumbing(steps_of(graph.compile())) == {"tools", "tools_condition"}


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_users_own_steps_are_no_plumbing_whatever_their_names(is_nested):
    def should_continue(state):
        return END

    nodes = dict.fromkeys(("model", "agent", "tools"), lambda state: {})
    graph = chain(schema=MessagesState, **nodes).add_conditional_edges("tools", should_continue)
    if is_nested:
        graph = chain(schema=MessagesState, desk=graph.compile())
    steps = steps_of(graph.compile())
    assert {*nodes, "should_continue"} <= {step.agent for step in steps}
    assert not plumbing(steps)


def test_a_worker_that_is_named_agent_makes_no_plumbing_of_its_graph():
    worker = create_agent(using("look_up"), [look_up])
    steps = steps_of(chain(schema=MessagesState, agent=worker, tools=lambda state: {}).compile())
    assert not plumbing(step for step in steps if step.parent is None)


def test_a_stock_router_keeps_no_copy_of_the_state_and_the_users_own_does():
    def own(state):
        return tools_condition(state)

    def inputs(router, **options):
        builder = StateGraph(MessagesState).add_node("talk", lambda state: {"messages": ["Hi"]})
        builder.add_edge(START, "talk").add_conditional_edges("talk", router, [END])
        run = watch(builder.compile(), **options).invoke(question()).run
        assert [(edge.source, edge.target, edge.fields) for edge in run.edges] == [
            (0, 1, ("messages",))
        ]
        return run.steps[1].input

    assert inputs(tools_condition) is None
    assert len(inputs(own)["messages"]) == 2
    checked = {"tools_condition": agent(checks=[lambda step: True])}
    assert len(inputs(tools_condition, agents=checked)["messages"]) == 2


def test_a_stock_router_that_fails_shows_the_state_that_it_was_given():
    builder = StateGraph(MessagesState).add_node("talk", lambda state: {})
    builder.add_edge(START, "talk").add_conditional_edges("talk", tools_condition, [END])
    with pytest.raises(ValueError, match="No messages") as raised:
        watch(builder.compile()).invoke({"messages": []})
    assert verdict_of(raised.value).run.steps[1].input == {"messages": []}


@pytest.mark.parametrize(
    ("build", "model"), [(create_agent, "model"), (create_react_agent, "agent")]
)
def test_an_argument_is_traced_through_a_stock_router_to_the_model(build, model):
    class Order(BaseModel):
        sku: str = Field(pattern="^A")

    @tool
    def order(sku: str) -> str:
        """Order an item."""
        return "ordered"

    graph = build(using("order", sku="Z-9911"), [order])
    verdict = watch(graph, agents={"order": agent(accepts=Order)}).invoke(question()).verdict
    assert (verdict.cause.agent, verdict.cause.step) == (model, 0)
