"""What a user's validator can make of a value, as far as its code shows."""

import builtins
import datetime
import dis
import itertools
import re
from collections.abc import Collection, Iterator
from types import FunctionType, MethodType
from typing import Any, Literal

from culpable._bytecode import (
    CHANGING,
    codes_in,
    function_in,
    is_own_module,
    loaded_by,
    names_reached,
)

Effect = Literal[
    "checks",  # it returns its argument, and does nothing that could be seen but raise
    "keeps",  # it returns its argument
    "adjusts",  # it returns another value of the same kind
    "converts",
]

_ADJUSTING = frozenset(
    """strip lstrip rstrip lower upper title capitalize casefold replace removeprefix removesuffix
    zfill astimezone abs round min max sorted""".split()  # noqa: SIM905
)
_READING = _ADJUSTING | frozenset(
    """len any all sum set startswith endswith isdigit isalpha isalnum isupper islower isspace split
    count get keys values items match fullmatch search""".split()  # noqa: SIM905
)
_ZONES = ("datetime", "timezone", "utc", "UTC")
_ARITHMETIC = ("LOAD_", "BINARY_OP", "BINARY_SLICE", "BUILD_SLICE", "UNARY_NEGATIVE", "CALL")
_NOISE = ("RESUME", "NOP", "PRECALL", "PUSH_NULL", "KW_NAMES", "COPY_FREE", "EXTENDED", "NOT_TAKEN")
_DISCARDING = ("POP_", "RAISE", "RERAISE")
_KEEPING = ("RETURN", "STORE", "JUMP_FORWARD")
_CONSTANTS = (str, int, float, tuple, frozenset, set, list, dict, re.Pattern)


def effect_of(validator: Any, kind: type | None) -> Effect:
    """`kind` is the type that it is given, where that is text, a number, a list or a moment."""
    function = function_in(validator)
    if function is None or type(validator) not in (FunctionType, MethodType):
        is_builtin = type(validator) in (type(abs), type(str.strip))
        return "adjusts" if is_builtin and validator.__name__ in _ADJUSTING else "converts"
    if function is not getattr(validator, "__func__", validator):
        return "converts"  # A decorator stands between.
    code = function.__code__
    argument = code.co_varnames[type(validator) is MethodType :][:1]
    made = list(_values_made(function))
    returned = [each[:-1] for each in made if each[-1].opname.startswith(("RETURN", "JUMP"))]
    is_rebound = any(each[-1].argval in argument for each in made if "STORE" in each[-1].opname)
    if not is_rebound and all(
        len(each) == 1 and loaded_by(each[0]) == argument for each in returned
    ):
        if _only_reads(function):
            return "checks"
        return "adjusts" if _changes(function, argument) else "keeps"
    said = function.__annotations__.get("return")
    said = {"int": "float"}.get(name := getattr(said, "__name__", said), name) if said else None
    if (kind and said == kind.__name__) or all(_is_arithmetic(each[:-1], kind) for each in made):
        return "adjusts"
    return "converts"


def fields_set_by(method: Any, model: type, fields: Collection[str]) -> set[str]:
    """The fields that a method which runs as a model is built may give other values."""
    function = function_in(method)
    if function is None or not is_own_module(function.__module__):
        return set(fields)
    names = names_reached(function, model)
    steps = _instructions(function)
    calls_itself = any(function_in(vars(b).get(n)) for b in model.__mro__ for n in names)
    is_handed_on = any(
        loaded_by(this)[-1:] == function.__code__.co_varnames[:1]
        and not following.opname.endswith(("_ATTR", "_METHOD", "RETURN_VALUE", "COPY"))
        for this, following in itertools.pairwise(steps)
    )
    if names & {"setattr", "__setattr__", "__dict__", "vars"}:
        return set(fields) if names.isdisjoint(fields) else set(names.intersection(fields))
    edits = any(each.opname in ("STORE_SUBSCR", "DELETE_SUBSCR") for each in steps)
    if calls_itself or is_handed_on or edits or names & CHANGING:
        return set(names.intersection(fields))
    stored = {each.argval for each in steps if each.opname == "STORE_ATTR"}
    # What it stores on a nested model lies under some field that it names.
    return stored.intersection(fields) if stored <= {*fields} else set(names.intersection(fields))


