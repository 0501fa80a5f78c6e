"""What a function's code mentions, read without running it."""

import dis
import functools
import inspect
import itertools
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

from culpable._model.frameworks import is_library_module

_LOADS = ("LOAD_FAST", "LOAD_DEREF", "STORE_FAST_LOAD_FAST")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR")
_PASSED_OVER = ("COPY", "EXTENDED_ARG", "NOP")
_MOST_FUNCTIONS = 64


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the lambdas, comprehensions and functions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def function_in(member: Any) -> FunctionType | None:
    """The Python function behind a method, a property, a partial or a decorator."""
    for _ in range(_MOST_FUNCTIONS):
        kind = type(member)
        if kind is FunctionType and "__wrapped__" not in vars(member):
            return member  # type: ignore[no-any-return]
        if kind in (MethodType, staticmethod, classmethod):
            member = member.__func__
        elif kind is property:
            member = member.fget
        elif kind in (functools.partial, functools.cached_property):
            member = member.func
        elif inspect.getattr_static(member, "__wrapped__", None) is not None and (
            kind is FunctionType or not is_own_module(kind.__module__)
        ):
            member = member.__wrapped__
        else:
            break
    return None


def is_own_module(name: object) -> bool:
    """Whether a module is the application's: not ours, a framework's or Python's."""
    name = str(name)
    package = name.partition(".")[0]
    return not (is_library_module(name) or package in sys.stdlib_module_names)


def _loaded_by(instruction: dis.Instruction) -> tuple[str, ...]:
    """The local variables that an instruction pushes, in order."""
    if not instruction.opname.startswith(_LOADS):
        return ()
    names = instruction.argval
    if not isinstance(names, tuple):  # From Python 3.13, one instruction may take two.
        return (names,)
    if instruction.opname.startswith("STORE"):
        return names[1:]
    return names


def attributes_of_self(function: FunctionType) -> set[str] | None:
    """The attributes that a method uses. `None` if it hands on `self`, and so may use any."""
    code = function.__code__
    if not code.co_argcount:
        return None
    name, found = code.co_varnames[0], set()
    for each in _codes_in(code):
        if "super" in each.co_names:
            return None
        steps = [i for i in dis.get_instructions(each) if i.opname not in _PASSED_OVER]
        for this, following in itertools.pairwise(steps):
            if name in (loaded := _loaded_by(this)):
                if following.opname not in _ATTRIBUTES or loaded.index(name) < len(loaded) - 1:
                    return None
                found.add(following.argval)
    return None if "__dict__" in found else found


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> frozenset[str]:
    """Every attribute, global, keyword and constant text in some code."""
    found: set[str] = set()
    for each in _codes_in(code):
        found.update(each.co_names)
        for constant in each.co_consts:
            items = constant if isinstance(constant, tuple | frozenset) else (constant,)
            found.update(item for item in items if isinstance(item, str))
    return frozenset(found)


def names_reached(member: object, owner: type | None = None) -> frozenset[str]:
    """The `names_in` a function, and in those of the application's that it refers to.

    `owner` is the class in which to look for the methods that it calls.
    """
    class_namespaces = []
    if owner is not None:
        class_namespaces = [vars(base) for base in owner.__mro__]
    found: set[str] = set()
    seen: set[FunctionType] = set()
    waiting = [member]
    while waiting and len(seen) < _MOST_FUNCTIONS:
        function = function_in(waiting.pop())
        if function is None or function in seen or not is_own_module(function.__module__):
            continue
        seen.add(function)
        names = names_in(function.__code__)
        referred = [*_closed_over(function), *(function.__defaults__ or ())]
        for namespace in (function.__globals__, *class_namespaces):
            referred += [namespace[name] for name in sorted(names) if name in namespace]
        found.update(names, (each for each in referred if type(each) is str))
        waiting += filter(callable, referred)
    return frozenset(found)


def _closed_over(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # It has not been assigned yet.
            continue
