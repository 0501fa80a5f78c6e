"""A watched graph goes wherever a compiled one does."""

import asyncio
import copy
import gc
import inspect
import json
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel, _loop
from tests.adapters.langgraph.features import BAD, FEATURES, GOOD, TICKET, chain, reply
from tests.adapters.langgraph.test_features import MODES, THREAD, is_current, plain

from culpable import Monitor, Run, agent, verdict_of
from culpable_adapters.langgraph import watch
from culpable_adapters.langgraph.tracking.dataflow import DataFlow

CHECKED = {"quote": agent(checks=[is_current]), "reply": agent(returns={"required": ["reply"]})}


def desk(**options):
    return chain(quote=lambda state: {"window": state["ticket"]}, reply=reply).compile(**options)


@pytest.fixture
def verdicts():
    return []


@pytest.fixture
def app(verdicts):
    return watch(desk(), Monitor(on_verdict=verdicts.append), output="reply", agents=CHECKED)


def test_the_original_is_untouched(verdicts):
    graph = desk()
    before = dict(vars(graph)), {name: node.bound for name, node in graph.nodes.items()}
    watch(graph, Monitor(on_verdict=verdicts.append)).invoke(TICKET)
    assert type(graph.invoke(TICKET)) is dict
    assert (vars(graph), {name: node.bound for name, node in graph.nodes.items()}) == before
    assert len(verdicts) == 1


def test_it_is_a_compiled_graph(app):
    assert isinstance(app, CompiledStateGraph)
    assert app.get_graph().draw_mermaid() == desk().get_graph().draw_mermaid()


def test_the_state_is_as_good_as_a_dict(app):
    state, expected = app.invoke(TICKET), desk().invoke(TICKET)
    assert (state, repr(state), json.dumps(state)) == (
        expected,
        repr(expected),
        json.dumps(expected),
    )
    assert yaml.safe_dump(state) == yaml.safe_dump(expected)
    assert yaml.dump(state) == yaml.dump(expected)
    for twin in (pickle.loads(pickle.dumps(state)), copy.copy(state), copy.deepcopy(state)):
        assert (type(twin) is dict, twin) == (True, expected)
    assert verdict_of(state).run is state.run
    assert app.invoke(state).verdict.status == "passed"


@pytest.mark.skipif("version" not in inspect.signature(Pregel.invoke).parameters, reason="no v2")
def test_the_typed_result_has_the_verdict_too(app):
    result = app.invoke({"ticket": BAD}, version="v2")
    assert result == desk().invoke({"ticket": BAD}, version="v2")
    assert result.verdict.cause.agent == "quote"


def test_copies_stay_watched(app):
    for twin in (app.with_config(tags=["eu"]), app.copy(), copy.copy(app)):
        assert twin.invoke({"ticket": BAD}).verdict.cause.agent == "quote"
    assert app.with_config(tags=["eu"]).invoke(TICKET).run.tags == ("eu",)


def test_a_checkpointer_can_be_set_afterwards(app):
    app.checkpointer = InMemorySaver()
    state = app.invoke(TICKET, THREAD)
    assert app.get_state(THREAD).values == state


def test_watching_twice_is_watching_once(app, verdicts):
    state = watch(app, agents={"reply": agent(checks=[is_current])}).invoke({"ticket": BAD})
    assert (len(state.run.steps), len(state.verdict.checks), len(verdicts)) == (2, 2, 1)


async def test_each_item_of_a_batch_is_a_run(app):
    tickets = [{"ticket": window} for window in (GOOD, BAD) * 5]
    for states in (app.batch(tickets), await app.abatch(tickets)):
        assert states == desk().batch(tickets)
        assert [state.verdict.status for state in states] == ["passed", "attributed"] * 5
        assert [state.run.steps[0].input["ticket"] for state in states] == [GOOD, BAD] * 5


async def test_it_works_in_a_chain(app, verdicts):
    pipeline = RunnableLambda(lambda text: {"ticket": text}) | app | (lambda state: state["reply"])
    assert pipeline.invoke(BAD) == await pipeline.ainvoke(BAD) == "You have 90 days."
    assert [each.cause.agent for each in verdicts] == ["quote", "quote"]


