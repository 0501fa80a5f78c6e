"""Holding JSON data to a pydantic validator, and wording its errors as breaches."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import pydantic
from pydantic_core import ErrorDetails, to_json

from culpable._contracts.breach import Breach
from culpable._model import Json
from culpable._model.snapshot import unredacted
from culpable._model.text import shortened
from culpable._model.values.paths import Location, holds, value_at

_COERCIONS = ("int_type", "float_type", "bool_type")
_SCALAR_NAMES = {int: "integer", float: "number", bool: "boolean"}
_NUMBERS = {b"nan": b"NaN", b"inf": b"Infinity", b"-inf": b"-Infinity"}
_NUMBER = re.compile(rb'(?<!\\)"<culpable:number (nan|-?inf)>"(?!:)')
_OBJECT = re.compile(rb'(?<!\\)"<culpable:object [^"]*>"(?!:)')
_PYTHON_ONLY = ("is_instance_of", "needs_python_object", "callable_type", "is_subclass_of")
_MISSING = ("missing", "missing_argument", "missing_keyword_only_argument")


def breaches_in(value: Json, validator: Any) -> Iterator[Breach]:
    """Yield the breaches of JSON data, by a `TypeAdapter` or a `SchemaValidator`."""
    text = to_json(value)
    has_marks = b'"<culpable:' in text
    if has_marks:
        text = _NUMBER.sub(lambda found: _NUMBERS[found[1]], text)
    errors = _errors(validator, text, strict=True)
    if not errors and has_marks:  # An object's placeholder is text, which the object was not.
        text = _OBJECT.sub(b"[]", text)
        errors = _errors(validator, text, strict=True)
    if not errors:
        return
    # Behind a "before" validator, strict mode forgets that it is reading JSON, and refuses
    # dates, enums and tuples in their JSON form. Lax mode tells those from real breaches.
    lax = {error["loc"]: error for error in _errors(validator, text, strict=False)}
    for error in errors:
        if error["type"] in _COERCIONS or not isinstance(error["input"], str | list | dict):
            yield breach_of(error, value)
        elif error["loc"] in lax:
            yield breach_of(lax[error["loc"]], value)
        elif any(loc[: len(error["loc"])] == error["loc"] for loc in lax):
            yield breach_of(error, value)
        elif not lax:
            location = in_data(error["loc"], value)
            with contextlib.suppress(pydantic.ValidationError):  # The model itself may be strict.
                read = unredacted(validator.validate_json(text, by_alias=True, by_name=True))
                yield from coercions(value_at(value, location), value_at(read, location), location)


def _errors(validator: Any, text: bytes, strict: bool) -> list[ErrorDetails]:
    try:
        validator.validate_json(text, strict=strict, by_alias=True, by_name=True)
    except pydantic.ValidationError as error:
        return errors_in(error)
    return []


def errors_in(error: pydantic.ValidationError) -> list[ErrorDetails]:
    """Return pydantic's errors, without those that only the JSON form of a value causes."""
    return [each for each in error.errors(include_url=False) if not _names_a_member(each)]


def breach_of(error: ErrorDetails, value: Json) -> Breach:
    """Return one of pydantic's errors on `value` as a breach."""
    kind, loc, context = error["type"], error["loc"], error.get("ctx", {})
    if kind in _MISSING:
        return Breach((*in_data(loc[:-1], value), *loc[-1:]), "a value", missing=True)
    location = in_data(loc, value)
    if kind in ("union_tag_invalid", "union_tag_not_found"):
        tag = str(context["discriminator"]).partition(" | ")[0].strip("'")
        expected = context.get("expected_tags", "a value")
        return Breach((*location, tag), expected, missing=kind == "union_tag_not_found")
    if kind in _PYTHON_ONLY:
        wanted = context.get("class", "a class")
        return Breach(location, f"an instance of {wanted}", wants_instance=True)
    if kind == "extra_forbidden":
        return Breach(location, "no such field")

    # Pydantic's own messages read "Input should be ..." or "String should have ...".
    message = shortened(error["msg"], 400)
    _, should, rest = message.partition(" should ")
    if kind in ("value_error", "assertion_error") or not should:
        expected = f"a value that passes its validator ({message.partition(', ')[2] or message})"
        return Breach(location, expected, quotes_validator=True)
    if rest.startswith("be "):
        return Breach(location, rest.removeprefix("be "))
    return Breach(location, f"it to {rest}")


def _names_a_member(error: ErrorDetails) -> bool:
    """Whether pydantic refused an enum's JSON form for `Literal[Colour.RED]`."""
    expected = error.get("ctx", {}).get("expected", "")
    return error["type"] == "literal_error" and f": {error['input']!r}>" in expected


def coercions(given: Json, read: Json, location: Location) -> Iterator[Breach]:
    """Yield a breach wherever lax mode made a number or a flag of something else."""
    if isinstance(given, dict) and isinstance(read, dict):
        for key in filter(read.__contains__, given):
            yield from coercions(given[key], read[key], (*location, key))
    elif isinstance(given, list) and isinstance(read, list):
        for at, (one, other) in enumerate(zip(given, read, strict=False)):
            yield from coercions(one, other, (*location, at))
    elif type(read) in _SCALAR_NAMES and type(given) is not type(read):
        is_whole_number = type(given) is int and type(read) is float
        if not is_whole_number:
            yield Breach(location, f"a valid {_SCALAR_NAMES[type(read)]}")


def in_data(loc: Location, value: Json) -> Location:
    """Return `loc` without the names of union members, which pydantic mixes in with the keys."""
    kept: list[str | int] = []
    for at in loc:
        if holds(value, (at,)):
            kept.append(at)
            value = value[at]
    return tuple(kept)
