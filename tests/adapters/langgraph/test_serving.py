"""What a server that hosts a watched graph needs: its run id, its event loop and its clients."""

import json
import threading
import uuid
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command, interrupt
from tests.adapters.langgraph.features import IS_OLDEST

from culpable import Monitor, agent, verdict_of
from culpable._cli import main
from culpable._io.store.folder import Store
from culpable_adapters.langgraph import watch

AGENTS = {"draft": agent(checks=[lambda step: "30 days" in step.output["draft"]])}
has_v3 = pytest.mark.skipif(not hasattr(Pregel, "_pregel_stream_v3"), reason="it has no version 3")
takes_any_modes = pytest.mark.skipif(IS_OLDEST, reason="it takes several modes only as a list")


class State(TypedDict, total=False):
    ticket: str
    draft: str
    reply: str


def draft(state):
    return {"draft": "You have 14 days."}


def send(state):
    if state["ticket"] == "crash":
        raise LookupError("no address")
    return {"reply": interrupt("Send it?") if state["ticket"] == "ask" else state["draft"]}


def app(monitor=None, saver=None):
    builder = StateGraph(State).add_sequence([draft, send]).add_edge(START, "draft")
    return watch(builder.compile(checkpointer=saver or InMemorySaver()), monitor, agents=AGENTS)


def request(**configurable):
    return {"run_id": uuid.uuid4(), "configurable": {"thread_id": "t", **configurable}}


@pytest.mark.parametrize("padding", [0, 2**20], ids=["a small file", "an indexed file"])
def test_the_callers_run_id_finds_the_run(tmp_path, capsys, padding):
    config, monitor = request(), Monitor(record=tmp_path)
    given = str(config["run_id"])
    run = app(monitor).invoke({"ticket": "hi"}, config).run
    app(monitor).invoke({"ticket": "hi"}, {"configurable": {"thread_id": given}})
    monitor.run(len, [f"{n} " * 200 for n in range(padding // 500)])

    assert run.aliases == (given,)
    assert Monitor(record=tmp_path).feedback(given, rating=0).run_id == run.id
    assert [signal.kind for signal in monitor.find(given).signals] == ["rating"]
    assert monitor.find(given[:8]) is None
    assert main(["show", str(tmp_path), "--run", given]) == 0
    assert run.id in capsys.readouterr().out


@pytest.mark.parametrize("way", ["ainvoke", "astream"])
async def test_a_resume_reads_the_store_off_the_loop_and_keeps_both_ids(tmp_path, monkeypatch, way):
    saver, first, second, readers = InMemorySaver(), request(), request(), []
    await app(Monitor(record=tmp_path), saver).ainvoke({"ticket": "ask"}, first)
    latest_on = Store.latest_on
    monkeypatch.setattr(
        Store, "latest_on", lambda *a: readers.append(threading.current_thread()) or latest_on(*a)
    )
    elsewhere = app(monitor := Monitor(record=tmp_path), saver)
    if way == "ainvoke":
        await elsewhere.ainvoke(Command(resume="Sent."), second)
    else:
        [chunk async for chunk in elsewhere.astream(Command(resume="Sent."), second)]

    assert readers and threading.current_thread() not in readers
    verdict = monitor.find(str(first["run_id"]))
    assert (verdict.cause.agent, verdict.gaps) == ("draft", ())
    assert verdict.run.aliases == (str(first["run_id"]), str(second["run_id"]))


@pytest.mark.parametrize(
    ("options", "head"),
    [
        ({"stream_mode": "custom"}, ()),
        ({"stream_mode": "values"}, ()),
        pytest.param({"stream_mode": ("values", "custom")}, (), marks=takes_any_modes),
        pytest.param({"stream_mode": {"values"}}, (), marks=takes_any_modes),
        ({"stream_mode": ["values", "custom"]}, ("custom",)),
        ({"stream_mode": ["values", "updates"], "subgraphs": True}, ((), "values")),
        ({"stream_mode": "custom", "subgraphs": True}, ((),)),
    ],
)
def test_a_client_that_asks_gets_the_verdict_last_and_no_checkpoint_does(options, head):
    graph, config = app(), request(culpable_verdict=True)
    unasked = list(app().stream({"ticket": "hi"}, request(), **options))
    *chunks, last = graph.stream({"ticket": "hi"}, config, **options)
    assert chunks == unasked
    *found, data = last if head else [last]
    assert tuple(found) == head
    assert json.loads(json.dumps(data))["culpable_verdict"]["cause"]["agent"] == "draft"
    assert all("culpable_verdict" not in each.values for each in graph.get_state_history(config))


async def test_the_verdict_on_a_crash_comes_before_the_exception():
    chunks, config = [], request(culpable_verdict=True)
    with pytest.raises(LookupError):
        async for chunk in app().astream({"ticket": "crash"}, config, stream_mode="custom"):
            chunks.append(chunk)
    assert "no address" in chunks[0]["culpable_verdict"]["symptom"]


def test_an_interrupt_stays_the_last_state():
    config = request(culpable_verdict=True)
    chunks = list(app().stream({"ticket": "ask"}, config, stream_mode="values"))
    assert chunks and not any("culpable_verdict" in chunk for chunk in chunks)


@has_v3
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_version_3_stream_has_a_verdict():
    stream = app().stream_events({"ticket": "hi"}, request(), version="v3")
    assert verdict_of(stream) is None
    assert stream.output["reply"] == "You have 14 days."
    assert stream.verdict.cause.agent == "draft"


@has_v3
@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(("ticket", "status"), [("hi", "attributed"), ("ask", "paused")])
async def test_an_awaited_version_3_stream_has_a_verdict(ticket, status):
    async with await app().astream_events({"ticket": ticket}, request(), version="v3") as stream:
        [event async for event in stream]
    assert verdict_of(stream).status == status


@has_v3
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_client_of_a_version_3_stream_can_ask_for_the_verdict():
    stream = app().stream_events({"ticket": "hi"}, request(culpable_verdict=True), version="v3")
    assert stream.output["culpable_verdict"]["cause"]["agent"] == "draft"
