"""The value that a crash tripped over, and who wrote it.

An exception's message seldom says whose value it was. The failing expression does: its variables
are looked up in the frame, and then followed by their keys through what the step received. Nothing
is evaluated, so none of the application's code runs.
"""

import dis
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from types import CodeType
from typing import NamedTuple

from culpable._model import Json, Problem
from culpable._model.bytecode import names_in
from culpable._model.patterns import lazy_pattern
from culpable._model.sources import innermost_own
from culpable._model.text import quoted
from culpable._model.values.paths import Location, holds, path_of, places_in, same, value_at

MAY_BE_OVER_A_VALUE = (LookupError, AttributeError, TypeError, ValueError, ArithmeticError)
_VARIABLES = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE", "STORE_FAST_LOAD_FAST")
_KEYS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_ATTR", "LOAD_METHOD")
_OTHER_OBJECTS = ("LOAD_GLOBAL", "LOAD_NAME", "BUILD_")
_TYPE_NAMES = {type(None): "NoneType", str: "str", list: "list", dict: "dict", int: "int"}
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
    if not isinstance(error, MAY_BE_OVER_A_VALUE):
        return []
    trace = innermost_own(error.__traceback__)
    if trace is None:
        return []
    code, variables = trace.tb_frame.f_code, trace.tb_frame.f_locals
    instructions = list(dis.get_instructions(code))
    at = max(n for n, each in enumerate(instructions) if each.offset <= trace.tb_lasti)
    if instructions[at].opname in ("RAISE_VARARGS", "RERAISE"):
        return []  # It meant to raise.
    known = frozenset(names_in(code))
    chains: list[tuple[str, list[str | int]]] = []
    keys: list[str | int] = []
    expression = _expression(instructions, at)
    for each in expression:
        if each.opname.startswith(_VARIABLES):
            names = each.argval if isinstance(each.argval, tuple) else [each.argval]
            for name in names:
                keys = []
                chains.append((name, keys))
        elif each.opname in _KEYS and type(each.argval) in (str, int):
            if each.opname == "LOAD_CONST" or each.argval != "get":  # Its argument is the key.
                keys.append(each.argval)
        elif each.opname.startswith(_OTHER_OBJECTS):
            keys = []
    is_nested = any(isinstance(each.argval, CodeType) for each in expression)
    return [
        Operand(name, snapshot(variables[name]), tuple(taken), known, is_nested)
        for name, taken in chains
        if name in variables
    ]


def _expression(instructions: Sequence[dis.Instruction], at: int) -> list[dis.Instruction]:
    """The instructions up to the failing one that stand for a part of its source."""
    whole = _span(instructions[at])
    if instructions[at].opname in ("GET_ITER", "UNPACK_SEQUENCE"):  # These span their statement.
        whole = _span(instructions[at - 1])
    if whole is None:
        return []
    return [
        each
        for each in instructions[: at + 1]
        if (span := _span(each)) and whole[0] <= span[0] and span[1] <= whole[1]
    ]


def _span(instruction: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]] | None:
    at = instruction.positions
    if at is None or None in at:
        return None
    return (at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset)  # type: ignore[return-value]


def trip_in(
    given: Json, error: BaseException, operands: list[Operand], state_keys: Container[str] | None
) -> Trip | None:
    """The part of `given` that `error` came of, if any."""
    for operand in operands:
        for start in _places_of(operand, given):
            location, rest = start, operand.keys
            while rest and holds(given, (*location, rest[0])):
                location, rest = (*location, rest[0]), rest[1:]
            value = value_at(given, location)
            if isinstance(value, dict) and (key := _missing_key(error, rest)):
                if location or state_keys is None or key in state_keys:  # Else it is misspelt here.
                    lacking = (*location, key)
                    return Trip(
                        lacking, Problem(path=path_of(lacking), expected="a value", missing=True)
                    )
                continue
            for at in (location, *((*location, item) for item in _items(value, rest, operand))):
                got = value_at(given, at)
                if (at or state_keys is None) and (wanted := _wanted_instead(error, got)):
                    return Trip(at, Problem(path=path_of(at), expected=wanted, got=_brief(got)))
    return None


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
                return Trip(
                    location, Problem(path=path_of(location), expected="a number", got=text)
                )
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
    key = error.args[0] if type(error) is KeyError and error.args else None
    return key if type(key) is str and asked[:1] == (key,) else None


def _wanted_instead(error: BaseException, value: Json) -> str | None:
    """What the code wanted in place of `value`, if that value is what `error` objects to."""
    message, kind = str(error), _TYPE_NAMES.get(type(value))
    if isinstance(error, KeyError):
        return "a key that it knows" if error.args and same(value, _plain(error.args[0])) else None
    if isinstance(error, IndexError):
        return "something in it" if value in ([], "") else None
    if isinstance(error, ZeroDivisionError):
        return "something to divide by" if value in (0, []) else None
    if isinstance(error, ValueError):
        if not isinstance(value, str):
            return None
        if type(error).__name__ == "JSONDecodeError":
            return "JSON"
        return "text that it can convert" if repr(value) in message else None
    if value is None:
        return "a value" if "NoneType" in message else None
    if isinstance(error, AttributeError):
        # A name that no JSON value has may as well be a slip in the step's own code.
        others = [each for each in (dict, list, str) if hasattr(each, error.name or "")]
        return f"a {others[0].__name__}" if others and f"'{kind}' object" in message else None
    if kind in ("str", "list") and re.match(r"(?:string|list) indices", message):
        return "a dict"
    if kind == "int" and "'int' object is not" in message:
        return "a list or a dict"
    is_numeral = isinstance(value, str) and _NUMERAL.fullmatch(value)
    return "a number" if is_numeral and _WANTS_NUMBER.search(message) else None


def _plain(key: object) -> Json:
    return key if key is None or type(key) in (str, int) else ...


def _brief(value: Json) -> Json:
    return value if len(repr(value)) <= 200 else quoted(value)
