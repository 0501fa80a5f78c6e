"""The callback handler that a graph's nodes and routers run with."""

from collections.abc import Callable, Mapping
from typing import Any
from uuid import UUID

from culpable._adapt import Recording, Spec, current
from culpable_adapters.langchain.calls import Calls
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
            if here:
                here.recording.add_fault("a LangChain call", error)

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
