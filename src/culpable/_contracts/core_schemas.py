"""Walks pydantic's core schemas, and finds the places where they run a user's code."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

Schema: TypeAlias = dict[str, Any]

_HOLDS_SCHEMAS = ("choices", "steps", "fields", "definitions")
_HOLDS_THEM_BY_NAME = ("choices", "fields")
_PYDANTICS_DECODERS = ("decode", "import_", "val_func")


def with_inner(schema: Schema, remake: Callable[[Any], Any]) -> Schema:
    """Returns a copy of a schema, with `remake` applied to each schema or list of them in it."""
    made = dict(schema)
    for key, inner in schema.items():
        if key in _HOLDS_THEM_BY_NAME and isinstance(inner, dict):
            made[key] = {name: remake(each) for name, each in inner.items()}
        elif key.endswith("schema") or key in _HOLDS_SCHEMAS:
            made[key] = remake(inner)
    return made


def nodes_in(schema: Any) -> Iterator[Schema]:
    """Yields a schema, and every one within it."""
    if isinstance(schema, list | tuple):
        for each in schema:
            yield from nodes_in(each)
    elif isinstance(schema, dict):
        yield schema
        for key, inner in schema.items():
            if key in _HOLDS_THEM_BY_NAME and isinstance(inner, dict):
                yield from nodes_in(list(inner.values()))
            elif key.endswith("schema") or key in _HOLDS_SCHEMAS:
                yield from nodes_in(inner)


def function_of(schema: Schema) -> Any:
    """Returns the function that a `function-*` schema calls."""
    return schema["function"]["function"]


def is_validator(schema: Schema) -> bool:
    """Returns whether a schema calls a user's validator, or one of pydantic's that decodes."""
    if not str(schema.get("type")).startswith("function-"):
        return False
    function = function_of(schema)
    if isinstance(function, functools.partial):
        function = function.func
    module = str(getattr(function, "__module__", ""))
    # A validator in the style of pydantic 1 is inside a wrapper of pydantic's.
    is_pydantics = module.partition(".")[0] == "pydantic" and not module.endswith("_v1")
    return not is_pydantics or getattr(function, "__name__", "").startswith(_PYDANTICS_DECODERS)


def has_init_hook(model: type) -> bool:
    """Returns whether a model runs a user's `__init__`, `model_post_init` or `__post_init__`."""
    names = ["__init__", "model_post_init"] if hasattr(model, "model_fields") else ["__post_init__"]
    hooks = (vars(base).get(name) for base in model.__mro__[:-1] for name in names)
    return any(hook and not hook.__module__.startswith("pydantic.") for hook in hooks)


def runs_users_code(schema: Schema) -> bool:
    """Returns whether this node of a schema is a validator, or a model with an init hook."""
    if schema.get("type") in ("model", "dataclass"):
        return has_init_hook(schema["cls"])
    return is_validator(schema)
