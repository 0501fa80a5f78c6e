"""`--run` names a run by one rule, whatever the command."""

import json
import re

import pytest
from tests.io.present.html.pages import one_step, written

from culpable._cli import main

IDS = ("run-10", "run-1", "run-11")
VERIFY = ("verify", "--pipeline", f"{__name__}:work", "--replayable", "--json")


def work(given):
    return "done"


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed = (one_step(run_id, run_id, "KeyError: 1", tags=(run_id,)) for run_id in IDS)
    return str(written(tmp_path / "runs.jsonl", *failed))


@pytest.mark.parametrize("words", [("show", "--json"), ("diagnose", "--json"), VERIFY, ("freeze",)])
@pytest.mark.parametrize(
    ("given", "meant"), [("run-1", {"run-1"}), ("un-10", {"run-10"}), ("un-1", set())]
)
def test_a_whole_id_or_a_unique_part_names_one_run(runs, words, given, meant, tmp_path, capsys):
    status = main([*words, runs, "--run", given])
    out, err = capsys.readouterr()
    frozen = "".join(path.read_text() for path in tmp_path.glob("tests/cases/*"))
    assert set(re.findall(r'"(run-\d+)"', out + frozen)) == meant
    if not meant:
        assert status == 2
        assert "3 runs match (run-10, run-1, run-11): give more of the id" in err


def test_a_run_that_another_filter_turns_away_is_not_replaced_by_a_longer_id(runs, capsys):
    assert main([*VERIFY, runs, "--run", "run-1", "--tag", "run-10", "--dry-run"]) == 0
    assert json.loads(capsys.readouterr().out)["runs"] == 0


def test_freeze_says_that_no_run_has_the_id(runs, capsys):
    assert main(["freeze", runs, "--run", "nope"]) == 2
    assert "no run has 'nope' in its id" in capsys.readouterr().err
