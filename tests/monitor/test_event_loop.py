import asyncio
import contextvars
import os
import threading

import pytest

from culpable import Monitor, agent, read
from culpable.testing import ScriptedJudge

request = contextvars.ContextVar("request")


@agent
async def answer(question):
    return "Yes."


@pytest.mark.parametrize("options", [{}, {"judge": ScriptedJudge()}, {"background": True}])
async def test_checks_and_writes_leave_the_loop_and_the_verdict_comes_back_to_it(
    tmp_path, monkeypatch, options
):
    seen, write = {}, os.write

    def note(what):
        seen.setdefault(what, set()).add((threading.get_ident(), request.get(None)))
        return True

    monkeypatch.setattr(os, "write", lambda *given: note("write") and write(*given))
    spec = agent(
        checks=[lambda step: note("check")], rubric="Fine." if "judge" in options else None
    )
    monitor = Monitor(
        record=tmp_path, agents={"answer": spec}, on_verdict=lambda _: note("told"), **options
    )
    request.set("r-1")
    result = await monitor.arun(answer, "Well?")
    assert result.verdict.status == "passed"
    assert [run.id for run in read(tmp_path)] == [result.run.id]
    await monitor.afeedback(result.run.id, rating=True)
    here = threading.get_ident()
    assert seen.pop("told") == {(here, "r-1")}
    assert set(seen) == {"check", "write"}
    assert all(at != here and known == "r-1" for each in seen.values() for at, known in each)


async def test_a_run_that_is_cancelled_while_it_is_checked_is_still_stored(tmp_path):
    started, go_on = threading.Event(), threading.Event()

    def slow(run):
        started.set()
        return go_on.wait(30)

    task = asyncio.create_task(Monitor(record=tmp_path, outcome=slow).arun(answer, "Well?"))
    await asyncio.to_thread(started.wait)
    task.cancel()
    go_on.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [run.output for run in read(tmp_path)] == ["Yes."]


async def test_an_exit_in_a_check_still_ends_the_process():
    def leaves(run):
        raise SystemExit(3)

    with pytest.raises(SystemExit):
        await Monitor(outcome=leaves).arun(answer, "Well?")


async def test_the_deadline_bounds_an_async_check():
    async def hangs(run):
        await asyncio.Event().wait()

    verdict = (await Monitor(outcome=hangs, deadline=0.05).arun(answer, "Well?")).verdict
    assert verdict.status == "unchecked"
    assert "deadline" in verdict.gaps[0].reason


def test_a_judge_may_start_a_judged_run_of_its_own():
    class Judge:
        def __init__(self, depth):
            self.depth = depth

        async def grade(self, question):
            inner = Judge(self.depth - 1) if self.depth else ScriptedJudge()
            return Monitor(judge=inner, outcome="Good.").run(len, "a").verdict.status == "passed"

    assert Monitor(judge=Judge(1), outcome="Good.").run(len, "a").verdict.status == "passed"
