"""Contracts written as JSON Schema."""

import datetime
import re
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from fractions import Fraction
from typing import Any

import jsonschema
import referencing

from culpable._contracts.breach import Breach
from culpable._model import Json
from culpable._model.text import either, quoted

# An error would change what `anyOf` and `not` decide, so these are noted on the side.
_unchecked: ContextVar[set[str]] = ContextVar("culpable_unchecked_formats")

_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_URI_PART = r"(?:[\w\-.~:/?\[\]@!$&'()*+,;=]|%[0-9a-f]{2})*"
_URI_REFERENCE = rf"{_URI_PART}(?:#{_URI_PART})?"
_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_DURATION = (
    r"P(?:\d+W|(?=.)(?:\d+Y)?(?:\d+M)?(?:\d+D)?(?:T(?=.)(?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d+)?S)?)?)"
)


def _matches(pattern: str) -> Callable[[str], bool]:
    return lambda text: re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE) is not None


def _is_date_time(text: str) -> bool:
    if not _matches(rf"\d{{4}}-\d\d-\d\dT{_TIME}")(text):
        return False
    try:
        datetime.date.fromisoformat(text[:10])
    except ValueError:
        return False
    return True


_FORMATS: dict[str, Callable[[str], bool]] = {
    "date-time": _is_date_time,
    "time": _matches(_TIME),
    "duration": _matches(_DURATION),
    "uri": _matches(rf"[a-z][a-z0-9+.-]*:{_URI_REFERENCE}"),
    "uri-reference": _matches(_URI_REFERENCE),
    "hostname": _matches(rf"(?=.{{1,253}}$){_LABEL}(?:\.{_LABEL})*"),
}
"""The formats that the `jsonschema` package checks only with optional packages."""

_LIMITS = {
    "maximum": "less than or equal to {}",
    "exclusiveMaximum": "less than {}",
    "minimum": "greater than or equal to {}",
    "exclusiveMinimum": "greater than {}",
    "multipleOf": "a multiple of {}",
    "minLength": "it to have at least {} character{s}",
    "maxLength": "it to have at most {} character{s}",
    "minItems": "it to have at least {} item{s}",
    "maxItems": "it to have at most {} item{s}",
    "minProperties": "it to have at least {} item{s}",
    "maxProperties": "it to have at most {} item{s}",
}
"""What each limit expects, in the words that pydantic has for it."""


def validator_of(schema: Mapping[str, Any]) -> Callable[[Json, object], Iterator[Breach]]:
    """Return a function that yields a value's breaches. Raises `TypeError` for no schema."""
    schema = dict(schema)
    dialect = jsonschema.validators.validator_for(schema)
    try:
        dialect.check_schema(schema)
    except (jsonschema.SchemaError, TypeError) as error:
        raise TypeError(f"The contract is no JSON Schema: {str(error).splitlines()[0]}") from error
    if schema and not schema.keys() & {*dialect.VALIDATORS, "$schema", "title", "description"}:
        raise TypeError(f"The contract is no JSON Schema: none of {list(schema)} is a keyword")
    schema.pop("$schema", None)  # A `$ref` to the root would go back to the stock keywords.
    keywords = {"multipleOf": _multiple_of, "format": _format}
    extended = jsonschema.validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]
    # An empty registry, so that a `$ref` is never fetched from the network.
    validator = extended(schema, registry=referencing.Registry())

    def validate(value: Json, _live: object) -> Iterator[Breach]:
        unchecked: set[str] = set()
        token = _unchecked.set(unchecked)
        try:
            errors = list(validator.iter_errors(value))
        finally:
            _unchecked.reset(token)
        for error in errors:
            yield from _breaches(error)
        for name in unchecked:
            yield Breach((), "", unseen=f"has the format {name!r}, which culpable cannot check")

    return validate


def _multiple_of(validator: Any, divisor: float, value: Json, _schema: Json) -> Iterator[Exception]:
    """Check `multipleOf` in decimals, so that 19.99 is a multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(repr(value)) % Fraction(str(divisor)):
        yield jsonschema.ValidationError(f"no multiple of {divisor}")


def _format(validator: Any, name: str, value: Json, _schema: Json) -> Iterator[Exception]:
    if not isinstance(value, str):
        return
    stock = jsonschema.Draft202012Validator.FORMAT_CHECKER
    if name in _FORMATS:
        conforms = _FORMATS[name](value)
    elif name in stock.checkers:
        conforms = stock.conforms(value, name)
    else:
        _unchecked.get().add(name)
        return
    if not conforms:
        yield jsonschema.ValidationError(f"no {name}")


def _breaches(error: Any) -> Iterator[Breach]:
    location, keyword, wanted = tuple(error.absolute_path), error.validator, error.validator_value
    if error.context:
        for inner in error.context:
            yield from _breaches(inner)
    elif keyword == "required":
        for key in wanted:
            if key not in error.instance:
                yield Breach((*location, key), "a value", missing=True)
    elif keyword == "additionalProperties" and "patternProperties" not in error.schema:
        for key in error.instance:
            if key not in error.schema.get("properties", ()):
                yield Breach((*location, key), "no such field")
    else:
        yield Breach(location, _expected(keyword, wanted, error.schema))


def _expected(keyword: str | None, wanted: Json, schema: Json) -> str:
    """Return what a keyword of a schema asks for, in words."""
    if keyword is None:
        return "nothing"  # The schema is `false`.
    if keyword == "enum" and wanted:
        return either(map(quoted, wanted))
    if keyword == "const":
        return quoted(wanted)
    if keyword == "type":
        return f"a valid {wanted if isinstance(wanted, str) else either(wanted)}"
    if keyword == "pattern":
        return f"it to match pattern {quoted(wanted)}"
    if keyword not in _LIMITS:
        return f"{keyword} {quoted(wanted)}"
    exclusive = f"exclusive{keyword.title()}"
    if schema.get(exclusive) is True:  # That is how draft 4 says it.
        keyword = exclusive
    return _LIMITS[keyword].format(wanted, s="" if wanted == 1 else "s")
