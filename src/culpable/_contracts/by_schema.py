"""Contracts written as JSON Schema."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jsonschema
import referencing

from culpable._contracts.breach import Breach
from culpable._model import Json
from culpable._text import either, quoted


def validator_of(schema: Mapping[str, Any]) -> Callable[[Json], Iterator[Breach]]:
    schema = dict(schema)
    dialect = jsonschema.validators.validator_for(schema)
    try:
        dialect.check_schema(schema)
    except (jsonschema.SchemaError, TypeError) as error:
        raise TypeError(f"The contract is no JSON Schema: {str(error).splitlines()[0]}") from error
    if schema and not schema.keys() & {*dialect.VALIDATORS, "$schema", "title", "description"}:
        raise TypeError(f"The contract is no JSON Schema: none of {list(schema)} is a keyword")
    # An empty registry, so that a `$ref` is never fetched from the network.
    validator = dialect(
        schema, registry=referencing.Registry(), format_checker=dialect.FORMAT_CHECKER
    )

    def validate(value: Json) -> Iterator[Breach]:
        for error in validator.iter_errors(value):
            yield from _breaches(error)

    return validate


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
    elif keyword == "enum" and wanted:
        yield Breach(location, either(map(quoted, wanted)))
    elif keyword == "const":
        yield Breach(location, quoted(wanted))
    elif keyword == "type":
        yield Breach(location, f"a valid {wanted if isinstance(wanted, str) else either(wanted)}")
    else:
        yield Breach(location, f"{keyword} {quoted(wanted)}" if keyword else "nothing")
