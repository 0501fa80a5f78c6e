"""Calls of a watched graph that use nothing private of LangGraph's."""

from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import ensure_config

from culpable._adapt import LiveRun, current, position, start_of
from culpable_adapters.langchain.caller import RECORDER
from culpable_adapters.langchain.root import Ending, Root, may_resume
from culpable_adapters.langgraph.call import GraphCall, thread_of
from culpable_adapters.langgraph.fallback.handler import GraphHandler
from culpable_adapters.langgraph.settings import WatchSettings


class UnrecordedCall(GraphCall):
    """A call while the monitor is switched off."""

    def __init__(
        self, graph: Any, settings: WatchSettings, input: Any, config: Any, streams: bool
    ) -> None:
        super().__init__(settings, input, config)
        self.graph = graph
        self._live: LiveRun | None = None
        if current() is None:
            given = ensure_config(config)
            self._live = self._begin_run(thread_of(graph, given), given.get("tags"), None)
            if not streams:  # It would stay set for the reader.
                position.set(start_of(self._live.recording))  # Lapses when the run ends.

    def _may_resume(self) -> bool:
        return False

    def is_waiting(self) -> bool:
        return False

    def _ending(self, error: BaseException | None) -> Ending | None:
        live, self._live = self._live, None
        return Ending(live, None, error, False) if live else None


class CallbackCall(GraphCall):
    """A call that is recorded from callbacks. They do not show who read or wrote each key."""

    def __init__(self, graph: Any, settings: WatchSettings, input: Any, config: Any) -> None:
        """`graph` is this call's own copy."""
        super().__init__(settings, input, config)
        self.graph = graph
        self._root: Root | None = None
        obstacle = str(settings.survey().obstacle)
        handler = GraphHandler(graph, settings.node_specs, obstacle, self._begin)
        vars(graph)[RECORDER] = handler
        # Some releases merge these sources of callbacks, and others take the first that has any.
        given, own = config or {}, graph.config or {}
        if own.get("callbacks") and not given.get("callbacks"):
            graph.config = {**own, "callbacks": _with(handler, own["callbacks"])}
        else:
            callbacks = given.get("callbacks") or ensure_config().get("callbacks")
            self.config = {**given, "callbacks": _with(handler, callbacks)}

    def _begin(self, tags: Any) -> Root:
        config = ensure_config(self.config)
        metadata = {**(self.graph.config or {}).get("metadata", {}), **config["metadata"]}
        self._root = root = Root(self._begin_run(thread_of(self.graph, config), tags, metadata))
        if may_resume(self._input):
            root.resume(self._input, self._settings.specs)
            root.live.recording.set(output_keys=None)  # The earlier part may have been tracked.
        return root

    def is_waiting(self) -> bool:
        return self._root is not None and self._root.is_waiting()

    def _ending(self, error: BaseException | None) -> Ending | None:
        root, self._root, self.graph = self._root, None, None
        return root.ending(error) if root else None


def _with(handler: GraphHandler, callbacks: Any) -> Any:
    """A copy of a config's callbacks, with `handler` among them."""
    if not isinstance(callbacks, BaseCallbackManager):
        return [handler, *(callbacks or ())]
    manager = callbacks.copy()
    manager.handlers = [handler, *callbacks.handlers]
    manager.inheritable_handlers = [handler, *callbacks.inheritable_handlers]
    return manager
