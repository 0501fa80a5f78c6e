"""One call of one graph, superstep by superstep."""

import functools
import threading
from collections.abc import Iterable
from typing import Any

from langgraph.constants import END
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.types import Command, Send

from culpable._adapt import LiveRun, Position, current, guarded, is_failure, position, start_of
from culpable_adapters.langgraph.internals import hooks, pregel
from culpable_adapters.langgraph.nodes import NodeSpecs
from culpable_adapters.langgraph.settings import WatchSettings
from culpable_adapters.langgraph.tracking.context import GRAPH_PART, GraphContext
from culpable_adapters.langgraph.tracking.dataflow import DataFlow
from culpable_adapters.langgraph.tracking.ledger import Entry
from culpable_adapters.langgraph.tracking.resume import EarlierSteps
from culpable_adapters.langgraph.tracking.shims import fit_shims
from culpable_adapters.langgraph.tracking.silent_failures import SilentFailures
from culpable_adapters.langgraph.tracking.tasks import CallTask, Task

_ABSENT: Any = object()
_BACKLOG = 32
_nesting = threading.Lock()


class GraphTracker:
    """Follows a loop. Its tasks run in any thread, but are settled here, between supersteps."""

    def __init__(
        self, loop: pregel.Loop, here: Position, node_specs: NodeSpecs, host: Task | None
    ) -> None:
        """`host` is the task of another graph that this one runs in."""
        self._join = functools.partial(join, node_specs)
        handlers = node_specs.calls, hooks.NestedGraphHook(self._join)
        self.context = context = GraphContext(loop, here, node_specs, handlers, host is not None)
        self.recording = here.recording
        self.is_paused = self._is_over = False
        self._dataflow = DataFlow(context)
        self._failures = SilentFailures(context)
        self._tasks: dict[str, Task] = {}
        self._backlog: list[list[Task]] = []
        """Supersteps yet to be traced. That takes half as long when many are done at once."""
        self._past: EarlierSteps | None = None
        self._triggers: dict[str, tuple[int, ...]] = {}
        self._sends: dict[tuple[str, int], list[int]] = {}
        if host is not None and (attempt := host.attempts[-1] if host.attempts else host.attempt):
            with _nesting:
                attempt.inner += (context,)
        hooks.follow(loop, self)

    @guarded(GRAPH_PART)
    def begin(self, resumed: bool) -> None:
        if resumed:
            self._past = EarlierSteps(self.context)

    @guarded(GRAPH_PART)
    def prepare(self, tasks: Iterable[pregel.RawTask]) -> None:
        context, past, self._past = self.context, self._past, None
        for raw in tasks:
            node = context.node_specs.node(context.graph, raw.name)
            task = self._tasks[raw.id] = Task(context, raw, node)
            self._place(task)
            if past:
                past.place(task)
            if not raw.writes:
                fit_shims(task, self._failures, self._join)
        if past:
            self.pick_up(past.fill_ledger(), past.is_empty)
            for channel, source in past.waiting():
                self._triggers[channel] = (*self._triggers.get(channel, ()), source)
        if self._sends:
            self._sends.clear()

    def pick_up(self, edits: dict[str, Any], is_out_of_reach: bool) -> None:
        """The graph has been resumed."""
        if is_out_of_reach and not self.context.is_hosted and not self.recording.replay:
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
            if len(raw.triggers) == 1 or pregel.has_value(self.context.loop, channel):
                found += self._triggers.pop(channel, ())
        task.after = tuple(sorted(set(found))) if len(found) > 1 else found or self.context.last

    @guarded(GRAPH_PART)
    def push(self, caller: pregel.RawTask, raw: pregel.RawTask) -> None:
        calling = self._tasks.get(caller.id)
        here = calling.position_inside() if calling else self.context.here
        node = self.context.node_specs.node_of_call(raw)
        task = self._tasks[raw.id] = CallTask(self.context, raw, node, here)
        if not raw.writes:
            fit_shims(task, self._failures, self._join)
        elif raw.cache_key and pregel.error_of(raw) is None:
            _record_cached(task, pregel.result_of(raw))

    @guarded(GRAPH_PART)
    def rescue(self, failed: pregel.RawTask, raw: pregel.RawTask) -> None:
        tried = self._tasks[failed.id]
        last = tried.attempts[-1].step.index if tried.attempts else None
        node = self.context.node_specs.node(self.context.graph, raw.name)
        task = self._tasks[raw.id] = Task(self.context, raw, node)
        task.after, task.sender = tried.after if last is None else (last,), tried.sender
        if not raw.writes:
            fit_shims(task, self._failures, self._join)

    @guarded(GRAPH_PART)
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
            self.context.last = tuple(last)
        self._backlog.append(tasks)
        # To name the producer of a bad value, a contract needs to know who wrote what so far.
        if self.context.node_specs.has_accepts or len(self._backlog) > _BACKLOG:
            self._catch_up()

    def _catch_up(self) -> None:
        backlog, self._backlog = self._backlog, []
        dataflow, failures = self._dataflow, self._failures
        for tasks in backlog:
            self._release()
            failures.settled = tasks
            entries: list[Entry] = []
            for task in tasks:
                error = pregel.error_of(task.raw)
                if task.earlier is not None:
                    entries += task.earlier_entries
                elif task.attempts:
                    if self.context.has_keys:
                        is_done = error is None and bool(task.raw.writes)
                        written = dataflow.trace(task, is_done)
                        entries += written if is_done else ()
                    failures.look_over(task)
                if error is not None:
                    failures.explain(error, [task], task)
            self.context.ledger.commit(entries)

    def _recall(self, task: Task) -> None:
        """The cache answered for a node and its routers. It is still that node's work."""
        if type(task) is not Task or not task.raw.writes or pregel.error_of(task.raw):
            return
        update, goto = {}, []
        for channel, value in task.raw.writes:
            if isinstance(value, Send) or channel.startswith(pregel.BRANCH_TO):
                goto.append(getattr(value, "node", channel.removeprefix(pregel.BRANCH_TO)))
            elif channel in self.context.channels or channel in (pregel.ROOT, END):
                update[channel] = value
        _record_cached(task, update if self.context.has_keys else next(iter(update.values()), None))
        assert task.node.definition is not None
        if task.attempt and (task.node.routers or task.node.definition.routes):
            task.attempt.step.set(goto=tuple(dict.fromkeys(goto)) or (END,))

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
        triggers, triggering = self._triggers, pregel.triggering_channels(self.context.loop)
        for channel, value in task.raw.writes:
            if channel in triggering:
                steps = deciders and deciders.get(channel.removeprefix(pregel.BRANCH_TO))
                triggers[channel] = triggers.get(channel, ()) + (steps or sources)
            elif channel == pregel.SENDS and isinstance(value, Send):
                senders = deciders.get(value.node, sources)
                self._sends.setdefault((value.node, id(value.arg)), []).extend(senders[:1])
        if final is not None:
            last.append(final)

    def _release(self) -> None:
        """A task and its shims refer to each other, which would keep the state alive."""
        for task in self._failures.settled:
            task.raw = None
        self._failures.settled = ()

    def is_waiting(self) -> bool:
        """Whether the graph is interrupted, and nothing more will run before it is resumed."""
        if self._is_over or not self.context.has_paused_task:
            return self.is_paused
        return pregel.has_reported(self.context.loop).issuperset(self._tasks.copy()) and not any(
            pregel.error_of(task.raw) for task in self._tasks.copy().values()
        )

    @guarded(GRAPH_PART)
    def end(self, error: BaseException | None) -> None:
        """The loop is over, or its reader has left. Only the first of those counts."""
        if self._is_over:
            return
        is_interrupt = isinstance(error, GraphBubbleUp) and not isinstance(error, ParentCommand)
        is_left = self.context.has_paused_task and error is not None and not is_failure(error)
        self.is_paused = is_interrupt or is_left or pregel.is_draining(self.context.loop)
        self._is_over = True
        self.settle()
        self._catch_up()
        self._failures.conclude(error, self.is_paused)
        self._release()
        self.conclude(error)

    def conclude(self, error: BaseException | None) -> None:
        """What the caller does next comes after this graph."""
        context = self.context
        here, last, parent = context.here, context.last, context.parent
        if last and current() is here:
            if here.lane is not None:
                here.lane.last = last[-1]
            position.set(here._replace(previous=last[-1]))
        if not context.is_hosted and here.previous is not None:
            for reader, keys in context.ledger.inherited:
                self.recording.link(here.previous, reader, keys, observed=False)
        if not context.is_hosted and parent is not None and parent.index is not None:
            context.ledger.hand_to(parent.index)


