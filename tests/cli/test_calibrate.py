import json

import pytest
from tests.evidence.judging.chat_server import chat_server, completion, verdict

from culpable._cli import main


def case(name, output, expected, **more):
    return {"id": name, "rubric": "Is polite.", "output": output, "expected": expected, **more}


CASES = [
    case("label-1", "SAY pass", "pass", why="secret reason", reference=None),
    case("label-2", "SAY fail", "fail", kind="handoff", consumer="billing"),
    case("label-3", "SAY fail", True),
    case("label-4", "SAY pass", "FAIL"),
    case("label\n5", "mumble", "fail"),
]
LINES = "\n".join(map(json.dumps, CASES))


@pytest.fixture
def server(monkeypatch):
    def obey(request):
        said = [word for word in ("pass", "fail") if f"SAY {word}" in str(request)]
        return verdict(said[0]) if said else completion("Hm.")

    with chat_server() as running:
        running.respond = obey
        monkeypatch.setenv("OPENAI_BASE_URL", running.url)
        monkeypatch.setenv("CULPABLE_JUDGE", "openai:m")
        yield running


@pytest.fixture
def calibrate(server, tmp_path, capsys):
    def run(content, *options):
        file = tmp_path / "cases.jsonl"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return main(["calibrate", str(file), *options]), *capsys.readouterr()

    return run


def test_each_kind_of_mistake_is_counted_and_named(calibrate):
    status, out, _ = calibrate(LINES)
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0
    assert lines[:2] == ["false alarm label-3 because", "miss label-4 because"]
    assert lines[2].startswith("unanswered label\\n5")
    assert lines[5:9] == [
        "accuracy 2 of 5 (40.0%)",
        "false alarms 1 of 2 that should pass",
        "misses 1 of 3 that should fail",
        "unanswered 1, counted as wrong",
    ]
    assert lines[9].startswith("seconds a case")


def test_the_judge_sees_no_label(calibrate, server):
    calibrate(LINES)
    assert len(server.requests) == 5 + 1  # The reply that is nonsense is asked for again.
    assert not any(word in str(server.requests) for word in ("label", "secret", "expected"))


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(CASES, indent=2),
        LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
    ],
    ids=["array", "windows", "utf-16"],
)
def test_other_ways_to_save_the_cases_give_the_same_figures(calibrate, content):
    summary = json.loads(calibrate(content, "--json")[1])
    assert [summary[key] for key in ("cases", "right", "false_alarms", "misses")] == [5, 2, 1, 1]


def test_a_folder_is_read_whole(server, tmp_path, capsys):
    for name in ("a.jsonl", "b.json", "notes.txt"):
        (tmp_path / name).write_text(LINES)
    assert main(["calibrate", str(tmp_path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cases"] == 10


@pytest.mark.parametrize(
    ("last_line", "said"),
    [
        ('{"rubric": "r", "outp', ":6: this is not JSON"),
        ('{"rubric": "r", "output": 1}', ":6: a case needs 'expected'"),
        (json.dumps(case("x", 1, "maybe")), ":6: 'expected' is 'maybe'"),
        (json.dumps(case("x", 1, "pass", kind="turn")), "'step', 'handoff' or 'outcome'"),
        ("7", ":6: a case is a JSON object"),
        ('"caf\xe9"', ":6: this is not UTF-8"),
    ],
)
def test_a_bad_case_is_named_before_the_judge_is_paid(calibrate, server, last_line, said):
    status, out, err = calibrate(f"{LINES}\n{last_line}".encode("latin-1"))
    assert (status, out, err.count("\n"), server.requests) == (2, "", 1, [])
    assert said in err


def test_bad_usage_is_one_line(calibrate, monkeypatch):
    assert "no cases" in calibrate("")[2]
    assert "Did you mean 'local'" in calibrate(LINES, "--judge", "locl")[2]
    monkeypatch.delenv("CULPABLE_JUDGE")
    assert "--judge" in calibrate(LINES)[2]


def test_your_own_judge_is_named_by_its_module(calibrate, tmp_path, monkeypatch):
    (tmp_path / "lenient_judge.py").write_text(
        "class Lenient:\n    def grade(self, question): return True\njudge = Lenient()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    summary = json.loads(calibrate(LINES, "--judge", "lenient_judge:judge", "--json")[1])
    assert (summary["right"], summary["misses"]) == (2, 3)
    assert "name an instance" in calibrate(LINES, "--judge", "lenient_judge:Lenient")[2]
    assert "Did you mean 'openai'" in calibrate(LINES, "--judge", "opnai:m")[2]
