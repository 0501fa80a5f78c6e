"""What the values in a handoff look like: their fields, types and vocabulary.

Everything is counted in runs. The rounds of a loop and the items of a list resemble each other, and
counting each would make chance look like drift.
"""

import functools
import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, repeat
from operator import itemgetter, not_
from typing import Any, Self, TypeAlias, TypeVar

from culpable._model import Json
from culpable._scores.counts import LatestText, Occurrences, Sum

MOST_WORDS = 256
ANY_KEY = "*"
"""The field under which all the keys that are data, such as ids, are counted together."""
TYPES = {
    dict: "object",
    list: "list",
    str: "text",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
}
TYPE_NOUNS = {
    "object": "an object",
    "list": "a list",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "a boolean",
}
"""How a message names a value of each type, where that is not the type's own name."""
ITEMS = 16
"""How many items are looked at, at each end of a list."""
OCTAVES = range(-64, 65)
"""The octaves that are told apart. A size beyond them counts with the nearest."""

_MOST_KEYS = 128
_DEPTH = 6
_LONGEST_WORD = 48
_MARK = "<culpable:"
_ID_KEY = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uuid|guid|hash|sku|ref|token|nonce|session|thread|user|customer|email"
    r"|(?:user|customer|first|last|full)_?name|date|time|hour|day|weekday|week|month)s?)$"
    r"|[a-z](?:Id|ID)s?$"
)
_TEXT_KEY = re.compile(
    r"(?:text|content|message|reply|answer|response|summary|query|question|body|title|subject"
    r"|comment|note|description|draft|prompt)s?$",
    re.IGNORECASE,
)
_ID = re.compile(r"(?:\d\D*){3}|\d\d$|\d[a-zA-Z]+\d|@|://")
_PROSE = re.compile(r"[.!?:\u3002\uff01\uff1f]\s*$|[\n,;\uff0c]|(?:\S+\s+){3}\S|[\u3040-\u9fff]{9}")

T = TypeVar("T")
Size: TypeAlias = tuple[str, int]
"""What is measured of a value, and its octave.

The measure is a number's sign, or else the name of the type. A size in octave `n` is under 2 to the
`n`, and at least half of that. What is empty is in octave 0, and any other object in 1.
"""


@dataclass(slots=True)
class ValueShape(Sum):
    """The types, fields and vocabulary of the values at one place, counted in runs."""

    present: Occurrences = field(default_factory=Occurrences)
    absent: Occurrences = field(default_factory=Occurrences)
    """The runs in which the object around it lacked it."""
    types: dict[str, Occurrences] = field(default_factory=dict)
    words: dict[str, Occurrences] | None = field(default_factory=dict)
    """Each value that could be part of a vocabulary, by `word_of`. `None` if there are too many."""
    other: Occurrences = field(default_factory=Occurrences)
    """The runs with free text, an id or a quantity here."""
    other_sample: LatestText = field(default_factory=LatestText, compare=False)
    """Users' text, which is not saved: a baseline tends to be committed."""
    fields: "dict[str, ValueShape] | None" = field(default_factory=dict)
    """`None` if there are too many."""
    items: "ValueShape | None" = None
    sizes: dict[Size, Occurrences] = field(default_factory=dict)
    """Lengths and magnitudes."""

    def merge(self, other: Self) -> None:
        self._merge_fields(other)
        self.present.merge(other.present)
        self.absent.merge(other.absent)
        self.other.merge(other.other)
        self.other_sample.merge(other.other_sample)
        _merge_counts(self.types, other.types)
        _merge_counts(self.sizes, other.sizes)
        if self.words is not None and other.words is not None:
            _merge_counts(self.words, other.words)
        if other.words is None or len(self.words or ()) > MOST_WORDS:
            self.words = None
        if other.items:
            self.items = self.items or ValueShape()
            self.items.merge(other.items)

    def _merge_fields(self, other: Self) -> None:
        if self.fields is None or other.fields is None:
            self.fields = None
            return
        for key in self.fields.keys() - other.fields.keys():
            self.fields[key].absent.merge(other.objects)
        for key, shape in other.fields.items():
            if key not in self.fields:
                self.fields[key] = ValueShape()
                self.fields[key].absent.merge(self.objects)
            self.fields[key].merge(shape)
        if len(self.fields) > _MOST_KEYS:
            self.fields = None

    @property
    def objects(self) -> Occurrences:
        """The runs in which the value was an object."""
        return self.types.get("object") or Occurrences()

    def runs_with(self, *types: str) -> int:
        """Return the number of runs in which the value had one of these types."""
        total = sum(self.types[name].count for name in types if name in self.types)
        return min(total, self.present.count)  # One run may have several.

    def octaves(self) -> dict[str, dict[int, Occurrences]]:
        """Return `sizes`, by what is measured and then by octave."""
        found: dict[str, dict[int, Occurrences]] = defaultdict(dict)
        for (measure, octave), seen in self.sizes.items():
            found[measure][_nearest_octave(octave)] = seen
        return found


