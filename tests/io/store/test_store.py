import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from culpable import Monitor, agent, read, score
from culpable._cli import main


@agent(checks=[lambda step: True])
def work(text):
    return text


WRITER = """
import sys, culpable
monitor = culpable.Monitor(record=sys.argv[1])
work = culpable.agent(lambda text: text)
for _ in range(int(sys.argv[2])):
    print(monitor.run(work, "x" * 3000).run.id, flush=True)
"""


def test_every_returned_run_reads_back_though_one_of_four_writers_is_killed(tmp_path, capsys):
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", WRITER, tmp_path, count], stdout=subprocess.PIPE, text=True
        )
        for count in ("100000", "100", "100", "100")
    ]
    returned = [writers[0].stdout.readline().strip() for _ in range(50)]
    writers[0].send_signal(signal.SIGKILL)
    for writer in writers:
        with writer:
            returned += writer.stdout.read().split()
    with min(tmp_path.iterdir()).open("ab") as file:  # A kill seldom lands inside the one write.
        file.write(b'{"culpable":1,"revision":0,"id":"torn","thread":null,"run":{"id')
    with pytest.warns(UserWarning, match="line"):
        assert set(returned) <= {run.id for run in read(tmp_path)}
    assert len(returned) >= 350
    assert main(["show", str(tmp_path), "--json"]) == 0
    assert "skipped" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:This process.*is multi-threaded")
def test_a_forked_child_writes_a_file_of_its_own(tmp_path):
    monitor = Monitor(record=tmp_path)
    monitor.run(work, "before")
    if (child := os.fork()) == 0:
        monitor.run(work, "child")
        os._exit(0)
    os.waitpid(child, 0)
    monitor.run(work, "after")
    assert sorted(run.input for run in read(tmp_path)) == ["after", "before", "child"]
    assert len(list(tmp_path.iterdir())) == 2


def test_past_its_limit_the_store_drops_its_oldest_runs_and_nobody_elses_files(tmp_path):
    (mine := tmp_path / "runs-mine.txt").write_text("keep")
    monitor = Monitor(record=tmp_path, record_limit=50_000)
    ids = [monitor.run(work, "x" * 200).run.id for _ in range(200)]
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 50_000
    mine.unlink()
    kept = [run.id for run in read(tmp_path)]
    assert len(kept) > 15 and kept == ids[-len(kept) :]


def test_a_folder_that_cannot_be_written_is_a_gap_that_leaves_the_status(tmp_path):
    (tmp_path / "file").touch()
    result = Monitor(record=tmp_path / "file" / "runs").run(work, "x")
    assert (result.output, result.verdict.status) == ("x", "passed")
    assert "not stored" in result.verdict.gaps[0].reason


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_write_that_fails_halfway_costs_only_its_own_run(tmp_path, monkeypatch, code):
    monitor, write = Monitor(record=tmp_path), os.write

    def failing(descriptor, data):
        write(descriptor, data[:60])
        raise OSError(code, os.strerror(code))

    monitor.run(work, "before")
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", failing)
        assert os.strerror(code) in monitor.run(work, "lost").verdict.gaps[0].reason
    monitor.run(work, "after")
    with pytest.warns(UserWarning):
        assert [run.input for run in read(tmp_path)] == ["before", "after"]


