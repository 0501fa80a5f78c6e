"""Compares two sets of runs: how often each shows a trait, and whether chance explains that.

Drift compares today's runs with a baseline. Associations compare failed runs with good ones.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, TypeVar

from culpable._scores.counts import Key, Occurrences, Table
from culpable._scores.shapes import ValueShape
from culpable._scores.tally import INPUT

K = TypeVar("K", str, Key)


class Trait(NamedTuple):
    """Something that a run may show, counted in the usual runs and in the examined ones.

    Each total is the number of runs that could have shown it.
    """

    usual: Occurrences
    usual_total: int
    examined: Occurrences
    examined_total: int

    @property
    def before(self) -> tuple[int, int]:
        """In how many of the usual runs it shows, out of how many."""
        return min(self.usual.count, self.usual_total), self.usual_total

    @property
    def after(self) -> tuple[int, int]:
        """In how many of the examined runs it shows, out of how many."""
        return min(self.examined.count, self.examined_total), self.examined_total

    @property
    def is_comparable(self) -> bool:
        return bool(self.usual_total and self.examined_total)

    @property
    def is_one_sided(self) -> bool:
        """Whether one of the two sets lacks it altogether."""
        return not (self.before[0] and self.after[0])

    @property
    def rose(self) -> bool:
        return self.after[0] * self.usual_total > self.before[0] * self.examined_total

    @property
    def chance(self) -> float:
        """The chance of so large a difference: twice the smaller tail of Fisher's exact test."""
        (low, low_of), (high, high_of) = self.before, self.after
        if low * high_of > high * low_of:
            (low, low_of), (high, high_of) = self.after, self.before
        ways = _log_choose(low_of, low) + _log_choose(high_of, high)
        tail = term = math.exp(ways - _log_choose(low_of + high_of, low + high))
        while low and high < high_of and term > tail * 1e-9:
            term *= low * (high_of - high) / ((low_of - low + 1) * (high + 1))
            low, high, tail = low - 1, high + 1, tail + term
        return min(1.0, 2 * tail)

    def chance_that_all_are_among(self, runs: int) -> float:
        """Return the chance that all the runs which show it fall in a given set of so many."""
        count = self.before[0] + self.after[0]
        if count > runs:
            return 0.0
        total = self.usual_total + self.examined_total
        return math.exp(_log_choose(runs, count) - _log_choose(total, count))


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def traits_in(
    usual: Mapping[K, Occurrences],
    usual_total: int,
    examined: Mapping[K, Occurrences],
    examined_total: int,
) -> dict[K, Trait]:
    """Return a trait for each key that either set has, in the order of the keys."""
    never = Occurrences()
    return {
        key: Trait(usual.get(key, never), usual_total, examined.get(key, never), examined_total)
        for key in sorted(usual.keys() | examined.keys())
    }


class Place(NamedTuple):
    """One place in a value, with its shape in the usual runs and in the examined ones."""

    usual: ValueShape
    examined: ValueShape
    path: str = ""
    is_in_a_list: bool = False
    field: "Field | None" = None
    """What it is in the object around it, if there is one."""

    @property
    def is_in_both(self) -> bool:
        return bool(self.usual.present.count and self.examined.present.count)

    def trait(self, usual: Occurrences, examined: Occurrences) -> Trait:
        """Return a trait that any run with a value here could have shown."""
        return Trait(usual, self.usual.present.count, examined, self.examined.present.count)

    def types(self) -> dict[str, Trait]:
        """Return each type that the value had in either set."""
        usual, examined = self.usual, self.examined
        return traits_in(usual.types, usual.present.count, examined.types, examined.present.count)

    def walk(self, ignored_keys: Collection[str] = ()) -> Iterator["Place"]:
        """Yield this place and, if both sets have values here, all the places within it."""
        yield self
        if not self.is_in_both:
            return
        usual, examined = self.usual, self.examined
        usual_total, examined_total = usual.objects.count, examined.objects.count
        if usual.fields is not None and examined.fields is not None:
            for key in sorted(usual.fields.keys() | examined.fields.keys()):
                if key in ignored_keys:
                    continue
                before = usual.fields.get(key) or ValueShape(absent=usual.objects)
                after = examined.fields.get(key) or ValueShape(absent=examined.objects)
                present = Trait(before.present, usual_total, after.present, examined_total)
                absent = Trait(before.absent, usual_total, after.absent, examined_total)
                path = f"{self.path}.{key}" if self.path else key
                place = Place(before, after, path, self.is_in_a_list, Field(self, present, absent))
                yield from place.walk(ignored_keys)
        if usual.items and examined.items:
            items = Place(usual.items, examined.items, f"{self.path}[]", is_in_a_list=True)
            yield from items.walk(ignored_keys)


class Field(NamedTuple):
    """How often the objects at the place `holder` had one field, and how often they lacked it."""

    holder: Place
    present: Trait
    absent: Trait


def values_in_both(
    usual: Table[ValueShape], examined: Table[ValueShape]
) -> Iterator[tuple[str, str, Place]]:
    """Yield each value that both sets have, with its producer and consumer as in `Tally.shapes`."""
    for key in sorted(usual.rows.keys() & examined.rows.keys()):
        producer, consumer = (*key, INPUT)[:2]
        yield producer, consumer, Place(usual.rows[key], examined.rows[key])
