import ast
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
from tests.scores.baseline.claims import claim, desk, runs

from culpable import HandoffViolation, Monitor, agent
from culpable._cli import main

ROOT = Path(__file__).parents[3]
CODE = '"""\\\nimport os; os.abort()  # \u202e'


def awkward(monitor, count, start=0):
    @agent(name=CODE)
    def first(n):
        keys = ["class", "model_config", "json", "_x", "a b", "str", "größe", 'x"\\', "Any", "l"]
        return dict.fromkeys(keys, n % 7) | {
            "kind": ['a"b', "c\\d", "größe", "\u0430\u202e"][n % 4],
            "api_key": "opensesame",
            "auth": ["swordfish", "letmein"][n % 2],
            "name": ["Annabel", "Boris"][n % 2],
            "said": ["my card failed", "it never came"][n % 2],
            "text": f"Dear desk, my parcel {n} is lost.",
            "any": {"literal": ["x", "y"][n % 2], "field": [{"step": n % 3 or None}]},
            "by_person": {f"Zelda{'abcdefghijklmnopqrstuvwxyz'[n % 26]}": 1},
        }

    same = [agent(name=name)(lambda value: [1.5, 2]) for name in ("1 st", "1-st", "検索", "agents")]
    for n in range(start, start + count):
        monitor.run(lambda n=n: [each(first(n)) for each in same])


@pytest.fixture
def suggested(tmp_path, capsys):
    def suggest(traffic):
        traffic(Monitor(record=tmp_path / "runs"), 100)
        traffic(Monitor(record=tmp_path / "fresh"), 100, 7000)
        assert main(["suggest", str(tmp_path / "runs")]) == 0
        file = tmp_path / f"learnt_{traffic.__name__}.py"
        file.write_text(capsys.readouterr().out, encoding="utf-8")
        return file

    return suggest


def claims(monitor, count, start=0):
    return runs(count, start, monitor)


def agents_in(file):
    spec = importlib.util.spec_from_file_location(file.stem, file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.agents


@pytest.mark.parametrize("traffic", [claims, awkward])
def test_the_module_holds_on_fresh_traffic(suggested, traffic, capsys):
    file = suggested(traffic)
    assert main(["check", str(file.parent / "fresh"), "--agents", f"{file}:agents"]) == 0
    verdicts = []
    traffic(Monitor(agents=agents_in(file), strict=True, on_verdict=verdicts.append), 30, 9000)
    assert {each.status for each in verdicts} == {"passed"}


def test_the_modules_pass_ruff_and_strict_mypy(suggested, tmp_path):
    pytest.importorskip("ruff")
    pytest.importorskip("mypy")

    def both(monitor, count, start=0):
        return claims(monitor, count, start), awkward(monitor, count, start)

    file = str(suggested(both))
    for words in (
        ["ruff", "check", "--isolated", "--select", "E,W,F,I,B,UP,C4,SIM,RET,PIE,RUF", file],
        ["ruff", "format", "--isolated", "--diff", file],
        ["mypy", "--strict", "--follow-imports=silent", file],
    ):
        env = os.environ | {"MYPYPATH": str(ROOT / "src")}
        done = subprocess.run(
            [sys.executable, "-m", *words], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr


def test_strict_mode_stops_the_drifted_word_and_a_check_finds_the_changed_id(suggested):
    file = suggested(claims)
    assert "# The only values in 100 of 100 runs.\nKind = Literal[" in file.read_text()
    monitor = Monitor(agents=agents_in(file), strict=True)
    with pytest.raises(HandoffViolation, match="kind is 'flood'"):
        monitor.run(desk(triage=lambda output: output | {"kind": "flood"}), claim(500))
    changed = desk(triage=lambda output: output | {"claim_id": "C-1234"})
    with pytest.raises(HandoffViolation, match="triage_keeps_claim_id"):
        monitor.run(changed, claim(500))


def test_recorded_text_stays_data_and_nothing_private_enters(suggested):
    file = suggested(awkward)
    source = file.read_text(encoding="utf-8")
    assert " ".join(CODE.split()) in agents_in(file)
    assert "\u202e" not in source
    calls = {n.func.id for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Call)}
    assert calls <= {"agent", "Field", "bool", "len", "abs"}
    for private in ("opensesame", "swordfish", "Annabel", "my card", "parcel", "Zelda"):
        assert private not in source


def test_too_few_runs_are_an_error(tmp_path, capsys):
    runs(3, 0, Monitor(record=tmp_path))
    assert main(["suggest", str(tmp_path)]) == 2
    out, err = capsys.readouterr()
    assert (out, "there are 3 good runs" in err) == ("", True)
