"""The value that a crash tripped over, and who wrote it.

An exception's message seldom says whose value it was. The failing expression does: its variables
are looked up in the frame, and then followed by their keys through what the step received. Nothing
is evaluated, so none of the application's code runs.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from culpable._model import Json, Problem
from culpable._model.bytecode import expression_at, names_in
from culpable._model.patterns import lazy_pattern
from culpable._model.sources import innermost_own
from culpable._model.text import quoted
from culpable._model.values.paths import Location, holds, path_of, places_in, same, value_at

_ERRORS_OVER_A_VALUE = (LookupError, AttributeError, TypeError, ValueError, ArithmeticError)
_TYPE_NAMES = {str: "str", list: "list", dict: "dict", int: "int"}
_NUMERAL = lazy_pattern(r"\s*[-+$\u20ac\u00a3]?\d[\d,.]*\s*")
_WANTS_NUMBER = lazy_pattern(r"\b(?:int|float)\b|unary|abs\(|__round__|real number")


class Operand(NamedTuple):
    """A variable of the failing expression, and the keys and attributes that were taken from it."""

    name: str
    value: Json
    keys: Location
    known: frozenset[object]
    """Every constant and attribute that the function mentions."""
    in_comprehension: bool = False
    """Its keys are taken in a function of their own, which has already returned."""


class Trip(NamedTuple):
    """The place in a step's input that a crash tripped over, and what was wrong there."""

    location: Location
    problem: Problem


def operands_of(error: BaseException, snapshot: Callable[[object], Json]) -> list[Operand]:
    """Return the variables of the innermost failing expression in the application's own code."""
    if not isinstance(error, _ERRORS_OVER_A_VALUE):
        return []
    trace = innermost_own(error.__traceback__)
    if trace is None:
        return []
    code, variables = trace.tb_frame.f_code, trace.tb_frame.f_locals
    expression = expression_at(code, trace.tb_lasti)
    known = frozenset(names_in(code))
    return [
        Operand(name, snapshot(variables[name]), tuple(keys), known, expression.has_comprehension)
        for name, keys in expression.lookups
        if name in variables
    ]


def trip_in(
    given: Json, error: BaseException, operands: list[Operand], state_keys: Container[str] | None
) -> Trip | None:
    """Return the part of `given` that caused `error`, if any did.

    `state_keys` are the keys that `given` may have, if it is a graph's state.
    """
    for operand in operands:
        for start in _places_of(operand, given):
            trip = _trip_below(start, given, error, operand, state_keys)
            if trip:
                return trip
    return None


def _trip_below(
    location: Location,
    given: Json,
    error: BaseException,
    operand: Operand,
    state_keys: Container[str] | None,
) -> Trip | None:
    """Follow an operand's keys down from `location`, and see whether the error is about that."""
    rest = operand.keys
    while rest and holds(given, (*location, rest[0])):
        location, rest = (*location, rest[0]), rest[1:]
    value = value_at(given, location)
    key = _missing_key(error, rest)
    if key and isinstance(value, dict):
        if not location and state_keys is not None and key not in state_keys:
            return None  # The state has no such key, so the step itself has misspelt it.
        return _trip((*location, key), "a value", missing=True)
    places = [(*location, item) for item in _items(value, rest, operand)]
    if location or state_keys is None:  # No step wrote a graph's state as a whole.
        places.insert(0, location)
    for place in places:
        got = value_at(given, place)
        expected = _wanted_instead(error, got)
        if expected:
            return _trip(place, expected, got=_brief(got))
    return None


def _trip(location: Location, expected: str, **details: Json) -> Trip:
    return Trip(location, Problem(path=path_of(location), expected=expected, **details))


def _items(value: Json, rest: Location, operand: Operand) -> Iterable[str | int]:
    """The parts of a value that are operands too, as in `sum(prices)`."""
    if isinstance(value, list) and not rest:
        return range(len(value))
    if isinstance(value, dict) and rest[:1] == ("values",):
        return value
    if isinstance(value, dict) and operand.in_comprehension and not rest:
        return [key for key in value if key in operand.known]
    return ()


def multiplied_text(given: Json, product: Json) -> Trip | None:
    """The numeral in `given` that was repeated to make `product`, as `"25" * 2` is `"2525"`."""
    if not isinstance(product, str):
        return None
    places = list(places_in(given))
    factors = {value for _, _, value in places if type(value) is int and value > 1}
    for location, _, text in places:
        if isinstance(text, str) and _NUMERAL.fullmatch(text):
            times = len(product) // len(text)
            if times in factors and text * times == product:
                return _trip(location, "a number", got=text)
    return None


def _places_of(operand: Operand, given: Json) -> Iterator[Location]:
    """Where a variable's value stands. A common one counts only under a key that the code names."""
    value = operand.value
    if isinstance(value, str):
        is_telling = len(value) > 3
    else:
        is_telling = isinstance(value, dict | list) and len(value) > 0
    for location, key, found in places_in(given):
        is_named = key is None or key == operand.name or key in operand.known
        if (is_telling or is_named) and same(found, value):
            yield location


def _missing_key(error: BaseException, asked: Location) -> str | None:
    """Return the key of a `KeyError`, if that is the first of the keys that were `asked` for."""
    if type(error) is not KeyError or not error.args or type(error.args[0]) is not str:
        return None
    return error.args[0] if asked[:1] == error.args[:1] else None


def _wanted_instead(error: BaseException, value: Json) -> str | None:
    """Return what the code wanted in place of `value`, if `error` objects to that value."""
    if isinstance(error, KeyError):
        is_plain_key = value is None or type(value) in (str, int)
        if is_plain_key and error.args and same(value, error.args[0]):
            return "a key that it knows"
    elif isinstance(error, IndexError):
        if value in ([], ""):
            return "something in it"
    elif isinstance(error, ZeroDivisionError):
        if value in (0, []):
            return "something to divide by"
    elif not isinstance(error, ValueError):
        return _type_wanted_instead(error, value)
    elif isinstance(value, str):
        if type(error).__name__ == "JSONDecodeError":
            return "JSON"
        if repr(value) in str(error):
            return "text that it can convert"
    return None


def _type_wanted_instead(error: BaseException, value: Json) -> str | None:
    """Return the type that the code wanted, if the message of `error` is about that of `value`."""
    message, kind = str(error), _TYPE_NAMES.get(type(value))
    if value is None:
        return "a value" if "NoneType" in message else None
    if isinstance(error, AttributeError):
        # A name that no JSON value has may as well be a slip in the step's own code.
        for other in (dict, list, str):
            if hasattr(other, error.name or "") and f"'{kind}' object" in message:
                return f"a {other.__name__}"
        return None
    if kind in ("str", "list") and message.startswith(("string indices", "list indices")):
        return "a dict"
    if kind == "int" and "'int' object is not" in message:
        return "a list or a dict"
    if kind == "str" and _NUMERAL.fullmatch(value) and _WANTS_NUMBER.search(message):
        return "a number"
    return None


def _brief(value: Json) -> Json:
    return value if len(repr(value)) <= 200 else quoted(value)
