"""An index of all that a step was given, which tells `grounded` the claims that it lacks."""

import re
from collections.abc import Container, Iterator, Sequence

from culpable._evidence import words
from culpable._evidence.facts.calendar import Calendar
from culpable._evidence.facts.fields import Field, fields_in
from culpable._evidence.facts.figures import Figures
from culpable._evidence.facts.mentions import Mention, mentions_in, pieces_of
from culpable._evidence.facts.notations import squashed
from culpable._model import Json
from culpable._model.patterns import lazy_pattern

_TOKEN = lazy_pattern(r"\w+(?:[.,:/@+-]\w+)*")
_DIGIT_GROUPS = lazy_pattern(r"(?<![\w.,-])\(?\d+(?:(?:\) ?|[ -]\(?)\d+){1,8}(?![\w-]|[.,:]\d)")
_DOTTED_PHONE = lazy_pattern(r"\d{3}\.\d{3}\.\d{4}")
_LABELLED = lazy_pattern(r"\b[A-Za-z]{1,12}[ #:]{1,3}\d+\b")
_AFTER_A_DAY = lazy_pattern(
    r"(?:st|nd|rd|th)\b|(?:er|\.|\u00ba)? (?:de )?[^\W\d]{3,12}\.? (?:de )?(?:19|20)\d\d\b"
)
"""What follows the day in `5th`, and in `5 mars 2027` whatever the language."""
_PHONE_LENGTHS = range(7, 12)
"""The digits of a phone number without its country's prefix."""
_KNOWN_IN_A_ROW = 3
_MOST_SHOWN = 12


class Sources:
    """The values that a step was given. Texts are parsed once a claim is not in them as it is.

    Example:
        sources = Sources()
        sources.add({"total": 1200})
        sources.lacks(mentions_in("$1,200.00 in 10 days"))  # The 10.
    """

    def __init__(self) -> None:
        self._added: dict[object, Json] = {}
        """Each whole value, by its `_identity`. A tool's result comes again in the next prompt."""
        self._messages: set[str] = set()
        self._texts: set[Field] = set()
        self._tokens: set[str] = set()
        self._unparsed: list[Field] = []
        self._names, self._figures, self._calendar = _Names(), Figures(), Calendar()

    def add(self, value: Json, without: Container[str] = ()) -> None:
        """Add a value, less any of the tokens `without`."""
        if not without:
            self._added[_identity(value)] = value
        for field in fields_in(value, self._new_messages):
            if isinstance(field.value, str):
                text = _blanked(field.value, without) if without else field.value
                field = Field(field.key, text)
                if field in self._texts:
                    continue
                self._texts.add(field)
                self._tokens.update(_TOKEN.findall(text))
            self._unparsed.append(field)

    def states(self, claim: Mention) -> bool:
        """Whether a value was given, in this or any other spelling."""
        if claim.unit.dimension != "time" and claim.text.lstrip("$\u20ac\u00a3") in self._tokens:
            return True
        self._parse()
        if claim.kind in ("id", "url"):
            return self._names.states(claim)
        if claim.kind in ("date", "time"):
            return self._calendar.states(claim, self._figures)
        if self._figures.states(claim) or self._has_digits(claim):
            return True
        pieces = pieces_of(claim)
        return bool(pieces) and all(map(self.states, pieces))

    def lacks(self, claims: Sequence[Mention]) -> list[Mention]:
        """The claims of one output that were not given, and do not follow from what was."""
        sound = [self.states(claim) for claim in claims]
        for _ in range(2):  # A total may come before the figures that it rests on.
            for at, claim in enumerate(claims):
                sound[at] = sound[at] or self._derives(claim, _figures_near(at, claims, sound))
        return [claim for claim, is_sound in zip(claims, sound, strict=True) if not is_sound]

    def _derives(self, claim: Mention, shown: list[Mention]) -> bool:
        if claim.kind in ("id", "url"):
            return False
        if claim.kind == "number" and self._figures.derives(claim, shown):
            return True
        return self._calendar.derives(claim, self._figures.durations())

    def _has_digits(self, number: Mention) -> bool:
        """Whether a number is a day of the month, or part of a phone or card number."""
        if not number.text.isdecimal():
            return False
        if _AFTER_A_DAY.match(number.after):
            return self._calendar.has_day_of_month(int(number.text))
        return self._names.has_digits(number)

    def _new_messages(self, history: list[Json]) -> list[Json]:
        """The messages not yet read. A history comes again, with the new ones at either end."""
        new = {}
        for places in (range(len(history)), reversed(range(len(history)))):
            known_in_a_row = 0
            for at in places:
                message = history[at]
                is_result = isinstance(message, dict) and message.get("tool_call_id")
                if is_result and _identity(message.get("content")) in self._added:
                    continue
                text = repr(message)
                known_in_a_row = known_in_a_row + 1 if text in self._messages else 0
                if known_in_a_row == _KNOWN_IN_A_ROW or at in new:
                    break
                if not known_in_a_row:
                    new[at] = text
        self._messages.update(new.values())
        return [history[at] for at in sorted(new)]

    def _parse(self) -> None:
        for key, value in self._unparsed:
            if not isinstance(value, str):
                self._figures.add_list(value)
                continue
            mentions = mentions_in(value, key)
            for mention in mentions:
                for each in (mention, *pieces_of(mention)):
                    self._learn(each)
            if mentions or "." in value or (value.isalnum() and not value.isalpha()):
                self._names.add_text(value)
        self._unparsed.clear()

    def _learn(self, mention: Mention) -> None:
        if mention.kind == "number":
            self._figures.add(mention)
        elif mention.kind in ("id", "url"):
            self._names.add(mention)
            # Order 4417 is ORD-4417, but the digits of a hash are no numbers.
            for part in re.split(r"[\W_]+", mention.text):
                found = re.fullmatch(r"[A-Za-z]*(\d{1,30})", part)
                if found:
                    self._figures.add_exact(int(found[1]))
        for year in self._calendar.add(mention):
            self._figures.add_exact(year)


