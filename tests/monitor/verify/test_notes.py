"""What `verify` says of an action that a guard blocks, and of an edit that never ran."""

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from tests.adapters.langchain.scripted import says

from culpable import Monitor, Repair, agent
from culpable.testing import ScriptedJudge
from culpable_adapters.langgraph import watch

TICKET = {"messages": [{"role": "user", "content": "Refund my order."}]}
HELD_BACK = "an edit inside them did not run: refund."


@pytest.fixture(autouse=True)
def _replayable(monkeypatch):
    monkeypatch.setenv("CULPABLE_REPLAYABLE", "1")


@tool
def refund(days: int) -> str:
    """Pays money back."""
    return "paid"


def within_30_days(step):
    return step.input["days"] <= 30


def desk(*asks, **spec):
    model = says(*([("refund", {"days": days})] for days in asks), "That is all.")
    graph = create_agent(model, [refund], name="refunds")
    return watch(graph, agents={"refund": agent(**spec)} if spec else None)


def pays_in_time(run):
    paid = [step for step in run.steps if step.agent == "refund" and step.output == "paid"]
    return all(step.input["days"] <= 30 for step in paid)


def judged_bad(accused):
    """`refund` accuses the call, and `refunds` the reply that tells of it."""
    judge = ScriptedJudge(review={accused: "It refunded too late."})
    return Monitor(judge=judge).diagnose(desk(44).invoke(TICKET).run)


def test_a_run_that_fails_only_of_a_block_says_so_and_gives_the_choices():
    found = Monitor().verify(judged_bad("refund"), desk(44, requires=[within_30_days]))
    assert found.still_failing == 1
    assert "refund is now blocked by within_30_days" in str(found)
    (note,) = found.notes
    assert "add a judge or an outcome check" in note
    assert "expected=['within_30_days'] on refund" in note


def test_a_blocked_run_whose_review_got_no_answer_is_unchecked():
    def down(prompt, schema):
        raise ConnectionError("it is down")

    guarded = desk(44, requires=[within_30_days])
    found = Monitor(judge=ScriptedJudge(generate=down)).verify(judged_bad("refund"), guarded)
    assert (found.unchecked, found.still_failing) == (1, 0)
    assert "it is down" in str(found)


@pytest.mark.parametrize("accused", ["refund", "refunds"])
@pytest.mark.parametrize("expected", [(), ["within_30_days"]])
def test_a_fix_that_rests_on_a_block_says_so(accused, expected):
    bad = judged_bad(accused)
    assert bad.cause.basis == "judged"
    guarded = desk(44, requires=[within_30_days], expected=expected)
    found = Monitor(judge=ScriptedJudge(review={})).verify(bad, guarded)
    assert found.passed and found.notes == (
        "In 1 fixed run the fix rests on a block: refund is still asked for, "
        "and within_30_days stops it.",
    )


def test_a_good_run_whose_action_is_now_blocked_is_not_still_good():
    def never(step):
        return False

    monitor = Monitor(outcome=pays_in_time)
    good = monitor.diagnose(desk(12).invoke(TICKET).run)
    found = monitor.verify(good, desk(12, requires=[never], expected=["never"]))
    assert found.changed == 1 and "refund is now blocked by never" in str(found)
    found = monitor.verify(good, desk(12, requires=[within_30_days]))
    assert found.still_good == 1 and not found.notes


def test_a_block_that_was_on_record_is_no_change():
    monitor = Monitor(outcome=pays_in_time)
    good = monitor.diagnose(desk(44, 12, requires=[within_30_days]).invoke(TICKET).run)
    assert monitor.verify(good, desk(44, 12, requires=[within_30_days])).still_good == 1


def test_a_run_that_still_fails_names_the_tools_that_did_not_run():
    monitor = Monitor(outcome=pays_in_time)
    bad = monitor.diagnose(desk(44).invoke(TICKET).run)
    found = monitor.verify(bad, desk(44))
    (note,) = found.notes
    assert found.still_failing == 1 and HELD_BACK in note
    assert all(way in note for way in ("effects=False", "Repair.function", "requires="))

    assert not monitor.verify(bad, desk(44, effects=False)).notes
    assert HELD_BACK not in str(monitor.verify(bad, desk(12)))
    repair = Repair.function("refund", lambda days: "declined")
    assert monitor.verify(bad, desk(44), repairs=[repair]).fixed == 1
