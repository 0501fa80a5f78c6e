"""One call of one graph, superstep by superstep."""

import threading
import weakref
from collections.abc import Iterable
from typing import Any

from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.types import Send

from culpable._adapt import Position, current, is_failure, position
from culpable_adapters.langgraph import insides
from culpable_adapters.langgraph.cast import Cast
from culpable_adapters.langgraph.flow import Flow
from culpable_adapters.langgraph.ledger import Entry
from culpable_adapters.langgraph.losses import Losses
from culpable_adapters.langgraph.past import Past
from culpable_adapters.langgraph.shims import fit_shims
from culpable_adapters.langgraph.task import CallTask, Task, guarded

_BACKLOG = 32
_nesting = threading.Lock()


class Scope:
    """Follows a loop. Its tasks run in any thread, but are settled here, between supersteps."""

    def __init__(self, loop: insides.Loop, here: Position, cast: Cast, host: Task | None) -> None:
        """`host` is the task of another graph that this one runs in."""
        self.loop = loop
        self.here = here
        self.recording = here.recording
        self.parent = here.parent
        self.cast = cast
        self.graph = insides.graph_of(loop)
        self.channels = insides.state_channels(self.graph)
        self.has_keys = bool(self.channels)
        self.has_store = loop.store is not None
        self.flow = Flow(self.recording, self.channels, self.has_store)
        self.losses = Losses(weakref.proxy(self))
        self.is_paused = self.has_paused_task = self._is_over = False
        self.last: tuple[int, ...] = () if here.previous is None else (here.previous,)
        """The steps of the latest superstep."""
        self.is_hosted = host is not None
        self._tasks: dict[str, Task] = {}
        self._backlog: list[list[Task]] = []
        """Supersteps yet to be traced. That takes half as long when many are done at once."""
        self._past: Past | None = None
        self._triggers: dict[str, tuple[int, ...]] = {}
        self._sends: dict[tuple[str, int], list[int]] = {}
        if host is not None and (turn := host.turns[-1] if host.turns else host.turn):
            with _nesting:
                turn.inner += (self,)
        insides.follow(loop, self)

    def nest(self, host: Task, loop: insides.Loop) -> None:
        join(self.cast, loop, host)

    def position_in(self, task: Task) -> Position:
        """A thread of the user's own has no position, even if it was given the config."""
        here = current()
        if here is not None:
            return here
        return task.turn.step.position_inside() if task.turn else self.here

    @guarded
    def begin(self, resumed: bool) -> None:
        if resumed:
            self._past = Past(self)

    @guarded
    def prepare(self, tasks: Iterable[insides.RawTask]) -> None:
        past, self._past = self._past, None
        for raw in tasks:
            task = self._tasks[raw.id] = Task(self, raw, self.cast.post(self.graph, raw.name))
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
    def push(self, caller: insides.RawTask, raw: insides.RawTask) -> None:
        calling = self._tasks.get(caller.id)
        here = calling.turn.step.position_inside() if calling and calling.turn else self.here
        task = self._tasks[raw.id] = CallTask(self, raw, self.cast.post_of_call(raw), here)
        if not raw.writes:
            fit_shims(task)
        elif raw.cache_key and insides.error_of(raw) is None:
            _record_cached(task, insides.result_of(raw))

    @guarded
    def rescue(self, failed: insides.RawTask, raw: insides.RawTask) -> None:
        tried = self._tasks[failed.id]
        last = tried.turns[-1].step.index if tried.turns else None
        task = self._tasks[raw.id] = Task(self, raw, self.cast.post(self.graph, raw.name))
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
            if task.raw.cache_key and task.turn is None and task.earlier is None:
                self._recall(task)
            if type(task) is Task:
                self._pass_control(task, last)
        if last:
            self.last = tuple(last)
        self._backlog.append(tasks)
        # To name the producer of a bad value, a contract needs to know who wrote what so far.
        if self.cast.has_accepts or len(self._backlog) > _BACKLOG:
            self._catch_up()

    def _catch_up(self) -> None:
        backlog, self._backlog = self._backlog, []
        flow, losses = self.flow, self.losses
        for tasks in backlog:
            self._release()
            losses.settled = tasks
            entries: list[Entry] = []
            for task in tasks:
                error = insides.error_of(task.raw)
                if task.earlier is not None:
                    entries += task.earlier_entries
                elif task.turns:
                    if self.has_keys:
                        is_done = error is None and bool(task.raw.writes)
                        written = flow.trace(task, is_done)
                        entries += written if is_done else ()
                    losses.look_over(task)
                if error is not None:
                    losses.explain(error, [task], task)
            flow.ledger.commit(entries)

    def _recall(self, task: Task) -> None:
        """The cache answered for a node and its routers. It is still that node's work."""
        if type(task) is not Task or not task.raw.writes or insides.error_of(task.raw):
            return
        update, goto = {}, []
        for channel, value in task.raw.writes:
            if isinstance(value, Send) or channel.startswith(insides.BRANCH_TO):
                goto.append(getattr(value, "node", channel.removeprefix(insides.BRANCH_TO)))
            elif channel in self.channels or channel in (insides.ROOT, "__end__"):
                update[channel] = value
        _record_cached(task, update if self.has_keys else next(iter(update.values()), None))
        assert task.post.actor is not None
        if task.turn and (task.post.routers or task.post.actor.routes):
            task.turn.step.set(goto=tuple(dict.fromkeys(goto)) or ("__end__",))

    def _pass_control(self, task: Task, last: list[int]) -> None:
        """Notes which steps start the next tasks, and adds the task's final step to `last`."""
        own = final = task.earlier if task.turn is None else task.turn.step.index
        sources = task.after if own is None else (own,)
        deciders: dict[str, tuple[int, ...]] = {}
        for turn in task.turns if task.post.routers else ():
            if (final := turn.step.index) is not None and turn.actor is not task.post.actor:
                deciders.update(dict.fromkeys(turn.step.record.goto, (final,)))
        triggers, triggering = self._triggers, insides.triggering_channels(self.loop)
        for channel, value in task.raw.writes:
            if channel in triggering:
                steps = deciders and deciders.get(channel.removeprefix(insides.BRANCH_TO))
                triggers[channel] = triggers.get(channel, ()) + (steps or sources)
            elif channel == insides.SENDS and isinstance(value, Send):
                senders = deciders.get(value.node, sources)
                self._sends.setdefault((value.node, id(value.arg)), []).extend(senders[:1])
        if final is not None:
            last.append(final)

    def _release(self) -> None:
        """A task and its shims refer to each other, which would keep the state alive."""
        for task in self.losses.settled:
            task.raw = None
        self.losses.settled = ()

    def is_waiting(self) -> bool:
        """Whether the graph is interrupted, and nothing more will run before it is resumed."""
        if self._is_over or not self.has_paused_task:
            return self.is_paused
        return insides.has_reported(self.loop).issuperset(self._tasks.copy()) and not any(
            insides.error_of(task.raw) for task in self._tasks.copy().values()
        )

    @guarded
    def end(self, error: BaseException | None) -> None:
        """The loop is over, or its reader has left. Only the first of those counts."""
        if self._is_over:
            return
        is_interrupt = isinstance(error, GraphBubbleUp) and not isinstance(error, ParentCommand)
        is_left = self.has_paused_task and error is not None and not is_failure(error)
        self.is_paused = is_interrupt or is_left or insides.is_draining(self.loop)
        self._is_over = True
        self.settle()
        self._catch_up()
        self.losses.conclude(error)
        self._release()
        self.conclude(error)

    def conclude(self, error: BaseException | None) -> None:
        """What the caller does next comes after this graph."""
        if self.last and current() is self.here:
            if self.here.lane is not None:
                self.here.lane.last = self.last[-1]
            position.set(self.here._replace(previous=self.last[-1]))
        if not self.is_hosted and self.here.previous is not None:
            for reader, keys in self.flow.inherited:
                self.recording.link(self.here.previous, reader, keys, observed=False)
        if not self.is_hosted and self.parent is not None and self.parent.index is not None:
            self.flow.hand_to(self.parent.index)


def join(cast: Cast, loop: insides.Loop, host: Task | None = None) -> None:
    """Follow a graph as a part of the run that is under way."""
    here = host.scope.position_in(host) if host else current()
    if here is not None and not here.recording.off:
        try:
            Scope(loop, here, cast, host)
        except Exception as error:
            here.recording.add_fault("a graph", error)


def _record_cached(task: Task, output: Any) -> None:
    actor = task.post.actor
    if actor and (turn := task.open(actor, task.raw.input)):
        task.admit(turn, task.raw.input)
        turn.lent = turn.state
        task.leave()
        turn.close(output)
