"""The edges between a graph's steps, from the keys that they read and wrote."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from culpable._adapt import OpenStep
from culpable._adapt.values import same
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.tracking.context import GraphContext
from culpable_adapters.langgraph.tracking.ledger import Entry
from culpable_adapters.langgraph.tracking.tasks import Attempt, Task


class DataFlow:
    """Adds the edges of one graph call, and each step's `reads` and `writes`."""

    def __init__(self, context: GraphContext) -> None:
        self._has_store = pregel.has_store(context.loop)
        self._recording = context.recording
        self._channels = context.channels
        self._incomplete: dict[int, OpenStep] = {}
        self._looked_back: set[int] = set()
        self._ledger = context.ledger

    def trace(self, task: Task, is_done: bool) -> list[Entry]:
        """Links a task's steps to their sources, and returns what it wrote."""
        entries: list[Entry] = []
        for attempt in task.attempts:
            if attempt.step.index is None:
                continue
            is_node = attempt.definition is task.node.definition
            if is_node and task.sender is not None:
                self._link_sender(attempt, task.sender)
            else:
                self._read(attempt, () if is_node else entries)
            if is_node:
                entries = self._write(task, attempt, is_done)
            for inner in attempt.inner:
                caller = inner.parent.index if inner.parent else None
                if caller is not None and not attempt.definition.is_subgraph:
                    inner.ledger.hand_to(caller)
                if caller is not None and attempt.ends_in_parent_command:
                    for source in inner.last:
                        self._recording.link(source, attempt.step.index)
        return entries

    def _link_sender(self, attempt: Attempt, sender: int) -> None:
        """Links the target of a `Send` to its sender. It gets nothing of the state."""
        given = attempt.step.record.input
        assert attempt.step.index is not None
        self._recording.link(sender, attempt.step.index, given if isinstance(given, dict) else ())

    def _read(self, attempt: Attempt, pending: Collection[Entry]) -> None:
        """Links a step to the writers of the keys that it read.

        `pending` are the writes of a router's own node, which it already sees.
        """
        step, ledger = attempt.step, self._ledger
        index, given = step.index, step.record.input
        assert index is not None
        if given is None and type(attempt.state) is dict:  # Its step has no copy of the state.
            given = {key: self._channels.get(key) for key in attempt.state}
        elif type(given) is not dict:
            given = self._channels
        elif pending:
            mine = {entry[0] for entry in pending}
            ledger.notice_changes({key: given[key] for key in given.keys() - mine})
        else:
            ledger.notice_changes(given)
        if attempt.definition.is_subgraph and len(attempt.inner) == 1 and attempt.inner[0].has_keys:
            inherited = attempt.inner[0].ledger.inherited
            attempt.read = {key for _, keys in inherited for key in keys}
            for reader, its_keys in inherited:
                self._link_reader(reader, its_keys, ())
        read = attempt.read
        keys = tuple(given if read is None else filter(read.__contains__, given))
        if read is not None:
            step.set(reads=keys)
        self._link_reader(index, keys, pending)
        if self._incomplete:
            for key in self._channels if read is None else read:
                if key not in ledger.writers and key in self._channels and not given.get(key):
                    self.note_missing_key(step.record.after)
                    break
        if attempt.definition.functions and step.record.kind != "router":
            for key in keys:
                if type(given[key]) in (dict, list):
                    ledger.lend(key, given[key], index)

    def _link_reader(self, reader: int, keys: Sequence[str], pending: Collection[Entry]) -> None:
        ledger = self._ledger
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
            ledger.inherited.append((reader, inherited))

    def _write(self, task: Task, attempt: Attempt, is_done: bool) -> list[Entry]:
        """Sets a node step's `writes`, and returns them as entries for the ledger."""
        step, read = attempt.step, attempt.read
        assert step.index is not None
        if step.record.ending != "returned":
            return []  # Whoever caught its error or answered its question shows as no edge.
        if attempt is not task.attempt:
            step.set(writes=())
            return []
        written: Iterable[tuple[str, Any]] = task.raw.writes
        if not is_done and isinstance(attempt.update, dict):
            written = attempt.update.items()
        inner = (
            attempt.inner[0].ledger if attempt.definition.is_subgraph and attempt.inner else None
        )
        copies = self._copies_in(attempt)
        entries: dict[str, Entry] = {}
        appended: tuple[str, ...] = ()
        for key, value in written:
            if key in self._channels and key not in entries:
                appends = pregel.has_reducer(self._channels[key]) and not pregel.is_overwrite(value)
                within = inner.writers.get(key, ()) if inner else ()
                if within or appends or key not in copies:
                    entries[key] = key, (step.index, *within), appends, read is None or key in read
                    appended += (key,) * appends
        if not entries or (step.spec.returns and attempt.definition.promised_keys - entries.keys()):
            self._incomplete[step.index] = step
        # What it left as it was, or put in the store, may have mattered without making an edge.
        is_idle = copies and all(key in copies for key in entries)
        is_unseen = is_idle or (self._has_store and attempt.definition.uses_store)
        step.set(writes=None if is_unseen else tuple(entries), appends=appended)
        return list(entries.values())

    def _copies_in(self, attempt: Attempt) -> Collection[str]:
        """The keys that a node only passed on, if it returned the whole state."""
        given, made = attempt.step.record.input, attempt.step.record.output
        if type(given) is not dict or type(made) is not dict:
            return ()
        if not (attempt.definition.is_subgraph or attempt.update is attempt.state):
            if attempt.read is not None or len(made) < 2:
                return ()
            if any(key not in made and key in self._channels for key in given):
                return ()
        return {key for key in given if key in made and same(given[key], made[key])}

    def note_missing_key(self, after: Iterable[int]) -> None:
        """Notes that what came `after` these steps looked for a key that nobody had written.

        An omission makes no edge, so an earlier step that wrote nothing, or less than its
        contract says, cannot be cleared for going unread.
        """
        steps, waiting = self._recording.steps, list(after)
        while waiting:
            if (index := waiting.pop()) not in self._looked_back:
                self._looked_back.add(index)
                waiting += steps[index].after
                if incomplete := self._incomplete.pop(index, None):
                    incomplete.set(writes=None)
