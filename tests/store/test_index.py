import contextlib
import sqlite3

import pytest

from culpable import Monitor, agent
from culpable._store.index import index_of

work = agent(name="work")(lambda text: "Done.")


@pytest.fixture
def store(tmp_path):
    """A file of 3 MB, and the ids of its runs."""
    monitor = Monitor(record=tmp_path)
    ids = [monitor.run(work, f"{number} " * 20_000).run.id for number in range(10, 60)]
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
