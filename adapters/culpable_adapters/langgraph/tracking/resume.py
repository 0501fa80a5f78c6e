"""Rebuilds the tracker's state for a resumed graph, from the recorded steps alone."""

from collections import defaultdict
from collections.abc import Iterator

from culpable import Step
from culpable._adapt.values import Json, is_traced, marks_in, same
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.tracking.context import GraphContext
from culpable_adapters.langgraph.tracking.ledger import Entry
from culpable_adapters.langgraph.tracking.tasks import Task


class EarlierSteps:
    """The steps that a graph made before it was paused."""

    def __init__(self, context: GraphContext) -> None:
        self._context = context
        self._children: dict[int | None, list[Step]] = defaultdict(list)
        for step in context.recording.steps:
            if step.latency_ms is not None:
                self._children[step.parent].append(step)
        steps = [step for parent in _attempts_before(context) for step in self._children[parent]]
        self._steps = sorted(steps, key=lambda step: step.index)
        self.is_empty = not any(is_traced(step) or step.ending != "returned" for step in steps)
        self._followed = {index for step in steps for index in step.after}
        self._taken: set[int] = set()
        last = tuple(step.index for step in self._steps if step.index not in self._followed)
        context.last = last or context.last

    def set_predecessors(self, task: Task) -> None:
        """Sets the steps that a task of the first superstep comes after, and its sender."""
        definition, raw, context = task.node.definition, task.raw, self._context
        if definition is None:
            return
        is_sent = pregel.is_sent(context.loop, raw)
        own = [
            step
            for step in self._steps
            if step.agent == definition.spec.name
            and step.index not in self._taken
            and (step.ending == "returned") == bool(raw.writes)
            and (raw.writes or step.index not in self._followed)
        ]
        if is_sent:
            given = context.recording.snapshot(raw.input)
            own = [step for step in own if step.input == given] or own
        if not own:
            task.after = self._leading_to(raw.name, is_sent) or task.after
            task.sender = task.after[0] if is_sent and task.after else None
            return
        step = own[-1]
        self._taken.add(step.index)
        task.after = (step.index,)
        if raw.writes:
            task.earlier, task.earlier_entries = step.index, self._entries_of(step)
        while step.after and step.ending != "returned" and step.agent == definition.spec.name:
            step = context.recording.steps[step.after[0]]
        task.sender = step.index if is_sent and step.index != task.after[0] else None

    def _leading_to(self, node: str, is_sent: bool) -> tuple[int, ...]:
        """The steps that started a node which was stopped before it ran."""
        builder = getattr(self._context.graph, "builder", None)
        sources = set()
        if builder and not is_sent:
            sources = {start for start, end in builder.edges if end == node}
            sources |= {
                one for starts, end in builder.waiting_edges if end == node for one in starts
            }
        found: dict[str, int] = {}
        for step in self._steps:
            if node in (step.agent, *step.aliases) and step.ending == "returned" and not is_sent:
                found.clear()
            if node in step.goto or not sources.isdisjoint((step.agent, *step.aliases)):
                found[step.agent] = step.index
        return tuple(sorted(found.values(), reverse=is_sent))[: 1 if is_sent else None]

    def fill_ledger(self) -> dict[str, Json]:
        """Commits the earlier writes, and returns a person's edits: what no step wrote."""
        context = self._context
        ledger, recording = context.ledger, context.recording
        for step in self._applied():
            ledger.commit(self._entries_of(step))
        edits = {}
        for key, channel in context.channels.items():
            if pregel.has_reducer(channel) or not pregel.has_value(context.loop, key):
                continue
            now = recording.redacted(recording.snapshot(pregel.value_in(context.loop, key)))
            if key not in ledger.writers:
                edits[key] = now
                continue
            writer = recording.steps[ledger.writers[key][0]]
            was = writer.output.get(key) if isinstance(writer.output, dict) else None
            if same(was, now) or marks_in(was):
                continue
            edits[key] = now
            if isinstance(was, dict | list):  # Perhaps only a part was changed, and by a reader.
                for step in self._applied():
                    if step.index > writer.index and (step.reads is None or key in step.reads):
                        ledger.lend(key, was, step.index)
            else:
                ledger.forget(key)
        return edits

    def arrivals_at_joins(self) -> Iterator[tuple[str, int]]:
        """The channel of each waiting join, with each step that had already arrived there."""
        last = {name: s.index for s in self._applied() for name in (s.agent, *s.aliases)}
        for channel, node in pregel.arrivals_at_joins(self._context.loop):
            if node in last:
                yield channel, last[node]

    def _applied(self) -> list[Step]:
        """The steps whose writes are in the state: not those of the interrupted superstep."""
        return [step for step in self._steps if step.index not in self._taken]

    def _entries_of(self, step: Step) -> list[Entry]:
        written = step.writes
        if written is None and step.kind == "agent" and step.ending == "returned":
            made = step.output if isinstance(step.output, dict) else ()
            written = tuple(key for key in made if key in self._context.channels)
        return [
            (
                key,
                (step.index, *self._within(step, key)),
                key in step.appends,
                step.reads is None or key in step.reads,
            )
            for key in written or ()
        ]

    def _within(self, step: Step, key: str) -> Iterator[int]:
        """The steps of a subgraph that wrote `key`, also before it was paused itself."""
        for attempt in (step.index, *_attempts_of(self._context, step)):
            for child in self._children[attempt]:
                if key in (child.writes or ()):
                    yield child.index
                    yield from self._within(child, key)


def _attempts_before(context: GraphContext) -> Iterator[int | None]:
    """The steps that this graph ran in before."""
    if context.parent is None:
        yield None
    else:
        yield from _attempts_of(context, context.parent.record)


def _attempts_of(context: GraphContext, step: Step) -> Iterator[int]:
    """The paused or failed attempts that a step carries on from."""
    steps = context.recording.steps
    while len(step.after) == 1 and steps[step.after[0]].agent == step.agent:
        step = steps[step.after[0]]
        if step.ending == "returned":
            return
        yield step.index
