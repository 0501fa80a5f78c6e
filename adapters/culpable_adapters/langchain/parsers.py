"""Output parsers' failures, noted on the model call whose reply they could not read."""

from typing import Any

from langchain_core.messages import BaseMessage

from culpable._adapt import Recording
from culpable._adapt.values import error_text, quoted, shortened, text_and_calls

_RECENT_STEPS = 200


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
