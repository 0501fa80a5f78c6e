"""Fields of a record that are worked out when they are first read.

Following values through a run costs as much as recording it, and few runs need that. So a field
that is declared `= LazyField()` may be given a `Later` in place of its value. Readers never see the
difference: the first read works the value out and keeps it, and `evolve` passes it on unread.
"""

from collections.abc import Callable
from typing import Any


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
