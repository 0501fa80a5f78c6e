"""Records one call of one graph, superstep by superstep."""

import functools
from collections.abc import Iterable
from typing import Any

from langgraph.constants import END
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.types import Send

from culpable import Run
from culpable._adapt import (
    LiveRun,
    OpenStep,
    Position,
    current,
    guarded,
    is_failure,
    new_lock,
    position,
    start_of,
)
from culpable._adapt.guards import RuleViolation
from culpable._adapt.values import Json, is_refused_resume
from culpable_adapters._steering import Unsteerable, substitute
from culpable_adapters.langchain.root import data_in, may_resume, resume
from culpable_adapters.langgraph.call_context import resumed_context
from culpable_adapters.langgraph.internals import hooks, pregel
from culpable_adapters.langgraph.nodes import NodeSpecs, own_name_of
from culpable_adapters.langgraph.settings import WatchSettings
from culpable_adapters.langgraph.tracking.context import GRAPH_PART, GraphContext
from culpable_adapters.langgraph.tracking.dataflow import DataFlow
from culpable_adapters.langgraph.tracking.handler import StepHandler
from culpable_adapters.langgraph.tracking.ledger import Entry
from culpable_adapters.langgraph.tracking.resume import EarlierSteps
from culpable_adapters.langgraph.tracking.shims import install_shims
from culpable_adapters.langgraph.tracking.silent_failures import SilentFailures
from culpable_adapters.langgraph.tracking.tasks import CallTask, Task

_ABSENT: Any = object()
_BACKLOG = 32
_nesting = new_lock()


