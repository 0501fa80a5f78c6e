"""Compares two sets of runs: how often each shows a trait, and whether chance explains that.

Drift compares today's runs with a baseline. Associations compare failed runs with good ones.
"""

from collections.abc import Iterator
from typing import NamedTuple

from culpable._scores import statistics
from culpable._scores.counts import Occurrences
from culpable._scores.shapes import ValueShape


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
    def shares(self) -> tuple[float, float]:
        """Its share of the usual runs, and of the examined ones."""
        return self.before[0] / self.usual_total, self.after[0] / self.examined_total

    @property
    def chance(self) -> float:
        """The chance of so large a difference, by Fisher's exact test."""
        return statistics.difference(self.before, self.after)

    @property
    def chances_of_one_side(self) -> tuple[float, float]:
        """The chance that all the runs which show it are usual ones, and that none are."""
        count = self.before[0] + self.after[0]
        total = self.usual_total + self.examined_total
        return (
            statistics.all_within(count, self.usual_total, total),
            statistics.all_within(count, self.examined_total, total),
        )


class Place(NamedTuple):
    """One place in a value, with its shape in the usual runs and in the examined ones."""

    usual: ValueShape
    examined: ValueShape
    path: str = ""
    is_in_a_list: bool = False

    @property
    def is_in_both(self) -> bool:
        return bool(self.usual.present.count and self.examined.present.count)

    def trait(self, usual: Occurrences | None, examined: Occurrences | None) -> Trait:
        """Returns a trait that any run with a value here could have shown."""
        return Trait(
            usual or Occurrences(),
            self.usual.present.count,
            examined or Occurrences(),
            self.examined.present.count,
        )

    def types(self) -> Iterator[tuple[str, Trait]]:
        """Yields each type that the value had in either set."""
        usual, examined = self.usual.types, self.examined.types
        for name in sorted(usual.keys() | examined.keys()):
            yield name, self.trait(usual.get(name), examined.get(name))

    def words(self) -> Iterator[tuple[str, Trait]]:
        """Yields each word of either vocabulary, or none if one has too many to count."""
        usual, examined = self.usual.words, self.examined.words
        if usual is None or examined is None:
            return
        for word in sorted(usual.keys() | examined.keys()):
            yield word, self.trait(usual.get(word), examined.get(word))

    def fields(self) -> Iterator["Field"]:
        """Yields each field of either set, or none if one has too many to count."""
        usual, examined = self.usual, self.examined
        if usual.fields is None or examined.fields is None:
            return
        usual_total, examined_total = usual.objects.count, examined.objects.count
        for key in sorted(usual.fields.keys() | examined.fields.keys()):
            before = usual.fields.get(key) or ValueShape(absent=usual.objects)
            after = examined.fields.get(key) or ValueShape(absent=examined.objects)
            path = f"{self.path}.{key}" if self.path else key
            yield Field(
                key,
                Place(before, after, path, self.is_in_a_list),
                present=Trait(before.present, usual_total, after.present, examined_total),
                absent=Trait(before.absent, usual_total, after.absent, examined_total),
            )

    def items(self) -> "Place | None":
        """Returns the place of a list's items, if both sets have some."""
        if self.usual.items and self.examined.items:
            return Place(self.usual.items, self.examined.items, f"{self.path}[]", is_in_a_list=True)
        return None


class Field(NamedTuple):
    """One field of the objects at a place, and how often each set had it and lacked it."""

    key: str
    place: Place
    present: Trait
    absent: Trait
