"""Contracts on nodes, routers, tasks and tools: during a run, and before any."""

from typing import Literal, NotRequired, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, RetryPolicy, Send
from pydantic import BaseModel, Field
from tests.adapters.langgraph.features import BAD, FEATURES, TICKET, Form, State, chain, reply
from tests.adapters.langgraph.test_features import THREAD, saved

from culpable import HandoffViolation, Monitor, agent, verdict_of
from culpable_adapters.langgraph import mismatches, watch

STRICT = Monitor(strict=True)


class Window(BaseModel):
    window: Literal["30 days"]


def quote(state):
    return {"window": BAD}


@pytest.mark.parametrize(
    "feature",
    [
        "routers",
        "command",
        "command_to_the_parent",
        "subgraph_as_a_node",
        "subgraph_in_a_node",
        "runnables_as_nodes",
        "entrypoint_and_tasks",
        "agent_with_tools",
    ],
)
@pytest.mark.parametrize("way", ["invoke", "ainvoke", "astream_events"])
async def test_a_broken_returns_leaves_no_bad_write_in_the_checkpoint(feature, way):
    graph, given = FEATURES[feature](BAD, checkpointer=InMemorySaver())
    app = watch(graph, STRICT, agents={"quote": agent(returns={"type": "null"})})
    with pytest.raises(HandoffViolation) as raised:
        result = getattr(app, way)(given, THREAD)
        _ = await result if way == "ainvoke" else [event async for event in result]
    assert raised.value.producer == verdict_of(raised.value).cause.agent == "quote"
    checkpoints = list(app.checkpointer.list(THREAD))
    writes = [w for each in checkpoints for w in each.pending_writes if w[1] != "__error__"]
    assert saved(app)
    assert BAD not in str([writes, [each.checkpoint for each in checkpoints]])


def test_a_broken_accepts_stops_the_run_before_the_consumer_and_is_not_retried():
    ran = []
    graph = chain(quote=quote, copy=lambda state: state, count=lambda state: {"stats": 1})
    graph.add_node("reply", ran.append, retry_policy=RetryPolicy()).add_edge("count", "reply")
    with pytest.raises(HandoffViolation) as raised:
        watch(graph.compile(), STRICT, agents={"reply": agent(accepts=Window)}).invoke(TICKET)
    assert (raised.value.producer, raised.value.consumer, ran) == ("quote", "reply", [])
    assert [step.agent for step in verdict_of(raised.value).run.steps].count("reply") == 1


def test_a_value_from_the_input_has_no_producer():
    app = watch(chain(reply=reply).compile(), agents={"reply": agent(accepts=Window)})
    assert app.invoke({"window": BAD}).verdict.cause.kind == "input"


def test_a_drifted_word_is_the_handoff_into_the_router():
    def route(state):
        return "reply" if state["window"] == "30 days" else END

    graph = chain(quote=quote).add_node(reply).add_conditional_edges("quote", route).compile()
    app = watch(graph, output="reply", agents={"route": agent(accepts=Window)})
    cause = app.invoke(TICKET).verdict.cause
    assert (cause.kind, cause.agent, cause.consumer) == ("handoff", "quote", "route")
    assert cause.reason == "window is '90 days', expected '30 days'"


@pytest.mark.parametrize(("passes_on", "producer"), [(True, "quote"), (False, "fan_out")])
def test_a_bad_argument_of_a_send_is_laid_at_whoever_made_the_value(passes_on, producer):
    def fan_out(state):
        return [Send("reply", {"window": state["window"] if passes_on else "a year"})]

    graph = chain(quote=quote).add_node(reply).add_conditional_edges("quote", fan_out).compile()
    state = watch(graph, agents={"reply": agent(accepts=Window)}).invoke(TICKET)
    assert state.verdict.cause.agent == producer


def test_a_subgraphs_node_is_the_producer_of_what_it_wrote():
    graph = chain(desk=chain(quote=quote).compile(), reply=reply).compile()
    cause = watch(graph, agents={"reply": agent(accepts=Window)}).invoke(TICKET).verdict.cause
    assert (cause.agent, cause.consumer) == ("quote", "reply")


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_decorated_node_is_one_step_and_its_state_schema_no_contract(is_async):
    @agent(checks=[lambda step: step.output["window"] != BAD], version=2, strict=False)
    def look_up(state: Form, config) -> Form:
        return {"window": BAD}

    @agent(name="writer")
    def write(state: Form):
        return {"reply": state.window}

    app = watch(chain(schema=Form, quote=look_up, reply=write).compile(), STRICT)
    state = await app.ainvoke(TICKET) if is_async else app.invoke(TICKET)
    assert [(s.agent, s.version) for s in state.run.steps] == [("quote", "2"), ("writer", None)]
    assert [(check.method, check.status) for check in state.verdict.checks] == [("check", "fail")]


