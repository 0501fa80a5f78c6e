"""Finds the ways in which one value deviates from its norm."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from culpable._model import Json
from culpable._model.text import counted, either, quoted, shortened
from culpable._model.values.marks import is_marked
from culpable._model.values.messages import VOLATILE
from culpable._model.values.paths import Location, path_of, places_in, same, value_at
from culpable._model.values.phrases import words_of
from culpable._scores.baseline.norms import MARGIN, OTHER, Norm, Options, Range
from culpable._scores.baseline.rules import Rule
from culpable._scores.shapes import (
    ANY_KEY,
    TYPE_NOUNS,
    TYPES,
    is_label,
    is_name,
    size_of,
    value_of,
    word_of,
)

_WORDS_NAMED = 6
_ITEMS = 16
"""How many items are looked at, at each end of a list."""


class ValueDeviation(NamedTuple):
    """One part of a value that breaks a rule."""

    rule: Rule
    location: Location
    value: Json
    now: str
    """What it is, as in `is 'flood'`."""
    usually: str
    """What it was in the good runs, as in `it was only 'water' or 'theft'`."""
    is_unseen: bool
    """No good run did the like."""

    @property
    def is_missing(self) -> bool:
        return self.rule.family == "field"

    @property
    def is_new_key(self) -> bool:
        return self.rule.family == "key"

    def reason(self, whole: str) -> str:
        """Returns it as a sentence, in which `whole` is what the value as a whole is called."""
        name = shortened(path_of(self.location), 120) or whole
        return f"{name} {self.now}; {self.rule.evidence} {self.usually}"


def deviations_in(value: Json, norm: Norm) -> list[ValueDeviation]:
    """Returns the deviations of a value, and then those of its parts."""
    found: list[ValueDeviation] = []
    _compare(value, norm, (), found)
    return found


def _compare(value: Json, norm: Norm, at: Location, found: list[ValueDeviation]) -> None:
    """Adds the deviations of the value at a location to `found`, as the functions below do."""
    kind = type(value)
    name = TYPES.get(kind)
    if name is None or (kind is str and is_marked(value)):
        return
    types = norm.types
    if types and name not in types.usual and not _has_type(value, types.usual):
        found.append(_of_type(value, types, at))
    elif kind is int or kind is float:
        _compare_number(value, norm, at, found)
    elif value is not None:
        if norm.words and (kind is str or kind is bool) and word_of(value) not in norm.words.usual:
            _compare_new_word(value, norm.words, at, found)
        if kind is bool:
            return
        if not value:
            _compare_empty(value, norm, at, found)
        elif name in norm.ranges and len(value).bit_length() not in norm.ranges[name].allowed:
            found.append(_of_length(value, norm.ranges[name], at))
    if kind is dict:
        _compare_fields(value, norm, at, found)
    elif kind is list and norm.items:
        size = len(value)
        for index in (*range(min(size, _ITEMS)), *range(max(size - _ITEMS, _ITEMS), size)):
            _compare(value[index], norm.items, (*at, index), found)


def _has_type(value: Json, types: Collection[str]) -> bool:
    """Returns whether a value has one of these types. A round number may be written either way."""
    kind = type(value)
    if TYPES[kind] in types:
        return True
    is_round = kind is int or (kind is float and value.is_integer())
    return is_round and ("integer" in types or "number" in types)


def _of_type(value: Json, types: Options, at: Location) -> ValueDeviation:
    now = f"is {quoted(value)}"
    if value is not None:
        name = TYPES[type(value)]
        now += f", {TYPE_NOUNS.get(name, name)}"
    usually = f"it was {either(TYPE_NOUNS.get(name, name) for name in types.usual)}"
    return ValueDeviation(types.rule, at, value, now, usually, not _has_type(value, types.seen))


def _compare_new_word(
    value: str | bool, words: Options, at: Location, found: list[ValueDeviation]
) -> None:
    if not any(type(value_of(word)) is type(value) for word in words.usual):
        return  # The vocabulary is one of flags and this is text, or the reverse.
    named = [quoted(value_of(each)) for each in words.usual[:_WORDS_NAMED]]
    if len(words.usual) > _WORDS_NAMED:
        named.append(f"{len(words.usual) - _WORDS_NAMED} more")
    is_seen = word_of(value) in words.seen or (OTHER in words.seen and not is_label("", value))
    usually = f"it was only {either(named)}"
    found.append(ValueDeviation(words.rule, at, value, f"is {quoted(value)}", usually, not is_seen))


def _compare_number(value: float, norm: Norm, at: Location, found: list[ValueDeviation]) -> None:
    sign, octave = size_of(value)
    signs, scale = norm.signs, norm.ranges.get(sign)
    if signs and sign not in signs.usual and not _is_next_to_zero(value, norm):
        rule, is_unseen = signs.rule, sign not in signs.seen
        usually = f"it was {either(signs.usual)}"
    elif scale and octave not in scale.allowed:
        rule, is_unseen = scale.rule, octave not in scale.seen
        low, high = _ends(scale)
        if sign == "negative":
            low, high = -high, -low
        usually = f"it was between {_figure(low)} and {_figure(high)}"
    else:
        return
    found.append(ValueDeviation(rule, at, value, f"is {quoted(value)}", usually, is_unseen))


def _figure(end: float) -> str:
    return f"{end:,.0f}" if abs(end) >= 1 else f"{end:.2g}"


def _is_next_to_zero(value: float, norm: Norm) -> bool:
    """Returns whether this is a 0 among counts that come close to it, or numbers of any size."""
    if value:
        return False
    scale = norm.ranges.get("positive") or norm.ranges.get("negative")
    if scale is None:
        return True
    is_small = scale.usual.start < MARGIN
    return is_small and (type(value) is int or len(scale.usual) > MARGIN)


def _compare_empty(value: Json, norm: Norm, at: Location, found: list[ValueDeviation]) -> None:
    rule = norm.filled.get(TYPES[type(value)])
    # An empty object that should have fields is told by the fields that it lacks.
    if rule is None or (type(value) is dict and norm.required):
        return
    usually = "it was not empty" if rule.broken else "it was never empty"
    found.append(ValueDeviation(rule, at, value, f"is {quoted(value)}", usually, not rule.broken))


def _of_length(value: Json, lengths: Range, at: Location) -> ValueDeviation:
    measure, octave = size_of(value)
    low, high = _ends(lengths)
    unit = "character" if measure == "text" else "item"
    now = f"has {counted(len(value), unit)}: {quoted(value, 60)}"
    usually = f"it had {low:,.0f} to {high - 1:,.0f}"
    return ValueDeviation(lengths.rule, at, value, now, usually, octave not in lengths.seen)


def _ends(sizes: Range) -> tuple[float, float]:
    return 2.0 ** (sizes.usual.start - 1), 2.0 ** (sizes.usual.stop - 1)


def _compare_fields(
    value: dict[str, Json], norm: Norm, at: Location, found: list[ValueDeviation]
) -> None:
    if not norm.required.keys() <= value.keys() and not any(map(is_marked, value)):
        for key in sorted(norm.required.keys() - value.keys()):
            rule = norm.required[key]
            usually = "it was there" if rule.broken else "it was always there"
            missing = ValueDeviation(rule, (*at, key), None, "is missing", usually, not rule.broken)
            found.append(missing)
    fields, keys, data_keys_left = norm.fields, norm.keys, _ITEMS
    for key, item in value.items():
        if key in fields:
            _compare(item, fields[key], (*at, key), found)
        elif ANY_KEY in fields and data_keys_left and not is_name(key):
            data_keys_left -= 1
            _compare(item, fields[ANY_KEY], (*at, key), found)
        if keys and key not in keys.usual and key not in VOLATILE and is_name(key):
            usually, is_unseen = "there was no such field", key not in keys.seen
            found.append(ValueDeviation(keys.rule, (*at, key), item, "is new", usually, is_unseen))


def is_in(given: Json, deviation: ValueDeviation, anywhere: bool = True) -> bool:
    """Returns whether the deviating part is in a value, under the same key.

    With `anywhere`, a value that is distinctive enough counts under any key.
    """
    if deviation.is_missing:
        return False
    value = deviation.value
    keys = [at for at in deviation.location if isinstance(at, str)]
    if isinstance(value, str):
        is_distinctive = len(value) > 3
    else:
        is_distinctive = isinstance(value, list | dict) and bool(value)
    for place in places_in(given):
        is_in_place = place.key == keys[-1] if keys else not place.location
        if (is_in_place or (anywhere and is_distinctive)) and same(place.value, value):
            return True
    return False


def follows_from_input(
    deviation: ValueDeviation, whole: Json, norm: Norm, inputs: Sequence[Json]
) -> bool:
    """Returns whether a key is new or missing only because the run asked for other names.

    That is so if the inputs name every key of its mapping, and do not name the missing one.

    Args:
        deviation: A new key or a missing field.
        whole: The value that it was found in.
        norm: The norm of `whole`.
        inputs: What the run and its steps had received by then.
    """
    *holder, key = deviation.location
    keys = value_at(whole, tuple(holder))
    places = [place for each in inputs for place in places_in(each)]
    texts = [words_of(place.value) for place in places if isinstance(place.value, str)]
    # Prose may name any field by chance, so it counts only where keys have come and gone before.
    is_steady = _has_steady_keys(norm, holder)
    if deviation.is_new_key:
        texts += [words_of(place.key) for place in places if place.key]
    elif _is_named(str(key), texts, in_prose=True):
        return False
    in_prose = deviation.is_new_key or not is_steady
    return bool(keys) and all(_is_named(each, texts, in_prose) for each in keys)


def _has_steady_keys(norm: Norm, location: list[str | int]) -> bool:
    """Returns whether the object at a location had the same keys in nearly all good runs."""
    for at in location:
        inner = norm.items if isinstance(at, int) else norm.fields.get(at)
        norm = inner or norm.fields[ANY_KEY]
    return norm.fields.keys() == norm.required.keys()


def _is_named(key: str, texts: list[list[str]], in_prose: bool) -> bool:
    """Returns whether a key's words are one of the texts or, `in_prose`, a part of one."""
    words = words_of(key)
    if not in_prose:
        return words in texts
    return any(f" {' '.join(words)} " in f" {' '.join(text)} " for text in texts)
