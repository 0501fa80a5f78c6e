"""One call of a watched graph: a run of its own, or a part of the run that is under way."""

import dataclasses
import enum
from collections.abc import Mapping
from typing import Any

import pydantic
from langchain_core.runnables import ensure_config

from culpable import Verdict
from culpable._adapt import (
    Json,
    LiveRun,
    Recording,
    begin,
    current,
    look_up_paused,
    position,
    start_of,
)
from culpable_adapters.langchain.root import Ending, data_in, may_resume
from culpable_adapters.langgraph.settings import WatchSettings

# These say where one call stood, and would tie a rerun to it.
_OF_ONE_CALL = frozenset(
    {"thread_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map", "run_id", "culpable_verdict"}
)


class GraphCall:
    """One call of a watched graph. Call a method of `graph` with `config`, then `end` or `aend`.

    Only the first ending counts. This class records no steps, and so serves a monitor that is off.
    """

    verdict: Verdict | None = None
    context: object = None
    """The `context=` that the graph is called with."""
    _live: LiveRun | None = None
    """Its run, unless it is a part of another or has ended."""
    _recorded_context: Json = None
    _has_looked_up = False

    def __init__(self, graph: Any, settings: WatchSettings, input: Any, config: Any) -> None:
        self.graph = graph
        self.config = config
        self._bound = graph.config or {}
        """The graph's own config."""
        self._settings = settings
        self._input = input

    def begin_unrecorded(self, is_stream: bool) -> None:
        """Begin the run of a monitor that is off, unless the call is within a run."""
        if current() is None:
            config = ensure_config(self.config)
            live = self._begin_run(config, config.get("tags"), None)
            if not is_stream:  # It would stay set for the reader.
                position.set(start_of(live.recording))  # Lapses when the run ends.

    def _begin_run(self, config: Any, tags: Any, metadata: Any) -> LiveRun:
        """Begin its run. `config` has all that the call inherits."""
        settings = self._settings
        self._live = live = begin(
            settings.monitor,
            settings.name,
            data_in(self._input),
            thread=self._thread_in(config),
            tags=tags or (),
            metadata=metadata,
            pipeline=settings.reference,
        )
        live.has_looked_up = self._has_looked_up
        if not live.recording.off:
            self._record_context(live.recording)
        run_id = self.config and _callers_run_id(self.config)
        if run_id:
            live.recording.set(aliases=(live.recording.snapshot(str(run_id)),))
        return live

    def _thread_in(self, config: Any) -> object:
        bound = self._bound.get("configurable") or {}
        return config["configurable"].get("thread_id", bound.get("thread_id"))

    def _record_context(self, recording: Recording) -> None:
        """Set `Run.context`, so that the call can be made again.

        It has each of these keys that there is something for: `context`, the `configurable` of the
        call, and `bound`, the `configurable` of the graph itself.
        """
        try:
            given = {}
            if self.context is not None:
                given["context"] = _data_in(self.context)
            for key, config in (("configurable", self.config), ("bound", self._bound)):
                configurable = users_configurable(config)
                if configurable:
                    given[key] = _data_in(configurable)
            self._recorded_context = recording.snapshot(given) if given else {}
            recording.set(context=self._recorded_context)
        except Exception as error:
            recording.add_fault("the graph's context", error)

    def _may_resume(self) -> bool:
        metadata = (self.config or {}).get("metadata") or {}
        # LangGraph's server tries a run again with the same input, and goes on from its checkpoint.
        return may_resume(self._input) or metadata.get("run_attempt", 1) != 1

    async def aprepare(self) -> None:
        """Read the store ahead of a resume, which happens where nothing can be awaited."""
        if self._live is None and self._may_resume() and current() is None:
            thread = self._thread_in(ensure_config(self.config))
            if thread is not None:
                monitor, name = self._settings.monitor, self._settings.name
                self._has_looked_up = await look_up_paused(monitor, name, thread)

    def is_waiting(self) -> bool:
        """Whether the graph is interrupted, and nothing more will run before it is resumed."""
        return False

    def _ending(self, live: LiveRun, error: BaseException | None) -> Ending:
        return Ending(live, None, error, is_paused=False)

    def finish(self, error: BaseException | None) -> Ending | None:
        """Return how its run ended. `None` if it is a part of another run, or has ended before."""
        live, self._live, self.graph = self._live, None, None
        return self._ending(live, error) if live else None

    def end(self, error: BaseException | None = None) -> None:
        ending = self.finish(error)
        if ending:
            self.verdict = ending.verdict()

    async def aend(self, error: BaseException | None = None) -> None:
        ending = self.finish(error)
        if ending:
            self.verdict = await ending.averdict()


def _callers_run_id(config: Any) -> object:
    """The call's `run_id`. LangGraph's server moves it down when it tries a run again."""
    for place in (config, config.get("metadata"), config.get("configurable")):
        if place and place.get("run_id"):
            return place["run_id"]
    return None


def users_configurable(config: Any) -> dict[str, Any]:
    """The keys of a config's `configurable` that are the application's own."""
    configurable = config and config.get("configurable")
    if not configurable:
        return {}
    return {
        key: value
        for key, value in configurable.items()
        if key not in _OF_ONE_CALL and not str(key).startswith("__")
    }


def _data_in(context: object) -> object:
    """A context's fields, with a placeholder for each live object, such as a client."""
    fields: Mapping[Any, object]
    if isinstance(context, dict):
        fields = context
    elif isinstance(context, pydantic.BaseModel):
        fields = vars(context)
    elif dataclasses.is_dataclass(context):
        fields = {
            each.name: getattr(context, each.name, None) for each in dataclasses.fields(context)
        }
    else:
        return _data_or_placeholder(context)
    return {name: _data_or_placeholder(value) for name, value in fields.items()}


def _data_or_placeholder(value: object) -> object:
    is_data = isinstance(value, dict | list | tuple | str | enum.Enum | pydantic.BaseModel)
    has_attributes = type(value).__dictoffset__ != 0
    if is_data or dataclasses.is_dataclass(value) or not has_attributes:
        return value
    return object()  # Its snapshot is a placeholder.