def _instructions(function: FunctionType) -> list[dis.Instruction]:
    everything = (
        each for code in codes_in(function.__code__) for each in dis.get_instructions(code)
    )
    return [each for each in everything if not each.opname.startswith(_NOISE)]


def _values_made(function: FunctionType) -> Iterator[list[dis.Instruction]]:
    """The instructions of each expression that is returned or assigned, and of that act."""
    pending: list[dis.Instruction] = []
    for each in dis.get_instructions(function):
        if each.opname.startswith(_NOISE):
            continue
        pending.append(each)
        if each.opname.startswith(_KEEPING):
            yield pending
        if each.opname.startswith(_KEEPING + _DISCARDING):
            pending = []


def _only_reads(function: FunctionType) -> bool:
    if function.__closure__:
        return False
    for each in _instructions(function):
        name = each.argval
        if each.opname == "LOAD_GLOBAL" and not _is_harmless_global(name, function):
            return False
        is_call = each.opname == "LOAD_METHOD" or (
            each.opname == "LOAD_ATTR" and "NULL" in each.argrepr
        )
        if (is_call and name not in _READING) or name == "context":
            return False
        if each.opname.startswith(("STORE_", "DELETE_", "IMPORT_")) and "FAST" not in each.opname:
            return False
        if each.opname == "BINARY_OP" and each.argrepr.endswith("="):
            return False
    return True


def _is_harmless_global(name: str, function: FunctionType) -> bool:
    if name in function.__globals__:
        found = function.__globals__[name]
        return found is re or type(found) in _CONSTANTS
    return name in _READING or (name.endswith("Error") and hasattr(builtins, name))


def _changes(function: FunctionType, argument: tuple[str, ...]) -> bool:
    steps = _instructions(function)
    return any(each.opname in ("STORE_SUBSCR", "DELETE_SUBSCR") for each in steps) or any(
        loaded_by(this)[-1:] == argument and following.argval in CHANGING
        for this, following in itertools.pairwise(steps)
        if following.opname in ("LOAD_ATTR", "LOAD_METHOD")
    )


def _makes_a_list(steps: list[dis.Instruction]) -> bool:
    """Whether an expression is one comprehension, or one call of `list` or `sorted`."""
    first, last = steps[0], steps[-1]
    is_comprehension = getattr(first.argval, "co_name", "") == "<listcomp>"
    is_call = first.opname == "LOAD_GLOBAL" and first.argval in ("list", "sorted")
    if not (is_comprehension or is_call) or last.opname != "CALL":
        return False
    # `sorted(v)[0].upper()` ends in a call too, but of something that follows another call.
    taken = (after for each, after in itertools.pairwise(steps) if each.opname == "CALL")
    return all(each.opname in ("CALL", "GET_ITER") for each in taken)


def _is_arithmetic(steps: list[dis.Instruction], kind: type | None) -> bool:
    """Whether an expression works on a variable with operators and methods that keep its kind."""
    if kind is list and steps and _makes_a_list(steps):
        return True
    for before, each in itertools.pairwise([*steps[:1], *steps]):
        is_slice = each.opname == "BINARY_SUBSCR" and before.opname == "BUILD_SLICE"
        if not (each.opname.startswith(_ARITHMETIC) or is_slice) or each.argrepr == "[]":
            return False
        if each.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD", "LOAD_DEREF"):
            if kind is datetime.datetime and each.argval in _ZONES:
                continue
            if each.argval not in _ADJUSTING or (each.argval == "sorted") != (kind is list):
                return False
        elif each.opname == "LOAD_CONST" and isinstance(each.argval, str) and kind is not str:
            return False
    return bool(steps) and steps[-1].opname != "LOAD_CONST" and any(map(loaded_by, steps))
