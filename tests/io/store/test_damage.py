"""Lines share pieces, yet what happens to one line, file or writer costs no other run."""

import errno
import gzip
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from culpable import Monitor, agent, read
from culpable._io.store import earlier
from culpable._io.store.folder import Store

answer = agent(name="answer")(lambda history: "Go on.")


def history_at(turn, thread="one"):
    said = [f"{thread} {n} " + random.Random(n).randbytes(100).hex() for n in range(turn + 1)]
    return [{"role": "user", "content": text} for text in ["Be kind. " * 300, *said]]


def play(monitor, turns, thread="one"):
    """Run these turns of a thread, and return each run's history by its id."""
    histories = {}
    for turn in turns:
        with monitor.start("chat", thread=thread) as live:
            answer(history_at(turn, thread))
        histories[live.verdict.run_id] = history_at(turn, thread)
    return histories


def stored(path, problems=None):
    on_problem = pytest.fail if problems is None else problems.append
    return {run.id: run.steps[0].input for run in read(path, on_problem=on_problem)}


def found(folder, run_ids):
    verdicts = filter(None, map(Store(folder).find, run_ids))
    return {verdict.run_id: verdict.run.steps[0].input for verdict in verdicts}


DAMAGE = {
    "torn": lambda line: line[: len(line) // 2] + b"\n",
    "deleted": lambda line: b"",
    "zeroed": lambda line: b"\0" * (len(line) - 1) + b"\n",
    "bad byte": lambda line: line.replace(b"one ", b"on\xff "),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_loss_of_any_one_line_costs_only_its_own_run(tmp_path, damage):
    histories = play(Monitor(record=tmp_path), range(12))
    (path,) = tmp_path.glob("*.jsonl")
    lines = path.read_bytes().splitlines(keepends=True)
    for place, lost in enumerate(histories):
        path.write_bytes(
            b"".join([*lines[:place], DAMAGE[damage](lines[place]), *lines[place + 1 :]])
        )
        others = {run_id: history for run_id, history in histories.items() if run_id != lost}
        assert stored(tmp_path, problems=[]) == others
        assert found(tmp_path, histories) == others


@pytest.mark.parametrize(
    "large",
    ["".join(f"Rule {n}: be kind.\n" for n in range(7000)), [[n, "lamp"] for n in range(12_000)]],
    ids=["text", "table"],
)
def test_a_large_value_that_many_runs_depend_on_gets_a_spare(tmp_path, large):
    monitor = Monitor(record=tmp_path)
    run_ids = [monitor.run(answer, large).run_id for _ in range(35)]
    (path,) = tmp_path.glob("*.jsonl")
    assert path.stat().st_size < 2.5 * len(json.dumps(large))
    path.write_bytes(path.read_bytes().partition(b"\n")[2])
    assert stored(tmp_path) == dict.fromkeys(run_ids[1:], large)


def test_a_run_that_cannot_be_made_whole_is_reported_and_not_read(tmp_path, events):
    monitor = Monitor(record=tmp_path)
    *_, last = play(monitor, range(4))
    whole = monitor.run(answer, "Hello").run_id
    (path,) = tmp_path.glob("*.jsonl")
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[3:]))
    problems = []
    assert list(stored(tmp_path, problems)) == [whole]
    assert f"line 1: run {last} cannot be made whole" in str(problems[0])
    assert monitor.find(last) is None
    assert "cannot be made whole" in events("fault")[0].reason


RESAVED = {
    "CRLF and a BOM": lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
    "gzip": gzip.compress,
    "reversed": lambda data: b"".join(reversed(data.splitlines(keepends=True))),
    "indented": lambda data: "\n".join(
        json.dumps(json.loads(line), indent=2, sort_keys=True) for line in data.splitlines()
    ).encode(),
}


@pytest.mark.parametrize("how", RESAVED)
def test_files_that_were_joined_and_saved_elsewhere_open_whole(tmp_path, how):
    histories = {}
    for thread in ("one", "two"):
        histories |= play(Monitor(record=tmp_path / thread), range(10), thread)
    joined = b"".join(path.read_bytes() for path in sorted(tmp_path.glob("*/*.jsonl")))
    (tmp_path / "copy").write_bytes(RESAVED[how](joined))
    assert stored(tmp_path / "copy") == histories


