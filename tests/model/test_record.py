import json
import pickle
from dataclasses import asdict

import pytest
from pydantic import TypeAdapter

from culpable import Monitor, Run, Step, Verdict, agent


def with_step(**fields):
    return {"id": "r", "steps": [{"index": 0, "agent": "a", **fields}]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "a Run must be an object, not list"),
        ({}, "Run.id: Field required"),
        ({"id": None}, "Run.id: Input should be a valid string"),
        ({"id": "r", "tags": "eu"}, "Run.tags: Input should be a valid tuple"),
        ({"id": "r", "steps": [3]}, "Run.steps.0: Input should be a dictionary"),
        (with_step(index="first"), "Run.steps.0.index: Input should be a valid integer"),
        (with_step(reads=[1]), "Run.steps.0.reads.0: Input should be a valid string"),
        (with_step(kind="x"), "Run.steps.0.kind: Input should be 'agent', 'router', 'tool' or"),
    ],
)
def test_a_wrong_field_is_named(data, message):
    with pytest.raises(ValueError) as caught:
        Run.from_dict(data)
    assert str(caught.value).startswith(message)


def test_a_wrong_value_is_not_quoted():
    with pytest.raises(ValueError) as caught:
        Run.from_dict(with_step(tokens_in="hunter2"))
    assert "hunter2" not in str(caught.value)


def test_a_name_that_is_no_valid_unicode_still_opens():
    assert Run.from_dict({"id": "r", "name": "caf\udce9"}).name == "caf\udce9"


def test_unknown_keys_are_ignored():
    data = with_step(latency_ms=3, reads=None, goto=["b"], colour="red")
    (step,) = Run.from_dict(data).steps
    assert step == Step(index=0, agent="a", latency_ms=3, goto=("b",))
    assert not hasattr(step, "colour")
    assert data["steps"][0]["colour"] == "red"


def test_a_run_inside_a_verdict_is_checked_like_any_run():
    with pytest.raises(ValueError, match="the step in place 0 has index 4"):
        Verdict.from_dict({"status": "passed", "run": with_step(index=4)})


def test_what_only_this_process_knows_stays_out_of_every_copy(tmp_path):
    in_checks = []
    count = agent(name="count", checks=[lambda step: not in_checks.append(asdict(step))])(len)
    with Monitor(record=tmp_path).start("chat", "hello", thread="ann") as result:
        count("hello")
    verdict = result.verdict

    assert pickle.loads(pickle.dumps(verdict)) == verdict
    assert Run.from_dict(verdict.run.to_dict() | {"_local": 3}) == verdict.run
    assert not [key for key in [*verdict.to_dict(), *verdict.run.to_dict()] if key[0] == "_"]
    assert json.loads(json.dumps(asdict(verdict)))["run"]["output"] == 5
    assert json.loads(TypeAdapter(Verdict).dump_json(verdict))["status"] == "passed"
    assert json.loads(json.dumps(in_checks))[0]["input"] == "hello"
