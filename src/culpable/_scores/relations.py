"""How what one step gave relates to what it received."""

import functools
import math
import re
from collections import deque
from collections.abc import Collection, Sequence
from itertools import combinations, permutations

from culpable._model import Json, Step, evolve
from culpable._model.run import read_by
from culpable._scores.shapes import is_label, is_name, names_an_id
from culpable._values.marks import is_marked
from culpable._values.messages import VOLATILE, is_message, text_of

ANYWHERE = "*"
"""As a source: some part of the input, which need not be the same from run to run."""

UNCHANGED = "="
"""Before a path, as a source: that very value, and not a text that holds it."""

_FIELDS = 32
_DEPTH = 3
_TERMS = 6
_LABELS = 8
_LONGEST_PHRASE = 64
_LARGEST_CHOICE = 10**5
_LARGEST_NUMBER = 10**15
_PLAIN_KEY = re.compile(r"\w[\w-]*")
_NUMBER = re.compile(r"(?:(?<![\w.])-)?\d{1,15}(?:,\d{3}){0,4}(?:\.\d+)?")


def fields_of(value: Json, by_step: bool = False) -> dict[str, Json]:
    """The first texts, numbers and flags in a value that lie in no list or message, by path.

    If it is `by_step`, its keys are steps' labels, which count however they are spelt.
    """
    if type(value) is not dict:
        return {"": value} if _is_plain(value) else {}
    found: dict[str, Json] = {}
    waiting = deque([("", value, 1)])
    while waiting and len(found) < _FIELDS:
        above, holder, depth = waiting.popleft()
        for key in sorted(holder) if len(holder) <= 4 * _FIELDS and not is_message(holder) else ():
            item = holder[key]
            if (above or not by_step) and (key in VOLATILE or not _is_field(key)):
                continue
            if type(item) is dict and depth < _DEPTH:
                waiting.append((f"{above}{key}.", item, depth + 1))
            elif _is_plain(item) and len(found) < _FIELDS:
                found[above + key] = item
    return found


@functools.lru_cache(maxsize=4096)
def _is_field(key: str) -> bool:
    """Whether a key is a name that can stand in a path or a formula."""
    return is_name(key) and _PLAIN_KEY.fullmatch(key) is not None


def field_at(value: Json, path: str) -> Json:
    """What stands at a path of `fields_of`, or `None`. It is quicker than finding them all."""
    if path and type(value) is dict and "." not in path:
        return value.get(path)
    for key in path.split(".") if path else ():
        if type(value) is not dict:
            return None
        value = value.get(key)
    return value


def _is_plain(value: Json) -> bool:
    if type(value) is str:
        return bool(value) and not is_marked(value)
    return type(value) is bool or (type(value) in (int, float) and abs(value) < _LARGEST_NUMBER)


def is_number(value: Json) -> bool:
    return type(value) in (int, float)


def says(text: str, value: Json) -> bool:
    """Whether a text holds a number in any usual spelling, or a short phrase in any case."""
    if is_number(value):
        figures = (float(each.replace(",", "")) for each in _NUMBER.findall(text))
        return any(_is_near(each, value) for each in figures)
    if len(value) > _LONGEST_PHRASE or (phrase := value.casefold()) not in (
        text := text.casefold()
    ):
        return False
    # An id is not in a longer one that begins alike.
    return not phrase[-1].isdigit() or any(
        not rest[:1].isdigit() for rest in text.split(phrase)[1:]
    )


def _is_near(one: float, other: float) -> bool:
    """Whether two amounts differ by no more than rounding to cents."""
    return abs(one - other) <= 0.0051


class Relations:
    """The fields of an input and an output, and how they bear on each other."""

    def __init__(self, input: Json, output: Json, by_step: bool = False) -> None:
        self.input = input
        self.output = output
        self._by_step = by_step

    @functools.cached_property
    def made(self) -> dict[str, Json]:
        return fields_of(self.output)

    @functools.cached_property
    def given(self) -> dict[str, Json]:
        return fields_of(self.input, self._by_step)

    @functools.cached_property
    def _all_given(self) -> str:
        return text_of(self.input)

    def sources(self, path: str) -> set[str]:
        """The input fields that hold this field of the output, and the sums that give it."""
        value = self.made[path]
        found = {at for at in self.given if self.holds(at, value)}
        found |= {UNCHANGED + at for at in found if self.given[at] == value}
        is_short = is_number(value) or len(value) <= _LONGEST_PHRASE
        if found or (is_short and says(self._all_given, value)):
            found.add(ANYWHERE)
        if is_number(value):
            found.update(name for name, result in self.formulas.items() if _is_near(result, value))
        return found

    def holds(self, path: str, value: Json) -> bool:
        """Whether this field of the input is `value`, or is text that has it."""
        if path.startswith(UNCHANGED):
            return bool(self.given.get(path.removeprefix(UNCHANGED)) == value)
        given = self.given.get(path)
        if type(given) is str:
            return given == value or says(given, value)
        return is_number(given) and value in (given, str(given))

    @functools.cached_property
    def formulas(self) -> dict[str, float]:
        """The sums, differences and products of the input's numbers, by how they are written."""
        terms = [at for at, v in self.given.items() if is_number(v) and not names_an_id(at)]
        terms, value = terms[:_TERMS], self.given.__getitem__
        found = {f"{a} - {b}": value(a) - value(b) for a, b in permutations(terms, 2)}
        found |= {f"{a} * {b}": value(a) * value(b) for a, b in combinations(terms, 2)}
        for size in (2, 3, 4):
            for some in combinations(terms, size):
                found[" + ".join(some)] = math.fsum(map(value, some))
        return found

    def is_quotable(self, path: str) -> bool:
        value = self.given.get(path)
        return is_number(value) or (type(value) is str and len(value) <= _LONGEST_PHRASE)

    @functools.cached_property
    def texts(self) -> dict[str, str]:
        """The fields of the output that are several words."""
        return {at: each for at, each in self.made.items() if type(each) is str and " " in each}

    def mentions(self, path: str) -> set[str]:
        """The texts of the output that hold this field of the input."""
        return {at for at, text in self.texts.items() if says(text, self.given[path])}


def relations_of(step: Step, usually_read: Collection[str] = ()) -> Relations:
    """Those of a step. One that ignores its input is still held to what it usually reads."""
    if usually_read and step.reads is not None:
        step = evolve(step, reads=(*step.reads, *usually_read))
    return Relations(read_by(step), step.output)


def arguments_of(call: Step, earlier: Sequence[Step]) -> Relations:
    """Those of a tool's arguments with the results of the tools before it."""
    return Relations({step.label: step.output for step in earlier}, call.input, by_step=True)


def labels_in(fields: dict[str, Json]) -> dict[str, Json]:
    """The first fields whose values could be words of a vocabulary."""
    return dict([(at, each) for at, each in fields.items() if is_label(at, each)][:_LABELS])


def choices_in(fields: dict[str, Json]) -> dict[str, Json]:
    """The first labels and small numbers: what might have been looked up in a table."""
    chosen = [
        (at, each)
        for at, each in fields.items()
        if is_label(at, each)
        or (is_number(each) and abs(each) < _LARGEST_CHOICE and not names_an_id(at))
    ]
    return dict(chosen[:_LABELS])
