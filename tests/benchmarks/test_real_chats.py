import pytest
from tests.benchmarks.test_review import benchmark, write_runs

pytest.importorskip("langfuse", reason="it needs the benchmarks extra")


def test_every_contender_plays_and_records_the_chats(tmp_path):
    runs = write_runs(tmp_path / "runs.jsonl")
    options = ["--interface", "graph", "--mode", "sync", "--count", "1", "--turns", "1"]
    result = benchmark("real_chats.py", runs, *options)
    # Whether a time meets its target depends on the machine, so the exit status is left open.
    assert "Traceback" not in result.stderr
    for row in ("Langfuse's handler", "store and log", "after a table", "ten times the turns"):
        assert row in result.stdout
