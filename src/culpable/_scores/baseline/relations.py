"""Finds where a step's output does not follow from its input as it does in the good runs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from culpable._model import Json, Step
from culpable._model.text import quoted
from culpable._model.values.marks import marks_in
from culpable._scores.baseline.habits.counts import CHOICE, CONSTANT, ROUTE, pair
from culpable._scores.baseline.habits.relations import (
    ANYWHERE,
    UNCHANGED,
    Relations,
    Source,
    field_at,
)
from culpable._scores.baseline.habits.sequence import route_from
from culpable._scores.baseline.learnt import AgentRules, Lookup
from culpable._scores.baseline.rules import Rule, in_good_runs


class RelationDeviation(NamedTuple):
    """One broken rule on how values, or steps, relate to each other."""

    rule: Rule
    reason: str
    is_unseen: bool
    """No good run did the like."""
    value: Json = None
    """The value that came from none of its usual sources, if that is the deviation."""


def deviations_of_step(
    step: Step, relations: Relations, rules: AgentRules, bad: bool
) -> Iterator[RelationDeviation]:
    """Yield the deviations of a step's output and route. Constants count only if `bad`."""
    yield from without_source(relations, rules.sources, "the output")
    for (question, path), lookups in rules.lookups.items():
        if question == ROUTE and step.goto:
            yield from against_labels(lookups, relations.given, "the route is", route_from(step))
        elif question == CHOICE or (question == CONSTANT and bad):
            result = field_at(relations.output, path)
            if result is None or has_source(relations, path, rules.sources.get(path, {})):
                continue
            labels = relations.given if question == CHOICE else {}
            subject = f"{path or 'the output'} is"
            yield from against_labels(lookups, labels, subject, result)


def has_source(relations: Relations, path: str, sources: Iterable[Source]) -> bool:
    """Whether a field of the output comes from one of these sources."""
    value = field_at(relations.output, path)
    if value is None:
        return False
    for source in sources:  # noqa: SIM110  This runs for each field of each step.
        if relations.comes_from(value, source):
            return True
    return False


def without_source(
    relations: Relations, usual: dict[str, dict[Source, Rule]], whole: str
) -> Iterator[RelationDeviation]:
    """Yield the deviations of each field that comes from none of its `usual` sources.

    `whole` is what the output as a whole is called.
    """
    for path, sources in usual.items():
        if has_source(relations, path, sources) or path not in relations.made:
            continue
        value = relations.made[path]
        for source, rule in sources.items():
            difference = _difference(relations, source, rule)
            if difference:
                reason = f"{path or whole} is {quoted(value)}, {difference}"
                yield RelationDeviation(rule, reason, not rule.broken, value)


def _difference(relations: Relations, source: Source, rule: Rule) -> str | None:
    """Return what a source held in place of the value, or `None` if that cannot be seen."""
    if source == ANYWHERE:
        if marks_in(relations.input):
            return None
        return f"which is nowhere in the input; {rule.evidence} it came from there"
    if source.is_formula:
        if source not in relations.formulas:
            return None
        return f"but {source} is {relations.formulas[source]:.12g}; {rule.evidence} they were equal"
    (path,) = source.paths
    if path not in relations.given:
        return None
    given = f"{path or 'the input'} came in as {quoted(relations.given[path])}"
    how = "carried through unchanged" if source.how == UNCHANGED else "taken from there"
    return f"but {given}; {rule.evidence} it was {how}"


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
