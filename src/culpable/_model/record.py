"""The base class of records, with cheap construction and conversion to and from JSON."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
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
        return {name: copy_of(getattr(self, name)) for name in stored_fields(self)}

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
        """Return the stored fields. Reading a lazy one works it out."""
        stored = stored_fields(self)
        return {name: getattr(self, name) for name in vars(self) if name in stored}


class Local:
    """What a record knows only in the process that made it, such as the user's functions.

    A public call that is given nothing but the record, such as `verdict.final()`, finds its context
    here. The record declares it as a field with `init=False`, and it is never compared, printed,
    stored or pickled. `dataclasses.asdict` and pydantic give `None` for it.
    """

    __slots__ = ()

    def __deepcopy__(self, _memo: object) -> None:
        return None

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: Any, _handler: object) -> CoreSchema:
        as_none = core_schema.plain_serializer_function_ser_schema(lambda _: None)
        return core_schema.any_schema(serialization=as_none)


class Later:
    """Stands for the value of a lazy field until that field is read."""

    __slots__ = ("find",)

    def __init__(self, find: Callable[[Any], tuple[Any, ...]]) -> None:
        self.find = find
        """Given the record, returns the value."""


class LazyField:
    """Declares a tuple field, empty by default, that may be given a `Later`."""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, record: object, _owner: type) -> tuple[Any, ...]:
        if record is None:
            return ()  # `dataclass` is asking for the default.
        value = record.__dict__.get(self._name, ())
        if isinstance(value, Later):
            value = record.__dict__[self._name] = value.find(record)
        return value  # type: ignore[no-any-return]

    def __set__(self, record: object, value: tuple[Any, ...] | Later) -> None:
        record.__dict__[self._name] = value


def unread_value(record: object, name: str) -> object:
    """What a lazy field holds, without working it out: its `Later`, or else its value."""
    return record.__dict__.get(name, ())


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


def stored_fields(record: Record) -> Collection[str]:
    """Return the names of a record's fields, apart from a local one."""
    return _defaults(type(record))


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
    """Return the default of each stored field, which is every field but a local one."""
    defaults = {}
    for field in dataclasses.fields(cls):
        if field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
        elif field.init:
            defaults[field.name] = field.default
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