def _merge_counts(mine: dict[Any, Occurrences], theirs: dict[Any, Occurrences]) -> None:
    for key, seen in theirs.items():
        mine.setdefault(key, Occurrences()).merge(seen)


def word_of(value: str | int) -> str:
    """Return a value as a key of a vocabulary, in which `1`, `True` and `"1"` differ."""
    return f"'{value}" if isinstance(value, str) else str(value)


def value_of(word: str) -> Json:
    """Return the value that `word_of` gave this word for."""
    if word.startswith("'"):
        return word[1:]
    if word.isdecimal():
        return int(word)
    return word == "True"


def size_of(number: float) -> Size:
    """Return a number's sign and its octave."""
    if number == 0:
        return "zero", 0
    octave = number.bit_length() if isinstance(number, int) else math.frexp(number)[1]
    if octave not in OCTAVES:
        octave = _nearest_octave(octave)
    return "positive" if number > 0 else "negative", octave


def _nearest_octave(octave: int) -> int:
    return min(max(octave, OCTAVES[0]), OCTAVES[-1])


def some_items(items: Sequence[T]) -> Sequence[T]:
    """Return the items of a list that its shape is taken from: those at either end."""
    if len(items) <= 2 * ITEMS:
        return items
    return [*items[:ITEMS], *items[-ITEMS:]]


@dataclass
class Column:
    """The values at one place in many runs. To count them together is several times faster."""

    ids: Sequence[str]
    """The sorted ids of a batch of runs."""
    values: list[Json] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    """For each value, where its run is in `ids`."""

    def append(self, value: Json, position: int) -> None:
        self.values.append(value)
        self.positions.append(position)

    def extend(self, values: list[Json], positions: list[int]) -> None:
        self.values += values
        self.positions += positions

    def where(self, wanted: list[bool]) -> "Column":
        """Return the values for which `wanted` is true."""
        if all(wanted):
            return self
        values, positions = compress(self.values, wanted), compress(self.positions, wanted)
        return Column(self.ids, list(values), list(positions))

    def split(self, wanted: list[bool]) -> tuple["Column", "Column"]:
        """Return the values for which `wanted` is true, and the others."""
        if all(wanted):
            return self, Column(self.ids)
        return self.where(wanted), self.where(list(map(not_, wanted)))

    @functools.cached_property
    def runs(self) -> Occurrences:
        """The runs that have a value here."""
        return self.runs_at(self.positions)

    def runs_at(self, positions: Iterable[int]) -> Occurrences:
        runs = Occurrences()
        runs.add([self.ids[position] for position in sorted(set(positions))])
        return runs

    def runs_by(self, labels: list[T]) -> dict[T, Occurrences]:
        """Return the runs with each label, given one label for each value."""
        if len(set(labels)) == 1:
            return {labels[0]: self.runs}
        positions = defaultdict(list)
        for label, position in zip(labels, self.positions, strict=True):
            positions[label].append(position)
        return {label: self.runs_at(found) for label, found in positions.items()}


def shape_of(column: Column, key: str = "", depth: int = 0) -> ValueShape:
    """Return the shape of the values that stand under `key`, `depth` levels down.

    Its parts share their counts, so merge it into another shape before adding to it.
    """
    shape = ValueShape(present=column.runs)
    by_type = _by_type(column)
    for kind, some in by_type.items():
        shape.types[TYPES[kind]] = some.runs
        if kind in (dict, list, str):
            measure = bool if kind is dict else len
            octaves = some.runs_by(list(map(int.bit_length, map(measure, some.values))))
            shape.sizes |= {(TYPES[kind], octave): runs for octave, runs in octaves.items()}
        if kind is dict and depth < _DEPTH:
            shape.fields = _shapes_of_fields(some, depth + 1)
        elif kind is list and depth < _DEPTH and any(some.values):
            shape.items = shape_of(_items_in(some), key, depth + 1)
        elif kind in (str, int, bool) and not names_an_id(key):
            _add_vocabulary(shape, some, key)
    if (int in by_type or float in by_type) and not names_an_id(key):
        numbers = column.where([type(value) in (int, float) for value in column.values])
        shape.sizes |= numbers.runs_by(list(map(size_of, numbers.values)))
    return shape


