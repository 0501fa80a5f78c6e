"""A call of a watched graph that is recorded from LangGraph's run loop."""

import functools
from collections.abc import Callable
from typing import Any

from langgraph.errors import GraphBubbleUp

from culpable import Run
from culpable._adapt import Json, LiveRun, Position, Recording, current, guarded, start_of
from culpable_adapters._guards import add_fault_or_stop
from culpable_adapters.langchain.root import Ending, leaves_paused, may_resume, resume
from culpable_adapters.langchain.unreported import guarding_handler
from culpable_adapters.langgraph.call import GraphCall
from culpable_adapters.langgraph.internals import hooks, pregel, unsupported
from culpable_adapters.langgraph.settings import WatchSettings
from culpable_adapters.langgraph.tracking.context import GRAPH_PART
from culpable_adapters.langgraph.tracking.tasks import Task
from culpable_adapters.langgraph.tracking.tracker import GraphTracker, join


class TrackedCall(GraphCall):
    """A call whose tasks, reads and writes are all seen."""

    def __init__(self, watched: Any, settings: WatchSettings, input: Any, config: Any) -> None:
        self._replayed: tuple[Recording, int] | None = None
        """In a replay of a graph with a checkpointer: the recording, and its steps so far."""
        here = current()
        if here and here.recording.replay:
            from culpable_adapters.langgraph.replay import is_played, isolated

            if watched.checkpointer and not is_played(here.recording):
                self._replayed = here.recording, len(here.recording.steps)
            watched = isolated(watched, here.recording)
        graph = hooks.with_config_hook(watched, settings.kind, self._begin)
        super().__init__(graph, settings, input, config)
        self._tracker: _RunTracker | None = None

    def _may_resume(self) -> bool:
        return super()._may_resume() or hooks.is_resuming(self.config)

    def _begin(self, config: Any) -> None:
        """Begin the run or join the one under way, and hook the loop that LangGraph will build."""
        here, node_specs = current(), self._settings.node_specs
        host: Task | None = hooks.host_in(config)
        on_loop: Callable[[pregel.Loop], Any]
        if host is not None:
            recording = (here or host).recording
            node_specs = node_specs.within(host.context.node_specs)
            on_loop = functools.partial(join, node_specs, host=host)
        elif here is not None:
            outer = guarding_handler(here)
            if outer:
                node_specs = node_specs.guarded_by(outer)
            recording, on_loop = here.recording, functools.partial(join, node_specs)
            if recording.replay:
                from culpable_adapters.langgraph import replay

                if replay.is_the_run(here, self._settings.name):
                    replay.note_what_the_caller_left_out(recording, config, self.context)
                    on_loop = functools.partial(
                        _OutermostTracker, settings=self._settings, here=here
                    )
        else:
            live = self._begin_run(config, config.get("tags"), config.get("metadata"))
            recording, on_loop = live.recording, functools.partial(self._on_loop, live)
        try:
            hooks.hook_loop_of(config, on_loop)
        except Exception as error:
            add_fault_or_stop(recording, "the graph", error, node_specs.has_requires)

    def _on_loop(self, live: LiveRun, loop: Any) -> None:
        try:
            self._tracker = _RunTracker(
                loop, self._settings, live, self._input, self._recorded_context
            )
        except Exception as error:
            has_requires = self._settings.node_specs.has_requires
            add_fault_or_stop(live.recording, "the graph", error, has_requires)

    def is_waiting(self) -> bool:
        return self._tracker is not None and self._tracker.is_waiting()

    def finish(self, error: BaseException | None) -> Ending | None:
        if self._replayed:
            from culpable_adapters.langgraph.replay import note_lost_turns

            note_lost_turns(*self._replayed)
        return super().finish(error)

    def _ending(self, live: LiveRun, error: BaseException | None) -> Ending:
        tracker, self._tracker = self._tracker, None
        if tracker is None:
            if error is None:
                live.recording.add_gap(unsupported("the graph ran unseen"))
            return Ending(live, None, error, is_paused=False)
        if error is not None and not tracker.has_started and may_resume(self._input):
            paused = live.resume(self._settings.specs, required=False)
            if paused:  # LangGraph has refused to resume it.
                return Ending(live, paused.output, error, is_paused=True)
        tracker.on_exit(error or GeneratorExit())  # If the reader is still here, so is the loop.
        if live.recording.has_faults:  # An edge may be missing, so nobody is cleared as unheard.
            live.recording.set(output_keys=None)
        is_paused = tracker.is_paused and leaves_paused(error)
        if isinstance(error, GraphBubbleUp) and tracker.context.is_nested:
            error = None  # It is for a parent graph that is not watched.
        return Ending(live, tracker.output, error, is_paused)


class _OutermostTracker(GraphTracker):
    """The tracker of a graph whose output is the run's result, as in a replay."""

    def __init__(self, loop: pregel.Loop, settings: WatchSettings, here: Position) -> None:
        self._settings = settings
        self.output: Any = None
        super().__init__(loop, here, settings.node_specs, None)

    @guarded(GRAPH_PART)
    def on_start(self, resumed: bool) -> None:
        self.recording.set(output_keys=self._settings.output, agents=self._settings.survey().agents)
        super().on_start(resumed)

    def _conclude(self, error: BaseException | None) -> None:
        self.output = self._output(self._settings.output or ())
        if self.context.has_keys:
            self.recording.set(output_from=tuple(sorted(self._writers_of_output(error))))
        super()._conclude(error)

    def _writers_of_output(self, error: BaseException | None) -> set[int]:
        keys, ledger = self._settings.output, self.context.ledger
        if not keys:
            keys = self.context.graph.output_channels
            return self._last_writers({step for key in keys for step in ledger.latest.get(key, ())})
        ledger.notice_changes(self.recording.snapshot({key: self.output.get(key) for key in keys}))
        writers = {step for key in keys for step in ledger.latest.get(key, ())}
        if error is None and not all(key in ledger.latest for key in keys):
            self._dataflow.note_missing_key(self.context.last)
            return writers or set(self.context.last)
        return writers

    def _last_writers(self, writers: set[int]) -> set[int]:
        """The last of `writers`, who answer for the result where that is the whole state."""
        steps, last, seen = self.recording.steps, set(), set()
        waiting = list(self.context.last)
        while waiting:
            index = waiting.pop()
            if index in writers:
                last.add(index)
            elif index not in seen:
                seen.add(index)
                waiting += steps[index].after
        return last | {index for index in writers if steps[index].parent in last}


class _RunTracker(_OutermostTracker):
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
        """Add to `Run.context` what a person said or changed in the pause, for a rerun.

        It gains `answers`, what each resume said to an `interrupt()`, and `edited` if a person has
        changed the state. It stays `None` if the first part of the run had none on record.
        """
        if not isinstance(paused.context, dict):
            self.recording.set(context=None)
            return
        context = {**paused.context, **(self._call_context or {})}
        answer = self.recording.snapshot(getattr(self._input, "resume", None))
        if answer is not None:
            context["answers"] = [*paused.context.get("answers", ()), answer]
        if self._was_edited(paused, edits):
            context["edited"] = True
        self.recording.set(context=context)

    def _was_edited(self, paused: Run, edits: dict[str, Any]) -> bool:
        if getattr(self._input, "update", None) or pregel.was_updated(self.context.loop):
            return True
        # `edits` also has what came with the input, since no step wrote that either.
        at_first = paused.steps[0].input if paused.steps else paused.input
        if not isinstance(at_first, dict):
            return False
        return any(at_first.get(key) != value for key, value in edits.items())
