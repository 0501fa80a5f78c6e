"""On a LangGraph whose insides differ, a watched graph still runs and still gets a verdict."""

import gc
import logging
from typing import Literal, TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END
from langgraph.types import Command, interrupt
from tests.adapters.langgraph.features import BAD, FEATURES, GOOD, TICKET, chain, quoting, reply
from tests.adapters.langgraph.test_features import THREAD, is_current

from culpable import Monitor, Repair, agent, verdict_of
from culpable_adapters.langchain import CallbackHandler
from culpable_adapters.langgraph import mismatches, survey, watch
from culpable_adapters.langgraph.internals import hooks, pregel
from culpable_adapters.langgraph.reads import ReadTracker
from culpable_adapters.langgraph.self_test import first_difference

CHECKED = {"quote": agent(checks=[is_current])}
FAILS = agent(checks=[lambda step: False])


def desk(window=BAD, **options):
    return chain(quote=quoting(window), reply=reply).compile(**options)


def broken(*args, **options):
    raise AttributeError("it has moved")


@pytest.fixture
def untested():
    """The process has yet to run its self-test."""
    survey._obstacle_in_release.cache_clear()
    yield
    survey._obstacle_in_release.cache_clear()


def test_the_installed_release_passes_the_self_test_and_leaves_no_trace(
    caplog, monkeypatch, tmp_path
):
    monkeypatch.setenv("CULPABLE_RECORD", str(tmp_path))
    monkeypatch.setenv("CULPABLE_STRICT", "1")
    caplog.set_level(logging.INFO)
    assert first_difference() is None
    assert not caplog.records
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (hooks, "_SCRATCHPAD"),
        (hooks, "_RESUMING"),
        (pregel, "SENDS"),
        (pregel, "BRANCH_TO"),
        (pregel, "ROOT"),
        (pregel, "_ERROR"),
        (pregel, "_RETURN"),
    ],
)
def test_the_self_test_notices_a_name_that_differs(monkeypatch, module, name):
    monkeypatch.setattr(module, name, "another")
    assert "self-test" in first_difference()


def test_a_failed_self_test_is_logged_once_and_each_run_has_a_gap(untested, monkeypatch, events):
    monkeypatch.setattr(pregel, "graph_of", broken)
    verdicts = [watch(desk(), agents=CHECKED).invoke(TICKET).verdict for _ in range(2)]
    assert len(events("fault")) == 1
    for verdict in verdicts:
        assert verdict.cause.agent == "quote"
        assert ["it has moved" in gap.reason for gap in verdict.gaps] == [True]


def test_a_monitor_that_is_off_needs_nothing_private(untested, monkeypatch, events):
    gc.collect()  # While a function with `requires` exists, graphs are followed even so.
    for name in ("graph_of", "layout_of"):
        monkeypatch.setattr(pregel, name, broken)
    monkeypatch.setattr(hooks, "with_config_hook", broken)
    app = watch(desk(), Monitor(enabled=False, strict=True), agents=CHECKED)
    assert app.invoke(TICKET) == desk().invoke(TICKET)
    assert list(app.stream(TICKET)) == list(desk().stream(TICKET))
    assert not events("fault")


def test_one_graph_that_cannot_be_looked_into_falls_back_alone(monkeypatch):
    checked = CHECKED | {"reply": agent(returns={"required": ["reply"]})}
    whole = watch(desk(GOOD), agents=checked)
    monkeypatch.setattr(pregel, "layout_of", broken)
    assert watch(desk(GOOD), agents=checked).invoke(TICKET).verdict.status == "unchecked"
    assert whole.invoke(TICKET).verdict.status == "passed"


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        *((pregel, name) for name in ("graph_of", "run_instead", "with_path", "branch_in")),
        *((pregel, name) for name in ("error_of", "value_in", "is_draining")),
        (pregel, "triggering_channels"),
        *((hooks, name) for name in ("hook_loop_of", "hook_loops_in", "listen_to")),
        (ReadTracker, "lend"),
        (ReadTracker, "keys_read"),
    ],
)
@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
async def test_a_fault_in_mid_run_is_a_gap_and_clears_nobody(monkeypatch, owner, name, way):
    graph, given = FEATURES["routers"](BAD)
    app = watch(graph, output="reply", agents=CHECKED)
    monkeypatch.setattr(owner, name, broken)
    state = app.invoke(given) if way == "invoke" else await app.ainvoke(given)
    assert state == graph.invoke(given)
    assert any("it has moved" in gap.reason for gap in state.verdict.gaps)
    assert not state.verdict.bystanders


def test_a_fault_while_a_stream_is_interrupted_does_not_reach_its_reader(monkeypatch):
    app = watch(chain(ask=lambda state: interrupt("?")).compile(checkpointer=InMemorySaver()))
    monkeypatch.setattr(pregel, "finished_task_ids", broken)
    stream = app.stream(TICKET, THREAD)
    assert [list(chunk) for chunk in stream] == [["__interrupt__"]]
    assert stream.verdict.status == "paused"


