"""The counts of what good runs do: a sample of them, since looking this closely is slow."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from culpable._scores.counts import Sum, Table, tables
from culpable._scores.shapes import ValueShape

SAMPLE = 600
"""The most runs in a sample. Past that, it is thinned to a quarter."""
MOST_WAYS = 96


def checksum_of(run_id: str) -> int:
    return zlib.crc32(run_id.encode(errors="surrogatepass"))


def stratum_of(run_id: str) -> int:
    """0 for three runs in four, 1 for three in four of the rest, and so on."""
    # Ids that count up differ in few bits, which the multiplication spreads.
    return (32 - (checksum_of(run_id) * 0x9E3779B1 & 0xFFFFFFFF).bit_length()) // 2


@dataclass(slots=True)
class RunCount(Sum):
    """A number of runs. The difference of two checksums tells which run one count lacks."""

    count: int = 0
    checksum: int = 0


@dataclass(slots=True)
class Habit(Sum):
    """The runs in which one question about an agent came up, and those with each answer."""

    runs: RunCount = field(default_factory=RunCount)
    ways: dict[str, RunCount] | None = field(default_factory=dict)
    """`None` if there are too many."""

    def add(self, ways: Iterable[str], checksum: int) -> None:
        counts = [self.runs]
        if self.ways is not None:
            counts += (self.ways.setdefault(way, RunCount()) for way in ways)
        for each in counts:
            each.count += 1
            each.checksum += checksum

    def merge(self, other: Self) -> None:
        self.runs.merge(other.runs)
        if self.ways is not None and other.ways is not None:
            for way, seen in other.ways.items():
                self.ways.setdefault(way, RunCount()).merge(seen)
        if other.ways is None or len(self.ways or ()) > MOST_WAYS:
            self.ways = None


@dataclass(slots=True)
class Habits(Sum):
    """The habits of every agent in some runs."""

    runs: int = 0
    habits: Table[Habit] = field(default_factory=tables(Habit, 8000))
    """By agent, question, and the one or two fields that it is about."""
    inputs: Table[ValueShape] = field(default_factory=tables(ValueShape, 2000))
    """By agent. A graph's nodes have none: what they receive, other nodes wrote."""
    changes: Table[ValueShape] = field(default_factory=tables(ValueShape, 2000))
    """By agent: what it wrote in place, where it did."""


@dataclass(slots=True)
class Sample(Sum):
    """The habits of the runs in the strata from `lowest` up, whatever order the runs came in."""

    lowest: int = 0
    strata: dict[str, Habits] = field(default_factory=dict)

    def merge(self, other: Self) -> None:
        self.lowest = max(self.lowest, other.lowest)
        for stratum, habits in other.strata.items():
            if int(stratum) >= self.lowest:
                self.strata.setdefault(stratum, Habits()).merge(habits)
        self.strata = {at: each for at, each in self.strata.items() if int(at) >= self.lowest}
        self.thin()

    def thin(self) -> None:
        """Drops the lowest strata until the rest are few enough."""
        while sum(each.runs for each in self.strata.values()) > SAMPLE:
            del self.strata[dropped := min(self.strata, key=int)]
            self.lowest = int(dropped) + 1

    def whole(self) -> Habits:
        habits = Habits()
        for each in self.strata.values():
            habits.merge(each)
        return habits
