"""Failures that code can see in any run, with no check or rubric."""

from culpable._model import Check, Run, Step


def faults(run: Run, bad: bool = False) -> list[Check]:
    """A failed check for each error that a tool returned, and for each loop that got nowhere."""
    tools = []
    calls: dict[str, list[Step]] = {}
    for step in run.steps:
        calls.setdefault(step.agent, []).append(step)
        if step.kind == "tool" or step.role == "tool":
            tools.append(step)
    # Both modules take milliseconds to compile their patterns, and many programs need neither.
    found = _returned_errors(tools) if tools else []
    if len(run.steps) - len(calls) > 1:
        from culpable._evidence.loops import loops

        found += loops(run, calls, bad)
    return found


def _returned_errors(tools: list[Step]) -> list[Check]:
    from culpable._values.tool_errors import returned_error

    return [
        Check(
            name="tool_error",
            status="fail",
            step=step.index,
            method="error",
            category="tool_error",
            reason=f"returned an error: {error}",
        )
        for step in tools
        if (error := returned_error(step))
    ]
