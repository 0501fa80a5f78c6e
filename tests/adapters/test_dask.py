"""On a real cluster of two worker processes, all on loopback."""

import json
import os
import shutil
import signal
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from tests.io.present.html.pages import one_step, written
from tests.scores.traffic import Request, recorded

from culpable import agent
from culpable._cli import main
from culpable._model import evolve

distributed = pytest.importorskip("distributed")

EXPORTS = Path(__file__).parents[1] / "io" / "formats" / "exports"
AGENTS = "tests.scores.traffic:AGENTS"


def kills_its_worker_once(step):
    try:
        distributed.get_worker()
        with open(os.environ["CULPABLE_TEST_VICTIM"], "x") as file:
            file.write(str(os.getpid()))
    except (ValueError, FileExistsError):  # Not on a worker, or done already.
        return True
    return os.kill(os.getpid(), signal.SIGKILL)


DEADLY = {"route": agent(accepts=Request, checks=[kills_its_worker_once])}


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    return tmp_path_factory.mktemp("victim") / "pid"


@pytest.fixture(scope="module")
def cluster(victim):
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        env={"CULPABLE_TEST_VICTIM": str(victim)},
    ) as running:
        yield running


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Stores with a torn line and a run revised elsewhere, and a trace that spans two files."""
    folder = tmp_path_factory.mktemp("runs")
    for seed in range(6):
        own = tmp_path_factory.mktemp("store")
        recorded(10, drifted=0.5, seed=seed, record=own)
        shutil.copytree(own, folder, dirs_exist_ok=True)
    first, *_, last = sorted(folder.iterdir())
    line = json.loads(first.read_text().splitlines()[0])
    revised = json.dumps(line | {"revision": 7, "verdict": {"status": "unexplained"}}) + "\n"
    with last.open("a") as file:
        file.write(revised + '{"culpable":1,"revi')
    (folder / "zz-copy-of-the-revision.jsonl").write_text(revised)
    spans = (EXPORTS / "phoenix.jsonl").read_text().splitlines(keepends=True)
    for half in (0, 1):
        (folder / f"spans-{half}.jsonl").write_text("".join(spans[half::2]))
    shutil.copy(EXPORTS / "langfuse.jsonl", folder / "traces.jsonl")
    (folder / "junk.json").write_text("junk")
    return folder


@pytest.fixture
def both(cluster, capsys):
    def run(*words):
        found = []
        for more in ([], ["--scheduler", cluster.scheduler_address]):
            status = main([*map(str, words), *more])
            out, err = capsys.readouterr()
            told = [line for line in err.splitlines() if line.startswith("culpable")]
            found.append((status, out, sorted(line for line in told if " after " not in line)))
        return found

    return run


@pytest.mark.parametrize(
    "words",
    [["score", "--json"], ["check", "--agents", AGENTS], ["diagnose", "--failed", "--json"]],
)
def test_a_cluster_gives_the_result_of_one_process(both, runs, words, monkeypatch):
    monkeypatch.chdir(runs.parent)
    here, there = both(*words, runs.name)
    assert here == there
    assert "refund_issue" in here[1]
    assert len(here[2]) == 3


def test_a_cluster_learns_the_baseline_of_one_process(both, runs, tmp_path):
    for seed in range(3):
        recorded(20, seed=seed, record=tmp_path)
    here, there = both("suggest", tmp_path)
    assert here == there
    assert 'Literal["billing", "technical"]' in there[1]
    bare = tmp_path.parent / "bare.jsonl"
    bare.write_text(json.dumps(evolve(recorded(1, drifted=1)[0].run, checks=()).to_dict()))
    here, there = both("diagnose", bare, "--baseline", tmp_path)
    assert here == there
    assert "in 60 good runs it was only" in there[1]


def test_workers_in_another_folder_find_a_file_of_agents(both, runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    Path("file_of_agents.py").write_text(
        "from culpable import agent\nroute = agent(name='route', accepts=int)(lambda given: 1)"
    )
    here, there = both("check", runs, "--agents", "file_of_agents.py")
    assert here == there
    assert "expected a valid integer" in there[1]


def test_a_run_is_named_among_all_the_shares(both, tmp_path):
    for run_id in ("run-10", "run-1", "run-11"):
        written(tmp_path / f"{run_id}.json", one_step(run_id))
    here, there = both("diagnose", tmp_path, "--run", "run-1", "--json")
    assert here == there
    assert json.loads(there[1])["run_id"] == "run-1"
    here, there = both("diagnose", tmp_path, "--run", "un-1")
    assert here == there
    assert there[0] == 2


def test_paths_may_be_urls(both, runs):
    here, there = both("score", runs.as_uri(), "--baseline", runs.as_uri(), "--json")
    assert here == there
    assert json.loads(there[1])["statuses"]["unexplained"] == 1


def test_a_file_that_gives_nothing_fails_alike(both, runs):
    for paths in ([runs / "junk.json"], [runs / "junk.json", runs / "traces.jsonl"]):
        here, there = both("score", *paths)
        assert here == there
        assert there[0] == 2


def test_a_file_that_the_workers_cannot_reach_is_an_error(both, runs):
    import fsspec

    with fsspec.open("memory://only-here/runs.jsonl", "wb") as file:
        file.write(next(runs.glob("runs-*")).read_bytes())
    here, there = both("score", "memory://only-here")
    assert (here[0], there[0]) == (0, 2)
    assert "A worker cannot reach" in there[2][0]


def test_the_result_is_the_same_when_a_worker_is_killed(both, runs, cluster, victim):
    pids = {worker.pid for worker in cluster.workers.values()}
    here, there = both("score", runs, "--json", "--agents", "tests.adapters.test_dask:DEADLY")
    assert int(victim.read_text()) in pids
    assert here == there
    assert json.loads(there[1])["runs"] > 60


def test_a_scheduler_that_is_gone_is_one_line(runs, capsys):
    import socket

    import dask

    with socket.socket() as taken, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        taken.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{taken.getsockname()[1]}"
        assert main(["score", str(runs), "--scheduler", address]) == 2
    assert capsys.readouterr().err.startswith(f"culpable: --scheduler {address}: cannot connect")


def waits_for(path):
    deadline = time.monotonic() + 10
    while not path.exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    return path.exists()


def test_progress_is_told_while_the_first_item_is_still_at_work(cluster, tmp_path):
    from culpable_adapters.dask import DaskExecutor

    told = tmp_path / "told"
    with closing(DaskExecutor(cluster.scheduler_address)) as executor:
        assert list(executor.map(waits_for, [told], lambda done: told.touch())) == [True]
