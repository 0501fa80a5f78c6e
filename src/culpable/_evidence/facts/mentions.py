"""The URLs, dates, times, ids and numbers in a text, whichever way they are spelled."""

import functools
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeAlias
from urllib.parse import unquote

from culpable._evidence.facts.units import NO_UNIT, Unit, unit_of
from culpable._model.patterns import lazy_pattern

Kind: TypeAlias = Literal["url", "date", "time", "id", "number"]
Day: TypeAlias = tuple[int | None, int, int | None]
"""Year, month and day, as far as they are given."""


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


class _Form(NamedTuple):
    """One way to write a kind of value."""

    kind: Kind
    clue: re.Pattern[str]
    """A quick search that finds something wherever `pattern` would."""
    pattern: re.Pattern[str]
    read: Callable[[re.Match[str]], Any]
    """Gives the readings of a match, or none if it is no such value after all."""


VALUE = lazy_pattern(r"[\d@:w](?:(?<![:w])|(?<=:)//|(?<=w)ww\.)")
"""Finds a digit, `@`, `://` or `www.`, one of which is in each id, link, date, time and figure.

A pattern that opens with one set of characters is searched for several times as fast.
"""
FIGURE = lazy_pattern(r"\d\d*(?:[.,]\d+|[ \u00a0\u202f'\u2019]\d{3}(?!\d)){0,8}")
"""A run of digits, with its separators. It too opens with one character, for speed."""
_SPACED = lazy_pattern(r"\d \d")
_PLAIN_NUMBER = lazy_pattern(r"-?(\d{1,30}(?:\.\d\d?)?)")
_PHRASE = lazy_pattern(r"(?:[a-z]{2,}_){3}|_[a-z]{2,}_\d+_[a-z]{2,}|\d_[a-z]{2,}_[a-z]{2,}", re.I)
"""Words joined by underscores, which make a label and no id."""
_NEAR = 48
_NOT_ALPHANUMERIC = bytes(code for code in range(128) if not chr(code).isalnum())
_LOOKALIKES = str.maketrans(
    "\u0130\u0131\u017f\u212a\u2009\uff05\uffe5" + "".join(map(chr, range(0xFF10, 0xFF1A))),
    "IisK\u202f%\u00a50123456789",
)
"""Letters that only patterns which ignore case take for ASCII, a thin space, and wide forms."""
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"\b(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?-i:May|MAY)|june?|july?"
    r"|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?"
_LAST_DAY = r"(?:\s?[-\u2013]\s?(?P<last>[0-3]?\d)(?:st|nd|rd|th)?)?"
_YEAR = r"(?P<year>[12]\d{3})(?!\d)"
_SCALES = {"k": 3, "thousand": 3, "m": 6, "million": 6, "b": 9, "bn": 9, "billion": 9}
_SCALES |= {"tn": 12, "trillion": 12}
_SCALES |= {"md": 9}
_MYRIADS = {"\u5343": 3, "\u4e07": 4, "\u842c": 4, "\u5104": 8, "\u4ebf": 8, "\u5146": 12}
_MYRIADS |= {"\u767e": 2, "\ucc9c": 3, "\ub9cc": 4, "\uc5b5": 8}
"""The signs for powers of ten in Chinese, Japanese and Korean."""
_MYRIAD = f"[{''.join(_MYRIADS)}]"
_UNSPACED = lazy_pattern("[\u3000-\u9fff\uac00-\ud7af\uff01-\uff0f\uff1a-\uffef]")
"""The scripts that set no space between a word and a figure."""
_CURRENCY = r"USD|EUR|GBP|CHF|JPY|INR|CAD|AUD"
_WITHOUT_SPACES = str.maketrans("", "", " \u00a0\u202f'\u2019")
_NOTATIONS = {
    (group, point): lazy_pattern(
        rf"(?:[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}}|\d*)(?:[{point}]\d+)?"
    )
    for group, point in (",.", ".,")
}
"""How a number is written, by its separator of thousands and its decimal point."""
_WORDS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen \
fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = dict(zip(_WORDS.split(), [*range(20), *range(20, 100, 10)], strict=True))
_FACTORS = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_WORD = f"(?:{'|'.join([*_VALUES, *_FACTORS])})\\b"
_SPELLED = lazy_pattern(
    rf"\b{_WORD}(?:(?:[ -]|(?<=dred|sand|lion) and ){_WORD}){{0,8}}", re.IGNORECASE | re.ASCII
)
NUMBER_WORDS = frozenset([*_VALUES, *_FACTORS])
_TO_SPACES = str.maketrans(dict.fromkeys("-.,;:!?*()\"'", " "))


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
    plain = _PLAIN_NUMBER.fullmatch(text)
    if plain:
        readings = frozenset([Decimal(plain[1])])
        return [Mention("number", plain[1], readings, key=key, unit=unit_of("", "", key))]
    mentions = []
    if VALUE.search(text):
        reader = _Reader(_near_values(text), key)
        if not text.isascii() and _UNSPACED.search(text):
            reader.read(_UNSPACED_FORMS)
            reader.unread = _UNSPACED.sub(" ", reader.unread)
        reader.read(_FORMS)
        mentions += reader.in_order()
    if in_words and _has_number_words(text):
        reader = _Reader(text, key)
        reader.read([_IN_WORDS])
        mentions += reader.in_order()
    return mentions


