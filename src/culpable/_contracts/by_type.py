"""Contracts written as types, validated by pydantic."""

import functools
import sys
import typing
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pydantic
import typing_extensions
from pydantic_core import SchemaValidator

from culpable._contracts.breach import SAVED, Breach
from culpable._contracts.built import BuiltSchema, nodes_in, runs_users_code
from culpable._contracts.instances import (
    instances_in,
    instances_within,
    is_default,
    passing_instances,
    with_instances,
)
from culpable._contracts.pydantic_errors import (
    JsonValidator,
    breach_of,
    coercions,
    errors_in,
    in_data,
)
from culpable._model import Json
from culpable._snapshot import unredacted
from culpable._text import error_text
from culpable._values.marks import marks_in
from culpable._values.paths import Location, value_at


class TypeValidator:
    """Validates data as a model's input, and holds an instance to what its model can build."""

    def __init__(self, declared: Any) -> None:
        try:
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(_portable(declared, {}))
        except Exception as error:
            raise TypeError(
                f"{declared!r} is no contract: give a type that pydantic can validate, "
                f"or a JSON Schema ({error_text(error).splitlines()[0]})"
            ) from error
        self._declared = declared
        self._generic = getattr(declared, "__pydantic_generic_metadata__", {}).get("origin")
        self._as_input = JsonValidator(self._adapter)

    def schema(self) -> dict[str, Any]:
        return self._adapter.json_schema(by_alias=False)

    def __call__(self, value: Json, live: object) -> Iterable[Breach]:
        """`live` is what `value` is a snapshot of, or `SAVED`."""
        if live is SAVED:
            return self._of_saved(value) if self._models else self._as_input(value)
        if type(live) is self._generic:  # `Box(...)`, where the contract is `Box[int]`.
            breaches = JsonValidator(self._built.validator)(value)
            return [each for each in breaches if not is_default(live, value, each)]
        if not self._runs_users_code and not any(self._as_input(value)):
            return ()
        if instances := dict(instances_in(live, value, self._models)):
            return self._with_instances(value, instances)
        return self._as_input(value)

    @functools.cached_property
    def _nodes(self) -> list[dict[str, Any]]:
        self._adapter.rebuild(raise_errors=True)  # It may refer to what was defined after it.
        return list(nodes_in(self._adapter.core_schema))

    @functools.cached_property
    def _models(self) -> tuple[type, ...]:
        found = (each["cls"] for each in self._nodes if each.get("type") in ("model", "dataclass"))
        return tuple({each: None for each in found if hasattr(each, "__pydantic_validator__")})

    @functools.cached_property
    def _runs_users_code(self) -> bool:
        return any(map(runs_users_code, self._nodes))

    @functools.cached_property
    def _built(self) -> BuiltSchema:
        return BuiltSchema(self._adapter.core_schema, saved=False)

    @functools.cached_property
    def _built_and_saved(self) -> BuiltSchema:
        return BuiltSchema(self._adapter.core_schema, saved=True)

    @functools.cached_property
    def _around_instances(self) -> SchemaValidator:
        return passing_instances(self._adapter.core_schema)

    def _with_instances(self, value: Json, instances: dict[Location, Any]) -> list[Breach]:
        around: list[Breach] = []
        if () not in instances or not any(self._declared is c for c in type(instances[()]).__mro__):
            given = with_instances(value, instances)
            try:
                read = self._around_instances.validate_python(given, strict=False, by_name=True)
            except pydantic.ValidationError as error:
                errors = [each for each in errors_in(error) if not _is_a_mark(each["input"])]
                classes = (each["loc"] for each in errors if each["type"] in _WRONG_CLASS)
                refused = instances.keys() & {in_data(loc, value, False) for loc in classes}
                if refused:  # One of another class is held as data.
                    rest = {at: each for at, each in instances.items() if at not in refused}
                    return self._with_instances(value, rest) if rest else [*self._as_input(value)]
                around = [breach_of(each, value) for each in errors]
            else:
                # Lax mode took the JSON forms of dates and enums, and also "5" for 5.
                coerced = () if self._built.converts else coercions(value, unredacted(read), ())
                around = [each for each in coerced if not _is_in_any(each.location, instances)]
        inner = (_of_instance(each, value_at(value, at), at) for at, each in instances.items())
        return [*around, *(breach for found in inner for breach in found)]

    def _of_saved(self, value: Json) -> Iterator[Breach]:
        """A snapshot may be of data or of an instance, so a breach must be one either way."""
        crash = None
        try:
            as_input = list(self._as_input(value))
        except Exception as error:
            as_input, crash = [], error
        if not as_input and crash is None:
            return
        built = self._built_and_saved
        as_built = list(JsonValidator(built.validator)(value))
        # An instance has all of its fields, so what lacks one was data.
        data = {each.location[:-1] for each in as_built if each.missing}
        if crash and (data or not built.converts):
            raise crash
        places = {each.location for each in as_built}
        sure = [b for b in as_input if b.location in places or _holder_of(b.location) in data]
        if sure or (crash and as_built):
            yield from sure or as_built
        elif built.converts:
            yield Breach((), "", unseen="converted")


