"""A call of a watched graph that is recorded from LangGraph's run loop."""

import functools
from typing import Any

from langgraph.errors import GraphBubbleUp

from culpable._adapt import LiveRun, Position, Recording, current
from culpable_adapters.langchain.root import Ending, leaves_paused, may_resume
from culpable_adapters.langgraph.call import GraphCall
from culpable_adapters.langgraph.internals import compat, hooks
from culpable_adapters.langgraph.settings import WatchSettings
from culpable_adapters.langgraph.tracking.tasks import Task
from culpable_adapters.langgraph.tracking.tracker import ReplayTracker, RunTracker, join


class TrackedCall(GraphCall):
    """A call whose tasks, reads and writes are all seen."""

    def __init__(self, watched: Any, settings: WatchSettings, input: Any, config: Any) -> None:
        super().__init__(settings, input, config)
        self._replayed: tuple[Recording, int] | None = None
        """In a replay of a graph with a checkpointer: the recording, and its steps so far."""
        if (here := current()) and here.recording.replay:
            from culpable_adapters.langgraph.replay import is_played, isolated

            if watched.checkpointer and not is_played(here.recording):
                self._replayed = here.recording, len(here.recording.steps)
            watched = isolated(watched, here.recording)
        self.graph = hooks.with_config_hook(watched, settings.kind, self._begin)
        self._live: LiveRun | None = None
        self._tracker: RunTracker | None = None

    def _may_resume(self) -> bool:
        return super()._may_resume() or hooks.is_resuming(self.config)

    def _begin(self, config: Any) -> None:
        here, node_specs = current(), self._settings.node_specs
        host: Task | None = hooks.host_in(config)
        if host is not None:
            node_specs = node_specs.within(host.context.node_specs)
        if here and here.recording.replay and not host and self._is_the_run(here):
            recording, on_loop = here.recording, functools.partial(self._on_replayed_loop, here)
            self._compare_with_the_record(here, config)
        elif outer := here or host:
            recording, on_loop = outer.recording, functools.partial(join, node_specs, host=host)
        else:
            thread = hooks.thread_in(config)
            live = self._live = self._begin_run(thread, config.get("tags"), config.get("metadata"))
            recording, on_loop = live.recording, functools.partial(self._on_loop, live)
        try:
            hooks.hook_loop_of(config, on_loop)
        except Exception as error:
            recording.add_fault("the graph", error)

    def _is_the_run(self, here: Position) -> bool:
        from culpable_adapters.langgraph.replay import is_the_run

        return is_the_run(here, self._settings.name)

    def _compare_with_the_record(self, here: Position, config: Any) -> None:
        from culpable_adapters.langgraph.replay import note_what_the_caller_left_out

        note_what_the_caller_left_out(here.recording, config, self.context)

    def _on_replayed_loop(self, here: Position, loop: Any) -> None:
        ReplayTracker(loop, self._settings, here)

    def _on_loop(self, live: LiveRun, loop: Any) -> None:
        try:
            self._tracker = RunTracker(
                loop, self._settings, live, self._input, self._recorded_context
            )
        except Exception as error:
            live.recording.add_fault("the graph", error)

    def is_waiting(self) -> bool:
        return self._tracker is not None and self._tracker.is_waiting()

    def _ending(self, error: BaseException | None) -> Ending | None:
        live, tracker = self._live, self._tracker
        self._live = self._tracker = self.graph = None
        if self._replayed:
            from culpable_adapters.langgraph.replay import note_lost_turns

            note_lost_turns(*self._replayed)
        if live is None:
            return None
        if tracker is None:
            if error is None:
                live.recording.add_gap(compat.unsupported("the graph ran unseen"))
            return Ending(live, None, error, False)
        was_refused = error is not None and not tracker.has_started and may_resume(self._input)
        if was_refused and (run := live.resume(self._settings.specs, required=False)):
            return Ending(live, run.output, error, True)
        tracker.on_exit(error or GeneratorExit())  # If the reader is still here, so is the loop.
        if live.recording.has_faults:  # An edge may be missing, so nobody is cleared as unheard.
            live.recording.set(output_keys=None)
        is_passed_out = isinstance(error, GraphBubbleUp) and tracker.context.is_nested
        is_paused = tracker.is_paused and leaves_paused(error)
        return Ending(live, tracker.output, None if is_passed_out else error, is_paused)
