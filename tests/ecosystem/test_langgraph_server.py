"""A watched graph under `langgraph dev`, which refuses blocking calls on its event loop."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from culpable import Monitor
from culpable._cli import main

pytest.importorskip("langgraph_cli", reason="it needs the packages of .ci/ecosystem")

ASKING = {"configurable": {"culpable_verdict": True}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def client(folder):
    import httpx
    from langgraph_sdk.client import SyncLangGraphClient

    shutil.copy(Path(__file__).with_name("served_graph.py"), folder)
    graphs = {name: f"./served_graph.py:{name}" for name in ("graph", "forgetful")}
    (folder / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    # With a key, the server would report its use to LangSmith.
    env = {name: value for name, value in os.environ.items() if not name.endswith("_KEY")}
    log = folder / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http,
    ):
        try:
            while True:
                assert server.poll() is None, log.read_text()
                try:
                    http.get("/ok")
                    break
                except httpx.TransportError:
                    time.sleep(0.2)
            yield SyncLangGraphClient(http)
        finally:
            server.kill()
    assert "Blocking call" not in log.read_text()


def stored(folder, run_id):
    return Monitor(record=folder / "runs").find(run_id)


def streamed(client, thread, graph="graph", **options):
    """The server's id of the run, and the parts of its stream."""
    first, *parts = client.runs.stream(thread, graph, **options)
    return first.data["run_id"], parts


def test_the_servers_run_id_finds_the_verdict_that_its_client_was_sent(client, folder, capsys):
    thread = client.threads.create()["thread_id"]
    run_id, parts = streamed(
        client, thread, input={"ticket": "hi"}, config=ASKING, stream_mode=["values", "custom"]
    )
    sent = parts[-1].data["culpable_verdict"]
    assert (parts[-1].event, sent["cause"]["agent"], sent["gaps"]) == ("custom", "draft", [])

    verdict = stored(folder, run_id)
    assert (verdict.run_id, verdict.run.thread) == (sent["run_id"], thread)
    assert [step.agent for step in verdict.run.steps] == ["draft", "send"]
    assert main(["show", str(folder / "runs"), "--run", run_id]) == 0
    assert "draft" in capsys.readouterr().out
    assert Monitor(record=folder / "runs").feedback(run_id, rating=0).run_id == verdict.run_id


def test_a_client_that_waits_gets_the_verdict_only_if_it_asks_and_it_is_never_saved(client):
    thread = client.threads.create()["thread_id"]
    state = client.runs.wait(thread, "graph", input={"ticket": "good"}, config=ASKING)
    assert state.pop("culpable_verdict")["status"] == "passed"
    assert client.threads.get(thread)["values"] == state
    assert all("culpable_verdict" not in s["values"] for s in client.threads.get_history(thread))
    assert client.runs.wait(thread, "graph", input={"ticket": "good"}) == state


@pytest.mark.parametrize("graph", ["graph", "forgetful"])
def test_an_interrupt_and_its_resume_are_one_run_under_both_ids(client, folder, graph):
    thread = client.threads.create()["thread_id"]
    first, _ = streamed(client, thread, graph, input={"ticket": "ask"})
    assert stored(folder, first).status == "paused"
    second, _ = streamed(client, thread, graph, command={"resume": "Sent."})
    verdict = stored(folder, second)
    assert (verdict.cause.agent, verdict.gaps) == ("draft", ())
    assert [step.ending for step in verdict.run.steps] == ["returned", "paused", "returned"]
    assert stored(folder, first).run.output["reply"] == "Sent."


def test_a_crash_has_its_verdict_before_the_error(client):
    _, parts = streamed(
        client, None, input={"ticket": "crash"}, config=ASKING, stream_mode="custom"
    )
    assert [part.event for part in parts] == ["custom", "error"]
    assert "no address" in parts[0].data["culpable_verdict"]["symptom"]


def test_a_stream_of_events_ends_with_the_verdict(client):
    _, parts = streamed(client, None, input={"ticket": "hi"}, config=ASKING, stream_mode="events")
    assert parts[-1].data["data"]["cause"]["agent"] == "draft"


def test_a_cancelled_run_is_stored(client, folder):
    thread = client.threads.create()["thread_id"]
    parts = client.runs.stream(thread, "graph", input={"ticket": "slow"}, stream_mode="updates")
    run_id = next(parts).data["run_id"]
    next(parts)
    client.runs.cancel(thread, run_id, wait=True)
    list(parts)
    assert stored(folder, run_id).run.ending == "cancelled"
