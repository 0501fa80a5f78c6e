"""The URLs, dates, times, ids and numbers in a text, whichever way they are spelled."""

import functools
import re
from decimal import Decimal
from typing import Any, NamedTuple

from culpable._evidence.facts import notations
from culpable._evidence.facts.notations import Kind, Notation, squashed
from culpable._evidence.facts.units import NO_UNIT, Unit, unit_of
from culpable._model.patterns import lazy_pattern

VALUE = lazy_pattern(r"[\d@:w](?:(?<![:w])|(?<=:)//|(?<=w)ww\.)")
"""Finds a digit, `@`, `://` or `www.`, one of which is in each id, link, date, time and figure.

A pattern that opens with one set of characters is searched for several times as fast.
"""
FIGURE = lazy_pattern(r"\d\d*(?:[.,]\d+|[ \u00a0\u202f'\u2019]\d{3}(?!\d)){0,8}")
"""A run of digits, with its separators. It too opens with one character, for speed."""
_SPACED = lazy_pattern(r"\d \d")
_LOOKALIKES = str.maketrans(
    "\u0130\u0131\u017f\u212a\u2009\uff05\uffe5" + "".join(map(chr, range(0xFF10, 0xFF1A))),
    "IisK\u202f%\u00a50123456789",
)
"""Letters that only patterns which ignore case take for ASCII, a thin space, and wide forms."""
_UNSPACED = lazy_pattern("[\u3000-\u9fff\uac00-\ud7af\uff01-\uff0f\uff1a-\uffef]")
"""The scripts that set no space between a word and a figure."""
_TO_SPACES = str.maketrans(dict.fromkeys("-.,;:!?*()\"'", " "))
_MARK = lazy_pattern(r"<culpable:[^<>]*>")
_ESCAPE = lazy_pattern(r"\\[nt]")
_NEAR = 48
"""How many characters on each side of a value are its context."""


class Mention(NamedTuple):
    """One value in a text, with the words around it."""

    kind: Kind
    text: str
    readings: frozenset[Any]
    """All that it may mean: 01/02/2024 is two days, and 1.200 two numbers."""
    before: str = ""
    """The few words that lead up to it."""
    after: str = ""
    key: str = ""
    """The name of the field that it stands in."""
    unit: Unit = NO_UNIT

    @property
    def is_field(self) -> bool:
        """Whether it is all of a field's value, with no words around it."""
        return not (self.before or self.after)

    @property
    def is_spelled(self) -> bool:
        return self.kind == "number" and not any(map(str.isdecimal, self.text))

    @property
    def number(self) -> Decimal:
        """The likeliest reading of a number."""
        readings: frozenset[Decimal] = self.readings
        if len(readings) > 1 and re.search(r"\.\d{3}$", self.text):
            return min(readings)  # In English, 1.200 is no thousand.
        return max(readings)


def may_hold_values(text: str) -> bool:
    """Whether a text may mention a value. It is a quick test, which most prose fails."""
    return VALUE.search(text) is not None or _has_number_words(text)


def mentions_in(text: str, key: str = "", *, in_words: bool = True) -> list[Mention]:
    """The values in a text, in order. The digits of a date or an id are not numbers too.

    Args:
        text: Prose, or the value of a field.
        key: The field's name, which may give a number its unit.
        in_words: Whether to read numbers that are spelled out, such as "twenty".
    """
    plain = notations.PLAIN_NUMBER.fullmatch(text)
    if plain:
        readings = frozenset([Decimal(plain[1])])
        return [Mention("number", plain[1], readings, key=key, unit=unit_of("", "", key))]
    mentions = []
    if VALUE.search(text):
        reader = _Reader(_without_long_prose(text), key)
        if not text.isascii() and _UNSPACED.search(text):
            reader.read(notations.EAST_ASIAN)
            reader.unread = _UNSPACED.sub(" ", reader.unread)
        reader.read(notations.IN_DIGITS)
        mentions += reader.mentions()
    if in_words and _has_number_words(text):
        reader = _Reader(text, key)
        reader.read([notations.IN_WORDS])
        mentions += reader.mentions()
    return mentions


class _Reader:
    """Reads a text one notation after another, and blanks out what each has taken."""

    def __init__(self, text: str, key: str) -> None:
        self._text = text
        self._key = key
        self._by_start: dict[int, Mention] = {}
        self.unread = text

    def read(self, table: list[Notation]) -> None:
        absent_clue = None  # Neighbours in a table share a clue.
        for notation in table:
            if notation.clue is absent_clue or not notation.clue.search(self.unread):
                absent_clue = notation.clue
                continue
            self.unread = notation.pattern.sub(functools.partial(self._take, notation), self.unread)

    def mentions(self) -> list[Mention]:
        return [self._by_start[start] for start in sorted(self._by_start)]

    def _take(self, notation: Notation, found: re.Match[str]) -> str:
        """Keep a match as a mention if it is one, and return what is to stand in its place."""
        readings = frozenset(notation.read(found))
        if not readings:
            return found[0]
        kind, (start, end) = notation.kind, found.span()
        text = notations.trimmed_link(found[0]) if kind == "url" else found[0].strip().rstrip(".")
        before = self._text[max(0, start - _NEAR) : start]
        after = self._text[end : end + _NEAR]
        unit = unit_of(text, after, self._key) if kind == "number" else NO_UNIT
        self._by_start[start] = Mention(kind, text, readings, before, after, self._key, unit)
        return ";" * (end - start)


def as_id(text: str, key: str = "") -> Mention:
    """A text as an id, whatever it looks like."""
    return Mention("id", text, frozenset([squashed(text)]), key=key)


def pieces_of(number: Mention) -> list[Mention]:
    """The numbers that one such as `12 480` would be, if its spaces are no separators."""
    if number.kind != "number" or not _SPACED.search(number.text):
        return []
    pieces = []
    texts = number.text.split(" ")
    for place, text in enumerate(texts):
        before = number.before + " ".join([*texts[:place], ""])
        after = " ".join(["", *texts[place + 1 :]]) + number.after
        pieces += [each._replace(before=before, after=after) for each in mentions_in(text)]
    return pieces


def _has_number_words(text: str) -> bool:
    return not notations.NUMBER_WORDS.isdisjoint(text.lower().translate(_TO_SPACES).split())


def _without_long_prose(text: str) -> str:
    """`text` without its long stretches of prose, which would cost a dozen patterns their time."""
    pieces, done = [], 0
    while found := VALUE.search(text, done):
        start = text.rfind(" ", done, found.start()) + 1
        if start - done > 2 * _NEAR:
            pieces.append(text[done : done + _NEAR] + " ; ")
            done = start - _NEAR
        end = text.find(" ", found.end()) % (len(text) + 1)
        pieces.append(text[done:end])
        done = end
    near = "".join([*pieces, text[done : done + _NEAR]])
    if near.isascii():
        return near
    return near.translate(_LOOKALIKES)


def cleaned(text: str) -> str:
    """`text` without placeholders, and without the escapes of any JSON that is quoted in it."""
    if "<culpable:" in text:
        text = _MARK.sub(" ", text)
    if "\\" in text:
        text = _ESCAPE.sub(" ", text).replace("\\/", "/")
    return text


def as_digits(number: float) -> str:
    """A number as text, with no exponent."""
    if isinstance(number, int):
        return str(number)
    text = format(Decimal(repr(number)), "f")
    if text[-4:-3] == ".":  # Or 1.234 might be read as 1234.
        return text + "0"
    return text
