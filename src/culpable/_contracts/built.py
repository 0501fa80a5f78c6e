"""The schema of a pydantic model's data once it is built, which is not that of its input.

A validator may turn 0.5 into 50, and a default need not fit its field. So this schema is the
model's own with every conversion taken out, and with only the rules that still hold after it.
"""

import contextlib
import datetime
import functools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, TypeAlias

from pydantic_core import SchemaError, SchemaValidator, ValidationError, to_json

from culpable._contracts.validators import Effect, effect_of, fields_set_by
from culpable._model.errors import subclasses
from culpable._snapshot import unredacted

Schema: TypeAlias = dict[str, Any]

_ANY: Schema = {"type": "any"}
_INNER = ("choices", "steps", "fields", "definitions")
_KINDS: dict[str, type] = {"str": str, "int": float, "float": float, "list": list, "set": list}
_KINDS["datetime"] = datetime.datetime
_RECASING = ("to_lower", "to_upper", "str_to_lower", "str_to_upper")


class BuiltSchema:
    def __init__(self, schema: Any, saved: bool) -> None:
        """A `saved` value no longer says which class it was of, or which fields were left unset."""
        self._saved = saved
        self.converts = False
        """Some of the data cannot be told from input that the model would refuse."""
        self._definitions: dict[str, Schema] = {}
        self._expanded: set[type] = set()
        self._recases = False
        made = self._built(schema)
        definitions = list(self._definitions.values())
        self.validator = SchemaValidator(
            {"type": "definitions", "schema": made, "definitions": definitions}
        )

    def _built(self, schema: Any) -> Any:
        if isinstance(schema, list | tuple):
            return type(schema)(map(self._built, schema))
        if not isinstance(schema, dict):
            return schema
        if (ref := schema.get("ref")) is None:
            return self._by_type(schema)
        if ref not in self._definitions:
            self._definitions[ref] = _ANY
            made = self._by_type(schema)
            if made["type"] == "definition-ref":
                made = {"type": "chain", "steps": [made]}
            self._definitions[ref] = made | {"ref": ref}
        return {"type": "definition-ref", "schema_ref": ref}

    def _by_type(self, schema: Schema) -> Schema:
        kind = schema.get("type", "")
        if kind == "definitions":
            self._built(schema["definitions"])
            return self._built(schema["schema"])  # type: ignore[no-any-return]
        if kind in ("model", "dataclass"):
            return self._model(schema, [])
        if is_users(schema):
            return self._validated(schema)
        if kind in ("function-after", "chain") and any(map(is_users, nodes_in(schema))):
            first, *rest = schema.get("steps") or [schema["schema"]]
            if any(map(is_users, nodes_in(rest))):
                self.converts = True
                return _ANY
            # A constraint that pydantic applies after a user's validator holds of its output.
            made: Schema = self._built(first)
            is_constraint = not rest and isinstance(_function(schema), functools.partial)
            return _checked(made, schema) if is_constraint else made
        if kind == "json":
            self.converts = True
            return self._built(schema.get("schema") or _ANY)  # type: ignore[no-any-return]
        if kind == "default":
            return self._with_default(schema)
        if kind == "tagged-union" and not _has_plain_tags(schema):
            return {"type": "union", "choices": self._built(list(schema["choices"].values()))}
        if kind == "literal":
            return {"type": "literal", "expected": unredacted(schema["expected"])}
        if kind == "str" and (self._recases or any(map(schema.get, _RECASING))):
            return {"type": "str"}
        if kind == "bytes":
            return {"type": "str"}
        return _ANY if kind == "complex" else self._with_inner_built(schema)

    def _with_inner_built(self, schema: Schema) -> Schema:
        kept = {k: v for k, v in schema.items() if k not in ("ref", "validation_alias", "now_op")}
        made = with_inner(kept, self._built)
        if schema.get("keys_schema", _ANY)["type"] in ("tuple", "frozenset", "nullable", "literal"):
            del made["keys_schema"]  # In JSON they are text.
        return made

    def _validated(self, schema: Schema) -> Schema:
        around, inner = [], schema
        while inner["type"].startswith("function-") and "schema" in inner:
            around.append(inner)
            inner = inner["schema"]
            if "ref" in inner:
                break
        if "ref" in schema and inner["type"] in ("model", "dataclass") and "ref" not in inner:
            return self._model(inner, around)
        if schema["type"] == "function-before":
            self.converts = True
            return self._built(schema["schema"])  # type: ignore[no-any-return]
        effect = _effect(schema)
        self.converts |= effect != "checks"
        if effect in ("adjusts", "converts"):
            return _of_the_same_kind(schema["schema"]) if effect == "adjusts" else _ANY
        made: Schema = self._built(schema["schema"])
        return _checked(made, schema) if effect == "checks" and made is not _ANY else made

    def _model(self, schema: Schema, validators: list[Schema]) -> Schema:
        model, inner = schema["cls"], schema["schema"]
        while not schema.get("root_model") and inner["type"].startswith("function-"):
            validators, inner = [*validators, inner], inner["schema"]
        fields = {"root": {"schema": inner}} if schema.get("root_model") else inner["fields"]
        if isinstance(fields, list):
            fields = {each["name"]: each for each in fields if not each.get("init_only")}
        checks = [each for each in validators if _effect(each) == "checks"]
        later = [_function(v) for v in validators if v not in checks and "before" not in v["type"]]
        later += _hooks_of(model)
        rewritten = {name for each in later for name in fields_set_by(each, model, fields)}
        self.converts |= len(checks) < len(validators) or bool(later)
        config = {k: v for k, v in (schema.get("config") or {}).items() if k != "val_json_bytes"}
        outer, self._recases = self._recases, any(map(config.get, _RECASING))
        made = {
            name: _ANY if name in rewritten else self._field(field["schema"], schema["type"])
            for name, field in fields.items()
        }
        self._recases = outer
        if schema.get("root_model"):
            return made["root"]
        declared: Schema = {
            "type": "typed-dict",
            "fields": {n: {"type": "typed-dict-field", "schema": s} for n, s in made.items()},
            "config": config,
        }
        if "extras_schema" in inner:
            declared["extras_schema"] = self._built(inner["extras_schema"])
        data = _after(declared, lambda values: SimpleNamespace(**values))
        for check in () if rewritten else checks:
            data = _checked(data, check)
        return self._or_a_subclass(data, model) if self._saved else data

    def _field(self, schema: Schema, holder: str) -> Schema:
        # A live model says which of its fields hold their defaults.
        is_told = schema["type"] == "default" and holder == "model" and not self._saved
        return self._built(schema["schema"] if is_told else schema)  # type: ignore[no-any-return]

    def _with_default(self, schema: Schema) -> Schema:
        made: Schema = self._built(schema["schema"])
        factory = schema.get("default_factory")
        if factory not in (None, list, dict, set, tuple, str):
            self.converts = True
            return _ANY
        default = unredacted(factory() if factory else schema.get("default"))
        if default is None:
            return {"type": "nullable", "schema": made}
        try:
            SchemaValidator(made).validate_json(to_json(default), strict=True)
        except ValidationError:
            if isinstance(default, dict | list):
                return {"type": "union", "choices": [made, _after(_ANY, _equal_to(default))]}
            return {"type": "union", "choices": [made, {"type": "literal", "expected": [default]}]}
        except SchemaError:  # It refers to a model or an enum, which its default is one of.
            pass
        return made

    def _or_a_subclass(self, made: Schema, model: type) -> Schema:
        others = [each for each in subclasses(model)[1:] if each not in self._expanded]
        self._expanded.update(others)
        schemas = [vars(each).get("__pydantic_core_schema__") for each in others]
        converts = self.converts
        choices = [self._built(each) for each in schemas if isinstance(each, dict)]
        self.converts = converts or bool(choices)
        return {"type": "union", "choices": [made, *choices]} if choices else made