class RunTracker(GraphTracker):
    """The graph whose call is the run."""

    def __init__(
        self, loop: pregel.Loop, settings: WatchSettings, live: LiveRun, input: Any
    ) -> None:
        self._settings, self._live, self._input = settings, live, input
        self.output: Any = None
        super().__init__(loop, start_of(live.recording), settings.node_specs, None)

    @guarded(GRAPH_PART)
    def begin(self, resumed: bool) -> None:
        recording, input = self.recording, self._input
        # A command that only routes begins a new turn, unless a run is paused on the thread.
        only_routes = isinstance(input, Command) and input.resume is None and input.goto
        if resumed:
            self._live.resume(self._settings.specs, required=not only_routes)
        recording.set(output_keys=self._settings.output, agents=self._settings.agents)
        super().begin(resumed)

    def pick_up(self, edits: dict[str, Any], is_out_of_reach: bool) -> None:
        if not is_out_of_reach:
            self.recording.add_edits(edits)

    def conclude(self, error: BaseException | None) -> None:
        loop, wanted, ledger = self.context.loop, self._settings.output, self.context.ledger
        keys = self.context.graph.output_channels
        if isinstance(keys, str):
            self.output = pregel.value_in(loop, keys)
        else:
            values = (
                (key, pregel.value_in(loop, key, _ABSENT)) for key in (*keys, *(wanted or ()))
            )
            self.output = {key: value for key, value in values if value is not _ABSENT}
        if not self.context.has_keys:
            return
        if wanted:
            ledger.notice_changes(self.recording.snapshot({k: self.output.get(k) for k in wanted}))
            writers = {step for key in wanted for step in ledger.latest.get(key, ())}
        else:
            writers = {step for key in keys for step in ledger.latest.get(key, ())}
            writers = self._last_of(writers)
        if error is None and not all(key in ledger.latest for key in wanted or ()):
            self._dataflow.went_without(self.context.last)
            writers = writers or set(self.context.last)
        self.recording.set(output_from=tuple(sorted(writers)))

    def _last_of(self, writers: set[int]) -> set[int]:
        """Where the whole state is the result, it is the work of those who wrote to it last."""
        steps, found, seen = self.recording.steps, set(), set()
        waiting = list(self.context.last)
        while waiting:
            index = waiting.pop()
            if index in writers:
                found.add(index)
            elif index not in seen:
                seen.add(index)
                waiting += steps[index].after
        return found | {index for index in writers if steps[index].parent in found}


def join(node_specs: NodeSpecs, loop: pregel.Loop, host: Task | None = None) -> None:
    """Follow a graph as a part of the run that is under way."""
    here = current()
    if here is None and host:  # A thread of the user's own has none, even if it has the config.
        here = host.position_inside()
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
