"""Output parsers' failures, noted on the model call whose reply they could not read."""

from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage

from culpable._adapt import Recording, current
from culpable._adapt.values import error_text, quoted, shortened, text_and_calls

_RECENT_STEPS = 200


class Parsers(BaseCallbackHandler):
    """Hears of each chain in a run, and follows only the output parsers."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_agent = ignore_retriever = True
    ignore_retry = ignore_custom_event = True

    def __init__(self) -> None:
        self._parsing: dict[UUID, tuple[Recording, Any]] = {}

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **event: Any) -> None:
        if "Parser" in (event.get("name") or "") and (here := current()):
            self._parsing[run_id] = here.recording, inputs

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **event: Any) -> None:
        if (parsing := self._parsing.pop(run_id, None)) and outputs is None:
            note_unparsed(parsing[0], event.get("inputs", parsing[1]), None)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **event: Any) -> None:
        if (parsing := self._parsing.pop(run_id, None)) and isinstance(error, ValueError):
            note_unparsed(parsing[0], event.get("inputs", parsing[1]), error)


def note_unparsed(recording: Recording, reply: Any, error: BaseException | None) -> None:
    """A parser raised `error` for `reply`, or with no error gave `None`."""
    try:
        said = text_and_calls(recording.snapshot(reply))
        if not isinstance(reply, BaseMessage | str):
            return
        for step in reversed(recording.steps[-_RECENT_STEPS:]):
            is_its = step.kind == "model" and text_and_calls(step.output) == said
            if is_its and not step.parse_error:
                why = error_text(error) if error else f"the parser gave None for {quoted(said[0])}"
                recording.set_step(step.index, parse_error=shortened(why, 400))
                return
    except Exception as fault:
        recording.add_fault("a parser's failure", fault)
