"""The store's lines, and runs as `to_dict` gives them."""

import io
import json
import sys

import pytest
from tests.io.formats.samples import as_lines, only_run, read

import culpable
from culpable._io.formats import read_verdicts


def line(run_id, revision, status):
    run = {"id": run_id, "name": f"{run_id}{revision}"}
    stored = {"culpable": 1, "revision": revision, "id": run_id, "run": run}
    return stored | {"verdict": {"status": status}}


REVISED = [line("a", 0, "paused"), line("b", 0, "passed"), line("a", 1, "unchecked")]


def test_a_recorded_run_reads_back_with_its_verdict(tmp_path):
    @culpable.agent(checks=[lambda step: False])
    def shout(text):
        return text.upper()

    result = culpable.Monitor(record=tmp_path / "store").run(shout, "hi")
    (verdict,) = read_verdicts(tmp_path / "store")
    assert verdict.to_dict() == result.verdict.to_dict()
    assert only_run(tmp_path, result.run.to_dict()).to_dict() == result.run.to_dict()


def test_only_the_latest_revision_is_read_whichever_file_holds_it(tmp_path):
    (tmp_path / "1.jsonl").write_text(as_lines([line("a", 2, "passed"), *REVISED]))
    (tmp_path / "2.jsonl").write_text(as_lines([line("b", 1, "passed")] * 2))
    assert [run.name for run in culpable.read(tmp_path)] == ["a2", "b1"]
    assert len(list(read_verdicts(tmp_path, history=True))) == 6


def test_revisions_count_in_a_pipe_and_in_a_reformatted_store(tmp_path, monkeypatch):
    runs, _ = read(tmp_path, json.dumps(REVISED, indent=2, sort_keys=True))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(as_lines(REVISED).encode())))
    assert list(culpable.read("-")) == runs
    assert [run.name for run in runs] == ["b0", "a1"]


def test_a_run_that_is_revised_while_its_store_is_read_comes_once(tmp_path):
    (tmp_path / "1.jsonl").write_text(as_lines([line("a", 0, "passed")]))
    (tmp_path / "2.jsonl").write_text(as_lines([line("b", 0, "passed")]))
    runs = culpable.read(tmp_path)
    assert next(runs).id == "a"
    with (tmp_path / "2.jsonl").open("a") as file:
        file.write(as_lines([line("a", 1, "unexplained")]))
    assert [run.id for run in runs] == ["b"]


@pytest.mark.parametrize("lost", [2, 30])
def test_a_torn_revision_leaves_the_one_before_it(tmp_path, lost):
    runs, (problem,) = read(tmp_path, as_lines(REVISED)[:-lost])
    assert [run.name for run in runs] == ["a0", "b0"]
    assert "line 3: the JSON is cut short" in problem


def test_a_store_whose_only_line_is_torn_has_no_runs_and_is_no_error(tmp_path):
    runs, problems = read(tmp_path, as_lines(REVISED)[:30])
    assert (runs, len(problems)) == ([], 1)


def test_a_newer_format_is_named(tmp_path):
    with pytest.raises(ValueError, match="line 1: it is in format version 4"):
        read(tmp_path, line("a", 0, "passed") | {"culpable": 4})


def test_a_run_that_someone_else_wrote_is_redacted(tmp_path):
    step = {"index": 0, "agent": "a", "input": {"api_key": "abcdefgh"}}
    assert "abcdefgh" not in str(only_run(tmp_path, {"id": "r", "steps": [step]}))
