"""The plain values that stand for other types in a snapshot.

Types are asked, not values, since a lazy proxy would wake up on `isinstance`. A base class's own
method is called in place of any override, which may count reads or have effects.
"""

import contextlib
import datetime
import enum
from collections import deque
from collections.abc import Mapping
from itertools import islice
from typing import Any

from pydantic_core import to_jsonable_python

from culpable._model.snapshot.attributes import entries_of
from culpable._model.text import error_text
from culpable._model.values.marks import mark

NOTHING: Any = object()
"""What these functions return for a value that is not of their kind."""

_EXACT: dict[type, Any] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    datetime.datetime: datetime.datetime.isoformat,
    datetime.date: datetime.date.isoformat,
    datetime.time: datetime.time.isoformat,
}
_SCALAR_MODULES = ("decimal", "uuid", "pathlib", "ipaddress", "fractions", "pydantic", "re")
_VIEWS: tuple[type, ...] = (range, type({}.keys()), type({}.values()))


def builtin_scalar(value: Any, longest: int) -> Any:
    """Return what stands for an enum, a date, a time, bytes, or a kind of text or number.

    More bytes than `longest` get a placeholder, as do those that are no UTF-8.
    """
    kind = type(value)
    if issubclass(kind, enum.Enum):
        return value._value_
    for base, exact in _EXACT.items():
        if issubclass(kind, base):
            return exact(value)
    if issubclass(kind, bytes):
        return _decoded(value, longest)
    return NOTHING


def library_scalar(value: Any) -> Any:
    """Return what pydantic writes for a decimal, a UUID, a path, an address or the like."""
    kind = type(value)
    if kind is datetime.timedelta or kind.__module__.partition(".")[0] in _SCALAR_MODULES:
        with contextlib.suppress(ValueError):
            return to_jsonable_python(value)
    return NOTHING


def contents(value: Any, most_items: int, longest: int) -> Any:
    """Return a collection as a plain dict or list, and an error or a `bytearray` as a text.

    It reads just enough to show whether there are more than `most_items`.
    """
    kind = type(value)
    if issubclass(kind, list):
        return list.copy(value)
    if issubclass(kind, dict):
        return dict(dict.items(value))
    if issubclass(kind, Mapping):
        entries = entries_of(value)
        if entries is not None:
            return dict(islice(entries, most_items + 1))
    if issubclass(kind, set):
        return list(set.__iter__(value))
    if issubclass(kind, frozenset):
        return list(frozenset.__iter__(value))
    if issubclass(kind, deque):
        return list(islice(deque.__iter__(value), most_items + 1))
    if issubclass(kind, _VIEWS):
        return list(islice(value, most_items + 1))
    if issubclass(kind, bytearray):
        return _decoded(bytes(value), longest)
    if issubclass(kind, BaseException):
        return error_text(value)
    if kind.__module__ == "numpy" and value.size <= most_items:
        return value.tolist()
    if kind.__name__ == "SimpleNamespace":
        return vars(value)
    return NOTHING


def _decoded(value: bytes, longest: int) -> str:
    if len(value) <= longest:
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
    return mark("bytes", str(len(value)))
