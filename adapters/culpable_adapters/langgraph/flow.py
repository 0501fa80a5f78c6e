"""The edges between a graph's steps, from the keys that they read and wrote."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from culpable._adapt import Json, OpenStep, Recording
from culpable_adapters.langgraph import insides
from culpable_adapters.langgraph.ledger import Entry, Ledger
from culpable_adapters.langgraph.task import Task, Turn


class Flow:
    def __init__(self, recording: Recording, channels: Mapping[str, Any]) -> None:
        self._recording = recording
        self._channels = channels
        self._silent: dict[int, OpenStep] = {}
        self._looked_back: set[int] = set()
        self.ledger = Ledger(recording)
        self.inherited: list[tuple[int, list[str]]] = []
        """Who read which keys while they still held something that the graph was given."""

    def trace(self, task: Task, sender: int | None, is_done: bool) -> list[Entry]:
        """Links a task's steps to their sources, and returns what it wrote."""
        entries: list[Entry] = []
        for turn in task.turns:
            if turn.step.index is None:
                continue
            is_node = turn.actor is task.post.actor
            if is_node and sender is not None:
                self._receive(turn, sender)
            else:
                self._read(turn, () if is_node else entries)
            entries = self._write(task, turn, is_done) if is_node else entries
            for scope in turn.inner:
                is_plain = turn.actor.is_subgraph and is_done and not turn.is_handed_on
                if not is_plain and scope.parent and scope.parent.index is not None:
                    scope.flow.hand_to(scope.parent.index)
        return entries

    def _receive(self, turn: Turn, sender: int) -> None:
        """The target of a `Send` gets its argument, and nothing of the state."""
        given = turn.step.record.input
        assert turn.step.index is not None
        self._recording.link(sender, turn.step.index, given if isinstance(given, dict) else ())

    def _read(self, turn: Turn, pending: Collection[Entry]) -> None:
        """`pending` are the writes of a router's own node, which it already sees."""
        index, given = turn.step.index, turn.step.record.input
        assert index is not None
        if not isinstance(given, dict):
            given = self._channels
        elif turn.read is None or turn.read:
            mine = {entry.key for entry in pending}
            self.ledger.notice_changes(
                {k: given[k] for k in given.keys() - mine} if mine else given
            )
        if turn.actor.is_subgraph and len(turn.inner) == 1 and turn.inner[0].has_keys:
            inherited = turn.inner[0].flow.inherited
            turn.read = {key for _, keys in inherited for key in keys}
            for reader, keys in inherited:
                self._link(reader, keys, ())
        if turn.read is None:
            keys = list(given)
        else:
            keys = [key for key in given if key in turn.read]
            turn.step.note(reads=tuple(keys))
        self._link(index, keys, pending)
        writers = self.ledger.writers
        for key in self._channels if turn.read is None else turn.read:
            if key not in writers and key in self._channels and not given.get(key):
                self.went_without(turn.step.record.after)
                break
        if turn.actor.functions and not pending and turn.step.record.kind != "router":
            for key in keys:
                if isinstance(given[key], dict | list):
                    self.ledger.lend(key, given[key], index)

    def _link(self, reader: int, keys: list[str], pending: Collection[Entry]) -> None:
        ledger = self.ledger
        sources: dict[int, list[str]] = {}
        inherited = []
        for key in keys:
            writers, replaced = ledger.writers.get(key, ()), key in ledger.replaced
            for entry in pending:
                if entry.key == key:
                    writers = writers + entry.steps if entry.appends else entry.steps
                    replaced = replaced or not entry.appends
            for writer in writers:
                fields = sources.setdefault(writer, [])
                if key not in fields:
                    fields.append(key)
            if not replaced:
                inherited.append(key)
        for source, fields in sources.items():
            self._recording.link(source, reader, fields)
        if inherited:
            self.inherited.append((reader, inherited))

    def _write(self, task: Task, turn: Turn, is_done: bool) -> list[Entry]:
        step, entries = turn.step, {}
        assert step.index is not None
        if step.record.ending != "returned":
            return []  # Whoever caught its error or answered its question shows as no edge.
        if turn is not task.turn:
            step.note(writes=())
            return []
        written: Iterable[tuple[str, Any]] = task.raw.writes
        if not is_done and isinstance(turn.update, dict):
            written = turn.update.items()
        inner = turn.inner[0] if turn.actor.is_subgraph and turn.inner else None
        for key, value in written:
            if (channel := self._channels.get(key)) is None or key in entries:
                continue
            appends = insides.merges(channel) and not _is_overwrite(value)
            within = inner.flow.ledger.writers.get(key, ()) if inner else ()
            if within or appends or not _is_copy(turn, key):
                read_it = turn.read is None or key in turn.read
                entries[key] = Entry(key, (step.index, *within), appends, read_it)
        appended = tuple(key for key, entry in entries.items() if entry.appends)
        if appended:
            step.note(writes=tuple(entries), appends=appended)
        else:
            step.note(writes=tuple(entries))
        if not entries or (step.spec.returns and turn.actor.promised - entries.keys()):
            self._silent[step.index] = step
        if task.scope.has_store and turn.actor.uses_store:
            step.note(writes=None)  # It may have been heard through the store.
        return list(entries.values())

    def went_without(self, after: Iterable[int]) -> None:
        """What came `after` these steps looked for a key that nobody had written.

        An omission makes no edge, so an earlier step that wrote nothing, or less than its
        contract says, cannot be cleared for going unread.
        """
        steps, waiting = self._recording.steps, list(after)
        while waiting:
            if (index := waiting.pop()) not in self._looked_back:
                self._looked_back.add(index)
                waiting += steps[index].after
                if silent := self._silent.pop(index, None):
                    silent.note(writes=None)

    def hand_to(self, caller: int) -> None:
        """This graph's state went to the code of a step, which may have used any of it."""
        sources: dict[int, list[str]] = {}
        for key, writers in self.ledger.writers.items():
            for writer in writers:
                sources.setdefault(writer, []).append(key)
        for source, keys in sources.items():
            self._recording.link(source, caller, keys)


def _is_overwrite(value: Any) -> bool:
    kind = type(value)
    return kind.__name__ == "Overwrite" or (kind is dict and "__overwrite__" in value)


def _is_copy(turn: Turn, key: str) -> bool:
    """It passed on what it was given. The same value, worked out anew, is a write."""
    record = turn.step.record
    given, made = record.input, record.output
    if not (isinstance(given, dict) and isinstance(made, dict) and key in given and key in made):
        return False
    whole = turn.read is None or turn.update is turn.state or turn.actor.is_subgraph
    return (whole or key in turn.read) and same(given[key], made[key])


def same(one: Json, other: Json) -> bool:
    return one is other or (type(one) is type(other) and one == other)