def _holder_of(location: Location) -> Location:
    """Where the object stands whose field lies at, or around, `location`."""
    keys = [at for at, key in enumerate(location) if isinstance(key, str)]
    return location[: keys[-1] if keys else 0]


_WRONG_CLASS = ("model_type", "dataclass_type", "model_attributes_type", "dict_type")


_validator_of: Callable[[type], TypeValidator] = functools.lru_cache(maxsize=512)(TypeValidator)


def _as_built(instance: object, value: Json) -> list[Breach]:
    return list(JsonValidator(_validator_of(type(instance))._built.validator)(value))


def _of_instance(instance: Any, value: Json, at: Location) -> Iterator[Breach]:
    """Its own class says what it may hold, which a subclass may have widened."""
    breaches = [
        each for each in _as_built(instance, value) if not is_default(instance, value, each)
    ]
    models = _validator_of(type(instance))._models
    for place, inner in instances_within(instance, value, models) if breaches else ():
        part = value_at(value, place)
        others = [each for each in breaches if not _is_in_any(each.location, [place])]
        if len(others) < len(breaches) and (type(inner) not in models or _as_built(inner, part)):
            breaches = [*others, *_of_instance(inner, part, place)]
    return (each._replace(location=(*at, *each.location)) for each in breaches)


def _is_in_any(location: Location, places: Iterable[Location]) -> bool:
    return any(location[: len(place)] == place for place in places)


def _is_a_mark(given: object) -> bool:
    return isinstance(given, str) and not marks_in(given).isdisjoint(("number", "object"))


def _portable(declared: Any, seen: dict[Any, Any]) -> Any:
    """Pydantic refuses `typing.TypedDict` before Python 3.12, and LangGraph's users write it."""
    if sys.version_info >= (3, 12):
        return declared
    if typing.is_typeddict(declared):
        if declared not in seen:
            seen[declared] = dict[str, Any]  # Stands in where the type refers to itself.
            fields = {
                name: _portable(hint, seen)
                if name in declared.__required_keys__ or typing.get_origin(hint) in _QUALIFIERS
                else typing.NotRequired[_portable(hint, seen)]
                for name, hint in typing.get_type_hints(declared, include_extras=True).items()
            }
            seen[declared] = typed_dict(declared.__name__, fields)
        return seen[declared]
    origin, args = typing.get_origin(declared), typing.get_args(declared)
    if origin is None or origin is typing.Literal:
        return declared
    new = tuple(_portable(arg, seen) for arg in args)
    if all(old is arg for old, arg in zip(args, new, strict=True)):
        return declared
    generic: Any = typing.Union if origin is type(int | str) else origin
    return generic[new if len(new) > 1 else new[0]]


_QUALIFIERS = (typing.Required, typing.NotRequired)


def typed_dict(name: str, fields: dict[str, Any]) -> Any:
    make: Any = typing_extensions.TypedDict
    return make(name, fields)
