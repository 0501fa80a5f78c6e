"""Writes a run's repeated values once, and puts them back.

A value stays where it first stands. Where it comes again, the line has `null`, and a copy
`[to, source]` with the two paths. Where a list, an object or a text only begins like an earlier
one, the line has the rest, and the copy `[to, source, length]` says how much goes before that.
"""

from collections.abc import Sequence
from itertools import compress, count, islice
from operator import is_not, ne
from typing import Any, NamedTuple, TypeAlias

from pydantic_core import to_json

from culpable._model import Json
from culpable._values.parsing import MAX_DEPTH

_Path: TypeAlias = tuple[str | int, ...]
Copy: TypeAlias = tuple[_Path, _Path] | tuple[_Path, _Path, int]

_LONG_TEXT = 200
_LONG = 4
_LONG_OBJECT = 12
_SAMPLED_FROM = 32
_RECENT = 4
_MOST_BEGINNINGS = 400_000_000
"""The items and characters, in all, that a reader may have to put before others."""
_MOST_IN_A_VALUE = 200_000_000
"""Well above the limits of a snapshot, and far below what copies of copies can make."""
_ITEM_WEIGHT = 20


class Shortener:
    """Takes the repeats out of one run's records, and changes none of their values."""

    def __init__(self) -> None:
        self.copies: list[Copy] = []
        self._paths: dict[object, _Path] = {}
        """Where each long text, and by its `id` each container worth a copy, first stood."""
        self._recent: dict[tuple[type, str | int], list[tuple[Any, _Path]]] = {}
        self._beginnings = 0
        self._unread: tuple[list[Json], _Path] | tuple[()] | None = None

    def shorten(self, fields: dict[str, Json], path: _Path) -> None:
        """Replaces the entries of `fields` that hold a repeat."""
        for key, value in compress(fields.items(), fields.values()):
            kind = type(value)
            if kind is dict or kind is list or (kind is str and len(value) >= _LONG_TEXT):
                fields[key] = self._value(value, (*path, key))

    def _value(self, value: Any, path: _Path) -> Json:
        kind = type(value)
        identity = value if kind is str else id(value)
        if source := self._paths.get(identity):
            self.copies.append((path, source))
            return None
        known, length = len(self._paths), len(value)
        is_long = length >= (_LONG_OBJECT if kind is dict else _LONG)
        start = self._beginning(value, path) if is_long else 0
        if kind is str:
            rest = value[start:]
        elif kind is dict:
            rest = dict(islice(value.items(), start, None)) if start else value.copy()
            self.shorten(rest, path)
        else:
            rest = self._items(value[start:], start, path)
        if is_long or len(self._paths) > known:
            self._paths[identity] = path
        if is_long:
            recent = self._recent.setdefault((kind, _name_in(path)), [])
            recent[:] = [(value, path), *recent[: _RECENT - 1]]
        return rest

    def _items(self, items: list[Json], start: int, path: _Path) -> list[Json]:
        # Rows of short cells hold nothing to share, and would take longer to walk than to write.
        sample = items[:: len(items) // 4] if len(items) > _SAMPLED_FROM else None
        if sample is not None and not any(map(_is_bulky, sample)):
            return items
        if sample is not None and self._unread is None and not start:
            # A run's first history usually only grows, so it is not walked until another comes.
            self._unread = items, path
            return items
        if self._unread and len(items) >= _LONG:
            self._read_first_list(*self._unread)
        for at, item in enumerate(items):
            kind = type(item)
            if kind is dict or kind is list or (kind is str and len(item) >= _LONG_TEXT):
                items[at] = self._value(item, (*path, start + at))
        return items

    def _read_first_list(self, items: list[Json], path: _Path) -> None:
        """Notes where its parts stand, for later copies. It has been written whole."""
        self._unread = ()
        copies, self.copies = self.copies, []
        self._items(items.copy(), 0, path)
        self.copies = copies

    def _beginning(self, value: Any, path: _Path) -> int:
        """How much of `value` a recent one of its name begins with. That is noted as a copy."""
        best, source = 0, path
        for earlier, at in self._recent.get((type(value), _name_in(path)), ()):
            if (length := _in_common(earlier, value)) > best:
                best, source = length, at
                if length == len(earlier):
                    break
        if best < _LONG or self._beginnings + best > _MOST_BEGINNINGS:
            return 0
        self._beginnings += best
        self.copies.append((path, source, best))
        return best


def _name_in(path: _Path) -> str | int:
    name = path[-1]
    return "" if name in ("input", "output") or type(name) is int else name


def _is_bulky(value: Json) -> bool:
    if isinstance(value, dict | list):
        return any(map(_is_bulky, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and len(value) >= _LONG_TEXT


def _in_common(one: Any, other: Any) -> int:
    if isinstance(one, str):
        return len(one) if other.startswith(one) else 0
    if isinstance(one, dict):
        keys = _first(ne, list(one), list(other))
        return min(keys, _in_common(list(one.values()), list(other.values()))) if keys else 0
    identical = _first(is_not, one, other)
    one, other = one[identical:], other[identical:]
    equal = _first(ne, one, other)
    # To Python, 1, 1.0 and True are equal, and so are objects with their keys in another order.
    is_same = not equal or _as_json(one[:equal]) == _as_json(other[:equal])
    return identical + equal * is_same


def _as_json(items: list[Json]) -> object:
    try:
        return to_json(items)
    except ValueError:  # A lone surrogate.
        return repr(items)


def _first(differ: Any, one: Sequence[Any], other: Sequence[Any]) -> int:
    return next(compress(count(), map(differ, one, other)), min(len(one), len(other)))


class _Size(NamedTuple):
    weight: int
    depth: int


class Restorer:
    """Puts the copies back into a run's parsed fields, which then share them."""

    def __init__(self, fields: dict[str, Json]) -> None:
        self._fields = fields
        self._sizes: dict[int, tuple[Json, _Size]] = {}
        """Of each container that has been copied, or is in one. Those may change no more."""
        self._heads: dict[int, tuple[Json, int, _Size]] = {}
        self._added: dict[_Path, int] = {}
        self._beginnings = 0

    def restore(self, copies: Json) -> None:
        """Raises `ValueError` for copies that no writer made."""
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
        if length is not None and length != len(value):
            value = dict(islice(value.items(), length)) if type(value) is dict else value[:length]
        size, holder = self._size(value), self._at(to[:-1])
        if id(holder) in self._sizes or len(to) + size.depth > MAX_DEPTH:
            raise ValueError("one of its copies changes another, or is nested too deeply")
        field = to[:3] if to[0] == "steps" else to[:1]
        self._added[field] = self._added.get(field, 0) + size.weight
        self._beginnings += 0 if length is None else len(value)
        if self._added[field] > _MOST_IN_A_VALUE or self._beginnings > _MOST_BEGINNINGS:
            raise ValueError("its copies make it larger than the limit")
        rest = holder[to[-1]]
        if length is not None:
            value = value | rest if type(value) is dict else value + rest
            if type(value) is list:
                self._heads[id(value)] = value, len(value) - len(rest), size
        holder[to[-1]] = value

    def _size(self, value: Json) -> _Size:
        """Each container is read once, however often it stands in `value`."""
        if not isinstance(value, dict | list):
            return _Size(len(value) if isinstance(value, str) else 0, 0)
        if known := self._sizes.get(id(value)):
            return known[1]
        _, start, (weight, depth) = self._heads.get(id(value), (None, 0, _Size(0, 1)))
        for item in value.values() if isinstance(value, dict) else value[start:]:
            inner = self._size(item)
            weight, depth = weight + _ITEM_WEIGHT + inner.weight, max(depth, inner.depth + 1)
        self._sizes[id(value)] = value, _Size(weight, depth)
        return _Size(weight, depth)
