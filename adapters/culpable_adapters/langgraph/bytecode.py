"""What a function's code does with one of its parameters."""

import dis
import functools
import inspect
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Literal, NamedTuple

_INTROSPECTION = frozenset(("locals", "vars", "eval", "exec", "_getframe", "currentframe"))
_BY_KEY = ("BINARY_SUBSCR", "STORE_SUBSCR", "DELETE_SUBSCR", "CONTAINS_OP")
_NO_USE = ("MAKE_CELL", "LOAD_CLOSURE", "STORE_FAST", "STORE_DEREF", "DELETE_FAST")
_TESTS = ("POP_JUMP", "TO_BOOL", "IS_OP", "UNARY_NOT")
_VARIABLES = frozenset((*dis.haslocal, *dis.hasfree))


class Use(NamedTuple):
    how: Literal["attribute", "key", "returned", "argument", "unknown"]
    name: str = ""
    """The attribute, or the variable that holds the function it is passed to."""
    position: int = 0


class _Op(NamedTuple):
    name: str
    value: object
    effect: int
    """By how much it makes the stack grow."""
    offset: int


@functools.lru_cache(maxsize=4096)
def uses_of(code: CodeType, variable: str) -> frozenset[Use]:
    """Whatever is not recognised counts as `unknown`, so a new Python only costs precision."""
    if not _INTROSPECTION.isdisjoint(code.co_names):
        return frozenset([Use("unknown")])
    ops = list(_ops(code))
    uses = {
        use
        for at, op in enumerate(ops)
        if op.name == "LOAD" and op.value == variable and (use := _use(ops, at))
    }
    for inner in code.co_consts:
        if inspect.iscode(inner) and variable in inner.co_freevars:
            found = uses_of(inner, variable)
            uses |= {Use("unknown") if use.how == "returned" else use for use in found}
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
    """What becomes of the value that `ops[at]` loads."""
    following = ops[at + 1]
    if following.name in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
        return Use("attribute", str(following.value))
    if following.name == "RETURN_VALUE":
        return Use("returned")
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
            # In `table[state]` it is the key, and in `state in table` the item.
            on_top = op.name == "CONTAINS_OP"
            return Use("key") if (depth == 1) == on_top else Use("unknown")
        elif op.name in ("PRECALL", "CALL") and isinstance(op.value, int):
            names = ops[index - 1].value if ops[index - 1].name == "KW_NAMES" else ()
            by_name = isinstance(names, tuple) and depth <= len(names)
            return Use("unknown") if by_name else _argument(ops, at, op.value - depth)
        else:
            break
    return Use("unknown")


def _argument(ops: Sequence[_Op], at: int, position: int) -> Use:
    if position < 0 or any(op.name not in ("LOAD", "LOAD_CONST") for op in ops[at - position : at]):
        return Use("unknown")
    last, before = ops[at - position - 1], ops[at - position - 2]
    if last.name == "LOAD_GLOBAL" and last.effect == 2:
        return Use("argument", str(last.value), position)
    for null, function in ((last, before), (before, last)):
        if null.name == "PUSH_NULL" and function.name in ("LOAD", "LOAD_GLOBAL"):
            return Use("argument", str(function.value), position)
    return Use("unknown")
