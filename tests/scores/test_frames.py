"""Scoring's speed rests on the store reading a line from an earlier one with the same frame."""

import copy
import json

import pytest
from tests.scores.traffic import recorded

from culpable import Run, read


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


@pytest.mark.parametrize("odd", [None, True, 1, 2.5, "text", ["text"], [1], {"new": 1}])
def test_a_line_reads_the_same_after_a_similar_one_whatever_is_changed_in_it(tmp_path, odd):
    recorded(1, drifted=1, record=tmp_path)
    (file,) = tmp_path.iterdir()
    line = json.loads(file.read_text())
    line["run"] |= {"tags": ["a"], "thread": "t", "trace_id": "x", "future": 1}
    line["run"]["steps"][0] |= {"tokens_in": 3, "tokens_out": 4}
    known = copy.deepcopy(line)
    del known["run"]["future"]
    lines, expected = [known, line, line], []
    for *way, last in list(places(known["run"]))[1:]:
        lines.append(changed := copy.deepcopy(known))
        holder = changed["run"]
        for key in way:
            holder = holder[key]
        holder[last] = odd
    for each in lines:
        try:
            expected.append(Run.from_dict(each["run"]))
        except ValueError:
            expected.append(None)
    file.write_text("".join(json.dumps(each) + "\n" for each in lines))
    problems = []
    runs = list(read(file, on_problem=problems.append))
    assert len(problems) == expected.count(None)
    assert list(map(vars, runs)) == [vars(run) for run in expected if run]
