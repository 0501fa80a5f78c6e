"""Walk pydantic's core schemas, and finds the places where they run a user's code."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from pydantic_core import SchemaValidator, core_schema

Schema: TypeAlias = dict[str, Any]

_HOLDS_SCHEMAS = ("choices", "steps", "fields", "definitions")
_HOLDS_THEM_BY_NAME = ("choices", "fields")
_PYDANTICS_DECODERS = ("decode", "import_", "val_func")


def with_inner(schema: Schema, remake: Callable[[Schema], Any]) -> Schema:
    """Return a copy of a schema, with `remake` applied to each schema directly inside it."""

    def remade(part: Any) -> Any:
        if isinstance(part, list | tuple):
            return type(part)(map(remade, part))
        if isinstance(part, dict):
            return remake(part)
        return part  # Such as the label of a union's member.

    made = dict(schema)
    for key, inner in schema.items():
        if key in _HOLDS_THEM_BY_NAME and isinstance(inner, dict):
            made[key] = {name: remade(part) for name, part in inner.items()}
        elif key.endswith("schema") or key in _HOLDS_SCHEMAS:
            made[key] = remade(inner)
    return made


def nodes_in(*schemas: Any) -> list[Schema]:
    """Return these schemas, and every one within them."""
    nodes = list(schemas)
    for node in nodes:
        with_inner(node, nodes.append)
    return nodes


def is_function(schema: Schema) -> bool:
    """Whether a schema calls a function: before, after, around or in place of an inner schema."""
    return str(schema.get("type")).startswith("function-")


def function_of(schema: Schema) -> Any:
    """Return the function that a `function-*` schema calls."""
    return schema["function"]["function"]


def is_validator(schema: Schema) -> bool:
    """Whether a schema calls a user's validator, or one of pydantic's that decodes."""
    if not is_function(schema):
        return False
    function = function_of(schema)
    if isinstance(function, functools.partial):
        function = function.func
    module = str(getattr(function, "__module__", ""))
    # A validator in the style of pydantic 1 is inside a wrapper of pydantic's.
    is_pydantics = module.partition(".")[0] == "pydantic" and not module.endswith("_v1")
    return not is_pydantics or getattr(function, "__name__", "").startswith(_PYDANTICS_DECODERS)


def has_init_hook(model: type) -> bool:
    """Whether a model runs a user's `__init__`, `model_post_init` or `__post_init__`."""
    names = ["__post_init__"]
    if hasattr(model, "model_fields"):
        names = ["__init__", "model_post_init"]
    hooks = (vars(base).get(name) for base in model.__mro__[:-1] for name in names)
    return any(hook and not hook.__module__.startswith("pydantic.") for hook in hooks)


def runs_users_code(schema: Schema) -> bool:
    """Whether this node of a schema is a validator, or a model with an init hook."""
    if schema.get("type") in ("model", "dataclass"):
        return has_init_hook(schema["cls"])
    return is_validator(schema)


def passing_instances(schema: Any) -> SchemaValidator:
    """Return a validator that lets instances by, where pydantic's would validate them again."""
    schema = _passing_instances(schema)
    try:
        return SchemaValidator(schema, _use_prebuilt=False)
    except TypeError:  # An older pydantic, which may use a model's own validator for its fields.
        return SchemaValidator(schema)


def _passing_instances(schema: Schema) -> Schema:
    made = with_inner(schema, _passing_instances)
    inner = schema
    while is_function(inner) and "schema" in inner:
        inner = inner["schema"]
    model: Any = inner.get("cls")
    if "ref" not in schema or not hasattr(model, "__pydantic_validator__"):
        return made

    def let_by(value: Any, validate: Any) -> Any:
        if issubclass(type(value), model):
            return value
        return validate(value)

    return dict(core_schema.no_info_wrap_validator_function(let_by, made, ref=made.pop("ref")))
