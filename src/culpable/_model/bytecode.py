"""What a function's code mentions and does with its arguments, read without running it.

A use of a variable that is not recognised counts as passing it on. A new Python can therefore cost
precision, but never hides a use.
"""

import dis
import functools
import inspect
import itertools
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any, Literal, NamedTuple

from culpable._model.frameworks import is_library_module

_ON_VARIABLES = frozenset((*dis.haslocal, *dis.hasfree))
_NOT_LOADS = ("MAKE_CELL", "LOAD_CLOSURE", "STORE_FAST", "STORE_DEREF", "DELETE_FAST")
_IDLE = ("EXTENDED_ARG", "NOP", "NOT_TAKEN", "RESUME")
_BY_KEY = ("BINARY_SUBSCR", "STORE_SUBSCR", "DELETE_SUBSCR", "CONTAINS_OP")
_BY_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")
_LOOKING_UP = ("LOAD_CONST", "LOAD_ATTR", "LOAD_METHOD", "BINARY_SUBSCR", "PRECALL", "CALL")
_TRUTH_TESTS = ("POP_JUMP", "TO_BOOL", "IS_OP", "UNARY_NOT")
_VARIABLES = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE", "STORE_FAST_LOAD_FAST")
_KEYS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_ATTR", "LOAD_METHOD")
_OTHER_OBJECTS = ("LOAD_GLOBAL", "LOAD_NAME", "BUILD_")
_INTROSPECTION = frozenset(("locals", "vars", "eval", "exec", "_getframe", "currentframe"))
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
        referred = [*closed_over(function), *(function.__defaults__ or ())]
        for namespace in (function.__globals__, *class_namespaces):
            referred += [namespace[name] for name in sorted(names) if name in namespace]
        found.update(names, (each for each in referred if type(each) is str))
        waiting += filter(callable, referred)
    return frozenset(found)


def closed_over(function: FunctionType) -> Iterator[object]:
    """The values of the variables that a function takes from the functions around it."""
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # It has not been assigned yet.
            continue


class _Op(NamedTuple):
    """One instruction, in a form that is the same on each Python."""

    name: str
    """As `dis` gives it, but `LOAD` for any load of a local or an enclosing variable."""
    value: object
    effect: int
    """By how much it makes the stack grow."""
    offset: int


def _ops(code: CodeType) -> Iterator[_Op]:
    for instruction in dis.get_instructions(code):
        name, value, offset = instruction.opname, instruction.argval, instruction.offset
        if name in _IDLE:
            continue
        if instruction.opcode not in _ON_VARIABLES or name in _NOT_LOADS:
            if instruction.argrepr == "[]":  # Since 3.14 a subscript is a binary operator.
                name = "BINARY_SUBSCR"
            effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
            yield _Op(name, value, effect, offset)
        elif isinstance(value, tuple):  # Since 3.13 two instructions may be one.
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


def attributes_of_self(function: FunctionType) -> set[str] | None:
    """The attributes that a method uses. `None` if it hands on `self`, and so may use any."""
    if not function.__code__.co_argcount:
        return None
    variable, attributes = function.__code__.co_varnames[0], set()
    for code in _codes_in(function.__code__):
        if "super" in code.co_names:
            return None
        for op, following in itertools.pairwise(op for op in _ops(code) if op.name != "COPY"):
            if op.name == "LOAD" and op.value == variable:
                if following.name not in (*_BY_ATTRIBUTE, "DELETE_ATTR"):
                    return None
                attributes.add(str(following.value))
    return None if "__dict__" in attributes else attributes


def key_returned_by(code: CodeType) -> str | None:
    """The key or attribute of its first argument that a function returns, if it does no more."""
    ops = list(_ops(code))
    if len(ops) < 3:
        return None
    first, *middle, last = ops
    if first.value not in code.co_varnames[:1] or last.name != "RETURN_VALUE":
        return None
    if any(op.name not in _LOOKING_UP for op in middle):
        return None
    for key, op in itertools.pairwise(middle):
        if op.name == "BINARY_SUBSCR" and not isinstance(key.value, str):
            return None  # It returns only an item of the value.
    keys = [op.value for op in middle if isinstance(op.value, str) and op.value != "get"]
    return keys[0] if len(keys) == 1 else None