class GraphTracker:
    """The listener of one run loop. Tasks run in any thread, and are settled between supersteps."""

    def __init__(
        self, loop: pregel.Loop, here: Position, node_specs: NodeSpecs, host: Task | None
    ) -> None:
        """`host` is the task of another graph that this one runs in."""
        self._join = functools.partial(join, node_specs)
        if node_specs.handler is None:
            node_specs.handler = StepHandler(node_specs.given, self._join)
        self.context = context = GraphContext(loop, here, node_specs, host is not None)
        self.recording = here.recording
        self.is_paused = self._is_over = False
        self._dataflow = DataFlow(context)
        self._failures = SilentFailures(context)
        self._tasks: dict[str, Task] = {}
        self._backlog: list[list[Task]] = []
        """Supersteps yet to be traced. That takes half as long when many are done at once."""
        self._earlier: EarlierSteps | None = None
        self._triggers: dict[str, tuple[int, ...]] = {}
        self._sends: dict[tuple[str, int], list[int]] = {}
        if host is not None and (attempt := host.attempts[-1] if host.attempts else host.attempt):
            with _nesting:
                attempt.inner += (context,)
        hooks.listen_to(loop, self)

    @guarded(GRAPH_PART)
    def on_start(self, resumed: bool) -> None:
        if resumed:
            self._earlier = EarlierSteps(self.context)

    def on_fault(self, error: Exception) -> None:
        if any(spec.requires for spec in self.context.node_specs.given.values()):
            reason = f"a fault in culpable would leave requires= unchecked: {type(error).__name__}"
            raise RuleViolation(None, None, reason) from error
        self.recording.add_fault(GRAPH_PART, error)

    def on_superstep(self, tasks: Iterable[pregel.RawTask]) -> None:
        context, earlier, self._earlier = self.context, self._earlier, None
        for raw in tasks:
            node = context.node_specs.node(context.graph, raw.name)
            task = self._tasks[raw.id] = Task(context, raw, node)
            self._set_predecessors(task)
            if earlier:
                earlier.set_predecessors(task)
            if not raw.writes:
                install_shims(task, self._failures, self._join)
        if earlier:
            self._resumed(earlier.fill_ledger(), earlier.is_empty)
            for channel, source in earlier.arrivals_at_joins():
                self._triggers[channel] = (*self._triggers.get(channel, ()), source)
        if self._sends:
            self._sends.clear()

    def _resumed(self, edits: dict[str, Any], has_no_steps: bool) -> None:
        """Acts on what a resumed graph's earlier steps showed."""
        if has_no_steps and not self.context.is_hosted and not self.recording.replay:
            self.recording.add_gap(
                "a graph was resumed whose earlier steps are no part of this run"
            )

    def _set_predecessors(self, task: Task) -> None:
        """Sets the steps that started a task."""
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

    def on_task_call(self, caller: pregel.RawTask, raw: pregel.RawTask) -> None:
        calling = self._tasks.get(caller.id)
        here = calling.position_inside() if calling else self.context.here
        node = self.context.node_specs.node_of_call(raw)
        task = self._tasks[raw.id] = CallTask(self.context, raw, node, here)
        if not raw.writes:
            install_shims(task, self._failures, self._join)
        elif raw.cache_key and pregel.error_of(raw) is None:
            _record_cached(task, pregel.result_of(raw))

    def on_error_handler(self, failed: pregel.RawTask, raw: pregel.RawTask) -> None:
        tried = self._tasks[failed.id]
        last = tried.attempts[-1].step.index if tried.attempts else None
        node = self.context.node_specs.node(self.context.graph, raw.name)
        task = self._tasks[raw.id] = Task(self.context, raw, node)
        task.after, task.sender = tried.after if last is None else (last,), tried.sender
        if not raw.writes:
            install_shims(task, self._failures, self._join)

    @guarded(GRAPH_PART)
    def on_superstep_end(self) -> None:
        if not self._tasks:
            return
        tasks, self._tasks = list(self._tasks.values()), {}
        last: list[int] = []
        for task in tasks:
            if task.raw.cache_key and task.attempt is None and task.earlier is None:
                self._record_cache_hit(task)
            if type(task) is Task:
                self._note_triggers(task, last)
        if last:
            self.context.last = tuple(last)
        self._backlog.append(tasks)
        # To name the producer of a bad value, a contract needs to know who wrote what so far.
        has_accepts = self.context.node_specs.has_accepts or self.recording.overlay
        if has_accepts or len(self._backlog) > _BACKLOG:
            self._trace_backlog()

    def _trace_backlog(self) -> None:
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
                        if is_done:
                            entries += written
                    failures.check_task(task)
                elif type(task) is Task and task.is_shimmed and error is None and task.raw.writes:
                    self._note_unseen(task)
                # A guard has said itself who answers for its violation.
                if error is not None and not isinstance(error, RuleViolation):
                    failures.explain(error, [task], task)
            self.context.ledger.commit(entries)

    def _note_unseen(self, task: Task) -> None:
        """Adds a gap if a node wrote to the state without passing through its shim."""
        if task.node.definition and any(
            each[0] in self.context.channels for each in task.raw.writes
        ):
            self.on_fault(RuntimeError(f"{task.raw.name} ran unseen"))

    def _record_cache_hit(self, task: Task) -> None:
        """Records a node whose writes came from the cache. They are still that node's work."""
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

    def _note_triggers(self, task: Task, last: list[int]) -> None:
        """Notes which steps start the next tasks, and adds the task's final step to `last`."""
        own = final = task.earlier if task.attempt is None else task.attempt.step.index
        sources = task.after if own is None else (own,)
        deciders: dict[str, tuple[int, ...]] = {}
        if task.node.routers:
            for attempt in task.attempts:
                final = attempt.step.index
                if final is not None and attempt.definition is not task.node.definition:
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
        """Breaks the cycle between each settled task and its shims, which keeps the state alive."""
        for task in self._failures.settled:
            task.raw = None
        self._failures.settled = ()

    @guarded(GRAPH_PART)
    def is_waiting(self) -> bool:
        """Whether the graph is interrupted, and nothing more will run before it is resumed."""
        if self._is_over or not self.context.has_paused_task:
            return self.is_paused
        return pregel.finished_task_ids(self.context.loop).issuperset(
            self._tasks.copy()
        ) and not any(pregel.error_of(task.raw) for task in self._tasks.copy().values())

    @guarded(GRAPH_PART)
    def on_exit(self, error: BaseException | None) -> None:
        """Ends the record when the loop is over or its reader has left, whichever is first."""
        if self._is_over:
            return
        is_interrupt = isinstance(error, GraphBubbleUp) and not isinstance(error, ParentCommand)
        is_interrupt = is_interrupt or is_refused_resume(error)
        is_left = self.context.has_paused_task and error is not None and not is_failure(error)
        self.is_paused = is_interrupt or is_left or pregel.is_draining(self.context.loop)
        self._is_over = True
        self.on_superstep_end()
        self._trace_backlog()
        self._failures.conclude(error, self.is_paused)
        self._release()
        self._conclude(error)

    def _output(self, also: tuple[str, ...] = ()) -> Any:
        """What the graph would return now, with the keys `also`."""
        loop, keys = self.context.loop, self.context.graph.output_channels
        if isinstance(keys, str):
            return pregel.value_in(loop, keys)
        values = ((key, pregel.value_in(loop, key, _ABSENT)) for key in (*keys, *also))
        return {key: value for key, value in values if value is not _ABSENT}

    def _conclude(self, error: BaseException | None) -> None:
        """Links the graph to its caller, whose next steps come after it."""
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


