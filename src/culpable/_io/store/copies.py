"""Puts back the repeated values in a line of store format 2, which is no longer written.

A value stays where it first stands. Where it comes again, the line has `null`, and a copy
`[to, source]` with the two paths. Where a list, an object or a text only begins like an earlier
one, the line has the rest, and the copy `[to, source, length]` says how much goes before that.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from culpable._io.store.pieces import MOST_IN_A_VALUE, MOST_JOINED
from culpable._model import Json
from culpable._model.values.parsing import MAX_DEPTH

_Path: TypeAlias = tuple[str | int, ...]

_ITEM_WEIGHT = 20


class _Size(NamedTuple):
    weight: int
    """About how many bytes a value would take if nothing in it were shared."""
    depth: int


class Restorer:
    """Puts the copies back into a run's parsed fields, which then share them.

    Anyone can write a line, so this refuses copies that would make a huge or a cyclic value.

    Example:
        Restorer(line["run"]).restore(line["copies"])
    """

    def __init__(self, fields: dict[str, Json]) -> None:
        self._fields = fields
        self._sizes: dict[int, tuple[Json, _Size]] = {}
        """By `id`, each container that has been copied, or is in one. Those may change no more."""
        self._heads: dict[int, tuple[Json, int, _Size]] = {}
        """By `id`, each list that was given a beginning, with the length and size of that."""
        self._added: dict[_Path, int] = {}
        """The weight that copies have added to each field of the run or of a step."""
        self._beginnings = 0

    def restore(self, copies: Json) -> None:
        """Apply a line's copies. Raises `ValueError` for copies that no writer made."""
        try:
            for to, source, *length in copies:
                self._copy(tuple(to), self._at(source), *length)
        except (LookupError, TypeError, RecursionError):
            raise ValueError("one of its copies does not fit the run") from None

    def _at(self, path: Sequence[Any]) -> Any:
        value: Any = self._fields
        for key in path:
            value = value[key]
        return value

    def _copy(self, to: _Path, value: Any, length: int | None = None) -> None:
        """Put `value` at a path or, with a `length`, put so much of it before what is there."""
        if length is not None:
            value = _beginning_of(value, length)
            self._beginnings += len(value)
        size = self._size(value)
        holder, key = self._at(to[:-1]), to[-1]
        if id(holder) in self._sizes or len(to) + size.depth > MAX_DEPTH:
            raise ValueError("one of its copies changes another, or is nested too deeply")
        field = to[:3] if to[0] == "steps" else to[:1]
        self._added[field] = self._added.get(field, 0) + size.weight
        if self._added[field] > MOST_IN_A_VALUE or self._beginnings > MOST_JOINED:
            raise ValueError("its copies make it larger than the limit")

        rest = holder[key]
        if length is None:
            holder[key] = value
        elif type(value) is dict:
            holder[key] = value | rest
        else:
            holder[key] = joined = value + rest
            if type(joined) is list:
                self._heads[id(joined)] = joined, len(value), size

    def _size(self, value: Json) -> _Size:
        """Measure a value. Each container is read once, however often it stands in the value."""
        if isinstance(value, str):
            return _Size(len(value), 0)
        if not isinstance(value, dict | list):
            return _Size(0, 0)
        if id(value) in self._sizes:
            return self._sizes[id(value)][1]
        start, weight, depth = 0, 0, 1
        if id(value) in self._heads:
            _, start, (weight, depth) = self._heads[id(value)]
        items = value.values() if isinstance(value, dict) else value[start:]
        for item in items:
            inner = self._size(item)
            weight += _ITEM_WEIGHT + inner.weight
            depth = max(depth, inner.depth + 1)
        size = _Size(weight, depth)
        self._sizes[id(value)] = value, size
        return size


def _beginning_of(value: Any, length: int) -> Any:
    if length == len(value):
        return value
    if type(value) is dict:
        return dict(islice(value.items(), length))
    return value[:length]
