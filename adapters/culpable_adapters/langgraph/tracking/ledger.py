"""The ledger of which steps wrote each key of the state."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from culpable._adapt import Recording
from culpable._adapt.values import Json

_APPENDERS_KEPT = 24


Entry: TypeAlias = tuple[str, tuple[int, ...], bool, bool]
"""A task's write: the key, who wrote it, whether it was appended, and whether the key was read.

The writers are the node's step and, if that is a subgraph, the steps within it that wrote the key.
"""


class Ledger:
    """The steps that wrote each key of one graph call's current state."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.writers: dict[str, tuple[int, ...]] = {}
        self.latest: dict[str, tuple[int, ...]] = {}
        """Of `writers`, those whose work no later one has built on."""
        self.replaced: set[str] = set()
        """The keys that hold nothing of what the graph was given."""
        self.inherited: list[tuple[int, list[str]]] = []
        """Who read which keys while they still held something that the graph was given."""
        self._lent: dict[str, tuple[Json, list[int]]] = {}

    def commit(self, entries: Iterable[Entry]) -> None:
        """Applies the writes of one superstep."""
        appended: dict[str, tuple[list[int], bool]] = {}
        whole = set()
        for key, steps, appends, was_read in entries:
            if self._lent:
                self._lent.pop(key, None)
            if appends:
                appenders, built_on = appended.get(key, ([], False))
                appenders += steps
                appended[key] = appenders, built_on or was_read
            else:
                self.writers[key] = self.latest[key] = (
                    self.writers[key] + steps if key in whole else steps
                )
                whole.add(key)
        self.replaced |= whole
        for key, (appenders, built_on) in appended.items():
            if key not in whole:
                self.latest[key] = (*(() if built_on else self.latest.get(key, ())), *appenders)
                self.writers[key] = (*self._recent_appenders(key, appenders[0]), *appenders)

    def _recent_appenders(self, key: str, successor: int) -> tuple[int, ...]:
        """The latest steps that appended to `key`. Older ones are linked to `successor`.

        An edge from each appender to each later reader would make a long loop quadratic.
        """
        writers = self.writers.get(key, ())
        for step in writers[:-_APPENDERS_KEPT]:
            self._recording.link(step, successor, (key,), observed=False)
        return writers[-_APPENDERS_KEPT:]

    def lend(self, key: str, value: Json, step: int) -> None:
        """Notes that a step is given the container under `key`, and may change it in place."""
        lent = self._lent.get(key)
        if lent is None:
            self._lent[key] = (value, [step])
        else:
            lent[1].append(step)

    def notice_changes(self, state: Mapping[str, Any]) -> None:
        """Counts a value's borrowers as its writers, if it has changed without a write."""
        if not self._lent:
            return
        for key, (value, borrowers) in list(self._lent.items()):
            now = state.get(key, value)
            if now is not value and now != value:
                del self._lent[key]
                self.writers[key] = (*self.writers.get(key, ()), *borrowers)[-_APPENDERS_KEPT:]
                self.latest[key] = (*self.latest.get(key, ()), *borrowers)

    def forget(self, key: str) -> None:
        self.writers.pop(key, None)
        self.latest.pop(key, None)

    def hand_to(self, caller: int) -> None:
        """Links every writer to the step that called the graph, which may use any of its state."""
        self._recording.link_reader(caller, self.writers.copy())
