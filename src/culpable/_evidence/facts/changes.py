"""The value in a step's sources that a new one took the place of."""

import re
from collections.abc import Container, Sequence
from typing import NamedTuple

from culpable._evidence.facts.claims import is_amount, is_bound_of_day
from culpable._evidence.facts.mentions import Mention, may_hold_values, squashed
from culpable._evidence.facts.units import key_words, may_be_alike, noun_of, topic_words

_SENTENCE_END = re.compile(r"[.!?;]\s|\n")
_OWN_CASE = re.compile(r"\b(?:I|[Mm]y|me)\b|\?")
_NOW = re.compile(r"\b(?:today|now|current)\b", re.IGNORECASE)
_RELATIVE = re.compile(r"\W*\w*\W+(?:ago|old|left|remaining|late|past|early|earlier|later)\b")
_WORKED_OUT = re.compile(
    r"\b(?:tax(?:es)?|vat|tip|discount(?:ed)?|shipping|postage|fees?|interest|incl(?:uding|\.)?"
    r"|plus|minus|difference|remaining|converted|sav(?:e|ings?)|extra|additional|each|new)\b",
    re.IGNORECASE,
)
_COUNTERS = """attempt retry retrie trie try round turn step iteration loop page offset cursor index
version revision count counter score confidence rating priority rank depth level progress budget
remaining balance stock timeout delay backoff wait waited elapsed latency duration token seed
timestamp updated created next limit"""
_COUNTER = frozenset(_COUNTERS.split())
_NEAR_WORDS = 4
_FEW = 6
_LARGEST_ROUNDED = 10**20


class Change(NamedTuple):
    old: Mention
    new: Mention
    shared: int
    """How many words or names around the two are the same, their unit apart."""

    @property
    def is_slip(self) -> bool:
        """Whether it looks like a mistake in copying, which no usual calculation gives."""
        old, new = self.old, self.new
        if new.kind == "id":
            return _is_mistyped(squashed(old.text), squashed(new.text))
        if new.kind != "number" or not old.number or not new.number:
            return False
        ratio = new.number / old.number
        if _is_shuffled(old, new):
            return not (0.75 <= ratio <= 1.25 and (100 * ratio) % 1 == 0)
        has_new_lead = min(old.number, new.number) >= 10 and _digits(old)[1:] == _digits(new)[1:]
        return (has_new_lead and not 0.5 <= ratio <= 2) or max(ratio, 1 / ratio) == 10

    @property
    def is_worked_out(self) -> bool:
        """Whether the words beside the new value, and not the old, tell of a calculation."""
        old, new = (set(_WORKED_OUT.findall(_sentence(each).lower())) for each in self[:2])
        return bool(new - old)


def change_to(claim: Mention, given: Sequence[Mention], kept: Container[object]) -> Change | None:
    """The one given value that was for the same thing. `kept` has the readings passed on."""
    words = _words_around(claim)
    changes: dict[object, Change] = {}
    for old in given:
        if old.kind != claim.kind or not _is_for_the_same(old, claim):
            continue
        is_in_another_unit = old.readings == claim.readings
        if is_in_another_unit or not any(reading in kept for reading in old.readings):
            change = Change(old, claim, len(words & _words_around(old)))
            if change.shared >= changes.setdefault(old.readings, change).shared:
                changes[old.readings] = change
            if len(changes) > _FEW and claim.kind != "id":
                return None
    if len(changes) < 2:
        return next(iter(changes.values()), None)
    is_few = len(changes) <= _FEW
    slips = [c for c in changes.values() if (is_few or claim.kind == "id") and c.is_slip]
    best, second, *_ = sorted(changes.values(), key=lambda each: -each.shared)
    if is_few and best.shared > second.shared:
        return best
    return slips[0] if len(slips) == 1 else None


def may_have_changed(claim: Mention, given: str) -> bool:
    """A quick test of whether `given`, the sources' texts and keys, can hold one like it."""
    if claim.kind != "number" or claim.unit.dimension or is_amount(claim) or claim.number > 99:
        return may_hold_values(given)
    labels = {*key_words(claim.key), *topic_words(_lead(claim))[-2:], noun_of(claim.after)}
    return any(label in given.lower() for label in labels - {""})


def is_counter(mention: Mention) -> bool:
    """Whether it is a value that steps are there to change, or to make up, such as a score."""
    if mention.kind == "id" and re.fullmatch(r"v?[\d.]+", mention.text):
        return True
    if mention.is_field:
        return not _COUNTER.isdisjoint(key_words(mention.key))
    if mention.kind != "number":
        return False
    beside = [*topic_words(mention.before[-14:])[-1:], noun_of(mention.after)]
    is_mark = re.match(r"(?:/| out of )(?:5|10|100)\b", mention.after)
    is_scale = mention.before.endswith(("/", "out of "))
    return bool(is_mark or is_scale) or not (_COUNTER - {"balance", "limit"}).isdisjoint(beside)


