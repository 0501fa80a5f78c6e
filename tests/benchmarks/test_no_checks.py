import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def no_checks(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("no_checks")


def test_every_client_gives_up_a_cut_reply_and_leaves_its_twin_alone(no_checks):
    trials = [t for t in no_checks.support_trials(1) if (t.fault, t.decoy) == ("cut off", "none")]
    judged = [no_checks.judge(each) for each in trials]
    assert len(judged) == len(no_checks.BUILDS)
    assert no_checks.rates(judged, no_checks.DISLIKED) == (1, 0, 0)


@pytest.mark.parametrize(("success", "status"), [(False, 0), (True, 1)])
def test_a_fault_in_a_good_run_misses_the_limit(tmp_path, success, status):
    stuck = {"role": "assistant", "content": "I am looking into your order. " * 9}
    run = {"success": success, "messages": [{"role": "user", "content": "Well?"}, stuck]}
    (tmp_path / "runs.jsonl").write_text(json.dumps(run))
    command = [sys.executable, BENCHMARKS / "real_runs.py", tmp_path / "runs.jsonl"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    assert f"| repetition | fault | {success:.1%} | {not success:.1%} |" in done.stdout
