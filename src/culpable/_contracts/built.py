"""The schema of a pydantic model's data once it is built, which is not that of its input.

A validator may turn 0.5 into 50, and a default need not fit its field. So this schema is the
model's own with the user's validators taken out, since running them again would convert twice.
"""

import contextlib
import functools
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, ValidationError, core_schema, to_json

from culpable._contracts.core_schemas import (
    Schema,
    function_of,
    has_init_hook,
    is_function,
    is_validator,
    nodes_in,
    with_inner,
)
from culpable._model.errors import subclasses
from culpable._model.snapshot import unredacted

_ANY: Schema = {"type": "any"}
_RECASING = ("to_lower", "to_upper", "str_to_lower", "str_to_upper")
_ONLY_FOR_INPUT = ("ref", "validation_alias", "now_op")
_KEYS_THAT_BECOME_TEXT = ("tuple", "frozenset", "nullable", "literal")


class BuiltSchema:
    """A validator for the data of a model's instances.

    Args:
        schema: The core schema of a contract.
        saved: The value is from a saved run, so it no longer says which class it was of, or which
            fields were left unset.
        lenient: A field that a validator may have converted can hold anything. Otherwise it is
            held to its declared type and constraints.
    """

    def __init__(self, schema: Any, *, saved: bool = False, lenient: bool = False) -> None:
        self._saved = saved
        self._lenient = lenient
        self.converts_input = False
        """Something converts a field's input before its type is checked."""
        self.converts_output = False
        """Something may give a field a value that the model would refuse as input."""
        self._definitions: dict[str, Schema] = {}
        self._expanded: set[type] = set()
        self._recases = False
        made = self._built(schema)
        definitions = list(self._definitions.values())
        self.validator = SchemaValidator(
            {"type": "definitions", "schema": made, "definitions": definitions}
        )

    def _built(self, schema: Any) -> Any:
        ref = schema.get("ref")
        if ref is None:
            return self._by_type(schema)
        if ref not in self._definitions:
            self._definitions[ref] = _ANY  # It may refer to itself.
            made = self._by_type(schema)
            if made["type"] == "definition-ref":
                made = {"type": "chain", "steps": [made]}
            self._definitions[ref] = made | {"ref": ref}
        return {"type": "definition-ref", "schema_ref": ref}

    def _by_type(self, schema: Schema) -> Any:
        kind = schema.get("type", "")
        if kind == "definitions":
            for definition in schema["definitions"]:
                self._built(definition)
            return self._built(schema["schema"])
        if kind in ("model", "dataclass"):
            return self._model(schema, [])
        if is_validator(schema):
            return self._without_validator(schema)
        if kind in ("function-after", "chain") and any(map(is_validator, nodes_in(schema))):
            return self._around_a_validator(schema)
        if kind == "json":
            self.converts_input = True
            return self._built(schema.get("schema") or _ANY)
        if kind == "default":
            return self._with_default(schema)
        if kind == "tagged-union" and not _has_plain_tags(schema):
            choices = list(schema["choices"].values())
            return self._with_inner_built({"type": "union", "choices": choices})
        if kind == "literal":
            return {"type": "literal", "expected": unredacted(schema["expected"])}
        is_recased = kind == "str" and (self._recases or any(map(schema.get, _RECASING)))
        if is_recased or kind == "bytes":
            return {"type": "str"}
        if kind == "complex":
            return _ANY
        return self._with_inner_built(schema)

    def _with_inner_built(self, schema: Schema) -> Schema:
        kept = {key: value for key, value in schema.items() if key not in _ONLY_FOR_INPUT}
        made = with_inner(kept, self._built)
        if schema.get("keys_schema", _ANY)["type"] in _KEYS_THAT_BECOME_TEXT:
            del made["keys_schema"]
        return made

    def _without_validator(self, schema: Schema) -> Any:
        """Return the schema for what a validator returns, be it a field's or a whole model's."""
        validators, inner = [], schema
        while is_function(inner) and "schema" in inner:
            validators.append(inner)
            inner = inner["schema"]
            if "ref" in inner:
                break
        if "ref" in schema and inner["type"] in ("model", "dataclass") and "ref" not in inner:
            return self._model(inner, validators)
        if schema["type"] == "function-before":
            self.converts_input = True
            return self._built(schema["schema"])
        if schema["type"] == "function-plain":
            # It takes the place of the declared type, which pydantic keeps only to serialise.
            return self._converted(schema.get("serialization", {}).get("schema", _ANY))
        return self._converted(schema["schema"])

    def _around_a_validator(self, schema: Schema) -> Any:
        """Return the schema for steps of pydantic's own that have a validator among them."""
        first, *rest = schema.get("steps") or [schema["schema"]]
        if any(map(is_validator, nodes_in(*rest))):
            return self._converted(_ANY)
        made = self._built(first)
        if not rest and isinstance(function_of(schema), functools.partial):
            # A constraint that pydantic applies after a validator holds of its output.
            return _with_constraint(made, schema)
        return made

    def _converted(self, declared: Schema) -> Any:
        """Return the schema for a value that a validator may have replaced."""
        self.converts_output = True
        if self._lenient:
            return _ANY
        return self._built(declared)

    def _model(self, schema: Schema, validators: list[Schema]) -> Any:
        """Return the schema of a model's fields. `validators` are those of the whole model."""
        model, inner = schema["cls"], schema["schema"]
        if schema.get("root_model"):
            fields = {"root": {"schema": inner}}
        else:
            while is_function(inner):
                validators = [*validators, inner]
                inner = inner["schema"]
            fields = _fields_of(inner)
        kinds = {each["type"] for each in validators}
        may_rewrite = bool(kinds - {"function-before"}) or has_init_hook(model)
        self.converts_input |= "function-before" in kinds
        self.converts_output |= may_rewrite

        config = dict(schema.get("config") or {})
        config.pop("val_json_bytes", None)
        if may_rewrite and self._lenient:
            made = dict.fromkeys(fields, _ANY)
        else:
            recased_outside = self._recases
            self._recases = any(map(config.get, _RECASING))
            made = {name: self._field(each["schema"], schema) for name, each in fields.items()}
            self._recases = recased_outside
        if schema.get("root_model"):
            return made["root"]

        data: Schema = {
            "type": "typed-dict",
            "fields": {n: {"type": "typed-dict-field", "schema": s} for n, s in made.items()},
            "config": config,
        }
        if "extras_schema" in inner:
            data["extras_schema"] = self._built(inner["extras_schema"])
        if self._saved:
            return self._or_a_subclass(data, model)
        return data

    def _field(self, schema: Schema, holder: Schema) -> Any:
        if schema["type"] == "default" and holder["type"] == "model" and not self._saved:
            # A live model says which of its fields hold their defaults.
            return self._built(schema["schema"])
        return self._built(schema)

    def _with_default(self, schema: Schema) -> Schema:
        """Return a field's schema, widened to take its default."""
        made: Schema = self._built(schema["schema"])
        factory = schema.get("default_factory")
        if factory not in (None, list, dict, set, tuple, str):
            self.converts_output = True
            return _ANY
        default = unredacted(factory() if factory else schema.get("default"))
        if default is None:
            return {"type": "nullable", "schema": made}
        try:
            SchemaValidator(made).validate_json(to_json(default), strict=True)
        except ValidationError:
            return {"type": "union", "choices": [made, _exactly(default)]}
        except SchemaError:  # It refers to a model or an enum, which its default is one of.
            pass
        return made

    def _or_a_subclass(self, made: Schema, model: type) -> Schema:
        others = [each for each in subclasses(model)[1:] if each not in self._expanded]
        self._expanded.update(others)
        schemas = [vars(each).get("__pydantic_core_schema__") for each in others]
        choices = [self._built(each) for each in schemas if isinstance(each, dict)]
        if not choices:
            return made
        self.converts_output = True
        return {"type": "union", "choices": [made, *choices]}


def _fields_of(schema: Schema) -> dict[str, Schema]:
    """Return the fields by name. A dataclass has them in a list."""
    fields = schema["fields"]
    if isinstance(fields, dict):
        return fields
    return {each["name"]: each for each in fields if not each.get("init_only")}


def _has_plain_tags(schema: Schema) -> bool:
    is_named = not callable(schema["discriminator"])
    return is_named and all(type(tag) in (str, int) for tag in schema["choices"])


def _with_constraint(schema: Any, constraint: Schema) -> Any:
    def check(value: Any) -> Any:
        # These show that it wants more of an object than its data holds.
        with contextlib.suppress(AttributeError, LookupError, TypeError):
            function_of(constraint)(value)
        return value

    return core_schema.no_info_after_validator_function(check, schema)


def _exactly(default: Any) -> Any:
    if not isinstance(default, dict | list):
        return {"type": "literal", "expected": [default]}

    def check(value: Any) -> Any:
        if value != default:
            raise ValueError("it is not the default")
        return value

    return core_schema.no_info_plain_validator_function(check)
