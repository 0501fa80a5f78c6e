"""One call of a watched graph: a run of its own, or a part of the run that is under way."""

import functools
from typing import TYPE_CHECKING, Any

from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from culpable import Verdict
from culpable._adapt import LiveRun, begin, current, is_failure, position, start_of
from culpable_adapters.langgraph import internals
from culpable_adapters.langgraph.tracking.tasks import guarded
from culpable_adapters.langgraph.tracking.tracker import GraphTracker, join

if TYPE_CHECKING:
    from culpable_adapters.langgraph.watched import WatchSettings

_ABSENT: Any = object()


class GraphCall:
    """Call a method of `graph`, then `end` or `aend`. Only the first of those counts."""

    def __init__(
        self, watched: Any, settings: "WatchSettings", input: Any, streams: bool = False
    ) -> None:
        if (here := current()) and here.recording.replay:
            from culpable_adapters.langgraph.replay.target import isolated

            watched = isolated(watched, here.recording)
        self._streams = streams
        self.graph = internals.with_config_hook(watched, settings.kind, self._begin)
        self.verdict: Verdict | None = None
        self._settings = settings
        self._input = input
        self._live: LiveRun | None = None
        self._scope: RunTracker | None = None

    def _begin(self, config: Any) -> None:
        settings, host = self._settings, internals.host_in(config)
        if host is not None or current() is not None:
            node_specs = (
                settings.node_specs.within(host.scope.node_specs) if host else settings.node_specs
            )
            internals.await_loop_of(config, functools.partial(join, node_specs, host=host))
            return
        thread, tags = config["configurable"].get("thread_id"), config.get("tags") or ()
        live = begin(
            settings.monitor, settings.name, _data_in(self._input), thread=thread, tags=tags
        )
        self._live = live
        if not live.recording.off:
            internals.await_loop_of(config, functools.partial(self._meet, live))
        elif not self._streams:  # It would stay set for the reader.
            position.set(start_of(live.recording))  # Lapses when the run ends.

    def _meet(self, live: LiveRun, loop: internals.Loop) -> None:
        try:
            self._scope = RunTracker(loop, self._settings, live, self._input)
        except Exception as error:
            live.recording.add_fault("the graph", error)

    def is_waiting(self) -> bool:
        return self._scope is not None and self._scope.is_waiting()

    def end(self, error: BaseException | None = None) -> None:
        if ending := self._ending(error):
            self.verdict = ending[0].end(*ending[1:])

    async def aend(self, error: BaseException | None = None) -> None:
        if ending := self._ending(error):
            self.verdict = await ending[0].aend(*ending[1:])

    def _ending(
        self, error: BaseException | None
    ) -> tuple[LiveRun, Any, BaseException | None, bool] | None:
        live, scope = self._live, self._scope
        self._live = self._scope = self.graph = None
        if live is None:
            return None
        if scope is None:
            if error is None and not live.recording.off:
                live.recording.add_gap(internals.unsupported("the graph ran unseen"))
            return live, None, error, False
        scope.end(error or GeneratorExit())  # If the reader is still here, so is the loop.
        is_passed_out = isinstance(error, GraphBubbleUp) and scope.loop.is_nested
        is_quiet = error is None or isinstance(error, GraphBubbleUp) or not is_failure(error)
        paused = scope.is_paused and is_quiet
        return live, scope.output, None if paused or is_passed_out else error, paused


def _data_in(input: Any) -> Any:
    if isinstance(input, Command):
        return input.update if input.resume is None else {"resume": input.resume}
    return input


class RunTracker(GraphTracker):
    """The graph whose call is the run."""

    def __init__(
        self, loop: internals.Loop, settings: "WatchSettings", live: LiveRun, input: Any
    ) -> None:
        self._settings, self._live, self._input = settings, live, input
        self.output: Any = None
        super().__init__(loop, start_of(live.recording), settings.node_specs, None)

    @guarded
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
        loop, wanted, ledger = self.loop, self._settings.output, self.dataflow.ledger
        keys = self.graph.output_channels
        if isinstance(keys, str):
            self.output = internals.value_in(loop, keys)
        else:
            values = (
                (key, internals.value_in(loop, key, _ABSENT)) for key in (*keys, *(wanted or ()))
            )
            self.output = {key: value for key, value in values if value is not _ABSENT}
        if not self.has_keys:
            return
        if wanted:
            ledger.notice_changes(self.recording.snapshot({k: self.output.get(k) for k in wanted}))
            writers = {step for key in wanted for step in ledger.latest.get(key, ())}
        else:
            writers = {step for key in keys for step in ledger.latest.get(key, ())}
            writers = self._last_of(writers)
        if error is None and not all(key in ledger.latest for key in wanted or ()):
            self.dataflow.went_without(self.last)
            writers = writers or set(self.last)
        self.recording.set(output_from=tuple(sorted(writers)))

    def _last_of(self, writers: set[int]) -> set[int]:
        """Where the whole state is the result, it is the work of those who wrote to it last."""
        steps, found, seen = self.recording.steps, set(), set()
        waiting = list(self.last)
        while waiting:
            index = waiting.pop()
            if index in writers:
                found.add(index)
            elif index not in seen:
                seen.add(index)
                waiting += steps[index].after
        return found | {index for index in writers if steps[index].parent in found}