class SubagentTracker(GraphTracker):
    """The tracker of a named graph that a tool runs. No node stands for it, so it is a step."""

    def __init__(
        self, loop: pregel.Loop, here: Position, node_specs: NodeSpecs, host: Task | None, name: str
    ) -> None:
        input = pregel.input_of(loop)
        spec, given = node_specs.spec_of_subagent(name), data_in(input)
        self._caller = here
        self._step = step = OpenStep(
            here.recording, spec, given, here.parent, here.enter(), wildcard=node_specs.wildcard
        )
        if substitute(step, given):
            raise Unsteerable(f"a replay cannot answer for the subagent {name}, only for its tool")
        if not may_resume(input):
            step.check_input(given)
        super().__init__(loop, step.position_inside(), node_specs, host)

    def _conclude(self, error: BaseException | None) -> None:
        super()._conclude(error)
        if self.is_paused:
            self._step.stop("paused")
        elif error is None:
            self._step.close(self._output())
        else:
            self._step.fail(error)
        after = self._step.position_after(self._caller)
        if current() is self._caller:
            position.set(after)


class _OutermostTracker(GraphTracker):
    """The tracker of a graph whose output is the run's result."""

    def __init__(self, loop: pregel.Loop, settings: WatchSettings, here: Position) -> None:
        self._settings = settings
        self.output: Any = None
        super().__init__(loop, here, settings.node_specs, None)

    @guarded(GRAPH_PART)
    def on_start(self, resumed: bool) -> None:
        self.recording.set(output_keys=self._settings.output, agents=self._settings.survey().agents)
        super().on_start(resumed)

    def _conclude(self, error: BaseException | None) -> None:
        """Sets the run's output, and the steps that it came from."""
        wanted, ledger = self._settings.output, self.context.ledger
        keys = self.context.graph.output_channels
        self.output = self._output(wanted or ())
        if not self.context.has_keys:
            return
        if wanted:
            ledger.notice_changes(self.recording.snapshot({k: self.output.get(k) for k in wanted}))
            writers = {step for key in wanted for step in ledger.latest.get(key, ())}
        else:
            writers = {step for key in keys for step in ledger.latest.get(key, ())}
            writers = self._last_writers(writers)
        if error is None and not all(key in ledger.latest for key in wanted or ()):
            self._dataflow.note_missing_key(self.context.last)
            writers = writers or set(self.context.last)
        self.recording.set(output_from=tuple(sorted(writers)))

    def _last_writers(self, writers: set[int]) -> set[int]:
        """The last of `writers`, who answer for the result where that is the whole state."""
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


class RunTracker(_OutermostTracker):
    """The tracker of the outermost graph, whose call is the run."""

    def __init__(
        self, loop: pregel.Loop, settings: WatchSettings, live: LiveRun, input: Any, context: Json
    ) -> None:
        """`context` is what this call has put in `Run.context`."""
        self._live, self._input, self._call_context = live, input, context
        self._paused: Run | None = None
        self.has_started = False
        super().__init__(loop, settings, start_of(live.recording))

    @guarded(GRAPH_PART)
    def on_start(self, resumed: bool) -> None:
        self.has_started = True
        if resumed:
            self._paused = resume(self._live, self._input, self._settings.specs)
        super().on_start(resumed)

    def _resumed(self, edits: dict[str, Any], has_no_steps: bool) -> None:
        if not has_no_steps:
            self.recording.add_edits(edits)
        if self._paused:
            self._record_resume(self._paused, edits)

    def _record_resume(self, paused: Run, edits: dict[str, Any]) -> None:
        """Records what a person said or changed in the pause, for a rerun."""
        at_first = paused.steps[0].input if paused.steps else paused.input
        # `edits` also has what came with the input, since no step wrote that either.
        is_edited = isinstance(at_first, dict) and any(
            at_first.get(key) != value for key, value in edits.items()
        )
        if getattr(self._input, "update", None) or pregel.was_updated(self.context.loop):
            is_edited = True
        answer = self.recording.snapshot(getattr(self._input, "resume", None))
        context = resumed_context(paused.context, self._call_context, answer, is_edited)
        self.recording.set(context=context)


class ReplayTracker(_OutermostTracker):
    """The tracker of the outermost graph in a replay, whose caller may go on after it."""

    def _conclude(self, error: BaseException | None) -> None:
        super()._conclude(error)
        GraphTracker._conclude(self, error)


def join(node_specs: NodeSpecs, loop: pregel.Loop, host: Task | None = None) -> None:
    """Tracks a graph as a part of the run that is under way."""
    here = current()
    if here is None and host:  # A thread of the user's own has none, even if it has the config.
        here = host.position_inside()
    if here is not None and not here.recording.off:
        try:
            caller = here.parent.record if here.parent else None
            name = own_name_of(pregel.graph_of(loop)) if caller and caller.kind == "tool" else None
            if caller and name and name != caller.agent:
                SubagentTracker(loop, here, node_specs, host, name)
            else:
                GraphTracker(loop, here, node_specs, host)
        except Exception as error:
            here.recording.add_fault("a graph", error)


def _record_cached(task: Task, output: Any) -> None:
    definition = task.node.definition
    if definition and (attempt := task.open(definition, task.raw.input)):
        task.check_and_lend(attempt, task.raw.input)
        attempt.lent = attempt.state
        task.leave()
        attempt.close(output)
