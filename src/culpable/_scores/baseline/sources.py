"""Rules on where in a step's input each field of its output comes from."""

import functools
import math
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import combinations, permutations
from typing import NamedTuple, TypeAlias

from culpable._model import Json, Step, evolve
from culpable._model.run import read_by
from culpable._model.text import quoted
from culpable._model.values.marks import is_marked, marks_in
from culpable._model.values.messages import VOLATILE, is_message, text_of
from culpable._scores.baseline.rules import Habit, RelationDeviation, Rule, RuleBook
from culpable._scores.shapes import is_name, names_an_id

# The questions whose ways are a `Source`.
SOURCE = "source"
"""Where in the input did this field of the output come from?"""
ARGUMENT = "argument"
"""Where in the results of earlier tools did this argument come from?"""

_FIELDS = 32
_WIDEST_OBJECT = 128
_DEPTH = 3
_TERMS = 6
_LONGEST_PHRASE = 64
_LARGEST_NUMBER = 10**15
_EQUAL_BY_CHANCE = (0, 1)
"""These are equal to much by chance, and so are the flags, which equal them."""
_PLAIN_KEY = re.compile(r"\w[\w-]*")
_NUMBER = re.compile(r"(?:(?<![\w.])-)?\d{1,15}(?:,\d{3}){0,4}(?:\.\d+)?")

UNCHANGED = "unchanged"
"""As `Source.how`: the input's field has that very value."""
WITHIN = "within"
"""As `Source.how`: the input's field has that value, or is a text that holds it."""


class Source(NamedTuple):
    """One place in an input that a value may have come from."""

    how: str
    """`UNCHANGED`, `WITHIN`, `"anywhere"`, or the operator of a formula: `+`, `-` or `*`."""
    paths: tuple[str, ...] = ()
    """One field of the input, or the terms of a formula."""

    @property
    def is_formula(self) -> bool:
        return len(self.paths) > 1

    def __str__(self) -> str:
        return f" {self.how} ".join(self.paths)


ANYWHERE = Source("anywhere")
"""Some part of the input, which need not be the same from run to run."""


SourceRules: TypeAlias = dict[str, dict[Source, Rule]]
"""For each field of an output, by path, the rule for each source that it usually has."""


class Relations:
    """The fields of an input and of an output, and which of them hold the same values.

    Args:
        input: What a step received.
        output: What it made of that.
        by_step: The input's keys are steps' labels, which count however they are spelt.
    """

    def __init__(self, input: Json, output: Json, by_step: bool = False) -> None:
        self.input = input
        self.output = output
        self._by_step = by_step

    @functools.cached_property
    def given(self) -> dict[str, Json]:
        """The first fields of the input, by path."""
        return fields_of(self.input, self._by_step)

    @functools.cached_property
    def made(self) -> dict[str, Json]:
        """The first fields of the output, by path."""
        return fields_of(self.output)

    @functools.cached_property
    def formulas(self) -> dict[Source, float]:
        """The sums, differences and products of the input's first few numbers."""
        given = self.given
        terms = [at for at in given if is_number(given[at]) and not names_an_id(at)][:_TERMS]
        results = {}
        for a, b in permutations(terms, 2):
            results[Source("-", (a, b))] = given[a] - given[b]
        for a, b in combinations(terms, 2):
            results[Source("*", (a, b))] = given[a] * given[b]
        for size in (2, 3, 4):
            for some in combinations(terms, size):
                results[Source("+", some)] = math.fsum(map(given.__getitem__, some))
        return results

    @functools.cached_property
    def _all_text(self) -> str:
        return text_of(self.input)

    def possible_sources(self) -> Iterator[tuple[str, set[Source]]]:
        """Yield the path of each field of the output, with every source that it may have."""
        for path, value in self.made.items():
            if value in _EQUAL_BY_CHANCE:
                continue
            holders = self._holders(value)
            sources = {Source(WITHIN, (at,)) for at in holders}
            candidates = [ANYWHERE, *(Source(UNCHANGED, (at,)) for at in holders)]
            if is_number(value):
                candidates += self.formulas
            yield path, sources | {each for each in candidates if self._comes_from(value, [each])}

    def has_source(self, path: str, sources: Iterable[Source]) -> bool:
        """Whether a field of the output comes from one of these sources."""
        value = field_at(self.output, path)
        return value is not None and self._comes_from(value, sources)

    def deviations(self, usual: SourceRules, whole: str) -> Iterator[RelationDeviation]:
        """Yield the deviations of each field that comes from none of its `usual` sources.

        `whole` is what the output as a whole is called.
        """
        for path, sources in usual.items():
            value = _value_at(self.output, path)
            if value is None or self._comes_from(value, sources) or path not in self.made:
                continue
            for source, rule in sources.items():
                difference = self._difference(source, rule)
                if difference:
                    reason = f"{path or whole} is {quoted(value)}, {difference}"
                    yield RelationDeviation(rule, reason, not rule.broken, value)

    def _comes_from(self, value: Json, sources: Iterable[Source]) -> bool:
        for source in sources:
            how, paths = source
            if how in (UNCHANGED, WITHIN):
                # A step's label may have a dot in it, so there a path cannot be taken apart.
                path = paths[0]
                given = self.given.get(path) if self._by_step else _value_at(self.input, path)
                is_there = given == value if how == UNCHANGED else _holds(given, value)
            elif source == ANYWHERE:
                is_there = _says(self._all_text, value) or bool(self._holders(value))
            else:
                result = self.formulas.get(source)
                is_there = result is not None and is_number(value) and _is_near(result, value)
            if is_there:
                return True
        return False

    def _holders(self, value: Json) -> list[str]:
        return [path for path, given in self.given.items() if _holds(given, value)]

    def _difference(self, source: Source, rule: Rule) -> str | None:
        """Return what a source held in place of the value, or `None` if that cannot be seen."""
        if source == ANYWHERE and not marks_in(self.input):
            return f"which is nowhere in the input; {rule.evidence} it came from there"
        if source in self.formulas:
            return f"but {source} is {self.formulas[source]:.12g}; {rule.evidence} they were equal"
        if source.how not in (UNCHANGED, WITHIN) or source.paths[0] not in self.given:
            return None
        (path,) = source.paths
        given = f"{path or 'the input'} came in as {quoted(self.given[path])}"
        how = "carried through unchanged" if source.how == UNCHANGED else "taken from there"
        return f"but {given}; {rule.evidence} it was {how}"