class _Reader:
    """Reads a text one form after another, and blanks out what each form has taken."""

    def __init__(self, text: str, key: str) -> None:
        self._text = text
        self._key = key
        self._found: dict[int, Mention] = {}
        self.unread = text

    def read(self, forms: list[_Form]) -> None:
        absent = None  # Neighbouring forms share a clue.
        for form in forms:
            if form.clue is absent or not form.clue.search(self.unread):
                absent = form.clue
            else:
                self.unread = form.pattern.sub(functools.partial(self._take, form), self.unread)

    def in_order(self) -> list[Mention]:
        return [self._found[start] for start in sorted(self._found)]

    def _take(self, form: _Form, found: re.Match[str]) -> str:
        readings = form.read(found)
        if not readings:
            return found[0]
        start, end = found.span()
        shown = _trimmed(found[0]) if form.kind == "url" else found[0].strip().rstrip(".")
        before = self._text[max(0, start - _NEAR) : start]
        after = self._text[end : end + _NEAR]
        unit = unit_of(shown, after, self._key) if form.kind == "number" else NO_UNIT
        self._found[start] = Mention(
            form.kind, shown, frozenset(readings), before, after, self._key, unit
        )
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
    return not NUMBER_WORDS.isdisjoint(text.lower().translate(_TO_SPACES).split())


def _spelled(found: re.Match[str]) -> set[Decimal]:
    words = re.findall("[a-z]+", found[0].lower())
    if words[0] in _FACTORS and found.string[found.start() - 2 : found.start() - 1].isdigit():
        return set()  # The scale of a number in digits.
    total = group = 0
    for word in words:
        if word in _VALUES:
            group += _VALUES[word]
        elif _FACTORS.get(word, 0) >= 1000:
            total, group = total + (group or 1) * _FACTORS[word], 0
        elif word in _FACTORS:
            group = (group or 1) * _FACTORS[word]
    return {Decimal(total + group)}


def squashed(text: str) -> str:
    """The letters and digits of a text in lower case, by which ids are compared."""
    if text.isascii():
        return text.encode().translate(None, _NOT_ALPHANUMERIC).decode().lower()
    return re.sub(r"[\W_]+", "", text).casefold()


def _near_values(text: str) -> str:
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


def _trimmed(url: str) -> str:
    """A link without the punctuation of the sentence around it."""
    bare = url.rstrip(".,;:!?*_')")
    return bare + ")" * min(bare.count("(") - bare.count(")"), url.count(")", len(bare)))


def _url(found: re.Match[str]) -> set[str]:
    address = re.sub(r"(?i)^(https?://)?(www\.)?", "", _trimmed(found[0])).partition("#")[0]
    host, slash, path = address.partition("/")
    return {(host.lower() + slash + unquote(path)).rstrip("/")}


def _named_day(found: re.Match[str]) -> set[Day]:
    parts = found.groupdict()
    name = parts["month"]
    month = int(name) if name.isdigit() else _MONTHS.index(name[:3].lower()) + 1
    year = int(parts["year"]) if parts["year"] else None
    if not 1 <= month <= 12:
        return set()
    days = [int(day) for day in (parts.get("day"), parts.get("last")) if day]
    if not days:
        return {(year, month, None)}
    return {(year, month, day) for day in days if day <= 31}


def _numeric_day(found: re.Match[str]) -> set[Day]:
    first, second, year = int(found[1]), int(found[3]), int(found[4])
    if year < 100 and found[2] != "/":
        return set()  # More likely a version or a part number.
    if year < 100:
        year += 2000
    orders = [(first, second), (second, first)]
    return {(year, month, day) for month, day in orders if 1 <= month <= 12 and 1 <= day <= 31}


