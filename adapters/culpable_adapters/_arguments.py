"""Arguments that a tool's own schema turned away. Whoever wrote the call answers for them."""

from typing import Any

from culpable import Check
from culpable._adapt import OpenStep
from culpable._adapt.specs import Contract
from culpable._adapt.values import Json

_SHOWN = 3


def breaches_in(schema: Any, arguments: Json) -> list[Any]:
    try:
        return Contract(schema).examine(arguments, arguments).breaches
    except Exception:  # A schema that only an older pydantic reads, or a validator that raises.
        return []


def refuse_arguments(tool: OpenStep, writer: int | None, breaches: list[Any], shown: Json) -> None:
    """Mark a tool's failed step as never having run, and charge the `writer` of its call."""
    problems = tuple(each.problem(shown) for each in breaches)
    tool.recording.add_check(
        Check(
            name="arguments",
            category="contract_violation",
            status="fail",
            method="error",
            step=writer,
            consumer=tool.record.agent,
            consumer_step=tool.index,
            problems=problems,
            reason="; ".join(map(str, problems[:_SHOWN])) or "the arguments do not fit its schema",
        )
    )
    tool.set(ending="refused")
