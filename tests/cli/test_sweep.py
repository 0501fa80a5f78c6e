"""`culpable diagnose --judge` over stored runs. The judge here is scripted."""

import json
import re
import sys

import pytest
from tests.io.formats.samples import chat

from culpable import Monitor, agent
from culpable._cli import main

JUDGING = """
import threading

from culpable.testing import ScriptedJudge

asked = []
down = False
together = None
scripted = ScriptedJudge(review={"refund": {"reason": "Too much.", "did": "Paid 900"}})


class Judge:
    def grade(self, question):
        return True

    def generate(self, prompt, schema):
        if down:
            raise OSError("down")
        if together:
            together.wait(10)
        asked.append(prompt)
        if "Paid 900" in prompt:
            return scripted.generate(prompt, schema)
        return {"checks": "", "mistakes": []}


judge = Judge()
number = 5
"""


@pytest.fixture
def judging(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "judging.py").write_text(JUDGING)
    refund = agent(name="refund")(lambda ticket: f"Paid {900 if 'lamp' in ticket else 9}.")
    monitor = Monitor(record="runs")
    for number in range(10):
        item = "lamp" if number < 3 else "rug"
        with monitor.start("desk", f"Refund {item} {number}", tags=[item]):
            refund(f"Refund {item} {number}")
    import judging

    yield judging
    del sys.modules["judging"]


def sweep(capsys, *words, path="runs"):
    status = main(["diagnose", path, "--judge", "judging:judge", *words])
    return status, *capsys.readouterr()


def stored_statuses(capsys, folder="runs"):
    main(["diagnose", folder, "--json"])
    return sorted(json.loads(line)["status"] for line in capsys.readouterr().out.splitlines())


def test_it_says_what_it_will_send_and_ends_with_the_causes_by_count(judging, capsys):
    status, out, err = sweep(capsys)
    assert status == 0
    assert re.search(r"of 10 runs, 10 will be sent to judging:judge: 10 questions of about", err)
    assert re.search(r"10 runs: 7 passed, 3 attributed\n +3  \w{12}  refund: wrong_action\n$", out)
    assert len(judging.asked) == 13


def test_a_second_sweep_pays_for_nothing_and_the_store_has_the_verdicts(judging, capsys):
    first = sweep(capsys)[1]
    judging.asked.clear()
    _, out, err = sweep(capsys)
    assert (judging.asked, "none will be sent" in err) == ([], True)
    assert out.splitlines()[-2:] == first.splitlines()[-2:]
    assert stored_statuses(capsys) == ["attributed"] * 3 + ["passed"] * 7


def test_a_budget_stops_it_and_the_next_sweep_goes_on(judging, capsys):
    _, _, err = sweep(capsys, "--tag", "rug", "--token-budget", "3000")
    read = len(judging.asked)
    assert 0 < read < 7 and sum(map(len, judging.asked)) / 4 <= 3000
    assert f"left {7 - read} runs unread" in err
    sweep(capsys, "--tag", "rug")
    assert len(judging.asked) == len(set(judging.asked)) == 7


def test_a_sample_is_the_same_each_time(judging, capsys):
    one, other = (sweep(capsys, "--sample", "50%", "--json")[1] for _ in range(2))
    ids = [sorted(json.loads(line)["run_id"] for line in out.splitlines()) for out in (one, other)]
    assert ids[0] == ids[1]
    assert sweep(capsys, "--sample", "0.0000001", "--json")[1] == ""


def test_runs_are_read_side_by_side(judging, capsys):
    judging.together = judging.threading.Barrier(7)
    assert "7 runs: 7 passed" in sweep(capsys, "--tag", "rug")[1]


def test_a_judge_that_is_down_changes_nothing_in_the_store(judging, capsys, tmp_path):
    before = {path: path.read_bytes() for path in (tmp_path / "runs").glob("*.jsonl")}
    judging.down = True
    assert "10 runs: 10 unchecked" in sweep(capsys)[1]
    assert {path: path.read_bytes() for path in (tmp_path / "runs").glob("*.jsonl")} == before


def test_supposing_that_the_runs_failed_leaves_their_store_as_it_is(judging, capsys):
    assert "--record" in sweep(capsys, "--failed")[2]
    assert stored_statuses(capsys) == ["unchecked"] * 10


def test_an_imported_run_is_paid_for_once_under_record(judging, capsys, tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps(chat()))
    for _ in range(2):
        assert sweep(capsys, "--record", "kept", path="chat.json")[1].startswith("passed")
    assert len(judging.asked) == 1


def test_no_review_asks_nothing_about_runs_that_are_not_known_to_be_bad(judging, capsys):
    sweep(capsys, "--no-review")
    assert judging.asked == []


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--judge", "judging:number"], "is no judge"),
        (["--sample", "50"], "is no share"),
        (["--token-budget", "lots"], "not a whole number"),
        (["--tag", "sofa"], "No tag named 'sofa'"),
    ],
)
def test_a_mistake_in_the_options_is_named(judging, capsys, words, said):
    status, _, err = sweep(capsys, *words)
    assert (status, said in err, judging.asked) == (2, True, [])
