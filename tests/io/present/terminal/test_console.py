import json
import os
import subprocess
import sys

import pytest

from culpable import Monitor, agent, score
from culpable._cli import main

MARKUP = "[bold]a[/bold][/oops]:smile:[link=x]\\"
LONG = " ".join(["word"] * 30)


@pytest.fixture
def store(tmp_path, monkeypatch):
    def fails(step):
        raise AssertionError(f"{MARKUP} {LONG}")

    monkeypatch.delenv("COLUMNS", raising=False)
    step = agent(name=MARKUP, checks=[fails])(lambda text: text)
    for _ in range(2):
        Monitor(record=tmp_path).run(step, f"{MARKUP} {LONG}")
    return tmp_path


@pytest.mark.parametrize("view", ["list", "run", "step", "score"])
def test_a_pipe_gets_recorded_text_as_it_is_and_no_colour(store, capsys, monkeypatch, view):
    monkeypatch.setenv("FORCE_COLOR", "1")
    one = ["show", "--run", score(store).causes[0].runs[0]]
    words = {"list": ["show"], "run": one, "step": [*one, "--step", "0"], "score": ["score"]}
    assert main([*words[view], str(store)]) == 0
    out = capsys.readouterr().out
    assert f"{MARKUP} word" in out
    assert ("word " * 20 if view in ("list", "score") else LONG) in out
    assert "\x1b" not in out
    assert " \n" not in out


def test_a_scorecard_as_a_string_does_not_depend_on_the_screen(store, monkeypatch):
    text = str(score(store))
    monkeypatch.setenv("COLUMNS", "30")
    assert str(score(store)) == text
    assert f"\n  {MARKUP}  " in text


def test_a_reader_that_has_seen_enough_is_no_error(tmp_path):
    file = tmp_path / "runs.jsonl"
    file.write_text("".join(json.dumps({"id": f"r{n}", "steps": []}) + "\n" for n in range(300)))
    ours, theirs = os.pipe()
    os.close(ours)
    command = [sys.executable, "-m", "culpable", "show", file]
    done = subprocess.run(command, stdout=theirs, stderr=subprocess.PIPE)
    os.close(theirs)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_run_and_its_printed_verdict_do_not_import_rich():
    program = """
import sys, culpable
result = culpable.Monitor().run(culpable.agent(name="a", returns=int)(lambda: "x"))
str(result.verdict), result.verdict._repr_html_(), culpable.mermaid(result.run)
culpable.score(result).to_dict()
sys.exit("rich" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
