"""The ways in which a step's output does not follow from its input as it normally does."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from culpable._baseline.conduct import Conduct, Lookup, Ways
from culpable._baseline.rules import Rule
from culpable._model import Json, Step
from culpable._scores import observe
from culpable._scores.relations import ANYWHERE, UNCHANGED, Relations, field_at, says
from culpable._text import quoted
from culpable._values.marks import marks_in


class Lapse(NamedTuple):
    """One rule of conduct that was broken."""

    rule: Rule
    reason: str
    is_unseen: bool
    value: Json = None
    """The value that should have been another."""


def lapses_in(step: Step, relations: Relations, conduct: Conduct, bad: bool) -> Iterator[Lapse]:
    yield from underived(relations, conduct.sources, "the output")
    for path, ways in conduct.mentions.items():
        if _is_plainly_quoted(relations, path, ways):
            continue
        texts = [at for at in ways if at in relations.texts]
        if texts and relations.is_quotable(path) and not relations.mentions(path):
            rule, name = ways[texts[0]], texts[0] or "the output"
            lacks = f"{name} lacks {path or 'the input'}, {quoted(relations.given[path])}"
            yield Lapse(rule, f"{lacks}; {rule.evidence} it had it", not rule.broken)
    for (question, path), lookups in conduct.lookups.items():
        if question == observe.NEXT or (question == observe.CONSTANT and not bad):
            continue
        if question == observe.ROUTE and step.goto:
            route = ", ".join(sorted(set(step.goto)))
            yield from mismatch(lookups, relations.given, "the route is", route)
        elif question in (observe.CHOICE, observe.CONSTANT) and path in relations.made:
            if is_derived(relations, path, conduct.sources.get(path, {})):
                continue
            labels = relations.given if question == observe.CHOICE else {}
            yield from mismatch(lookups, labels, f"{path or 'the output'} is", relations.made[path])


def _is_plainly_kept(relations: Relations, path: str, ways: Ways) -> bool:
    """Whether a field equals one of its usual sources, which is quick to tell."""
    value = field_at(relations.output, path)
    if ANYWHERE in ways:
        return type(value) is str and value.isalpha() and value in _strings_near(relations.input)
    for way in ways:
        if field_at(relations.input, way.removeprefix(UNCHANGED)) == value:
            return value is not None
    return False


def _strings_near(value: Json) -> str:
    """The texts that a value is, holds or lists, without going deeper."""
    parts = value.values() if type(value) is dict else [value]
    items = (each for part in parts for each in (part if type(part) is list else [part]))
    return "\n".join([each for each in items if type(each) is str])


def _is_plainly_quoted(relations: Relations, path: str, ways: Ways) -> bool:
    """Whether a field is spelt out in a text that usually has it, which is quick to tell."""
    value, text = field_at(relations.input, path), field_at(relations.output, next(iter(ways)))
    return (
        type(text) is str
        and type(value) in (str, int, float)
        and value != ""
        and (value == text or says(text, value))
    )


def is_derived(relations: Relations, path: str, ways: Ways) -> bool:
    """Whether a field of the output comes from the input in one of the usual ways."""
    value = relations.made.get(path)
    if not ways or value is None or type(value) is bool:
        return False
    return any(relations.holds(way, value) for way in ways) or not relations.sources(
        path
    ).isdisjoint(ways)


def underived(relations: Relations, sources: dict[str, Ways], whole: str) -> Iterator[Lapse]:
    """A lapse for each field that comes from none of its usual sources."""
    for path, ways in sources.items():
        if _is_plainly_kept(relations, path, ways):
            continue
        if path in relations.made and not is_derived(relations, path, ways):
            yield from _against_each(relations, path, ways, whole)


def _against_each(relations: Relations, path: str, ways: Ways, whole: str) -> Iterator[Lapse]:
    now = f"{path or whole} is {quoted(relations.made[path])}"
    for way, rule in ways.items():
        if way == ANYWHERE and not marks_in(relations.input):
            reason = f"{now}, which is nowhere in the input; {rule.evidence} it came from there"
        elif (at := way.removeprefix(UNCHANGED)) in relations.given:
            given = f"{at or 'the input'} came in as {quoted(relations.given[at])}"
            how = "taken from there" if at == way else "carried through unchanged"
            reason = f"{now}, but {given}; {rule.evidence} it was {how}"
        elif way in relations.formulas:
            result = f"{way} is {relations.formulas[way]:.12g}"
            reason = f"{now}, but {result}; {rule.evidence} they were equal"
        else:
            continue
        yield Lapse(rule, reason, not rule.broken, relations.made[path])


def mismatch(
    lookups: Sequence[Lookup], labels: dict[str, Json], subject: str, result: Json
) -> Iterator[Lapse]:
    """A lapse if every label calls for another result. Labels may go together by chance."""
    found = [(each, labels.get(each.path)) for each in lookups]
    if any(label not in each.results or each.results[label][0] == result for each, label in found):
        return
    for lookup, label in found[:1]:
        usual, count, total = lookup.results[label]
        runs = f"in {f'{count:,} of ' * (count < total)}{total:,} good runs"
        where = f" where {lookup.path or 'the value'} was {quoted(label)}" * (label is not None)
        reason = f"{subject} {quoted(result)}; {runs}{where} it was {quoted(usual)}"
        yield Lapse(lookup.rule, reason, observe.pair(label, result) not in lookup.seen)
