"""An index of all that a step was given, which tells `grounded` the claims that it lacks."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence

from culpable._evidence import words
from culpable._evidence.facts.calendar import Calendar
from culpable._evidence.facts.fields import Field, fields_in
from culpable._evidence.facts.figures import Figures
from culpable._evidence.facts.mentions import Mention, mentions_in, pieces_of, squashed
from culpable._model import Json
from culpable._model.patterns import lazy_pattern

_TOKEN = lazy_pattern(r"\w+(?:[.,:/@+-]\w+)*")
_DIGIT_GROUPS = lazy_pattern(r"(?<![\w.,-])\(?\d+(?:(?:\) ?|[ -]\(?)\d+){1,8}(?![\w-]|[.,:]\d)")
_DOTTED_PHONE = lazy_pattern(r"\d{3}\.\d{3}\.\d{4}")
_LABELLED = lazy_pattern(r"\b[A-Za-z]{1,12}[ #:]{1,3}\d+\b")
_UNTIL = lazy_pattern(" ?(?:-|to|until|o'clock)")
_DAY_OF_A_MONTH = lazy_pattern(
    r"(?:st|nd|rd|th)\b|(?:er|\.|\u00ba)? (?:de )?[^\W\d]{3,12}\.? (?:de )?(?:19|20)\d\d\b"
)
"""What follows the day in `5th`, and in `5 mars 2027` whatever the language."""
_NATIONAL = range(7, 12)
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
        self._waiting: list[Json] = []
        self._unparsed: list[Field] = []
        self._texts: set[Field] = set()
        self._messages: set[str] = set()
        self._wholes: dict[object, Json] = {}
        """The values that were added, by `_identity`. A result comes again in the next prompt."""
        self._unnamed: list[str] = []
        self._tokens: set[str] = set()
        self._names: set[str] = set()
        """Ids and addresses, each part of one, and runs of digits."""
        self._endings: set[str] = set()
        self._hours: set[int] = set()
        self._figures, self._calendar = Figures(), Calendar()

    def add(self, value: Json, without: Container[str] = ()) -> None:
        """Adds a value, less any of the tokens `without`. It is read when it is first needed."""
        if not without:
            self._waiting.append(value)
            return
        self._catch_up()
        self._take(_without(field, without) for field in fields_in(value, self._new_messages))

    def states(self, claim: Mention) -> bool:
        """Whether the value was given, in this or any other spelling."""
        self._catch_up()
        if claim.unit.dimension != "time" and claim.text.lstrip("$\u20ac\u00a3") in self._tokens:
            return True
        if claim.kind in ("id", "url"):
            names = self._all_names()
            is_phone = _DOTTED_PHONE.fullmatch(claim.text) and squashed(claim.text) in names
            return bool(is_phone) or not names.isdisjoint(claim.readings)
        self._parse()
        if claim.kind == "number":
            if self._figures.states(claim) or self._has_digits(claim):
                return True
            pieces = pieces_of(claim)
            return bool(pieces) and all(map(self.states, pieces))
        if self._calendar.states(claim, self._figures):
            return True
        # "9 to 5 pm" gives its first hour no half of the day.
        return any(each[1:] == (0,) and each[0] % 12 in self._hours for each in claim.readings)

    def lacks(self, claims: Sequence[Mention]) -> list[Mention]:
        """The claims of one output that were not given, and do not follow from what was."""
        sound = [self.states(each) for each in claims]
        # Twice, since a total may come before the figures that it rests on.
        for at, claim in [*enumerate(claims)] * 2:
            sound[at] = sound[at] or self._derives(claim, list(_shown_near(at, claims, sound)))
        return [claim for claim, is_sound in zip(claims, sound, strict=True) if not is_sound]

    def _derives(self, claim: Mention, shown: list[Mention]) -> bool:
        if claim.kind in ("id", "url"):
            return False
        if claim.kind == "number" and self._figures.derives(claim, shown):
            return True
        return self._calendar.derives(claim, self._figures.durations())

    def _has_digits(self, claim: Mention) -> bool:
        """Whether a number is a day of the month, or part of a phone or card number."""
        if not claim.text.isdecimal():
            return False
        if _DAY_OF_A_MONTH.match(claim.after):
            return self._calendar.has_day_of_month(int(claim.text))
        digits, start = claim.text, len(claim.before)
        if (
            words.BEFORE_LAST_DIGITS.search(claim.before)
            and self._all_names()
            and digits in self._endings
        ):
            return True
        for group in _DIGIT_GROUPS.finditer(claim.before + claim.text + claim.after):
            if group.start() <= start < group.end():
                digits = squashed(group[0])
        is_long = len(digits) >= _NATIONAL[0]
        return is_long and not self._all_names().isdisjoint((digits, digits.lstrip("0")))

    def _all_names(self) -> set[str]:
        self._parse()
        for text in self._unnamed:
            self._learn_names(text)
        self._unnamed.clear()
        return self._names

    def _catch_up(self) -> None:
        for value in self._waiting:
            self._wholes[_identity(value)] = value
            self._take(fields_in(value, self._new_messages))
        self._waiting.clear()

    def _new_messages(self, history: list[Json]) -> list[Json]:
        """The messages not yet read. A history comes again, with the new ones at either end."""
        new = {}
        for places in (range(len(history)), reversed(range(len(history)))):
            known = 0
            for at in places:
                message = history[at]
                is_result = isinstance(message, dict) and message.get("tool_call_id")
                if is_result and _identity(message.get("content")) in self._wholes:
                    continue
                text = repr(message)
                known = known + 1 if text in self._messages else 0
                if known == _KNOWN_IN_A_ROW or at in new:
                    break
                if not known:
                    new[at] = text
        self._messages.update(new.values())
        return [history[at] for at in sorted(new)]

    def _take(self, fields: Iterable[Field]) -> None:
        for field in fields:
            if not isinstance(field.value, str):
                self._unparsed.append(field)
            elif field not in self._texts:
                self._texts.add(field)
                self._tokens.update(_TOKEN.findall(field.value))
                self._unparsed.append(field)

    def _parse(self) -> None:
        self._catch_up()
        for key, value in self._unparsed:
            if not isinstance(value, str):
                self._figures.add_list(value)
                continue
            mentions = mentions_in(value, key)
            for mention in mentions:
                for each in (mention, *pieces_of(mention)):
                    self._learn(each)
            if mentions or "." in value or (value.isalnum() and not value.isalpha()):
                self._unnamed.append(value)
        self._unparsed.clear()

    def _learn(self, mention: Mention) -> None:
        if mention.kind == "number":
            self._figures.add(mention)
        elif mention.kind in ("id", "url"):
            self._names.update(mention.readings)
            # Order 4417 is ORD-4417, but the digits of a hash are no numbers.
            for part in re.split(r"[\W_]+", mention.text):
                found = re.fullmatch(r"[A-Za-z]*(\d{1,30})", part)
                if found:
                    self._figures.add_exact(int(found[1]))
            if mention.kind == "url":
                self._names.update(_folders_of(*mention.readings))
        if mention.kind == "number" and mention.number < 25 and _UNTIL.match(mention.after):
            self._hours.add(int(mention.number) % 12)
        for year in self._calendar.add(mention):
            self._figures.add_exact(year)

    def _learn_names(self, text: str) -> None:
        """Takes in each way that the ids, addresses and phone numbers of a text may be cited."""
        for token in _TOKEN.findall(text):
            if token.isalpha():
                continue
            self._names.update(_folders_of(token.removeprefix("www.")))
            self._names.update(map(squashed, {token, *re.split("[.,:/@]", token)}))
            parts = re.split(r"[\W_]", token.casefold())[-8:]
            self._names.update(parts, ("".join(parts[at:]) for at in range(len(parts))))
        self._names.update(map(squashed, _LABELLED.findall(text)))
        for digits in [*map(squashed, _DIGIT_GROUPS.findall(text)), *re.findall(r"\d{4,}", text)]:
            self._endings.update(digits[-length:] for length in range(2, 7))
            if _NATIONAL[0] <= len(digits) <= 30:
                self._names.update([digits, *(digits[-length:] for length in _NATIONAL)])
                self._names.add(digits.lstrip("0"))


def _without(field: Field, unwanted: Container[str]) -> Field:
    """A field with some tokens blanked out."""

    def kept(token: re.Match[str]) -> str:
        return ";" if _bare(token[0]) in unwanted else token[0]

    if isinstance(field.value, str):
        return Field(field.key, _TOKEN.sub(kept, field.value))
    return field


def tokens_in(text: str) -> list[str]:
    """The words, figures and ids of a text, as `Sources.add` takes them for `without`."""
    return [_bare(token) for token in _TOKEN.findall(text)]


def _bare(token: str) -> str:
    """A token without zeros at the end of its decimals, since 48.50 is 48.5."""
    return token.rstrip("0").rstrip(".") if "." in token else token


def _identity(value: Json) -> object:
    return value if isinstance(value, str) else id(value)


def _folders_of(address: str) -> Iterator[str]:
    """An address, and those that it lies under."""
    if "." in address:
        yield address
        for cut in list(re.finditer("[/?]", address))[:8]:
            yield address[: cut.start()]


def _shown_near(at: int, claims: Sequence[Mention], sound: list[bool]) -> Iterator[Mention]:
    """The figures around a claim that are borne out, nearest first: the working that it shows."""
    for distance in range(1, _MOST_SHOWN):
        for place in (at - distance, at + distance):
            if 0 <= place < len(claims) and sound[place] and claims[place].kind == "number":
                yield claims[place]
