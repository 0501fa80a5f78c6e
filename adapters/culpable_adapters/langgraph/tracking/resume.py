"""Rebuilds the tracker's state for a resumed graph, from the recorded steps alone."""

from collections import defaultdict
from collections.abc import Iterator

from culpable import Step
from culpable._adapt import Json, is_traced, marks_in, same
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.nodes import edges_of
from culpable_adapters.langgraph.tracking.context import GraphContext, Writes
from culpable_adapters.langgraph.tracking.tasks import Task


class EarlierSteps:
    """The steps that a graph made before it was paused."""

    def __init__(self, context: GraphContext) -> None:
        self._context = context
        self._children: dict[int | None, list[Step]] = defaultdict(list)
        for step in context.recording.steps:
            if step.latency_ms is not None:
                self._children[step.parent].append(step)
        parents: list[int | None] = [None]
        if context.parent:
            parents = [*self._attempts_before(context.parent.record)]
        steps = [step for parent in parents for step in self._children[parent]]
        self._steps = sorted(steps, key=lambda step: step.index)
        self.is_empty = not any(is_traced(step) or step.ending != "returned" for step in steps)
        self._followed = {index for step in steps for index in step.after}
        self._interrupted: set[int] = set()
        """The steps of the interrupted superstep, each of which a task has taken up."""
        last = tuple(step.index for step in self._steps if step.index not in self._followed)
        context.last = last or context.last

    def set_predecessors(self, task: Task) -> None:
        """Set the steps that a task of the first superstep comes after, and its sender."""
        if task.node.definition is None:
            return
        name, is_sent = task.node.definition.spec.name, pregel.is_sent(self._context.loop, task.raw)
        step = self._step_of(task.raw, name, is_sent)
        if step is None:  # It was stopped before it ran.
            if is_sent:
                senders = tuple(each.index for each in self._steps if task.raw.name in each.goto)
                task.after = senders[-1:] or task.after
            else:
                task.after = self._leading_to(task.raw.name) or task.after
            task.sender = task.after[0] if is_sent and task.after else None
            return
        self._interrupted.add(step.index)
        task.after = (step.index,)
        if task.raw.writes:
            task.earlier, task.earlier_writes = step.index, self._writes_of(step)
        starter = step
        while starter.after and starter.ending != "returned" and starter.agent == name:
            starter = self._context.recording.steps[starter.after[0]]
        task.sender = starter.index if is_sent and starter is not step else None

    def _step_of(self, raw: pregel.RawTask, name: str, is_sent: bool) -> Step | None:
        """The step that a task made before the pause, if it had started."""
        is_done = bool(raw.writes)
        steps = [
            step
            for step in self._steps
            if step.agent == name
            and step.index not in self._interrupted
            and (step.ending == "returned") == is_done
            and (is_done or step.index not in self._followed)
        ]
        if is_sent:
            given = self._context.recording.snapshot(raw.input)
            steps = [step for step in steps if step.input == given] or steps
        return steps[-1] if steps else None

    def _leading_to(self, node: str) -> tuple[int, ...]:
        """The steps that have an edge or a route to a node, since it last returned."""
        builder = getattr(self._context.graph, "builder", None)
        sources = set()
        if builder:
            sources = {start for start, end in edges_of(builder) if end == node}
        latest: dict[str, int] = {}
        for step in self._steps:
            names = (step.agent, *step.aliases)
            if node in names and step.ending == "returned":
                latest.clear()
            if node in step.goto or not sources.isdisjoint(names):
                latest[step.agent] = step.index
        return tuple(sorted(latest.values()))

    def fill_ledger(self) -> dict[str, Json]:
        """Commit the earlier writes, and return a person's edits: what no step wrote."""
        context = self._context
        ledger, recording = context.ledger, context.recording
        for step in self._applied():
            ledger.commit([self._writes_of(step)])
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
        last = {
            name: step.index for step in self._applied() for name in (step.agent, *step.aliases)
        }
        for channel, node in pregel.arrivals_at_joins(self._context.loop):
            if node in last:
                yield channel, last[node]

    def _applied(self) -> list[Step]:
        """The steps whose writes are in the state: not those of the interrupted superstep."""
        return [step for step in self._steps if step.index not in self._interrupted]

    def _writes_of(self, step: Step) -> Writes:
        keys = step.writes or ()
        is_unknown = step.writes is None and step.kind == "agent" and step.ending == "returned"
        if is_unknown and isinstance(step.output, dict):
            keys = tuple(key for key in step.output if key in self._context.channels)
        steps = {key: (step.index, *self._inner_writers(step, key)) for key in keys}
        return Writes(steps, step.appends, step.reads)

    def _inner_writers(self, step: Step, key: str) -> Iterator[int]:
        """The steps of a subgraph that wrote `key`, also before it was paused itself."""
        for attempt in (step.index, *self._attempts_before(step)):
            for child in self._children[attempt]:
                if key in (child.writes or ()):
                    yield child.index
                    yield from self._inner_writers(child, key)

    def _attempts_before(self, step: Step) -> Iterator[int]:
        """The paused or failed attempts that a step carries on from."""
        steps = self._context.recording.steps
        while len(step.after) == 1 and steps[step.after[0]].agent == step.agent:
            step = steps[step.after[0]]
            if step.ending == "returned":
                return
            yield step.index
