"""One call of a watched graph: a run of its own, or a part of the run that is under way."""

from abc import ABC, abstractmethod
from typing import Any

from langchain_core.runnables import ensure_config

from culpable import Verdict
from culpable._adapt import LiveRun, Recording, begin, current, look_up_paused
from culpable._adapt.values import Json
from culpable_adapters.langchain.root import Ending, data_in, may_resume
from culpable_adapters.langgraph.call_context import call_context
from culpable_adapters.langgraph.settings import WatchSettings


class GraphCall(ABC):
    """One call of a watched graph. Call a method of `graph` with `config`, then `end` or `aend`.

    Only the first ending counts.
    """

    graph: Any
    verdict: Verdict | None = None
    context: object = None
    """The `context=` that the graph is called with."""
    _recorded_context: Json = None
    _has_looked_up = False

    def __init__(self, settings: WatchSettings, input: Any, config: Any) -> None:
        self.config = config
        self._settings = settings
        self._input = input

    def _begin_run(self, thread: object, tags: Any, metadata: Any) -> LiveRun:
        settings = self._settings
        given = data_in(self._input)
        live = begin(
            settings.monitor,
            settings.name,
            given,
            thread=thread,
            tags=tags or (),
            metadata=metadata,
            pipeline=settings.reference,
        )
        live.has_looked_up = self._has_looked_up
        if not live.recording.off:
            self._record_context(live.recording)
        if self.config and (run_id := _callers_run_id(self.config)):
            live.recording.set(aliases=(live.recording.snapshot(str(run_id)),))
        return live

    def _record_context(self, recording: Recording) -> None:
        try:
            self._recorded_context = call_context(recording, self.graph, self.config, self.context)
            recording.set(context=self._recorded_context)
        except Exception as error:
            recording.add_fault("the graph's context", error)

    def _may_resume(self) -> bool:
        metadata = self.config.get("metadata") if self.config else None
        # LangGraph's server tries a run again with the same input, and goes on from its checkpoint.
        return may_resume(self._input) or bool(metadata and metadata.get("run_attempt", 1) != 1)

    async def aprepare(self) -> None:
        """Reads the store ahead of a resume, which happens where nothing can be awaited."""
        if self._may_resume() and current() is None:
            monitor, name = self._settings.monitor, self._settings.name
            if (thread := thread_of(self.graph, ensure_config(self.config))) is not None:
                self._has_looked_up = await look_up_paused(monitor, name, thread)

    @abstractmethod
    def is_waiting(self) -> bool:
        """Whether the graph is interrupted, and nothing more will run before it is resumed."""

    @abstractmethod
    def _ending(self, error: BaseException | None) -> Ending | None:
        """How the run ended. `None` if the call is a part of another run, or has ended before."""

    def end(self, error: BaseException | None = None) -> None:
        if ending := self._ending(error):
            self.verdict = ending.verdict()

    async def aend(self, error: BaseException | None = None) -> None:
        if ending := self._ending(error):
            self.verdict = await ending.averdict()


def thread_of(graph: Any, config: Any) -> object:
    bound = (graph.config or {}).get("configurable") or {}
    return config["configurable"].get("thread_id", bound.get("thread_id"))


def _callers_run_id(config: Any) -> object:
    """LangGraph's server leaves it out of the config's top level when it tries a run again."""
    places = (config, config.get("metadata"), config.get("configurable"))
    return next((each["run_id"] for each in places if each and each.get("run_id")), None)