def test_agents_adds_to_what_a_decorator_says():
    node = agent(version=2, checks=[lambda step: False])(quote)
    app = watch(chain(quote=node).compile(), agents={"quote": agent(returns=Window)})
    state = app.invoke(TICKET)
    assert {check.method for check in state.verdict.checks} == {"check", "contract"}
    assert state.run.steps[0].version == "2"


def test_the_annotations_of_a_named_node_are_its_contracts():
    def quote(state, config) -> Window:
        return Command(update={"window": BAD})

    app = watch(chain(quote=quote).compile(), agents={"quote": agent()})
    assert app.invoke(TICKET).verdict.cause.category == "contract_violation"


class Ticket(TypedDict, total=False):
    text: str
    category: str
    amount: float
    pages: list


class Triaged(TypedDict):
    category: Literal["billing", "technical", "refund_issue"]


def listed(graph, **agents):
    return [str(each) for each in mismatches(watch(graph.compile(), agents=agents))]


def test_a_literal_that_no_route_handles_is_found_before_any_run():
    def triage(state) -> Triaged:
        raise AssertionError("it must not run")

    def route(state):
        return state["category"]

    routes = {"billing": END, "technical": END}
    assert listed(
        chain(schema=Ticket, triage=triage).add_conditional_edges("triage", route, routes)
    ) == ["triage -> route: category may be 'refund_issue', expected 'billing' or 'technical'"]
    routes["refund_issue"] = END
    assert not listed(
        chain(schema=Ticket, triage=triage).add_conditional_edges("triage", route, routes)
    )


def test_a_literal_of_the_state_counts_where_the_node_declares_nothing():
    graph = chain(schema=Triaged, triage=lambda state: {})
    graph.add_conditional_edges("triage", lambda state: state.get("category"), {"billing": END})
    assert len(listed(graph)) == 2


class Queue(TypedDict, total=False):
    teams: list[Literal["billing", "technical"]]


@pytest.mark.parametrize("route", [lambda state: state["teams"], lambda state: state["teams"][0]])
def test_a_router_may_return_a_list_of_routes_or_one_of_its_items(route):
    graph = chain(schema=Queue, plan=lambda state: {"teams": ["billing"]})
    graph.add_conditional_edges("plan", route, {"billing": END, "technical": END})
    assert listed(graph, plan=agent(returns=Queue)) == []


def test_each_item_of_a_routers_list_must_have_a_route():
    graph = chain(schema=Queue, plan=lambda state: {})
    graph.add_conditional_edges("plan", lambda state: state["teams"], {"billing": END})
    assert listed(graph) == [
        "state -> route_from_plan: teams[] may be 'technical', expected 'billing'"
    ]


def test_a_routers_own_literal_must_have_routes():
    def route(state) -> Literal["done", "again"]: ...

    graph = chain(quote=quote).add_conditional_edges("quote", route, {"done": END})
    assert listed(graph) == ["route: the value may be 'again', expected 'done'"]


class Page(BaseModel):
    title: str | None


class Found(TypedDict):
    amount: float
    pages: list[Page]
    category: NotRequired[str]
    sources: list[str]


class Titled(BaseModel):
    title: str


class Needed(BaseModel):
    amount: int
    pages: list[Titled] = Field(min_length=1)
    category: str


def test_types_bounds_and_missing_fields_are_compared_past_other_nodes_and_in_subgraphs():
    class Asked(TypedDict):
        text: str

    inner = StateGraph(Ticket, input_schema=Asked).add_edge(START, "find")
    inner.add_sequence([(name, lambda state: {}) for name in ("find", "log", "bill")])
    found = listed(
        chain(schema=Ticket, desk=inner.compile()),
        find=agent(returns=Found),
        log=agent(returns=Asked),
        bill=agent(accepts=Needed),
    )
    assert found == [
        "find: sources is no key of the state, and would be dropped",
        "find -> bill: amount may be any number, expected integer",
        "find -> bill: pages[].title may be None, expected string",
        "find -> bill: pages may break the minItems of 1",
        "find -> bill: category may be missing, but is required",
    ]


def test_a_value_that_is_always_overwritten_breaks_nothing():
    class Narrow(TypedDict):
        category: Literal["billing"]

    graph = chain(schema=Ticket, triage=quote, narrow=quote, bill=quote)
    assert not listed(
        graph,
        triage=agent(returns=Triaged),
        narrow=agent(returns=Narrow),
        bill=agent(accepts=Narrow),
    )


@pytest.mark.filterwarnings("ignore::langgraph.warnings.LangGraphDeprecationWarning")
@pytest.mark.parametrize("build", FEATURES.values(), ids=FEATURES)
def test_a_sound_graph_has_no_mismatch(build):
    assert mismatches(watch(build(BAD)[0])) == []


def test_mismatches_needs_a_watched_graph():
    with pytest.raises(TypeError, match="watch"):
        mismatches(chain(schema=State, quote=quote).compile())
