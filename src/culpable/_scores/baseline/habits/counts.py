"""The counts of what agents do in a sample of good runs.

A habit is a question about one agent, such as "where did this field come from?", with the number
of runs that gave each answer. An answer is called a way.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self, TypeAlias

from culpable._model import Json
from culpable._scores.baseline.habits.relations import Source
from culpable._scores.counts import Sum, Table, tables
from culpable._scores.shapes import ValueShape

SAMPLE = 600
"""The most runs in a sample. Past that, it is thinned to a quarter."""
MOST_WAYS = 96

# The questions whose ways are names.
SIGNS = "signs"
"""Which signs did the agent show?"""
BEFORE, AFTER, INSIDE = "before", "after", "inside"
"""Which agents ran before it, after it and inside it?"""
ONCE = "once"
"""Did it return just once? The only way is `ONCE` itself."""

# The questions whose ways are a `Source`.
SOURCE = "source"
"""Where in the input did this field of the output come from?"""
ARGUMENT = "argument"
"""Where in the results of earlier tools did this argument come from?"""

# The questions whose ways are a `Pair`.
CHOICE = "choice"
"""What was this field of the output, with which label in that field of the input?"""
ROUTE = "route"
"""Where did it route the run, with which label in this field of the input?"""
NEXT = "next"
"""Which step came next, with which label in this field of the output?"""
CONSTANT = "constant"
"""Which number was this field of the output? The label is `None`."""
PAIRED = (CHOICE, ROUTE, NEXT, CONSTANT)


class Pair(NamedTuple):
    """A label, and the result that went with it. `pair` makes one."""

    label: Json
    result: Json
    result_type: type
    """Keeps `1`, `1.0` and `True` apart."""


Way: TypeAlias = str | Source | Pair


def pair(label: Json, result: Json) -> Pair:
    return Pair(label, result, type(result))


def checksum_of(run_id: str) -> int:
    return zlib.crc32(run_id.encode(errors="surrogatepass"))


def stratum_of(run_id: str) -> int:
    """Return 0 for three runs in four, 1 for three in four of the rest, and so on."""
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
    ways: dict[Way, RunCount] | None = field(default_factory=dict)
    """`None` if there are too many."""

    def add(self, ways: Iterable[Way], checksum: int) -> None:
        """Count one run, which took these ways."""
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
        """Drop the lowest strata until the rest are few enough."""
        while sum(each.runs for each in self.strata.values()) > SAMPLE:
            dropped = min(self.strata, key=int)
            del self.strata[dropped]
            self.lowest = int(dropped) + 1

    def whole(self) -> Habits:
        """Return the habits of all the strata together."""
        habits = Habits()
        for each in self.strata.values():
            habits.merge(each)
        return habits