@pytest.mark.parametrize("mode", [None, *MODES])
async def test_a_stream_in_any_one_mode_ends_with_the_verdict(app, mode):
    stream = app.stream({"ticket": BAD}, stream_mode=mode)
    assert stream.verdict is None
    assert plain(stream) == plain(desk().stream({"ticket": BAD}, stream_mode=mode))
    astream = app.astream({"ticket": BAD}, stream_mode=mode)
    assert plain([c async for c in astream]) == plain(
        desk().stream({"ticket": BAD}, stream_mode=mode)
    )
    for each in (stream, astream):
        assert (each.verdict.cause.agent, each.run.output["reply"]) == (
            "quote",
            "You have 90 days.",
        )


@pytest.mark.parametrize(("window", "status"), [(BAD, "attributed"), (GOOD, "unchecked")])
async def test_a_reader_that_stops_early_gets_a_verdict_on_what_ran(app, verdicts, window, status):
    stream = app.stream({"ticket": window})
    for _ in stream:
        assert stream.verdict is None
        break
    astream = app.astream({"ticket": window})
    async for _ in astream:
        break
    closed = app.stream({"ticket": window})
    next(closed)
    closed.close()
    for each in (stream, astream, closed):
        assert (verdict_of(each).status, each.run.error, len(each.run.steps)) == (status, None, 1)
    await astream.aclose()
    assert len(verdicts) == 3


def test_an_abandoned_stream_is_still_reported(app, verdicts):
    for _ in app.stream({"ticket": BAD}):
        break
    assert [each.cause.agent for each in verdicts] == ["quote"]


def test_a_reader_may_leave_and_come_back(app):
    stream = app.stream({"ticket": GOOD})
    for _ in stream:
        break
    assert [list(chunk) for chunk in stream] == [["reply"]]
    assert stream.verdict.status == "passed"


async def test_what_a_reader_does_is_no_part_of_the_run():
    graph, given = FEATURES["routers"](GOOD)
    stream, others = watch(graph).astream(given), []
    async for _ in stream:
        agent(lambda: None)()
        others.append(await watch(desk()).ainvoke(TICKET))
    assert [len(each.run.steps) for each in (stream, *others)] == [4, 2, 2]


async def test_a_cancelled_run_is_no_failure(verdicts):
    started = asyncio.Event()

    async def wait(state):
        started.set()
        await asyncio.sleep(10)

    app = watch(chain(wait=wait).compile(), Monitor(on_verdict=verdicts.append))
    running = asyncio.create_task(app.ainvoke(TICKET))
    await started.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert [(each.status, each.run.error) for each in verdicts] == [("unchecked", None)]


def test_an_exception_is_the_same_one_with_a_note():
    error = LookupError("no page")

    def quote(state):
        raise error

    with pytest.raises(LookupError) as raised:
        watch(chain(desk=chain(quote=quote).compile()).compile()).invoke(TICKET)
    assert raised.value is error
    assert "quote" in error.__notes__[-1]
    assert (verdict_of(error).cause.agent, verdict_of(error).secondary) == ("quote", ())


def test_inside_another_run_it_is_a_part_of_that_run(app, verdicts):
    @agent
    def send(text):
        return text.upper()

    result = Monitor().run(lambda window: send(app.invoke({"ticket": window})["reply"]), BAD)
    assert [(step.agent, step.after) for step in result.run.steps] == [
        ("quote", ()),
        ("reply", (0,)),
        ("send", (1,)),
    ]
    assert (result.verdict.cause.agent, verdicts) == ("quote", [])


@pytest.mark.parametrize("as_node", [False, True])
def test_a_watched_graph_inside_another_keeps_its_specs(app, verdicts, as_node):
    node = app if as_node else lambda state: app.invoke(state)
    state = watch(chain(desk=node).compile(), output="reply").invoke({"ticket": BAD})
    assert [(step.agent, step.parent) for step in state.run.steps] == [
        ("desk", None),
        ("quote", 0),
        ("reply", 0),
    ]
    assert (state.verdict.cause.agent, verdicts) == ("quote", [])


def test_a_subgraph_in_a_nodes_own_thread_joins_through_the_config():
    inner = desk()

    def outer(state, config):
        with ThreadPoolExecutor() as pool:
            return pool.submit(inner.invoke, state, config).result()

    state = watch(chain(outer=outer).compile(), agents=CHECKED).invoke({"ticket": BAD})
    assert state.verdict.cause.agent == "quote"


