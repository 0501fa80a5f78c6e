"""Tracks which keys of the state a step reads.

A `dict` subclass notes the keys that Python code asks for, but compiled code, such as pydantic's
or orjson's, goes straight past it. So a step gets one only if its code shows that the state stays
in Python's hands. Any other step gets the state itself, and counts as having read all of it. An
object cannot be made to tell without changing its class, so there the code is all we go by.
"""

import inspect
from collections.abc import Callable, Mapping
from operator import is_
from typing import Any

from culpable_adapters.langgraph.internals import prebuilt
from culpable_adapters.langgraph.reads.bytecode import Use, uses_by, wrapped_by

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
        """Applies to the real state the changes that the step made to this copy."""
        same = len(self) == len(state) and all(map(is_, dict.values(self), state.values()))
        if not (same and dict.keys(self) == state.keys()):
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
        self._runnable, self._functions = runnable, functions
        self._reading = _Reading(runnable, functions)

    def _current(self) -> "_Reading":
        """The code's reading, with the functions that it calls as they are now."""
        self._reading = reading = self._reading.renewed(self._runnable, self._functions)
        return reading

    def lend(self, state: Any) -> Any:
        """The state to give a step: a `ReadTrackingDict` where that is safe, or else `state`."""
        reading = self._current() if self._reading.may_change else self._reading
        if not reading.is_known or type(state) is not dict:
            return state
        tracking = ReadTrackingDict(state)
        tracking.asked, tracking.whole = set(), False
        return tracking

    def keys_read(self, lent: Any) -> set[Any] | frozenset[str] | None:
        """The keys that a step read from the state that it was lent. `None` is all of them."""
        # The step itself may have registered the function that it gave the state to.
        reading = self._current() if self._reading.may_change else self._reading
        if type(lent) is not ReadTrackingDict:
            return reading.fields_of(type(lent))
        # A decorator may have given the function a copy that compiled code made.
        is_bypassed = reading.is_wrapped and not lent.asked and (reading.by_key or reading.fields)
        return None if lent.whole or is_bypassed or not reading.is_known else lent.asked


class _Reading:
    """What a step's code does with the state, in any of the forms that it has had so far."""

    def __init__(
        self, runnable: Any, functions: list[Any], earlier: frozenset[Use] = frozenset()
    ) -> None:
        self._uses = earlier | _uses_in(functions)
        self._tools = prebuilt.tools_of(runnable)
        try:
            self._fixed = prebuilt.keys_read_by_tool_node(runnable)
        except Exception:  # Somebody's tool does not like to be looked at.
            self._fixed = None
        ways = {use.how for use in self._uses}
        self.is_known = bool(functions) and "unknown" not in ways
        self.by_key = "key" in ways
        self.fields = frozenset(use.attribute for use in self._uses if use.how == "attribute")
        self.is_wrapped = any(map(wrapped_by, functions))
        is_indirect = "followed" in ways or self.is_wrapped
        self.may_change = (self.is_known and is_indirect) or self._fixed is not None
        self._by_kind: dict[type, frozenset[str] | None] = {}

    def renewed(self, runnable: Any, functions: list[Any]) -> "_Reading":
        """This reading, unless the code now reaches a function or a tool that it did not."""
        tools = prebuilt.tools_of(runnable)
        has_same_tools = len(tools) == len(self._tools) and all(map(is_, tools, self._tools))
        if has_same_tools and _uses_in(functions) <= self._uses:
            return self
        return _Reading(runnable, functions, self._uses)

    def fields_of(self, kind: type) -> frozenset[str] | None:
        """The keys that it reads from a state of this class. `None` is all of them."""
        if kind not in self._by_kind:
            is_plain = self.is_known and not self.by_key and not issubclass(kind, Mapping)
            is_plain = is_plain and self.fields <= _independent_fields(kind)
            self._by_kind[kind] = self.fields if is_plain else self._fixed
        return self._by_kind[kind]


def _uses_in(functions: list[Any]) -> frozenset[Use]:
    uses = set()
    try:
        for use in (use for each in functions for use in uses_by(each)):
            uses.add(use)
            if use.how == "unknown":
                break
    except Exception:  # Somebody's object does not like to be looked at.
        uses.add(Use("unknown"))
    return frozenset(uses)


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