def test_a_newer_format_says_so(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("CULPABLE_RECORD", str(tmp_path))
    Monitor().run(work, "x")
    (path,) = tmp_path.iterdir()
    path.write_text(path.read_text().replace('"culpable":3', '"culpable":4'))
    assert main(["diagnose", str(path)]) == 2
    assert "newer" in capsys.readouterr().err


def test_a_run_is_not_glued_to_a_torn_line(tmp_path):
    monitor = Monitor(record=tmp_path)
    monitor.run(work, "before")
    with min(tmp_path.iterdir()).open("a") as file:
        file.write('{"culpable":1,"rev')
    monitor.run(work, "after")
    with pytest.warns(UserWarning):
        assert [run.input for run in read(tmp_path)] == ["before", "after"]


def test_diagnose_keeps_its_verdicts_for_the_other_commands(tmp_path, capsys):
    (trace := tmp_path / "chat.json").write_text(
        '[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Go away"}]'
    )
    store = str(tmp_path / "runs")
    for flags in ([], ["--failed"]):
        assert main(["diagnose", str(trace), "--record", store, *flags]) == 0
    assert score(store).statuses == {"unexplained": 1}


def test_files_begun_as_a_second_turns_still_read_in_order(tmp_path, monkeypatch):
    monitor = Monitor(record=tmp_path, record_limit=4000)  # Each run begins a file.
    second = time.time_ns() // 10**9 * 10**9
    for text, now in (("a" * 100, second - 1), ("b" * 100, second + 1)):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time_ns", lambda now=now: now)
            monitor.run(work, text)
    assert [run.input[0] for run in read(tmp_path)] == ["a", "b"]


def test_a_run_too_large_for_the_limit_loses_its_largest_values_and_evicts_nobody(tmp_path):
    monitor = Monitor(record=tmp_path, record_limit=800_000)
    monitor.run(work, "before")
    result = monitor.run(lambda: [work("small"), len(work("x" * 900_000))])
    assert result.verdict.status == "passed"
    assert "largest values were not stored" in result.verdict.gaps[0].reason
    assert len(result.run.steps[1].input) == 900_000
    before, large = read(tmp_path)
    assert (before.input, large.steps[0].input) == ("before", "small")
    assert large.steps[1].input == "<culpable:cut too large to store>"


def test_a_store_that_we_create_is_closed_to_other_users(tmp_path):
    mask = os.umask(0o022)
    try:
        monitor = Monitor(record=tmp_path / "runs")
        for text in "xy":
            monitor.feedback(monitor.run(work, text * 999_999).run_id, rating=True)
    finally:
        os.umask(mask)
    paths = [tmp_path / "runs", *(tmp_path / "runs").iterdir()]
    assert {path.suffix for path in paths} == {"", ".jsonl", ".sqlite"}
    assert {path.stat().st_mode & 0o007 for path in paths} == {0}


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_runs_with_feedback_outlive_the_others_at_any_monitors_limit(tmp_path):
    monitor = Monitor(record=tmp_path, record_limit=80_000)
    rated = []
    for number in range(600):
        run_id = monitor.run(work, f"{number} " + "x" * 300).run_id
        if number % 20 == 0:
            Monitor(record=tmp_path).feedback(run_id, comment="Wrong.")
            rated.append(run_id)
    assert [run.id for run in read(tmp_path) if run.signals] == rated
    assert size_of(tmp_path) <= 80_000


def test_feedback_that_fills_the_limit_goes_loudly_and_leaves_room_for_new_runs(tmp_path, events):
    monitor = Monitor(record=tmp_path, record_limit=80_000)
    ids = []
    for _ in range(300):
        ids.append(monitor.run(work, "x" * 300).run_id)
        monitor.feedback(ids[max(0, len(ids) - 4)], rating=True)
        assert size_of(tmp_path) <= 80_000
    assert monitor.find(ids[0]) is None
    assert "have filled record_limit" in events("fault")[0].reason


def test_runs_that_are_not_stored_are_warned_of_at_once_and_counted(tmp_path, events):
    (tmp_path / "file").touch()
    monitor = Monitor(record=tmp_path / "file" / "runs")
    for _ in range(20):
        monitor.run(work, "x")
    (first,) = events("fault")
    assert (first.levelname, "not stored" in first.reason) == ("WARNING", True)
    monitor.flush()
    assert "(20 so far)" in events("fault")[-1].reason


def test_the_store_stops_short_of_a_full_disk_and_goes_on_when_there_is_room(
    tmp_path, monkeypatch, events
):
    disk = 2_000_000

    def disk_usage(path):
        return SimpleNamespace(total=disk, free=disk - size_of(tmp_path))

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    monitor = Monitor(record=tmp_path)
    results = [monitor.run(work, f"{number:04}" * 5_000) for number in range(120)]
    assert 0.9 * disk < size_of(tmp_path) < 0.96 * disk
    assert "nearly full" in results[-1].verdict.gaps[0].reason
    monitor.flush()
    assert "nearly full" in events("fault")[0].reason
    monitor.feedback(results[0].run_id, rating=False)
    assert monitor.find(results[0].run_id).signals
    disk *= 2
    assert monitor.find(monitor.run(work, "x").run_id)
