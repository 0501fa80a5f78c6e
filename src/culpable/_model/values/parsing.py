"""Values as frameworks and exporters write them: JSON inside strings, and Python reprs."""

import ast
import contextlib
import json
import warnings
from typing import Any

from pydantic_core import from_json

from culpable._model import Json
from culpable._model.patterns import lazy_pattern

MAX_DEPTH = 200
_LONGEST_REPR = 200_000
_SCALAR = lazy_pattern(r"true|false|-?\d[\d.e+-]{0,30}")
_SURROGATE = lazy_pattern("[\ud800-\udfff]")


def parsed(value: Json, *, reprs: bool = False) -> Json:
    """The object or list that a string spells out; any other value as it is."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text[:1] + text[-1:] not in ("{}", "[]", '""'):
        return value
    if text[0] != '"':
        try:
            return from_json(text)
        except (ValueError, TypeError):
            pass  # It refuses all that needs care: raw line breaks, lone surrogates, deep nesting.
    try:
        found = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        if not reprs:
            return value
        found = _from_repr(text)
    if isinstance(found, str):
        found = parsed(found, reprs=reprs)
    if not isinstance(found, dict | list) or is_too_deep(found):
        return value
    return without_surrogates(found, text)


def without_surrogates(value: Json, source: str) -> Json:
    """`value`, just parsed from the text `source`, with each lone surrogate as its escape.

    JSON can spell half of a surrogate pair, which no UTF-8 file, database or request can hold.
    """
    if "\\ud" not in source and "\\uD" not in source:
        return value
    text = json.dumps(value, ensure_ascii=False)
    escaped, count = _SURROGATE.subn(lambda found: f"\\\\u{ord(found[0]):04x}", text)
    if count == 0:
        return value
    return json.loads(escaped)


def _from_repr(text: str) -> Json:
    if len(text) > _LONGEST_REPR:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return _data_in(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _data_in(node: ast.expr) -> Json:
    """Like `ast.literal_eval`, and `Message(content='hi')` is an object. Nothing is run."""
    if isinstance(node, ast.Dict) and None not in node.keys:
        pairs = zip(node.keys, node.values, strict=True)
        return {str(_data_in(key)): _data_in(item) for key, item in pairs if key}
    if isinstance(node, ast.List | ast.Tuple):
        return [_data_in(item) for item in node.elts]
    if isinstance(node, ast.Call):
        if node.args or not node.keywords:
            return ast.unparse(node)
        return {str(each.arg): _data_in(each.value) for each in node.keywords}
    if isinstance(node, ast.Constant | ast.UnaryOp):
        value = ast.literal_eval(node)
        if value is None or isinstance(value, str | int | float):
            return value
    raise ValueError("not data")


def as_dict(value: Json) -> dict[str, Any]:
    """The object that `value` is or spells out, or else an empty one."""
    if isinstance(value, str):
        value = parsed(value)
    return value if isinstance(value, dict) else {}


def as_list(value: Json) -> list[Any]:
    """The list that `value` is or spells out, or else an empty one."""
    if isinstance(value, str):
        value = parsed(value)
    return value if isinstance(value, list) else []


def is_raw_call(value: Json) -> bool:
    """Whether `value` is a tracer's record of a function's `args` and `kwargs`."""
    return isinstance(value, dict) and value.keys() == {"args", "kwargs"}


def scalar_in(value: Json) -> Json:
    """The number or boolean that a text spells as JSON would. Any other value as it is."""
    if isinstance(value, str) and _SCALAR.fullmatch(value):
        with contextlib.suppress(ValueError):
            found = json.loads(value)
            if json.dumps(found) == value:
                return found
    return value


def untyped_readings(value: Json, of_tool: bool) -> list[Json]:
    """`value`, and what else a tracer that writes no types would record as that."""
    if of_tool and isinstance(value, dict) and value.keys() == {"result"}:  # Google ADK's box.
        return [value, value["result"]]
    if isinstance(value, int | float):
        return [value, json.dumps(value)]
    scalar = scalar_in(value)
    if scalar is value:
        return [value]
    return [value, scalar]


def as_text(value: Json) -> str | None:
    """A name or an id, if `value` can be one."""
    if type(value) is int:
        return str(value)
    if isinstance(value, str) and value:
        return value
    return None


def first(data: dict[str, Any], *keys: str) -> Json:
    """The value under the first of `keys` that has one."""
    for key in keys:
        value = data.get(key)
        if value is not None and value != "":
            return value
    return None


def is_too_deep(value: Json) -> bool:
    """Whether `value` is nested more than `MAX_DEPTH` levels deep."""
    if type(value) not in (dict, list):
        return False
    level = [value]
    for _ in range(MAX_DEPTH):
        inner: list[Json] = []
        for each in level:
            inner += each.values() if type(each) is dict else each
        level = [item for item in inner if type(item) is dict or type(item) is list]
        if not level:
            return False
    return True