def is_calculated(mention: Mention) -> bool:
    return _WORKED_OUT.search(_sentence(mention)) is not None


def _is_for_the_same(old: Mention, new: Mention) -> bool:
    if new.kind == "url":
        # A page of a site that was given is new, and takes the place of nothing.
        return _host(old) == _host(new) and old.readings != {_host(old)}
    if new.kind == "id":
        return _pattern(old.text) == _pattern(new.text) or (
            _is_mistyped(squashed(old.text), squashed(new.text))
        )
    if is_bound_of_day(old):
        return False
    if new.kind != "number":
        return not (_OWN_CASE.search(_sentence(old)) or _NOW.search(_sentence(old)))
    is_timed = old.unit.dimension == new.unit.dimension == "time"
    if not (is_timed or may_be_alike(old.unit, new.unit)):
        return False
    if _is_shuffled(old, new) and len(_digits(new).replace(".", "").strip("0")) > 2:
        return True
    # "Can I return it after 45 days?" is not what "within 30 days" got wrong.
    is_relative = bool(_RELATIVE.match(old.after)) != bool(_RELATIVE.match(new.after))
    if is_relative or not _has_same_label(old, new):
        return False
    return not _OWN_CASE.search(_sentence(old)) or _is_shuffled(old, new)


def _has_same_label(old: Mention, new: Mention) -> bool:
    if old.is_field and new.is_field:
        return old.key == new.key or (is_amount(old) and is_amount(new) and _is_shuffled(old, new))
    if old.unit.dimension and new.unit.dimension:
        return True
    if old.is_field or new.is_field:
        field, said = (old, new) if old.is_field else (new, old)
        if is_amount(field) and said.unit.dimension == "money":
            return True
        beside = {*topic_words(_lead(said))[-2:], noun_of(said.after)}
        return not beside.isdisjoint(key_words(field.key))
    if (noun := noun_of(new.after)) and noun == noun_of(old.after):
        return True
    lead = topic_words(_lead(new))[-1:]
    return bool(lead) and lead == topic_words(_lead(old))[-1:]


def _lead(mention: Mention) -> str:
    return _SENTENCE_END.split(mention.before)[-1]


def _sentence(mention: Mention) -> str:
    end = _SENTENCE_END.search(mention.after)
    rest = mention.after[: end.end()] if end else mention.after
    return " ".join([*key_words(mention.key), _lead(mention), rest])


def _words_around(mention: Mention) -> set[str]:
    if mention.is_field:
        return set(key_words(mention.key))
    rest = topic_words(_SENTENCE_END.split(mention.after)[0])[:_NEAR_WORDS]
    return {*topic_words(_lead(mention))[-_NEAR_WORDS:], *rest} - {noun_of(mention.after)}


def _digits(mention: Mention) -> str:
    return format(mention.number.normalize(), "f")


def _is_shuffled(old: Mention, new: Mention) -> bool:
    one, other = _digits(old), _digits(new)
    _, digits, exponent = new.number.as_tuple()
    if int(exponent) > 0 and len(digits) > 2 and old.number < _LARGEST_ROUNDED:  # "1.35 billion"
        one = format(round(old.number, -int(exponent)), "f")
    return one.find(".") == other.find(".") and _is_transposed(one, other)


def _is_transposed(one: str, other: str) -> bool:
    if len(one) != len(other):
        return False
    at = next((at for at in range(len(one)) if one[at] != other[at]), None)
    return at is not None and other == one[:at] + one[at : at + 2][::-1] + one[at + 2 :]


def _is_mistyped(one: str, other: str) -> bool:
    """Two characters swapped, or one that is wrong, lost or doubled. Not the next in a series."""
    if min(len(one), len(other)) < 4 or max(len(one), len(other)) > 64:
        return False
    if len(one) == len(other):
        is_one_off = sum(a != b for a, b in zip(one, other, strict=True)) == 1
        is_next = ord(other[-1]) - ord(one[-1]) == 1
        return (is_one_off and not is_next) or _is_transposed(one, other)
    short, long = sorted((one, other), key=len)
    return any(long[:at] + long[at + 1 :] == short for at in range(len(long)))


def _pattern(name: str) -> str:
    return re.sub(r"\d", "0", squashed(name))


def _host(url: Mention) -> str:
    (address,) = url.readings
    return str(address).partition("/")[0]
