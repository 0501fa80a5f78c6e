"""A queue that finishes diagnoses in threads, off the request path."""

import atexit
import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from contextvars import Context
from typing import Any

from culpable._model.text import counted
from culpable._runtime.forks import reset_in_child
from culpable._runtime.logs import log_fault, report_losses
from culpable._runtime.plans import Work

_WORKERS = 8
_EXIT_SECONDS = 10.0
_EXITED = "the process exited before the judge answered"
_FORKED = "this run is being judged by the process that this one was forked from"

_busy: set["Background"] = set()
_registered_in: set[int] = set()
"""The processes in which the queues are flushed at exit."""


class Background:
    """A bounded queue of diagnoses, with threads that live only while it has work.

    Args:
        size: How many may be unfinished before `has_room` says no.
        workers: How many are worked on at once.

    Example:
        if background.has_room():
            verdict = background.submit(work, copy_context()).result()
    """

    def __init__(self, size: int, workers: int = _WORKERS) -> None:
        self._size = size
        self._most_workers = workers
        self._start_afresh()
        reset_in_child(self, Background._leave_to_parent)

    def _start_afresh(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[tuple[Work[Any], Context, Future[Any]]] = deque()
        self._unfinished: dict[Work[Any], Future[Any]] = {}
        self._workers = 0

    def _leave_to_parent(self) -> None:
        """What was queued before a fork is the parent's to finish, so no child may wait for it."""
        for coming in self._unfinished.values():
            Future.__init__(coming)  # That frees its lock, and drops the parent's callbacks.
            coming.set_exception(RuntimeError(_FORKED))
        self._start_afresh()
        _busy.discard(self)

    def has_room(self) -> bool:
        """Whether fewer than `size` diagnoses are unfinished."""
        return len(self._unfinished) < self._size

    def submit(self, work: Work[Any], context: Context) -> Future[Any]:
        """Queue some work, and return its future result.

        Args:
            work: A plan that has begun.
            context: What it is finished in, where the log and `on_verdict` find their variables.
        """
        coming: Future[Any] = Future()
        with self._changed:
            self._queue.append((work, context, coming))
            self._unfinished[work] = coming
            _busy.add(self)
            if self._workers >= self._most_workers:
                return coming
            self._workers += 1
        _flush_at_exit()
        try:
            threading.Thread(target=self._serve, name="culpable-judging", daemon=True).start()
        except RuntimeError:  # Out of threads, or the interpreter is shutting down.
            self._serve(giving_up="no thread could be started to judge it")
        return coming

    def flush(self, timeout: float | None) -> bool:
        """Wait until nothing is unfinished, and return whether that is so."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._unfinished, timeout)

    def abandon(self) -> None:
        """End all work without waiting for a judge, as the process is about to exit."""
        with self._changed:
            for work in self._unfinished:
                work.interrupt(_EXITED)
        if not self.flush(_EXIT_SECONDS):
            runs = counted(len(self._unfinished), "run")
            log_fault(None, f"the process exited with no final verdict on {runs}")

    def _serve(self, giving_up: str | None = None) -> None:
        """Work until the queue is empty. With `giving_up`, which is a reason, ask no judge."""
        while True:
            with self._changed:
                if not self._queue:
                    self._workers -= 1
                    return
                work, context, coming = self._queue.popleft()
            try:
                coming.set_result(context.run(_finish, work, giving_up))
            except BaseException as error:  # There is no caller for it to reach.
                log_fault(None, f"a run has no final verdict, for a {type(error).__name__}")
                coming.set_exception(error)
            finally:
                with self._changed:
                    self._unfinished.pop(work, None)
                    if not self._unfinished:
                        _busy.discard(self)
                    self._changed.notify_all()


def _finish(work: Work[Any], giving_up: str | None) -> Any:
    if giving_up is not None:
        return work.give_up(giving_up)
    try:
        return work.finish()
    except BaseException as error:
        if work.done:  # The plan itself raised, and cannot go on.
            raise
        return work.give_up(f"the judge raised {type(error).__name__}")


def flush_all(queues: Iterable[Background], timeout: float | None) -> bool:
    """Wait for each queue in turn, for `timeout` seconds in all. Return whether all are idle."""
    started = time.monotonic()
    is_idle = True
    for queue in queues:
        left = None
        if timeout is not None:
            left = max(0.0, started + timeout - time.monotonic())
        if not queue.flush(left):
            is_idle = False
    report_losses()
    return is_idle


def _flush_at_exit() -> None:
    if os.getpid() in _registered_in:
        return
    _registered_in.add(os.getpid())
    atexit.register(_flush_busy)
    # Earlier than atexit, while executors still take work. It is also all that a multiprocessing
    # child runs before it ends.
    with contextlib.suppress(AttributeError, RuntimeError):
        threading._register_atexit(_flush_busy)  # type: ignore[attr-defined]


def _flush_busy() -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    flushed: set[Background] = set()
    while waiting := _busy - flushed:  # One queue may hand work on to another.
        background = waiting.pop()
        flushed.add(background)
        if not background.flush(max(0.0, deadline - time.monotonic())):
            background.abandon()
    report_losses()
