"""The ways in which one value differs from its norm."""

from collections.abc import Iterator
from typing import NamedTuple

from culpable._baseline.norms import MARGIN, Norm, Options, Range, within
from culpable._baseline.rules import Rule
from culpable._model import Json
from culpable._scores.shapes import ANY_KEY, TYPES, is_label, is_name, size_of, value_of, word_of
from culpable._text import counted, either, quoted, shortened
from culpable._values.marks import is_marked
from culpable._values.messages import VOLATILE
from culpable._values.paths import Location, path_of, places_in, same

MALFORMED = ("type", "field", "empty", "word")
"""The families of rules that code may trip over a breach of."""

_NAMED = 6
_ITEMS = 16
_A_TYPE = {
    "object": "an object",
    "list": "a list",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "a boolean",
}


class Oddity(NamedTuple):
    """One part of a value that breaks a rule."""

    rule: Rule
    location: Location
    value: Json
    now: str
    usually: str
    is_unseen: bool
    """No good run did the like."""

    @property
    def is_missing(self) -> bool:
        return self.rule.family == "field"

    def reason(self, whole: str) -> str:
        """`whole` is what the value as a whole is called."""
        name = shortened(path_of(self.location), 120) or whole
        return f"{name} {self.now}; {self.rule.evidence} {self.usually}"


def oddities_in(value: Json, norm: Norm, at: Location = ()) -> Iterator[Oddity]:
    kind = type(value)
    if kind not in TYPES or (kind is str and is_marked(value)):
        return
    if (types := norm.types) and not _is_of(value, types.usual):
        now = f"is {quoted(value)}" + f", {_a(TYPES[kind])}" * (value is not None)
        usually = f"it was {either(map(_a, types.usual))}"
        yield Oddity(types.rule, at, value, now, usually, not _is_of(value, types.seen))
    elif kind is int or kind is float:
        yield from _of_number(value, norm, at)
    elif value is not None:
        if norm.words and kind in (str, bool):
            yield from _of_word(value, norm.words, at)
        if kind is not bool and not (kind is dict and norm.required):
            yield from _of_length(value, norm, at)
    if kind is dict:
        yield from _of_fields(value, norm, at)
    elif kind is list and norm.items:
        size = len(value)
        for index in (*range(min(size, _ITEMS)), *range(max(size - _ITEMS, _ITEMS), size)):
            yield from oddities_in(value[index], norm.items, (*at, index))


def _a(name: str) -> str:
    return _A_TYPE.get(name, name)


def _is_of(value: Json, types: tuple[str, ...] | frozenset[str]) -> bool:
    """Whether a value has one of these types. A round number may be written either way."""
    kind = type(value)
    is_round = kind is int or (kind is float and value.is_integer())
    return TYPES[kind] in types or (is_round and ("integer" in types or "number" in types))


def _of_word(value: str | bool, words: Options, at: Location) -> Iterator[Oddity]:
    word = word_of(value)
    if word not in words.usual and any(type(value_of(w)) is type(value) for w in words.usual):
        named = [quoted(value_of(each)) for each in words.usual[:_NAMED]]
        more = [f"{len(words.usual) - _NAMED} more"] * (len(words.usual) > _NAMED)
        is_seen = word in words.seen or ("" in words.seen and not is_label("", value))
        usually = f"it was only {either(named + more)}"
        yield Oddity(words.rule, at, value, f"is {quoted(value)}", usually, not is_seen)


def _of_number(value: float, norm: Norm, at: Location) -> Iterator[Oddity]:
    sign, octave = size_of(value)
    if (signs := norm.signs) and sign not in signs.usual and not _is_next_to_zero(value, norm):
        usually = f"it was {either(signs.usual)}"
        yield Oddity(signs.rule, at, value, f"is {quoted(value)}", usually, sign not in signs.seen)
    elif (found := norm.ranges.get(sign)) and octave not in within(found.usual):
        low, high = _ends(found)
        ends = (low, high) if sign == "positive" else (-high, -low)
        usually = "it was between {} and {}".format(*map(_figure, ends))
        is_unseen = octave not in within(found.seen)
        yield Oddity(found.rule, at, value, f"is {quoted(value)}", usually, is_unseen)


def _figure(end: float) -> str:
    return f"{end:,.0f}" if abs(end) >= 1 else f"{end:.2g}"


def _is_next_to_zero(value: float, norm: Norm) -> bool:
    """Whether this is a 0 among counts that come close to it, or among numbers of any size."""
    if value:
        return False
    if (found := norm.ranges.get("positive") or norm.ranges.get("negative")) is None:
        return True
    is_small = found.usual.start < MARGIN
    return is_small and (type(value) is int or len(found.usual) > MARGIN)


def _of_length(value: Json, norm: Norm, at: Location) -> Iterator[Oddity]:
    measure, octave = size_of(value)
    if not octave:
        if rule := norm.filled.get(measure):
            usually = "it was not empty" if rule.broken else "it was never empty"
            yield Oddity(rule, at, value, f"is {quoted(value)}", usually, not rule.broken)
    elif (found := norm.ranges.get(measure)) and octave not in within(found.usual):
        low, high = _ends(found)
        unit = "character" if measure == "text" else "item"
        now = f"has {counted(len(value), unit)}: {quoted(value, 60)}"
        usually = f"it had {low:,.0f} to {high - 1:,.0f}"
        yield Oddity(found.rule, at, value, now, usually, octave not in within(found.seen))


def _ends(found: Range) -> tuple[float, float]:
    return 2.0 ** (found.usual.start - 1), 2.0 ** (found.usual.stop - 1)


def _of_fields(value: dict[str, Json], norm: Norm, at: Location) -> Iterator[Oddity]:
    if not norm.required.keys() <= value.keys() and not any(map(is_marked, value)):
        for key in sorted(norm.required.keys() - value.keys()):
            rule = norm.required[key]
            usually = "it was there" if rule.broken else "it was always there"
            yield Oddity(rule, (*at, key), None, "is missing", usually, not rule.broken)
    others = _ITEMS
    for key, item in value.items():
        if inner := norm.fields.get(key):
            yield from oddities_in(item, inner, (*at, key))
        elif (inner := norm.fields.get(ANY_KEY)) and others and not is_name(key):
            others -= 1
            yield from oddities_in(item, inner, (*at, key))
        if (keys := norm.keys) and key not in keys.usual and key not in VOLATILE and is_name(key):
            usually = "there was no such field"
            yield Oddity(keys.rule, (*at, key), item, "is new", usually, key not in keys.seen)


def is_in(given: Json, oddity: Oddity, anywhere: bool = True) -> bool:
    """Whether the odd part is in a value: under its own key, or `anywhere` if it is distinctive."""
    if oddity.is_missing:
        return False
    value, keys = oddity.value, [at for at in oddity.location if isinstance(at, str)]
    is_telling = isinstance(value, str | list | dict) and len(value) > 3 * isinstance(value, str)
    key = keys[-1] if keys else None
    return any(
        ((anywhere and is_telling) or (place.key == key and (keys or not place.location)))
        and same(place.value, value)
        for place in places_in(given)
    )
