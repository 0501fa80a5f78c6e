"""An object's name and its plain data, read without running a property or `__getattr__`."""

import dataclasses
import datetime
import decimal
import enum
import functools
import gc
import uuid
from collections import ChainMap, deque
from collections.abc import Collection, Iterable
from types import MappingProxyType, MemberDescriptorType, SimpleNamespace
from typing import Any

from culpable._model.bytecode import attributes_of_self, function_in
from culpable._model.frameworks import is_runnable
from culpable._model.run import trimmed_name
from culpable._model.snapshot.secrets import is_secret, plain_key
from culpable._model.text import one_line, shortened
from culpable._model.values.marks import mark

_ABSENT = object()
_COLLECTIONS = (dict, list, tuple, set, frozenset, deque)
_SCALARS = (str, int, float, type(None), enum.Enum, decimal.Decimal, uuid.UUID, datetime.date)
_IN_MEMORY = frozenset(
    """frozendict httpx httpx2 immutabledict immutables multidict os pyrsistent requests rpds
    starlette urllib3 werkzeug""".split()  # noqa: SIM905
)
"""Libraries whose mappings are known to fetch nothing."""
_MOST_ITEMS = 2000  # A longer one is an index or a cache, too costly to copy at every call.
_SECRET_NAMES = ("key", "auth", "pw", "headers")


@functools.lru_cache(maxsize=512)
def is_data_model(kind: type) -> bool:
    """Whether a class is a pydantic model, and no LangChain runnable, which would hold a client."""
    return hasattr(kind, "__pydantic_fields_set__") and not is_runnable(kind)


@functools.lru_cache(maxsize=512)
def field_count(kind: Any) -> int:
    """Return how many fields a data model declares. It is 0 for a root model or any other class."""
    if is_data_model(kind) and not kind.__pydantic_root_model__:
        return len(kind.__pydantic_fields__)
    return 0


def owner_of(instance: object) -> str:
    """Return the class of a `self` or a `cls`, with its `name` if it has one: `Worker(planner)`."""
    kind = _class_of(instance)
    name = _attribute(instance, _own_attributes(instance), "name")
    if issubclass(type(name), enum.Enum):
        name = name._value_
    shown = trimmed_name(str.__str__(name)) if issubclass(type(name), str) else ""
    if not shown:
        return kind.__name__
    return f"{kind.__name__}({one_line(shortened(shown, 80))})"


def class_around(function: object) -> str | None:
    """Return the name of the class in whose body a function was written."""
    found = function_in(function)
    if not found:
        return None
    outer_name = found.__qualname__.rpartition(".")[0].rpartition(".")[2]
    return outer_name if outer_name.isidentifier() else None


def data_of(instance: object, method: object) -> dict[str, Any]:
    """Return the attributes that a method may use and that hold plain data. They are not copied."""
    own = _own_attributes(instance)
    names, is_all = _names_used(_class_of(instance), function_in(method))
    if not is_all:
        names = (*own, *names)
    found = {}
    for name in names:
        value = _attribute(instance, own, name)
        kind: Any = type(value)
        if _is_data(kind) and _may_be_kept(name):
            is_long = kind in _COLLECTIONS and len(value) > _MOST_ITEMS
            found[name] = mark("cut", f"{len(value)} items") if is_long else value
    return found


def own_dict(instance: object) -> dict[str, Any] | None:
    """Return an object's `__dict__`, if it has one."""
    try:
        own: dict[str, Any] = object.__getattribute__(instance, "__dict__")
    except AttributeError:
        return None
    return own


def loaded(instance: object, names: Iterable[str]) -> dict[str, Any]:
    """Return these fields of an object. One that a descriptor must fetch is a placeholder."""
    own, fields = own_dict(instance) or {}, {}
    for name in names:
        value = _attribute(instance, own, name)
        if name not in own and hasattr(type(value), "__get__"):
            value = own.get(f"_{name}", mark("cut", "not loaded"))
        fields[name] = None if value is _ABSENT else value
    return fields


