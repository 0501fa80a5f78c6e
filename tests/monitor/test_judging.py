import asyncio
import itertools
import subprocess
import sys
import threading

import pytest

from culpable import Answer, Monitor, agent, read
from culpable.testing import ScriptedJudge

numbers = itertools.count()


@agent(rubric="Good.", reference=lambda step: f"about {step.input}", categories=["stale"])
def draft(text):
    return text


def fresh():
    return draft(next(numbers))


@pytest.fixture
def gate():
    """Holds a judge until the test opens it, or ends."""
    event = threading.Event()
    yield event
    event.set()


def held(gate):
    return ScriptedJudge(lambda question: gate.wait() and "Wrong.")


def test_a_rubric_goes_with_its_reference_and_categories_and_the_cost_comes_back():
    answer = Answer(passed=False, reason="Old.", category="stale", tokens_in=9, tokens_out=2)
    judge = ScriptedJudge({"draft": answer})
    verdict = Monitor(judge=judge).run(draft, "x").verdict
    assert (judge.questions[0].reference, judge.questions[0].categories) == ("about x", ("stale",))
    assert (verdict.cause.category, verdict.cause.basis) == ("stale", "judged")
    assert (verdict.cost.questions, verdict.cost.tokens_in, verdict.cost.tokens_out) == (1, 9, 2)


@pytest.mark.parametrize(
    "reply", [None, 7, "Lovely weather.", Answer(passed=None), Answer(passed="no")]
)
def test_nonsense_from_a_judge_is_a_gap(reply):
    judge = type("Judge", (), {"grade": lambda self, question: reply})()
    result = Monitor(judge=judge).run(draft, "x")
    assert (result.output, result.verdict.status, len(result.verdict.gaps)) == ("x", "unchecked", 1)


def test_a_judge_that_hangs_is_left_behind_at_the_deadline(gate):
    result = Monitor(judge=held(gate), deadline=0.05).run(draft, "x")
    assert (result.output, result.verdict.status) == ("x", "unchecked")
    assert "timed out" in result.verdict.gaps[0].reason


def test_questions_go_out_together_but_under_the_limit():
    three, active, peak = threading.Barrier(3, timeout=20), [], []

    def answer(question):
        active.append(1)
        peak.append(len(active))
        three.wait()
        active.pop()
        return True

    verdict = (
        Monitor(judge=ScriptedJudge(answer), concurrency=3)
        .run(lambda: [fresh() for _ in range(6)])
        .verdict
    )
    assert (verdict.status, max(peak)) == ("passed", 3)


def test_an_oversized_step_is_cut_to_fit_and_the_check_says_so():
    judge = ScriptedJudge()
    (check,) = Monitor(judge=judge).run(draft, "word " * 100_000).verdict.checks
    assert len(judge.questions[0].prompt) < 210_000 and "cut to fit" in check.reason


async def test_a_sync_judge_does_not_block_the_loop(gate):
    asyncio.get_running_loop().call_later(0.02, gate.set)
    assert (await Monitor(judge=held(gate), deadline=20).arun(fresh)).verdict.status == "attributed"


async def test_an_async_judge_serves_sync_runs_even_inside_a_loop():
    class Judge:
        async def grade(self, question):
            await asyncio.sleep(0)
            return True

    assert Monitor(judge=Judge()).run(fresh).verdict.status == "passed"


@pytest.mark.parametrize("hang", [True, False], ids=["while running", "while judging"])
async def test_a_cancelled_run_stays_cancelled_and_logs_an_honest_verdict(hang, gate, events):
    async def pipeline():
        fresh()
        await asyncio.sleep(60 if hang else 0)

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(Monitor(judge=held(gate)).arun(pipeline), 0.1)
    assert [record.status for record in events("verdict")] == ["unchecked"]


def test_a_repeated_question_is_asked_once():
    monitor = Monitor(judge=(judge := ScriptedJudge()))
    monitor.run(draft, "x")
    assert monitor.run(draft, "x").verdict.cost.cached == len(judge.questions) == 1


def test_a_judge_that_is_down_is_left_alone():
    monitor = Monitor(judge=(judge := ScriptedJudge({"draft": OSError("down")})))
    gaps = [monitor.run(fresh).verdict.gaps[0].reason for _ in range(7)]
    assert len(judge.questions) == 5
    assert "OSError: down" in gaps[0] and "left alone" in gaps[-1]


def test_past_the_token_budget_questions_are_skipped():
    monitor = Monitor(
        judge=ScriptedJudge({"draft": Answer(passed=True, tokens_in=60)}), token_budget=100
    )
    assert [monitor.run(fresh).verdict.status for _ in range(3)] == [
        "passed",
        "passed",
        "unchecked",
    ]


def test_sampling_always_keeps_a_run_with_a_failed_check():
    monitor = Monitor(judge=ScriptedJudge({"draft": "Wrong."}), sample=0)
    assert "not sampled" in monitor.run(fresh).verdict.gaps[0].reason
    failing = agent(checks=[lambda step: False])(lambda given: None)
    assert monitor.run(lambda: failing(fresh())).verdict.cause.agent == "draft"


async def test_in_the_background_the_verdict_is_pending_then_logged_and_stored(
    gate, tmp_path, events
):
    told = []
    monitor = Monitor(judge=held(gate), background=True, record=tmp_path, on_verdict=told.append)
    result = await monitor.arun(fresh)
    assert (result.verdict.status, events("verdict"), len(list(read(tmp_path)))) == (
        "pending",
        [],
        1,
    )
    gate.set()
    final = await result.verdict.afinal()
    assert (final.cause.agent, told, len(events("verdict"))) == ("draft", [final], 1)
    assert list(read(tmp_path)) == [final.run]


def test_a_full_queue_skips_the_judge_and_says_so(gate):
    monitor = Monitor(judge=held(gate), background=1)
    first, second = monitor.run(fresh), monitor.run(fresh)
    assert second.verdict.status == "unchecked" and "full" in second.verdict.gaps[0].reason
    assert not monitor.flush(0.01)
    gate.set()
    assert monitor.flush(20) and first.verdict.final().status == "attributed"


@pytest.mark.parametrize(("seconds", "logged"), [(0.2, "status=passed"), (600, "process exited")])
def test_exit_waits_for_the_judge_but_not_for_ever(seconds, logged):
    code = f"""
import logging, time, culpable, culpable.testing, culpable._monitor.background as background
logging.basicConfig(level="INFO")
background._EXIT_SECONDS = {1 if seconds > 1 else 60}
judge = culpable.testing.ScriptedJudge(lambda question: not time.sleep({seconds}))
print(culpable.Monitor(judge=judge, outcome="Good.", background=True).run(int).verdict.status)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "pending\n" and logged in done.stderr