def test_a_pipe_that_has_lost_a_line_gives_the_other_runs(tmp_path):
    histories = play(Monitor(record=tmp_path), range(6))
    (path,) = tmp_path.glob("*.jsonl")
    lines = path.read_bytes().splitlines(keepends=True)
    program = "import culpable; print([len(run.steps[0].input) for run in culpable.read('-')])"
    done = subprocess.run(
        [sys.executable, "-c", program], input=b"".join([lines[0], *lines[2:]]), capture_output=True
    )
    lengths = [len(history) for history in histories.values()]
    assert json.loads(done.stdout) == [lengths[0], *lengths[2:]]


@pytest.mark.parametrize("kept", [None, 0, 0.5], ids=["deleted", "emptied", "cut short"])
def test_a_file_that_is_lost_under_its_writer_costs_no_later_run(tmp_path, kept):
    monitor = Monitor(record=tmp_path)
    play(monitor, range(6))
    (path,) = tmp_path.glob("*.jsonl")
    if kept is None:
        path.unlink()
    else:
        os.truncate(path, int(path.stat().st_size * kept))
    later = play(monitor, range(6, 9))
    assert later.items() <= stored(tmp_path, problems=[]).items()


def test_a_file_that_somebody_has_written_anew_is_not_taken_for_the_old_one(tmp_path):
    monitor = Monitor(record=tmp_path)
    play(monitor, range(6))
    (path,) = tmp_path.glob("*.jsonl")
    path.write_bytes(b"\n" * 2 * path.stat().st_size)
    later = play(monitor, range(6, 9))
    assert stored(tmp_path) == later


@pytest.mark.parametrize("written", [0, 60, 400])
def test_turns_after_failed_writes_do_not_refer_to_what_was_not_written(
    tmp_path, monkeypatch, written
):
    monitor, write = Monitor(record=tmp_path), os.write

    def failing(descriptor, data):
        write(descriptor, data[:written])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    histories = play(monitor, range(3))
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", failing)
        play(monitor, range(3, 6))
    histories |= play(monitor, range(6, 9))
    assert stored(tmp_path, problems=[]) == found(tmp_path, histories) == histories


def test_each_file_that_the_limit_has_left_opens_by_itself(tmp_path):
    histories = play(Monitor(record=tmp_path, record_limit=400_000), [*range(30)] * 40)
    paths = list(tmp_path.glob("*.jsonl"))
    assert len(paths) > 3 and len(stored(tmp_path)) < len(histories)
    for path in paths:
        assert stored(path).items() <= histories.items()


def test_feedback_outlives_the_file_that_its_history_was_in(tmp_path):
    monitor = Monitor(record=tmp_path)
    histories = play(monitor, range(10))
    (path,) = tmp_path.glob("*.jsonl")
    for run_id in list(histories)[-3:]:
        monitor.feedback(run_id, rating=False)
    path.unlink()
    assert stored(tmp_path) == dict(list(histories.items())[-3:])


