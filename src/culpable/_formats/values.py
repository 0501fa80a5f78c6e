"""Values as exporters write them: JSON inside strings, Python reprs, times in any spelling."""

import ast
import hashlib
import json
import math
import re
import warnings
from datetime import UTC, datetime
from typing import Any

from culpable._formats.records import is_too_deep
from culpable._model import Json

_LONGEST_REPR = 200_000
_NUMBER = re.compile(r"\s*\d{1,30}(\.\d+)?([eE]\+?\d{1,2})?\s*")


def parsed(value: Json, *, reprs: bool = False) -> Json:
    """The object or list that a string spells out; any other value as it is."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text[:1] + text[-1:] not in ("{}", "[]", '""'):
        return value
    try:
        found = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        found = _from_repr(text) if reprs else None
    if isinstance(found, str):
        found = parsed(found, reprs=reprs)
    return found if isinstance(found, dict | list) and not is_too_deep(found) else value


def _from_repr(text: str) -> Json:
    if len(text) > _LONGEST_REPR:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return _literal(ast.parse(text, mode="eval").body, text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _literal(node: ast.expr, text: str) -> Json:
    """Like `ast.literal_eval`, and `Message(content='hi')` is an object. Nothing is run."""
    if isinstance(node, ast.Dict) and None not in node.keys:
        pairs = zip(node.keys, node.values, strict=True)
        return {str(_literal(key, text)): _literal(item, text) for key, item in pairs if key}
    if isinstance(node, ast.List | ast.Tuple):
        return [_literal(item, text) for item in node.elts]
    if isinstance(node, ast.Call):
        if node.args or not node.keywords:
            return ast.unparse(node)
        return {str(each.arg): _literal(each.value, text) for each in node.keywords}
    value = ast.literal_eval(node) if isinstance(node, ast.Constant | ast.UnaryOp) else ...
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError("not data")


def as_dict(value: Json) -> dict[str, Any]:
    value = parsed(value)
    return value if isinstance(value, dict) else {}


def as_list(value: Json) -> list[Any]:
    value = parsed(value)
    return value if isinstance(value, list) else []


def as_text(value: Json) -> str | None:
    """A name or an id, if `value` can be one."""
    if type(value) is int:
        return str(value)
    if isinstance(value, str) and value:
        return value.encode("utf-8", "backslashreplace").decode()
    return None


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


def first(data: dict[str, Any], *keys: str) -> Json:
    """The value under the first of `keys` that has one."""
    for key in keys:
        if (value := data.get(key)) is not None and value != "":
            return value
    return None


def digest(value: Json) -> str:
    """An id that depends on the content alone."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
