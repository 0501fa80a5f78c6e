"""Whatever is wrong with a file, the result is sound runs and one-line messages."""

import copy
import functools
import gzip
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tests.io.formats.samples import (
    as_lines,
    chat,
    export,
    group_chat,
    langfuse_trace,
    otlp,
    read,
    weather,
)

from culpable import Run
from culpable._model.errors import InputError

ODD_VALUES = [
    *(None, True, 0, -1, 1e308, float("nan"), 10**30, "", "x", "\ud800", "{", "[1]", '{"a": 1}'),
    *([], [None], [[]], ["x"], [{}], {}, {"role": "tool"}, {"type": []}, {"goto": 1, "update": 2}),
]
STORED = {
    "culpable": 1,
    "revision": 1,
    "id": "r1",
    "run": {
        "id": "r1",
        "steps": [{"index": 0, "agent": "a"}, {"index": 1, "agent": "b", "after": [0]}],
    },
    "verdict": {"status": "attributed", "cause": {"kind": "step", "agent": "a", "step": 0}},
}
FORMATS = {
    "genai": lambda: [otlp(*weather())],
    "openinference": lambda: export("openinference")[-2:],
    "phoenix": lambda: export("phoenix")[:12],
    "langsmith": lambda: export("langsmith")[-34:],
    "langfuse spans": lambda: export("langfuse")[-2:],
    "langfuse": lambda: [langfuse_trace()],
    "chat": lambda: [chat()],
    "who-and-when": lambda: [group_chat()],
    "store": lambda: [STORED],
    "run": lambda: [STORED["run"]],
}
SEEDED = settings(
    max_examples=15,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@functools.cache
def sample(name):
    return FORMATS[name]()


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


def with_odd_values(records, chance):
    records = copy.deepcopy(records)
    places = list(places_in(records))
    for _ in range(chance.randint(1, 2 + len(places) // 40)):
        holder, key = chance.choice(places)
        other, its_key = chance.choice(places)
        borrowed = other.get(its_key) if isinstance(other, dict) else other[its_key]
        holder[key] = copy.deepcopy(chance.choice([chance.choice(ODD_VALUES), borrowed]))
        if isinstance(holder, dict) and chance.random() < 0.2:
            del holder[key]
    return json.dumps(records).encode()


def with_bad_bytes(records, chance):
    text = chance.choice([as_lines(records), json.dumps(records, indent=1), json.dumps(records)])
    data = text.encode(chance.choice(["utf-8", "utf-8", "utf-16"]))
    data = gzip.compress(data, mtime=0) if chance.random() < 0.2 else data
    for _ in range(chance.randint(1, 3)):
        at = chance.randint(0, len(data))
        patch = chance.choice([b"", b"\n", b'"', b"]", b"{", b"\0\0", b"\xff"])
        data = data[:at] + patch + data[at + chance.choice([0, 1, 50, 10**6]) :]
    return data


def assert_clean(folder, data):
    try:
        runs, problems = read(folder, data)
    except InputError as error:
        runs, problems = [], [str(error)]
    assert runs or problems
    assert all("trace.json" in problem and problem.isprintable() for problem in problems)
    for run in runs:
        text = json.dumps(run.to_dict(), allow_nan=False, ensure_ascii=False).encode()
        assert Run.from_dict(json.loads(text)) == run


@pytest.mark.parametrize("damage", [with_odd_values, with_bad_bytes])
@pytest.mark.parametrize("name", FORMATS)
@SEEDED
@given(chance=st.randoms(use_true_random=True))
def test_a_damaged_file_gives_only_clean_errors(tmp_path, name, damage, chance):
    assert_clean(tmp_path, damage(sample(name), chance))
