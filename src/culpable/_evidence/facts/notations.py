"""The ways in which links, dates, times, ids and numbers are written, and what each one means.

The tables at the end list them. `mentions.py` tries them in order.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeAlias
from urllib.parse import unquote

from culpable._model.patterns import lazy_pattern

Kind: TypeAlias = Literal["url", "date", "time", "id", "number"]
Day: TypeAlias = tuple[int | None, int, int | None]
"""Year, month and day, as far as they are given."""


class Notation(NamedTuple):
    """One way to write a kind of value."""

    kind: Kind
    pattern: re.Pattern[str]
    read: Callable[[re.Match[str]], set[Any]]
    """Gives all that a match may mean, or nothing if it is no such value after all."""
    clue: re.Pattern[str]
    """A quick search that finds something wherever `pattern` would."""


PLAIN_NUMBER = lazy_pattern(r"-?(\d{1,30}(?:\.\d\d?)?)")
_PHRASE = lazy_pattern(r"(?:[a-z]{2,}_){3}|_[a-z]{2,}_\d+_[a-z]{2,}|\d_[a-z]{2,}_[a-z]{2,}", re.I)
"""Words joined by underscores, which make a label and no id."""
_NOT_ALPHANUMERIC = bytes(code for code in range(128) if not chr(code).isalnum())
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"\b(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?-i:May|MAY)|june?|july?"
    r"|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?"
_LAST_DAY = r"(?:\s?[-\u2013]\s?(?P<last>[0-3]?\d)(?:st|nd|rd|th)?)?"
_YEAR = r"(?P<year>[12]\d{3})(?!\d)"
_SCALES = {"k": 3, "thousand": 3, "m": 6, "million": 6, "b": 9, "bn": 9, "md": 9, "billion": 9}
_SCALES |= {"tn": 12, "trillion": 12}
_MYRIADS = {"\u5343": 3, "\u4e07": 4, "\u842c": 4, "\u5104": 8, "\u4ebf": 8, "\u5146": 12}
_MYRIADS |= {"\u767e": 2, "\ucc9c": 3, "\ub9cc": 4, "\uc5b5": 8}
"""The signs for powers of ten in Chinese, Japanese and Korean."""
_MYRIAD = f"[{''.join(_MYRIADS)}]"
_CURRENCY = r"USD|EUR|GBP|CHF|JPY|INR|CAD|AUD"
_QUANTITY = lazy_pattern(
    rf"(?:(?:{_CURRENCY})-?|(?:[a-z]+-)+)?\d+(?:[-x]\d+)*(?:-?[a-z]+|[A-Z]{{1,3}})?(?:-[a-z]+)*"
    r"|\d+(?:-[A-Za-z]+)+|\d+-to-\d+.*|\d+e-?\d\d?"
)
"""What has letters and digits but is no id: `25kg`, `USD1200`, `30-day`, `1e-07`."""
_WITHOUT_SPACES = str.maketrans("", "", " \u00a0\u202f'\u2019")
_SEPARATORS = {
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
NUMBER_WORDS = frozenset([*_VALUES, *_FACTORS])
_NUMBER_WORD = f"(?:{'|'.join([*_VALUES, *_FACTORS])})\\b"


def squashed(text: str) -> str:
    """The letters and digits of a text in lower case, by which ids are compared."""
    if text.isascii():
        return text.encode().translate(None, _NOT_ALPHANUMERIC).decode().lower()
    return re.sub(r"[\W_]+", "", text).casefold()


def trimmed_link(url: str) -> str:
    """A link without the punctuation of the sentence around it."""
    bare = url.rstrip(".,;:!?*_')")
    return bare + ")" * min(bare.count("(") - bare.count(")"), url.count(")", len(bare)))


def _url(found: re.Match[str]) -> set[str]:
    address = re.sub(r"(?i)^(https?://)?(www\.)?", "", trimmed_link(found[0])).partition("#")[0]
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
    if year < 100:
        if found[2] != "/":
            return set()  # More likely a version or a part number.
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
    has_letters_and_digits = any(map(str.isalpha, text)) and sum(map(str.isdigit, text)) >= 2
    if not has_letters_and_digits or _QUANTITY.fullmatch(text) or _PHRASE.search(text):
        return set()
    # A word may be built on it: a plural, or an adjective such as "AB12-based".
    stem = re.sub(r"(?<=[A-Z\d])(?:s|(?:-[a-z]{4,})+)$", "", text)
    return {squashed(text), squashed(stem)}


def _number(found: re.Match[str]) -> set[Decimal]:
    if not found["unit"] and PLAIN_NUMBER.fullmatch(found["digits"]):
        return {Decimal(found["digits"])}
    digits = found["digits"].translate(_WITHOUT_SPACES)
    if len(digits) > 60:
        return set()
    values = set()
    for (group, point), notation in _SEPARATORS.items():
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


def _notation(
    kind: Kind, read: Callable[[re.Match[str]], set[Any]], clue: str, pattern: str
) -> Notation:
    return Notation(kind, lazy_pattern(pattern, re.IGNORECASE), read, re.compile(clue))


_A_MONTH = "|".join(f"{name}|{name.title()}|{name.upper()}" for name in _MONTHS)
_A_DATE = r"\d[-/.]\d\d?[-/.]"

IN_WORDS = _notation(
    "number",
    _spelled,
    "",
    rf"(?a)\b{_NUMBER_WORD}(?:(?:[ -]|(?<=dred|sand|lion) and ){_NUMBER_WORD}){{0,8}}",
)

# Chinese, Japanese and Korean, which set no space between a word and a figure.
_EAST_ASIAN_DATE = (
    rf"(?<!\d)(?:{_YEAR} ?[\u5e74\ub144] ?)?(?P<month>\d\d?) ?[\u6708\uc6d4]"
    r"(?: ?(?P<day>\d\d?) ?[\u65e5\u53f7\uc77c])?"
)
_EAST_ASIAN_TIME = (
    r"(?<!\d)(?P<hour>\d\d?)(?:[\u6642\u65f6\uc2dc](?![\u9593\u95f4\uac04])|\u70b9(?=\d))"
    r"(?: ?(?P<minute>[0-5]?\d)[\u5206\ubd84])?"
)
_EAST_ASIAN_NUMBER = (
    rf"(?<![\d,.])(?:\d{{1,9}}(?:,\d{{3}})?(?:\.\d{{1,9}})? ?{_MYRIAD}{{1,2}}){{1,8}}"
    r"(?: ?\d{1,4}(?:,\d{3})?(?:\.\d{1,9})?(?!\d))?"
)
EAST_ASIAN = [
    _notation("date", _named_day, r"\d ?[\u6708\uc6d4]", _EAST_ASIAN_DATE),
    _notation("time", _time, r"\d[\u6642\u65f6\u70b9\uc2dc]", _EAST_ASIAN_TIME),
    _notation("number", _in_myriads, rf"\d ?{_MYRIAD}", _EAST_ASIAN_NUMBER),
]

_LINK = r"\b(?:https?://|www\.)[^\s<>\"\]\[`|\\]+"
_EMAIL = r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+"
_ISO_DATE = rf"(?<![\w-]){_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?:T|\b(?!-\w))"
_NUMERIC_DATE = r"(?<![\w.-])(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)\b"
_DAY_MONTH = (
    rf"(?<![\w:.$-]){_DAY}{_LAST_DAY}(?: of |[ -]){_MONTH}(?! \d\d?\b(?!:))(?:,?[ -]{_YEAR})?"
)
_MONTH_DAY = rf"{_MONTH} (?:the )?{_DAY}{_LAST_DAY}\b(?:,? {_YEAR})?"
_MONTH_YEAR = rf"{_MONTH},? (?:of )?{_YEAR}"
_YEAR_MONTH = rf"(?<![\w.,-]){_YEAR},? {_MONTH}"
_AM_PM = r"(?<![\w:.])(?P<hour>\d\d?)(?:[:.](?P<minute>[0-5]\d))?(?::\d\d)?\s?(?P<half>[ap])\.?m\b"
_CLOCK = (
    r"(?<![\w:])(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::\d\d(?:\.\d+)?(?:[+-]\d\d:?\d\d)?)?Z?(?!\d)"
)
_FRENCH_TIME = r"(?<![\w:.-])(?P<hour>[0-2]?\d) ?(?-i:h) ?(?P<minute>[0-5]\d)(?![\w-]| ?min)"
_VERSION = r"(?<![\w.])v?(\d+(?:\.\d+){2,})\b(?<!\.\d{3})(?!,\d)"
_ID = r"(?<![a-z\d_])(?=[a-z_-]{0,100}+\d)(?<!\d[.,])[a-z\d]+(?:[-_][a-z\d]+)*"
_NUMBER = (
    r"(?=[\d$\u20ac\u00a3\u00a5.]|...[\d.])"  # Most of a text fails this at once.
    rf"(?:[$\u20ac\u00a3\u00a5]|(?:{_CURRENCY})|(?<![a-z\d])(?<![a-z]\d\.)|(?<=\dx)|(?<=\bv))"
    r"(?P<digits>(?:(?<![\d.,-])(?<!\d )[1-9]\d{0,2}(?: \d{3}){1,5}(?![ -]?\d)"  # 12 480
    r"|\d+|(?<![\w.])(?=\.\d))(?:[.,]\d+|[\u00a0\u202f'\u2019]\d{3}\b){0,8})"
    r"(?P<unit>\s?%|\s?per ?cent\b|e[+-]?\d\d?\b"
    r"|\s?(?:k|md?)(?=[$\u20ac])|(?:k|m|bn?|tn|\s(?:thousand|(?:m|b|tr)illion))\b)?"
)
IN_DIGITS = [
    _notation("url", _url, r"://|[wW]\.", _LINK),
    _notation("id", lambda found: {found[0].casefold()}, "@", _EMAIL),
    _notation("date", _named_day, _A_DATE, _ISO_DATE),  # 2024-03-05
    _notation("date", _numeric_day, _A_DATE, _NUMERIC_DATE),  # 05/03/24
    _notation("date", _named_day, _A_MONTH, _DAY_MONTH),  # 5th of March 2024
    _notation("date", _named_day, _A_MONTH, _MONTH_DAY),  # March 5-9, 2024
    _notation("date", _named_day, _A_MONTH, _MONTH_YEAR),
    _notation("date", _named_day, _A_MONTH, _YEAR_MONTH),
    _notation("time", _time, r"\d\s?[apAP]", _AM_PM),
    _notation("time", _time, r":\d", _CLOCK),  # 16:30:00Z
    _notation("time", _time, r"\d ?h ?\d", _FRENCH_TIME),  # 16h30
    _notation("id", lambda found: {found[1]}, r"\.\d+\.", _VERSION),  # Or an IP address.
    _notation("id", _id, r"\d(?:[-_]?[^\W\d]|(?<=[^\W\d]\d)|(?<=[^\W\d][-_]\d))", _ID),
    _notation("number", _number, r"\d", _NUMBER),
]
