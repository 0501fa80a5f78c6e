"""A sign warns, and is the cause only of a bad run that nothing else explains."""

import contextlib

import pytest
from tests.model.graph.runs import call, chain, failed, node, run_of

from culpable import Check, Monitor, Signal, agent

BAD = [Signal(kind="failed")]


def sign(step, name="invalid_state", **fields):
    return failed(step, name, method="sign", **fields)


def diagnosed(*checks, signals=BAD):
    steps = chain(call("z", 1), call("b", 2), call("a", 3))
    return Monitor().diagnose(run_of(steps, checks=checks), signals=signals)


def steps_of(causes):
    return [each.step for each in causes]


@pytest.mark.parametrize(("outcome", "status"), [(None, "unchecked"), (lambda run: True, "passed")])
def test_in_a_run_that_is_not_bad_a_sign_only_warns(outcome, status):
    search = agent(name="search", role="tool")(lambda query: [])
    verdict = Monitor(outcome=outcome).run(search, "refund policy").verdict
    assert (verdict.status, verdict.cause, verdict.bystanders) == (status, None, ())
    assert [(each.agent, each.category) for each in verdict.warnings] == [
        ("search", "nothing_found")
    ]


def test_warnings_are_earliest_first_and_one_for_each_step():
    verdict = diagnosed(sign(2), sign(0), sign(2), signals=[])
    assert (verdict.cause, steps_of(verdict.warnings)) == (None, [0, 2])


def test_in_a_bad_run_the_earliest_sign_is_the_cause_and_the_rest_still_warn():
    verdict = diagnosed(sign(2), sign(0), sign(1))
    assert (verdict.status, verdict.cause.step, verdict.cause.basis) == (
        "attributed",
        0,
        "suspected",
    )
    assert (verdict.secondary, steps_of(verdict.warnings)) == ((), [1, 2])


def test_a_failed_check_is_the_cause_before_an_earlier_sign():
    verdict = diagnosed(sign(0), failed(2))
    assert (verdict.cause.step, verdict.secondary, steps_of(verdict.warnings)) == (2, (), [0])


def test_a_sign_that_could_not_reach_the_result_is_not_listed_at_all():
    steps = [node("side", {"stats": "many"}), node("write", {"reply": "Hello."})]
    run = run_of(steps, checks=(sign(0),), output_keys=("reply",))
    verdict = Monitor().diagnose(run, signals=BAD)
    assert (verdict.status, verdict.warnings, verdict.bystanders) == ("unexplained", (), ())


def test_a_step_whose_sign_is_the_cause_is_no_bystander_as_well():
    run = run_of(["a", "b"], [(0, 1)], checks=(failed(0), failed(1), sign(0)), expected=("check",))
    verdict = Monitor().diagnose(run, signals=BAD)
    assert (verdict.cause.step, steps_of(verdict.bystanders)) == (0, [1])


@pytest.mark.parametrize(
    ("method", "passed", "cause"),
    [("trajectory", [0], 1), ("trajectory", [0, 1], None), ("check", [0], 0)],
)
def test_a_sign_is_passed_over_once_the_judge_has_cleared_its_step(method, passed, cause):
    checks = [Check(name=method, method=method, status="pass", step=each) for each in passed]
    verdict = diagnosed(sign(0), sign(1), *checks)
    assert (verdict.cause and verdict.cause.step) == cause


@pytest.mark.parametrize("signals", [[], BAD])
def test_a_tools_exception_that_the_model_worked_around_only_warns(signals):
    calls = [{"name": name, "args": {}, "id": name} for name in ("fetch", "ask")]
    asks = call("model", 1, {"role": "assistant", "content": "", "tool_calls": calls}, kind="model")
    broken = call("fetch", 2, kind="tool", error="OSError: boom")
    run = run_of(chain(asks, broken, asks, call("ask", 3, "Thirty days.", kind="tool")))
    verdict = Monitor().diagnose(run, signals=signals)
    assert (verdict.cause, steps_of(verdict.warnings)) == (None, [1])
    assert verdict.bystanders == ()


def test_a_look_up_that_failed_is_recovered_by_making_what_it_sought():
    @agent(role="tool")
    def read_file(path):
        raise FileNotFoundError(path)

    create_file = agent(name="create_file", role="tool")(lambda path, text: "created")

    def pipeline():
        with contextlib.suppress(FileNotFoundError):
            read_file("notes.txt")
        return create_file("notes.txt", "hello")

    verdict = Monitor(outcome=lambda run: False).run(pipeline).verdict
    (bystander,) = verdict.bystanders
    assert (verdict.cause, bystander.agent, bystander.excuse) == (None, "read_file", "recovered")
    assert "create_file (step 1)" in bystander.note


def test_a_tool_that_said_no_on_purpose_warns_and_is_never_the_cause():
    verdict = diagnosed(sign(0, category="tool_refusal"), sign(1))
    assert (verdict.cause.step, steps_of(verdict.warnings)) == (1, [0])
