"""Arguments that do not fit a tool's own schema. Whoever wrote the call answers for them."""

from typing import Any

from culpable import Check
from culpable._adapt import Json, OpenStep, quoted
from culpable._adapt.specs import Contract

_SHOWN = 3
_COMPOSITIONS = frozenset({"allOf", "anyOf", "oneOf", "$ref", "patternProperties"})


def breaches_in(schema: Any, arguments: Json) -> list[Any]:
    """The ways in which `arguments` do not fit a tool's schema."""
    try:
        return Contract(schema).examine(arguments, arguments).breaches
    except Exception:  # A schema that only an older pydantic reads, or a validator that raises.
        return []


def undeclared_in(schema: Any, arguments: Any) -> list[str]:
    """The names in `arguments` that a JSON Schema or a pydantic model neither has nor allows."""
    if not isinstance(arguments, dict):
        return []
    if isinstance(schema, dict):
        declared = schema.get("properties")
        # A schema that is composed of others may declare more than its own properties.
        is_open = schema.get("additionalProperties") or not _COMPOSITIONS.isdisjoint(schema)
        # One with no properties at all stands for any object.
        if is_open or not declared:
            return []
        return [name for name in arguments if name not in declared]
    fields = getattr(schema, "__pydantic_fields__", None)
    if fields is None or arguments.keys() <= fields.keys():
        return []
    validators = schema.__pydantic_decorators__.model_validators.values()
    # A validator or an alias may take other names, and `kwargs` stands for a function's `**kwargs`.
    takes_more = (
        schema.model_config.get("extra") == "allow"
        or "kwargs" in fields
        or any(validator.info.mode != "after" for validator in validators)
        or any(field.validation_alias for field in fields.values())
    )
    if takes_more:
        return []
    return [name for name in arguments if name not in fields]


def warn_of_undeclared(tool: OpenStep, writer: int | None, undeclared: list[str]) -> None:
    """Record a sign against the `writer` of a call that ran without some of its arguments."""
    if writer is None:
        return
    names = ", ".join(quoted(name, 40) for name in undeclared[:_SHOWN])
    reason = f"its model called {tool.record.agent} with {names}, which the tool does not declare"
    check = Check(
        name="undeclared_argument",
        category="undeclared_argument",
        status="fail",
        method="sign",
        step=writer,
        reason=reason,
    )
    tool.recording.add_check(check)


def refuse_arguments(tool: OpenStep, writer: int | None, breaches: list[Any], shown: Json) -> None:
    """Mark a tool's failed step as never having run, and charge the `writer` of its call."""
    problems = tuple(breach.problem(shown) for breach in breaches)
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
