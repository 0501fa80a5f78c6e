"""What the step of a guardrail holds."""

from culpable._model import Json, Step

ROLE = "guardrail"


def decision(guards: str, tripped: bool, info: object) -> Json:
    """The output of a guardrail's step.

    Args:
        guards: What it judged: `input`, `output`, `tool input` or `tool output`.
        tripped: Whether it turned that away.
        info: What it said of its decision.
    """
    return {"guards": guards, "tripped": tripped, "info": info}


def tripped_guardrail(step: Step) -> str | None:
    """What a step turned away, such as `input`, if it is a guardrail that tripped."""
    if step.role != ROLE or not isinstance(step.output, dict) or not step.output.get("tripped"):
        return None
    return str(step.output.get("guards"))
