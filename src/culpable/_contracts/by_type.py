"""Contracts written as types, validated by pydantic."""

import functools
import sys
import typing
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pydantic
import typing_extensions
from pydantic_core import SchemaValidator

from culpable._contracts.breach import CONVERTED, SAVED, Breach
from culpable._contracts.built import BuiltSchema
from culpable._contracts.core_schemas import nodes_in, passing_instances, runs_users_code
from culpable._contracts.instances import instances_in, instances_within, is_default, with_instances
from culpable._contracts.pydantic_errors import (
    breach_of,
    breaches_in,
    coercions,
    errors_in,
    in_data,
)
from culpable._model import Json
from culpable._model.snapshot import unredacted
from culpable._model.text import error_text
from culpable._model.values.marks import marks_in
from culpable._model.values.paths import Location, value_at

_WRONG_CLASS = ("model_type", "dataclass_type", "model_attributes_type", "dict_type")
_QUALIFIERS = (typing.Required, typing.NotRequired)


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

    def schema(self) -> dict[str, Any]:
        return self._adapter.json_schema(by_alias=False)

    def __call__(self, value: Json, live: object) -> Iterable[Breach]:
        """Return the breaches in `value`. `live` is what it is a snapshot of, or `SAVED`."""
        if live is SAVED:
            return self._of_saved(value)
        if type(live) is self._generic:  # `Box(...)`, where the contract is `Box[int]`.
            return [each for each in self.as_built(value) if not is_default(live, value, each)]
        if not self._runs_users_code and not any(breaches_in(value, self._adapter)):
            return ()
        return self._with_instances(value, dict(instances_in(live, value, self._models)))

    def as_built(self, value: Json) -> list[Breach]:
        """Return the breaches in an instance's data. What a validator may explain is `unseen`."""
        breaches = list(breaches_in(value, self._built_schema.validator))
        if not breaches or not self._built_schema.converts_output:
            return breaches
        certain = list(breaches_in(value, self._lenient_schema.validator))
        places = [each.location for each in certain]
        doubtful = (each for each in breaches if not _is_in_any(each.location, places))
        return [*certain, *(each._replace(unseen=CONVERTED) for each in doubtful)]

    @functools.cached_property
    def _nodes(self) -> list[dict[str, Any]]:
        self._adapter.rebuild(raise_errors=True)  # It may refer to what was defined after it.
        return nodes_in(self._adapter.core_schema)

    @functools.cached_property
    def _models(self) -> tuple[type, ...]:
        found = (each["cls"] for each in self._nodes if each.get("type") in ("model", "dataclass"))
        return tuple({each: None for each in found if hasattr(each, "__pydantic_validator__")})

    @functools.cached_property
    def _runs_users_code(self) -> bool:
        return any(map(runs_users_code, self._nodes))

    @functools.cached_property
    def _built_schema(self) -> BuiltSchema:
        return BuiltSchema(self._adapter.core_schema)

    @functools.cached_property
    def _lenient_schema(self) -> BuiltSchema:
        return BuiltSchema(self._adapter.core_schema, lenient=True)

    @functools.cached_property
    def _saved_schema(self) -> BuiltSchema:
        return BuiltSchema(self._adapter.core_schema, saved=True, lenient=True)

    @functools.cached_property
    def _passing_instances(self) -> SchemaValidator:
        return passing_instances(self._adapter.core_schema)

    def _with_instances(self, value: Json, instances: dict[Location, Any]) -> Iterable[Breach]:
        """Return the breaches in a value that is, or holds, instances of the contract's models."""
        if not instances:
            return breaches_in(value, self._adapter)
        if () in instances and any(self._declared is cls for cls in type(instances[()]).__mro__):
            return _of_instance(instances[()], value, ())
        given = with_instances(value, instances)
        try:
            read = self._passing_instances.validate_python(given, strict=False, by_name=True)
        except pydantic.ValidationError as error:
            errors = [each for each in errors_in(error) if not _is_a_mark(each["input"])]
            refused = {in_data(e["loc"], value) for e in errors if e["type"] in _WRONG_CLASS}
            if not refused.isdisjoint(instances):  # One of the wrong class counts as plain data.
                others = {at: instances[at] for at in instances if at not in refused}
                return self._with_instances(value, others)
            breaches = [breach_of(each, value) for each in errors]
        else:
            coerced = self._coercions(value, unredacted(read))
            breaches = [each for each in coerced if not _is_in_any(each.location, instances)]
        for location, instance in instances.items():
            breaches += _of_instance(instance, value_at(value, location), location)
        return breaches

    def _coercions(self, value: Json, read: Json) -> list[Breach]:
        """Return where lax mode, which we need for the JSON forms of dates, took "5" for 5."""
        if self._built_schema.converts_input:
            return []
        coerced = list(coercions(value, read, ()))
        if coerced and self._built_schema.converts_output:
            certain = breaches_in(value, self._lenient_schema.validator)
            places = {each.location for each in certain}
            return [each for each in coerced if each.location in places]
        return coerced

    def _of_saved(self, value: Json) -> Iterator[Breach]:
        """Yield what is a breach both of plain data and of an instance, as it may be either."""
        if not self._models:
            yield from breaches_in(value, self._adapter)
            return
        crash = None
        try:
            as_input = list(breaches_in(value, self._adapter))
        except Exception as error:
            as_input, crash = [], error
        if not as_input and crash is None:
            return
        built = self._saved_schema
        converts = built.converts_input or built.converts_output
        as_built = list(breaches_in(value, built.validator))
        # An instance has all of its fields, so what lacks one was plain data.
        plain_data = {each.location[:-1] for each in as_built if each.missing}
        if crash and (plain_data or not converts):
            raise crash
        places = {each.location for each in as_built}
        certain = []
        for breach in as_input:
            if breach.location in places or _holder_of(breach.location) in plain_data:
                certain.append(breach)
        if certain:
            yield from certain
        elif crash and as_built:
            yield from as_built
        elif converts:
            yield Breach((), "", unseen=CONVERTED)


