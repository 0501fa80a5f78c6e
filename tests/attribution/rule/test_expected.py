"""What the application calls normal is recorded, and neither accuses nor warns."""

import contextlib

import pytest
from tests.model.graph.runs import call, chain, run_of

from culpable import Monitor, agent, verdict_of


def verdict_on(pipeline, **options):
    try:
        return Monitor(**options).run(pipeline).verdict
    except (LookupError, OSError) as error:
        return verdict_of(error)


def excuses(verdict):
    return {each.agent: each.excuse for each in verdict.bystanders}


def times_out():
    raise TimeoutError("the bank did not answer")


def caught(function):
    def pipeline():
        with contextlib.suppress(TimeoutError):
            function()

    return pipeline


@pytest.mark.parametrize("place", ["step", "parent", "grandparent", "monitor"])
@pytest.mark.parametrize("expected", [TimeoutError, OSError, "TimeoutError"])
def test_an_expected_exception_accuses_nobody_and_does_not_make_the_run_bad(place, expected):
    def options(at):
        return {"expected": [expected]} if at == place else {}

    step = agent(name="step", **options("step"))(times_out)
    parent = agent(name="parent", **options("parent"))(lambda: step())
    grandparent = agent(name="grandparent", **options("grandparent"))(lambda: parent())
    verdict = verdict_on(grandparent, **options("monitor"))
    assert (verdict.status, verdict.symptom, verdict.warnings) == ("unchecked", None, ())
    assert excuses(verdict) == {"step": "expected"}
    assert verdict.bystanders[0].note.startswith("expected")


def test_another_exception_or_one_that_is_expected_elsewhere_still_accuses():
    other = agent(name="other", expected=[TimeoutError])(lambda: "fine")
    step = agent(name="step", expected=[KeyError])(times_out)
    verdict = verdict_on(lambda: (other(), step()))
    assert (verdict.cause.agent, verdict.cause.category) == ("step", "TimeoutError")
    assert verdict.symptom == "the run raised TimeoutError: the bank did not answer"


@pytest.mark.parametrize(("role", "excused"), [("tool", True), ("agent", False)])
def test_tool_error_stands_for_any_exception_of_a_tool(role, excused):
    step = agent(name="step", role=role)(times_out)
    verdict = verdict_on(caught(step), expected=["tool_error"])
    assert (verdict.cause is None, bool(verdict.bystanders)) == (excused, excused)


def polite(step):
    return False


@pytest.mark.parametrize(
    ("expected", "status"), [("polite", "passed"), ("tool_error", "attributed")]
)
def test_a_failed_check_is_expected_only_by_its_own_name(expected, status):
    step = agent(role="tool", checks=[polite], expected=[expected])(lambda: "No.")
    assert verdict_on(step).status == status


def test_an_expected_exception_does_not_excuse_a_broken_contract_of_the_same_step():
    @agent(expected=[TimeoutError])
    def parent():
        agent(name="child", accepts=int)(lambda given: None)("text")
        times_out()

    assert verdict_on(parent).cause.category == "contract_violation"


def test_an_expected_sign_neither_warns_nor_explains_a_bad_run():
    search = agent(name="search", role="tool", expected=["nothing_found"])(
        lambda query="policy": []
    )
    assert verdict_on(search).warnings == ()
    verdict = verdict_on(search, outcome=lambda run: False)
    assert (verdict.status, verdict.warnings) == ("unexplained", ())


def tripping(writer=(), reader=(), **options):
    write = agent(name="write", expected=writer)(lambda: {"text": "hello"})
    use = agent(name="use", expected=reader, **options)(lambda ticket: ticket["category"])
    return lambda: use(write())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "write"),
        ({"reader": [KeyError]}, None),
        ({"reader": ["unusable_value", KeyError]}, None),
        ({"writer": ["unusable_value"]}, "use"),
        ({"reader": ["tool_error"], "role": "tool"}, "write"),
    ],
)
def test_a_value_that_a_step_tripped_over_may_be_expected_at_either_end(options, cause):
    verdict = verdict_on(tripping(**options))
    assert (verdict.cause and verdict.cause.agent) == cause


def test_an_exception_between_the_steps_is_expected_by_the_monitor():
    write = agent(name="write")(lambda: {"text": "hello"})

    def pipeline():
        ticket = write()
        return ticket["category"]

    assert verdict_on(pipeline).cause.agent == "write"
    verdict = verdict_on(pipeline, expected=[KeyError])
    assert (verdict.symptom, verdict.cause, excuses(verdict)) == (None, None, {"write": "expected"})


def test_an_error_that_was_caught_is_expected_by_its_own_type_and_not_the_runs():
    steps = chain(call("a", 1, error="OSError: boom"), call("b", 2, error="KeyError: 'x'"))
    run = run_of(steps, error="KeyError: 'x'", error_from=1, ending="raised")
    verdict = Monitor(expected=[KeyError]).diagnose(run)
    assert verdict.cause.agent == "a"
