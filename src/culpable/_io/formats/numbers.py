"""Counts and times, in any of the spellings that exporters use."""

import math
import re
from datetime import UTC, datetime

from culpable._model import Json

_NUMBER = re.compile(r"\s*\d{1,30}(\.\d+)?([eE]\+?\d{1,2})?\s*")


def as_count(value: Json) -> int | None:
    number = _as_number(value)
    return int(number) if number is not None and 0 <= number < 2**63 else None


def _as_number(value: Json) -> int | float | None:
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return int(value) if value.strip().isdecimal() else float(value)
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        number: int | float = value
        return number
    return None


def as_time(value: Json) -> float | None:
    """Seconds since the epoch. A time without a zone is UTC, and a number's size tells its unit."""
    if value is None or value == "":
        return None
    if isinstance(value, list) and len(value) == 2 and all(as_count(n) is not None for n in value):
        return float(value[0]) + float(value[1]) / 1e9
    number = _as_number(value)
    if number is not None and 0 <= number < 1e20:
        per_second = next(unit for unit in (1, 10**3, 10**6, 10**9) if number < 10**11 * unit)
        return number / per_second
    try:
        moment = datetime.fromisoformat(value.strip().removesuffix(" UTC"))
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (AttributeError, ValueError, OverflowError):
        shown = str(value)[:40]
        raise ValueError(f"{shown!r} is not a time in ISO 8601 or since the Unix epoch") from None
