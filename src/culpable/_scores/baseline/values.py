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
    ITEMS,
    TYPE_NOUNS,
    TYPES,
    is_label,
    is_name,
    size_of,
    some_items,
)

_WORDS_NAMED = 6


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

    def under(self, key: str | int) -> "ValueDeviation":
        """Return it as a deviation of the object or list that has its value under `key`."""
        return self._replace(location=(key, *self.location))

    def reason(self, whole: str) -> str:
        """Return it as a sentence, in which `whole` is what the value as a whole is called."""
        name = shortened(path_of(self.location), 120) or whole
        return f"{name} {self.now}; {self.rule.evidence} {self.usually}"


def deviations_in(value: Json, norm: Norm) -> Sequence[ValueDeviation]:
    """Return the deviations of a value, and then those of its parts.

    This runs for each part of each value, and nearly all are usual. So nothing is built for
    those, not even their location: a deviation gains that on its way out.
    """
    kind = type(value)
    if kind not in norm.kinds:
        return _of_unusual_type(value, norm)
    if kind is int or kind is float:
        return _of_number(value, norm)
    found: tuple[ValueDeviation, ...] = ()
    if norm.words and (kind is str or kind is bool) and value not in norm.words.usual:
        found = _of_new_word(value, norm.words)
    if kind is str:
        if len(value).bit_length() not in norm.text_octaves:
            found += (_of_length(value, norm),)
        if found and is_marked(value):
            return ()
    elif kind is list:
        if len(value).bit_length() not in norm.list_octaves:
            found += (_of_length(value, norm),)
        return [*found, *_in_items(value, norm)]
    elif kind is dict:
        # An empty object that should have fields is told by the fields that it lacks.
        if not value and "object" in norm.filled and not norm.required:
            return [_of_length(value, norm)]
        return _in_fields(value, norm)
    return found


def _of_unusual_type(value: Json, norm: Norm) -> Sequence[ValueDeviation]:
    kind, types = type(value), norm.types
    if types is None or kind not in TYPES or (kind is str and is_marked(value)):
        return ()
    if _has_type(value, types.usual):
        return _of_number(value, norm)
    now = f"is {quoted(value)}"
    if value is not None:
        now += f", {TYPE_NOUNS.get(TYPES[kind], TYPES[kind])}"
    usually = f"it was {either(TYPE_NOUNS.get(name, name) for name in types.usual)}"
    found = [ValueDeviation(types.rule, (), value, now, usually, not _has_type(value, types.seen))]
    if kind is dict:
        found += _in_fields(value, norm)
    elif kind is list:
        found += _in_items(value, norm)
    return found


def _has_type(value: Json, types: Collection[str]) -> bool:
    """Whether a value has one of these types. A round number may be written either way."""
    kind = type(value)
    if TYPES[kind] in types:
        return True
    is_round = kind is int or (kind is float and value.is_integer())
    return is_round and ("integer" in types or "number" in types)


def _of_new_word(value: str | bool, words: Options) -> tuple[ValueDeviation, ...]:
    if not any(type(word) is type(value) for word in words.usual):
        return ()  # The vocabulary is one of flags and this is text, or the reverse.
    named = [quoted(word) for word in list(words.usual)[:_WORDS_NAMED]]
    if len(words.usual) > _WORDS_NAMED:
        named.append(f"{len(words.usual) - _WORDS_NAMED} more")
    is_seen = value in words.seen or (OTHER in words.seen and not is_label("", value))
    usually = f"it was only {either(named)}"
    return (ValueDeviation(words.rule, (), value, f"is {quoted(value)}", usually, not is_seen),)


def _of_number(value: float, norm: Norm) -> Sequence[ValueDeviation]:
    signs = norm.signs
    if signs is None and not norm.ranges:
        return ()
    sign, octave = size_of(value)
    scale = norm.ranges.get(sign)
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
        return ()
    return [ValueDeviation(rule, (), value, f"is {quoted(value)}", usually, is_unseen)]