class _Names:
    """The ids, addresses and phone numbers that a step was given, in each way it may cite them."""

    def __init__(self) -> None:
        self._unread: list[str] = []
        self._citations: set[str] = set()
        self._last_digits: set[str] = set()

    def add(self, mention: Mention) -> None:
        self._citations.update(mention.readings)
        if mention.kind == "url":
            self._citations.update(_with_folders(*mention.readings))

    def add_text(self, text: str) -> None:
        """Take in a text, which is read when it is first needed."""
        self._unread.append(text)

    def states(self, claim: Mention) -> bool:
        self._read()
        if _DOTTED_PHONE.fullmatch(claim.text) and squashed(claim.text) in self._citations:
            return True
        return not self._citations.isdisjoint(claim.readings)

    def has_digits(self, number: Mention) -> bool:
        """Whether a number is the end of a given card number, or part of a given phone number."""
        digits = number.text
        for group in _DIGIT_GROUPS.finditer(number.before + number.text + number.after):
            if group.start() <= len(number.before) < group.end():
                digits = squashed(group[0])
        may_be_an_ending = words.BEFORE_LAST_DIGITS.search(number.before)
        may_be_a_phone = len(digits) >= _PHONE_LENGTHS[0]
        if may_be_an_ending or may_be_a_phone:
            self._read()
        if may_be_an_ending and number.text in self._last_digits:
            return True
        return may_be_a_phone and not self._citations.isdisjoint((digits, digits.lstrip("0")))

    def _read(self) -> None:
        for text in self._unread:
            self._citations.update(_citations_of(text))
            groups = map(squashed, _DIGIT_GROUPS.findall(text))
            for digits in (*groups, *re.findall(r"\d{4,}", text)):
                self._last_digits.update(digits[-length:] for length in range(2, 7))
                if _PHONE_LENGTHS[0] <= len(digits) <= 30:
                    self._citations.update(digits[-length:] for length in _PHONE_LENGTHS)
                    self._citations.update((digits, digits.lstrip("0")))
        self._unread.clear()


def _citations_of(text: str) -> Iterator[str]:
    """Each id and address in a text: whole, part by part, and without its first parts."""
    for token in _TOKEN.findall(text):
        if token.isalpha():
            continue
        yield from _with_folders(token.removeprefix("www."))
        yield from map(squashed, {token, *re.split("[.,:/@]", token)})
        parts = re.split(r"[\W_]", token.casefold())[-8:]
        yield from parts
        yield from ("".join(parts[at:]) for at in range(len(parts)))
    yield from map(squashed, _LABELLED.findall(text))


def _with_folders(address: str) -> Iterator[str]:
    """An address, and those that it lies under."""
    if "." in address:
        yield address
        for cut in list(re.finditer("[/?]", address))[:8]:
            yield address[: cut.start()]


def tokens_in(text: str) -> list[str]:
    """The words, figures and ids of a text, as `Sources.add` takes them for `without`."""
    return [_bare(token) for token in _TOKEN.findall(text)]


def _blanked(text: str, tokens: Container[str]) -> str:
    return _TOKEN.sub(lambda found: ";" if _bare(found[0]) in tokens else found[0], text)


def _bare(token: str) -> str:
    """A token without zeros at the end of its decimals, since 48.50 is 48.5."""
    return token.rstrip("0").rstrip(".") if "." in token else token


def _identity(value: Json) -> object:
    return value if isinstance(value, str) else id(value)


def _figures_near(at: int, claims: Sequence[Mention], sound: list[bool]) -> list[Mention]:
    """The figures around a claim that are borne out, nearest first: the working that it shows."""
    figures = []
    for distance in range(1, _MOST_SHOWN):
        for place in (at - distance, at + distance):
            if 0 <= place < len(claims) and sound[place] and claims[place].kind == "number":
                figures.append(claims[place])
    return figures
