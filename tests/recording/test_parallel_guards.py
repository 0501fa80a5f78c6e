"""A precondition that reads the run is not outrun by a sibling call."""

import asyncio
import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from culpable import HandoffViolation, Monitor, agent, in_run
from culpable._cli import main

PATIENCE = 30


def only_once(step, run):
    return step.input not in run.results("refund")


def reads_the_run(step, run):
    return True


def refused_or(function, *args):
    try:
        return function(*args)
    except HandoffViolation:
        return "refused"


def in_threads(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(in_run(functools.partial(refused_or, function)), items))


async def together(*calls):
    results = await asyncio.gather(*calls, return_exceptions=True)
    return ["refused" if isinstance(each, HandoffViolation) else each for each in results]


def plain_decorator(function):
    return functools.wraps(function)(lambda *args: function(*args))


def test_threads_pay_each_order_once():
    crowd = threading.Barrier(2)

    @agent(requires=[only_once])
    def refund(order):
        with pytest.raises(threading.BrokenBarrierError):
            crowd.wait(0.05)  # It gives a sibling the time to get in.
        return order

    results = Monitor().run(lambda orders: in_threads(refund, orders), list("AABAB")).output
    assert sorted(results) == ["A", "B", "refused", "refused", "refused"]


@pytest.mark.parametrize("decorate", [lambda function: function, plain_decorator])
async def test_tasks_pay_each_order_once_and_the_first_call_wins(decorate):
    @agent(requires=[only_once])
    @decorate
    async def refund(order):
        await asyncio.sleep(0.01)
        return order

    async def desk(orders):
        return await together(*map(refund, orders))

    result = await Monitor().arun(desk, list("AABAB"))
    assert result.output == ["A", "refused", "B", "refused", "refused"]


async def test_a_call_sees_what_its_sibling_did_inside_while_it_waited():
    @agent
    async def refund(order):
        return order

    @agent(requires=[only_once])
    async def handle(order):
        await asyncio.sleep(0)
        return await refund(order)

    async def desk(order):
        return await together(handle(order), handle(order))

    assert (await Monitor().arun(desk, "A")).output == ["A", "refused"]


@pytest.mark.parametrize("error", [LookupError, asyncio.CancelledError])
async def test_a_call_that_fails_lets_the_next_one_run(error):
    errors = [error()]

    @agent(requires=[only_once])
    async def refund(order):
        await asyncio.sleep(0)
        if errors:
            raise errors.pop()
        return order

    async def desk(order):
        return (await together(refund(order), refund(order), refund(order)))[1:]

    assert (await Monitor().arun(desk, "A")).output == ["A", "refused"]


async def test_cancelling_a_waiting_call_lets_nobody_past_the_running_one():
    started, may_end = asyncio.Event(), asyncio.Event()

    @agent(requires=[only_once])
    async def refund(order):
        started.set()
        await may_end.wait()
        return order

    async def desk(order):
        first, second, third = (asyncio.ensure_future(refund(order)) for _ in range(3))
        await started.wait()
        second.cancel()
        await asyncio.sleep(0.05)
        may_end.set()
        return await together(first, third)

    assert (await Monitor().arun(desk, "A")).output == ["A", "refused"]


async def test_parallel_calls_that_recurse_or_call_each_other_do_not_deadlock():
    @agent(requires=[reads_the_run])
    async def ping(depth):
        return depth and sum(await asyncio.gather(ping(depth - 1), pong(depth - 1))) + 1

    @agent(requires=[reads_the_run])
    async def pong(depth):
        return depth and sum(await asyncio.gather(pong(depth - 1), ping(depth - 1))) + 1

    async def desk(depth):
        return await together(ping(depth), pong(depth), ping(depth))

    assert (await Monitor(deadline=PATIENCE).arun(desk, 3)).output == [7, 7, 7]


@pytest.mark.parametrize(
    ("names", "rule"), [("aa", lambda step: True), ("ab", reads_the_run)], ids=["no run", "two"]
)
def test_other_calls_still_run_side_by_side(names, rule):
    both = threading.Barrier(2)
    steps = [agent(name=name, requires=[rule])(lambda: both.wait(PATIENCE)) for name in names]
    result = Monitor().run(lambda _: in_threads(lambda step: step(), steps), None)
    assert sorted(result.output) == [0, 1]


async def test_a_call_is_blocked_if_the_one_ahead_outlasts_the_deadline():
    @agent(requires=[only_once])
    async def refund(order):
        await asyncio.Event().wait()

    async def desk(order):
        first = asyncio.ensure_future(refund(order))
        await asyncio.sleep(0)
        with pytest.raises(HandoffViolation, match="an earlier call of it has not ended"):
            await refund(order)
        first.cancel()

    await Monitor(deadline=0.01).arun(desk, "A")


def test_a_generator_does_not_wait_for_one_that_its_own_thread_has_left_open():
    @agent(requires=[reads_the_run])
    def pages(query):
        yield from (1, 2)

    with pytest.raises(HandoffViolation, match="an earlier call of it has not ended"):
        Monitor(deadline=3600).run(lambda q: list(zip(pages(q), pages(q), strict=True)), "rugs")


GUARDED = {"refund": agent(requires=[only_once])}


async def test_check_says_that_the_second_of_two_recorded_calls_would_be_blocked(tmp_path, capsys):
    @agent
    async def refund(order):
        await asyncio.sleep(0.01)
        return order

    async def desk(order):
        return await together(refund(order), refund(order))

    await Monitor(record=tmp_path).arun(desk, "A")
    assert main(["check", str(tmp_path), "--agents", f"{__file__}:GUARDED"]) == 1
    said = capsys.readouterr().out
    assert "step 1" in said and "step 0" not in said
