"""Finds what a function does with one of its parameters, from its bytecode.

The parameter is followed into the functions that it is passed to. None of them is run.
"""

import builtins
import dis
import functools
import inspect
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Literal, NamedTuple, TypeAlias

from culpable._adapt.specs import callee_of

_INTROSPECTION = frozenset(("locals", "vars", "eval", "exec", "_getframe", "currentframe"))
_BY_KEY = ("BINARY_SUBSCR", "STORE_SUBSCR", "DELETE_SUBSCR", "CONTAINS_OP")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_NO_USE = ("MAKE_CELL", "LOAD_CLOSURE", "STORE_FAST", "STORE_DEREF", "DELETE_FAST")
_TESTS = ("POP_JUMP", "TO_BOOL", "IS_OP", "UNARY_NOT")
_VARIABLES = frozenset((*dis.haslocal, *dis.hasfree))
_DEEPEST = 5
_WIDEST = 16
# These go through a dict subclass's own methods, so whatever they read is noted.
_TRACKED_BUILTINS = (dict, getattr, hasattr, list, print, repr, set, sorted, str)


Path: TypeAlias = tuple[object, ...]
"""An expression: a variable's name, then attributes' names, keys in 1-tuples, or `...` for any key.

It is empty if it is anything else.
"""


class Use(NamedTuple):
    """One thing that a function does with a value."""

    how: Literal["attribute", "key", "returned", "argument", "followed", "unknown"]
    attribute: str = ""
    callee: Path = ()
    before: tuple[Path, ...] = ()
    """The arguments that come before it."""


_UNKNOWN = Use("unknown")
_FOLLOWED = Use("followed")
"""The uses that come after it hold only while a name or a table refers to the same function."""


class _Op(NamedTuple):
    """One instruction, in a form that is the same on each Python."""

    name: str
    value: object
    effect: int
    """By how much it makes the stack grow."""
    offset: int


@functools.lru_cache(maxsize=4096)
def _uses_of(code: CodeType, variable: str) -> frozenset[Use]:
    """The uses of a variable in one code object.

    Whatever is not recognised counts as `unknown`, so a new Python only costs precision.
    """
    if not _INTROSPECTION.isdisjoint(code.co_names):
        return frozenset([_UNKNOWN])
    ops = list(_ops(code))
    uses = {
        use
        for at, op in enumerate(ops)
        if op.name == "LOAD" and op.value == variable and (use := _use(ops, at))
    }
    for inner in code.co_consts:
        if inspect.iscode(inner) and variable in inner.co_freevars:
            found = _uses_of(inner, variable)
            uses |= {_UNKNOWN if use.how == "returned" else use for use in found}
    return frozenset(uses)


def _ops(code: CodeType) -> Iterator[_Op]:
    for each in dis.get_instructions(code):
        name, value, at = each.opname, each.argval, each.offset
        if name in ("EXTENDED_ARG", "NOP", "NOT_TAKEN"):
            continue
        if each.opcode not in _VARIABLES or name in _NO_USE:
            effect = dis.stack_effect(each.opcode, each.arg, jump=False)
            value = code.co_consts[each.arg or 0] if name == "KW_NAMES" else value
            yield _Op("BINARY_SUBSCR" if each.argrepr == "[]" else name, value, effect, at)
        elif isinstance(value, tuple):  # Two instructions in one.
            for store, variable in zip(
                (name.startswith("STORE"), name.endswith("STORE_FAST")), value, strict=True
            ):
                yield _Op("STORE_FAST", variable, -1, at) if store else _Op("LOAD", variable, 1, at)
        else:
            # Since 3.13 a closure is built from plain loads of its cells.
            is_cell = "FAST" in name and value in (*code.co_cellvars, *code.co_freevars)
            yield _Op("LOAD_CLOSURE" if is_cell else "LOAD", value, 1, at)


