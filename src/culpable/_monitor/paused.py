"""The runs that wait for their thread to be resumed."""

from collections import OrderedDict
from typing import TYPE_CHECKING

from culpable._model import Run
from culpable._runtime.forks import new_reentrant_lock

if TYPE_CHECKING:
    from culpable._io.store.folder import Store

_PAUSED_RUNS = 1000


class PausedRuns:
    """The latest paused runs of one monitor, by name and thread. The store has any older ones."""

    def __init__(self, store: "Store | None") -> None:
        self._store = store
        self._paused: OrderedDict[tuple[str, str], Run] = OrderedDict()
        self._lock = new_reentrant_lock()

    def keep(self, run: Run) -> None:
        """Remember a paused run, if it has a thread on which to resume it."""
        if run.thread is None:
            return
        with self._lock:
            self._paused[run.name, run.thread] = run
            if len(self._paused) > _PAUSED_RUNS:
                self._paused.popitem(last=False)

    def take(self, name: str, thread: str) -> Run | None:
        """Remove and return the run that is paused on a thread, as far as this process knows."""
        with self._lock:
            return self._paused.pop((name, thread), None)

    def look_up(self, name: str, thread: str) -> None:
        """Learn from the store whether another process has paused or gone on with a thread."""
        if self._store is None:
            return
        stored = self._store.latest_on(thread, name)
        if stored is None:
            return
        kept = self._paused.get((name, thread))
        if kept is None or _progress(stored.run) > _progress(kept):
            self.take(name, thread)
            if stored.status == "paused":
                self.keep(stored.run)


def _progress(run: Run) -> tuple[str, int]:
    """Return what orders the records of a thread: a later run, or more of the same, is greater."""
    return run.id, len(run.steps)
