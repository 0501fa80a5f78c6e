"""Reasons to suspect a step that are too weak to accuse it."""

from culpable._evidence.tool_errors import returned_error
from culpable._graph.episode import role_of
from culpable._model import Hint, Run


def hints(run: Run) -> list[Hint]:
    """What code can read from the words and values of a run that went wrong."""
    return [
        Hint(kind="tool_error", step=step.index, reason=error)
        for step in run.steps
        if role_of(step) == "tool" and (error := returned_error(step))
    ]
