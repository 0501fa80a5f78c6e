"""Quick copies of the usual values, whose texts are then searched for secrets all at once.

`walk.py` can copy anything. These give the same result several times faster, for small values,
for tables and for long lists of records or messages.
"""

from collections.abc import Iterable
from gc import get_referents
from itertools import chain
from math import isfinite
from operator import countOf
from typing import Any, Protocol

from culpable._model.record import Json
from culpable._model.snapshot.attributes import field_count
from culpable._model.snapshot.secrets import VALUE_KEYS, is_secret, name_in
from culpable._model.snapshot.texts import SHORT, are_plain, harmless_keys, is_harmless_key
from culpable._model.snapshot.unchanged import Mutables

LONG_LIST = 12
"""From this length on, a list is worth copying with a `ListCopy`."""

_SMALL_DEPTH = 5
_DEEPEST = 12  # A cycle is followed this far, and then left to the walk, which marks it.
_WIDEST = 16
_LONG_TEXT = 2000  # In a small value, a shorter text is not worth remembering.
_END_OF_A_TEXT = 40
_BITS = 64
_NUMBERS = frozenset({int, float})
_SCALARS = _NUMBERS | {str, bool, type(None)}


class Irregular(Exception):
    """A list is too large or too deep to be copied quickly."""


def small_copy(value: Any) -> Json:
    """Return a copy of a small dict or list that needs no placeholder, or else `None`."""
    texts: list[str] = []
    copy = _small_copy(value, texts, _SMALL_DEPTH)
    if copy is None or not are_plain(texts):
        return None
    return copy


def _small_copy(value: Any, texts: list[str], depth: int) -> Json:
    """Copy a dict or a list with `depth` levels within it at most. Add its strings to `texts`."""
    if len(value) > _WIDEST:
        return None
    copy = value.copy()
    entries: Iterable[tuple[Any, Any]]
    if type(copy) is dict:
        if not harmless_keys.issuperset(copy):
            return None
        if len(copy) > 4 and depth > 2:  # Wide and deep, it could hold the same part many times.
            depth = 2
        entries = copy.items()
    else:
        if len(copy) == 2 and _may_name_a_secret(copy[0]):
            return None
        if len(copy) > 3:  # A longer list of containers is worth sharing, which takes a walk.
            depth = 0
        entries = enumerate(copy)
    for key, item in entries:
        kind = type(item)
        if kind is str and len(item) < _LONG_TEXT:
            texts.append(item)
        elif kind is dict or kind is list:
            if not item:
                copy[key] = kind()
                continue
            inner = _small_copy(item, texts, depth - 1) if depth else None
            if inner is None:
                return None
            copy[key] = inner
        elif kind is int:
            if item.bit_length() > _BITS:
                return None
        elif not (item is None or kind is bool or (kind is float and isfinite(item))):
            return None
    return copy


class Reader(Protocol):
    """What reads the values that a `ListCopy` cannot."""

    seen: Mutables

    def value(self, value: Any, path: tuple[int, ...]) -> Json: ...

    def text(self, text: str) -> str: ...