def relations_of(step: Step, usually_read: Collection[str] = ()) -> Relations:
    """Return a step's relations. One that ignores its input is held to what it usually reads."""
    if usually_read and step.reads is not None:
        step = evolve(step, reads=(*step.reads, *usually_read))
    return Relations(read_by(step), step.output)


def arguments_of(call: Step, earlier: Sequence[Step]) -> Relations:
    """Return the relations of a tool's arguments to the results of the tools before it."""
    return Relations({step.label: step.output for step in earlier}, call.input, by_step=True)


def usual_sources(question: str, habit: Habit, book: RuleBook) -> dict[Source, Rule]:
    """Return the sources that a field nearly always had, exact ones first, and none implied."""
    sources: dict[Source, Rule] = book.always_taken(question, habit)
    narrowest = {}
    for source in sorted(sources, key=lambda each: (each.how != UNCHANGED, str(each))):
        is_implied = source.how == WITHIN and Source(UNCHANGED, source.paths) in sources
        if source != ANYWHERE and not is_implied:
            narrowest[source] = sources[source]
    return narrowest or sources


def fields_of(value: Json, by_step: bool = False) -> dict[str, Json]:
    """Return the first texts, numbers and flags in a value that lie in no list or message.

    They are by path, in which `""` is the value as a whole. `by_step` is as for `Relations`.
    """
    if type(value) is not dict:
        return {"": value} if _is_plain(value) else {}
    found: dict[str, Json] = {}
    waiting = deque([("", value, 1)])
    while waiting and len(found) < _FIELDS:
        prefix, holder, depth = waiting.popleft()
        if len(holder) > _WIDEST_OBJECT or is_message(holder):
            continue
        keys_are_steps = by_step and depth == 1
        for key in sorted(holder):
            if not (keys_are_steps or _is_field(key)):
                continue
            item = holder[key]
            if type(item) is dict and depth < _DEPTH:
                waiting.append((f"{prefix}{key}.", item, depth + 1))
            elif _is_plain(item) and len(found) < _FIELDS:
                found[prefix + key] = item
    return found


def field_at(value: Json, path: str) -> Json:
    """Return the text, number or flag at a path of `fields_of`, or `None` if there is none."""
    found = _value_at(value, path)
    return found if _is_plain(found) else None


def _value_at(value: Json, path: str) -> Json:
    if not path:
        return value
    for key in path.split("."):
        if type(value) is not dict:
            return None
        value = value.get(key)
    return value


@functools.lru_cache(maxsize=4096)
def _is_field(key: str) -> bool:
    """Whether a key is a name that can stand in a path or a formula."""
    return key not in VOLATILE and is_name(key) and _PLAIN_KEY.fullmatch(key) is not None


def _is_plain(value: Json) -> bool:
    if type(value) is str:
        return bool(value) and not is_marked(value)
    return type(value) is bool or is_number(value)


def is_number(value: Json) -> bool:
    """Whether a value is a number that is small enough to be added up exactly."""
    return type(value) in (int, float) and abs(value) < _LARGEST_NUMBER


def _holds(given: Json, value: Json) -> bool:
    """Whether a field of the input is `value`, or is a text that has it."""
    if type(given) is str:
        return given == value or (_says(given, value) and not is_marked(given))
    return is_number(given) and value in (given, str(given))


def _says(text: str, value: Json) -> bool:
    """Whether a text holds a number in any usual spelling, or a phrase in any case."""
    if is_number(value):
        figures = (float(each.replace(",", "")) for each in _NUMBER.findall(text))
        return any(_is_near(each, value) for each in figures)
    if type(value) is not str or not 0 < len(value) <= _LONGEST_PHRASE:
        return False
    phrase, text = value.casefold(), text.casefold()
    if not phrase[-1].isdigit():
        return phrase in text
    # An id is not in a longer one that begins alike.
    return any(not rest[:1].isdigit() for rest in text.split(phrase)[1:])


def _is_near(one: float, other: float) -> bool:
    """Whether two amounts differ by no more than rounding to cents."""
    return abs(one - other) <= 0.0051
