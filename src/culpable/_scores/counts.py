"""Counts that add up alike in any order and stay small."""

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
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

Key: TypeAlias = tuple[Any, ...]
"""What a row of a table is about: some names, or the stops of a route."""

EXAMPLES = 5
"""How many ids of runs are kept with a count."""
ETC = "..."
"""Stands for the parts of a key that a full table dropped."""
_EXTREMES = 3
_DRAWN = 32
_BUCKET = 1.019
_SHORTEST_MS = 0.001
_LONGEST_MS = 1e12
_SERIAL = re.compile(r"(?=[a-f-]*\d)[0-9a-f-]{8,}|\d+")
_PARTS_KEPT = (None, None, 12, 8, 6, 4, 3, 2, 1, 0)
"""How many parts of each key a table keeps, by its level."""


class Stop(NamedTuple):
    """One agent on a route."""

    agent: str
    repeated: bool
    """It ran more than once."""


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
        if len(latest) < EXAMPLES:  # One run may have been read several times.
            latest = set(ids)
        self.ids = _latest(latest, self.ids)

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
        if passed is None:
            self.unchecked.add(ids)
        elif passed:
            self.passed.add(ids)
        else:
            self.failed.add(ids)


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
        """Returns the most frequent text of the sample, or `""` if it has none."""
        counts = Counter(text for _, text in self.texts)
        return max(counts, key=counts.__getitem__, default="")

    def _keep(self, pairs: Iterable[tuple[int, str]]) -> None:
        self.texts = tuple(sorted([*self.texts, *pairs])[:_DRAWN])


@dataclass(slots=True)
class Extremes(Sum):
    """The runs with the highest values."""

    top: tuple[tuple[float, str], ...] = ()

    def add(self, values: Sequence[float], ids: Sequence[str]) -> None:
        """Keeps the highest of these values, one for each run, if they are above 0."""
        if not values:
            return
        highest = sorted(values)[-_EXTREMES:]
        least = max(highest[0], math.ulp(0))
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
        tokens_in: list[int] | None,
        tokens_out: list[int] | None,
    ) -> None:
        """Counts some runs. Each argument is a column, with one value for each of `ids`."""
        if tokens_in or tokens_out:
            tokens_in = tokens_in or [0] * len(ids)
            tokens_out = tokens_out or [0] * len(ids)
            self.tokens_in += sum(tokens_in)
            self.tokens_out += sum(tokens_out)
            self.costliest.add(list(map(int.__add__, tokens_in, tokens_out)), ids)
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
        """Returns the latency in milliseconds that this share of the runs stayed within."""
        left = share * self.buckets.total()
        for bucket, count in sorted(self.buckets.items()):
            left -= count
            if left <= 0:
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
        """Returns the row to add to. The limit holds once this table is merged into another."""
        row = self.rows.get(key)
        if row is None:
            row = self.rows[key] = self.new_row()
        return row

    def merge(self, other: Self) -> None:
        if other.level > self.level:
            self.coarsen(other.level)
        for key, row in other.rows.items():
            self[self._coarse(key) if self.level else key].merge(row)
        while len(self.rows) > self.limit:
            self.coarsen(self.level + 1)

    def coarsen(self, level: int) -> None:
        """Folds rows together, the more of them the higher the level."""
        self.level = min(level, len(_PARTS_KEPT) - 1)
        self.rekey(self._coarse)

    def rekey(self, change: Callable[[Key], Key]) -> None:
        """Changes each key, and merges the rows that then have the same."""
        rows, self.rows = self.rows, {}
        for key, row in rows.items():
            kept = self.rows.setdefault(change(key), row)
            if kept is not row:
                kept.merge(row)

    def _coarse(self, key: Key) -> Key:
        parts = tuple(_SERIAL.sub("#", part) for part in key[: _PARTS_KEPT[self.level]])
        return parts if len(parts) == len(key) else (*parts, ETC)


def tables(new_row: Callable[[], V], limit: int) -> Callable[[], Table[V]]:
    """Returns a `default_factory` for a field that is a table."""
    return functools.partial(Table, new_row, limit)


class RouteTable(Table[V]):
    """A table whose keys are routes: tuples of `Stop`."""

    __slots__ = ()

    def _coarse(self, key: Key) -> Key:
        names = super()._coarse(tuple(stop.agent for stop in key))
        kept = key[: _PARTS_KEPT[self.level]]
        return tuple(map(Stop, names, [*(stop.repeated for stop in kept), False]))
