"""Rules on which result goes with each label, as the excess of a policy goes with its kind."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from culpable._model import Json, Step
from culpable._model.text import quoted
from culpable._scores.baseline.rules import Habit, RelationDeviation, Rule, RuleBook, in_good_runs
from culpable._scores.baseline.sources import Relations, is_number
from culpable._scores.counts import Key
from culpable._scores.shapes import is_label, names_an_id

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

_LABELS = 8
_LARGEST_CHOICE = 10**5
_RUNS_A_LABEL = 4
_AGREEING = 0.8


class Pair(NamedTuple):
    """A label, and the result that went with it. `pair` makes one."""

    label: Json
    result: Json
    result_type: type
    """Keeps `1`, `1.0` and `True` apart."""


def pair(label: Json, result: Json) -> Pair:
    return Pair(label, result, type(result))


class UsualResult(NamedTuple):
    """The result that goes with one label."""

    result: Json
    runs: int
    runs_with_the_label: int


class Lookup(NamedTuple):
    """A rule that says which result goes with each label in one field."""

    rule: Rule
    path: str
    """The field that holds the label."""
    results: dict[Json, UsualResult]
    seen: frozenset[Pair]
    """Every pair that a good run had, the exceptions too."""


def pairs_in(
    step: Step, relations: Relations, following: Step | None
) -> Iterator[tuple[Key, Pair]]:
    """Yield each pair of a step, after its question and the paths of its result and its label."""
    labels = _labels_in(relations.given)
    choices = ((path, value) for path, value in relations.made.items() if _is_choice(path, value))
    for path, value in islice(choices, _LABELS):
        if is_number(value):
            yield (CONSTANT, path), pair(None, value)
        if relations.given.get(path) != value:
            for label_path, label in labels:
                yield (CHOICE, path, label_path), pair(label, value)
    if step.goto:
        for label_path, label in labels:
            yield (ROUTE, "", label_path), pair(label, route_from(step))
    elif following:
        for label_path, label in _labels_in(relations.made):
            yield (NEXT, "", label_path), pair(label, following.label)


def route_from(step: Step) -> str:
    """Return the nodes that a step sent the run to, as one label."""
    return ", ".join(sorted(set(step.goto)))


def _labels_in(fields: dict[str, Json]) -> list[tuple[str, Json]]:
    """Return the first fields whose values could be words of a vocabulary."""
    return [(path, value) for path, value in fields.items() if is_label(path, value)][:_LABELS]


def _is_choice(path: str, value: Json) -> bool:
    """Whether a value might have been looked up in a table: a label or a small number."""
    if is_number(value):
        return abs(value) < _LARGEST_CHOICE and not names_an_id(path)
    return is_label(path, value)


def lookup_in(question: str, path: str, habit: Habit, book: RuleBook) -> Lookup | None:
    """Return the rule that each label in the field `path` has one result, if the runs show it."""
    pairs = {way: seen for way, seen in (habit.ways or {}).items() if isinstance(way, Pair)}
    commonest: dict[Json, Pair] = {}
    totals: Counter[Json] = Counter()
    exceptions = []
    for way in sorted(pairs, key=lambda each: (-pairs[each].count, repr(each))):
        totals[way.label] += pairs[way].count
        if way.label in commonest:
            exceptions.append(pairs[way])
        else:
            commonest[way.label] = way
    results = {
        label: UsualResult(way.result, pairs[way].count, totals[label])
        for label, way in commonest.items()
        if pairs[way].count >= max(_RUNS_A_LABEL, _AGREEING * totals[label])
    }
    # If every label has the same result, the labels have nothing to do with it.
    fewest_results = 1 if question == CONSTANT else 2
    if len({usual.result for usual in results.values()}) < fewest_results:
        return None
    runs = min(habit.runs.count, sum(usual.runs_with_the_label for usual in results.values()))
    rule = book.supported(question, runs, exceptions, options=len(results))
    if rule is None:
        return None
    if question == CONSTANT:
        rule.warns = False  # Prices and limits change, so this counts only once a run is bad.
    return Lookup(rule, path, results, frozenset(pairs))


def against_labels(
    lookups: Sequence[Lookup], labels: dict[str, Json], subject: str, result: Json
) -> Iterator[RelationDeviation]:
    """Yield a deviation if every label calls for another result than this one.

    One is not enough, since labels may have gone together by chance in the good runs.
    """
    for lookup in lookups:
        usual = lookup.results.get(labels.get(lookup.path))
        if usual is None or usual.result == result:
            return
    lookup = lookups[0]
    label = labels.get(lookup.path)
    usual = lookup.results[label]
    runs = in_good_runs(usual.runs, usual.runs_with_the_label)
    if label is not None:
        runs += f" where {lookup.path or 'the value'} was {quoted(label)}"
    reason = f"{subject} {quoted(result)}; {runs} it was {quoted(usual.result)}"
    yield RelationDeviation(lookup.rule, reason, pair(label, result) not in lookup.seen)
