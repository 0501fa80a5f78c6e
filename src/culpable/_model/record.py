"""The base class of records, with cheap construction and conversion to and from JSON."""

import dataclasses
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, Self, TypeAlias, TypeVar, Union, get_args, get_origin

Json: TypeAlias = Any
"""Strict JSON data: dict, list, str, int, finite float, bool or None."""

T = TypeVar("T")
R = TypeVar("R", bound="Record")
_Reader: TypeAlias = Callable[[Any], Any]

_JSON_TYPES = frozenset((dict, list, str, int, float, bool, types.NoneType))


class Record:
    """Base of the frozen, keyword-only dataclasses."""

    _always_written: ClassVar[tuple[str, ...]] = ()
    """The fields that `brief` gives even at their defaults."""
    _has_lazy_fields: ClassVar[bool] = False
    """Some are worked out on first use, as `__getstate__` does."""

    def to_dict(self) -> dict[str, Any]:
        """This record as JSON data, which the caller is free to change."""
        return {name: copy_of(getattr(self, name)) for name in _defaults(type(self))}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The record that `to_dict` gave `data` for. Raises `ValueError` if it is none."""
        record: Self = _record_reader(cls)(data)
        return record

    def __getstate__(self) -> dict[str, Any]:
        # Private attributes hold users' functions, which need not pickle.
        return {name: value for name, value in vars(self).items() if name[0] != "_"}


def build(cls: type[R], fields: dict[str, Any]) -> R:
    """The record `cls(**fields)`, built several times faster. Keeps `fields` and checks nothing."""
    record = object.__new__(cls)
    object.__setattr__(record, "__dict__", fields)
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
    return value.to_dict() if isinstance(value, Record) else value


def brief(record: Record) -> dict[str, Any]:
    """The fields that differ from their defaults, uncopied: a `default=` for `json.dumps`."""
    defaults = _defaults(type(record))
    found = record.__getstate__() if record._has_lazy_fields else vars(record)
    fields = {name: v for name, v in found.items() if name in defaults and v != defaults[name]}
    for name in record._always_written:
        fields[name] = getattr(record, name)
    return fields


def _per_class(find: Callable[[Any], T]) -> Callable[[Any], T]:
    return functools.cache(find)


@_per_class
def _defaults(cls: Any) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(cls)}


@_per_class
def _record_reader(cls: Any) -> _Reader:
    # Not pydantic's `TypeAdapter`: it either coerces ("3" to 3) or refuses dicts and lists.
    declared = dataclasses.fields(cls)
    required = frozenset(field.name for field in declared if field.default is dataclasses.MISSING)
    readers = {field.name: _reader(field.type) for field in declared}
    plain = {field.name: _plain_types(field.type) for field in declared}

    def read(data: Any) -> Any:
        if type(data) is not dict and not isinstance(data, Mapping):
            raise ValueError(f"a {cls.__name__} must be an object, not {type(data).__name__}")
        if not required <= data.keys():
            raise ValueError(f"a {cls.__name__} needs {min(required - data.keys())!r}")
        fields = dict(data)
        for name, value in data.items():
            if name not in readers:
                del fields[name]
            elif type(value) not in plain[name]:  # Most fields need no call, which is slow.
                try:
                    fields[name] = readers[name](value)
                except ValueError as error:
                    raise ValueError(f"{cls.__name__}.{name}: {error}") from None
        return build(cls, fields)

    return read


def _plain_types(annotation: Any) -> frozenset[object]:
    """The types whose values suit `annotation` as they are."""
    if annotation is Any:
        return _JSON_TYPES
    if get_origin(annotation) in (Union, types.UnionType):
        return frozenset(kind for each in get_args(annotation) for kind in _plain_types(each))
    return frozenset((float, int) if annotation is float else (annotation,))


def _reader(annotation: Any) -> _Reader:
    """The function that converts or refuses a value of none of the `_plain_types`."""
    origin, args = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return lambda value: value
    if origin in (Union, types.UnionType):
        return _reader(args[0])
    if origin is tuple:
        return functools.partial(_tuple_of, _plain_types(args[0]), _reader(args[0]))
    if origin is Literal:
        return functools.partial(_one_of, args)
    if not issubclass(annotation, Record):
        return functools.partial(_refuse, annotation)
    return annotation.from_dict if "from_dict" in vars(annotation) else _record_reader(annotation)


def _tuple_of(plain: frozenset[object], read: _Reader, value: Any) -> tuple[Any, ...]:
    if type(value) not in (list, tuple):
        _refuse(list, value)
    return tuple([item if type(item) in plain else read(item) for item in value])


def _one_of(allowed: tuple[str, ...], value: Any) -> Any:
    if value in allowed:
        return value
    raise ValueError(f"expected one of {', '.join(allowed)}")


def _refuse(expected: type, value: Any) -> None:
    raise ValueError(f"expected {expected.__name__}, got {type(value).__name__}")
