"""A store of version 3, as a release wrote it. The file never changes."""

import shutil
from pathlib import Path

import pytest

from culpable import Monitor, read

FOLDER = Path(__file__).with_name("formats")
SAMPLE = FOLDER / "store-3.jsonl"
IMAGE = {"image": "data:image/png;base64," + "QUJD" * 25_000}


def input_at(turn):
    """What the step of each of the first four runs was given: every kind of piece is in it."""
    policy = "".join(f"Rule {n}: returns are free within {n} days.\n" for n in range(60))
    return {
        "history": [{"role": "user", "content": f"Turn {n}, café."} for n in range(8 + turn)],
        "prompt": f"{policy}Question {turn}?",
        "rows": [{"row": n} for n in range(10)],
        "seen": {f"k{n}": n for n in range(33 + turn)},
        "own": {"@input": 120, "join": [120, 130], "text": "Plain. " * 40},
    }


INPUTS = [*map(input_at, range(4)), IMAGE, IMAGE]


def test_a_store_of_version_3_opens_with_every_piece_in_place():
    assert [run.steps[0].input for run in read(SAMPLE)] == INPUTS


@pytest.mark.parametrize("lost", [0, 1])
def test_its_spares_stand_in_for_a_line_that_is_lost(tmp_path, lost):
    lines = SAMPLE.read_bytes().splitlines(keepends=True)
    (tmp_path / "runs.jsonl").write_bytes(b"".join(lines[:lost] + lines[lost + 1 :]))
    assert [run.steps[0].input for run in read(tmp_path)] == INPUTS[:lost] + INPUTS[lost + 1 :]


def test_a_folder_may_hold_every_version_and_each_run_takes_feedback(tmp_path):
    for version in "123":
        name = f"runs-20260101T000000-{version}-a.jsonl"
        shutil.copy(FOLDER / f"store-{version}.jsonl", tmp_path / name)
    steps = {run.id: run.steps for run in read(tmp_path)}
    assert len(steps) == 10
    for run_id in steps:
        Monitor(record=tmp_path).feedback(run_id, rating=True)
    assert {run.id: run.steps for run in read(tmp_path) if run.signals} == steps
