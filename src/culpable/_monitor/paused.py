"""The runs that wait for their thread to be resumed."""

from collections import OrderedDict

from culpable._forks import new_lock
from culpable._model import Run
from culpable._store.folder import Store

_PAUSED_RUNS = 1000


class PausedRuns:
    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._paused: OrderedDict[tuple[str, str], Run] = OrderedDict()
        self._lock = new_lock()

    def keep(self, run: Run) -> None:
        if run.thread is not None:
            with self._lock:
                self._paused[run.name, run.thread] = run
                if len(self._paused) > _PAUSED_RUNS:
                    self._paused.popitem(last=False)

    def take(self, name: str, thread: str, search: bool) -> Run | None:
        """The run that is paused on a thread. With `search`, in another process too."""
        if search:
            self.look_up(name, thread)
        with self._lock:
            return self._paused.pop((name, thread), None)

    def look_up(self, name: str, thread: str) -> None:
        """Learns from the store what other processes have done on a thread."""
        if saved := self._store.latest_on(thread, name) if self._store else None:
            run = self._paused.get((name, thread))
            if run is None or (saved.run.id, len(saved.run.steps)) > (run.id, len(run.steps)):
                self.take(name, thread, search=False)
                if saved.status == "paused":
                    self.keep(saved.run)
