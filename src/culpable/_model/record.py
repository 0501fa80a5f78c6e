"""The base class of records, with cheap construction and conversion to and from JSON."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, TypeVar

from pydantic_core import CoreSchema, ValidationError, core_schema

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler, TypeAdapter

Json: TypeAlias = Any
"""Strict JSON data: dict, list, str, int, finite float, bool or None."""

T = TypeVar("T")
R = TypeVar("R", bound="Record")


class Record:
    """The base class of all records, which are frozen, keyword-only dataclasses."""

    _always_written: ClassVar[tuple[str, ...]] = ()
    """The fields that `brief` gives even at their defaults."""
    _lazy_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that are worked out on first use."""

    def to_dict(self) -> dict[str, Any]:
        """Returns this record as JSON data, which the caller is free to change."""
        return {name: copy_of(getattr(self, name)) for name in _defaults(type(self))}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Returns the record that `to_dict` gave `data` for. Unknown keys are ignored.

        Args:
            data: The record as JSON data, from this release or an earlier one.

        Raises:
            ValueError: If `data` is no such record. The message names the first wrong field.

        Example:
            >>> Signal.from_dict({"kind": "rating", "value": 0})
            Signal(kind='rating', value=0)
        """
        if not isinstance(data, Mapping):
            raise ValueError(f"a {cls.__name__} must be an object, not {type(data).__name__}")
        try:
            record: Self = _adapter_for(cls).validate_python(dict(data))
        except ValidationError as error:
            raise ValueError(_first_problem(cls, error)) from None
        return record

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: Any, handler: "GetCoreSchemaHandler"
    ) -> CoreSchema:
        """Has pydantic read a record inside another with the record's own `from_dict`, if any."""
        schema = handler(source)
        if not handler.field_name or "from_dict" not in vars(cls):
            return schema

        def read(value: Any) -> Any:
            if isinstance(value, Mapping):
                return cls.from_dict(value)
            return value

        return core_schema.no_info_before_validator_function(read, schema)

    def __getstate__(self) -> dict[str, Any]:
        # Private attributes hold users' functions, which need not pickle.
        state = {name: value for name, value in vars(self).items() if name[0] != "_"}
        for name in self._lazy_fields:
            state[name] = getattr(self, name)
        return state


_new = object.__new__
_set_fields = vars(Record)["__dict__"].__set__  # A frozen dataclass refuses a plain assignment.


def build(cls: type[R], fields: dict[str, Any]) -> R:
    """The record `cls(**fields)`, built several times faster. Keeps `fields` and checks nothing."""
    record = _new(cls)
    _set_fields(record, fields)
    return record


def evolve(record: R, **changes: Any) -> R:
    """A copy of `record` with some fields changed."""
    return build(type(record), vars(record) | changes)


def copy_of(value: Any) -> Json:
    """A deep copy of JSON data, with records and tuples in their JSON form."""
    if isinstance(value, dict):
        return {key: copy_of(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [copy_of(item) for item in value]
    if isinstance(value, Record):
        return value.to_dict()
    return value


def brief(record: Record) -> dict[str, Any]:
    """The fields that differ from their defaults, uncopied: a `default=` for `json.dumps`."""
    defaults = _defaults(type(record))
    for name in record._lazy_fields:
        getattr(record, name)  # That works it out, and leaves it among the others.
    found = vars(record)
    fields = {name: v for name, v in found.items() if name in defaults and v != defaults[name]}
    for name in record._always_written:
        fields[name] = getattr(record, name)
    return fields


def _per_class(find: Callable[[Any], T]) -> Callable[[Any], T]:
    """`functools.cache`, with a signature under which mypy takes a class for hashable."""
    return functools.cache(find)


@_per_class
def _defaults(cls: Any) -> dict[str, Any]:
    defaults = {}
    for field in dataclasses.fields(cls):
        defaults[field.name] = field.default
        if field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
    return defaults


@_per_class
def _adapter_for(cls: Any) -> "TypeAdapter[Any]":
    # Imported here because it is slow to import, and a process that only records reads nothing.
    from pydantic import TypeAdapter

    return TypeAdapter(cls)


def _first_problem(cls: type, error: ValidationError) -> str:
    """The first wrong field and what it should be. Its value is left out: it may be a secret."""
    problem = error.errors()[0]
    path = ".".join(str(part) for part in (cls.__name__, *problem["loc"]))
    return f"{path}: {problem['msg'].removeprefix('Value error, ')}"