async def test_async_tasks_follow_the_results_that_they_were_given():
    @task
    async def quote(page):
        return f"page {page} says {BAD if page else GOOD}"

    @task
    async def a_summary(pages):
        return " and ".join(pages)

    @entrypoint()
    async def workflow(count):
        return {"reply": await a_summary(await asyncio.gather(*map(quote, range(count))))}

    state = await watch(
        workflow, agents={"quote": CHECKED["quote"]} | {"a_summary": CHECKED["quote"]}
    ).ainvoke(2)
    assert state.run.steps[state.verdict.cause.step].input == 1
    assert [each.agent for each in state.verdict.secondary] == ["a_summary"]


def test_a_decorated_task_is_one_step():
    @task
    @agent(checks=[is_current])
    def quote(ticket):
        return BAD

    workflow = entrypoint()(lambda ticket: {"reply": quote(ticket).result()})
    state = watch(workflow).invoke("refund?")
    assert (len(state.run.steps), state.verdict.cause.agent) == (2, "quote")


async def test_concurrent_runs_never_mix_their_steps():
    async def quote(state):
        await asyncio.sleep(0)
        return {"window": state["ticket"]}

    app = watch(chain(desk=chain(quote=quote).compile(), reply=reply).compile())
    states = await asyncio.gather(*(app.ainvoke({"ticket": str(n)}) for n in range(200)))
    for number, state in enumerate(states):
        assert [step.input["ticket"] for step in state.run.steps] == [str(number)] * 3


def test_model_and_tool_calls_are_children_of_their_nodes():
    graph, given = FEATURES["agent_with_tools"](GOOD)
    run = watch(graph).invoke(given).run
    calls = [(s.kind, run.steps[s.parent].agent) for s in run.steps if s.parent is not None]
    assert calls == [("model", "model"), ("tool", "tools"), ("model", "model")]


def test_a_watched_graph_gives_its_specs_to_a_diagnosis(app):
    saved = Run.from_dict(watch(desk()).invoke({"ticket": BAD}).run.to_dict())
    assert Monitor().diagnose(saved, agents=app).cause.agent == "quote"


def test_a_monitor_that_is_off_records_and_checks_nothing(events):
    node = agent(returns={"type": "null"})(lambda state: {"window": BAD})
    state = watch(chain(quote=node).compile(), Monitor(enabled=False)).invoke(TICKET)
    assert (state["window"], state.run.steps, state.verdict.status) == (BAD, (), "unchecked")
    assert not events("handoff_violation")


def test_a_stream_that_was_left_before_its_first_chunk_can_still_be_read(app):
    stream = app.stream({"ticket": GOOD})
    iter(stream)
    assert stream.verdict is None
    assert list(stream) == list(desk().stream({"ticket": GOOD}))
    assert stream.verdict.status == "passed"


def test_a_fault_of_ours_is_a_gap(app, monkeypatch):
    monkeypatch.setattr(DataFlow, "trace", lambda *args: 1 / 0)
    state = app.invoke({"ticket": GOOD})
    assert (state, state.verdict.status) == (desk().invoke({"ticket": GOOD}), "unchecked")
    assert "ZeroDivisionError" in state.verdict.gaps[0].reason


def test_nothing_of_a_finished_run_waits_for_the_garbage_collector():
    graph, given = FEATURES["routers"](GOOD)
    app = watch(graph)
    gc.disable()
    try:
        step = weakref.ref(app.invoke(given).run.steps[0])
        assert step() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: watch(desk(), agents={"qoute": agent()}), ValueError, "'quote'.*quote, reply"),
        (lambda: watch(desk(), output="replly"), ValueError, "Did you mean 'reply'"),
        (lambda: watch(desk(), agents={"quote": is_current}), TypeError, r"agent\(...\)"),
        (lambda: watch(desk(), agents=[agent()]), TypeError, "map names"),
        (lambda: watch(desk(), "local"), TypeError, "Monitor"),
        (lambda: watch(desk().builder), TypeError, r"\.compile\(\)"),
        (lambda: watch(desk().with_retry()), TypeError, "Watch the graph first"),
    ],
)
def test_a_mistake_in_the_set_up_raises_at_once(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_a_run_that_goes_unseen_all_the_same_says_so(app, monkeypatch):
    monkeypatch.setattr(_loop, "PregelScratchpad", type("Renamed", (), {}))
    verdict = app.invoke(TICKET).verdict
    assert verdict.status == "unchecked"
    assert "cannot watch graphs on LangGraph" in verdict.gaps[0].reason
