"""Follows the state from a function into those that it passes it to, without running any."""

import builtins
import functools
import inspect
from collections.abc import Iterator, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

from culpable._adapt.specs import callee_of
from culpable_adapters.langgraph.reads.bytecode import Path, Use, assigned_in, uses_of

_DEEPEST = 5
_WIDEST = 16
_UNKNOWN = Use("unknown")
# These go through a dict subclass's own methods, so whatever they read is noted.
_FAIR = (dict, getattr, hasattr, list, print, repr, set, sorted, str)


def uses_by(function: Any, before: Sequence[Any] = (), depth: int = _DEEPEST) -> Iterator[Use]:
    """What becomes of the argument that follows `before`, in which `None` is any value."""
    function, before = _underlying(function, tuple(before))
    if function is isinstance:
        return
    if (
        not inspect.isfunction(function)
        or len(before) >= function.__code__.co_argcount
        or not depth
    ):
        yield Use("key") if not before and any(function is each for each in _FAIR) else _UNKNOWN
        return
    code = function.__code__
    given = dict(zip(code.co_varnames, before, strict=False))
    given = {name: value for name, value in given.items() if name not in assigned_in(code)}
    for use in uses_of(code, code.co_varnames[len(before)]):
        if use.how != "argument":
            yield use
            continue
        values = (_values_of(path, function, given) for path in use.before)
        arguments = [each[0] if len(each) == 1 else None for each in values]
        for callee in _values_of(use.callee, function, given):
            for inner in uses_by(callee, arguments, depth - 1):
                yield _UNKNOWN if inner.how == "returned" else inner


def wrapped_by(function: Any) -> Any:
    """The function that a decorator's `wrapper(*args, **kwargs)` passes its arguments to."""
    if type(function) is not FunctionType:
        return None
    code = function.__code__
    if code.co_argcount or not code.co_flags & inspect.CO_VARARGS:
        return None
    near = [each for name in code.co_freevars if callable(each := variable_of(function, name))]
    return vars(function).get("__wrapped__") or (near[0] if len(near) == 1 else None)


def _underlying(function: Any, before: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    for _ in range(_WIDEST):
        kind = type(function)
        call = inspect.getattr_static(kind, "__call__", None)
        if hasattr(kind, "__culpable_callee__") and callee_of(function):
            function = function.__wrapped__
        elif issubclass(kind, functools.partial):
            function, before = function.func, (*function.args, *before)
        elif inspect.ismethod(function):
            function, before = function.__func__, (function.__self__, *before)
        elif inner := wrapped_by(function):
            function = inner
        elif type(call) is FunctionType and not issubclass(kind, type):
            function, before = call, (function, *before)
        else:
            break
    return function, before


def _values_of(path: Path, function: Any, given: dict[str, Any]) -> list[Any]:
    """All that an expression may stand for. `None` is anything."""
    if not path:
        return [None]
    name = str(path[0])
    values = [given[name] if name in given else variable_of(function, name)]
    for step in path[1:]:
        values = [inner for value in values for inner in _within(value, step)]
    return values if 0 < len(values) <= _WIDEST else [None]


def _within(value: Any, step: Any) -> list[Any]:
    if isinstance(step, str):
        found = inspect.getattr_static(value, step, None)
        if type(found) is staticmethod:
            return [found.__func__]
        is_own = issubclass(type(value), type | ModuleType) or step in getattr(
            value, "__dict__", ()
        )
        if is_own or not hasattr(type(found), "__get__"):
            return [found]
        return [MethodType(found, value) if inspect.isfunction(found) else None]
    if type(value) is not dict:
        return [None]
    return list(value.values()) if step is ... else [value.get(step[0])]


def variable_of(function: Any, name: str) -> Any:
    """What a name in a function's code refers to, outside the function."""
    code = function.__code__
    if name in code.co_freevars:
        try:
            return function.__closure__[code.co_freevars.index(name)].cell_contents
        except ValueError:  # Not assigned yet.
            return None
    if name in (*code.co_varnames, *code.co_cellvars):
        return None
    return function.__globals__.get(name, getattr(builtins, name, None))