_validator_of: Callable[[type], TypeValidator] = functools.lru_cache(maxsize=512)(TypeValidator)


def _holder_of(location: Location) -> Location:
    """Return the location of the object whose field lies at, or around, `location`."""
    keys = [at for at, key in enumerate(location) if isinstance(key, str)]
    return location[: max(keys, default=0)]


def _of_instance(instance: Any, value: Json, at: Location) -> list[Breach]:
    """Return an instance's breaches of its own class, which may have widened the contract's."""
    validator = _validator_of(type(instance))
    breaches = [b for b in validator.as_built(value) if not is_default(instance, value, b)]
    if not breaches:
        return []
    # An instance within this one answers to its own class and defaults in the same way.
    for place, inner in instances_within(instance, value, validator._models):
        others = [each for each in breaches if not _is_in_any(each.location, [place])]
        if len(others) == len(breaches):
            continue
        part = value_at(value, place)
        if type(inner) not in validator._models or _validator_of(type(inner)).as_built(part):
            breaches = [*others, *_of_instance(inner, part, place)]
    return [each._replace(location=(*at, *each.location)) for each in breaches]


def _is_in_any(location: Location, places: Iterable[Location]) -> bool:
    return any(location[: len(place)] == place for place in places)


def _is_a_mark(given: object) -> bool:
    return isinstance(given, str) and not marks_in(given).isdisjoint(("number", "object"))


def _portable(declared: Any, seen: dict[Any, Any]) -> Any:
    """Return a type with each `typing.TypedDict` in it replaced by that of `typing_extensions`.

    Pydantic refuses the former before Python 3.12, and LangGraph's users write it.
    """
    if sys.version_info >= (3, 12):
        return declared
    if typing.is_typeddict(declared):
        if declared not in seen:
            seen[declared] = dict[str, Any]  # Stands in where the type refers to itself.
            seen[declared] = typed_dict(declared.__name__, _portable_fields(declared, seen))
        return seen[declared]
    origin, args = typing.get_origin(declared), typing.get_args(declared)
    if origin is None or origin is typing.Literal:
        return declared
    new = tuple(_portable(arg, seen) for arg in args)
    if all(old is arg for old, arg in zip(args, new, strict=True)):
        return declared
    generic: Any = typing.Union if origin is type(int | str) else origin
    if len(new) == 1:
        return generic[new[0]]
    return generic[new]


def _portable_fields(declared: Any, seen: dict[Any, Any]) -> dict[str, Any]:
    fields = {}
    for name, hint in typing.get_type_hints(declared, include_extras=True).items():
        fields[name] = _portable(hint, seen)
        if name not in declared.__required_keys__ and typing.get_origin(hint) not in _QUALIFIERS:
            fields[name] = typing.NotRequired[fields[name]]
    return fields


def typed_dict(name: str, fields: dict[str, Any]) -> Any:
    """Return a `TypedDict` with these fields, which pydantic takes on every Python."""
    make: Any = typing_extensions.TypedDict
    return make(name, fields)
