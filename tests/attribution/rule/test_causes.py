"""What a verdict's causes and gaps say of the evidence behind them."""

import pytest
from tests.model.graph.runs import call, chain, failed, run_of

from culpable import Check, Monitor

PROBLEMS = [{"path": "days", "expected": "30", "got": 90}]


def diagnosed(*checks, steps=None, **options):
    run = run_of(steps or chain(call("a", 1), call("b", 2)), checks=checks)
    return Monitor(**options).diagnose(run)


def test_a_cause_carries_all_that_its_check_found():
    found = {"category": "stale", "reason": "too long", "problems": PROBLEMS, "related": (0, 1)}
    cause = diagnosed(failed(0, source="model", **found)).cause
    assert (cause.kind, cause.agent, cause.step, cause.basis) == ("step", "a", 0, "judged")
    assert (cause.category, cause.reason, cause.related) == ("stale", "too long", (0, 1))
    assert list(map(str, cause.problems)) == ["days is 90, expected 30"]


def test_an_exception_is_its_steps_with_its_type_as_the_category():
    cause = diagnosed(steps=[call("a", error="OSError: disk full")]).cause
    assert (cause.kind, cause.category, cause.reason) == ("step", "OSError", "OSError: disk full")


@pytest.mark.parametrize(
    ("check", "kind", "place"),
    [
        (failed(0, "returns", method="contract"), "handoff", "a"),
        (failed(0, "needs", method="handoff", consumer="b", consumer_step=1), "handoff", "a -> b"),
        (failed(None, method="contract", consumer="b", consumer_step=1), "input", "input -> b"),
    ],
)
def test_a_broken_promise_is_a_handoff_unless_the_input_broke_it(check, kind, place):
    cause = diagnosed(check).cause
    assert (cause.kind, cause.place) == (kind, place)


def test_each_bystander_says_on_what_ground_it_was_set_aside():
    verdict = diagnosed(failed(1), failed(0), outcome=lambda run: True)
    found = [(each.step, each.excuse, each.note) for each in verdict.bystanders]
    assert found == [(step, "good_outcome", "the outcome was good") for step in (0, 1)]


def test_each_check_that_gave_no_answer_is_a_gap():
    verdict = diagnosed(
        Check(name="polite", status="error", step=1, reason="it raised"),
        Check(name="outcome", method="outcome", status="skipped", reason="no judge"),
    )
    assert [(each.name, each.reason, each.step, each.agent) for each in verdict.gaps] == [
        ("polite", "it raised", 1, "b"),
        ("outcome", "no judge", None, None),
    ]


def test_a_parents_bad_argument_comes_before_what_its_child_made_of_it():
    steps = chain(call("parent", 1), call("child", 2, parent=0), call("later", 3, parent=0))
    handoff = failed(0, "accepts", method="contract", consumer="child", consumer_step=1)
    verdict = Monitor().diagnose(run_of(steps, checks=(failed(2), failed(1), handoff)))
    assert [each.step for each in (verdict.cause, *verdict.secondary)] == [0, 1, 2]
