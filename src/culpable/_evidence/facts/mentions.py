"""The URLs, dates, times, ids and numbers in a text, whichever way they are spelled."""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeAlias
from urllib.parse import unquote

from culpable._evidence.facts.units import NO_UNIT, Unit, unit_of

Kind: TypeAlias = Literal["url", "date", "time", "id", "number"]
Day: TypeAlias = tuple[int | None, int, int | None]
"""Year, month and day, as far as they are given."""


class Mention(NamedTuple):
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
        return self.kind == "number" and not _DIGIT.search(self.text)

    @property
    def number(self) -> Decimal:
        """The likeliest reading of a number."""
        is_english = re.search(r"\.\d{3}$", self.text)
        return (min if is_english else max)(self.readings)  # type: ignore[no-any-return]


class _Form(NamedTuple):
    kind: Kind
    clue: re.Pattern[str]
    """A quick search that finds something wherever `pattern` would."""
    pattern: re.Pattern[str]
    read: Callable[[re.Match[str]], Any]


_DIGIT = re.compile(r"\d")
VALUE = re.compile(r"[\d@]|://|www\.")
"""Finds something in each id, link, date, time and number in digits."""
FIGURE = re.compile(r"\d+(?:[.,]\d+|[ \u00a0\u202f'\u2019]\d{3}(?!\d)){0,8}")
"""A run of digits, with its separators."""
_PLAIN_NUMBER = re.compile(r"-?(\d{1,30}(?:\.\d\d?)?)")
_PHRASE = re.compile(r"(?:[a-z]{2,}_){3}|_[a-z]{2,}_\d+_[a-z]{2,}|\d_[a-z]{2,}_[a-z]{2,}", re.I)
"""Words joined by underscores, which make a label and no id."""
_NEAR = 48
_LOOKALIKES = str.maketrans("\u0130\u0131\u017f\u212a", "IisK")
"""Patterns that ignore case match these as ASCII letters, but `lower` does not make them so."""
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
_CURRENCY = r"USD|EUR|GBP|CHF|JPY|INR|CAD|AUD"
_GROUPED = r"[1-9]\d{0,2}(?:%s\d{2,3})*%s\d{3}"
_WORDS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen \
fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = dict(zip(_WORDS.split(), [*range(20), *range(20, 100, 10)], strict=True))
_FACTORS = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_WORD = f"(?:{'|'.join([*_VALUES, *_FACTORS])})\\b"
_SPELLED = re.compile(
    rf"\b{_WORD}(?:(?:[ -]|(?<=dred|sand|lion) and ){_WORD}){{0,8}}", re.IGNORECASE | re.ASCII
)
NUMBER_WORDS = frozenset([*_VALUES, *_FACTORS])
_TO_SPACES = str.maketrans(dict.fromkeys("-.,;:!?*()\"'", " "))


def may_hold_values(text: str) -> bool:
    """A quick test, which most prose fails."""
    return VALUE.search(text) is not None or _has_number_words(text)


def mentions_in(text: str, key: str = "") -> list[Mention]:
    """In order. Each piece of the text counts once: the digits of a date are not numbers too."""
    if plain := _PLAIN_NUMBER.fullmatch(text):
        readings = frozenset([Decimal(plain[1])])
        return [Mention("number", plain[1], readings, key=key, unit=unit_of("", "", key))]
    found = list(_read(_near_values(text), _FORMS, key)) if VALUE.search(text) else []
    mentions = [mention for _, mention in sorted(found, key=lambda each: each[0])]
    if _has_number_words(text):
        mentions += (mention for _, mention in _read(text, [_IN_WORDS], key))
    return mentions


def _read(text: str, forms: list[_Form], key: str) -> Iterator[tuple[int, Mention]]:
    unread = text
    for kind, clue, pattern, read in forms:
        rest: list[str] = []
        position = 0
        for found in pattern.finditer(unread) if clue.search(unread) else ():
            if readings := read(found):
                start, end = found.span()
                shown = _trimmed(found[0]) if kind == "url" else found[0].strip().rstrip(".")
                before, after = text[max(0, start - _NEAR) : start], text[end : end + _NEAR]
                unit = unit_of(shown, after, key) if kind == "number" else NO_UNIT
                yield start, Mention(kind, shown, frozenset(readings), before, after, key, unit)
                rest += unread[position:start], ";" * (end - start)
                position = end
        unread = "".join([*rest, unread[position:]])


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
    return "".join([*pieces, text[done : done + _NEAR]]).translate(_LOOKALIKES)


def _trimmed(url: str) -> str:
    """Without the punctuation of the sentence around it."""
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
    days: list[int | None] = [int(day) for day in (parts.get("day"), parts.get("last")) if day]
    return {(year, month, day) for day in days or [None] if 1 <= month <= 12 and (day or 1) <= 31}