def _by_type(column: Column) -> dict[type, Column]:
    """Return the values of each type of JSON, without placeholders, which hide the real type."""
    kinds = set(map(type, column.values))
    found = {}
    for kind in kinds & TYPES.keys():
        some = column
        if len(kinds) > 1:
            some = column.where([type(value) is kind for value in column.values])
        if kind is str and _MARK in "".join(some.values):
            some = some.where([not text.startswith(_MARK) for text in some.values])
        if some.values:
            found[kind] = some
    return found


def _shapes_of_fields(objects: Column, depth: int) -> dict[str, ValueShape] | None:
    keys = set().union(*objects.values)
    names = set(filter(is_name, keys))
    if len(names) > _MOST_KEYS:
        return None
    shapes = {}
    for name in names:
        having, lacking = objects.split([name in value for value in objects.values])
        values = list(map(itemgetter(name), having.values))
        shapes[name] = shape_of(Column(objects.ids, values, having.positions), name, depth)
        shapes[name].absent = lacking.runs
    data_keys = {key for key in keys - names if not key.startswith(_MARK)}
    if data_keys:
        column = Column(objects.ids)
        for value, position in zip(objects.values, objects.positions, strict=True):
            for key in data_keys.intersection(value):
                column.append(value[key], position)
        shapes[ANY_KEY] = shape_of(column, "", depth)
        shapes[ANY_KEY].absent = objects.runs_at(set(objects.positions) - set(column.positions))
    return shapes


def _items_in(lists: Column) -> Column:
    items = list(map(some_items, lists.values))
    positions = chain.from_iterable(map(repeat, lists.positions, map(len, items)))
    return Column(lists.ids, list(chain.from_iterable(items)), list(positions))


def _add_vocabulary(shape: ValueShape, column: Column, key: str) -> None:
    """Count values of one type, each as a word of the shape or as something other."""
    if type(column.values[0]) is str:
        short = {text for text in column.values if len(text) <= _LONGEST_WORD}
        vocabulary = set(filter(_test_for_words(key), short))
    else:
        vocabulary = {number for number in set(column.values) if 0 <= number <= 9}
    words, others = Column(column.ids), column
    if vocabulary:
        words, others = column.split([value in vocabulary for value in column.values])
    if shape.words is not None:
        shape.words |= {word_of(word): runs for word, runs in words.runs_by(words.values).items()}
    if others.values:
        shape.other.merge(others.runs)
        latest_id = others.runs.ids[-1]
        first = bisect_left(others.ids, latest_id)  # A run that was read twice has two positions.
        latest = compress(others.values, [position >= first for position in others.positions])
        shape.other_sample.merge(LatestText(latest_id, max(str(value)[:80] for value in latest)))


@functools.lru_cache(maxsize=4096)
def names_an_id(key: str) -> bool:
    """Whether a key, or the last in a path, is that of an id, a person or a time."""
    return _ID_KEY.search(key) is not None


def is_label(key: str, value: Json) -> bool:
    """Whether a text or a flag could be a word of a vocabulary, under this key."""
    if type(value) is not str or len(value) > _LONGEST_WORD:
        return type(value) is bool
    return not names_an_id(key) and _test_for_words(key)(value)


def _test_for_words(key: str) -> Callable[[str], bool]:
    return _is_term if _TEXT_KEY.search(key) else _is_word


@functools.lru_cache(maxsize=4096)
def _is_word(text: str) -> bool:
    return not (_ID.search(text) or _PROSE.search(text) or text.startswith(_MARK))


def _is_term(text: str) -> bool:
    """Whether text is a word under a key that suggests prose, where two words are prose."""
    return " " not in text and _is_word(text)


@functools.lru_cache(maxsize=4096)
def is_name(key: str) -> bool:
    """Whether a key names a field, and is not itself data, as an id or a sentence is."""
    return len(key) <= 2 * _LONGEST_WORD and key != ANY_KEY and not key.isdigit() and _is_word(key)
