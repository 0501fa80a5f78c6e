"""Judging off the request path."""

import atexit
import functools
import os
import threading
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from contextvars import Context
from typing import Any

from culpable._async import Work

_WORKERS = 8
_EXIT_SECONDS = 10.0
_EXITED = "the process exited before the judge answered"


class Background:
    """A bounded queue of diagnoses, and threads that live only while it has work."""

    def __init__(self, size: int, workers: int = _WORKERS) -> None:
        self._size = size
        self._most_workers = workers
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._changed = threading.Condition()
        self._queue: deque[tuple[Work[Any], Context, Future[Any]]] = deque()
        self._unfinished: set[Work[Any]] = set()
        self._workers = 0

    def has_room(self) -> bool:
        if self._pid != os.getpid():  # What was queued before a fork is the parent's to finish.
            self._start_afresh()
        return len(self._unfinished) < self._size

    def submit(self, work: Work[Any], context: Context | None = None) -> Future[Any]:
        """`work` is finished in `context`, where the log and `on_verdict` find their variables."""
        coming: Future[Any] = Future()
        with self._changed:
            self._queue.append((work, Context() if context is None else context, coming))
            self._unfinished.add(work)
            _busy.add(self)
            hire = self._workers < self._most_workers
            self._workers += hire
        if hire:
            _flush_at_exit()
            try:
                threading.Thread(target=self._work, name="culpable-judging", daemon=True).start()
            except RuntimeError:  # Out of threads, or the interpreter is shutting down.
                self._work("no thread could be started to judge it")
        return coming

    def flush(self, timeout: float | None) -> bool:
        with self._changed:
            idle = self._pid != os.getpid()
            return idle or self._changed.wait_for(lambda: not self._unfinished, timeout)

    def abandon(self) -> None:
        with self._changed:
            for work in self._unfinished:
                work.interrupt(_EXITED)

    def _work(self, giving_up: str | None = None) -> None:
        while True:
            with self._changed:
                if not self._queue:
                    self._workers -= 1
                    return
                work, context, coming = self._queue.popleft()
            try:
                finish = functools.partial(work.give_up, giving_up) if giving_up else work.finish
                coming.set_result(context.run(finish))
            except BaseException as error:  # An exit raised by a judge has nowhere else to go.
                reason = f"the judge raised {type(error).__name__}"
                coming.set_result(context.run(work.give_up, reason))
            finally:
                with self._changed:
                    self._unfinished.discard(work)
                    if not self._unfinished:
                        _busy.discard(self)
                    self._changed.notify_all()


def flush_all(queues: Iterable[Background], timeout: float | None) -> bool:
    """Waits for each in turn, for `timeout` in all, and says whether they are idle."""
    deadline = None if timeout is None else time.monotonic() + timeout
    return all(each.flush(deadline and max(0.0, deadline - time.monotonic())) for each in queues)


_busy: set[Background] = set()
_registered_in: set[int] = set()


def _flush_at_exit() -> None:
    if os.getpid() not in _registered_in:
        _registered_in.add(os.getpid())
        atexit.register(_flush_busy)
        # Earlier than atexit, while executors still take work. It is also all that a
        # multiprocessing child runs before it ends.
        try:
            threading._register_atexit(_flush_busy)  # type: ignore[attr-defined]
        except (AttributeError, RuntimeError):
            return


def _flush_busy() -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    seen: set[Background] = set()
    while background := next(iter(_busy - seen), None):  # One may hand work on to another.
        seen.add(background)
        if not background.flush(max(0.0, deadline - time.monotonic())):
            background.abandon()
            background.flush(_EXIT_SECONDS)