def _time(found: re.Match[str]) -> set[tuple[int, int]]:
    hour = int(found["hour"])
    minute = int(found["minute"] or 0)
    half = found.groupdict().get("half")
    if hour > 24:
        return set()
    if half:
        return {(hour % 12 + 12 * (half.lower() == "p"), minute)}
    if 1 <= hour < 12 and len(found["hour"]) == 1:  # 4:30 may be in the afternoon.
        return {(hour, minute), (hour + 12, minute)}
    return {(hour % 24, minute)}


def _id(found: re.Match[str]) -> set[str]:
    text = found[0]
    if text.isalpha() or text.isdecimal():
        return set()
    quantity = re.fullmatch(
        rf"(?:(?:{_CURRENCY})-?|(?:[a-z]+-)+)?\d+(?:[-x]\d+)*(?:-?[a-z]+|[A-Z]{{1,3}})?(?:-[a-z]+)*"
        r"|\d+(?:-[A-Za-z]+)+|\d+-to-\d+.*|\d+e-?\d\d?",
        text,
    )
    has_both = any(map(str.isalpha, text)) and sum(map(str.isdigit, text)) >= 2
    if quantity or not has_both or _PHRASE.search(text):
        return set()
    # A word may be built on it: a plural, or an adjective such as "AB12-based".
    stem = re.sub(r"(?<=[A-Z\d])(?:s|(?:-[a-z]{4,})+)$", "", text)
    return {squashed(text), squashed(stem)}


def _number(found: re.Match[str]) -> set[Decimal]:
    if not found["unit"] and _PLAIN_NUMBER.fullmatch(found["digits"]):
        return {Decimal(found["digits"])}
    digits = found["digits"].translate(_WITHOUT_SPACES)
    if len(digits) > 60:
        return set()
    values = set()
    for (group, point), notation in _NOTATIONS.items():
        if notation.fullmatch(digits):
            values.add(Decimal(digits.replace(group, "").replace(point, ".")))
    if len(values) > 1 and "," in digits:
        values = {max(values)}  # In English text, 1,200 is never 1.2.
    if not values or (digits.count(",") > 1 and found.string[found.start() - 1] == "["):
        values |= set(map(Decimal, re.findall(r"\d+(?:\.\d+)?", digits)))  # A row of numbers.
    unit = (found["unit"] or "").strip().lower()
    if unit in _SCALES:
        scaled = {value.scaleb(_SCALES[unit]) for value in values}
        return scaled | values if len(unit) == 1 else scaled  # 5m may be metres.
    if unit.startswith("e"):
        return {value.scaleb(int(unit[1:])) for value in values}
    if unit:  # A percentage.
        return values | {value.scaleb(-2) for value in values}
    return values


def _in_myriads(found: re.Match[str]) -> set[Decimal]:
    """The value of a number that mixes digits with the signs for 1,000, 10,000 and more."""
    total = group = Decimal(0)
    for digits, signs in re.findall(rf"([\d,.]+)({_MYRIAD}*)", found[0]):
        part = Decimal(digits.replace(",", ""))
        powers = [_MYRIADS[sign] for sign in signs]
        group += part.scaleb(sum(power for power in powers if power < 4))
        if max(powers, default=0) >= 4:
            total += group.scaleb(sum(power for power in powers if power >= 4))
            group = Decimal(0)
    return {total + group}


def _form(kind: Kind, clue: str, pattern: str, read: Callable[[re.Match[str]], Any]) -> _Form:
    return _Form(kind, re.compile(clue), lazy_pattern(pattern, re.IGNORECASE), read)


