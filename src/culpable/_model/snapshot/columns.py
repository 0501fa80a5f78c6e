"""Copying many like values at once, a column at a time, so that the loops run in C."""

import functools
import math
from collections.abc import Callable
from itertools import chain, islice, repeat
from operator import attrgetter, itemgetter
from typing import Any

from culpable._model.frameworks import is_runnable
from culpable._model.record import Json
from culpable._model.snapshot.in_text import may_hold_secrets
from culpable._model.snapshot.secrets import VALUE_KEYS, is_secret, name_in
from culpable._model.snapshot.unchanged import Mutables

_DEPTH = 6  # A cycle would be followed this far, and then left to the walk that marks it.
_PLAIN = frozenset({type(None), bool})
_fields = attrgetter("__dict__")
_extras = attrgetter("__pydantic_extra__")


class Irregular(Exception):
    """The values must be read one by one."""


class Columns:
    """Handles only what needs no cutting, redacting or placeholder, and passes on the rest."""

    def __init__(
        self,
        one: Callable[[Any], Json],
        is_safe: Callable[[Any], bool],
        items: int,
        characters: int,
    ) -> None:
        self._one = one
        self._is_safe = is_safe
        self.items = items
        self.characters = characters
        self.seen = Mutables()

    def copy(self, values: list[Any], depth: int = 0) -> list[Json]:
        """The snapshot of each value: `values` itself, if they are their own."""
        self.items -= len(values)
        if depth > _DEPTH or self.items < 0:
            raise Irregular
        first = type(values[0])
        types = list(map(type, values))
        if types.count(first) == len(types):
            return self._alike(values, first, depth)
        groups = {kind: [v for v in values if type(v) is kind] for kind in set(types) - _PLAIN}
        copies = {kind: self._alike(group, kind, depth) for kind, group in groups.items()}
        changed = {kind: iter(copy) for kind, copy in copies.items() if copy is not groups[kind]}
        if not changed:
            return values
        return [next(changed[type(v)]) if type(v) in changed else v for v in values]

    def _alike(self, values: list[Any], kind: Any, depth: int) -> list[Json]:
        if kind is str:
            return self._strings(values)
        if kind in _PLAIN or (kind in (int, float) and _are_finite(values)):
            return values
        if kind is dict or kind is list:
            self.seen.containers += values
            if not any(values):
                return list(map(kind.copy, values))
            return self._rows(values, depth) if kind is dict else self._lists(values, depth)
        if _is_model(kind):
            return self._models(values, kind, depth)
        return list(map(self._one, values))

    def _strings(self, values: list[str]) -> list[Json]:
        self.characters -= sum(map(len, values))
        if self.characters < 0:
            raise Irregular
        joined = "\n".join(values)
        is_plain = joined.isascii() and not may_hold_secrets(joined)
        return values if is_plain else list(map(self._one, values))

    def _rows(self, rows: list[dict[Any, Any]], depth: int) -> list[Json]:
        copies = list(map(dict.copy, rows))
        keys = set(copies[0])
        columns = _columns(copies, keys)
        if columns is None:
            keys = keys.union(*copies)
            if len(keys) * len(copies) > 4 * sum(map(len, copies)) + 64:
                raise Irregular
            columns = {key: list(map(dict.get, copies, repeat(key))) for key in keys}
        if not all(map(self._is_safe, keys - VALUE_KEYS)):
            raise Irregular
        if not keys.isdisjoint(VALUE_KEYS) and any(
            map(is_secret, filter(None, map(name_in, rows)))
        ):
            raise Irregular
        for key, column in columns.items():
            if (copy := self.copy(column, depth + 1)) is not column:
                for row, value in zip(copies, copy, strict=True):
                    if key in row:
                        row[key] = value
        return copies

    def _lists(self, lists: list[list[Any]], depth: int) -> list[Json]:
        copies = list(map(list.copy, lists))
        if sum(map(len, copies)) > self.items:
            raise Irregular
        names = {each[0] for each in copies if len(each) == 2 and type(each[0]) in (str, bytes)}
        if any(type(name) is bytes or is_secret(name) for name in names):  # Perhaps headers.
            return list(map(self._one, lists))
        flat = list(chain.from_iterable(copies))
        if not flat or (copy := self.copy(flat, depth + 1)) is flat:
            return copies
        items = iter(copy)
        return [list(islice(items, len(each))) for each in copies]

    def _models(self, models: list[Any], kind: Any, depth: int) -> list[Json]:
        fields = list(map(_fields, models))
        extras = [extra for extra in map(_extras, models) if extra is not None]
        if any(extras) or sum(map(len, fields)) != len(kind.__pydantic_fields__) * len(models):
            raise Irregular
        self.seen.models += models
        self.seen.containers += extras
        return self._rows(fields, depth)


def _columns(rows: list[dict[Any, Any]], keys: set[Any]) -> dict[Any, list[Any]] | None:
    """The columns of rows that all have just these keys."""
    if sum(map(len, rows)) != len(keys) * len(rows):
        return None
    try:
        return {key: list(map(itemgetter(key), rows)) for key in keys}
    except KeyError:
        return None


def _are_finite(numbers: list[Any]) -> bool:
    try:
        return math.isfinite(sum(numbers, 0.0))
    except OverflowError:
        return False


def _is_model(kind: type) -> bool:
    return is_data_model(kind) and not kind.__pydantic_root_model__  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=512)
def is_data_model(kind: type) -> bool:
    """A pydantic model that is no LangChain runnable, which would hold a client and not data."""
    return hasattr(kind, "__pydantic_fields_set__") and not is_runnable(kind)
