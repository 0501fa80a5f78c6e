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
from culpable._model.values.parsing import MAX_DEPTH

_Path: TypeAlias = tuple[str | int, ...]
Copy: TypeAlias = tuple[_Path, _Path] | tuple[_Path, _Path, int]

_LONG_TEXT = 200
_LONG = 4
"""The fewest items that are worth a copy."""
_LONG_OBJECT = 12
_SAMPLED_FROM = 32
"""Of a longer list, a few items are looked at before all of them are."""
_RECENT = 4
_MOST_BEGINNINGS = 400_000_000
"""The items and characters, in all, that a reader may have to put before others."""
_MOST_IN_A_VALUE = 200_000_000
"""Well above the limits of a snapshot, and far below what copies of copies can make."""
_ITEM_WEIGHT = 20


class Shortener:
    """Takes the repeats out of one run's records, and changes none of their values.

    Example:
        shortener = Shortener()
        shortener.shorten(step_fields, ("steps", 0))
        line = {"run": {"steps": [step_fields]}, "copies": shortener.copies}
    """

    def __init__(self) -> None:
        self.copies: list[Copy] = []
        self._paths: dict[object, _Path] = {}
        """Where each long text, and by its `id` each container worth a copy, first stood."""
        self._recent: dict[tuple[type, str | int], list[tuple[Any, _Path]]] = {}
        """The last few long values of each type and name, which a new one may begin with."""
        self._beginnings = 0
        """The length of all the beginnings that have been left out."""
        self._unread: tuple[list[Json], _Path] | None = None
        """The run's first long history, while its items have not been looked at."""
        self._may_leave_unread = True

    def shorten(self, fields: dict[str, Json], path: _Path) -> None:
        """Replace those of a record's fields that hold a repeat. `path` leads to the record."""
        for key, value in compress(fields.items(), fields.values()):  # Skips the empty ones.
            kind = type(value)
            if kind is dict or kind is list or (kind is str and len(value) >= _LONG_TEXT):
                fields[key] = self._shortened(value, (*path, key))

    def _shortened(self, value: Any, path: _Path) -> Json:
        """Return what is left to write of a text, a list or an object."""
        kind = type(value)
        identity = value if kind is str else id(value)
        source = self._paths.get(identity)
        if source:
            self.copies.append((path, source))
            return None

        paths_before = len(self._paths)
        is_long = len(value) >= (_LONG_OBJECT if kind is dict else _LONG)
        start = 0
        if is_long:
            start = self._copy_beginning(value, path)
        if kind is str:
            rest = value[start:]
        elif kind is list:
            rest = self._shortened_items(value[start:], start, path)
        else:
            rest = dict(islice(value.items(), start, None)) if start else value.copy()
            self.shorten(rest, path)

        holds_something_long = len(self._paths) > paths_before
        if is_long or holds_something_long:
            self._paths[identity] = path
        if is_long:
            recent = self._recent.setdefault((kind, _name_in(path)), [])
            recent.insert(0, (value, path))
            del recent[_RECENT:]
        return rest

    def _shortened_items(self, items: list[Json], start: int, path: _Path) -> list[Json]:
        """Shorten, in place, the items that a list has from `start` on."""
        if len(items) > _SAMPLED_FROM:
            sample = items[:: len(items) // 4]
            if not any(map(_is_bulky, sample)):
                return items  # Rows of short cells would take longer to walk than to write.
            if self._may_leave_unread and not start:
                # A run's first history usually only grows, so it is not walked until another comes.
                self._unread = items, path
                self._may_leave_unread = False
                return items
        if self._unread and len(items) >= _LONG:
            self._read_first_list(*self._unread)
        for at, item in enumerate(items):
            kind = type(item)
            if kind is dict or kind is list or (kind is str and len(item) >= _LONG_TEXT):
                items[at] = self._shortened(item, (*path, start + at))
        return items

    def _read_first_list(self, items: list[Json], path: _Path) -> None:
        """Note where a list's parts stand, for later copies. The list has been written whole."""
        self._unread = None
        copies = self.copies
        self.copies = []
        self._shortened_items(items.copy(), 0, path)
        self.copies = copies

    def _copy_beginning(self, value: Any, path: _Path) -> int:
        """Note a copy of what `value` shares with the start of a recent one. Return its length."""
        longest, source = 0, path
        for earlier, earlier_path in self._recent.get((type(value), _name_in(path)), ()):
            length = _common_length(earlier, value)
            if length > longest:
                longest, source = length, earlier_path
                if length == len(earlier):
                    break
        if longest < _LONG or self._beginnings + longest > _MOST_BEGINNINGS:
            return 0
        self._beginnings += longest
        self.copies.append((path, source, longest))
        return longest


def _name_in(path: _Path) -> str | int:
    """Return the key that a value stands under. Inputs, outputs and items all count as unnamed."""
    name = path[-1]
    if name in ("input", "output") or type(name) is int:
        return ""
    return name


def _is_bulky(value: Json) -> bool:
    """Whether there is a long text anywhere in a value."""
    if isinstance(value, dict):
        return any(map(_is_bulky, value.values()))
    if isinstance(value, list):
        return any(map(_is_bulky, value))
    return isinstance(value, str) and len(value) >= _LONG_TEXT


def _common_length(one: Any, other: Any) -> int:
    """Return how many characters, keys or items two values of one type begin with alike."""
    if isinstance(one, str):
        return len(one) if other.startswith(one) else 0
    if isinstance(one, dict):
        keys = _first_difference(ne, list(one), list(other))
        if not keys:
            return 0
        return min(keys, _common_length(list(one.values()), list(other.values())))
    identical = _first_difference(is_not, one, other)
    one, other = one[identical:], other[identical:]
    equal = _first_difference(ne, one, other)
    # To Python, 1, 1.0 and True are equal, and so are objects with their keys in another order.
    if equal and _as_json(one[:equal]) == _as_json(other[:equal]):
        return identical + equal
    return identical


def _as_json(items: list[Json]) -> object:
    try:
        return to_json(items)
    except ValueError:  # A lone surrogate.
        return repr(items)


def _first_difference(differ: Any, one: Sequence[Any], other: Sequence[Any]) -> int:
    """Return the first place at which two sequences differ, or the length of the shorter."""
    places = compress(count(), map(differ, one, other))  # A loop in Python is several times slower.
    return next(places, min(len(one), len(other)))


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
        if self._added[field] > _MOST_IN_A_VALUE or self._beginnings > _MOST_BEGINNINGS:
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
