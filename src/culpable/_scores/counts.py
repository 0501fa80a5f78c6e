"""Counts that add up alike in any order and stay small, and their JSON form."""

import dataclasses
import functools
import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress, repeat
from operator import ge
from typing import Any, Generic, Self, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

from culpable._model import Json

Key: TypeAlias = tuple[str, ...]

EXAMPLES = 5
ETC = "..."
_EXTREMES = 3
_DRAWN = 32
_BUCKET = 1.019
_SHORTEST_MS = 0.001
_LONGEST_MS = 1e12
_SERIAL = re.compile(r"(?=[a-f-]*\d)[0-9a-f-]{8,}|\d+")
_PARTS_KEPT = (None, None, 12, 8, 6, 4, 3, 2, 1, 0)
_hints = functools.cache(get_type_hints)


class Sum:
    """Base of the dataclasses that merge field by field."""

    __slots__ = ()

    def merge(self, other: Self) -> None:
        """Adds `other`, and shares nothing with it that could change."""
        for name in field_names(type(self)):  # type: ignore[arg-type]
            mine = getattr(self, name)
            if type(mine) is int:
                setattr(self, name, mine + getattr(other, name))
            else:
                mine.merge(getattr(other, name))


@functools.cache
def field_names(cls: Any) -> tuple[str, ...]:
    return tuple(each.name for each in dataclasses.fields(cls))


@dataclass(slots=True)
class Occurrences(Sum):
    """How often something happened, and the latest runs that it happened in."""

    count: int = 0
    ids: tuple[str, ...] = ()

    def add(self, ids: Sequence[str]) -> None:
        """Counts one occurrence in each run of `ids`, which are sorted."""
        latest = set(ids[-EXAMPLES:])
        self.count += len(ids)
        self.ids = _latest(latest if len(latest) == EXAMPLES else set(ids), self.ids)

    def merge(self, other: Self) -> None:
        if other.count:
            self.count += other.count
            self.ids = _latest(set(other.ids), self.ids)


def _latest(ids: set[str], more: Iterable[str]) -> tuple[str, ...]:
    ids.update(more)
    return tuple(sorted(ids)[-EXAMPLES:])


@dataclass(slots=True)
class Results(Sum):
    """The occurrences of a pass, a failure and neither."""

    passed: Occurrences = field(default_factory=Occurrences)
    failed: Occurrences = field(default_factory=Occurrences)
    unchecked: Occurrences = field(default_factory=Occurrences)

    @property
    def total(self) -> int:
        return self.passed.count + self.failed.count + self.unchecked.count

    def add(self, passed: bool | None, ids: Sequence[str]) -> None:
        (self.unchecked if passed is None else self.passed if passed else self.failed).add(ids)


@dataclass(slots=True)
class LatestText(Sum):
    """The text that came with the latest run's id."""

    id: str = ""
    text: str = ""

    def merge(self, other: Self) -> None:
        self.id, self.text = max((self.id, self.text), (other.id, other.text))


@dataclass(slots=True)
class DrawnTexts(Sum):
    """The texts of a sample of runs, which a hash of their ids draws alike in any order."""

    texts: tuple[tuple[int, str], ...] = ()

    def add(self, run_id: str, text: str) -> None:
        self._keep([(zlib.crc32(run_id.encode(errors="replace")), text)])

    def merge(self, other: Self) -> None:
        self._keep(other.texts)

    def commonest(self) -> str:
        return "".join(text for text, _ in Counter(t for _, t in self.texts).most_common(1))

    def _keep(self, pairs: Iterable[tuple[int, str]]) -> None:
        self.texts = tuple(sorted([*self.texts, *pairs])[:_DRAWN])


@dataclass(slots=True)
class Extremes(Sum):
    """The runs with the highest values."""

    top: tuple[tuple[float, str], ...] = ()

    def add(self, values: Sequence[float], ids: Sequence[str]) -> None:
        if values:
            least = max(sorted(values)[-_EXTREMES:][0], math.ulp(0))
            self._keep(compress(zip(values, ids, strict=True), map(ge, values, repeat(least))))

    def merge(self, other: Self) -> None:
        self._keep(other.top)

    def _keep(self, pairs: Iterable[tuple[float, str]]) -> None:
        self.top = tuple(sorted([*self.top, *pairs])[-_EXTREMES:])


@dataclass(slots=True)
class UsageCounts(Sum):
    """Latencies, as a histogram whose buckets are under 2% wide, and tokens."""

    buckets: Counter[int] = field(default_factory=Counter)
    slowest: Extremes = field(default_factory=Extremes)
    tokens_in: int = 0
    tokens_out: int = 0
    costliest: Extremes = field(default_factory=Extremes)

    def add(
        self,
        ids: Sequence[str],
        times: Sequence[Any],
        given: list[int] | None,
        made: list[int] | None,
    ) -> None:
        if given or made:
            given, made = given or [0] * len(ids), made or [0] * len(ids)
            self.tokens_in += sum(given)
            self.tokens_out += sum(made)
            self.costliest.add(list(map(int.__add__, given, made)), ids)
        if None in times or min(times) < _SHORTEST_MS or max(times) > _LONGEST_MS:
            known = [ms is not None and 0 <= ms <= _LONGEST_MS for ms in times]
            ids = list(compress(ids, known))
            times = [max(ms, _SHORTEST_MS) for ms in compress(times, known)]
        self.buckets.update(map(math.floor, map(math.log, times, repeat(_BUCKET))))
        self.slowest.add(times, ids)

    def merge(self, other: Self) -> None:
        self.buckets.update(other.buckets)
        self.slowest.merge(other.slowest)
        self.tokens_in += other.tokens_in
        self.tokens_out += other.tokens_out
        self.costliest.merge(other.costliest)

    def quantile(self, share: float) -> float | None:
        left = share * self.buckets.total()
        for bucket, count in sorted(self.buckets.items()):
            if (left := left - count) <= 0:
                return float(f"{_BUCKET ** (bucket + 0.5):.4g}")
        return None


