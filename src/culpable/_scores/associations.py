"""Finds what the failed runs with no cause share, and good runs lack, by more than chance.

Each trait is weighed by Fisher's test among the runs that could have shown it, with Bonferroni's
correction for all the traits that were looked at.
"""

from collections.abc import Iterator
from typing import NamedTuple

from culpable._model.scores import Association
from culpable._model.text import one_line, quoted, shortened
from culpable._model.values.messages import VOLATILE
from culpable._scores.comparison import Place, Trait, traits_in, values_in_both
from culpable._scores.counts import Occurrences
from culpable._scores.shapes import OCTAVES, TYPE_NOUNS, ValueShape, value_of
from culpable._scores.tally import Cohort, Tally

_CHANCE = 0.01
_TIMES_AS_OFTEN = 4
_FEWEST_RUNS = 3
_MOST_LISTED = 8
_EMPTY = {"list": "[]", "text": "''", "object": "{}", "zero": "0"}
_UNITS = {"positive": "", "text": " characters", "list": " items"}
_NEVER = Occurrences()


class _Candidate(NamedTuple):
    """A trait of which the good runs are the usual ones, and the failed runs the examined."""

    trait: Trait
    agent: str
    path: str | None
    message: str
    is_size: bool = False

    @property
    def failed(self) -> Occurrences:
        return self.trait.examined


def associations_in(tally: Tally) -> tuple[Association, ...]:
    """Return what a tally's unexplained runs share, the most frequent first."""
    failed, good = tally.unexplained, tally.good
    found = _beyond_chance([*_of_agents(failed, good), *_of_values(failed, good)])
    # What follows from a trait shows in the same runs, or in some of them, and further on.
    order = tally.pipeline_order()
    found.sort(key=lambda c: (order.get(c.agent, (-1.0, c.agent)), c.is_size, -c.failed.count))
    kept: list[_Candidate] = []
    for candidate in found:
        if not any(_is_among(candidate.failed, earlier.failed) for earlier in kept):
            kept.append(candidate)
    kept.sort(key=lambda each: -each.failed.count)
    return tuple(
        Association(
            agent=each.agent or None,
            field=each.path,
            message=one_line(shortened(each.message, 300)),
            failed=(min(each.failed.count, failed.runs.count), failed.runs.count),
            good=(min(each.trait.usual.count, good.runs.count), good.runs.count),
            runs=each.failed.latest_first,
        )
        for each in kept[:_MOST_LISTED]
    )


def _beyond_chance(candidates: list[_Candidate]) -> list[_Candidate]:
    """Return the candidates that pass the test, with only the best size for each place."""
    tested = []
    for candidate in candidates:
        runs_with_it = candidate.failed.count + candidate.trait.usual.count
        if candidate.trait.is_comparable and runs_with_it >= _FEWEST_RUNS:
            tested.append(candidate)
    # Traits that show in the very same runs are one test.
    tests = len({(each.failed.count, each.failed.ids, each.trait.usual.count) for each in tested})
    frequent = [each for each in tested if _is_overrepresented(each.trait)]
    found = [each for each in frequent if each.trait.chance * tests <= _CHANCE]
    best: dict[tuple[str, str | None], _Candidate] = {}
    for candidate in sorted(found, key=lambda each: each.trait.chance):
        best.setdefault((candidate.agent, candidate.path), candidate)
    return [each for each in found if not each.is_size or best[each.agent, each.path] is each]


def _is_overrepresented(trait: Trait) -> bool:
    """Whether a trait is several times as frequent in the failed runs."""
    failed, good = trait.examined.count, trait.usual.count
    if failed < _FEWEST_RUNS:
        return False
    return failed * trait.usual_total >= _TIMES_AS_OFTEN * good * trait.examined_total


def _is_among(runs: Occurrences, others: Occurrences) -> bool:
    """Whether some runs are all among others, as far as their latest ids tell."""
    known = {run for run in runs.ids if run >= min(others.ids, default="")}
    return bool(known) and known <= set(others.ids) and runs.count <= others.count


