"""The edges between a graph's steps, from the keys that they read and wrote."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from culpable._adapt import OpenStep, Recording
from culpable._adapt.values import same
from culpable_adapters.langgraph import insides
from culpable_adapters.langgraph.ledger import Entry, Ledger
from culpable_adapters.langgraph.task import Task, Turn

_OVERWRITE = "__overwrite__"


class Flow:
    def __init__(self, recording: Recording, channels: Mapping[str, Any], has_store: bool) -> None:
        self._has_store = has_store
        self._recording = recording
        self._channels = channels
        self._silent: dict[int, OpenStep] = {}
        self._looked_back: set[int] = set()
        self.ledger = Ledger(recording)
        self.inherited: list[tuple[int, list[str]]] = []
        """Who read which keys while they still held something that the graph was given."""

    def trace(self, task: Task, is_done: bool) -> list[Entry]:
        """Links a task's steps to their sources, and returns what it wrote."""
        entries: list[Entry] = []
        for turn in task.turns:
            if turn.step.index is None:
                continue
            is_node = turn.actor is task.post.actor
            if is_node and task.sender is not None:
                self._receive(turn, task.sender)
            else:
                self._read(turn, () if is_node else entries)
            entries = self._write(task, turn, is_done) if is_node else entries
            for scope in turn.inner:
                caller = scope.parent.index if scope.parent else None
                if caller is not None and not turn.actor.is_subgraph:
                    scope.flow.hand_to(caller)
                for source in scope.last if caller is not None and turn.is_handed_on else ():
                    self._recording.link(source, turn.step.index)
        return entries

    def _receive(self, turn: Turn, sender: int) -> None:
        """The target of a `Send` gets its argument, and nothing of the state."""
        given = turn.step.record.input
        assert turn.step.index is not None
        self._recording.link(sender, turn.step.index, given if isinstance(given, dict) else ())

    def _read(self, turn: Turn, pending: Collection[Entry]) -> None:
        """`pending` are the writes of a router's own node, which it already sees."""
        step, ledger = turn.step, self.ledger
        index, given = step.index, step.record.input
        assert index is not None
        if type(given) is not dict:
            given = self._channels
        elif pending:
            mine = {entry[0] for entry in pending}
            ledger.notice_changes({key: given[key] for key in given.keys() - mine})
        else:
            ledger.notice_changes(given)
        if turn.actor.is_subgraph and len(turn.inner) == 1 and turn.inner[0].has_keys:
            inherited = turn.inner[0].flow.inherited
            turn.read = {key for _, keys in inherited for key in keys}
            for reader, its_keys in inherited:
                self._link(reader, its_keys, ())
        read = turn.read
        keys = tuple(given if read is None else filter(read.__contains__, given))
        if read is not None:
            step.set(reads=keys)
        self._link(index, keys, pending)
        if self._silent:
            for key in self._channels if read is None else read:
                if key not in ledger.writers and key in self._channels and not given.get(key):
                    self.went_without(step.record.after)
                    break
        if turn.actor.functions and step.record.kind != "router":
            for key in keys:
                if type(given[key]) in (dict, list):
                    ledger.lend(key, given[key], index)

    def _link(self, reader: int, keys: Sequence[str], pending: Collection[Entry]) -> None:
        ledger = self.ledger
        sources: dict[str, tuple[int, ...]] = {}
        inherited = []
        for key in keys:
            writers, replaced = ledger.writers.get(key, ()), key in ledger.replaced
            for written, steps, appends, _ in pending:
                if written == key:
                    writers = writers + steps if appends else steps
                    replaced = replaced or not appends
            sources[key] = writers
            if not replaced:
                inherited.append(key)
        self._recording.link_reader(reader, sources)
        if inherited:
            self.inherited.append((reader, inherited))

    def _write(self, task: Task, turn: Turn, is_done: bool) -> list[Entry]:
        step, read = turn.step, turn.read
        assert step.index is not None
        if step.record.ending != "returned":
            return []  # Whoever caught its error or answered its question shows as no edge.
        if turn is not task.turn:
            step.set(writes=())
            return []
        written: Iterable[tuple[str, Any]] = task.raw.writes
        if not is_done and isinstance(turn.update, dict):
            written = turn.update.items()
        inner = turn.inner[0].flow.ledger if turn.actor.is_subgraph and turn.inner else None
        copies = self._copies_in(turn)
        entries: dict[str, Entry] = {}
        appended: tuple[str, ...] = ()
        for key, value in written:
            if key in self._channels and key not in entries:
                appends = insides.merges(self._channels[key]) and not _is_overwrite(value)
                within = inner.writers.get(key, ()) if inner else ()
                if within or appends or key not in copies:
                    entries[key] = key, (step.index, *within), appends, read is None or key in read
                    appended += (key,) * appends
        if not entries or (step.spec.returns and turn.actor.promised - entries.keys()):
            self._silent[step.index] = step
        # What it left as it was, or put in the store, may have mattered without making an edge.
        is_idle = copies and all(key in copies for key in entries)
        is_unseen = is_idle or (self._has_store and turn.actor.uses_store)
        step.set(writes=None if is_unseen else tuple(entries), appends=appended)
        return list(entries.values())

    def _copies_in(self, turn: Turn) -> Collection[str]:
        """If it returned the whole state, the keys that it only passed on."""
        given, made = turn.step.record.input, turn.step.record.output
        if type(given) is not dict or type(made) is not dict:
            return ()
        if not (turn.actor.is_subgraph or turn.update is turn.state):
            if turn.read is not None or len(made) < 2:
                return ()
            if any(key not in made and key in self._channels for key in given):
                return ()
        return {key for key in given if key in made and same(given[key], made[key])}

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
                    silent.set(writes=None)

    def hand_to(self, caller: int) -> None:
        """This graph's state went to the code of a step, which may have used any of it."""
        self._recording.link_reader(caller, self.ledger.writers.copy())


def _is_overwrite(value: Any) -> bool:
    if type(value) is not dict:
        return type(value).__name__ == "Overwrite"
    tag = value.get("type") if "value" in value else None
    return (type(tag) is str and tag == _OVERWRITE) or (len(value) == 1 and _OVERWRITE in value)
