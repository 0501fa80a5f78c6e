import json
import runpy
import subprocess
import sys

import pytest

from culpable import Monitor
from culpable._cli import main

APP = """
import os
from culpable import Monitor, Repair, agent
from culpable.testing import ScriptedJudge

@agent(checks=[lambda step: bool(step.output)])
def search(word):
    print("searching")
    return [word] * (word in os.environ["STOCK"])

def support(word):
    return str(search(word))

picky = Monitor(outcome=lambda run: run.input != "a")
harsh = ScriptedJudge(review={"search": "It is curt."})
never_a = {"search": agent(checks=[lambda step: step.input != "a"])}
fix = Repair.function("search", lambda word: [word])
"""


@pytest.fixture(autouse=True)
def _replayable(monkeypatch):
    monkeypatch.setenv("CULPABLE_REPLAYABLE", "1")


@pytest.fixture
def verify(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("STOCK", "a")
    (tmp_path / "verified_shop.py").write_text(APP)
    support = runpy.run_path("verified_shop.py")["support"]
    for word in ("a", "b", "c", "\x1b[2J\u202ezz"):
        Monitor(record="runs").run(support, word)

    def run(stock, *flags):
        monkeypatch.setenv("STOCK", stock)
        capsys.readouterr()
        status = main(["verify", "runs", "--pipeline", "verified_shop:support", *flags])
        return status, *capsys.readouterr()

    yield run
    sys.modules.pop("verified_shop", None)


def test_a_partial_fix_exits_1_and_lists_what_is_left(verify):
    status, out, _ = verify("ab")
    assert status == 1 and out.startswith("4 runs: 2 still failing, 1 fixed, 1 still good.")
    assert "'c'" in out and "'b'" not in out and "\x1b" not in out and "\u202e" not in out


@pytest.mark.parametrize(
    ("stock", "flags", "status", "counts"),
    [
        ("abc\x1b[2J\u202ezz", [], 0, [3, 0, 0, 1, 0]),
        ("bc\x1b[2J\u202ezz", ["--concurrency", "3"], 1, [3, 0, 1, 0, 0]),
        ("ab", ["--limit", "2"], 0, [1, 0, 0, 1, 0]),
        ("b", ["--status", "attributed", "--limit", "1"], 0, [1, 0, 0, 0, 0]),
        ("", ["--text", "ZZ"], 1, [0, 1, 0, 0, 0]),
        ("", ["--repairs", "verified_shop:fix"], 0, [3, 0, 0, 1, 0]),
        ("a", ["--monitor", "verified_shop:picky", "--limit", "1"], 1, [0, 1, 0, 0, 0]),
        ("a", ["--agents", "verified_shop:never_a", "--limit", "1"], 1, [0, 0, 1, 0, 0]),
        ("a", ["--timeout", "60", "--limit", "1"], 0, [0, 0, 0, 1, 0]),
        ("a", ["--timeout", "1e-9", "--limit", "1"], 1, [0, 0, 0, 0, 1]),
        ("a", ["--judge", "verified_shop:harsh", "--limit", "1"], 1, [0, 1, 0, 0, 0]),
        ("a", ["--tag", "absent"], 1, [0, 0, 0, 0, 0]),
    ],
)
def test_json_is_one_object_with_the_counts(verify, stock, flags, status, counts):
    exited, out, _ = verify(stock, "--json", *flags)
    names = ("fixed", "still_failing", "newly_broken", "still_good", "unchecked")
    assert (exited, [json.loads(out)[name] for name in names]) == (status, counts)


def test_it_says_how_many_runs_it_will_make_before_the_first(verify):
    _, _, err = verify("a", "--limit", "2", "--repeats", "3")
    said, *rest = err.splitlines()
    assert "6 runs of verified_shop:support to make: the first 2 of 4 recorded inputs" in said
    assert rest == ["searching"] * 6
    status, out, err = verify("a", "--limit", "2", "--repeats", "3", "--dry-run")
    assert (status, f"culpable: {out}", err) == (0, f"{said}\n", "")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pipeline", "verified_shop:picky"], "not a Monitor"),
        (["--pipeline", "verified_shop:suport"], "Did you mean 'support'"),
        (["--monitor", "verified_shop:fix"], "--monitor takes a Monitor"),
        (["--repairs", "verified_shop:search"], "--repairs takes a Repair"),
        (["--repeats", "0"], "1 or more"),
        (["--allow-unchecked", "all"], "0 or more"),
        (["--timeout", "nan"], "seconds above 0"),
    ],
)
def test_bad_usage_exits_2_and_runs_nothing(verify, flags, message):
    status, out, err = verify("a", *flags)
    assert (status, out) == (2, "") and message in err and "searching" not in err


def test_runs_may_come_through_a_pipe(verify, tmp_path):
    lines = b"".join(path.read_bytes() for path in tmp_path.glob("runs/*.jsonl"))
    words = ["-m", "culpable", "verify", "-", "--pipeline", "verified_shop.py:support", "--json"]
    done = subprocess.run([sys.executable, *words], input=lines, capture_output=True, check=False)
    assert (done.returncode, json.loads(done.stdout)["still_failing"]) == (1, 3)


def test_a_record_that_cannot_be_read_counts_as_unchecked(verify, tmp_path):
    with next(tmp_path.glob("runs/*.jsonl")).open("a") as file:
        file.write('{"culpable":2,"revision":0,"id":"torn\n')
    found = json.loads(verify("abc", "--json")[1])
    assert found["unchecked"] == 1 and "could not be read" in found["notes"][-1]
    mended = "abc\x1b[2J\u202ezz"
    assert (verify(mended)[0], verify(mended, "--allow-unchecked", "1")[0]) == (1, 0)


THREADED = """
from concurrent.futures import ThreadPoolExecutor
from langchain_core.tools import tool
from culpable import Monitor, agent
import culpable_adapters.langchain

@agent(effects=True)
def send(word):
    print("sending")

@tool
def mail(word: str) -> None:
    "Mails."
    print("sending")

def in_a_thread(work):
    def support(word):
        with ThreadPoolExecutor() as pool:
            pool.submit(work, word)
    return support

action = in_a_thread(send)
a_tool = in_a_thread(mail.invoke)
a_run = in_a_thread(lambda word: Monitor().run(send, word))
"""


@pytest.mark.parametrize("pipeline", ["action", "a_tool", "a_run"])
def test_an_action_in_a_thread_without_the_context_is_stopped(verify, tmp_path, pipeline):
    (tmp_path / "threaded_shop.py").write_text(THREADED)
    status, out, err = verify("a", "--pipeline", f"threaded_shop:{pipeline}")
    assert (status, "sending" in err) == (1, False)
    assert "4 could not be checked" in out and "and was stopped" in out


HANGING = """
import threading
from concurrent.futures import ThreadPoolExecutor

def support(word):
    ThreadPoolExecutor().submit(threading.Event().wait).result()
"""


def test_the_command_ends_though_a_run_never_does(verify, tmp_path):
    (tmp_path / "hanging.py").write_text(HANGING)
    words = ["verify", "runs", "--pipeline", "hanging:support", "--timeout", "0.2", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "culpable", *words], capture_output=True, check=False, timeout=200
    )
    assert (done.returncode, json.loads(done.stdout)["unchecked"]) == (1, 4)
