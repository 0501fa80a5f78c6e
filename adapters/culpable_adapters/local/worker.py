"""The one thread on which models run.

A daemon thread that has used torch aborts the process if it ends, or is still inside torch, while
Python shuts down. So this one never ends, and the process waits for it to fall idle.
"""

import atexit
import functools
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from culpable._adapt import new_lock

T = TypeVar("T")

_SECONDS_TO_FINISH = 60.0
_starting = new_lock()

exiting = threading.Event()
"""Set while the process waits to exit. Long work should stop early."""


def in_turn(work: Callable[[], T], *, finish_before_exit: bool = True) -> T:
    """Do `work` on the models' thread, after all that was asked for earlier."""
    future: Future[T] = Future()
    with _starting:
        worker = _worker_of(os.getpid())
    worker.jobs.put((work, future, finish_before_exit))
    return future.result()


class _Worker:
    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any], bool]]
        self.jobs = queue.SimpleQueue()
        self._pid = os.getpid()
        self._idle = threading.Event()
        threading.Thread(target=self._serve, name="culpable-model", daemon=True).start()
        atexit.register(self._wait)

    def _serve(self) -> None:
        while True:
            if self.jobs.empty():
                self._idle.set()
            work, future, finish_before_exit = self.jobs.get()
            if finish_before_exit:
                self._idle.clear()
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    def _wait(self) -> None:
        if self._pid == os.getpid():
            exiting.set()
            self._idle.wait(_SECONDS_TO_FINISH)
            exiting.clear()


@functools.cache
def _worker_of(pid: int) -> _Worker:
    return _Worker()
