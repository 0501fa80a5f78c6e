"""Finds a last write that breaks a pydantic state. LangGraph validates only a node's input."""

import functools
import typing
from collections.abc import Iterator
from typing import Annotated, Any

import pydantic

from culpable import Check, Step
from culpable._adapt.values import Problem, marks_in, shortened
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.tracking.context import GraphContext

_PLAIN = (int, float, str, bool, list, dict, type(None), Any)


def invalid_writes(context: GraphContext, step: Step) -> Iterator[Check]:
    """A sign for each value that one of a graph's last steps wrote, and the state forbids."""
    schema = getattr(getattr(context.graph, "builder", None), "state_schema", None)
    if not (isinstance(schema, type) and issubclass(schema, pydantic.BaseModel)):
        return
    for key in step.writes or ():
        value = context.recording.snapshot(pregel.value_in(context.loop, key))
        adapter = _adapter_for(schema, key)
        try:
            if adapter and not marks_in(value):
                adapter.validate_python(value)
        except pydantic.ValidationError as error:
            wanted = error.errors()[0]["msg"].removeprefix("Input should be ")
            problem = Problem(path=key, expected=wanted, got=value)
            yield Check(
                name="invalid_state",
                category="invalid_state",
                status="fail",
                method="sign",
                step=step.index,
                reason=shortened(f"{problem}, as {schema.__name__} declares", 400),
            )


@functools.lru_cache(maxsize=1024)
def _adapter_for(schema: Any, key: str) -> pydantic.TypeAdapter[Any] | None:
    """`None` for a field that only the application's own code could validate."""
    field, marked = schema.model_fields.get(key), schema.__pydantic_decorators__
    validated = {name for each in marked.field_validators.values() for name in each.info.fields}
    if field is None or marked.model_validators or validated & {key, "*"}:
        return None
    bounds = [each for each in field.metadata if not callable(each)]
    is_declarative = all(
        type(each).__module__ == "annotated_types" and not hasattr(each, "func") for each in bounds
    )
    if not (is_declarative and _is_plain(field.annotation)):
        return None
    declared: Any = Annotated[field.annotation, None, *bounds]
    return pydantic.TypeAdapter(declared)


def _is_plain(declared: Any) -> bool:
    origin = typing.get_origin(declared)
    if origin is None:
        return declared in _PLAIN
    if origin is typing.Literal:
        return all(type(each) in _PLAIN for each in typing.get_args(declared))
    is_container = origin in (list, dict, typing.Union, type(int | str))
    return is_container and all(map(_is_plain, typing.get_args(declared)))
