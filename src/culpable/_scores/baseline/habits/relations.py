"""Finds where in a step's input each field of its output came from."""

import functools
import math
import re
from collections import deque
from collections.abc import Collection, Sequence
from itertools import combinations, islice, permutations
from typing import NamedTuple

from culpable._model import Json, Step, evolve
from culpable._model.run import read_by
from culpable._model.values.marks import is_marked
from culpable._model.values.messages import VOLATILE, is_message, text_of
from culpable._scores.shapes import is_label, is_name, names_an_id

_FIELDS = 32
_WIDEST_OBJECT = 128
_DEPTH = 3
_TERMS = 6
_LABELS = 8
_LONGEST_PHRASE = 64
_LARGEST_CHOICE = 10**5
_LARGEST_NUMBER = 10**15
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

    def given_at(self, path: str) -> Json:
        """Return one field of the input, or `None`. It is quicker than finding them all."""
        # A step's label may have a dot in it, so there a path cannot be taken apart.
        return self.given.get(path) if self._by_step else field_at(self.input, path)

    def sources(self, path: str) -> set[Source]:
        """Return every source that this field of the output may have come from."""
        value = self.made[path]
        holders = [at for at in self.given if self._holds(at, value)]
        possible = [Source(how, (at,)) for at in holders for how in (WITHIN, UNCHANGED)]
        possible.append(ANYWHERE)
        if _is_number(value):
            possible += self.formulas
        return {source for source in possible if self.comes_from(value, source)}

    def comes_from(self, value: Json, source: Source) -> bool:
        """Whether the input has `value` at this source."""
        if source.how == UNCHANGED:
            return bool(self.given_at(source.paths[0]) == value)
        if source.how == WITHIN:
            return self._holds(source.paths[0], value)
        if source == ANYWHERE:
            return _says(self._all_text, value) or any(self._holds(at, value) for at in self.given)
        result = self.formulas.get(source)
        return result is not None and _is_number(value) and _is_near(result, value)

    @functools.cached_property
    def formulas(self) -> dict[Source, float]:
        """The sums, differences and products of the input's first few numbers."""
        given = self.given
        terms = [at for at in given if _is_number(given[at]) and not names_an_id(at)][:_TERMS]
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

    def _holds(self, path: str, value: Json) -> bool:
        """Whether this field of the input is `value`, or is a text that has it."""
        given = self.given_at(path)
        if type(given) is str:
            return given == value or _says(given, value)
        return _is_number(given) and value in (given, str(given))


def relations_of(step: Step, usually_read: Collection[str] = ()) -> Relations:
    """Return a step's relations. One that ignores its input is held to what it usually reads."""
    if usually_read and step.reads is not None:
        step = evolve(step, reads=(*step.reads, *usually_read))
    return Relations(read_by(step), step.output)


def arguments_of(call: Step, earlier: Sequence[Step]) -> Relations:
    """Return the relations of a tool's arguments to the results of the tools before it."""
    return Relations({step.label: step.output for step in earlier}, call.input, by_step=True)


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
    if path:
        for key in path.split("."):
            if type(value) is not dict:
                return None
            value = value.get(key)
    return value if _is_plain(value) else None


def labels_in(fields: dict[str, Json]) -> dict[str, Json]:
    """Return the first fields whose values could be words of a vocabulary."""
    labels = ((path, value) for path, value in fields.items() if is_label(path, value))
    return dict(islice(labels, _LABELS))


def choices_in(fields: dict[str, Json]) -> dict[str, Json]:
    """Return the first labels and small numbers: what might have been looked up in a table."""
    choices = ((path, value) for path, value in fields.items() if _is_choice(path, value))
    return dict(islice(choices, _LABELS))


def _is_choice(path: str, value: Json) -> bool:
    if _is_number(value):
        return abs(value) < _LARGEST_CHOICE and not names_an_id(path)
    return is_label(path, value)


@functools.lru_cache(maxsize=4096)
def _is_field(key: str) -> bool:
    """Whether a key is a name that can stand in a path or a formula."""
    return key not in VOLATILE and is_name(key) and _PLAIN_KEY.fullmatch(key) is not None


def _is_plain(value: Json) -> bool:
    if type(value) is str:
        return bool(value) and not is_marked(value)
    return type(value) is bool or (_is_number(value) and abs(value) < _LARGEST_NUMBER)


def _is_number(value: Json) -> bool:
    return type(value) in (int, float)


def _says(text: str, value: Json) -> bool:
    """Whether a text holds a number in any usual spelling, or a phrase in any case."""
    if _is_number(value):
        figures = (float(each.replace(",", "")) for each in _NUMBER.findall(text))
        return any(_is_near(each, value) for each in figures)
    if type(value) is not str or len(value) > _LONGEST_PHRASE:
        return False
    phrase, text = value.casefold(), text.casefold()
    if not phrase[-1].isdigit():
        return phrase in text
    # An id is not in a longer one that begins alike.
    return any(not rest[:1].isdigit() for rest in text.split(phrase)[1:])


def _is_near(one: float, other: float) -> bool:
    """Whether two amounts differ by no more than rounding to cents."""
    return abs(one - other) <= 0.0051
