"""Counters that stay small, and whose sum does not depend on the order of the runs."""

import dataclasses
import functools
import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from operator import add
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

Key: TypeAlias = tuple[Any, ...]
"""What a row of a table is about: some names, or the stops of a route."""

ETC = "..."
"""Stands for the parts of a key that a full table dropped."""
_EXAMPLES = 5
"""How many ids of runs are kept with a count."""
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

    @classmethod
    def total_of(cls, parts: Iterable[Self]) -> Self:
        """Return the sum of some counts, as a new one."""
        total = cls()
        for part in parts:
            total.merge(part)
        return total

    def merge(self, other: Self) -> None:
        """Add `other`, and share nothing with it that could change."""
        for name in field_names(type(self)):  # type: ignore[arg-type]
            mine, theirs = getattr(self, name), getattr(other, name)
            if isinstance(mine, Sum):
                mine.merge(theirs)
            else:
                mine += theirs
                setattr(self, name, mine)


@functools.cache
def field_names(cls: Any) -> tuple[str, ...]:
    return tuple(each.name for each in dataclasses.fields(cls))


@dataclass(slots=True)
class Occurrences(Sum):
    """How often something happened, and the latest runs that it happened in."""

    count: int = 0
    ids: tuple[str, ...] = ()

    @property
    def latest_first(self) -> tuple[str, ...]:
        return self.ids[::-1]

    def add(self, ids: Sequence[str]) -> None:
        """Count one occurrence in each run of `ids`, which are sorted."""
        self.count += len(ids)
        latest = set(ids[-_EXAMPLES:])
        if len(latest) < _EXAMPLES:  # One run may have been read several times.
            latest = set(ids)
        self.ids = tuple(sorted(latest.union(self.ids))[-_EXAMPLES:])

    def merge(self, other: Self) -> None:
        if not other.count:
            return
        self.count += other.count
        if self.ids:
            self.ids = tuple(sorted({*self.ids, *other.ids})[-_EXAMPLES:])
        else:
            self.ids = other.ids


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
        draw = zlib.crc32(run_id.encode(errors="replace"))
        self.texts = tuple(sorted([*self.texts, (draw, text)])[:_DRAWN])

    def merge(self, other: Self) -> None:
        self.texts = tuple(sorted(self.texts + other.texts)[:_DRAWN])

    def commonest(self) -> str:
        """Return the most frequent text of the sample, or `""` if it has none."""
        counts = Counter(text for _, text in self.texts)
        return max(counts, key=counts.__getitem__, default="")


@dataclass(slots=True)
class Extremes(Sum):
    """The highest values above 0, each with its run's id, the highest last."""

    top: tuple[tuple[float, str], ...] = ()

    def add(self, pairs: Iterable[tuple[float, str]]) -> None:
        highest = nlargest(_EXTREMES, [*self.top, *pairs])
        self.top = tuple(pair for pair in reversed(highest) if pair[0] > 0)

    def merge(self, other: Self) -> None:
        self.add(other.top)


@dataclass(slots=True)
class UsageCounts(Sum):
    """Latencies, as a histogram whose buckets are under 2% wide, and tokens."""

    buckets: Counter[int] = field(default_factory=Counter)
    slowest: Extremes = field(default_factory=Extremes)
    tokens_in: int = 0
    tokens_out: int = 0
    costliest: Extremes = field(default_factory=Extremes)

    def add_latencies(self, ids: Sequence[str], latencies: Iterable[float | None]) -> None:
        """Count one latency, in milliseconds, for each of `ids`."""
        timed = [
            (max(latency, _SHORTEST_MS), run_id)
            for latency, run_id in zip(latencies, ids, strict=True)
            if latency is not None and 0 <= latency <= _LONGEST_MS
        ]
        self.buckets.update([math.floor(math.log(latency, _BUCKET)) for latency, _ in timed])
        self.slowest.add(timed)

    def add_tokens(self, ids: Sequence[str], tokens_in: list[int], tokens_out: list[int]) -> None:
        """Count one number of tokens read, and one of tokens written, for each of `ids`."""
        if any(tokens_in) or any(tokens_out):
            self.tokens_in += sum(tokens_in)
            self.tokens_out += sum(tokens_out)
            self.costliest.add(zip(map(add, tokens_in, tokens_out), ids, strict=True))

    def quantile(self, share: float) -> float | None:
        """Return the latency in milliseconds that this share of the runs stayed within."""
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
        """Return the row to add to. The limit holds once this table is merged into another."""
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
        """Fold rows together, the more of them the higher the level."""
        self.level = min(level, len(_PARTS_KEPT) - 1)
        self.rekey(self._coarse)

    def as_coarse_as(self, other: Self) -> Self:
        """Return this table, or a copy whose rows are folded as far as those of `other`."""
        if self.level >= other.level:
            return self
        copy = type(self)(self.new_row, self.limit)
        copy.level = other.level
        copy.merge(self)
        return copy

    def rekey(self, change: Callable[[Key], Key]) -> None:
        """Change each key, and merges the rows that then have the same."""
        rows, self.rows = self.rows, {}
        for key, row in rows.items():
            kept = self.rows.setdefault(change(key), row)
            if kept is not row:
                kept.merge(row)

    def _coarse(self, key: Key) -> Key:
        parts = tuple(_SERIAL.sub("#", part) for part in key[: _PARTS_KEPT[self.level]])
        return parts if len(parts) == len(key) else (*parts, ETC)


def tables(new_row: Callable[[], V], limit: int) -> Callable[[], Table[V]]:
    """Return a `default_factory` for a field that is a table."""
    return functools.partial(Table, new_row, limit)


class RouteTable(Table[V]):
    """A table whose keys are routes: tuples of `Stop`."""

    __slots__ = ()

    def _coarse(self, key: Key) -> Key:
        names = super()._coarse(tuple(stop.agent for stop in key))
        kept = key[: _PARTS_KEPT[self.level]]
        return tuple(map(Stop, names, [*(stop.repeated for stop in kept), False]))
