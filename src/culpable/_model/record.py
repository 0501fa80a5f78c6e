"""The base class of records, their lazy and local fields, and conversion to and from JSON."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, TypeVar

from pydantic_core import CoreSchema, ValidationError, core_schema

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler, TypeAdapter

Json: TypeAlias = Any
"""Strict JSON data: dict, list, str, int, finite float, bool or None."""

R = TypeVar("R", bound="Record")


class Record:
    """The base class of all records, which are frozen, keyword-only dataclasses."""

    _always_written: ClassVar[tuple[str, ...]] = ()
    """The fields that `brief` gives even at their defaults."""
    _lazy_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that are declared as a `LazyField`."""

    def to_dict(self) -> dict[str, Any]:
        """Return this record as JSON data, which the caller is free to change."""
        return {name: copy_of(getattr(self, name)) for name in self._stored_fields()}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Return the record that `to_dict` gave `data` for. Unknown keys are ignored.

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
            record: Self = cls._adapter().validate_python(dict(data))
        except ValidationError as error:
            raise ValueError(_first_problem(cls, error)) from None
        return record

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: Any, handler: "GetCoreSchemaHandler"
    ) -> CoreSchema:
        """Have pydantic read a record inside another with the record's own `from_dict`, if any."""
        schema = handler(source)
        if not handler.field_name or "from_dict" not in vars(cls):
            return schema

        def read(value: Any) -> Any:
            if isinstance(value, Mapping):
                return cls.from_dict(value)
            return value

        return core_schema.no_info_before_validator_function(read, schema)

    @classmethod
    @functools.cache
    def _stored_fields(cls: Any) -> dict[str, Any]:
        """Return the default of each stored field, which is every field but a `Local` one."""
        defaults = {}
        for field in dataclasses.fields(cls):
            if field.default_factory is not dataclasses.MISSING:
                defaults[field.name] = field.default_factory()
            elif field.init:
                defaults[field.name] = field.default
        return defaults

    @classmethod
    @functools.cache
    def _adapter(cls) -> "TypeAdapter[Any]":
        # It is slow to import, and a process that only records reads nothing.
        from pydantic import TypeAdapter

        return TypeAdapter(cls)

    def __getstate__(self) -> dict[str, Any]:
        """Return the stored fields. Reading a lazy one works it out."""
        stored = self._stored_fields()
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
    """Declares a tuple field, empty by default, that may be given a `Later` in place of its value.

    Following values through a run costs as much as recording it, and few runs need that. Readers
    never see the difference: the first read works the value out and keeps it, and `evolve` passes
    it on unread.
    """

    def __set_name__(self, owner: type[Record], name: str) -> None:
        self._name = name
        owner._lazy_fields += (name,)

    def __get__(self, record: object, _owner: type) -> tuple[Any, ...]:
        if record is None:
            return ()  # `dataclass` is asking for the default.
        value = record.__dict__.get(self._name, ())
        if isinstance(value, Later):
            value = record.__dict__[self._name] = value.find(record)
        return value  # type: ignore[no-any-return]

    def __set__(self, record: object, value: tuple[Any, ...] | Later) -> None:
        record.__dict__[self._name] = value


_new = object.__new__
_set_fields = vars(Record)["__dict__"].__set__  # A frozen dataclass refuses a plain assignment.


def build(cls: type[R], fields: dict[str, Any]) -> R:
    """Return `cls(**fields)` several times faster. It keeps `fields`, and checks nothing."""
    record = _new(cls)
    _set_fields(record, fields)
    return record


def evolve(record: R, **changes: Any) -> R:
    """Return a copy of `record` with some fields changed."""
    return build(type(record), vars(record) | changes)


def copy_of(value: Any) -> Json:
    """Return a deep copy of JSON data, with records and tuples in their JSON form."""
    if isinstance(value, dict):
        return {key: copy_of(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [copy_of(item) for item in value]
    if isinstance(value, Record):
        return value.to_dict()
    return value


def brief(record: Record) -> dict[str, Any]:
    """Return the fields that differ from their defaults, uncopied, as `json.dumps` needs them."""
    defaults = record._stored_fields()
    for name in record._lazy_fields:
        getattr(record, name)  # That works it out, and leaves it among the others.
    fields = {
        name: value
        for name, value in vars(record).items()
        if name in defaults and value != defaults[name]
    }
    for name in record._always_written:
        fields[name] = getattr(record, name)
    return fields


def _first_problem(cls: type, error: ValidationError) -> str:
    """Return the first wrong field and what it should be. Its value may be a secret."""
    problem = error.errors()[0]
    path = ".".join(str(part) for part in (cls.__name__, *problem["loc"]))
    return f"{path}: {problem['msg'].removeprefix('Value error, ')}"