V = TypeVar("V", bound=Sum)


class Table(Sum, Generic[V]):
    """Rows by key. Past `limit` rows, keys lose their serial numbers and then their last parts.

    Dropping rare rows instead would make the result depend on the order of the runs.
    """

    __slots__ = ("level", "limit", "new_row", "rows")

    def __init__(self, new_row: Callable[[], V], limit: int) -> None:
        self.new_row = new_row
        self.limit = limit
        self.level = 0
        self.rows: dict[Key, V] = {}

    def __getitem__(self, key: Key) -> V:
        """The row to add to. The limit holds once this table is merged into another."""
        if (row := self.rows.get(key)) is None:
            row = self.rows[key] = self.new_row()
        return row

    def merge(self, other: Self) -> None:
        if other.level > self.level:
            self.coarsen(other.level)
        for key, row in other.rows.items():
            self[_coarse(key, self.level) if self.level else key].merge(row)
        while len(self.rows) > self.limit:
            self.coarsen(self.level + 1)

    def coarsen(self, level: int) -> None:
        self.level = min(level, len(_PARTS_KEPT) - 1)
        self.rekey(lambda key: _coarse(key, self.level))

    def rekey(self, change: Callable[[Key], Key]) -> None:
        rows, self.rows = self.rows, {}
        for key, row in rows.items():
            if (kept := self.rows.setdefault(change(key), row)) is not row:
                kept.merge(row)


def tables(new_row: Callable[[], V], limit: int) -> Callable[[], Table[V]]:
    return functools.partial(Table, new_row, limit)


def _coarse(key: Key, level: int) -> Key:
    kept = _PARTS_KEPT[level]
    parts = tuple(_SERIAL.sub("#", part) for part in key[:kept])
    return parts if len(parts) == len(key) else (*parts, ETC)


def dumped(value: Any) -> Json:
    """Counts as JSON data, equal for equal counts. Fields at their defaults are left out."""
    if isinstance(value, Table):
        rows = [[list(key), dumped(value.rows[key])] for key in sorted(value.rows)]
        return {"level": value.level, "rows": rows}
    if isinstance(value, Sum):
        blank = _blank(type(value))  # type: ignore[arg-type]
        fields = ((name, dumped(getattr(value, name))) for name in blank)
        return {name: data for name, data in fields if data != blank[name]}
    if isinstance(value, dict):
        return {str(key): dumped(value[key]) for key in sorted(value)}
    return [dumped(item) for item in value] if isinstance(value, tuple) else value


@functools.cache
def _blank(cls: Any) -> dict[str, Json]:
    names = [each.name for each in dataclasses.fields(cls) if each.compare]
    return {name: dumped(getattr(cls(), name)) for name in names}


def loaded(annotation: Any, data: Json, blank: Any = None) -> Any:
    """The counts that `dumped` gave `data` for. Raises `ValueError` if it gave none."""
    origin, args = get_origin(annotation), get_args(annotation)
    if type(None) in args:
        return None if data is None else loaded(args[0], data)
    if origin is Table:
        return _table(args[0], _a(dict, data), blank)
    if origin is Counter:
        buckets = {int(key): loaded(int, count) for key, count in _a(dict, data).items()}
        if any(abs(bucket) > 10_000 for bucket in buckets):
            raise ValueError("a latency is out of range")
        return Counter(buckets)
    if origin is dict:
        return {key: loaded(args[1], item) for key, item in _a(dict, data).items()}
    if origin is tuple:
        kinds = args[:1] * len(_a(list, data)) if ... in args else args
        return tuple(loaded(*pair) for pair in zip(kinds, _a(list, data), strict=True))
    if issubclass(annotation, Sum):
        value = annotation()
        for name in _a(dict, data).keys() & field_names(annotation):
            setattr(value, name, loaded(_hints(annotation)[name], data[name], getattr(value, name)))
        return value
    if annotation is float and type(data) in (int, float) and abs(data) < math.inf:
        return data
    if annotation is int and not abs(_a(int, data)) < 2**63:
        raise ValueError("a count is out of range")
    return _a(annotation, data)


def _table(row: Any, data: dict[str, Json], table: Table[Any]) -> Table[Any]:
    table.coarsen(max(loaded(int, data.get("level")), 0))
    for key, fields in (_a(list, each) for each in _a(list, data.get("rows"))):
        table.rows[loaded(tuple[str, ...], key)] = loaded(row, fields)
    return table


def _a(kind: type, data: Json) -> Any:
    if type(data) is not kind:
        raise ValueError(f"expected {kind.__name__}, got {type(data).__name__}")
    return data
