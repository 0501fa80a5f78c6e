"""The copies in a line of store format 2, which is read but no longer written."""

import json

import pytest

from culpable import read


def opened(folder, line):
    (folder / "runs.jsonl").write_text(json.dumps(line))
    return list(read(folder))


def line(copies, **run):
    verdict = {"status": "passed"}
    return {"culpable": 2, "run": {"id": "1", **run}, "copies": copies, "verdict": verdict}


@pytest.mark.parametrize(
    "copies",
    [
        7,
        [7],
        [[["output"], ["nowhere"]]],
        [[[], ["input"]]],
        [[["input", 0], ["input"]]],
        [[["output"], ["input"], "1"]],
        [[["output"], ["input"], 1, 2]],
        [[["output"], ["input"], 1]],
    ],
)
def test_a_copy_that_does_not_fit_is_refused(tmp_path, copies):
    with pytest.raises(ValueError, match="copies"):
        opened(tmp_path, line(copies, input=[None], output=None))


def test_copies_of_copies_cannot_make_a_small_line_huge(tmp_path):
    doubling = [[["input", n + 1, side], ["input", n]] for n in range(60) for side in (0, 1)]
    with pytest.raises(ValueError, match="larger than the limit"):
        opened(tmp_path, line(doubling, input=[[None, None] for _ in range(61)]))
