import asyncio
import json
import re
from typing import TypedDict

import agents as sdk
import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from tests.adapters.openai_agents.test_runner import support

import culpable
from culpable import Monitor, agent
from culpable._cli import main
from culpable_adapters.langchain import CallbackHandler
from culpable_adapters.langgraph import watch
from culpable_adapters.openai_agents import Runner


@agent(checks=[lambda step: step.output != "bad"])
def echo(word):
    return word


def run_with(monitor, metadata, word="good"):
    with monitor.start("shop", word, metadata=metadata) as result:
        result.output = echo(word)
    return result.run


@pytest.fixture
def command(capsys):
    def run(*words):
        capsys.readouterr()
        return main(list(map(str, words))), *capsys.readouterr()

    return run


@pytest.fixture
def store(tmp_path):
    monitor = Monitor(record=tmp_path)
    for release, words in ((1, "good good good"), (2, "good bad bad")):
        for number, word in enumerate(words.split()):
            run_with(monitor, {"release": release, "customer": f"C-{number}"}, word)
    run_with(monitor, None)
    return tmp_path


def test_metadata_is_a_copy_that_the_store_keeps(tmp_path):
    given = {"customer": "C-501", "flags": ["beta"], "seats": 3}
    run = run_with(Monitor(record=tmp_path), given)
    given["flags"].append("later")
    (stored,) = culpable.read(tmp_path)
    assert run.metadata == stored.metadata == {"customer": "C-501", "flags": ["beta"], "seats": 3}


def test_secrets_in_metadata_reach_neither_the_store_nor_the_log(tmp_path, caplog):
    monitor = Monitor(record=tmp_path, redact=["email", re.compile(r"C-\d+")])
    given = {"api_key": "hunter2hunter2", "email": "ann@example.com", "who": "C-501", "plan": "pro"}
    run = run_with(monitor, given, "bad")
    written = caplog.text + "".join(each.read_text() for each in tmp_path.rglob("*.jsonl"))
    assert run.metadata["plan"] == "pro" and "plan=pro" in caplog.text
    for secret in ("hunter2", "ann@example.com", "C-501"):
        assert secret not in written + str(run.metadata)


def test_metadata_is_bounded_and_a_large_value_spares_its_neighbours():
    given = {"page": "x" * 100_000, "k" * 500: 1, **{f"key{n}": n for n in range(1000)}}
    metadata = run_with(Monitor(), given).metadata
    assert len(metadata) == 64 and metadata["key0"] == 0
    assert metadata["page"].startswith("<culpable:cut")
    assert len(json.dumps(metadata)) < 2000


def test_metadata_that_is_no_mapping_is_refused():
    with pytest.raises(TypeError, match="metadata must be a mapping"):
        Monitor().start(metadata=["customer"])


class State(TypedDict):
    word: str


def test_a_graph_takes_its_configs_keys_and_keeps_them_over_a_pause():
    graph = StateGraph(State).add_node("ask", lambda state: {"word": interrupt("Sure?")})
    app = watch(graph.add_edge(START, "ask").compile(InMemorySaver()))
    app = app.with_config(metadata={"release": "1.4"})
    thread = {"configurable": {"thread_id": "t"}}
    app.invoke({"word": "rug"}, {**thread, "metadata": {"customer": "C-501"}})
    run = app.invoke(Command(resume="yes"), {**thread, "metadata": {"by": "ann"}}).verdict.run
    assert run.metadata == {"release": "1.4", "customer": "C-501", "by": "ann"}


def test_a_chain_takes_its_configs_keys():
    handler = CallbackHandler()
    config = {"callbacks": [handler], "metadata": {"customer": "C-501", "thread_id": "t"}}
    RunnableLambda(lambda word: word).invoke("rug", config)
    assert handler.run.metadata == {"customer": "C-501"}


def test_a_trace_gives_the_attributes_that_no_convention_defines(tmp_path):
    request = {"http.route": "/chat", "shop.customer": "C-501", "password": "hunter2hunter2"}
    desk = {
        "openinference.span.kind": "AGENT",
        "input.value": "Hello",
        "metadata": json.dumps({"release": "1.4", "ls_provider": "openai"}),
        "code.file.path": "shop/desk.py",
        "code.line.number": 7,
    }
    spans = [
        {"trace_id": "a" * 32, "span_id": "1" * 16, "name": "POST", "attributes": request},
        {"trace_id": "a" * 32, "span_id": "2" * 16, "parent_id": "1" * 16, "attributes": desk},
    ]
    file = tmp_path / "spans.jsonl"
    file.write_text("\n".join(map(json.dumps, spans)))
    (run,) = culpable.read(file)
    hidden = "<culpable:redacted>"
    assert run.metadata == {"shop.customer": "C-501", "password": hidden, "release": "1.4"}
    assert run.steps[0].source == "shop/desk.py:7"


def test_where_requires_every_pair(command, store):
    _, out, _ = command("show", store, "--where", "release=2", "--where", "customer=C-1", "--json")
    assert [json.loads(line)["input"] for line in out.splitlines()] == ["bad"]


def test_where_names_a_key_that_no_run_has(command, store):
    assert "Did you mean 'release'?" in command("show", store, "--where", "relase=2")[2]
    status, _, err = command("show", store, "--where", "release")
    assert status == 2 and "KEY=VALUE" in err


def test_score_compares_the_values_of_a_key(command, store):
    groups = json.loads(command("score", store, "--by", "release", "--json")[1])["by"]["groups"]
    counts = [(each["value"], each["passed"], each["failed"]) for each in groups]
    assert counts == [("1", 3, 0), ("2", 1, 2), (None, 1, 0)]
    assert re.search(
        r"\n  2 +33.3% .* echo: .*\(2\)", command("score", store, "--by", "release")[1]
    )


def test_a_gate_does_not_pass_on_a_key_or_a_value_that_no_run_has(command, store):
    assert command("score", store, "--where", "release=1", "--min-score", "1")[0] == 0
    assert command("score", store, "--where", "release=2", "--min-score", "1")[0] == 1
    assert command("score", store, "--where", "release=3", "--min-score", "1")[0] == 2
    assert command("score", store, "--by", "relase")[0] == 2


def test_an_agents_sdk_run_takes_its_trace_metadata_and_its_tools_source():
    config = sdk.RunConfig(trace_metadata={"customer": "C-501"})
    run = asyncio.run(Runner().run(support(), "Refund A1", run_config=config)).verdict.run
    assert run.metadata == {"customer": "C-501"}
    (refund,) = [step for step in run.steps if step.kind == "tool"]
    assert "test_runner.py:" in refund.source
