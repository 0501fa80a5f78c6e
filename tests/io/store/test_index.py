import contextlib
import sqlite3

import pytest

from culpable import Monitor, Run, Verdict, agent
from culpable._io.store.folder import Store
from culpable._io.store.index import index_of

work = agent(name="work")(lambda text: "Done.")


@pytest.fixture
def store(tmp_path):
    """A file of 3 MB with its index, and the ids of its runs."""
    monitor = Monitor(record=tmp_path)
    ids = [monitor.run(work, f"{number}_" * 20_000).run.id for number in range(10, 60)]
    assert monitor.find(ids[0])
    (path,) = tmp_path.glob("*.jsonl")
    return path, ids


def found(path, run_id):
    return Monitor(record=path.parent).feedback(run_id, rating=True).run.input[:2]


def test_a_search_goes_by_the_index_and_not_through_the_file(store):
    path, ids = store
    assert (found(path, ids[0]), found(path, ids[-1])) == ("10", "59")
    with contextlib.closing(sqlite3.connect(index_of(path))) as index, index:
        index.execute("DELETE FROM lines WHERE id = ?", [f'"{ids[1]}"'.encode()])
    with pytest.raises(ValueError, match="No run"):
        found(path, ids[1])


@pytest.mark.parametrize("damage", ["missing", "torn", "empty", "garbage", "file edited"])
def test_an_index_that_is_wrong_is_made_again(store, damage):
    path, ids = store
    index = index_of(path)
    if damage == "missing":
        index.unlink()
    elif damage == "file edited":
        path.write_bytes(path.read_bytes().partition(b"\n")[2])
    else:
        spoilt = {"torn": index.read_bytes()[:-40], "empty": b"", "garbage": b"\0\n7 8\n"}
        index.write_bytes(spoilt[damage])
    assert [found(path, each) for each in ids[1::8]] == [str(n) for n in range(11, 60, 8)]
    assert index.stat().st_size


def test_damage_anywhere_in_an_index_is_survived(store):
    path, ids = store
    index = index_of(path)
    for start in range(0, index.stat().st_size, 4096):
        with index.open("r+b") as file:
            file.seek(start)
            file.write(b"\xff" * 4096)
        assert [found(path, each) for each in ids[::20]] == ["10", "30", "50"]


@pytest.mark.parametrize("obstacle", ["held by another", "cannot be written"])
def test_an_index_that_cannot_be_used_only_costs_time(store, obstacle):
    path, ids = store
    with contextlib.closing(sqlite3.connect(index_of(path))) as other:
        if obstacle == "held by another":
            other.execute("BEGIN EXCLUSIVE")
        else:
            index_of(path).unlink()
            index_of(path).mkdir()
        assert [found(path, each) for each in ids[::49]] == ["10", "59"]


def test_a_file_that_was_truncated_is_searched_as_it_now_is(tmp_path):
    monitor = Monitor(record=tmp_path)
    before = [monitor.run(work, f"{n}_" * 20_000).run_id for n in range(30)]
    assert monitor.find(before[0])
    (path,) = tmp_path.glob("*.jsonl")
    path.write_bytes(b"")  # As log rotation does.
    after = [monitor.run(work, f"{n}_" * 20_000).run_id for n in range(30)]
    assert [each for each in before + after if monitor.find(each)] == after


def test_threads_aliases_and_odd_ids_are_found_with_and_without_an_index(tmp_path):
    store, odd = Store(tmp_path / "a ?#%b"), 'é"\\\n\ud800'
    run = Run(id=odd, name="chat", thread=f"t{odd}", aliases=("first", f"a{odd}"))
    store.write(Verdict(status="passed", run=run))
    for _ in range(2):
        for verdict in (store.find(odd), store.find(f"a{odd}"), store.latest_on(f"t{odd}")):
            assert verdict.run.id == odd
        assert store.find(f"t{odd}") is None
        store.write(Verdict(status="passed", run=Run(id="other", name="", input="x" * 2**20)))
    assert len(list(store.folder.glob(".*.sqlite"))) == 1