def test_threads_of_one_process_write_at_once(tmp_path):
    monitor, histories = Monitor(record=tmp_path), {}

    def talk(thread):
        histories.update(play(monitor, range(12), thread))

    threads = [threading.Thread(target=talk, args=[str(number)]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(histories) == 48
    assert stored(tmp_path) == found(tmp_path, histories) == histories


def test_a_look_up_in_a_sound_file_goes_straight_to_its_pieces(tmp_path, monkeypatch):
    histories = play(Monitor(record=tmp_path), range(70))
    monkeypatch.setattr(earlier, "_lines_in", lambda file: iter(()))
    assert found(tmp_path, histories) == histories


def in_a_child(action):
    child = os.fork()
    if child == 0:
        try:
            action()
        finally:
            os._exit(0)
    os.waitpid(child, 0)


@pytest.mark.filterwarnings("ignore:This process.*is multi-threaded")
def test_a_process_for_each_turn_stores_no_more_than_one_process(tmp_path):
    for turn in range(20):
        in_a_child(lambda turn=turn: play(Monitor(record=tmp_path / "many"), [turn]))
    play(Monitor(record=tmp_path / "one"), range(20))
    (many,), (one,) = tmp_path.glob("many/*.jsonl"), tmp_path.glob("one/*.jsonl")
    assert list(stored(many).values()) == [history_at(turn) for turn in range(20)]
    assert many.stat().st_size < 1.1 * one.stat().st_size

    lines = many.read_bytes().splitlines(keepends=True)
    for place in range(20):
        many.write_bytes(b"".join(lines[:place] + lines[place + 1 :]))
        assert len(stored(many)) == 19


SAVED_IN_PLACE = {
    "no last line break": lambda data: data[:-1],
    "CRLF and a BOM": RESAVED["CRLF and a BOM"],
}


@pytest.mark.filterwarnings("ignore:This process.*is multi-threaded")
@pytest.mark.parametrize("turns", [1, 5])
@pytest.mark.parametrize("how", SAVED_IN_PLACE)
def test_a_store_that_an_editor_has_saved_goes_on_and_each_run_is_found(tmp_path, how, turns):
    in_a_child(lambda: play(Monitor(record=tmp_path), range(turns)))
    (path,) = tmp_path.glob("*.jsonl")
    path.write_bytes(SAVED_IN_PLACE[how](path.read_bytes()))
    play(Monitor(record=tmp_path), range(turns, 8))
    histories = stored(tmp_path)
    assert sorted(histories.values(), key=len) == [history_at(turn) for turn in range(8)]
    assert found(tmp_path, histories) == histories


def test_a_store_and_its_copy_that_both_go_on_can_be_merged_line_by_line(tmp_path):
    histories = play(Monitor(record=tmp_path / "a"), range(3))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    for turn in range(4):
        for name in "ab":
            with Monitor(record=tmp_path / name).start("chat", thread="one") as live:
                answer(history_at(turn, name))
            histories[live.verdict.run_id] = history_at(turn, name)
    lines = set()
    for path in tmp_path.glob("*/*.jsonl"):
        lines.update(path.read_bytes().splitlines(keepends=True))
    (tmp_path / "merged").write_bytes(b"".join(sorted(lines)))
    assert stored(tmp_path / "merged") == histories


@pytest.mark.filterwarnings("ignore:This process.*is multi-threaded")
def test_two_machines_never_write_to_one_file(tmp_path, monkeypatch):
    in_a_child(lambda: play(Monitor(record=tmp_path), [0]))
    monkeypatch.setattr(socket, "gethostname", lambda: "another machine")
    play(Monitor(record=tmp_path), [1])
    assert [len(stored(path)) for path in tmp_path.glob("*.jsonl")] == [1, 1]


WRITER = """
import itertools, sys
from culpable import Monitor
sys.path.insert(0, sys.argv[2])
from test_damage import play
monitor = Monitor(record=sys.argv[1])
for turn in itertools.cycle(range(40)):
    print(*play(monitor, [turn]), turn, flush=True)
"""


def test_writers_on_one_thread_that_are_killed_lose_no_run_that_has_returned(tmp_path):
    monitor = Monitor(record=tmp_path)
    histories = play(monitor, range(5))
    command = [sys.executable, "-c", WRITER, tmp_path, Path(__file__).parent]
    writers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    returned = []
    for writer in writers:
        with writer:
            for turn in range(20):
                returned.append(writer.stdout.readline())
                histories |= play(monitor, [turn])
            writer.send_signal(signal.SIGKILL)
            returned += writer.stdout.readlines()
    for line in returned:
        if line.endswith("\n"):
            run_id, turn = line.split()
            histories[run_id] = history_at(int(turn))
    problems = []
    assert histories.items() <= stored(tmp_path, problems).items()
    assert not [problem for problem in problems if "made whole" in str(problem)]
    some = dict(list(histories.items())[-20:])
    assert found(tmp_path, some) == some
