"""One body of logic for sync and async callers.

A plan is a generator. Where it needs slow work done, it yields `Batch` and is sent one result for
each: the value, or the exception. `run_sync` and `run_async` do that work.
"""

import asyncio
import concurrent.futures
import contextvars
import functools
import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar, cast

from culpable._runtime.threads import threads

T = TypeVar("T")

DEADLINE = 60.0
"""The seconds that a judge or an async check may take, unless the monitor says otherwise."""
_CANCELLED = "cancelled while judging"


@dataclass(frozen=True)
class Batch:
    """Functions of no arguments, sync or async, each to be run in an empty context."""

    functions: Sequence[Callable[[], Any]]
    concurrency: int = 1
    deadline: float | None = None
    """On the `time.monotonic` clock. What is unfinished by then gives `Overdue`."""


class Overdue(TimeoutError):
    """A call did not finish before the deadline."""


class GivenUp(Exception):
    """A call was not made, or not waited for. The message says why."""


Plan: TypeAlias = Generator[Batch, list[Any], T]

ON_THE_CALLERS_LOOP = Batch(())
"""Yielded before a plan calls back into the application, which may expect its own thread."""

is_own_work = contextvars.ContextVar("culpable_own_work", default=False)
"""Whether the running code serves culpable, as a judge, a check and `on_verdict` do."""


class Work(Generic[T]):
    """A plan under way. It has already run as far as it can without waiting."""

    __slots__ = ("_calls", "_context", "_making", "_plan", "_reason", "result")
    result: T

    def __init__(self, plan: Plan[T], off_loop: bool = False) -> None:
        """With `off_loop` it is made in a thread, and `afinish` keeps its code off the loop."""
        self._plan = plan
        self._context = contextvars.copy_context() if off_loop else None
        if self._context is not None:
            self._context.run(is_own_work.set, True)
        self._reason: str | None = None
        self._making: concurrent.futures.Future[list[Any]] | None = None
        self._send(None)

    @property
    def done(self) -> bool:
        """Whether it has nothing more to wait for."""
        return self._calls is None or self._calls is ON_THE_CALLERS_LOOP

    def finish(self) -> T:
        """Run to the end, blocking this thread."""
        while self._calls is not None and self._reason is None:
            results = None
            try:
                self._making = asyncio.run_coroutine_threadsafe(_make(self._calls), _own_loop())
                if self._reason is None:
                    results = self._making.result()
            except concurrent.futures.CancelledError:
                results = None
            finally:
                if self._making:
                    self._making.cancel()
            if results is not None:
                self._send(_without_exits(results))
        return self.give_up(self._reason or "")

    async def afinish(self) -> T:
        """Run to the end. Async calls use this loop, and sync calls never block it."""
        while self._calls is not None:
            try:
                results = _without_exits(await _make(self._calls))
                if self._context is None or self._calls is ON_THE_CALLERS_LOOP:
                    self._send(results)
                else:
                    await off_loop(functools.partial(self._send, results))
            except asyncio.CancelledError:
                self.give_up(_CANCELLED)
                raise
        return self.result

    def give_up(self, reason: str) -> T:
        """Run to the end at once: every call that is left gives `GivenUp`."""
        while self._calls is not None:
            self._send([GivenUp(reason)] * len(self._calls.functions))
        return self.result

    def interrupt(self, reason: str) -> None:
        """From another thread, make `finish` give up."""
        self._reason = reason
        if self._making:
            self._making.cancel()

    def _send(self, results: Any) -> None:
        self._calls: Batch | None = None
        token = is_own_work.set(True)
        try:
            if self._context is not None:
                self._calls = self._context.run(self._plan.send, results)
            else:
                calls = self._plan.send(results)
                if calls is ON_THE_CALLERS_LOOP:  # This is the caller's own thread already.
                    calls = self._plan.send([])
                self._calls = calls
        except StopIteration as end:
            self.result = end.value
        finally:
            is_own_work.reset(token)


def run_sync(plan: Plan[T]) -> T:
    """Carry out a plan, blocking this thread, and return its result."""
    return Work(plan).finish()


async def run_async(plan: Plan[T]) -> T:
    """Carry out a plan without blocking the event loop, and return its result."""
    work = await off_loop(functools.partial(Work, plan, off_loop=True))
    return await work.afinish()


async def off_loop(function: Callable[[], T]) -> T:
    """Calls `function` in a thread, in a copy of this context.

    It is never left half done: a cancellation waits for it, and gives up the `Work` that it made.
    """
    if asyncio._get_running_loop() is None:  # Another framework's loop.
        return function()
    context, lock = contextvars.copy_context(), threading.Lock()
    outcome: list[tuple[object, BaseException | None]] = []

    def once() -> None:
        with lock:
            try:
                if not outcome:
                    outcome.append((context.run(function), None))
            except BaseException as error:
                outcome.append((None, error))

    try:
        await _in_thread(once)
    except asyncio.CancelledError:
        once()
        made, _ = outcome[0]
        if isinstance(made, Work):
            made.give_up(_CANCELLED)
        raise
    except RuntimeError:  # No thread could be started.
        once()
    result, error = outcome[0]
    if error is not None:
        raise error
    return cast(T, result)


async def awaited(rest: Awaitable[T]) -> T:
    """For `Batch`, which takes functions: `partial(awaited, rest)` finishes what has begun."""
    return await rest


def _without_exits(results: list[Any]) -> list[Any]:
    for result in results:
        if isinstance(result, KeyboardInterrupt | SystemExit):
            raise result
    return results


async def _make(calls: Batch) -> list[Any]:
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
        asyncio.create_task(work(), context=_plans_context())
        for _ in range(min(calls.concurrency, len(results)))
    ]
    try:
        await asyncio.wait(workers, timeout=timeout)
    finally:
        over = True
        for worker in workers:
            worker.cancel()
    return results


def _plans_context() -> contextvars.Context:
    context = contextvars.Context()
    context.run(is_own_work.set, True)
    return context


async def _call(function: Callable[[], Any]) -> Any:
    try:
        if inspect.iscoroutinefunction(function):
            result = function()
        else:
            result = await _in_thread(function)
        if inspect.isawaitable(result):
            return await result
        return result
    except asyncio.CancelledError:
        return RuntimeError("the call was cancelled")
    except GeneratorExit:
        raise
    except BaseException as error:
        return error


def _in_thread(function: Callable[[], Any]) -> asyncio.Future[Any]:
    """Return the future of what `function` returns or raises in another thread."""
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def settle(result: Any) -> None:
        if not future.done():
            future.set_result(result)

    def work() -> None:
        try:
            result = _plans_context().run(function)
        except BaseException as error:
            result = error
        try:
            loop.call_soon_threadsafe(settle, result)
        except RuntimeError:  # The loop has closed: nobody waits any more.
            return

    threads.start(work)
    return future


_loops: dict[tuple[int, asyncio.AbstractEventLoop | None], asyncio.AbstractEventLoop] = {}


def _own_loop() -> asyncio.AbstractEventLoop:
    """One loop for the life of a process, since an async client is bound to the first it meets.

    A judge on that loop may start a run of its own and wait for it, so each loop has a next.
    """
    running = asyncio._get_running_loop()
    if running not in list(_loops.values()):
        running = None
    key = os.getpid(), running
    if key not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(key, loop) is loop:
            threading.Thread(target=loop.run_forever, name="culpable-loop", daemon=True).start()
        else:
            loop.close()
    return _loops[key]