def _figure(end: float) -> str:
    return f"{end:,.0f}" if abs(end) >= 1 else f"{end:.2g}"


def _is_next_to_zero(value: float, norm: Norm) -> bool:
    """Whether this is a 0 among counts that come close to it, or numbers of any size."""
    if value:
        return False
    scale = norm.ranges.get("positive") or norm.ranges.get("negative")
    if scale is None:
        return True
    is_small = scale.usual.start < MARGIN
    return is_small and (type(value) is int or len(scale.usual) > MARGIN)


def _of_length(value: Json, norm: Norm) -> ValueDeviation:
    """Return the deviation of a value that was found to be empty, too short or too long."""
    type_name = TYPES[type(value)]
    if not value:
        rule = norm.filled[type_name]
        usually = "it was not empty" if rule.broken else "it was never empty"
        return ValueDeviation(rule, (), value, f"is {quoted(value)}", usually, not rule.broken)
    lengths = norm.ranges[type_name]
    low, high = _ends(lengths)
    unit = "character" if type_name == "text" else "item"
    now = f"has {counted(len(value), unit)}: {quoted(value, 60)}"
    usually = f"it had {low:,.0f} to {high - 1:,.0f}"
    is_unseen = len(value).bit_length() not in lengths.seen
    return ValueDeviation(lengths.rule, (), value, now, usually, is_unseen)


def _ends(sizes: Range) -> tuple[float, float]:
    return 2.0 ** (sizes.usual.start - 1), 2.0 ** (sizes.usual.stop - 1)


def _in_items(items: list[Json], norm: Norm) -> Sequence[ValueDeviation]:
    if norm.items is None:
        return ()
    found = []
    for index in some_items(range(len(items))):
        for deviation in deviations_in(items[index], norm.items):
            found.append(deviation.under(index))
    return found


def _in_fields(value: dict[str, Json], norm: Norm) -> Sequence[ValueDeviation]:
    found = []
    if not norm.required.keys() <= value.keys() and not any(map(is_marked, value)):
        for key in sorted(norm.required.keys() - value.keys()):
            rule = norm.required[key]
            usually = "it was there" if rule.broken else "it was always there"
            found.append(ValueDeviation(rule, (key,), None, "is missing", usually, not rule.broken))
    fields, keys, data_keys_left = norm.fields, norm.keys, ITEMS
    for key, item in value.items():
        field = fields.get(key)
        if field is None and ANY_KEY in fields and data_keys_left and not is_name(key):
            data_keys_left -= 1
            field = fields[ANY_KEY]
        if field is not None:
            for deviation in deviations_in(item, field):
                found.append(deviation.under(key))
        if keys and key not in keys.usual and key not in VOLATILE and is_name(key):
            usually, is_unseen = "there was no such field", key not in keys.seen
            found.append(ValueDeviation(keys.rule, (key,), item, "is new", usually, is_unseen))
    return found


def is_in(given: Json, deviation: ValueDeviation, anywhere: bool = True) -> bool:
    """Whether the deviating part is in a value, under the same key.

    With `anywhere`, a value that is distinctive enough counts under any key.
    """
    if deviation.is_missing:
        return False
    value = deviation.value
    keys = [key for key in deviation.location if isinstance(key, str)]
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
    """Whether a key is new or missing only because the run asked for other names.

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
    """Whether the object at a location had the same keys in nearly all good runs."""
    for at in location:
        inner = norm.items if isinstance(at, int) else norm.fields.get(at)
        norm = inner or norm.fields[ANY_KEY]
    return norm.fields.keys() == norm.required.keys()


def _is_named(key: str, texts: list[list[str]], in_prose: bool) -> bool:
    """Whether a key's words are one of the texts or, `in_prose`, a part of one."""
    words = words_of(key)
    if not in_prose:
        return words in texts
    return any(f" {' '.join(words)} " in f" {' '.join(text)} " for text in texts)
