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
    """The class of a method's `self` or `cls`, with its `name` if it has one: `Worker(planner)`."""
    kind = _class_of(instance)
    name = _attribute(instance, _own(instance), "name")
    if issubclass(type(name), enum.Enum):
        name = name._value_
    shown = trimmed_name(str.__str__(name)) if issubclass(type(name), str) else ""
    if not shown:
        return kind.__name__
    return f"{kind.__name__}({one_line(shortened(shown, 80))})"


def class_around(function: object) -> str | None:
    """The class in whose body a function was written."""
    found = function_in(function)
    *around, _ = found.__qualname__.split(".") if found else [""]
    return around[-1] if around and around[-1].isidentifier() else None


def data_of(instance: object, method: object) -> dict[str, Any]:
    """The attributes that a method may use and that hold plain data. They are not copied."""
    kind, own = _class_of(instance), _own(instance)
    names, is_all = _names_used(kind, function_in(method))
    candidates = names if is_all else (*own, *names)
    found = {}
    for name in candidates:
        value = _attribute(instance, own, name)
        kind_of_value: Any = type(value)
        if _is_data(kind_of_value) and _may_be_kept(name):
            is_long = kind_of_value in _COLLECTIONS and len(value) > _MOST_ITEMS
            found[name] = mark("cut", f"{len(value)} items") if is_long else value
    return found


def own_dict(instance: object) -> dict[str, Any] | None:
    try:
        own: dict[str, Any] = object.__getattribute__(instance, "__dict__")
    except AttributeError:
        return None
    return own


def loaded(instance: object, names: Iterable[str]) -> dict[str, Any]:
    """These fields of an object. One that a descriptor would have to fetch is a placeholder."""
    own, fields = own_dict(instance) or {}, {}
    for name in names:
        value = _attribute(instance, own, name)
        if name not in own and hasattr(type(value), "__get__"):
            value = own.get(f"_{name}", mark("cut", "not loaded"))
        fields[name] = None if value is _ABSENT else value
    return fields


def secret_in(holder: Any) -> object:
    """What an object with `get_secret_value` holds."""
    held = _held_by(holder)
    return _own(holder).get("_secret_value", held[0] if len(held) == 1 else held)


def entries_of(mapping: Any) -> Iterable[tuple[Any, Any]] | None:
    """The items of a mapping that is no dict, if they are in memory. A service may be behind it."""
    kind = type(mapping)
    if kind is MappingProxyType or issubclass(kind, ChainMap):
        inner = gc.get_referents(mapping) if kind is MappingProxyType else _own(mapping)["maps"]
        parts = [dict.items(e) if issubclass(type(e), dict) else entries_of(e) for e in inner]
        return None if None in parts else [item for part in parts[::-1] for item in part or ()]
    if kind.__module__.partition(".")[0] in _IN_MEMORY:
        return mapping.items()  # type: ignore[no-any-return]
    held = [each for each in _held_by(mapping) if not issubclass(type(each), _SCALARS)]
    return dict.items(held[0]) if len(held) == 1 and issubclass(type(held[0]), dict) else None


def _held_by(instance: object) -> list[Any]:
    members = (each for base in type(instance).__mro__ for each in vars(base).items())
    slots = [name for name, member in members if type(member) is MemberDescriptorType]
    own = own_dict(instance) or {}
    found = (_attribute(instance, own, name) for name in (*own, *slots))
    return [each for each in found if each is not _ABSENT]


def _class_of(instance: Any) -> type:
    return instance if issubclass(type(instance), type) else type(instance)


def _own(instance: object) -> dict[str, Any]:
    if issubclass(type(instance), type):
        return {}
    own = own_dict(instance) or {}
    if hasattr(type(instance), "__pydantic_private__"):
        for slot in ("__pydantic_private__", "__pydantic_extra__"):
            if type(more := _attribute(instance, {}, slot)) is dict:
                own = own | more
    return own


def _attribute(instance: object, own: dict[str, Any], name: str) -> Any:
    if name in own:
        return own[name]
    for base in _class_of(instance).__mro__:
        if (found := vars(base).get(name, _ABSENT)) is not _ABSENT:
            try:
                return found.__get__(instance) if type(found) is MemberDescriptorType else found
            except (AttributeError, TypeError):  # An empty slot, or one asked of its class.
                break
    return _ABSENT


@functools.lru_cache(maxsize=1024)
def _names_used(kind: type, method: Any) -> tuple[Collection[str], bool]:
    """The attributes that a method and those it calls use, and whether there can be no others."""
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
    """Nobody chose to hand these to us, so a name that only hints at a secret is left out too."""
    last_word = name.lower().rpartition("_")[2]
    hints = last_word in (*_SECRET_NAMES, "token") or plain_key(name) in _SECRET_NAMES
    return not (name.startswith("__") or name == "model_config" or hints or is_secret(name))
