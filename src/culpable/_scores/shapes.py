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
from operator import eq, ge, itemgetter
from typing import Any, Self, TypeAlias

from culpable._model import Json
from culpable._scores.counts import EXAMPLES, LatestText, Occurrences, Sum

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
OCTAVES = range(-64, 65)
"""The octaves that are told apart. A size beyond them counts with the nearest."""

_MOST_KEYS = 128
_DEPTH = 6
_ITEMS = 16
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

Places: TypeAlias = Sequence[int]
"""For each value, its run's place in a batch that is sorted by id."""
Size: TypeAlias = tuple[str, int]
"""What is measured of a value, and its octave. See `size_of`."""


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
        """Returns the number of runs in which the value had one of these types."""
        total = sum(self.types[name].count for name in types if name in self.types)
        return min(total, self.present.count)  # One run may have several.

    def octaves(self) -> dict[str, dict[int, Occurrences]]:
        """Returns `sizes`, by what is measured and then by octave."""
        found: dict[str, dict[int, Occurrences]] = defaultdict(dict)
        for (measure, octave), seen in self.sizes.items():
            found[measure][_nearest_octave(octave)] = seen
        return found


def _merge_counts(mine: dict[Any, Occurrences], theirs: dict[Any, Occurrences]) -> None:
    for key, seen in theirs.items():
        if key in mine:
            mine[key].merge(seen)
        else:
            mine[key] = Occurrences(seen.count, seen.ids)


def word_of(value: str | int) -> str:
    """Returns a value as a key of a vocabulary, in which `1`, `True` and `"1"` differ."""
    return f"'{value}" if isinstance(value, str) else str(value)


def value_of(word: str) -> Json:
    """Returns the value that `word_of` gave this word for."""
    if word.startswith("'"):
        return word[1:]
    if word.isdecimal():
        return int(word)
    return word == "True"


def size_of(value: Json) -> Size:
    """Returns what is measured of a value, and its octave.

    The measure is a number's sign, or else the name of the type. A size in octave `n` is under 2 to
    the `n`, and at least half of that. What is empty is in octave 0, and any other object in 1.
    """
    kind = type(value)
    if kind is dict:
        return "object", int(bool(value))
    if kind is not int and kind is not float:
        return TYPES[kind], len(value).bit_length()
    if value == 0:
        return "zero", 0
    octave = value.bit_length() if kind is int else math.frexp(value)[1]
    return "positive" if value > 0 else "negative", _nearest_octave(octave)


def _nearest_octave(octave: int) -> int:
    if octave in OCTAVES:
        return octave
    return OCTAVES[0] if octave < 0 else OCTAVES[-1]


def some_items(items: list[Json]) -> list[Json]:
    """Returns the items of a list that its shape is taken from."""
    return items if len(items) <= 2 * _ITEMS else items[:_ITEMS] + items[-_ITEMS:]


