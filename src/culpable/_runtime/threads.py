"""Threads for work that must not block an event loop. Each is used again while work keeps coming.

This is no `ThreadPoolExecutor`, since that joins its threads at exit, and so a hung judge would
hang the process. Nor is there a limit: work never waits for other work, which may be hung.
"""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TypeAlias

from culpable._runtime.forks import reset_in_child

_IDLE_SECONDS = 10.0

_Inbox: TypeAlias = SimpleQueue[Callable[[], None]]


class _Threads:
    """The daemon threads of this process that are waiting for work."""

    def __init__(self) -> None:
        self._idle: list[_Inbox] = []
        reset_in_child(self, _Threads._forget)

    def _forget(self) -> None:
        self._idle = []

    def start(self, work: Callable[[], None]) -> None:
        """Begin `work` in an idle thread, or else in a new one. It must raise nothing.

        Raises:
            RuntimeError: If no thread can be started.
        """
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            inbox.put(work)
            name = "culpable-call"
            threading.Thread(target=self._serve, args=[inbox], name=name, daemon=True).start()
        else:
            inbox.put(work)

    def _serve(self, inbox: _Inbox) -> None:
        while True:
            try:
                work = inbox.get(timeout=_IDLE_SECONDS)
            except Empty:
                if self._has_retired(inbox):
                    return
                continue
            work()
            del work  # It holds the application's values.
            self._idle.append(inbox)

    def _has_retired(self, inbox: _Inbox) -> bool:
        """Take a thread off the idle list. That fails if work is already on its way to it."""
        try:
            self._idle.remove(inbox)
        except ValueError:
            return False
        return True


threads = _Threads()
