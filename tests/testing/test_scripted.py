"""A slip in a judge's script must not look like a run that passed."""

import pytest

from culpable import Monitor, agent
from culpable.testing import ScriptedJudge


@agent(rubric="Finds the policy.")
def retrieve(question):
    return "Returns are taken for 30 days."


@agent(needs="The policy.")
def draft(page):
    return f"Our policy: {page}"


@agent
def redraft(reply):
    return reply


def support(question):
    return draft(retrieve(question))


def verdict_by(judge):
    return Monitor(judge=judge).run(support, "Can I return it?").verdict


@pytest.mark.parametrize(
    "script",
    [
        {"script": {"retreive": "It is stale."}},
        {"script": {"retreive -> draft": "It is stale."}},
        {"review": {"retreive": "It is stale."}},
    ],
)
def test_a_misspelt_name_is_warned_of_once(script, events):
    judge = ScriptedJudge(**script)
    verdict_by(judge)
    verdict_by(judge)
    (warning,) = events("fault")
    assert "'retreive'" in warning.getMessage()
    assert "Did you mean 'retrieve'?" in warning.getMessage()


def test_an_agent_that_did_not_run_is_no_misspelling(events):
    script = {"retrieve": True, "redraft": False, "billing": False, "outcome": False}
    assert verdict_by(ScriptedJudge(script)).status == "passed"
    assert not events("fault")


def test_a_handoff_needs_no_spaces_around_its_arrow():
    cause = verdict_by(ScriptedJudge({"retrieve->draft": "It lost the date."})).cause
    assert (cause.agent, cause.consumer) == ("retrieve", "draft")


def test_a_script_that_is_only_false_does_not_pass_everything():
    assert verdict_by(ScriptedJudge(False)).cause.agent == "retrieve"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"reason": "It is curt.", "harmful": False}, "Did you mean 'harm'"),
        ({"reason": "It is curt.", "category": "wrong_acton"}, "Did you mean 'wrong_action'"),
        ({"harm": False}, "is a reason, or a mapping that has one"),
        (True, "is a reason, or a mapping that has one"),
    ],
)
def test_a_malformed_mistake_is_refused_at_once(mistake, message):
    with pytest.raises(ValueError, match=message):
        ScriptedJudge(review={"draft": mistake})
