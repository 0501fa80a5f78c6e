"""One call of a watched graph: a run of its own, or a part of the run that is under way."""

from typing import TYPE_CHECKING, Any

from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from culpable import Verdict
from culpable._adapt import LiveRun, Position, begin, current, error_text
from culpable_adapters.langgraph import insides
from culpable_adapters.langgraph.scope import Scope
from culpable_adapters.langgraph.task import Task, guarded

if TYPE_CHECKING:
    from culpable_adapters.langgraph.graph import Watch

_ABSENT: Any = object()


class GraphCall:
    """Call a method of `graph`, then `end` or `aend`. Only the first of those counts."""

    def __init__(self, watched: Any, watch: "Watch", input: Any) -> None:
        self.graph = insides.telling(watched, watch.kind, self._begin)
        self.verdict: Verdict | None = None
        self._watch = watch
        self._input = input
        self._live: LiveRun | None = None
        self._scope: _Outermost | None = None

    def _begin(self, config: Any) -> None:
        watch, here = self._watch, current()
        if here is not None and here.recording.off:
            return
        host: Task | None = None

        def meet(loop: insides.Loop) -> None:
            assert here is not None
            try:
                if self._live:
                    self._scope = _Outermost(loop, here, watch, self._live, self._input)
                else:
                    cast = watch.cast.within(host.scope.cast) if host else watch.cast
                    Scope(loop, here, cast, host)
            except Exception as error:
                here.recording.miss(f"the graph was not recorded: {error_text(error)}")

        host = insides.await_loop_of(config, meet)
        if host is not None and (here is None or here.recording is host.recording):
            here = host.scope.position_in(host)
            return
        host = None
        if here is None:
            thread = config["configurable"].get("thread_id")
            given = _data_in(self._input)
            tags = config.get("tags") or ()
            self._live = begin(watch.monitor, watch.name, given, thread=thread, tags=tags)
            here = self._live.recording.outset()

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
                live.recording.miss(insides.unsupported("the graph ran unseen"))
            return live, None, error, False
        scope.end(error)  # If its reader left, the loop may still be open.
        is_passed_on = isinstance(error, GraphBubbleUp) and scope.is_nested
        if is_passed_on or (scope.is_paused and not isinstance(error, Exception)):
            error = None
        paused = scope.is_paused and (error is None or isinstance(error, GraphBubbleUp))
        return live, scope.output, None if paused else error, paused


def _data_in(input: Any) -> Any:
    if isinstance(input, Command):
        return input.update if input.resume is None else {"resume": input.resume}
    return input


class _Outermost(Scope):
    """The graph whose call is the run."""

    def __init__(
        self, loop: insides.Loop, here: Position, watch: "Watch", live: LiveRun, input: Any
    ) -> None:
        self._watch, self._live, self._input = watch, live, input
        self.output: Any = None
        self.is_nested = bool(loop.is_nested)
        if not here.recording.off:
            super().__init__(loop, here, watch.cast, None)
        else:
            self.loop, self.recording, self.is_paused, self._tasks = None, here.recording, False, {}

    @guarded
    def begin(self, resumed: bool) -> None:
        recording, input = self.recording, self._input
        if resumed and not self._live.resume(self._watch.specs):
            # A `Command` may also begin a new turn, which has no earlier part to miss.
            if isinstance(input, Command) and input.resume is None and input.goto:
                recording.checks.clear()
        recording.note(output_keys=self._watch.output, agents=self._watch.agents)
        super().begin(resumed)

    def conclude(self) -> None:
        loop, wanted, ledger = self.loop, self._watch.output, self.flow.ledger
        keys = self.graph.output_channels
        if isinstance(keys, str):
            self.output = insides.value_in(loop, keys)
        else:
            values = (
                (key, insides.value_in(loop, key, _ABSENT)) for key in (*keys, *(wanted or ()))
            )
            self.output = {key: value for key, value in values if value is not _ABSENT}
        if not self.has_keys:
            return
        if wanted:
            ledger.notice_changes(
                self.recording.snapshots.take({k: self.output.get(k) for k in wanted})
            )
            writers = {step for key in wanted for step in ledger.latest.get(key, ())}
        else:
            writers = {step for key in keys for step in ledger.latest.get(key, ())}
            writers = self._last_of(writers)
        self.recording.note(output_from=tuple(sorted(writers)))
        if wanted and not writers and not self.is_paused:
            # Nobody can be cleared for not reaching a result that was never written.
            self.recording.note(output_keys=None)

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
