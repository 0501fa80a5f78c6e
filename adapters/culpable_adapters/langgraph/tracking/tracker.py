"""Records one call of one graph, superstep by superstep."""

import functools
from collections.abc import Iterable
from typing import Any

from langgraph.constants import END
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.types import Send

from culpable._adapt import (
    OpenStep,
    Position,
    RuleViolation,
    current,
    guarded,
    is_failure,
    is_refused_resume,
    new_lock,
    position,
)
from culpable_adapters._guards import add_fault_or_stop
from culpable_adapters._steering import Unsteerable, substitute
from culpable_adapters.langchain.root import data_in, may_resume
from culpable_adapters.langgraph.internals import hooks, pregel
from culpable_adapters.langgraph.nodes import NodeSpecs, StepDefinition, own_name_of
from culpable_adapters.langgraph.tracking.context import GRAPH_PART, GraphContext, Writes
from culpable_adapters.langgraph.tracking.dataflow import DataFlow
from culpable_adapters.langgraph.tracking.errors import GraphError
from culpable_adapters.langgraph.tracking.handler import StepHandler
from culpable_adapters.langgraph.tracking.resume import EarlierSteps
from culpable_adapters.langgraph.tracking.shims import install_shims
from culpable_adapters.langgraph.tracking.silent_failures import (
    check_keys_and_routes,
    check_last_writes,
)
from culpable_adapters.langgraph.tracking.tasks import CallTask, Task
from culpable_adapters.langgraph.tracking.tool_calls import check_tool_calls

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
        self._tasks: dict[str, Task] = {}
        """The tasks of the present superstep, by id."""
        self._backlog: list[list[Task]] = []
        """Supersteps yet to be traced. That takes half as long when many are done at once."""
        self._traced: list[Task] = []
        """The superstep that was traced last."""
        self._earlier: EarlierSteps | None = None
        self._triggers: dict[str, tuple[int, ...]] = {}
        """The steps that wrote each channel which starts a node."""
        self._triggering = pregel.triggering_channels(loop)
        self._sends: dict[tuple[str, int], list[int]] = {}
        """The steps that made each `Send`, by its node and the id of its argument."""
        if host is not None:
            attempt = host.attempts[-1] if host.attempts else host.attempt
            if attempt:
                with _nesting:
                    attempt.inner += (context,)
        hooks.listen_to(loop, self)

    @guarded(GRAPH_PART)
    def on_start(self, resumed: bool) -> None:
        if resumed:
            self._earlier = EarlierSteps(self.context)

    def on_unshimmed(self, error: Exception) -> None:
        self.context.add_fault_or_stop(error)

    def on_superstep(self, tasks: Iterable[pregel.RawTask]) -> None:
        context, earlier, self._earlier = self.context, self._earlier, None
        for raw in tasks:
            node = context.node_specs.node(context.graph, raw.name)
            task = self._tasks[raw.id] = Task(context, raw, node)
            self._set_predecessors(task)
            if earlier:
                earlier.set_predecessors(task)
            if not raw.writes:
                install_shims(task, self._join)
        if earlier:
            self._resumed(earlier.fill_ledger(), earlier.is_empty)
            for channel, source in earlier.arrivals_at_joins():
                self._triggers[channel] = (*self._triggers.get(channel, ()), source)
        if self._sends:
            self._sends.clear()

    def _resumed(self, edits: dict[str, Any], has_no_steps: bool) -> None:
        """Act on what a resumed graph's earlier steps showed."""
        if has_no_steps and not self.context.is_hosted and not self.recording.replay:
            self.recording.add_gap(
                "a graph was resumed whose earlier steps are no part of this run"
            )

    def _set_predecessors(self, task: Task) -> None:
        """Set the steps that started a task."""
        raw = task.raw
        senders = self._sends and self._sends.get((raw.name, id(raw.input)))
        if senders:
            task.sender = senders.pop()
            task.after = (task.sender,)
            return
        after: tuple[int, ...] = ()
        for channel in raw.triggers:
            # A join may still be waiting while another edge starts the node.
            if len(raw.triggers) == 1 or pregel.has_value(self.context.loop, channel):
                after += self._triggers.pop(channel, ())
        if len(after) > 1:
            after = tuple(sorted(set(after)))
        task.after = after or self.context.last

    def on_task_call(self, caller: pregel.RawTask, raw: pregel.RawTask) -> None:
        calling = self._tasks.get(caller.id)
        here = calling.position_inside() if calling else self.context.here
        node = self.context.node_specs.node_of_call(raw)
        task = self._tasks[raw.id] = CallTask(self.context, raw, node, here)
        if not raw.writes:
            install_shims(task, self._join)
        elif node.definition and raw.cache_key and pregel.error_of(raw) is None:
            _record_cached(task, node.definition, pregel.result_of(raw))

    def on_error_handler(self, failed: pregel.RawTask, raw: pregel.RawTask) -> None:
        tried = self._tasks[failed.id]
        node = self.context.node_specs.node(self.context.graph, raw.name)
        task = self._tasks[raw.id] = Task(self.context, raw, node)
        task.after, task.sender = tried.after, tried.sender
        if tried.attempts and tried.attempts[-1].step.index is not None:
            task.after = (tried.attempts[-1].step.index,)
        if not raw.writes:
            install_shims(task, self._join)

    @guarded(GRAPH_PART)
    def on_superstep_end(self) -> None:
        if not self._tasks:
            return
        tasks, self._tasks = list(self._tasks.values()), {}
        last: list[int] = []
        for task in tasks:
            if task.is_call:
                continue
            if task.raw.cache_key and task.attempt is None and task.earlier is None:
                _record_cached_node(task)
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
        for tasks in backlog:
            self._release()
            self._traced = tasks
            superstep = []
            for task in tasks:
                superstep.append(self._trace(task))
            self.context.ledger.commit(superstep)

    def _trace(self, task: Task) -> Writes:
        """Add the edges and the checks of a task that has ended, and return what it wrote."""
        error, writes = pregel.error_of(task.raw), task.earlier_writes
        is_done = error is None and bool(task.raw.writes)
        if task.attempts:
            if self.context.has_keys:
                writes = self._dataflow.trace(task, is_done)
            check_keys_and_routes(task)
        elif is_done and _has_escaped_its_shim(task):
            self.on_unshimmed(RuntimeError(f"{task.raw.name} ran unseen"))
        # A guard has said itself who answers for its violation.
        if error is not None and not isinstance(error, RuleViolation):
            GraphError(error, self.context, self._traced, task).explain()
        return writes

    def _note_triggers(self, task: Task, last: list[int]) -> None:
        """Note which steps start the next tasks, and add the task's final step to `last`."""
        final = task.attempt.step.index if task.attempt else task.earlier
        sources = task.after if final is None else (final,)
        routed_by: dict[str, tuple[int, ...]] = {}
        if task.node.routers:
            for attempt in task.attempts:
                final = attempt.step.index
                if final is not None and attempt.definition.is_router:
                    routed_by.update(dict.fromkeys(attempt.step.record.goto, (final,)))
        for channel, value in task.raw.writes:
            if channel in self._triggering:
                steps = routed_by and routed_by.get(channel.removeprefix(pregel.BRANCH_TO))
                self._triggers[channel] = self._triggers.get(channel, ()) + (steps or sources)
            elif channel == pregel.SENDS and isinstance(value, Send):
                senders = routed_by.get(value.node, sources)
                self._sends.setdefault((value.node, id(value.arg)), []).extend(senders[:1])
        if final is not None:
            last.append(final)

    def _release(self) -> None:
        """Break the cycle between each traced task and its shims, which keeps the state alive."""
        for task in self._traced:
            task.raw = None
        self._traced = []

    @guarded(GRAPH_PART)
    def is_waiting(self) -> bool:
        """Whether the graph is interrupted, and nothing more will run before it is resumed."""
        if self._is_over or not self.context.has_paused_task:
            return self.is_paused
        finished, tasks = pregel.finished_task_ids(self.context.loop), self._tasks.copy()
        if not finished.issuperset(tasks):
            return False
        return not any(pregel.error_of(task.raw) for task in tasks.values())

    @guarded(GRAPH_PART)
    def on_exit(self, error: BaseException | None) -> None:
        """End the record when the loop is over or its reader has left, whichever is first."""
        if self._is_over:
            return
        is_interrupt = isinstance(error, GraphBubbleUp) and not isinstance(error, ParentCommand)
        is_interrupt = is_interrupt or is_refused_resume(error)
        is_left = self.context.has_paused_task and error is not None and not is_failure(error)
        self.is_paused = is_interrupt or is_left or pregel.is_draining(self.context.loop)
        self._is_over = True
        self.on_superstep_end()
        self._trace_backlog()
        self._check_ending(error)
        self._release()
        self._conclude(error)

    def _check_ending(self, error: BaseException | None) -> None:
        """Report what shows only once the graph has ended."""
        if error is not None:
            GraphError(error, self.context, self._traced).explain()
        if self.is_paused:
            return
        if isinstance(error, Exception | None):
            check_tool_calls(self.context, error)
        if error is None:
            for task in self._traced:
                if task.attempt:
                    check_last_writes(self.context, task.attempt.step.record)

    def _output(self, also: tuple[str, ...] = ()) -> Any:
        """What the graph would return now, with the keys `also`."""
        loop, keys = self.context.loop, self.context.graph.output_channels
        if isinstance(keys, str):
            return pregel.value_in(loop, keys)
        values = ((key, pregel.value_in(loop, key, _ABSENT)) for key in (*keys, *also))
        return {key: value for key, value in values if value is not _ABSENT}

    def _conclude(self, error: BaseException | None) -> None:
        """Link the graph to its caller, whose next steps come after it."""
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


