import pytest

from culpable import Run, Step, Verdict


def with_step(**fields):
    return {"id": "r", "steps": [{"index": 0, "agent": "a", **fields}]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "a Run must be an object, not list"),
        ({}, "a Run needs 'id'"),
        ({"id": None}, "Run.id: expected str, got NoneType"),
        ({"id": "r", "tags": "eu"}, "Run.tags: expected list, got str"),
        ({"id": "r", "steps": [3]}, "Run.steps: a Step must be an object, not int"),
        (with_step(index="0"), "Run.steps: Step.index: expected int, got str"),
        (with_step(tokens_in=True), "Run.steps: Step.tokens_in: expected int, got bool"),
        (with_step(reads=[1]), "Run.steps: Step.reads: expected str, got int"),
        (with_step(kind="x"), "Run.steps: Step.kind: expected one of agent, router, tool, model"),
    ],
)
def test_a_wrong_field_is_named_and_never_coerced(data, message):
    with pytest.raises(ValueError) as caught:
        Run.from_dict(data)
    assert str(caught.value) == message


def test_unknown_keys_are_ignored_and_numbers_keep_their_type():
    data = with_step(latency_ms=3, reads=None, goto=["b"], colour="red")
    (step,) = Run.from_dict(data).steps
    assert step == Step(index=0, agent="a", latency_ms=3, goto=("b",))
    assert type(step.latency_ms) is int
    assert not hasattr(step, "colour")
    assert data["steps"][0]["colour"] == "red"


def test_a_run_inside_a_verdict_is_checked_like_any_run():
    with pytest.raises(ValueError, match="the step in place 0 has index 4"):
        Verdict.from_dict({"status": "passed", "run": with_step(index=4)})
