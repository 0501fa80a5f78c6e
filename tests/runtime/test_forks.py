"""A child that is forked beside busy threads. Each program runs in a process of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")

PRELUDE = """
import os, signal, sys, threading, time
from culpable import Monitor, agent

def in_a_child(work):
    child = os.fork()
    if child == 0:
        signal.alarm(30)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, "the child hung"
"""


def run(program, folder):
    source = PRELUDE + textwrap.dedent(program)
    done = subprocess.run(
        [sys.executable, "-c", source], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Exception ignored" not in done.stderr


def test_a_child_records_judges_and_gives_feedback_whatever_the_threads_were_doing(tmp_path):
    program = """
        from culpable.testing import ScriptedJudge

        monitor = Monitor(record="runs", judge=ScriptedJudge(), background=True, token_budget=9**9)
        answer = agent(name="answer", rubric="Answers.")(lambda text: "Order A-1 costs $40.")

        def turn(thread):
            with monitor.start("chat", os.urandom(20_000).hex(), thread=thread) as result:
                answer("How much is it?")
            assert monitor.feedback(result.run_id, rating=False).signals
            result.verdict.final()

        def serve(thread):
            while True:
                turn(thread)

        sys.setswitchinterval(1e-5)
        for number in range(3):
            threading.Thread(target=serve, args=[number], daemon=True).start()
        for _ in range(25):
            in_a_child(lambda: turn("child"))
        os._exit(0)
    """
    run(program, tmp_path)


def test_a_child_is_not_left_with_half_of_a_module_that_a_thread_was_importing(tmp_path):
    program = """
        importing = threading.Event()

        def slow_down(event, details):
            is_worker = threading.current_thread() is not threading.main_thread()
            if event == "import" and is_worker and not importing.is_set():
                threading.current_thread().imports += 1
                if threading.current_thread().imports == 2:  # The first is under way.
                    importing.set()
                    time.sleep(0.5)

        def bad_run():
            count = agent(name="count", returns={"type": "integer"})(lambda: "five")
            assert Monitor().run(count).verdict.status == "attributed"

        sys.addaudithook(slow_down)
        worker = threading.Thread(target=bad_run)
        worker.imports = 0
        worker.start()
        assert importing.wait(30)
        in_a_child(bad_run)
    """
    run(program, tmp_path)


def test_a_child_can_use_a_cached_property_that_a_thread_was_working_out(tmp_path):
    program = """
        import functools
        from culpable._runtime import forks

        entered = threading.Event()

        class Lazy:
            __module__ = forks.__name__

            @functools.cached_property
            def value(self):
                if not entered.is_set():
                    entered.set()
                    threading.Event().wait()

        forks.Lazy = Lazy
        threading.Thread(target=lambda: Lazy().value, daemon=True).start()
        entered.wait()
        in_a_child(lambda: Lazy().value)
    """
    run(program, tmp_path)


def test_a_child_does_not_wait_for_a_verdict_that_its_parent_is_reaching(tmp_path):
    program = """
        import pytest
        from culpable.testing import ScriptedJudge

        go = threading.Event()
        monitor = Monitor(judge=ScriptedJudge(lambda question: go.wait() and None), background=True)
        pending = monitor.run(agent(rubric="Answers.")(lambda: "Yes.")).verdict

        def wait():
            assert monitor.flush()
            with pytest.raises(RuntimeError, match="forked from"):
                pending.final()

        in_a_child(wait)
        go.set()
        assert pending.final().status != "pending"
    """
    run(program, tmp_path)


def test_a_child_finds_runs_though_the_applications_own_thread_was_inside_sqlite(tmp_path):
    program = """
        import sqlite3

        monitor = Monitor(record="runs")
        ids = [monitor.run(len, "x" * 90_000).run_id for _ in range(30)]
        COUNT = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT hex(randomblob(9)) FROM n) "

        def query():
            sqlite3.connect(":memory:").execute(COUNT + "SELECT count(*) FROM n")

        def find():
            assert monitor.find(ids[3]).run_id == ids[3]

        find()
        threading.Thread(target=query, daemon=True).start()
        for _ in range(12):
            in_a_child(find)
        os._exit(0)
    """
    run(program, tmp_path)


def test_a_child_does_not_hand_its_async_run_to_a_thread_that_was_idle_in_the_parent(tmp_path):
    program = """
        import asyncio

        checked_in = set()

        def outcome(run):
            checked_in.add(threading.current_thread())
            return True

        def turn():
            result = asyncio.run(Monitor(outcome=outcome).arun(str.upper, "hello"))
            assert result.verdict.status == "passed"

        turns = 0
        while turns == len(checked_in):  # Until a thread has been used again.
            turn()
            turns += 1
            assert turns < 1000
        time.sleep(0.05)
        in_a_child(turn)
    """
    run(program, tmp_path)
