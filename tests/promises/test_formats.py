"""Files that a release wrote. Every later one must open them whole, so they never change."""

import json
from pathlib import Path

from culpable import Scorecard, read
from culpable._io.formats import read_verdicts
from culpable.testing._case import load

FOLDER = Path(__file__).with_name("formats")


def lost(stored, opened, path=""):
    """The places where something stored is not in what was opened."""
    if isinstance(stored, dict) and isinstance(opened, dict):
        return [
            p for key in stored for p in lost(stored[key], opened.get(key, ...), f"{path}.{key}")
        ]
    if isinstance(stored, list) and isinstance(opened, list) and len(stored) == len(opened):
        return [p for pair in zip(stored, opened, strict=True) for p in lost(*pair, f"{path}[]")]
    return [] if stored == opened else [path]


def stored(name):
    return json.loads((FOLDER / name).read_text(encoding="utf-8"))


def test_a_store_of_version_1_opens_with_its_history():
    path = FOLDER / "store-1.jsonl"
    lines = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    verdicts = list(read_verdicts(path, history=True))
    statuses = ["attributed", "passed", "attributed", "unexplained", "paused", "unchecked"]
    assert [verdict.status for verdict in verdicts] == statuses
    for line, verdict in zip(lines, verdicts, strict=True):
        assert lost(line["run"], verdict.run.to_dict()) == []
        assert lost(line["verdict"], verdict.to_dict()) == []
    assert len(list(read(path))) == 3


def test_a_run_opens():
    (run,) = read(FOLDER / "run-1.json")
    assert lost(stored("run-1.json"), run.to_dict()) == []


def test_a_scorecard_of_version_1_opens():
    data = stored("scorecard-1.json")
    card = Scorecard.from_dict(data)
    assert (card.runs, lost(data, card.to_dict())) == (3, [])


def test_a_case_of_version_1_opens():
    case = load(FOLDER / "case-1.json")
    assert lost(stored("case-1.json"), case.to_dict()) == [".culpable_case"]
    assert (case.cause.agent, case.cause.consumer) == ("triage", "route")