def with_inner(schema: Schema, remade: Callable[[Any], Any]) -> Schema:
    """A copy of a core schema, in which each schema or list of schemas has been `remade`."""
    made = dict(schema)
    for key, inner in schema.items():
        if key in ("fields", "choices") and isinstance(inner, dict):
            made[key] = {name: remade(each) for name, each in inner.items()}
        elif key.endswith("schema") or key in _INNER:
            made[key] = remade(inner)
    return made


def nodes_in(schema: Any) -> Iterator[Schema]:
    """A core schema, and every one within it."""
    if isinstance(schema, list | tuple):
        for each in schema:
            yield from nodes_in(each)
    elif isinstance(schema, dict):
        yield schema
        for key, inner in schema.items():
            is_named = key in ("fields", "choices") and isinstance(inner, dict)
            if key.endswith("schema") or key in _INNER:
                yield from nodes_in(list(inner.values()) if is_named else inner)


def is_users(schema: Schema) -> bool:
    """Whether a schema calls a validator that is not pydantic's own, or one that decodes."""
    if not str(schema.get("type")).startswith("function-"):
        return False
    function = _function(schema)
    function = function.func if isinstance(function, functools.partial) else function
    module = str(getattr(function, "__module__", ""))
    # A validator in the style of pydantic 1 is inside a wrapper of pydantic's.
    is_pydantics = module.partition(".")[0] == "pydantic" and not module.endswith("_v1")
    name = getattr(function, "__name__", "")
    return not is_pydantics or name.startswith(("decode", "import_", "val_func"))


