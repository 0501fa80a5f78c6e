"""Quick tests that clear a usual value, so that only the rest is looked at closely.

Each may fail a value that is fine, and never passes one that `oddities_in` would object to.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from culpable._baseline.norms import Norm, Range, within
from culpable._model import Json
from culpable._scores.shapes import TYPES, some_items, value_of

Screen: TypeAlias = Callable[[Json], bool]
_Bounds: TypeAlias = tuple[float, float]


def screen_of(norm: Norm) -> Screen:
    allowed = {kind for kind, name in TYPES.items() if not norm.types or name in norm.types.usual}
    if len(allowed) == 1:
        return _SCREENS[allowed.pop()](norm)
    screens = {kind: _SCREENS[kind](norm) for kind in allowed}
    return lambda value: type(value) in screens and screens[type(value)](value)


def _bounds(found: Range | None, least: float) -> _Bounds:
    """The sizes from the first up to, and without, the second."""
    if found is None:
        return least, math.inf
    octaves = within(found.usual)
    return 2.0 ** (octaves.start - 1), 2.0 ** (octaves.stop - 1)


def _lengths(norm: Norm, measure: str) -> tuple[int, float]:
    least, most = _bounds(norm.ranges.get(measure), int(measure in norm.filled))
    return math.ceil(least), most


def _text(norm: Norm) -> Screen:
    least, most = _lengths(norm, "text")
    if norm.words is None:
        return lambda value: type(value) is str and least <= len(value) < most
    words = (value_of(word) for word in norm.words.usual)
    usual = {word for word in words if type(word) is str and least <= len(word) < most}
    return lambda value: type(value) is str and value in usual


def _flag(norm: Norm) -> Screen:
    usual = {value_of(word) for word in norm.words.usual} if norm.words else {True, False}
    return lambda value: type(value) is bool and value in usual


def _number(kind: type[float]) -> Callable[[Norm], Screen]:
    def screen(norm: Norm) -> Screen:
        signs = norm.signs.usual if norm.signs else ("positive", "zero", "negative")
        (low, high), (near, far) = (
            _bounds(norm.ranges.get(sign), math.ulp(0)) if sign in signs else (1, 0)
            for sign in ("positive", "negative")
        )
        may_be_zero = "zero" in signs
        return lambda value: (
            type(value) is kind
            and (low <= value < high or near <= -value < far or (may_be_zero and value == 0))
        )

    return screen


def _list(norm: Norm) -> Screen:
    least, most = _lengths(norm, "list")
    item = screen_of(norm.items) if norm.items else None
    may_be_empty = "list" not in norm.filled
    return lambda value: (
        type(value) is list
        and (least <= len(value) < most or (may_be_empty and not value))
        and (item is None or all(map(item, some_items(value))))
    )


def _object(norm: Norm) -> Screen:
    fields = {key: screen_of(inner) for key, inner in norm.fields.items()}
    for key in fields.keys() - set(norm.keys.usual) if norm.keys else ():
        del fields[key]
    required, may_be_empty = norm.required.keys(), "object" not in norm.filled

    def screen(value: Json) -> bool:
        if type(value) is not dict or not (value.keys() >= required and (value or may_be_empty)):
            return False
        for key, item in value.items():
            if (field := fields.get(key)) is None or not field(item):
                return False
        return True

    return screen


_SCREENS: dict[type, Callable[[Norm], Screen]] = {
    str: _text,
    bool: _flag,
    int: _number(int),
    float: _number(float),
    list: _list,
    dict: _object,
    type(None): lambda norm: lambda value: value is None,
}
