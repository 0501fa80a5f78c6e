"""Signals only add up, whoever revises a run and in whatever order."""

import asyncio
import contextlib
import json
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from culpable import Monitor, Signal, agent, read
from culpable._adapt import begin
from culpable.testing import ScriptedJudge

answer = agent(name="answer", rubric="Answers the question.")(lambda question: f"{question}: yes")
DOWN, UP = Signal(kind="rating", value=0), Signal(kind="rating", value=1)

OTHER_PROCESS = """
import json, sys
from concurrent.futures import ThreadPoolExecutor
from culpable import Monitor

monitor = Monitor(record=sys.argv[1])
print(flush=True)
with ThreadPoolExecutor(2) as pool:
    sent = [pool.submit(monitor.feedback, **json.loads(line)) for line in sys.stdin]
for each in sent:
    each.result()
"""


def from_users(verdict):
    return [signal for signal in verdict.signals if signal.kind in ("rating", "comment")]


class HeldJudge:
    """Its first answer waits until it is let go."""

    def __init__(self, passes=True):
        self.passes, self.asked, self.go = passes, threading.Event(), threading.Event()

    def grade(self, question):
        if not self.asked.is_set():
            self.asked.set()
            assert self.go.wait(60)
        return self.passes


class HeldReviewer(HeldJudge):
    def generate(self, prompt, schema):
        self.grade(prompt)
        return {"checks": "", "mistakes": []}


@pytest.mark.parametrize("seed", range(3))
def test_no_signal_is_lost_among_feedback_background_verdicts_and_processes(tmp_path, seed):
    dice = random.Random(seed)
    pauses = [dice.uniform(0, 0.03) for _ in range(50)]

    class Judge:
        def grade(self, question):
            time.sleep(pauses[len(str(question)) % 50])
            return True

    monitor = Monitor(record=tmp_path, judge=Judge(), background=True)
    given, jobs = {}, []
    with contextlib.ExitStack() as stack:
        command = [sys.executable, "-c", OTHER_PROCESS, tmp_path]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        others = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(2)]
        for other in others:
            other.stdout.readline()
        pool = stack.enter_context(ThreadPoolExecutor(4))
        for number in range(12):
            run = monitor.run(answer, "?" * number).run
            given[run.id] = Counter()
            for count in range(dice.randint(1, 8)):
                kind, value = dice.choice([("rating", 0), ("comment", f"Comment {count}.")])
                given[run.id][kind, value] += 1
                feedback = {"run_id": run.id, kind: value}
                sender = dice.choice([monitor, Monitor(record=tmp_path), *others])
                if isinstance(sender, Monitor):
                    jobs.append(pool.submit(sender.feedback, **feedback))
                else:
                    print(json.dumps(feedback), file=sender.stdin, flush=True)
                if dice.random() < 0.3:
                    jobs.append(pool.submit(monitor.diagnose, run, record=True))
    assert [other.returncode for other in others] == [0, 0]
    assert not any(gap.name == "record" for job in jobs for gap in job.result().gaps)
    assert monitor.flush(60)
    on_disk = list(read(tmp_path))
    assert sorted(run.id for run in on_disk) == sorted(given)
    for run in on_disk:
        latest = monitor.find(run.id)
        assert Counter((each.kind, each.value) for each in from_users(latest)) == given[run.id]
        assert latest.signals == run.signals
        assert latest.status == ("unexplained" if DOWN in run.signals else "passed")


@pytest.mark.parametrize("passes", [True, False])
def test_a_background_verdict_weighs_the_feedback_that_came_before_it(tmp_path, passes):
    judge = HeldJudge(passes)
    result = Monitor(record=tmp_path, judge=judge, background=True).run(answer, "Now?")
    assert judge.asked.wait(60)
    Monitor(record=tmp_path).feedback(result.run_id, rating=False)
    judge.go.set()
    for verdict in (result.verdict.final(60), Monitor(record=tmp_path).find(result.run_id)):
        assert verdict.status == ("unexplained" if passes else "attributed")
        assert from_users(verdict) == [DOWN]


def test_a_streamed_answer_takes_feedback_while_its_request_waits_for_the_judge(tmp_path):
    judge, ids = HeldJudge(), []

    def request():
        with Monitor(record=tmp_path, judge=judge).start("chat") as result:
            ids.append(result.run_id)
            answer("Now?")
        return result.verdict

    with ThreadPoolExecutor(1) as pool:
        verdict = pool.submit(request)
        assert judge.asked.wait(60)
        try:
            Monitor(record=tmp_path).feedback(ids[0], rating=False)
        finally:
            judge.go.set()
    assert (verdict.result().status, verdict.result().signals) == ("unexplained", (DOWN,))


def test_a_rating_is_stored_before_its_judge_answers_so_that_the_later_one_stands(tmp_path):
    judge, plain = HeldReviewer(), Monitor(record=tmp_path)
    run_id = plain.run(answer, "Now?").run_id
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(Monitor(record=tmp_path, judge=judge).feedback, run_id, rating=False)
        assert judge.asked.wait(60)
        waiting = plain.find(run_id)
        plain.feedback(run_id, rating=True)
        judge.go.set()
    assert (waiting.status, waiting.signals) == ("pending", (DOWN,))
    for verdict in (first.result(), plain.find(run_id)):
        assert (verdict.symptom, from_users(verdict)) == (None, [DOWN, UP])


async def test_feedback_is_kept_when_its_request_is_cancelled(tmp_path):
    run_id = Monitor(record=tmp_path).run(answer, "Now?").run_id
    monitor = Monitor(record=tmp_path, judge=ScriptedJudge())
    request = asyncio.create_task(monitor.afeedback(run_id, rating=False))
    await asyncio.sleep(0)
    request.cancel()
    await asyncio.wait([request])
    assert (monitor.find(run_id).status, monitor.find(run_id).signals) == ("unexplained", (DOWN,))


def test_a_recorded_diagnosis_of_an_old_copy_weighs_the_feedback_since(tmp_path):
    monitor = Monitor(record=tmp_path)
    run = monitor.run(answer, "Now?").run
    for rating in (True, False):
        monitor.feedback(run.id, rating=rating)
    assert monitor.diagnose(run, record=True).status == "unexplained"
    for _ in range(2):
        assert monitor.diagnose(run, signals=[UP], record=True).symptom is None
    assert monitor.find(run.id).signals == (UP, DOWN, UP)


def test_feedback_on_a_paused_run_counts_when_it_has_ended(tmp_path):
    monitor = Monitor(record=tmp_path)
    paused = begin(monitor, "chat", "Refund?", thread="ann").end(paused=True).run
    Monitor(record=tmp_path).feedback(paused.id, rating=False)
    for pauses_again in (True, False):
        live = begin(monitor, "chat", None, thread="ann")
        live.resume({})
        verdict = live.end("Refunded.", paused=pauses_again)
    monitor.diagnose(paused, record=True)
    for each in (verdict, monitor.find(paused.id)):
        assert (each.status, each.signals, each.run.output) == ("unexplained", (DOWN,), "Refunded.")


def test_a_revision_follows_one_from_a_machine_whose_clock_is_ahead(tmp_path, monkeypatch):
    monitor = Monitor(record=tmp_path)
    run_id, ahead = monitor.run(answer, "Now?").run_id, time.time_ns() + 10**12
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: ahead)
        Monitor(record=tmp_path).feedback(run_id, rating=True)
    monitor.feedback(run_id, rating=False)
    assert [run.signals for run in read(tmp_path)] == [(UP, DOWN)]
