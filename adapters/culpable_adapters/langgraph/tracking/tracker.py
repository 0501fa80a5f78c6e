"""One call of one graph, superstep by superstep."""

import threading
import weakref
from collections.abc import Iterable
from typing import Any

from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.types import Send

from culpable._adapt import Position, current, is_failure, position
from culpable_adapters.langgraph import internals
from culpable_adapters.langgraph.nodes import NodeSpecs
from culpable_adapters.langgraph.tracking.dataflow import DataFlow
from culpable_adapters.langgraph.tracking.ledger import Entry
from culpable_adapters.langgraph.tracking.resume import EarlierSteps
from culpable_adapters.langgraph.tracking.shims import fit_shims
from culpable_adapters.langgraph.tracking.silent_failures import SilentFailures
from culpable_adapters.langgraph.tracking.tasks import CallTask, Task, guarded

_BACKLOG = 32
_nesting = threading.Lock()


class GraphTracker:
    """Follows a loop. Its tasks run in any thread, but are settled here, between supersteps."""

    def __init__(
        self, loop: internals.Loop, here: Position, node_specs: NodeSpecs, host: Task | None
    ) -> None:
        """`host` is the task of another graph that this one runs in."""
        self.loop = loop
        self.here = here
        self.recording = here.recording
        self.parent = here.parent
        self.node_specs = node_specs
        self.graph = internals.graph_of(loop)
        self.channels = internals.state_channels(self.graph)
        self.has_keys = bool(self.channels)
        self.has_store = loop.store is not None
        self.dataflow = DataFlow(self.recording, self.channels, self.has_store)
        self.failures = SilentFailures(weakref.proxy(self))
        self.is_paused = self.has_paused_task = self._is_over = False
        self.last: tuple[int, ...] = () if here.previous is None else (here.previous,)
        """The steps of the latest superstep."""
        self.is_hosted = host is not None
        self._tasks: dict[str, Task] = {}
        self._backlog: list[list[Task]] = []
        """Supersteps yet to be traced. That takes half as long when many are done at once."""
        self._past: EarlierSteps | None = None
        self._triggers: dict[str, tuple[int, ...]] = {}
        self._sends: dict[tuple[str, int], list[int]] = {}
        if host is not None and (attempt := host.attempts[-1] if host.attempts else host.attempt):
            with _nesting:
                attempt.inner += (self,)
        internals.follow(loop, self)

    def nest(self, host: Task, loop: internals.Loop) -> None:
        join(self.node_specs, loop, host)

    def position_in(self, task: Task) -> Position:
        """A thread of the user's own has no position, even if it was given the config."""
        here = current()
        if here is not None:
            return here
        return task.attempt.step.position_inside() if task.attempt else self.here

    @guarded
    def begin(self, resumed: bool) -> None:
        if resumed:
            self._past = EarlierSteps(self)

    @guarded
    def prepare(self, tasks: Iterable[internals.RawTask]) -> None:
        past, self._past = self._past, None
        for raw in tasks:
            task = self._tasks[raw.id] = Task(self, raw, self.node_specs.node(self.graph, raw.name))
            self._place(task)
            if past:
                past.place(task)
            if not raw.writes:
                fit_shims(task)
        if past:
            self.pick_up(past.fill_ledger(), past.is_empty)
            for channel, source in past.waiting():
                self._triggers[channel] = (*self._triggers.get(channel, ()), source)
        if self._sends:
            self._sends.clear()

    def pick_up(self, edits: dict[str, Any], is_out_of_reach: bool) -> None:
        """The graph has been resumed."""
        if is_out_of_reach and not self.is_hosted and not self.recording.replay:
            self.recording.add_gap(
                "a graph was resumed whose earlier steps are no part of this run"
            )

    def _place(self, task: Task) -> None:
        """Says which steps started a task."""
        raw = task.raw
        if self._sends and (senders := self._sends.get((raw.name, id(raw.input)))):
            task.sender = senders.pop()
            task.after = (task.sender,)
            return
        found: tuple[int, ...] = ()
        for channel in raw.triggers:
            # A join may still be waiting while another edge starts the node.
            if len(raw.triggers) == 1 or self.loop.channels[channel].is_available():
                found += self._triggers.pop(channel, ())
        task.after = tuple(sorted(set(found))) if len(found) > 1 else found or self.last

    @guarded
    def push(self, caller: internals.RawTask, raw: internals.RawTask) -> None:
        calling = self._tasks.get(caller.id)
        here = calling.attempt.step.position_inside() if calling and calling.attempt else self.here
        task = self._tasks[raw.id] = CallTask(self, raw, self.node_specs.node_of_call(raw), here)
        if not raw.writes:
            fit_shims(task)
        elif raw.cache_key and internals.error_of(raw) is None:
            _record_cached(task, internals.result_of(raw))

    @guarded
    def rescue(self, failed: internals.RawTask, raw: internals.RawTask) -> None:
        tried = self._tasks[failed.id]
        last = tried.attempts[-1].step.index if tried.attempts else None
        task = self._tasks[raw.id] = Task(self, raw, self.node_specs.node(self.graph, raw.name))
        task.after, task.sender = tried.after if last is None else (last,), tried.sender
        if not raw.writes:
            fit_shims(task)

    @guarded
    def settle(self) -> None:
        if not self._tasks:
            return
        tasks, self._tasks = list(self._tasks.values()), {}
        last: list[int] = []
        for task in tasks:
            if task.raw.cache_key and task.attempt is None and task.earlier is None:
                self._recall(task)
            if type(task) is Task:
                self._pass_control(task, last)
        if last:
            self.last = tuple(last)
        self._backlog.append(tasks)
        # To name the producer of a bad value, a contract needs to know who wrote what so far.
        if self.node_specs.has_accepts or len(self._backlog) > _BACKLOG:
            self._catch_up()

    def _catch_up(self) -> None:
        backlog, self._backlog = self._backlog, []
        dataflow, failures = self.dataflow, self.failures
        for tasks in backlog:
            self._release()
            failures.settled = tasks
            entries: list[Entry] = []
            for task in tasks:
                error = internals.error_of(task.raw)
                if task.earlier is not None:
                    entries += task.earlier_entries
                elif task.attempts:
                    if self.has_keys:
                        is_done = error is None and bool(task.raw.writes)
                        written = dataflow.trace(task, is_done)
                        entries += written if is_done else ()
                    failures.look_over(task)
                if error is not None:
                    failures.explain(error, [task], task)
            dataflow.ledger.commit(entries)

    def _recall(self, task: Task) -> None:
        """The cache answered for a node and its routers. It is still that node's work."""
        if type(task) is not Task or not task.raw.writes or internals.error_of(task.raw):
            return
        update, goto = {}, []
        for channel, value in task.raw.writes:
            if isinstance(value, Send) or channel.startswith(internals.BRANCH_TO):
                goto.append(getattr(value, "node", channel.removeprefix(internals.BRANCH_TO)))
            elif channel in self.channels or channel in (internals.ROOT, "__end__"):
                update[channel] = value
        _record_cached(task, update if self.has_keys else next(iter(update.values()), None))
        assert task.node.definition is not None
        if task.attempt and (task.node.routers or task.node.definition.routes):
            task.attempt.step.set(goto=tuple(dict.fromkeys(goto)) or ("__end__",))

    def _pass_control(self, task: Task, last: list[int]) -> None:
        """Notes which steps start the next tasks, and adds the task's final step to `last`."""
        own = final = task.earlier if task.attempt is None else task.attempt.step.index
        sources = task.after if own is None else (own,)
        deciders: dict[str, tuple[int, ...]] = {}
        for attempt in task.attempts if task.node.routers else ():
            if (
                final := attempt.step.index
            ) is not None and attempt.definition is not task.node.definition:
                deciders.update(dict.fromkeys(attempt.step.record.goto, (final,)))
        triggers, triggering = self._triggers, internals.triggering_channels(self.loop)
        for channel, value in task.raw.writes:
            if channel in triggering:
                steps = deciders and deciders.get(channel.removeprefix(internals.BRANCH_TO))
                triggers[channel] = triggers.get(channel, ()) + (steps or sources)
            elif channel == internals.SENDS and isinstance(value, Send):
                senders = deciders.get(value.node, sources)
                self._sends.setdefault((value.node, id(value.arg)), []).extend(senders[:1])
        if final is not None:
            last.append(final)

    def _release(self) -> None:
        """A task and its shims refer to each other, which would keep the state alive."""
        for task in self.failures.settled:
            task.raw = None
        self.failures.settled = ()

    def is_waiting(self) -> bool:
        """Whether the graph is interrupted, and nothing more will run before it is resumed."""
        if self._is_over or not self.has_paused_task:
            return self.is_paused
        return internals.has_reported(self.loop).issuperset(self._tasks.copy()) and not any(
            internals.error_of(task.raw) for task in self._tasks.copy().values()
        )

    @guarded
    def end(self, error: BaseException | None) -> None:
        """The loop is over, or its reader has left. Only the first of those counts."""
        if self._is_over:
            return
        is_interrupt = isinstance(error, GraphBubbleUp) and not isinstance(error, ParentCommand)
        is_left = self.has_paused_task and error is not None and not is_failure(error)
        self.is_paused = is_interrupt or is_left or internals.is_draining(self.loop)
        self._is_over = True
        self.settle()
        self._catch_up()
        self.failures.conclude(error)
        self._release()
        self.conclude(error)

    def conclude(self, error: BaseException | None) -> None:
        """What the caller does next comes after this graph."""
        if self.last and current() is self.here:
            if self.here.lane is not None:
                self.here.lane.last = self.last[-1]
            position.set(self.here._replace(previous=self.last[-1]))
        if not self.is_hosted and self.here.previous is not None:
            for reader, keys in self.dataflow.inherited:
                self.recording.link(self.here.previous, reader, keys, observed=False)
        if not self.is_hosted and self.parent is not None and self.parent.index is not None:
            self.dataflow.hand_to(self.parent.index)


def join(node_specs: NodeSpecs, loop: internals.Loop, host: Task | None = None) -> None:
    """Follow a graph as a part of the run that is under way."""
    here = host.scope.position_in(host) if host else current()
    if here is not None and not here.recording.off:
        try:
            GraphTracker(loop, here, node_specs, host)
        except Exception as error:
            here.recording.add_fault("a graph", error)


def _record_cached(task: Task, output: Any) -> None:
    definition = task.node.definition
    if definition and (attempt := task.open(definition, task.raw.input)):
        task.admit(attempt, task.raw.input)
        attempt.lent = attempt.state
        task.leave()
        attempt.close(output)
