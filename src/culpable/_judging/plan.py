"""One body of logic for sync and async callers.

A plan is a generator. Where it needs slow work done, it yields `Calls` and is sent one result for
each: the value, or the exception. `carry_out` and `acarry_out` do that work.
"""

import asyncio
import contextvars
import functools
import inspect
import os
import threading
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Calls:
    """Functions of no arguments, sync or async, each to be run in an empty context."""

    functions: Sequence[Callable[[], Any]]
    concurrency: int = 1
    deadline: float | None = None
    """On the `time.monotonic` clock. What is unfinished by then gives `Overdue`."""


class Overdue(TimeoutError):
    """A call did not finish before the deadline."""


Plan: TypeAlias = Generator[Calls, list[Any], T]


def carry_out(plan: Plan[T]) -> T:
    """Run a plan to its end, blocking this thread."""
    try:
        calls = next(plan)
        while True:
            work = asyncio.run_coroutine_threadsafe(_make(calls), _own_loop())
            try:
                results = work.result()
            finally:
                work.cancel()
            calls = plan.send(_without_exits(results))
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def acarry_out(plan: Plan[T]) -> T:
    """Run a plan to its end. Async calls use this loop, and sync calls never block it."""
    try:
        calls = next(plan)
        while True:
            calls = plan.send(_without_exits(await _make(calls)))
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def _without_exits(results: list[Any]) -> list[Any]:
    for result in results:
        if isinstance(result, KeyboardInterrupt | SystemExit):
            raise result
    return results


async def _make(calls: Calls) -> list[Any]:
    results: list[Any] = [Overdue("no answer before the deadline")] * len(calls.functions)
    timeout = None if calls.deadline is None else calls.deadline - time.monotonic()
    if not results or (timeout is not None and timeout <= 0):
        return results
    waiting = enumerate(calls.functions)
    over = False

    async def work() -> None:
        for place, function in waiting:
            result = await _call(function)
            if over:
                return
            results[place] = result

    workers = [
        asyncio.create_task(work(), context=contextvars.Context())
        for _ in range(min(calls.concurrency, len(results)))
    ]
    try:
        await asyncio.wait(workers, timeout=timeout)
    finally:
        over = True
        for worker in workers:
            worker.cancel()
    return results


async def _call(function: Callable[[], Any]) -> Any:
    try:
        result = function() if inspect.iscoroutinefunction(function) else await _in_thread(function)
        return await result if inspect.isawaitable(result) else result
    except asyncio.CancelledError:
        return RuntimeError("the call was cancelled")
    except GeneratorExit:
        raise
    except BaseException as error:
        return error


def _in_thread(function: Callable[[], Any]) -> asyncio.Future[Any]:
    # Not an executor: its threads are joined at exit, so a hung judge would hang the process.
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def settle(result: Any) -> None:
        if not future.done():
            future.set_result(result)

    def work() -> None:
        try:
            result = contextvars.Context().run(function)
        except BaseException as error:
            result = error
        try:
            loop.call_soon_threadsafe(settle, result)
        except RuntimeError:  # The loop has closed: nobody waits any more.
            return

    threading.Thread(target=work, name="culpable-call", daemon=True).start()
    return future


_starting = threading.Lock()


def _own_loop() -> asyncio.AbstractEventLoop:
    # One loop for the life of the process, since an async client is bound to the first it meets.
    with _starting:
        return _loop_of(os.getpid())


@functools.cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="culpable-loop", daemon=True).start()
    return loop
