"""The edges between a graph's steps, from the keys that they read and wrote."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from culpable._adapt import OpenStep, same
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.tracking.context import NO_WRITES, GraphContext, Writes
from culpable_adapters.langgraph.tracking.tasks import Attempt, Task


class DataFlow:
    """Adds the edges of one graph call, and each step's `reads` and `writes`."""

    def __init__(self, context: GraphContext) -> None:
        self._has_store = pregel.has_store(context.loop)
        self._recording = context.recording
        self._channels = context.channels
        self._ledger = context.ledger
        self._incomplete: dict[int, OpenStep] = {}
        """The steps that wrote nothing, or less than their contracts say."""
        self._looked_back: set[int] = set()

    def trace(self, task: Task, is_done: bool) -> Writes:
        """Link a task's steps to their sources, and return what it wrote, if it `is_done`."""
        writes = NO_WRITES
        for attempt in task.attempts:
            index = attempt.step.index
            if index is None:
                continue
            if attempt.definition.is_router:
                self._trace_reads(attempt, index, writes)
            else:
                if task.sender is None:
                    self._trace_reads(attempt, index, NO_WRITES)
                else:  # The target of a `Send` gets nothing of the state.
                    sent = attempt.step.record.input
                    self._recording.link(task.sender, index, sent if isinstance(sent, dict) else ())
                writes = self._trace_writes(task, attempt, index, is_done)
            for inner in attempt.inner:
                self._link_inner_graph(inner, attempt, index)
        return writes if is_done else NO_WRITES

    def _link_inner_graph(self, inner: GraphContext, attempt: Attempt, index: int) -> None:
        if inner.parent is None or inner.parent.index is None:
            return
        if not attempt.definition.is_subgraph:
            inner.ledger.hand_to(inner.parent.index)
        if attempt.ends_in_parent_command:
            for source in inner.last:
                self._recording.link(source, index)

    def _trace_reads(self, attempt: Attempt, index: int, pending: Writes) -> None:
        """Link a step to the writers of the keys that it read.

        `pending` are the writes of a router's own node, which it already sees.
        """
        definition, ledger = attempt.definition, self._ledger
        given = self._state_given(attempt, pending)
        if definition.is_subgraph and len(attempt.inner) == 1 and attempt.inner[0].has_keys:
            inherited = attempt.inner[0].ledger.inherited
            attempt.read = {key for _, keys in inherited for key in keys}
            for reader, inherited_keys in inherited:
                self._link_reader(reader, inherited_keys, NO_WRITES)
        keys: Collection[str] = given
        if attempt.read is not None:
            keys = tuple(filter(attempt.read.__contains__, given))
            attempt.step.set(reads=keys)
        self._link_reader(index, keys, pending)
        if self._incomplete and self._misses_a_key(attempt.read, given):
            self.note_missing_key(attempt.step.record.after)
        if definition.functions and attempt.step.record.kind != "router":
            for key in keys:
                if type(given[key]) in (dict, list):
                    ledger.lend(key, given[key], index)

    def _state_given(self, attempt: Attempt, pending: Writes) -> Mapping[str, Any]:
        """Return the snapshot of a step's state, or else the channels for the keys in it.

        The ledger learns from a snapshot what earlier steps have changed in place.
        """
        given = attempt.step.record.input
        if given is None and type(attempt.state) is dict:
            return {key: self._channels.get(key) for key in attempt.state}
        if type(given) is not dict:
            return self._channels
        committed = given
        if pending.steps:
            committed = {key: given[key] for key in given if key not in pending.steps}
        self._ledger.notice_changes(committed)
        return given

    def _misses_a_key(self, read: Collection[str] | None, given: Mapping[str, Any]) -> bool:
        """Whether a step looked for a key that is empty, and that nobody has written."""
        return any(
            key in self._channels and key not in self._ledger.writers and not given.get(key)
            for key in (self._channels if read is None else read)
        )

    def _link_reader(self, reader: int, keys: Iterable[str], pending: Writes) -> None:
        ledger = self._ledger
        sources: dict[str, tuple[int, ...]] = {}
        inherited = []
        for key in keys:
            if key in pending.steps and key not in pending.appended:
                sources[key] = pending.steps[key]
                continue
            sources[key] = ledger.writers.get(key, ())
            if key in pending.appended:
                sources[key] += pending.steps[key]
            if key not in ledger.replaced:
                inherited.append(key)
        self._recording.link_reader(reader, sources)
        if inherited:
            ledger.inherited.append((reader, inherited))

    def _trace_writes(self, task: Task, attempt: Attempt, index: int, is_done: bool) -> Writes:
        """Set a node step's `writes`, and return them for the ledger."""
        step, definition = attempt.step, attempt.definition
        if step.record.ending != "returned":
            return NO_WRITES  # Whoever caught its error or answered its question shows as no edge.
        if attempt is not task.attempt:
            step.set(writes=())
            return NO_WRITES
        written: Iterable[tuple[str, Any]] = task.raw.writes
        if not is_done and isinstance(attempt.update, dict):
            written = attempt.update.items()
        inner_writers = {}
        if definition.is_subgraph and attempt.inner:
            inner_writers = attempt.inner[0].ledger.writers
        passed_on = self._keys_passed_on(attempt)
        writers: dict[str, tuple[int, ...]] = {}
        appended: tuple[str, ...] = ()
        for key, value in written:
            if key in writers or key not in self._channels:
                continue
            if pregel.has_reducer(self._channels[key]) and not pregel.is_overwrite(value):
                appended += (key,)
            if key in inner_writers:
                writers[key] = (index, *inner_writers[key])
            elif key in appended or key not in passed_on:
                writers[key] = (index,)
        if not writers or (step.spec.returns and definition.promised_keys - writers.keys()):
            self._incomplete[index] = step
        # What it left as it was, or put in the store, may have mattered without making an edge.
        is_idle = passed_on and all(key in passed_on for key in writers)
        is_unknown = is_idle or (self._has_store and definition.uses_store)
        step.set(writes=None if is_unknown else tuple(writers), appends=appended)
        return Writes(writers, appended, attempt.read)

    def _keys_passed_on(self, attempt: Attempt) -> Collection[str]:
        """The keys that a node left as they were, if it returned the whole state."""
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
        """Note that what came `after` these steps looked for a key that nobody had written.

        An omission makes no edge, so an earlier step that wrote nothing, or less than its
        contract says, cannot be cleared for going unread.
        """
        waiting = list(after)
        while waiting:
            index = waiting.pop()
            if index not in self._looked_back:
                self._looked_back.add(index)
                waiting += self._recording.steps[index].after
                if index in self._incomplete:
                    self._incomplete.pop(index).set(writes=None)
