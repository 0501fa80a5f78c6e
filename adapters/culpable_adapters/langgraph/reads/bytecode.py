"""Finds what a node's function does with the state, from its bytecode, without running it.

Only the function's own code is read. Whatever is not recognised counts as passing the state on, so
that it may be read whole. A new Python can therefore cost precision, but never clears a step.
"""

import dis
import functools
import inspect
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any, Literal, NamedTuple

from culpable._adapt.specs import callee_of

_INTROSPECTION = frozenset(("locals", "vars", "eval", "exec", "_getframe", "currentframe"))
_BY_KEY = ("BINARY_SUBSCR", "STORE_SUBSCR", "DELETE_SUBSCR", "CONTAINS_OP")
_BY_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")
_NOT_LOADS = ("MAKE_CELL", "LOAD_CLOSURE", "STORE_FAST", "STORE_DEREF", "DELETE_FAST")
_TRUTH_TESTS = ("POP_JUMP", "TO_BOOL", "IS_OP", "UNARY_NOT")
_ON_VARIABLES = frozenset((*dis.haslocal, *dis.hasfree))
_MOST_LAYERS = 16


class Use(NamedTuple):
    """One thing that a function does with the state."""

    how: Literal["attribute", "key", "returned", "passed on"]
    attribute: str = ""


PASSED_ON = Use("passed on")


class _Op(NamedTuple):
    """One instruction, in a form that is the same on each Python."""

    name: str
    value: object
    effect: int
    """By how much it makes the stack grow."""
    offset: int


def uses_by(function: Any) -> frozenset[Use]:
    """Returns what a node's function does with its first argument."""
    function, position = _unwrapped(function)
    if not inspect.isfunction(function) or position >= function.__code__.co_argcount:
        return frozenset([PASSED_ON])
    code = function.__code__
    return _uses_of(code, code.co_varnames[position])


def is_decorated(function: Any) -> bool:
    """Returns whether this is a `wrapper(*args, **kwargs)` that says what it wraps."""
    if type(function) is not FunctionType or "__wrapped__" not in vars(function):
        return False
    code = function.__code__
    return not code.co_argcount and bool(code.co_flags & inspect.CO_VARARGS)


def _unwrapped(function: Any) -> tuple[Any, int]:
    """Returns the plain function behind a callable, and the position of its first free argument."""
    position = 0
    for _ in range(_MOST_LAYERS):
        kind = type(function)
        call = inspect.getattr_static(kind, "__call__", None)
        is_agent = hasattr(kind, "__culpable_callee__") and callee_of(function)
        if is_agent or is_decorated(function):
            function = function.__wrapped__
        elif issubclass(kind, functools.partial):
            position += len(function.args)
            function = function.func
        elif inspect.ismethod(function):
            position += 1
            function = function.__func__
        elif type(call) is FunctionType and not issubclass(kind, type):
            position += 1
            function = call
        else:
            break
    return function, position


@functools.lru_cache(maxsize=4096)
def _uses_of(code: CodeType, variable: str) -> frozenset[Use]:
    """Returns the uses of a variable in some code, and in the closures within it."""
    if not _INTROSPECTION.isdisjoint(code.co_names):
        return frozenset([PASSED_ON])
    uses = set()
    ops = list(_ops(code))
    for at, op in enumerate(ops):
        if op.name == "LOAD" and op.value == variable:
            use = _use_after(ops, at)
            if use is not None:
                uses.add(use)
    for inner in code.co_consts:
        if inspect.iscode(inner) and variable in inner.co_freevars:
            for use in _uses_of(inner, variable):
                uses.add(PASSED_ON if use.how == "returned" else use)
    return frozenset(uses)


def _ops(code: CodeType) -> Iterator[_Op]:
    for each in dis.get_instructions(code):
        name, value, offset = each.opname, each.argval, each.offset
        if name in ("EXTENDED_ARG", "NOP", "NOT_TAKEN"):
            continue
        if each.opcode not in _ON_VARIABLES or name in _NOT_LOADS:
            if each.argrepr == "[]":  # Since 3.14 a subscript is a binary operator.
                name = "BINARY_SUBSCR"
            yield _Op(name, value, dis.stack_effect(each.opcode, each.arg, jump=False), offset)
        elif isinstance(value, tuple):  # Two instructions in one.
            are_stores = name.startswith("STORE"), name.endswith("STORE_FAST")
            for is_store, variable in zip(are_stores, value, strict=True):
                if is_store:
                    yield _Op("STORE_FAST", variable, -1, offset)
                else:
                    yield _Op("LOAD", variable, 1, offset)
        elif "FAST" in name and value in (*code.co_cellvars, *code.co_freevars):
            # Since 3.13 a closure is built from plain loads of its cells.
            yield _Op("LOAD_CLOSURE", value, 1, offset)
        else:
            yield _Op("LOAD", value, 1, offset)


def _use_after(ops: Sequence[_Op], at: int) -> Use | None:
    """Returns the use of the value that `ops[at]` loads, or `None` if it is only tested."""
    following = ops[at + 1]
    if following.name in _BY_ATTRIBUTE:
        return Use("attribute", str(following.value))
    if following.name == "RETURN_VALUE":
        return Use("returned")
    if following.name.startswith(("FORMAT_", "CONVERT_VALUE")):
        return Use("key")  # In an f-string, a `ReadTrackingDict` notes that all of it was read.
    if following.name.startswith(_TRUTH_TESTS):
        return None
    if _is_subscripted(ops, at):
        return Use("key")
    # LangGraph's own `tools_condition` takes any kind of state, with these builtins.
    callee = ops[at - 1].value if ops[at - 1].name == "LOAD_GLOBAL" else None
    if callee == "isinstance":
        return None
    if callee in ("getattr", "hasattr"):
        return Use("key")
    return PASSED_ON


def _is_subscripted(ops: Sequence[_Op], at: int) -> bool:
    """Returns whether the value that `ops[at]` loads leaves the stack as a container of keys."""
    depth = 1  # Of the value, from the top of the stack.
    resume_at = 0
    for index in range(at + 1, len(ops)):
        op = ops[index]
        if op.offset < resume_at:
            continue
        only_pops = op.name.startswith(("POP_", "JUMP_IF")) and depth > 1
        if op.name == "JUMP_FORWARD" and isinstance(op.value, int):
            resume_at = op.value
        elif depth + op.effect > 1 or only_pops:
            depth += op.effect
        elif op.name not in _BY_KEY:
            return False
        elif op.name == "CONTAINS_OP":
            return depth == 1
        elif ops[index - 1].name == "SWAP":  # As in `state[key] += 1`.
            return depth == 3
        else:
            # In `table[state]` it is the key, and in `table[key] = state` the value.
            return depth == 2
    return False