def _numeric_day(found: re.Match[str]) -> set[Day]:
    first, second, year = int(found[1]), int(found[3]), int(found[4])
    if year < 100 and found[2] != "/":
        return set()  # More likely a version or a part number.
    year += 2000 if year < 100 else 0
    orders = [(first, second), (second, first)]
    return {(year, month, day) for month, day in orders if 1 <= month <= 12 and 1 <= day <= 31}


def _time(found: re.Match[str]) -> set[tuple[int, int]]:
    hour, minute, half = (
        int(found["hour"]),
        int(found["minute"] or 0),
        found.groupdict().get("half"),
    )
    if hour > 24:
        return set()
    if half:
        return {(hour % 12 + (12 if half.lower() == "p" else 0), minute)}
    either_half = 1 <= hour < 12 and len(found["hour"]) == 1
    return {(hour % 24, minute), (hour + 12 * either_half, minute)}


def _id(found: re.Match[str]) -> set[str]:
    text = found[0]
    if text.isalpha() or text.isdecimal():
        return set()
    quantity = re.fullmatch(
        rf"(?:(?:{_CURRENCY})-?|(?:[a-z]+-)+)?\d+(?:[-x]\d+)*(?:-?[a-z]+|[A-Z]{{1,3}})?(?:-[a-z]+)*"
        r"|\d+(?:-[A-Za-z]+)+|\d+-to-\d+.*|\d+e-?\d\d?",
        text,
    )
    is_id = any(map(str.isalpha, text)) and sum(map(str.isdigit, text)) >= 2 and not quantity
    is_id = is_id and not _PHRASE.search(text)
    # A word may be built on it: a plural, or an adjective such as "AB12-based".
    stem = re.sub(r"(?<=[A-Z\d])(?:s|(?:-[a-z]{4,})+)$", "", text)
    return {squashed(text), squashed(stem)} if is_id else set()


def _number(found: re.Match[str]) -> set[Decimal]:
    digits = re.sub("[\u00a0\u202f'\u2019]", "", found["digits"])
    if len(digits) > 60:
        return set()
    values = {
        Decimal(digits.replace(group, "").replace(point, "."))
        for group, point in (",.", ".,")
        if re.fullmatch(
            rf"(?:{_GROUPED % ((re.escape(group),) * 2)}|\d*)(?:{re.escape(point)}\d+)?", digits
        )
    }
    if re.fullmatch(r"\d+,\d{3}", digits) and len(values) > 1:
        values = {max(values)}  # In English text, 1,200 is never 1.2.
    if not values or (digits.count(",") > 1 and found.string[found.start() - 1] == "["):
        values |= set(map(Decimal, re.findall(r"\d+(?:\.\d+)?", digits)))  # A row of numbers.
    unit = (found["unit"] or "").strip().lower()
    if unit in _SCALES:
        scaled = {value.scaleb(_SCALES[unit]) for value in values}
        return scaled | values if len(unit) == 1 else scaled  # 5m may be metres.
    if unit.startswith("e"):
        return {value.scaleb(int(unit[1:])) for value in values}
    return values | {value.scaleb(-2) for value in values} if unit else values


def _form(kind: Kind, clue: str, pattern: str, read: Callable[[re.Match[str]], Any]) -> _Form:
    return _Form(kind, re.compile(clue), re.compile(pattern, re.IGNORECASE), read)


_A_MONTH = "|".join(f"{name}|{name.title()}|{name.upper()}" for name in _MONTHS)
_IN_WORDS = _Form("number", re.compile(""), _SPELLED, _spelled)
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
        "id",
        r"\.\d+\.",
        r"(?<![\w.])v?(\d+(?:\.\d+){2,})\b(?<!\.\d{3})(?!,\d)",
        lambda found: {found[1]},
    ),
    _form(
        "id",
        r"[^\W\d][-_]?\d|\d[-_]?[^\W\d]",
        r"(?<![a-z\d_])(?<!\d[.,])[a-z\d]+(?:[-_][a-z\d]+)*",
        _id,
    ),
    _form(
        "number",
        r"\d",
        rf"(?:[$\u20ac\u00a3\u00a5]|(?:{_CURRENCY})|(?<![a-z\d])(?<![a-z]\d\.)|(?<=\dx)|(?<=\bv))"
        r"(?P<digits>(?:\d+|(?<![\w.])(?=\.\d))(?:[.,]\d+|[\u00a0\u202f'\u2019]\d{3}\b){0,8})"
        r"(?P<unit>\s?%|\s?per ?cent\b|e[+-]?\d\d?\b"
        r"|(?:k|m|bn?|tn|\s(?:thousand|(?:m|b|tr)illion))\b)?",
        _number,
    ),
]