class ListCopy:
    """Copies one list, with the dicts, lists and pydantic models within it.

    Args:
        walk: Is given the long texts and whatever is not plain data. Its `seen` gains the rest.
        path: Where the walk has got to.
        items: How many items there is room for, at all depths. It is counted down.
        characters: The same for the characters of the texts that `walk` is not given.
    """

    __slots__ = ("_path", "_seen", "_walk", "characters", "items", "texts_by_item")

    def __init__(self, walk: Reader, path: tuple[int, ...], items: int, characters: int) -> None:
        self._walk = walk
        self._path = path
        self._seen = walk.seen
        self.items = items
        self.characters = characters
        self.texts_by_item: list[list[str]] = []
        """After `one_by_one`, the texts within each item. Of a long text it has only the end."""

    def one_by_one(self, items: list[Any]) -> list[Json]:
        """Return the snapshot of each item. Raises `Irregular`."""
        self._count(len(items))
        snapshots = []
        for item in items:
            texts: list[str] = []
            snapshots.append(self._copy(item, texts, 1))
            self.texts_by_item.append(texts)
        if not self._fit_as_they_are(list(chain.from_iterable(self.texts_by_item))):
            for index, texts in enumerate(self.texts_by_item):
                if not are_plain(texts):
                    snapshots[index] = self._walk.value(items[index], self._path)
        return snapshots

    def as_table(self, items: list[Any]) -> list[Json] | None:
        """Return a copy of a list of scalars, or of dicts of scalars, or else `None`.

        It reads a column at a time, so that the loops run in C. Raises `Irregular`.
        """
        if type(items[0]) is not dict:
            if type(items[0]) not in _SCALARS or not self._are_plain_columns([items]):
                return None
            self._count(len(items))
            return items.copy()
        if countOf(map(type, items), dict) < len(items):
            return None
        if not _SCALARS.issuperset(map(type, items[0].values())):
            return None
        size = len(items) + sum(map(len, items))
        if size > self.items:
            raise Irregular
        rows = list(map(dict.copy, items))
        # Rows that differ in their keys put unlike cells into one column, which only costs time.
        cells, width = get_referents(*rows), len(rows[0]) or 1
        columns = [cells[index::width] for index in range(width)]
        if _may_name_secrets(rows) or not self._are_plain_columns(columns):
            return None
        self._count(size)
        self._seen.containers += items
        return rows

    def _are_plain_columns(self, columns: list[list[Any]]) -> bool:
        """Whether each cell is a scalar that is its own snapshot."""
        texts: list[str] = []
        for column in filter(None, columns):
            for kind, cells in _by_type(column).items():
                if kind is str:
                    texts += cells
                elif kind not in _SCALARS or (kind in _NUMBERS and not _are_finite(cells)):
                    return False
        return self._fit_as_they_are(texts)

    def _count(self, items: int) -> None:
        self.items -= items
        if self.items < 0:
            raise Irregular

    def _fit_as_they_are(self, texts: list[str]) -> bool:
        """Count some texts, and return whether each is its own snapshot."""
        self.characters -= sum(map(len, texts))
        if self.characters < 0:
            raise Irregular
        return are_plain(texts)

    def _copy(self, value: Any, texts: list[str], depth: int) -> Json:
        """Return the snapshot of any value, but for its `texts`, which are still to be searched."""
        kind = type(value)
        if kind is list:
            return self._list(value, texts, depth)
        if kind is dict:
            self._seen.containers.append(value)
            copy = value.copy()
        else:
            copy = self._fields_of(value)
        if copy is None or not (harmless_keys.issuperset(copy) or all(map(is_harmless_key, copy))):
            return self._walk.value(value, self._path)
        return self._fill_in(copy, copy.items(), texts, depth)

    def _fields_of(self, value: Any) -> dict[str, Any] | None:
        """Return a copy of a pydantic model's fields, if it has just those that it declares."""
        declared = field_count(type(value))  # type: ignore[arg-type]
        if not declared:
            return None
        fields: dict[str, Any] = value.__dict__
        extra = value.__pydantic_extra__
        if extra or len(fields) != declared:
            return None
        self._seen.models.append(value)
        if extra is not None:
            self._seen.containers.append(extra)
        return fields.copy()

    def _list(self, value: list[Any], texts: list[str], depth: int) -> Json:
        copy = value.copy()
        if len(copy) == 2 and _may_name_a_secret(copy[0]):
            return self._walk.value(value, self._path)
        self._seen.containers.append(value)
        if len(copy) >= LONG_LIST:
            table = self.as_table(copy)
            if table:
                return table
        return self._fill_in(copy, enumerate(copy), texts, depth)

    def _fill_in(
        self, copy: Any, entries: Iterable[tuple[Any, Any]], texts: list[str], depth: int
    ) -> Json:
        """In a shallow copy, replace each of the `entries` that is not its own snapshot."""
        self.items -= len(copy)
        if self.items < 0 or depth > _DEEPEST:
            raise Irregular
        for key, item in entries:
            if item is None:
                continue
            kind = type(item)
            if kind is str:
                if len(item) <= SHORT:
                    texts.append(item)
                else:
                    copy[key] = self._walk.text(item)
                    texts.append(item[-_END_OF_A_TEXT:])
            elif (kind is dict or kind is list) and not item:
                self._seen.containers.append(item)
                copy[key] = {} if kind is dict else []
            elif kind is int and item.bit_length() <= _BITS:
                continue
            elif not (kind is bool or (kind is float and isfinite(item))):
                copy[key] = self._copy(item, texts, depth + 1)
        return copy


def _may_name_a_secret(first: object) -> bool:
    """Whether a list of two that begins with this item may be a header with a secret."""
    return type(first) is bytes or (type(first) is str and is_secret(first))


def _may_name_secrets(rows: list[dict[str, Any]]) -> bool:
    """Whether some rows need a closer look at their keys, or at the names in them."""
    keys = set().union(*rows)
    if not all(map(is_harmless_key, keys - VALUE_KEYS)):
        return True
    if keys.isdisjoint(VALUE_KEYS):
        return False
    return any(map(is_secret, filter(None, map(name_in, rows))))


def _by_type(cells: list[Any]) -> dict[type, list[Any]]:
    first = type(cells[0])
    if countOf(map(type, cells), first) == len(cells):
        return {first: cells}
    return {kind: [cell for cell in cells if type(cell) is kind] for kind in set(map(type, cells))}


def _are_finite(numbers: list[Any]) -> bool:
    try:
        return isfinite(sum(numbers, 0.0))
    except OverflowError:
        return False
