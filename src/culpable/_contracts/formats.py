"""The formats of JSON Schema that the `jsonschema` package checks only with optional packages."""

import datetime
import re
from collections.abc import Callable

_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_URI_PART = r"(?:[\w\-.~:/?\[\]@!$&'()*+,;=]|%[0-9a-f]{2})*"
_URI_REFERENCE = rf"{_URI_PART}(?:#{_URI_PART})?"
_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_DURATION = (
    r"P(?:\d+W|(?=.)(?:\d+Y)?(?:\d+M)?(?:\d+D)?(?:T(?=.)(?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d+)?S)?)?)"
)


def _matches(pattern: str) -> Callable[[str], bool]:
    return lambda text: re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE) is not None


def _is_date_time(text: str) -> bool:
    if not _matches(rf"\d{{4}}-\d\d-\d\dT{_TIME}")(text):
        return False
    try:
        datetime.date.fromisoformat(text[:10])
    except ValueError:
        return False
    return True


FORMATS: dict[str, Callable[[str], bool]] = {
    "date-time": _is_date_time,
    "time": _matches(_TIME),
    "duration": _matches(_DURATION),
    "uri": _matches(rf"[a-z][a-z0-9+.-]*:{_URI_REFERENCE}"),
    "uri-reference": _matches(_URI_REFERENCE),
    "hostname": _matches(rf"(?=.{{1,253}}$){_LABEL}(?:\.{_LABEL})*"),
}
