"""The callback handlers that a graph's nodes and routers run with."""

from collections.abc import Callable, Mapping
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackManager

from culpable._adapt import Recording, current
from culpable._adapt.specs import Spec
from culpable_adapters._guards import add_fault_or_stop
from culpable_adapters.langchain.calls import CALL, Calls
from culpable_adapters.langchain.replies import note_unparsed
from culpable_adapters.langgraph.internals import hooks, pregel


class StepHandler(Calls):
    """Records the model and tool calls within a step, and notices its parsers and nested graphs.

    It is one handler and not three, since LangChain pays for each handler at every model call.

    Args:
        specs: The `agents=` of the watched graph.
        on_loop: Called with the run loop of a graph that a step calls with its own `thread_id`.
    """

    ignore_chain = False

    def __init__(self, specs: Mapping[str, Spec], on_loop: Callable[[pregel.Loop], None]) -> None:
        super().__init__(specs)
        self._on_loop = on_loop
        self._parsing: dict[UUID, tuple[Recording, Any]] = {}

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **event: Any) -> None:
        here = current()
        try:
            if here and "Parser" in (event.get("name") or ""):
                self._parsing[run_id] = here.recording, inputs
            hooks.hook_graph_that_calls_back(self._on_loop)
        except Exception as error:
            add_fault_or_stop(here.recording if here else None, CALL, error, self._has_requires)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **event: Any) -> None:
        if outputs is None:
            self._note_unparsed(run_id, event, None)
        self._parsing.pop(run_id, None)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **event: Any) -> None:
        if isinstance(error, ValueError):
            self._note_unparsed(run_id, event, error)
        self._parsing.pop(run_id, None)

    def _note_unparsed(self, run_id: UUID, event: dict[str, Any], error: Exception | None) -> None:
        if run_id in self._parsing:
            recording, reply = self._parsing.pop(run_id)
            note_unparsed(recording, event.get("inputs", reply), error)


def attach(handler: Any, config: Any) -> None:
    """Put a `StepHandler` before the application's handlers, in place of an outer graph's."""
    # The manager is one runnable's own, so only the calls made within that pay.
    manager = config.get("callbacks")
    if not isinstance(manager, BaseCallbackManager):
        return
    if manager.handlers or manager.inheritable_handlers:
        _keep_handlers(manager, lambda other: type(other) is not StepHandler)
    manager.handlers = [handler, *manager.handlers]
    manager.inheritable_handlers = [handler, *manager.inheritable_handlers]


def hold_back_streams(config: Any) -> None:
    """Keep what happens within a node from the graph's readers, apart from its custom events.

    They get the node's messages when it returns. `config` must be the node's own.
    """
    manager = config.get("callbacks")
    if isinstance(manager, BaseCallbackManager):
        # LangChain knows a handler that feeds a stream by this method.
        _keep_handlers(manager, lambda handler: not hasattr(handler, "tap_output_aiter"))
    pregel.stream_only_custom(config)


def _keep_handlers(manager: BaseCallbackManager, is_kept: Callable[[Any], bool]) -> None:
    manager.handlers = list(filter(is_kept, manager.handlers))
    manager.inheritable_handlers = list(filter(is_kept, manager.inheritable_handlers))
