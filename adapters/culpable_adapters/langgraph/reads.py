"""Which keys of the state a step read.

A `dict` subclass notes the keys that Python code asks for, but compiled code, such as pydantic's
or orjson's, goes straight past it. So a step gets one only if its code shows that the state stays
in Python's hands. Any other step gets the state itself, and counts as having read all of it. An
object cannot be made to tell without changing its class, so there the code is all we go by.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from operator import is_
from typing import Any

from culpable._adapt import callee_of
from culpable_adapters.langgraph.bytecode import Use, uses_of

_HELPERS_DEEP = 4
_WHOLE = "__iter__ __reversed__ __repr__ __eq__ __or__ __ror__ copy items keys values popitem"


class Noting(dict[Any, Any]):
    __slots__ = ("asked", "whole")
    asked: set[Any]
    whole: bool

    def __getitem__(self, key: Any) -> Any:
        self.asked.add(key)
        return dict.__getitem__(self, key)

    def __contains__(self, key: Any) -> bool:
        self.asked.add(key)
        return dict.__contains__(self, key)

    def get(self, key: Any, default: Any = None, /) -> Any:
        self.asked.add(key)
        return dict.get(self, key, default)

    def pop(self, key: Any, /, *default: Any) -> Any:
        self.asked.add(key)
        return dict.pop(self, key, *default)

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        self.asked.add(key)
        return dict.setdefault(self, key, default)

    def __reduce_ex__(self, _protocol: Any) -> Any:
        return dict, (list(self.items()),)

    def write_back(self, state: dict[Any, Any]) -> None:
        """Do to the real state what the step did to this one."""
        same = len(self) == len(state) and all(map(is_, dict.values(self), state.values()))
        if not (same and dict.keys(self) == state.keys()):
            state.clear()
            state.update(dict.items(self))


def _reading_all(method: Callable[..., Any]) -> Callable[..., Any]:
    def read(self: Noting, *args: Any) -> Any:
        self.whole = True
        return method(self, *args)

    return read


for _name in _WHOLE.split():
    setattr(Noting, _name, _reading_all(getattr(dict, _name)))


class Reader:
    """What the code of one node or router does with the state."""

    def __init__(self, functions: list[Any]) -> None:
        uses = {use for each in functions for use in _uses(each, 0, _HELPERS_DEEP)}
        ways = {use.how for use in uses}
        self._is_known = bool(functions) and "unknown" not in ways
        self._by_key = "key" in ways
        self._attributes = frozenset(use.name for use in uses if use.how == "attribute")
        self._fields: dict[type, frozenset[str] | None] = {}

    def lend(self, state: Any) -> Any:
        """What to give the step in place of `state`."""
        if not self._is_known or type(state) is not dict:
            return state
        noting = Noting(state)
        noting.asked, noting.whole = set(), False
        return noting

    def keys_read(self, lent: Any) -> set[Any] | frozenset[str] | None:
        """`None` is all of them."""
        kind = type(lent)
        if kind is Noting:
            return None if lent.whole else lent.asked
        if not self._is_known or self._by_key:
            return None
        if kind not in self._fields:
            plain = self._attributes <= _independent_fields(kind)
            self._fields[kind] = self._attributes if plain else None
        return self._fields[kind]


def _independent_fields(kind: Any) -> set[str]:
    """The fields of a state class, unless one of them may be worked out from another."""
    if hasattr(kind, "__post_init__") or getattr(kind, "__pydantic_post_init__", None):
        return set()
    if marked := getattr(kind, "__pydantic_decorators__", None):
        codes = [inspect.unwrap(each.func).__code__ for each in marked.field_validators.values()]
        if marked.model_validators or marked.root_validators or marked.validators:
            return set()
        if any("data" in code.co_names for code in codes):
            return set()
    return set(getattr(kind, "model_fields", None) or getattr(kind, "__dataclass_fields__", ()))


def _uses(function: Any, position: int, depth: int) -> Iterator[Use]:
    """What `function`, and the functions that it passes it to, do with an argument."""
    function, position = _underlying(function, position)
    if not inspect.isfunction(function) or position >= function.__code__.co_argcount or not depth:
        yield Use("unknown")
        return
    for use in uses_of(function.__code__, function.__code__.co_varnames[position]):
        if use.how != "argument":
            yield use
        elif use.name != "isinstance":
            helper = variable_of(function, use.name)
            for inner in _uses(helper, use.position, depth - 1):
                yield Use("unknown") if inner.how == "returned" else inner


def _underlying(function: Any, position: int) -> tuple[Any, int]:
    if callee_of(function):
        return _underlying(function.__wrapped__, position)
    if isinstance(function, functools.partial):
        return _underlying(function.func, position + len(function.args))
    if inspect.ismethod(function):
        return _underlying(function.__func__, position + 1)
    call = getattr(type(function), "__call__", None)  # noqa: B004
    if not isinstance(function, type) and inspect.isfunction(call):
        return call, position + 1
    return function, position


def variable_of(function: Any, name: str) -> Any:
    """What a name in a function's code refers to, outside the function."""
    code = function.__code__
    if name in code.co_freevars:
        try:
            return function.__closure__[code.co_freevars.index(name)].cell_contents
        except ValueError:  # Not assigned yet.
            return None
    return (
        None if name in (*code.co_varnames, *code.co_cellvars) else function.__globals__.get(name)
    )
