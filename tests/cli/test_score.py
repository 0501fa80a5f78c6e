import gzip
import io
import json
import shutil
import threading

import pytest
from tests.scores.test_scorecard import bare
from tests.scores.traffic import handing_over, recorded

from culpable import Monitor, Scorecard, agent, score
from culpable._cli import main
from culpable._io.present.terminal import progress
from culpable.testing import ScriptedJudge


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    recorded(40, record=folder / "healthy")
    recorded(40, seed=1, record=folder / "again")
    recorded(40, seed=2, drifted=1, record=folder / "drifted")
    return folder


@pytest.fixture
def cli(stores, capsys, monkeypatch):
    monkeypatch.chdir(stores)

    def run(*words):
        return main(["score", *map(str, words)]), *capsys.readouterr()

    return run


def written(path, verdicts):
    path.write_text("".join(json.dumps(each.run.to_dict()) + "\n" for each in verdicts))
    return path


def test_what_to_fix_comes_first_and_failures_alone_fail_no_gate(cli):
    status, out, _ = cli("drifted")
    assert status == 0
    assert out.splitlines()[:4] == [
        "40 runs: 20 passed, 20 failed. Score 50.0% (95% interval 35.2-64.8).",
        "",
        "CAUSES",
        "  20  100%  triage -> route: contract_violation in category",
    ]


@pytest.mark.parametrize(
    ("gate", "named"),
    [
        ("--min-score", "the whole"),
        ("--min-edge", "the contract on triage -> route"),
        ("--min-path", "path triage > route > technical"),
    ],
)
def test_a_threshold_is_a_gate(cli, gate, named):
    assert cli("healthy", gate, "1")[0] == cli("drifted", gate, "50%")[0] == 0
    status, out, _ = cli("drifted", gate, "0.9")
    assert status == 1
    assert f"FAILED  {named} scores 50.0%" in out


def test_a_gate_does_not_pass_on_runs_that_nothing_checked(cli, tmp_path):
    runs = written(tmp_path / "bare.jsonl", handing_over(["a", "b"]))
    assert cli("drifted", "--min-node", "1", "--max-unchecked", "0")[0] == 0
    assert cli(runs, "--min-node", "0")[0] == 1
    assert cli(runs, "healthy", "--max-unchecked", "4%")[0] == 1


def test_a_rare_error_in_a_step_with_no_checks_is_not_a_score_of_nothing(cli, tmp_path):
    errors = (bare(n, {"agent": "tool", "error": None if n else "Timeout"}) for n in range(50))
    runs = written(tmp_path / "tool.jsonl", errors)
    status, out, _ = cli(runs, "healthy", "--min-node", "0.95")
    assert (status, "<=98.0%" in out) == (0, True)
    assert cli(runs, "healthy", "--min-node", "0.99")[0] == 1


def test_drift_fails_the_gate(cli):
    status, out, _ = cli("again", "--baseline", "healthy")
    assert (status, "No drift from the baseline of 40 runs." in out) == (0, True)
    status, out, _ = cli("drifted", "--baseline", "healthy")
    assert (status, "category has a new value 'refund_issue'" in out) == (1, True)


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True).encode(),
    ],
)
def test_a_saved_scorecard_is_as_good_a_baseline_as_its_runs(cli, tmp_path, monkeypatch, save):
    (saved := tmp_path / "card.json").write_bytes(save(cli("healthy", "--json")[1]))
    expected = cli("drifted", "--baseline", "healthy", "--json")
    assert json.loads(expected[1])["drift"][0]["value"] == "refund_issue"
    assert cli("drifted", "--baseline", saved, "--json") == expected
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(saved.read_bytes())))
    assert cli("drifted", "--baseline", "-", "--json") == expected


def test_piped_runs_serve_as_a_baseline_and_warnings_name_the_pipe(cli, stores, monkeypatch):
    (file,) = (stores / "healthy").iterdir()
    expected = cli("drifted", "--baseline", "healthy")
    monkeypatch.setattr("sys.stdin", io.StringIO(file.read_text() + "junk\n"))
    status, out, err = cli("drifted", "--baseline", "-")
    assert (status, out) == expected[:2]
    assert "standard input, line 41: not JSON" in err


def test_saved_scorecards_merge_with_runs(cli, tmp_path):
    (saved := tmp_path / "card.json").write_text(cli("healthy", "--json")[1])
    merged = Scorecard.from_dict(json.loads(cli(saved, "drifted", "--json")[1]))
    assert merged == score("healthy", "drifted")


def test_a_baseline_of_another_application_does_not_pass(cli, tmp_path):
    other = written(tmp_path / "other.jsonl", handing_over(["a"], "plan", "write"))
    status, out, _ = cli("healthy", "--baseline", other)
    assert (status, "has none of these agents" in out) == (1, True)


def test_bad_usage_is_one_line(cli, tmp_path):
    (torn := tmp_path / "torn.json").write_text(cli("healthy", "--json")[1][:500])
    for words, message in (
        (["--min-node", "95"], "0.95 or 95%"),
        (["--min-node", "nan"], "no rate"),
        (["--baseline", "absent"], "--baseline: absent: no such file"),
        (["--baseline", torn], "the scorecard cannot be read"),
    ):
        status, out, err = cli("healthy", *words)
        assert (status, out, err.count("\n")) == (2, "", 1)
        assert message in err


def test_a_gate_does_not_pass_when_a_file_of_the_baseline_is_unreadable(cli, tmp_path):
    (junk := tmp_path / "junk.json").write_text("junk")
    assert cli("again", "--baseline", "healthy", "--baseline", junk)[0] == 2


def test_a_misspelt_agent_is_pointed_out(cli, tmp_path):
    runs = written(tmp_path / "bare.jsonl", handing_over(["a"], consumer="router"))
    assert "Did you mean 'router'?" in cli(runs, "--agents", "tests.scores.traffic:AGENTS")[2]


def test_only_a_long_job_shows_progress(cli, monkeypatch):
    assert cli("healthy")[2] == ""
    monkeypatch.setattr(progress, "_EVERY_IN_A_LOG", 0)
    _, out, err = cli("healthy", "--json")
    assert "culpable: 39 runs after" in err
    assert json.loads(out)["runs"] == 40


JUDGE = ScriptedJudge(review={})


def test_pending_runs_are_not_said_to_need_checks_and_the_advice_finishes_them(cli, tmp_path):
    may_answer = threading.Event()

    def generate(prompt, schema):
        may_answer.wait(30)
        return {"checks": "", "mistakes": []}

    monitor = Monitor(
        judge=ScriptedJudge(generate=generate), background=True, record=tmp_path / "a"
    )
    monitor.run(agent(name="answer")(str.upper), "Where is my rug?")
    left = shutil.copytree(tmp_path / "a", tmp_path / "left")  # As if the process had ended.
    may_answer.set()
    monitor.flush()
    said = " ".join(cli(left)[1].split())
    assert "1 pending" in said and "waiting for their judge" in said and "add contracts" not in said
    main(["diagnose", str(left), "--judge", f"{__name__}:JUDGE", "--record", str(left)])
    assert dict(score(left).statuses) == {"passed": 1}
