"""Who wrote each key of the state as it stands."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from culpable._adapt import Json, Recording

_APPENDERS_KEPT = 24


class Entry(NamedTuple):
    """What one task wrote to one key."""

    key: str
    steps: tuple[int, ...]
    """The node's step and, if that is a subgraph, the steps within it that wrote the key."""
    appends: bool
    read_it: bool


class Ledger:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.writers: dict[str, tuple[int, ...]] = {}
        self.latest: dict[str, tuple[int, ...]] = {}
        """Of `writers`, those whose work no later one has built on."""
        self.replaced: set[str] = set()
        """The keys that hold nothing of what the graph was given."""
        self._lent: dict[str, tuple[Json, list[int]]] = {}

    def commit(self, entries: Iterable[Entry]) -> None:
        """The writes of one superstep."""
        by_key: dict[str, list[Entry]] = {}
        for entry in entries:
            by_key.setdefault(entry.key, []).append(entry)
        for key, written in by_key.items():
            self._lent.pop(key, None)
            whole = [entry for entry in written if not entry.appends]
            steps = tuple(step for entry in whole or written for step in entry.steps)
            if whole:
                self.writers[key] = self.latest[key] = steps
                self.replaced.add(key)
            elif steps:
                built_on = any(entry.read_it for entry in written)
                self.latest[key] = steps if built_on else self.latest.get(key, ()) + steps
                self.writers[key] = self._still_named(key, steps[0]) + steps

    def _still_named(self, key: str, heir: int) -> tuple[int, ...]:
        """An edge from each appender to each later reader would make a long loop quadratic."""
        writers = self.writers.get(key, ())
        for step in writers[:-_APPENDERS_KEPT]:
            self._recording.link(step, heir, (key,), observed=False)
        return writers[-_APPENDERS_KEPT:]

    def lend(self, key: str, value: Json, step: int) -> None:
        """A step is given the container under `key`, and may change it in place."""
        lent = self._lent.get(key)
        if lent is None:
            self._lent[key] = (value, [step])
        else:
            lent[1].append(step)

    def notice_changes(self, state: Mapping[str, Any]) -> None:
        """What differs although nobody wrote it was changed by one of those it was lent to."""
        for key, (value, borrowers) in list(self._lent.items()):
            now = state.get(key, value)
            if now is not value and now != value:
                del self._lent[key]
                self.writers[key] = (*self.writers.get(key, ()), *borrowers)[-_APPENDERS_KEPT:]
                self.latest[key] = (*self.latest.get(key, ()), *borrowers)

    def forget(self, key: str) -> None:
        self.writers.pop(key, None)
        self.latest.pop(key, None)