def _of_agents(failed: Cohort, good: Cohort) -> Iterator[_Candidate]:
    ran = traits_in(good.agents.rows, good.runs.count, failed.agents.rows, failed.runs.count)
    for (agent, *_), trait in ran.items():
        yield _Candidate(trait, agent, None, f"{agent} ran")
        usual, examined = (
            _runs_without(good.runs, trait.usual),
            _runs_without(failed.runs, trait.examined),
        )
        skipped = trait._replace(usual=usual, examined=examined)
        yield _Candidate(skipped, agent, None, f"{agent} did not run")
    for key, seen in sorted(failed.versions.rows.items()):
        agent, version = key[0], key[-1]
        if (agent,) in ran:
            usual = good.versions.rows.get(key, _NEVER)
            trait = Trait(usual, ran[agent,].usual.count, seen, ran[agent,].examined.count)
            yield _Candidate(trait, agent, None, f"{agent} ran as {version}")


def _runs_without(runs: Occurrences, some: Occurrences) -> Occurrences:
    """Return the runs that are not among `some`, with the ids that are sure not to be."""
    oldest = min(some.ids, default="") if some.count > len(some.ids) else ""
    ids = tuple(run for run in runs.ids if run >= oldest and run not in some.ids)
    return Occurrences(runs.count - some.count, ids)


def _of_values(failed: Cohort, good: Cohort) -> Iterator[_Candidate]:
    for producer, consumer, whole in values_in_both(good.shapes, failed.shapes):
        agent = producer or consumer
        subject = f"{producer} returned" if producer else f"{consumer or 'the run'} received"
        for place in whole.walk(ignored_keys=VOLATILE):
            where = f" for {place.path}" if place.path else ""
            for what, trait in _contents_at(place):
                yield _Candidate(trait, agent, place.path, f"{subject} {what}{where}")
            for what, trait in _sizes_at(place):
                yield _Candidate(trait, agent, place.path, f"{subject} {what}{where}", is_size=True)


def _contents_at(place: Place) -> Iterator[tuple[str, Trait]]:
    """Yield each thing that a failed run may have had at a place, in words and as a trait."""
    if place.field:
        yield "nothing", place.field.absent
        yield "a value", place.field.present
    if not place.is_in_both:
        return
    for measure, written in _EMPTY.items():
        if (measure, 0) in place.examined.sizes and _has_sizes(place.usual):
            yield written, _sized(place, measure, range(1))
    for name, trait in place.types().items():
        if trait.examined.count:
            yield TYPE_NOUNS.get(name, name), trait
    if place.usual.words is not None:
        for word, seen in sorted((place.examined.words or {}).items()):
            yield quoted(value_of(word)), place.trait(place.usual.words.get(word, _NEVER), seen)
    if _sizes_add_up(place) and place.examined.octaves()["negative"]:
        yield "a negative number", _sized(place, "negative", OCTAVES)


def _sizes_at(place: Place) -> Iterator[tuple[str, Trait]]:
    """Yield the traits of being at least, and of being under, each size that a failed run had."""
    if not _sizes_add_up(place):
        return
    for measure, unit in _UNITS.items():
        for octave in sorted(place.examined.octaves()[measure]):
            large, small = range(octave, OCTAVES.stop), range(OCTAVES.start, octave + 1)
            yield f"{2 ** (octave - 1):,} or more{unit}", _sized(place, measure, large)
            yield f"under {2**octave:,}{unit}", _sized(place, measure, small)


def _has_sizes(shape: ValueShape) -> bool:
    """Whether each of a shape's runs was measured. A saved scorecard may lack sizes."""
    measured = sum(seen.count for seen in shape.sizes.values())
    return measured >= shape.runs_with("text", "list", "object", "integer", "number")


def _sizes_add_up(place: Place) -> bool:
    """Whether each run has one size at a place. The items of one list fall in several."""
    return place.is_in_both and not place.is_in_a_list and _has_sizes(place.usual)


def _sized(place: Place, measure: str, octaves: range) -> Trait:
    """Return the trait of having a size within these octaves."""

    def runs_in(shape: ValueShape) -> Occurrences:
        by_octave = shape.octaves()[measure].items()
        return Occurrences.total_of(seen for octave, seen in by_octave if octave in octaves)

    return place.trait(runs_in(place.usual), runs_in(place.examined))
