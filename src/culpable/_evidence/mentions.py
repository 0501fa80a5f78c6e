"""The URLs, dates, times, ids and numbers in a text, whichever way they are spelled."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, TypeAlias
from urllib.parse import unquote

Kind: TypeAlias = Literal["url", "date", "time", "id", "number"]
Day: TypeAlias = tuple[int | None, int, int | None]
"""Year, month and day, as far as they are given."""


@dataclass(frozen=True)
class Mention:
    kind: Kind
    text: str
    readings: frozenset[Any]
    """All that it may mean: 01/02/2024 is two days, and 1.200 two numbers."""
    after: str = ""
    """The few characters that follow it."""


_VALUE = re.compile(r"[\d@]|://|www\.")
_NEAR = 24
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
_CURRENCY = r"USD|EUR|GBP|CHF|JPY|INR|CAD|AUD"
_GROUPED = r"[1-9]\d{0,2}(?:%s\d{2,3})*%s\d{3}"
_WORDS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen \
fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = dict(zip(_WORDS.split(), [*range(20), *range(20, 100, 10)], strict=True))
_FACTORS = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_WORD = f"(?:{'|'.join([*_VALUES, *_FACTORS])})\\b"
_SPELLED = re.compile(rf"\b{_WORD}(?:(?:[ -]| and ){_WORD}){{0,8}}")


def mentions_in(text: str) -> Iterator[Mention]:
    """Each piece of the text counts once: the digits of a date are not numbers too."""
    text = _near_values(text)
    for kind, pattern, read in _FORMS:
        rest, position = [], 0
        for found in pattern.finditer(text):
            if readings := read(found):
                shown = _trimmed(found[0]) if kind == "url" else found[0].strip().rstrip(".")
                after = text[found.end() : found.end() + 20]
                yield Mention(kind, shown, frozenset(readings), after)
                rest.append(text[position : found.start()])
                position = found.end()
        text = " ; ".join([*rest, text[position:]])


def spelled_numbers(text: str) -> Iterator[Decimal]:
    """The numbers written in English words, and those that they start with."""
    for found in _SPELLED.finditer(text.lower()):
        total = group = 0
        for word in re.findall("[a-z]+", found[0]):
            if word in _VALUES:
                group += _VALUES[word]
                yield Decimal(_VALUES[word])
            elif _FACTORS.get(word, 0) >= 1000:
                total, group = total + (group or 1) * _FACTORS[word], 0
            elif word in _FACTORS:
                group = (group or 1) * _FACTORS[word]
            yield Decimal(total + group)


def squashed(text: str) -> str:
    return re.sub(r"[\W_]+", "", text).casefold()


def _near_values(text: str) -> str:
    """`text` without its long stretches of prose, which would cost a dozen patterns their time."""
    pieces, done = [], 0
    while found := _VALUE.search(text, done):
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
    quantity = re.fullmatch(
        rf"(?:(?:{_CURRENCY})-?|(?:[a-z]+-)+)?\d+(?:[-x]\d+)*(?:-?[a-z]+|[A-Z]{{1,3}})?(?:-[a-z]+)*"
        r"|\d+(?:-[A-Za-z]+)+|\d+-to-\d+.*|\d+e-?\d\d?",
        text,
    )
    is_id = any(map(str.isalpha, text)) and sum(map(str.isdigit, text)) >= 2 and not quantity
    return {squashed(text)} if is_id else set()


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
    values = values or set(map(Decimal, re.findall(r"\d+", digits)))
    unit = (found["unit"] or "").strip().lower()
    if unit in _SCALES:
        scaled = {value.scaleb(_SCALES[unit]) for value in values}
        return scaled | values if len(unit) == 1 else scaled  # 5m may be metres.
    if unit.startswith("e"):
        return {value.scaleb(int(unit[1:])) for value in values}
    return values | {value.scaleb(-2) for value in values} if unit else values


def _form(
    kind: Kind, pattern: str, read: Callable[[re.Match[str]], Any]
) -> tuple[Kind, re.Pattern[str], Callable[[re.Match[str]], Any]]:
    return kind, re.compile(pattern, re.IGNORECASE), read


_FORMS = [
    _form("url", r"\b(?:https?://|www\.)[^\s<>\"\]\[`|\\]+", _url),
    _form("id", r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+", lambda found: {found[0].casefold()}),
    _form(
        "date",
        rf"(?<![\w-]){_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?:T|\b(?!-\w))",
        _named_day,
    ),
    _form("date", r"(?<![\w.-])(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)\b", _numeric_day),
    _form(
        "date",
        rf"(?<![\w:.$-]){_DAY}{_LAST_DAY}(?: of |[ -]){_MONTH}(?! \d\d?\b(?!:))(?:,?[ -]{_YEAR})?",
        _named_day,
    ),
    _form("date", rf"{_MONTH} (?:the )?{_DAY}{_LAST_DAY}\b(?:,? {_YEAR})?", _named_day),
    _form("date", rf"{_MONTH},? (?:of )?{_YEAR}", _named_day),
    _form(
        "time",
        r"(?<![\w:.])(?P<hour>\d\d?)(?:[:.](?P<minute>[0-5]\d))?(?::\d\d)?\s?(?P<half>[ap])\.?m\b",
        _time,
    ),
    _form(
        "time",
        r"(?<![\w:])(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::\d\d(?:\.\d+)?(?:[+-]\d\d:?\d\d)?)?Z?(?!\d)",
        _time,
    ),
    _form("id", r"(?<![\w.])v?(\d+(?:\.\d+){2,})\b(?<!\.\d{3})(?!,\d)", lambda found: {found[1]}),
    _form(
        "id",
        r"(?<![a-z\d_])(?<!\d[.,])[a-z\d]+(?:[-_][a-z\d]+)*",
        _id,
    ),
    _form(
        "number",
        rf"(?:[$\u20ac\u00a3\u00a5]|(?:{_CURRENCY})|(?<![a-z\d])|(?<=\dx))"
        r"(?P<digits>(?:\d+|(?<![\w.])(?=\.\d))(?:[.,]\d+|[\u00a0\u202f'\u2019]\d{3}\b)*)"
        r"(?P<unit>\s?%|\s?per ?cent\b|e[+-]?\d\d?\b|(?:k|m|bn?|\s(?:thousand|[mb]illion))\b)?",
        _number,
    ),
]
