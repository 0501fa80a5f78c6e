"""What all records share: cheap construction, and the way to and from JSON."""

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


class Record:
    """Base of the frozen, keyword-only dataclasses."""

    _always_written: ClassVar[tuple[str, ...]] = ()
    """The fields that `brief` gives even at their defaults."""

    def to_dict(self) -> dict[str, Any]:
        """This record as JSON data, which the caller is free to change."""
        return {name: copy_of(getattr(self, name)) for name in _defaults(type(self))}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The record that `to_dict` gave `data` for. Raises `ValueError` if it is none."""
        if not isinstance(data, Mapping):
            raise ValueError(f"a {cls.__name__} must be an object, not {type(data).__name__}")
        readers, required = _readers(cls)
        if not required <= data.keys():
            raise ValueError(f"a {cls.__name__} needs {min(required - data.keys())!r}")
        fields = {}
        for name, value in data.items():
            if read := readers.get(name):
                try:
                    fields[name] = read(value)
                except ValueError as error:
                    raise ValueError(f"{cls.__name__}.{name}: {error}") from None
        return build(cls, fields)

    def __getstate__(self) -> dict[str, Any]:
        # Private attributes hold users' functions, which need not pickle.
        return {name: value for name, value in vars(self).items() if name[0] != "_"}


def build(cls: type[R], fields: dict[str, Any]) -> R:
    """`cls(**fields)`, several times faster. Takes `fields` over and checks nothing."""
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
    fields = {name: v for name, v in record.__getstate__().items() if v != defaults[name]}
    for name in record._always_written:
        fields[name] = getattr(record, name)
    return fields


def _per_class(find: Callable[[Any], T]) -> Callable[[Any], T]:
    return functools.cache(find)


@_per_class
def _defaults(cls: Any) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(cls)}


@_per_class
def _readers(cls: Any) -> tuple[dict[str, _Reader], frozenset[str]]:
    fields = dataclasses.fields(cls)
    required = frozenset(field.name for field in fields if field.default is dataclasses.MISSING)
    return {field.name: _reader(field.type) for field in fields}, required


def _reader(annotation: Any) -> _Reader:
    origin, args = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return lambda value: value
    if origin in (Union, types.UnionType):
        *kinds, _none = args
        read = _reader(kinds[0]) if len(kinds) == 1 else _one_of_types(*kinds)
        return lambda value: None if value is None else read(value)
    if origin is tuple:
        read, as_list = _reader(args[0]), _one_of_types(list, tuple)
        return lambda value: tuple(map(read, as_list(value)))
    if origin is Literal:
        return functools.partial(_one_of_values, args)
    if issubclass(annotation, Record):
        return lambda value: value if type(value) is annotation else annotation.from_dict(value)
    return _one_of_types(float, int) if annotation is float else _one_of_types(annotation)


def _one_of_types(*kinds: type) -> _Reader:
    def read(value: Any) -> Any:
        if type(value) in kinds:
            return value
        raise ValueError(f"expected {kinds[0].__name__}, got {type(value).__name__}")

    return read


def _one_of_values(allowed: tuple[str, ...], value: Any) -> Any:
    if value in allowed:
        return value
    raise ValueError(f"expected one of {', '.join(allowed)}")
