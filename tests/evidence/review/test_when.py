"""When a judge is asked to review a run, and when it is spared."""

import pytest
from tests.evidence.review.kit import Reader, gaps, mistake

from culpable import Monitor, agent
from culpable.testing import ScriptedJudge

look_up = agent(name="look_up")(lambda question: "The page says 1914.")
write = agent(name="write")(lambda page: "It opened in 1941.")
WRONG_YEAR = mistake("opened in 1941", "says 1914")


def answer(question):
    return write(look_up(question))


def test_a_judge_alone_reviews_each_run():
    assert Monitor(judge=Reader(WRONG_YEAR)).run(answer, "When?").verdict.cause.agent == "write"


@pytest.mark.parametrize(
    ("options", "questions"),
    [
        ({"review": False}, 0),
        ({"outcome": lambda run: True}, 0),
        ({"outcome": lambda run: True, "review": True}, 1),
        ({"outcome": lambda run: False}, 1),
        ({"outcome": lambda run: False, "review": False}, 1),
        ({"sample": 0}, 0),
        ({"sample": 0, "outcome": lambda run: False}, 1),
    ],
)
def test_the_options_say_which_runs_are_read(options, questions):
    judge = Reader()
    Monitor(judge=judge, **options).run(answer, "When?")
    assert len(judge.prompts) == questions


def test_a_weak_judge_reviews_only_if_asked():
    judge = Reader()
    judge.reviews_unasked = False
    assert Monitor(judge=judge).run(answer, "When?").verdict.cost.questions == 0
    assert Monitor(judge=judge, review=True).run(answer, "When?").verdict.status == "passed"


@pytest.mark.parametrize(("judge", "why"), [(None, "no judge"), (ScriptedJudge(), "generate")])
def test_a_review_that_was_asked_for_and_cannot_be_had_is_a_gap(judge, why):
    assert why in gaps(Monitor(judge=judge, review=True).run(answer, "When?").verdict)


def test_a_run_outside_the_sample_keeps_the_pass_of_its_own_checks():
    checked = agent(name="write", checks=[lambda step: True])(lambda page: "1914")
    monitor = Monitor(judge=Reader(), sample=0)
    assert monitor.run(checked, "When?").verdict.status == "passed"
    assert "not sampled" in gaps(monitor.run(answer, "When?").verdict)


def test_it_is_not_asked_where_code_has_proved_the_cause():
    judge = Reader()
    broken = agent(name="count", returns=int)(lambda text: "five")
    assert Monitor(judge=judge).run(broken, "How many?").verdict.cause.agent == "count"
    assert judge.prompts == []


def test_the_token_budget_holds_for_a_judge_that_reports_no_tokens():
    monitor = Monitor(judge=Reader(), token_budget=100)
    first, second = (monitor.run(answer, "When?").verdict for _ in range(2))
    assert (first.status, second.status) == ("passed", "unchecked")
    assert "budget" in gaps(second)


async def test_in_the_background_the_review_follows_a_pending_verdict():
    monitor = Monitor(judge=Reader(WRONG_YEAR), background=True)
    verdict = (await monitor.arun(answer, "When?")).verdict
    assert verdict.status == "pending"
    assert (await verdict.afinal()).cause.agent == "write"


def test_a_complaint_costs_one_more_reading_which_holds_it(tmp_path):
    judge = Reader()
    monitor = Monitor(judge=judge, record=tmp_path)
    run_id = monitor.run(answer, "When?").run.id
    assert monitor.feedback(run_id, rating=True, comment="Thanks!").status == "passed"
    assert len(judge.prompts) == 1
    disliked = monitor.feedback(run_id, rating=False, comment="That year is off.")
    assert (disliked.status, len(judge.prompts)) == ("unexplained", 2)
    assert "That year is off." in judge.prompts[1] and "reported as bad" in judge.prompts[1]
    monitor.diagnose(disliked.run)
    assert len(judge.prompts) == 2


def test_a_reviewed_cause_stays_without_a_judge(tmp_path):
    verdict = Monitor(judge=Reader(WRONG_YEAR), record=tmp_path).run(answer, "When?").verdict
    assert Monitor(record=tmp_path).feedback(verdict.run_id, rating=False).cause == verdict.cause


def test_signs_are_the_judges_leads_and_it_has_the_last_word_on_them():
    search = agent(name="search", role="tool")(lambda question: [])
    judge = Reader()
    monitor = Monitor(judge=judge, outcome=lambda run: False)
    verdict = monitor.run(lambda question: write(search(question)), "When?").verdict
    assert '"flag"' in judge.prompts[0]
    assert (verdict.status, verdict.warnings[0].agent) == ("unexplained", "search")


def test_a_scripted_judge_can_script_a_review():
    judge = ScriptedJudge(review={"write": "It turned 1914 into 1941."})
    cause = Monitor(judge=judge).run(answer, "When was it?").verdict.cause
    assert (cause.agent, cause.reason) == ("write", "It turned 1914 into 1941.")
    assert [each.text for each in cause.evidence] == ["It opened in 1941.", "When was it?"]
    slip = ScriptedJudge(review={"write": {"reason": "It is curt.", "harm": False}})
    assert Monitor(judge=slip).run(answer, "When was it?").verdict.warnings[0].agent == "write"
    assert Monitor(judge=ScriptedJudge(review={})).run(answer, "When?").verdict.status == "passed"
