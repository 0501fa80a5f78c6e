"""Finds what the failed runs with no cause share, and good runs lack, by more than chance.

Each trait is weighed by Fisher's test among the runs that could have shown it, with Bonferroni's
correction for all the traits that were looked at.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from culpable._model.scores import Association
from culpable._model.text import one_line, quoted, shortened
from culpable._model.values.messages import VOLATILE
from culpable._scores.comparison import Place, Trait
from culpable._scores.counts import Occurrences
from culpable._scores.shapes import OCTAVES, TYPE_NOUNS, ValueShape, value_of
from culpable._scores.tally import INPUT, Cohort, Tally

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


def associations_in(tally: Tally, place_of: Callable[[str], Any]) -> tuple[Association, ...]:
    """Returns the associations, the most frequent first.

    Args:
        tally: The counts of good and of unexplained runs.
        place_of: Gives a key that sorts agents as in the pipeline.
    """
    failed, good = tally.unexplained, tally.good
    found = _beyond_chance([*_of_agents(failed, good), *_of_values(failed, good)])
    # What follows from a trait shows in the same runs, or in some of them, and further on.
    found.sort(key=lambda each: (place_of(each.agent), each.is_size, -each.failed.count))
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
            runs=each.failed.ids[::-1],
        )
        for each in kept[:_MOST_LISTED]
    )


def _beyond_chance(candidates: list[_Candidate]) -> list[_Candidate]:
    """Returns the candidates that pass the test, with only the best size for each place."""
    tested = [
        each
        for each in candidates
        if each.trait.is_comparable and each.failed.count + each.trait.usual.count >= _FEWEST_RUNS
    ]
    tests = len({(each.failed.count, each.failed.ids, each.trait.usual.count) for each in tested})
    found = [c for c in tested if _is_marked(c.trait) and c.trait.chance * tests <= _CHANCE]
    best: dict[tuple[str, str | None], _Candidate] = {}
    for each in sorted(found, key=lambda each: each.trait.chance):
        best.setdefault((each.agent, each.path), each)
    return [each for each in found if not each.is_size or best[each.agent, each.path] is each]


def _is_marked(trait: Trait) -> bool:
    """Returns whether a trait is several times as frequent in the failed runs."""
    failed, good = trait.examined.count, trait.usual.count
    if failed < _FEWEST_RUNS:
        return False
    return failed * trait.usual_total >= _TIMES_AS_OFTEN * good * trait.examined_total


def _is_among(runs: Occurrences, others: Occurrences) -> bool:
    """Returns whether some runs are all among others, as far as their latest ids tell."""
    known = {run for run in runs.ids if run >= min(others.ids, default="")}
    return bool(known) and known <= set(others.ids) and runs.count <= others.count


def _of_agents(failed: Cohort, good: Cohort) -> Iterator[_Candidate]:
    for key in sorted(failed.agents.rows.keys() | good.agents.rows.keys()):
        agent = key[0]
        usual = good.agents.rows.get(key, _NEVER)
        ran = failed.agents.rows.get(key, _NEVER)
        trait = Trait(usual, good.runs.count, ran, failed.runs.count)
        yield _Candidate(trait, agent, None, f"{agent} ran")
        trait = trait._replace(usual=_rest(good.runs, usual), examined=_rest(failed.runs, ran))
        yield _Candidate(trait, agent, None, f"{agent} did not run")
    for key, seen in sorted(failed.versions.rows.items()):
        agent, version = key[0], key[-1]
        trait = Trait(
            usual=good.versions.rows.get(key, _NEVER),
            usual_total=good.agents.rows.get((agent,), _NEVER).count,
            examined=seen,
            examined_total=failed.agents.rows.get((agent,), _NEVER).count,
        )
        yield _Candidate(trait, agent, None, f"{agent} ran as {version}")


def _rest(runs: Occurrences, some: Occurrences) -> Occurrences:
    """Returns the runs that are not among `some`, with the ids that are sure not to be."""
    oldest = min(some.ids, default="") if some.count > len(some.ids) else ""
    ids = tuple(run for run in runs.ids if run >= oldest and run not in some.ids)
    return Occurrences(runs.count - some.count, ids)


def _of_values(failed: Cohort, good: Cohort) -> Iterator[_Candidate]:
    for key in sorted(failed.shapes.rows.keys() & good.shapes.rows.keys()):
        producer, consumer = (*key, INPUT)[:2]
        subject = f"{producer} returned" if producer else f"{consumer or 'the run'} received"
        whole = Place(good.shapes.rows[key], failed.shapes.rows[key])
        for path, what, trait, is_size in _traits_within(whole):
            message = f"{subject} {what} for {path}" if path else f"{subject} {what}"
            yield _Candidate(trait, producer or consumer, path, message, is_size)


class _ValueTrait(NamedTuple):
    path: str
    what: str
    trait: Trait
    is_size: bool = False


def _traits_within(place: Place) -> Iterator[_ValueTrait]:
    """Yields the traits of the value at a place, and of all its parts."""
    path, has_sizes = place.path, _has_sizes(place.usual)
    for measure, written in _EMPTY.items():
        empty = place.examined.sizes.get((measure, 0))
        if empty and has_sizes:
            usual = place.usual.sizes.get((measure, 0))
            yield _ValueTrait(path, written, place.trait(usual, empty))
    for name, trait in place.types():
        if trait.examined.count:
            yield _ValueTrait(path, TYPE_NOUNS.get(name, name), trait)
    for word, trait in place.words():
        if trait.examined.count:
            yield _ValueTrait(path, quoted(value_of(word)), trait)
    # The items of one run's list fall in several sizes, which would not add up.
    if has_sizes and not place.is_in_a_list:
        yield from _sizes_at(place)
    for field in place.fields():
        if field.key not in VOLATILE:
            yield _ValueTrait(field.place.path, "nothing", field.absent)
            yield _ValueTrait(field.place.path, "a value", field.present)
            if field.place.is_in_both:
                yield from _traits_within(field.place)
    items = place.items()
    if items:
        yield from _traits_within(items)


def _has_sizes(shape: ValueShape) -> bool:
    """Returns whether each of a shape's runs was measured. A saved scorecard may lack sizes."""
    measured = sum(seen.count for seen in shape.sizes.values())
    return measured >= shape.runs_with("text", "list", "object", "integer", "number")


def _sizes_at(place: Place) -> Iterator[_ValueTrait]:
    usual, failed = place.usual.octaves(), place.examined.octaves()

    def within(measure: str, octaves: range) -> Trait:
        return place.trait(_total(usual[measure], octaves), _total(failed[measure], octaves))

    if failed["negative"]:
        yield _ValueTrait(place.path, "a negative number", within("negative", OCTAVES))
    for measure, unit in _UNITS.items():
        for octave in sorted(failed[measure]):
            large = within(measure, range(octave, OCTAVES.stop))
            small = within(measure, range(OCTAVES.start, octave + 1))
            yield _ValueTrait(place.path, f"{2 ** (octave - 1):,} or more{unit}", large, True)
            yield _ValueTrait(place.path, f"under {2**octave:,}{unit}", small, True)


def _total(counts: dict[int, Occurrences], octaves: range) -> Occurrences:
    total = Occurrences()
    for octave, seen in counts.items():
        if octave in octaves:
            total.merge(seen)
    return total
