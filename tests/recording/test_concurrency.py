import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

from culpable import Monitor, agent, in_run
from culpable.testing import ScriptedJudge


@agent
def inner(number):
    return number


@agent(rubric="Fine.")
def outer(number):
    return inner(number)


@agent(rubric="Fine.")
async def waiting(number):
    await asyncio.sleep(0)
    return inner(number)


def test_a_thread_joins_a_run_only_when_it_is_asked_to():
    def pipeline():
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(in_run(inner), [1, 2, 3])) + list(pool.map(inner, [4]))

    result = Monitor().run(pipeline)
    assert result.output == [1, 2, 3, 4]
    assert sorted(step.input for step in result.run.steps) == [1, 2, 3]
    assert all(step.after == () for step in result.run.steps)


def test_a_thousand_runs_in_threads_never_mix():
    monitor, together = Monitor(judge=ScriptedJudge()), threading.Barrier(50)

    def pipeline(number):
        outer(number)
        together.wait()
        return outer(number)

    with ThreadPoolExecutor(50) as pool:
        results = list(pool.map(lambda n: monitor.run(pipeline, n), range(1000)))
    assert len({result.run.id for result in results}) == 1000
    for number, result in enumerate(results):
        assert [(s.input, s.parent) for s in result.run.steps] == [
            (number, p) for p in (None, 0, None, 2)
        ]
        assert result.verdict.status == "passed"


async def test_a_thousand_runs_in_asyncio_never_mix():
    monitor = Monitor(judge=ScriptedJudge())

    async def pipeline(number):
        return await asyncio.gather(waiting(number), waiting(number))

    results = await asyncio.gather(*(monitor.arun(pipeline, n) for n in range(1000)))
    for number, result in enumerate(results):
        assert [(s.input, s.parent) for s in result.run.steps] == [
            (number, p) for p in (None, None, 0, 1)
        ]
        assert result.verdict.status == "passed"


def test_a_finished_run_never_changes():
    result = Monitor().run(lambda: (inner(1), contextvars.copy_context())[1])
    before = result.run.to_dict()
    assert result.output.run(inner, 2) == 2
    result.run.to_dict()["steps"].clear()
    assert result.run.to_dict() == before


def test_a_run_within_a_run_is_its_own():
    monitor = Monitor()
    result = monitor.run(lambda: (monitor.run(inner, 1), inner(2)))
    assert [step.input for step in result.run.steps] == [2]
    assert [step.input for step in result.output[0].run.steps] == [1]


def test_a_block_that_loses_its_context_says_so():
    verdicts = []

    def body():
        with Monitor(on_verdict=verdicts.append).start():
            yield inner(1)
            yield inner(2)

    stream = body()
    assert [contextvars.copy_context().run(next, stream, None) for _ in range(3)] == [1, 2, None]
    assert "another context" in verdicts[0].gaps[0].reason