_A_MONTH = "|".join(f"{name}|{name.title()}|{name.upper()}" for name in _MONTHS)
_IN_WORDS = _Form("number", re.compile(""), _SPELLED, _spelled)
_UNSPACED_FORMS = [
    _form(
        "date",
        r"\d ?[\u6708\uc6d4]",
        rf"(?<!\d)(?:{_YEAR} ?[\u5e74\ub144] ?)?(?P<month>\d\d?) ?[\u6708\uc6d4]"
        r"(?: ?(?P<day>\d\d?) ?[\u65e5\u53f7\uc77c])?",
        _named_day,
    ),
    _form(
        "time",
        r"\d[\u6642\u65f6\u70b9\uc2dc]",
        r"(?<!\d)(?P<hour>\d\d?)(?:[\u6642\u65f6\uc2dc](?![\u9593\u95f4\uac04])|\u70b9(?=\d))"
        r"(?: ?(?P<minute>[0-5]?\d)[\u5206\ubd84])?",
        _time,
    ),
    _form(
        "number",
        rf"\d ?{_MYRIAD}",
        rf"(?<![\d,.])(?:\d{{1,9}}(?:,\d{{3}})?(?:\.\d{{1,9}})? ?{_MYRIAD}{{1,2}}){{1,8}}"
        r"(?: ?\d{1,4}(?:,\d{3})?(?:\.\d{1,9})?(?!\d))?",
        _in_myriads,
    ),
]
_FORMS = [
    _form("url", r"://|[wW]\.", r"\b(?:https?://|www\.)[^\s<>\"\]\[`|\\]+", _url),
    _form(
        "id", "@", r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+", lambda found: {found[0].casefold()}
    ),
    _form(
        "date",
        r"\d[-/.]\d\d?[-/.]",
        rf"(?<![\w-]){_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?:T|\b(?!-\w))",
        _named_day,
    ),
    _form(
        "date",
        r"\d[-/.]\d\d?[-/.]",
        r"(?<![\w.-])(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)\b",
        _numeric_day,
    ),
    _form(
        "date",
        _A_MONTH,
        rf"(?<![\w:.$-]){_DAY}{_LAST_DAY}(?: of |[ -]){_MONTH}(?! \d\d?\b(?!:))(?:,?[ -]{_YEAR})?",
        _named_day,
    ),
    _form("date", _A_MONTH, rf"{_MONTH} (?:the )?{_DAY}{_LAST_DAY}\b(?:,? {_YEAR})?", _named_day),
    _form("date", _A_MONTH, rf"{_MONTH},? (?:of )?{_YEAR}", _named_day),
    _form("date", _A_MONTH, rf"(?<![\w.,-]){_YEAR},? {_MONTH}", _named_day),
    _form(
        "time",
        r"\d\s?[apAP]",
        r"(?<![\w:.])(?P<hour>\d\d?)(?:[:.](?P<minute>[0-5]\d))?(?::\d\d)?\s?(?P<half>[ap])\.?m\b",
        _time,
    ),
    _form(
        "time",
        r":\d",
        r"(?<![\w:])(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::\d\d(?:\.\d+)?(?:[+-]\d\d:?\d\d)?)?Z?(?!\d)",
        _time,
    ),
    _form(
        "time",
        r"\d ?h ?\d",
        r"(?<![\w:.-])(?P<hour>[0-2]?\d) ?(?-i:h) ?(?P<minute>[0-5]\d)(?![\w-]| ?min)",
        _time,
    ),
    _form(
        "id",
        r"\.\d+\.",
        r"(?<![\w.])v?(\d+(?:\.\d+){2,})\b(?<!\.\d{3})(?!,\d)",
        lambda found: {found[1]},
    ),
    _form(
        "id",
        r"\d(?:[-_]?[^\W\d]|(?<=[^\W\d]\d)|(?<=[^\W\d][-_]\d))",
        r"(?<![a-z\d_])(?=[a-z_-]{0,100}+\d)(?<!\d[.,])[a-z\d]+(?:[-_][a-z\d]+)*",
        _id,
    ),
    _form(
        "number",
        r"\d",
        r"(?=[\d$\u20ac\u00a3\u00a5.]|...[\d.])"  # Most of a text fails this at once.
        rf"(?:[$\u20ac\u00a3\u00a5]|(?:{_CURRENCY})|(?<![a-z\d])(?<![a-z]\d\.)|(?<=\dx)|(?<=\bv))"
        r"(?P<digits>(?:(?<![\d.,-])(?<!\d )[1-9]\d{0,2}(?: \d{3}){1,5}(?![ -]?\d)"  # 12 480
        r"|\d+|(?<![\w.])(?=\.\d))(?:[.,]\d+|[\u00a0\u202f'\u2019]\d{3}\b){0,8})"
        r"(?P<unit>\s?%|\s?per ?cent\b|e[+-]?\d\d?\b"
        r"|\s?(?:k|md?)(?=[$\u20ac])|(?:k|m|bn?|tn|\s(?:thousand|(?:m|b|tr)illion))\b)?",
        _number,
    ),
]