def runs_users_code(schema: Schema) -> bool:
    is_model = schema.get("type") in ("model", "dataclass")
    return is_users(schema) or (is_model and bool(_hooks_of(schema["cls"])))


def _hooks_of(model: type) -> list[Any]:
    names = (
        ("__init__", "model_post_init") if hasattr(model, "model_fields") else ("__post_init__",)
    )
    hooks = (vars(base).get(name) for base in model.__mro__[:-1] for name in names)
    return [each for each in hooks if each and not each.__module__.startswith("pydantic.")]


def _function(schema: Schema) -> Any:
    return schema["function"]["function"]


def _effect(schema: Schema) -> Effect:
    if schema["type"] != "function-after":
        return "converts"
    if getattr(_function(schema), "__qualname__", "").startswith("Encoded"):
        return "adjusts"
    return effect_of(_function(schema), _KINDS.get(_innermost(schema["schema"])["type"]))


def _innermost(schema: Schema) -> Schema:
    """The type under `None` and under validators that keep its kind."""
    while schema["type"] in ("nullable", "function-before") or (
        schema["type"] == "function-after" and is_users(schema) and _effect(schema) != "converts"
    ):
        schema = schema["schema"]
    return schema


def _of_the_same_kind(schema: Schema) -> Schema:
    kind = _KINDS.get(_innermost(schema)["type"])
    if kind is None:
        return _ANY
    made = {"type": kind.__name__}
    may_be_none = any(each.get("type") == "nullable" for each in nodes_in(schema))
    return {"type": "nullable", "schema": made} if may_be_none else made


def _has_plain_tags(schema: Schema) -> bool:
    is_named = not callable(schema["discriminator"])
    return is_named and all(type(tag) in (str, int) for tag in schema["choices"])


def _after(schema: Schema, function: Callable[[Any], Any]) -> Schema:
    call = {"type": "no-info", "function": function}
    return {"type": "function-after", "schema": schema, "function": call}


def _checked(schema: Schema, validator: Schema) -> Schema:
    """`schema`, and then a validator that only reads and raises, as a rule on the value."""

    def check(value: Any, *info: Any) -> Any:
        # These show that it wants more of an object than its data holds.
        with contextlib.suppress(AttributeError, LookupError, TypeError):
            _function(validator)(value, *info)
        return value

    return _after(schema, check) | {"function": validator["function"] | {"function": check}}


def _equal_to(default: Any) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if value != default:
            raise ValueError("it is not the default")
        return value

    return check
