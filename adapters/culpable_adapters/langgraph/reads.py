"""Tracks which keys of the state a step reads.

A `dict` subclass notes the keys that Python code asks for, but compiled code, such as pydantic's
or orjson's, goes straight past it. So a step gets one only if its code passes the state to no other
code. Any other step gets the state itself, and counts as having read all of it. A dataclass or a
model cannot note its reads, so for those we go by the attributes that the code names.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from operator import is_
from types import FunctionType
from typing import Any

from culpable._adapt import Use, uses_of
from culpable._adapt.specs import callee_of
from culpable_adapters.langgraph.internals import prebuilt

_MOST_LAYERS = 16
_WHOLE = "__iter__ __reversed__ __repr__ __eq__ __or__ __ror__ copy items keys values popitem"


class ReadTrackingDict(dict[Any, Any]):
    """A copy of the state that records which keys are read."""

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
        """Apply to the real state the changes that the step made to this copy."""
        has_same_keys = dict.keys(self) == state.keys()
        if not (has_same_keys and all(map(is_, dict.values(self), state.values()))):
            state.clear()
            state.update(dict.items(self))


def _reading_all(method: Callable[..., Any]) -> Callable[..., Any]:
    def read(self: ReadTrackingDict, *args: Any) -> Any:
        self.whole = True
        return method(self, *args)

    return read


for _name in _WHOLE.split():
    setattr(ReadTrackingDict, _name, _reading_all(getattr(dict, _name)))


class ReadTracker:
    """Finds the keys that each step of one node or router reads."""

    def __init__(self, runnable: Any, functions: list[Any]) -> None:
        self._runnable = runnable
        uses = _uses_in(functions)
        self._keeps_the_state = bool(functions) and Use("passed on") not in uses
        self._uses_keys = Use("key") in uses
        self._attributes = frozenset(use.attribute for use in uses if use.how == "attribute")
        self._is_decorated = any(map(_is_decorated, functions))
        self._fields_by_class: dict[type, frozenset[str] | None] = {}
        self._tool_node = self._read_tool_node()

    def lend(self, state: Any) -> Any:
        """Return a `ReadTrackingDict` of the state where that is safe, or else `state`."""
        if not self._keeps_the_state or type(state) is not dict:
            return state
        tracking = ReadTrackingDict(state)
        tracking.asked = set()
        tracking.whole = False
        return tracking

    def keys_read(self, lent: Any) -> set[Any] | frozenset[str] | None:
        """The keys that a step read from what `lend` gave it. `None` is all of them."""
        if type(lent) is not ReadTrackingDict:
            fields = self._fields_read(type(lent))
            return self._keys_read_by_tools() if fields is None else fields
        if lent.whole:
            return None
        if self._is_decorated and not lent.asked and (self._uses_keys or self._attributes):
            return None  # The decorator gave the function a copy that compiled code made.
        return lent.asked

    def _fields_read(self, kind: type) -> frozenset[str] | None:
        """The fields read from a dataclass or a model, or `None` if we cannot tell."""
        if kind not in self._fields_by_class:
            is_known = (
                self._keeps_the_state
                and not self._uses_keys
                and not issubclass(kind, Mapping)
                and self._attributes <= _independent_fields(kind)
            )
            self._fields_by_class[kind] = self._attributes if is_known else None
        return self._fields_by_class[kind]

    def _keys_read_by_tools(self) -> frozenset[str] | None:
        """The keys that a `ToolNode` reads, with the tools that it has by now."""
        known, keys = self._tool_node
        if keys is not None:
            tools = prebuilt.tools_of(self._runnable)
            if len(tools) != len(known) or not all(map(is_, tools, known)):
                self._tool_node = known, keys = self._read_tool_node()
        return keys

    def _read_tool_node(self) -> tuple[tuple[Any, ...], frozenset[str] | None]:
        tools = prebuilt.tools_of(self._runnable)
        try:
            return tools, prebuilt.keys_read_by_tool_node(self._runnable)
        except Exception:  # Inspecting a user's tool may run its code.
            return tools, None


def _uses_in(functions: list[Any]) -> set[Use]:
    """What a step's functions do with their first arguments."""
    uses: set[Use] = set()
    try:
        for function, position in map(_unwrapped, functions):
            if not inspect.isfunction(function) or position >= function.__code__.co_argcount:
                return {Use("passed on")}
            uses |= uses_of(function.__code__, function.__code__.co_varnames[position])
    except Exception:  # Inspecting a user's callable may run its code.
        return {Use("passed on")}
    return uses


def _is_decorated(function: Any) -> bool:
    """Whether this is a `wrapper(*args, **kwargs)` that says what it wraps."""
    if type(function) is not FunctionType or "__wrapped__" not in vars(function):
        return False
    code = function.__code__
    return not code.co_argcount and bool(code.co_flags & inspect.CO_VARARGS)


def _unwrapped(function: Any) -> tuple[Any, int]:
    """The plain function behind a callable, and the position of its first free argument."""
    position = 0
    for _ in range(_MOST_LAYERS):
        kind = type(function)
        call = inspect.getattr_static(kind, "__call__", None)
        is_agent = hasattr(kind, "__culpable_callee__") and callee_of(function)
        if is_agent or _is_decorated(function):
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


def _independent_fields(kind: Any) -> set[str]:
    """The fields of a state class, or none if one may be worked out from another."""
    if hasattr(kind, "__post_init__") or getattr(kind, "__pydantic_post_init__", None):
        return set()
    decorators = getattr(kind, "__pydantic_decorators__", None)
    if decorators:
        if decorators.model_validators or decorators.root_validators or decorators.validators:
            return set()
        for validator in decorators.field_validators.values():
            if "data" in inspect.unwrap(validator.func).__code__.co_names:  # As in `info.data`.
                return set()
    return set(getattr(kind, "model_fields", None) or getattr(kind, "__dataclass_fields__", ()))