class Listener(BaseCallbackHandler):
    def __init__(self):
        self.names = []

    def on_chain_start(self, serialized, inputs, **event):
        self.names.append(event["name"])


@pytest.mark.usefixtures("fallback")
class TestOnTheFallback:
    def test_no_step_is_cleared_as_unheard(self):
        graph = chain(count=lambda state: {"stats": 1}, quote=quoting(GOOD), reply=reply).compile()
        verdict = watch(graph, output="reply", agents={"count": FAILS}).invoke(TICKET).verdict
        assert verdict.cause.agent == "count"

    def test_strict_mode_and_mismatches_raise(self):
        with pytest.raises(RuntimeError, match=r"cannot watch graphs on LangGraph \d"):
            watch(desk(), Monitor(strict=True))
        with pytest.raises(RuntimeError, match="cannot watch"):
            mismatches(watch(desk()))

    @pytest.mark.parametrize("through_a_function", [False, True])
    def test_a_replay_is_refused_and_runs_nothing(self, through_a_function):
        ran = []
        graph = chain(quote=quoting(BAD), reply=lambda s: ran.append(1) or reply(s)).compile()
        monitor = Monitor(replayable=True, outcome=lambda run: GOOD in run.output["reply"])
        app = watch(graph, monitor)
        run = app.invoke(TICKET).run
        target = (lambda state: app.invoke(state)) if through_a_function else app
        mend = Repair.output("quote", {"window": GOOD})
        verdict = monitor.diagnose(run, replay=target, repairs=mend)
        assert ran == [1]
        assert any("replay stopped: culpable cannot watch" in gap.reason for gap in verdict.gaps)

    def test_a_router_follows_its_node_and_its_contract_blames_the_writer(self):
        class Current(TypedDict):
            window: Literal["30 days"]

        builder = chain(quote=quoting(BAD)).add_node(reply)
        builder.add_conditional_edges("quote", lambda state: "on", {"on": "reply", "off": END})
        app = watch(builder.compile(), agents={"route_from_quote": agent(accepts=Current)})
        verdict = app.invoke(TICKET).verdict
        assert verdict.cause.place == "quote -> route_from_quote"
        router = verdict.run.steps[1]
        assert (router.kind, router.parent, router.after) == ("router", None, (0,))
        assert router.goto == ("reply",)

    def test_a_router_that_raises_is_the_cause(self):
        builder = chain(quote=quoting(GOOD)).add_conditional_edges("quote", lambda state: 1 / 0)
        with pytest.raises(ZeroDivisionError) as raised:
            watch(builder.compile()).invoke(TICKET)
        assert verdict_of(raised.value).cause.agent == "route_from_quote"

    @pytest.mark.parametrize("way", ["invoke", "ainvoke"])
    async def test_a_decorated_node_is_one_step(self, way):
        app = watch(chain(quote=agent(checks=[is_current])(quoting(BAD)), reply=reply).compile())
        state = app.invoke(TICKET) if way == "invoke" else await app.ainvoke(TICKET)
        assert [step.agent for step in state.run.steps] == ["quote", "reply"]
        assert state.verdict.cause.agent == "quote"

    @pytest.mark.parametrize("outer", ["graph", "monitor", "handler"])
    def test_a_graph_within_another_run_keeps_its_specs(self, outer):
        inner = watch(desk(), agents=CHECKED)
        if outer == "graph":
            verdict = watch(chain(desk=inner).compile()).invoke(TICKET).verdict
        elif outer == "monitor":
            verdict = Monitor().run(inner.invoke, TICKET).verdict
        else:
            handler = CallbackHandler()
            (RunnableLambda(lambda given: given) | inner).invoke(TICKET, {"callbacks": [handler]})
            verdict = handler.verdict
        assert verdict.cause.agent == "quote"
        assert [step.agent for step in verdict.run.steps].count("quote") == 1

    @pytest.mark.parametrize("place", ["call", "graph", "caller"])
    def test_the_applications_callbacks_hear_what_they_did_before(self, place):
        def heard(graph):
            config = {"callbacks": [listener := Listener()]}
            if place == "call":
                graph.invoke(TICKET, config)
            elif place == "graph":
                graph.with_config(config).invoke(TICKET)
            else:
                RunnableLambda(lambda given: graph.invoke(given)).invoke(TICKET, config)
            assert config == {"callbacks": [listener]}
            return listener.names

        assert heard(watch(desk())) == heard(desk())

    def test_a_reader_may_resume_without_reading_on(self):
        nodes = {"quote": quoting(BAD), "ask": lambda state: {"notes": [interrupt("?")]}}
        app = watch(chain(**nodes).compile(checkpointer=InMemorySaver()), agents=CHECKED)
        stream = app.stream(TICKET, THREAD)
        while "__interrupt__" not in next(stream):
            pass
        assert stream.verdict.status == "paused"
        stream.close()
        assert app.invoke(Command(resume="yes"), THREAD).verdict.cause.agent == "quote"
