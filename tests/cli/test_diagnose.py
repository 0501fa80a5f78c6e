import json
import re
import subprocess
import sys

import pytest
from tests.io.formats.samples import EXPORTS, as_lines, chat, otlp, tool_span

from culpable._cli import main

AGENTS = """
from culpable import agent

print("loading")
specs = {
    "route": agent(accepts={"properties": {"category": {"enum": ["billing", "technical"]}}}),
    "retreive": agent(checks=[lambda step: False]),
}
number = 5
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.delenv("CULPABLE_JUDGE", raising=False)
    (tmp_path / "chat.json").write_text(json.dumps(chat()))
    (tmp_path / "their_agents.py").write_text(AGENTS)
    yield tmp_path
    sys.modules.pop("their_agents", None)


def diagnose(capsys, *words):
    status = main(["diagnose", *map(str, words)])
    return status, *capsys.readouterr()


def test_it_names_the_cause_says_what_it_read_and_counts_the_runs(capsys):
    status, out, err = diagnose(capsys, EXPORTS / "langsmith.jsonl")
    assert (status, err) == (0, "")
    assert re.search(r"look_up \(step 2, in \w+\): LookupError: no order A-1", out)
    assert "8 steps (model, tools), 2 model calls, 2 tool calls, 50 tokens" in out
    assert "7 runs: 5 unchecked, 1 attributed, 1 paused" in out


def test_it_says_what_to_try_next(capsys):
    assert "add --failed" in diagnose(capsys, "chat.json")[1]
    _, out, _ = diagnose(capsys, "chat.json", "--failed")
    assert out.startswith("unexplained: ")
    assert "suspects" in out
    assert "add --judge" in out


def test_each_verdict_names_its_file_when_there_are_several(capsys, folder):
    (folder / "other.json").write_text(json.dumps(chat("Other?")))
    _, out, _ = diagnose(capsys, "chat.json", "other.json")
    assert out.index("file       chat.json") < out.index("file       other.json")


@pytest.mark.parametrize("module", ["their_agents", "their_agents.py"])
def test_agents_apply_by_name_and_a_misspelt_one_is_pointed_out(capsys, module):
    words = EXPORTS / "phoenix.jsonl", "--agents", f"{module}:specs", "--json"
    status, out, err = diagnose(capsys, *words)
    cause = json.loads(out.splitlines()[1])["cause"]
    assert (status, cause["agent"], cause["consumer"]) == (0, "triage", "route")
    assert len([json.loads(line) for line in out.splitlines()]) == 7
    assert "No agent named 'retreive' in these runs. Did you mean 'retrieve'?" in err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["gone.json"], "gone.json: no such file or folder"),
        (["their_agents.py"], "their_agents.py, line 2: not JSON"),
        (["chat.json", "--judge", "oracle"], "No judge named 'oracle'"),
        (["chat.json", "--judge", "openai"], "needs a model"),
        (["chat.json", "--agents", "their_agents"], "--agents takes MODULE:NAME"),
        (["chat.json", "--agents", "nowhere:specs"], "cannot import 'nowhere'"),
        (["chat.json", "--agents", "their_agents:spec"], "Did you mean 'specs'?"),
        (["chat.json", "--agents", "their_agents:number"], "not int"),
    ],
)
def test_bad_usage_is_one_line_and_exit_2(capsys, words, message):
    status, out, err = diagnose(capsys, *words)
    (line,) = err.removeprefix("loading\n").splitlines()
    assert (status, out) == (2, "")
    assert message in line


def test_bad_records_are_warned_of_and_counted(capsys, folder):
    (folder / "log.jsonl").write_text(as_lines([chat()]) + "oops\n" * 25)
    status, out, err = diagnose(capsys, "log.jsonl", "--json")
    assert (status, len(out.splitlines()), len(err.splitlines())) == (0, 1, 11)
    assert "log.jsonl, line 2: not JSON" in err
    assert "skipped 25 records" in err


def test_an_unreadable_file_among_others_fails_only_if_it_was_named(capsys, folder):
    (folder / "package.json").write_text('{"name": "app"}')
    status, out, err = diagnose(capsys, "package.json", "chat.json", "--json")
    assert (status, len(out.splitlines())) == (2, 1)
    assert "package.json" in err
    assert diagnose(capsys, ".")[0] == 0


def test_a_traces_text_cannot_steer_the_terminal(capsys, folder):
    hostile = "a\x1b[2J\nattributed: b"
    failed = tool_span(1, 0, hostile, 0, 1, status={"code": 2, "message": hostile})
    (folder / "t.json").write_text(json.dumps(otlp(failed)))
    _, out, _ = diagnose(capsys, "t.json")
    assert "\x1b" not in out
    assert out.count("\nattributed") == 0


def test_it_reads_a_pipe():
    command = [sys.executable, "-m", "culpable", "diagnose", "-", "--failed", "--json"]
    done = subprocess.run(command, input=json.dumps(chat()).encode("utf-16"), capture_output=True)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (0, "unexplained")