class Use(NamedTuple):
    """One thing that a function does with a variable."""

    how: Literal["attribute", "key", "returned", "passed on"]
    attribute: str = ""


@functools.lru_cache(maxsize=4096)
def uses_of(code: CodeType, variable: str) -> frozenset[Use]:
    """The uses of a variable in some code and its closures, but not in what that code calls."""
    if not _INTROSPECTION.isdisjoint(code.co_names):
        return frozenset([Use("passed on")])
    ops = list(_ops(code))
    loads = [at for at, op in enumerate(ops) if op.name == "LOAD" and op.value == variable]
    uses = {_use_after(ops, at) for at in loads}
    for inner in code.co_consts:
        if inspect.iscode(inner) and variable in inner.co_freevars:
            for use in uses_of(inner, variable):
                uses.add(Use("passed on") if use.how == "returned" else use)
    return frozenset(filter(None, uses))


def _use_after(ops: Sequence[_Op], at: int) -> Use | None:
    """The use of the value that `ops[at]` loads, or `None` if it is only tested."""
    following = ops[at + 1]
    if following.name in _BY_ATTRIBUTE:
        return Use("attribute", str(following.value))
    if following.name == "RETURN_VALUE":
        return Use("returned")
    if following.name.startswith(("FORMAT_", "CONVERT_VALUE")):
        return Use("key")  # An f-string asks the value itself for its text.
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
    return Use("passed on")


def _is_subscripted(ops: Sequence[_Op], at: int) -> bool:
    """Whether the value that `ops[at]` loads leaves the stack as a container of keys."""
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


class Expression(NamedTuple):
    """What one expression reads."""

    lookups: list[tuple[str, list[str | int]]]
    """Each variable, with the keys and attributes that are taken from it."""
    has_comprehension: bool
    """Whether a part of it runs as a function of its own, as a lambda does too."""


def expression_at(code: CodeType, offset: int) -> Expression:
    """Return the expression that raised at an instruction's offset. A `raise` reads nothing."""
    instructions = _instructions_of_expression(code, offset)
    has_comprehension = any(isinstance(each.argval, CodeType) for each in instructions)
    return Expression(_lookups_in(instructions), has_comprehension)


def _lookups_in(expression: list[dis.Instruction]) -> list[tuple[str, list[str | int]]]:
    lookups = []
    keys: list[str | int] = []
    for instruction in expression:
        operation, argument = instruction.opname, instruction.argval
        if operation.startswith(_VARIABLES):
            names = argument if isinstance(argument, tuple) else [argument]
            for name in names:
                keys = []
                lookups.append((name, keys))
        elif operation in _KEYS and type(argument) in (str, int):
            if operation == "LOAD_CONST" or argument != "get":  # The key of `get` comes next.
                keys.append(argument)
        elif operation.startswith(_OTHER_OBJECTS):
            keys = []
    return lookups


def _instructions_of_expression(code: CodeType, offset: int) -> list[dis.Instruction]:
    instructions = [each for each in dis.get_instructions(code) if each.offset <= offset]
    failed = instructions[-1]
    if failed.opname in ("RAISE_VARARGS", "RERAISE"):
        return []
    if failed.opname in ("GET_ITER", "UNPACK_SEQUENCE"):  # These span their whole statement.
        failed = instructions[-2]
    whole = _span(failed)
    expression = []
    for instruction in instructions:
        part = _span(instruction)
        if whole and part and whole[0] <= part[0] and part[1] <= whole[1]:
            expression.append(instruction)
    return expression


def _span(instruction: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]] | None:
    """Return the line and column at which an instruction's source starts, and at which it ends."""
    at = instruction.positions
    if at is None or None in at:
        return None
    return (at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset)  # type: ignore[return-value]