def secret_in(holder: Any) -> object:
    """Return what an object with `get_secret_value` holds."""
    held = _held_by(holder)
    return _own_attributes(holder).get("_secret_value", held[0] if len(held) == 1 else held)


def entries_of(mapping: Any) -> Iterable[tuple[Any, Any]] | None:
    """Return the items of a mapping if they are in memory. A service may be behind it."""
    kind = type(mapping)
    if issubclass(kind, dict):
        return dict.items(mapping)
    if kind is MappingProxyType:
        return entries_of(gc.get_referents(mapping)[0])
    if issubclass(kind, ChainMap):
        entries: list[tuple[Any, Any]] = []
        for inner in reversed(_own_attributes(mapping)["maps"]):
            inner_entries = entries_of(inner)
            if inner_entries is None:
                return None
            entries += inner_entries
        return entries
    if kind.__module__.partition(".")[0] in _IN_MEMORY:
        return mapping.items()  # type: ignore[no-any-return]
    held = [value for value in _held_by(mapping) if not issubclass(type(value), _SCALARS)]
    if len(held) == 1 and issubclass(type(held[0]), dict):
        return dict.items(held[0])
    return None


def _held_by(instance: object) -> list[Any]:
    """Return the values in an object's `__dict__` and in its slots."""
    own = own_dict(instance) or {}
    names = list(own)
    for base in type(instance).__mro__:
        names += [name for name, item in vars(base).items() if type(item) is MemberDescriptorType]
    values = [_attribute(instance, own, name) for name in names]
    return [value for value in values if value is not _ABSENT]


def _class_of(instance: Any) -> type:
    return instance if issubclass(type(instance), type) else type(instance)


def _own_attributes(instance: object) -> dict[str, Any]:
    """Return an object's `__dict__`, with a pydantic model's private and extra attributes."""
    if issubclass(type(instance), type):
        return {}
    own = own_dict(instance) or {}
    if hasattr(type(instance), "__pydantic_private__"):
        for slot in ("__pydantic_private__", "__pydantic_extra__"):
            more = _attribute(instance, {}, slot)
            if type(more) is dict:
                own = own | more
    return own


def _attribute(instance: object, own: dict[str, Any], name: str) -> Any:
    """Return an attribute from `own`, a slot or the class, or else `_ABSENT`."""
    if name in own:
        return own[name]
    for base in _class_of(instance).__mro__:
        member = vars(base).get(name, _ABSENT)
        if type(member) is MemberDescriptorType:
            try:
                return member.__get__(instance)
            except (AttributeError, TypeError):  # An empty slot, or one asked of its class.
                return _ABSENT
        if member is not _ABSENT:
            return member
    return _ABSENT


@functools.lru_cache(maxsize=1024)
def _names_used(kind: type, method: Any) -> tuple[Collection[str], bool]:
    """Return the attributes that a method and its callees use, and whether those are all."""
    members = {name: each for base in reversed(kind.__mro__) for name, each in vars(base).items()}
    names: set[str] = set()
    waiting: list[Any] = [method]
    while waiting:
        function = waiting.pop()
        used = attributes_of_self(function) if function else None
        if used is None:
            return sorted(name for name in members if not name.startswith("_abc_")), False
        for member in map(members.get, used - names):
            if type(member) is not staticmethod and (called := function_in(member)):
                waiting.append(called)
        names |= used
    return sorted(names), True


@functools.lru_cache(maxsize=1024)
def _is_data(kind: Any) -> bool:
    if issubclass(kind, (*_SCALARS, *_COLLECTIONS, SimpleNamespace)):
        return True
    return is_data_model(kind) or (dataclasses.is_dataclass(kind) and not is_runnable(kind))


@functools.lru_cache(maxsize=4096)
def _may_be_kept(name: str) -> bool:
    """Whether a name does not even hint at a secret. Nobody chose to hand us these values."""
    last_word = name.lower().rpartition("_")[2]
    hints = last_word in (*_SECRET_NAMES, "token") or plain_key(name) in _SECRET_NAMES
    return not (name.startswith("__") or name == "model_config" or hints or is_secret(name))
