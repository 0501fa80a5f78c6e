"""However a node reaches a tool, a replay does not run it again."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import tool
from tests.adapters.langgraph.features import BAD, GOOD, TICKET, chain, reply
from tests.replay.refunds import gaps_of

from culpable import Monitor, Repair, agent
from culpable._recording import outside
from culpable_adapters.langgraph import watch

TRACED = {"callbacks": [BaseCallbackHandler()]}
MEND = Repair.output("quote", {"window": GOOD})


@pytest.fixture(autouse=True)
def _replayable(monkeypatch):
    monkeypatch.setenv("CULPABLE_REPLAYABLE", "1")


def pooled(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def in_a_watched_graph(send):
    inner = watch(chain(mail=lambda state: {"reply": send.invoke(state["window"])}).compile())
    return lambda text, config: pooled(inner.invoke, {"window": text})


def out_of_reach(send):
    hidden = iter(lambda: send, None)
    return lambda text, config: next(hidden).run(text)


WAYS = {
    "own callbacks": lambda send: lambda x, _: send.invoke(x, TRACED),
    "no callbacks": lambda send: lambda x, _: send.invoke(x, {"callbacks": []}),
    "run": lambda send: lambda x, _: send.run(x),
    "arun": lambda send: lambda x, _: asyncio.run(send.arun(x)),
    "pool": lambda send: lambda x, _: pooled(send.invoke, x),
    "pool and config": lambda send: lambda x, config: pooled(send.invoke, x, config),
    "watched graph in a pool": in_a_watched_graph,
    "out of reach": out_of_reach,
}


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    @tool
    def send(text: str) -> str:
        """Sends an email."""
        sent.append(text)
        return "sent"

    return send


def replayed(call, forget=False, agents=None, is_first=False):
    def mail(state, config):
        call(state.get("window", BAD), config)

    nodes = {"quote": lambda state: {"window": BAD}, "mail": mail}
    graph = chain(**dict(sorted(nodes.items(), reverse=not is_first)), reply=reply).compile()
    monitor = Monitor(outcome=lambda run: GOOD in run.output["reply"])
    app = watch(graph, monitor, agents=agents)
    run = app.invoke(TICKET).run
    if forget:  # As if the run had been made by another process.
        outside._calls.clear()
    return monitor.diagnose(run, replay=app, repairs=MEND)


@pytest.mark.parametrize("forget", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_a_tool_is_held_back_and_the_gap_names_it(way, forget, send, sent):
    verdict = replayed(WAYS[way](send), forget)
    assert sent == [BAD]
    assert "send" in gaps_of(verdict) or "at mail" in gaps_of(verdict)


def test_a_tool_that_is_out_of_reach_and_in_a_pool_keeps_its_node_from_running(send, sent):
    verdict = replayed(lambda text, config: pooled(out_of_reach(send), text, config))
    assert sent == [BAD]
    assert "at mail, send was called outside any run" in gaps_of(verdict)


@pytest.mark.parametrize("way", ["run", "pool"])
def test_a_tool_that_only_reads_may_run(way, send, sent):
    verdict = replayed(WAYS[way](send), agents={"send": agent(effects=False)})
    assert verdict.cause.basis == "replayed"
    assert GOOD in sent


def test_a_pool_before_the_repair_does_not_stop_the_replay(send, sent):
    verdict = replayed(WAYS["pool"](send), is_first=True)
    assert (verdict.cause.basis, sent) == ("replayed", [BAD])


@pytest.mark.parametrize("way", ["run", "pool"])
def test_a_plain_pipeline_does_not_repeat_a_tool_that_carries_no_handler(way, send, sent):
    quote = agent(name="quote")(lambda ticket: {"window": BAD})

    def desk(ticket):
        found = quote(ticket)
        WAYS[way](send)(found["window"], None)
        return agent(reply)(found)

    monitor = Monitor(outcome=lambda run: GOOD in run.output["reply"])
    verdict = monitor.diagnose(monitor.run(desk, "refund?").run, replay=desk, repairs=MEND)
    assert sent == [BAD]
    assert "send" in gaps_of(verdict)
