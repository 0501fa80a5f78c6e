"""A judge's own `concurrency`, held across all the runs, threads and event loops of a process."""

import asyncio
import contextlib
import inspect
import os
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any

from culpable._runtime.plans import Overdue

_POLL_SECONDS = 0.01
_in_a_call: ContextVar[bool] = ContextVar("culpable_in_a_judge", default=False)
_by_judge: "weakref.WeakValueDictionary[tuple[int, int, int], Slots]" = (
    weakref.WeakValueDictionary()
)


class Slots:
    """A call holds its slot until it really ends, even if nobody waits for it any more."""

    def __init__(self, judge: object, count: int) -> None:
        self._judge = judge  # So that its id is not used again.
        self._free = threading.Semaphore(count)

    def in_turn(self, call: Callable[[], Any], deadline: float) -> Callable[[], Any]:
        def waiting() -> Any:
            if not self._free.acquire(timeout=max(deadline - time.monotonic(), 0)):
                raise Overdue
            with self._held():
                reply = call()
            return self._awaiting(lambda: reply) if inspect.isawaitable(reply) else reply

        async def awaiting() -> Any:
            return await self._awaiting(call)

        return awaiting if inspect.iscoroutinefunction(call) else waiting

    async def _awaiting(self, call: Callable[[], Awaitable[Any]]) -> Any:
        # No lock of asyncio's works across loops.
        while not self._free.acquire(blocking=False):
            await asyncio.sleep(_POLL_SECONDS)
        with self._held():
            return await call()

    @contextlib.contextmanager
    def _held(self) -> Iterator[None]:
        _in_a_call.set(True)  # Each call has a context of its own.
        try:
            yield
        finally:
            self._free.release()


def slots_of(judge: object, count: int) -> Slots | None:
    """`None` within a judge's own call, which would otherwise wait for itself."""
    if _in_a_call.get():
        return None
    return _by_judge.setdefault((os.getpid(), id(judge), count), Slots(judge, count))