class Profiler:
    """Finds the shape of many values at once, a column at a time, which is several times faster.

    Args:
        ids: The sorted ids of the runs that the values are from.
    """

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids = ids

    def shape(
        self, values: Sequence[Json], places: Places, key: str = "", depth: int = 0
    ) -> ValueShape:
        """Returns the shape of the values that stand under `key`, `depth` levels down."""
        shape = ValueShape(present=self._seen(places))
        kinds = set(map(type, values))
        for kind in kinds & TYPES.keys():
            some, at = values, places
            if len(kinds) > 1:
                some, at = _only([type(value) is kind for value in values], values, places)
            if kind is str and _MARK in "".join(some):  # A placeholder hides the real type.
                some, at = _only([not text.startswith(_MARK) for text in some], some, at)
            if not some:
                continue
            seen = shape.present if at is places else self._seen(at)
            shape.types[TYPES[kind]] = Occurrences(seen.count, seen.ids)
            if kind in (dict, list, str) or (kind in (int, float) and not names_an_id(key)):
                _merge_counts(shape.sizes, self._sizes(some, at, seen))
            if kind is dict and depth < _DEPTH:
                shape.fields = self._fields(some, at, depth + 1)
            elif kind is list and depth < _DEPTH:
                shape.items = self._items(some, at, key, depth + 1)
            elif kind in (str, int, bool) and not names_an_id(key):
                self._vocabulary(shape, some, at, key)
        if int in kinds and float in kinds and not names_an_id(key):  # A run may have both.
            some, at = _only([type(value) in (int, float) for value in values], values, places)
            shape.sizes |= self._sizes(some, at, self._seen(at))
        return shape

    def _seen(self, places: Iterable[int]) -> Occurrences:
        runs = sorted(set(places))
        ids = tuple(map(self._ids.__getitem__, runs[-EXAMPLES:]))
        if len(ids) > 1 and len(set(ids)) < len(ids):  # One run, read twice.
            ids = tuple(sorted({self._ids[place] for place in runs})[-EXAMPLES:])
        return Occurrences(len(runs), ids)

    def _sizes(
        self, values: Sequence[Json], places: Places, seen: Occurrences
    ) -> dict[Size, Occurrences]:
        """Returns the sizes of values of one type, which are in the runs `seen`."""
        is_number = type(values[0]) in (int, float)
        measures = values if is_number else list(map(len, values))
        least = size_of(values[measures.index(min(measures))])
        most = size_of(values[measures.index(max(measures))])
        if least == most:
            return {least: Occurrences(seen.count, seen.ids)}
        examples = dict(zip(measures, values, strict=True))
        size_by_measure = {measure: size_of(value) for measure, value in examples.items()}
        sizes = list(map(size_by_measure.__getitem__, measures))
        return {
            size: self._seen(compress(places, map(eq, sizes, repeat(size))))
            for size in set(size_by_measure.values())
        }

    def _fields(
        self, objects: Sequence[Json], places: Places, depth: int
    ) -> dict[str, ValueShape] | None:
        keys = set().union(*objects)
        names = {key for key in keys if is_name(key)}
        if len(names) > _MOST_KEYS:
            return None
        fields = {}
        for key in names:
            try:
                fields[key] = self.shape(list(map(itemgetter(key), objects)), places, key, depth)
            except KeyError:
                has = [key in each for each in objects]
                some, at = _only(has, objects, places)
                fields[key] = self.shape([each[key] for each in some], at, key, depth)
                lacking = (place for place, found in zip(places, has, strict=True) if not found)
                fields[key].absent = self._seen(lacking)
        data_keys = {key for key in keys - names if not key.startswith(_MARK)}
        if data_keys:
            fields[ANY_KEY] = self._under(data_keys, objects, places, depth)
        return fields

    def _under(
        self, keys: set[str], objects: Sequence[Json], places: Places, depth: int
    ) -> ValueShape:
        """Returns one shape for the values under any of these keys."""
        values, at = [], []
        for each, place in zip(objects, places, strict=True):
            for key, value in each.items():
                if key in keys:
                    values.append(value)
                    at.append(place)
        shape = self.shape(values, at, "", depth)
        shape.absent = self._seen(set(places).difference(at))
        return shape

    def _items(
        self, lists: Sequence[Json], places: Places, key: str, depth: int
    ) -> ValueShape | None:
        if max(map(len, lists)) > 2 * _ITEMS:
            lists = list(map(some_items, lists))
        at = list(chain.from_iterable(map(repeat, places, map(len, lists))))
        return self.shape(list(chain.from_iterable(lists)), at, key, depth) if at else None

    def _vocabulary(
        self, shape: ValueShape, values: Sequence[Json], places: Places, key: str
    ) -> None:
        """Counts `values`, which are of one type, into the vocabulary of `shape`."""
        is_text = type(values[0]) is str
        if is_text:
            may_be_word = list(map(ge, repeat(_LONGEST_WORD), map(len, values)))
            words = set(compress(values, may_be_word))
            words = set(filter(_test_for_words(key), words))
        else:
            words = {value for value in set(values) if 0 <= value <= 9}
        found: dict[Json, list[int]] = {word: [] for word in words}
        if words:
            for value, place in zip(values, places, strict=True):
                if value in found:
                    found[value].append(place)
        if shape.words is not None:
            shape.words |= {word_of(word): self._seen(at) for word, at in found.items()}
        if sum(map(len, found.values())) < len(values):
            if words:
                values, places = _only([value not in words for value in values], values, places)
            shape.other.merge(self._seen(places))
            latest = self._ids[max(places)]
            since = bisect_left(self._ids, latest)
            samples = compress(values, map(ge, places, repeat(since)))
            shape.other_sample.merge(LatestText(latest, max(str(each)[:80] for each in samples)))


def _only(wanted: list[bool], values: Sequence[Json], places: Places) -> tuple[list[Json], Places]:
    return list(compress(values, wanted)), list(compress(places, wanted))


@functools.lru_cache(maxsize=4096)
def names_an_id(key: str) -> bool:
    """Returns whether a key, or the last in a path, is that of an id, a person or a time."""
    return _ID_KEY.search(key) is not None


def is_label(key: str, value: Json) -> bool:
    """Returns whether a text or a flag could be a word of a vocabulary, under this key."""
    if type(value) is not str or len(value) > _LONGEST_WORD:
        return type(value) is bool
    return not names_an_id(key) and _test_for_words(key)(value)


def _test_for_words(key: str) -> Callable[[str], bool]:
    return _is_term if _TEXT_KEY.search(key) else _is_word


@functools.lru_cache(maxsize=4096)
def _is_word(text: str) -> bool:
    return not (_ID.search(text) or _PROSE.search(text) or text.startswith(_MARK))


def _is_term(text: str) -> bool:
    """Returns whether text is a word under a key that suggests prose, where two words are prose."""
    return " " not in text and _is_word(text)


@functools.lru_cache(maxsize=4096)
def is_name(key: str) -> bool:
    """Returns whether a key names a field, and is not itself data, as an id or a sentence is."""
    return len(key) <= 2 * _LONGEST_WORD and key != ANY_KEY and not key.isdigit() and _is_word(key)