class _SubagentTracker(GraphTracker):
    """The tracker of a named graph that a tool runs. No node stands for it, so it is a step."""

    def __init__(
        self, loop: pregel.Loop, here: Position, node_specs: NodeSpecs, host: Task | None, name: str
    ) -> None:
        input = pregel.input_of(loop)
        spec, given = node_specs.spec(name), data_in(input)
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


def join(node_specs: NodeSpecs, loop: pregel.Loop, host: Task | None = None) -> None:
    """Track a graph as a part of the run that is under way."""
    here = current()
    if here is None and host:  # A thread of the user's own has none, even if it has the config.
        here = host.position_inside()
    if here is None or here.recording.off:
        return
    try:
        caller, name = here.parent, None
        if caller and caller.record.kind == "tool":
            name = own_name_of(pregel.graph_of(loop))
        if caller and name and name != caller.record.agent:
            _SubagentTracker(loop, here, node_specs, host, name)
        else:
            GraphTracker(loop, here, node_specs, host)
    except Exception as error:
        add_fault_or_stop(here.recording, "a graph", error, node_specs.has_requires)


def _has_escaped_its_shim(task: Task) -> bool:
    """Whether a task that made no step has all the same written to the state as a node."""
    if task.is_call or not (task.is_shimmed and task.node.definition):
        return False
    return any(channel in task.context.channels for channel, _ in task.raw.writes)


def _record_cached_node(task: Task) -> None:
    """Record a node whose writes came from the cache. They are still that node's work."""
    context, definition = task.context, task.node.definition
    if definition is None or not task.raw.writes or pregel.error_of(task.raw):
        return
    update, goto = {}, []
    for channel, value in task.raw.writes:
        if isinstance(value, Send):
            goto.append(value.node)
        elif channel.startswith(pregel.BRANCH_TO):
            goto.append(channel.removeprefix(pregel.BRANCH_TO))
        elif channel in context.channels or channel in (pregel.ROOT, END):
            update[channel] = value
    output = update if context.has_keys else next(iter(update.values()), None)
    step = _record_cached(task, definition, output)
    if task.node.routers or definition.routes:
        step.set(goto=tuple(dict.fromkeys(goto)) or (END,))


def _record_cached(task: Task, definition: StepDefinition, output: Any) -> OpenStep:
    attempt = task.open(definition, task.raw.input)
    task.check_and_lend(attempt)
    attempt.read_whole()
    attempt.close(output)
    return attempt.step
