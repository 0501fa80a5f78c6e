"""Finds what the failed runs with no cause share, and good runs lack, by more than chance.

Each trait is weighed by Fisher's test among the runs that could have shown it, with Bonferroni's
correction for all the traits that were looked at.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from culpable._model.scores import Association
from culpable._scores import statistics
from culpable._scores.counts import Occurrences
from culpable._scores.run_summary import INPUT
from culpable._scores.shapes import ValueShape, value_of
from culpable._scores.tally import Cohort, Tally
from culpable._text import one_line, quoted, shortened
from culpable._values.messages import VOLATILE

_CHANCE = 0.01
_FOLD = 4
_FEWEST = 3
_MOST = 8
_EMPTY = {"list 0": "[]", "text 0": "''", "object 0": "{}", "zero 0": "0"}
_TYPES = {
    "object": "an object",
    "list": "a list",
    "integer": "a whole number",
    "number": "a number",
}
_MEASURES = {"positive": "", "text": " characters", "list": " items"}
_NEVER = Occurrences()


class _Trait(NamedTuple):
    agent: str
    path: str | None
    message: str
    failed: Occurrences
    good: int
    totals: tuple[int, int]
    """The failed runs and the good runs that could have shown it."""
    is_size: bool = False

    @property
    def chance(self) -> float:
        failed, good = self.totals
        counts = (min(self.failed.count, failed), failed), (min(self.good, good), good)
        is_lacking = self.failed.count * good >= _FOLD * self.good * failed
        return statistics.difference(*counts) if is_lacking else 1.0


def associations_in(tally: Tally, place_of: Callable[[str], Any]) -> tuple[Association, ...]:
    """The most frequent first. `place_of` sorts agents as in the pipeline."""
    failed, good = tally.unexplained, tally.good
    traits = [*_of_agents(failed, good), *_of_values(failed, good)]
    traits = [t for t in traits if all(t.totals) and t.failed.count + t.good >= _FEWEST]
    tests = len({(t.failed.count, t.failed.ids, t.good) for t in traits})
    found = [t for t in traits if t.failed.count >= _FEWEST and t.chance * tests <= _CHANCE]
    sizes: dict[tuple[str, str | None], _Trait] = {}
    for trait in sorted(found, key=lambda each: each.chance):
        sizes.setdefault((trait.agent, trait.path), trait)
    found = [t for t in found if not t.is_size or sizes[t.agent, t.path] is t]
    # What follows from a trait shows in the same runs, or in some of them, and further on.
    kept: list[_Trait] = []
    for trait in sorted(found, key=lambda t: (place_of(t.agent), t.is_size, -t.failed.count)):
        if not any(_echoes(trait, each) for each in kept):
            kept.append(trait)
    kept.sort(key=lambda each: -each.failed.count)
    return tuple(
        Association(
            agent=each.agent or None,
            field=each.path,
            message=one_line(shortened(each.message, 300)),
            failed=(min(each.failed.count, failed.runs.count), failed.runs.count),
            good=(min(each.good, good.runs.count), good.runs.count),
            runs=each.failed.ids[::-1],
        )
        for each in kept[:_MOST]
    )


def _echoes(trait: _Trait, earlier: _Trait) -> bool:
    """Whether the runs with a trait are among those with an earlier one, as far as ids tell."""
    known = [run for run in trait.failed.ids if run >= min(earlier.failed.ids, default="")]
    is_within = bool(known) and set(known) <= set(earlier.failed.ids)
    return is_within and trait.failed.count <= earlier.failed.count


def _of_agents(failed: Cohort, good: Cohort) -> Iterator[_Trait]:
    totals = failed.runs.count, good.runs.count
    for key in sorted(failed.agents.rows.keys() | good.agents.rows.keys()):
        ran, usual = (each.agents.rows.get(key, _NEVER) for each in (failed, good))
        yield _Trait(key[0], None, f"{key[0]} ran", ran, usual.count, totals)
        oldest = min(ran.ids, default="") if ran.count > len(ran.ids) else ""
        ids = tuple(run for run in failed.runs.ids if run >= oldest and run not in ran.ids)
        absent = Occurrences(totals[0] - ran.count, ids)
        yield _Trait(key[0], None, f"{key[0]} did not run", absent, totals[1] - usual.count, totals)
    for key, seen in sorted(failed.versions.rows.items()):
        ran, usual = (each.agents.rows.get(key[:1], _NEVER) for each in (failed, good))
        count = good.versions.rows.get(key, _NEVER).count
        message = f"{key[0]} ran as {key[-1]}"
        yield _Trait(key[0], None, message, seen, count, (ran.count, usual.count))


def _of_values(failed: Cohort, good: Cohort) -> Iterator[_Trait]:
    for key in sorted(failed.shapes.rows.keys() & good.shapes.rows.keys()):
        producer, consumer = (*key, INPUT)[:2]
        subject = f"{producer} returned" if producer else f"{consumer or 'the run'} received"
        place = _Place(producer or consumer, subject, "")
        yield from place.traits(failed.shapes.rows[key], good.shapes.rows[key])


class _Place(NamedTuple):
    agent: str
    subject: str
    path: str

    def traits(self, failed: ValueShape, good: ValueShape) -> Iterator[_Trait]:
        totals = failed.present.count, good.present.count
        for size, written in _EMPTY.items():
            if seen := failed.sizes.get(size):
                yield self._trait(written, seen, good.sizes.get(size, _NEVER).count, totals)
        for name, seen in sorted(failed.types.items()):
            usual = good.types.get(name, _NEVER).count
            yield self._trait(_TYPES.get(name, name), seen, usual, totals)
        if failed.words is not None and good.words is not None:
            for word, seen in sorted(failed.words.items()):
                usual = good.words.get(word, _NEVER).count
                yield self._trait(quoted(value_of(word)), seen, usual, totals)
        if "[]" not in self.path:  # One run's items fall in several sizes, which would not add up.
            yield from self._of_sizes(failed, good, totals)
        if failed.fields is not None and good.fields is not None:
            yield from self._of_fields(failed, good)
        if failed.items and good.items:
            yield from self._replace(path=f"{self.path}[]").traits(failed.items, good.items)

    def _trait(self, what: str, seen: Occurrences, good: int, totals: tuple[int, int]) -> _Trait:
        message = f"{self.subject} {what}" + f" for {self.path}" * bool(self.path)
        return _Trait(self.agent, self.path, message, seen, good, totals)

    def _of_fields(self, failed: ValueShape, good: ValueShape) -> Iterator[_Trait]:
        ours, theirs = failed.fields or {}, good.fields or {}
        totals = failed.objects.count, good.objects.count
        for key in sorted((ours.keys() | theirs.keys()) - VOLATILE):
            inner = self._replace(path=f"{self.path}.{key}" if self.path else key)
            one = ours.get(key) or ValueShape(absent=failed.objects)
            other = theirs.get(key) or ValueShape(absent=good.objects)
            yield inner._trait("nothing", one.absent, other.absent.count, totals)
            yield inner._trait("a value", one.present, other.present.count, totals)
            if key in ours and key in theirs:
                yield from inner.traits(one, other)

    def _of_sizes(
        self, failed: ValueShape, good: ValueShape, totals: tuple[int, int]
    ) -> Iterator[_Trait]:
        ours, theirs = failed.octaves(), good.octaves()
        if ours["negative"]:
            below_zero = (_total(each["negative"], lambda _: True) for each in (ours, theirs))
            yield self._trait("a negative number", next(below_zero), next(below_zero).count, totals)
        for measure, unit in _MEASURES.items():
            for octave in sorted(ours[measure]):
                for what, test in (
                    (f"{2 ** (octave - 1):,} or more{unit}", octave.__le__),
                    (f"under {2**octave:,}{unit}", octave.__ge__),
                ):
                    seen, usual = (_total(each[measure], test) for each in (ours, theirs))
                    yield self._trait(what, seen, usual.count, totals)._replace(is_size=True)


def _total(octaves: dict[int, Occurrences], wanted: Callable[[int], bool]) -> Occurrences:
    total = Occurrences()
    for octave in filter(wanted, octaves):
        total.merge(octaves[octave])
    return total
