"""Failures that code can see in any run, with no check or rubric."""

from culpable._evidence.loops import loops
from culpable._evidence.tool_errors import returned_error
from culpable._model import Check, Run


def faults(run: Run, bad: bool = False) -> list[Check]:
    """A failed check for each error that a tool returned, and for each loop that got nowhere."""
    found = [
        Check(
            name="tool_error",
            status="fail",
            step=step.index,
            method="error",
            category="tool_error",
            reason=f"returned an error: {error}",
        )
        for step in run.steps
        if (step.kind == "tool" or step.role == "tool") and (error := returned_error(step))
    ]
    return found + loops(run, bad)