def _use(ops: Sequence[_Op], at: int) -> Use | None:
    """The use of the value that `ops[at]` loads."""
    following = ops[at + 1]
    if following.name in (*_ATTRIBUTE, "STORE_ATTR"):
        return Use("attribute", str(following.value))
    if following.name == "RETURN_VALUE":
        return Use("returned")
    if following.name.startswith(("FORMAT_", "CONVERT_VALUE")):
        return Use("key")
    if following.name.startswith(_TESTS):
        return None
    depth, resume_at = 1, 0
    for index in range(at + 1, len(ops)):
        op = ops[index]
        only_pops = op.name.startswith(("POP_", "JUMP_IF")) and depth > 1
        if op.offset < resume_at:
            continue
        if op.name == "JUMP_FORWARD" and isinstance(op.value, int):
            resume_at = op.value
        elif depth + op.effect > 1 or only_pops or op.name == "KW_NAMES":
            depth += op.effect
        elif op.name in _BY_KEY:
            # In `table[state]` it is the key, and in `table[key] = state` the value.
            wanted = 1 if op.name == "CONTAINS_OP" else 3 if ops[index - 1].name == "SWAP" else 2
            return Use("key") if depth == wanted else _UNKNOWN
        elif op.name in ("PRECALL", "CALL", "CALL_KW") and isinstance(op.value, int):
            has_names = op.name == "CALL_KW" or ops[index - 1].name == "KW_NAMES"
            names = ops[index - 1].value if has_names else ()
            depth -= op.name == "CALL_KW"  # There the names are on the stack.
            by_name = not isinstance(names, tuple) or depth <= len(names)
            return _UNKNOWN if by_name else _argument(ops, at, op.value - depth)
        else:
            break
    return _UNKNOWN


def _argument(ops: Sequence[_Op], at: int, position: int) -> Use:
    """Reads back over the earlier arguments to the callee, which takes two places on the stack."""
    paths: list[Path] = []
    for places in [1] * position + [2]:
        end, depth = at, 0
        while depth < places:
            at -= 1
            if at < 0 or position < 0 or "JUMP" in ops[at].name:
                return _UNKNOWN
            depth += ops[at].effect
        paths.append(_path([op for op in ops[at:end] if op.name != "PUSH_NULL"]))
    return Use("argument", callee=paths.pop(), before=tuple(reversed(paths)))


def _path(ops: Sequence[_Op]) -> Path:
    if not ops or ops[0].name not in ("LOAD", "LOAD_GLOBAL"):
        return ()
    path, rest = [ops[0].value], list(ops[1:])
    while rest:
        if rest[0].name in _ATTRIBUTE:
            path.append(rest.pop(0).value)
            continue
        key: list[_Op] = []
        while rest and (rest[0].name != "BINARY_SUBSCR" or sum(op.effect for op in key) != 1):
            key.append(rest.pop(0))
        if not rest:
            return ()
        del rest[0]
        path.append((key[0].value,) if [op.name for op in key] == ["LOAD_CONST"] else ...)
    return tuple(path)


@functools.lru_cache(maxsize=4096)
def _assigned_in(code: CodeType) -> frozenset[object]:
    return frozenset(op.value for op in _ops(code) if op.name in ("STORE_FAST", "STORE_DEREF"))


def uses_by(function: Any, before: Sequence[Any] = (), depth: int = _DEEPEST) -> Iterator[Use]:
    """The uses of the argument that follows `before`, in which `None` is any value."""
    function, before = _underlying(function, tuple(before))
    if function is isinstance:
        return
    if (
        not inspect.isfunction(function)
        or len(before) >= function.__code__.co_argcount
        or not depth
    ):
        yield (
            Use("key")
            if not before and any(function is each for each in _TRACKED_BUILTINS)
            else _UNKNOWN
        )
        return
    code = function.__code__
    given = dict(zip(code.co_varnames, before, strict=False))
    given = {name: value for name, value in given.items() if name not in _assigned_in(code)}
    for use in _uses_of(code, code.co_varnames[len(before)]):
        if use.how != "argument":
            yield use
            continue
        yield _FOLLOWED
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
    """The values that an expression may have. `None` is any value."""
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
