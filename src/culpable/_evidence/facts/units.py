"""What a number counts or measures, as the words around it and its field's name tell. English."""

import functools
import re
from typing import NamedTuple

from culpable._evidence.words import FILLERS, PRICE_KEYS, split_words
from culpable._model.patterns import lazy_pattern


class Unit(NamedTuple):
    """What a number measures, such as `Unit("length", "km", 1000)`."""

    dimension: str
    name: str
    size: float = 1
    """In its dimension's base unit."""
    zero: float = 0
    """Where it starts, in the base unit."""


NO_UNIT = Unit("", "")
PERCENT = Unit("percent", "%")
MONEY = Unit("money", "")
"""An amount whose currency is not given."""

_DAY = 86_400
_SIZES: dict[str, dict[str, float]] = {
    "time": {
        "ms millisecond": 0.001,
        "second sec": 1,
        "minute min": 60,
        "hour hr h": 3600,
        "day night": _DAY,
        "week": 7 * _DAY,
        "month": 30 * _DAY,
        "year yr": 360 * _DAY,
    },
    "length": {
        "mm millimeter millimetre": 0.001,
        "cm centimeter centimetre": 0.01,
        "meter metre": 1,
        "km kilometer kilometre": 1000,
        "inch inche": 0.0254,
        "ft foot feet": 0.3048,
        "mile mi": 1609.344,
    },
    "mass": {
        "mg milligram": 0.001,
        "g gram": 1,
        "kg kilo kilogram": 1000,
        "tonne ton": 1e6,
        "oz ounce": 28.349523,
        "lb": 453.59237,
    },
    "volume": {"ml": 0.001, "liter litre": 1, "gallon": 3.785412},
    "speed": {"m/s": 1, "km/h kph": 1 / 3.6, "mph": 0.44704, "knot": 0.514444},
    "power": {"watt": 1, "kw kilowatt": 1e3, "mw megawatt": 1e6, "gw gigawatt": 1e9},
    "energy": {"kwh": 1e3, "mwh": 1e6, "gwh": 1e9},
    "frequency": {"hz": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9},
    "data": {"byte": 1, "kb": 1e3, "mb megabyte": 1e6, "gb gigabyte": 1e9, "tb terabyte": 1e12},
    "money": {"$ usd dollar": 1, "\u20ac eur euro": 1, "\u00a3 gbp": 1, "\u00a5 jpy yen": 1},
    "percent": {"% percent pct": 1},
    "temperature": {"\u00b0c celsius": 1},
}
_UNITS = {
    word: Unit(dimension, words.split()[0], size)
    for dimension, sizes in _SIZES.items()
    for words, size in sizes.items()
    for word in words.split()
}
_UNITS |= dict.fromkeys(("\u00b0f", "fahrenheit"), Unit("temperature", "\u00b0f", 5 / 9, -160 / 9))
DAYS = _UNITS["day"]

_SIGN = lazy_pattern(r"[$\u20ac\u00a3\u00a5%]|usd|eur|gbp|jpy|percent", re.IGNORECASE)
_NEXT_WORD = lazy_pattern(
    r"(?: ?(?:[-\u2013]|to|or) ?\d[\d.,]*)?\**[ -]?"  # The rest of a range.
    r"(?:(?:business|working|calendar|full|more|extra|additional|degrees?)[ -])?"
    r"([%$\u20ac\u00a3]|\u00b0[cf]|k?m/[sh]|[^\W\d_]+)",
    re.IGNORECASE,
)


def unit_of(number: str, after: str, key: str) -> Unit:
    """The unit of a number, by its own sign, else the word after it, else its field's name."""
    sign = _SIGN.search(number)
    if sign:
        return _UNITS[sign[0].lower()]
    found = _NEXT_WORD.match(after)
    if found:
        return _named(found[1].lower())
    return _unit_in_key(key)


def noun_of(after: str) -> str:
    """What a number counts: `order`, in "3 orders"."""
    found = _NEXT_WORD.match(after)
    return "".join(topic_words(found[1])) if found else ""


@functools.lru_cache(1024)
def key_words(key: str) -> frozenset[str]:
    """The `topic_words` of a key."""
    return frozenset(topic_words(key))


def topic_words(text: str) -> list[str]:
    """The words that say what a text is about, in lower case and the singular."""
    words = split_words(text)
    topical = (word for word in words if len(word) > 1 and word not in FILLERS)
    return [word if word.endswith("ss") else word.removesuffix("s") for word in topical]


def may_be_alike(one: Unit, other: Unit) -> bool:
    """Whether two numbers may be in the same unit, as far as theirs are known."""
    if NO_UNIT in (one, other):
        return True
    return one.dimension == other.dimension and (one == other or MONEY in (one, other))


def _named(word: str) -> Unit:
    return _UNITS.get(word) or _UNITS.get(word.removesuffix("s"), NO_UNIT)


@functools.lru_cache(1024)
def _unit_in_key(key: str) -> Unit:
    words = split_words(key)
    # `day` and `year` are parts of a date, and `min` is a minimum.
    if words and words[-1] not in ("day", "month", "year", "hour", "min", "h", "g"):
        return MONEY if words[-1] in PRICE_KEYS else _named(words[-1])
    return NO_UNIT
