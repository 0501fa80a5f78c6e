"""Reading one value, part by part, into JSON data."""

import contextlib
import dataclasses
import json
import math
import sys
from collections import deque
from collections.abc import AsyncIterator, Iterator
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from culpable._model.record import Json
from culpable._model.snapshot import stand_ins
from culpable._model.snapshot.attributes import is_data_model, loaded, own_dict, secret_in
from culpable._model.snapshot.quick import LONG_LIST, ListCopy
from culpable._model.snapshot.secrets import VALUE_KEYS, hides, hides_second, name_in
from culpable._model.snapshot.stand_ins import NOTHING
from culpable._model.snapshot.texts import (
    SHORT,
    cut,
    cut_and_redacted,
    harmless_keys,
    is_harmless_key,
    is_plain,
)
from culpable._model.snapshot.unchanged import CachedList, Mutables, SnapshotCache
from culpable._model.values.marks import REDACTED, mark
from culpable._model.values.paths import scalars_in


class Limits(NamedTuple):
    """The sizes beyond which a snapshot is cut."""

    depth: int
    items: int
    """In one list or mapping. A whole value may have five times as many."""
    characters: int
    """In one string. A whole value may have sixteen times as many."""


LIMITS = Limits(depth=64, items=100_000, characters=1_000_000)
CONTRACT_LIMITS = Limits(depth=150, items=500_000, characters=sys.maxsize)

_HUGE = 10**1000
_LEAST = -_HUGE
_SHARED_FROM = 4  # Shorter lists are quicker to read again than to remember.
_WARY_AFTER = 5000
_QUICK_DEPTH = 8
_MUTABLE = (dict, list, set, deque, SimpleNamespace)

_Path: TypeAlias = tuple[int, ...]
"""The `id` of each container around a value."""


class Walk:
    """One pass over a live value, which copies it to JSON data without its secrets.

    Args:
        cache: What it shares with the other snapshots of its run.
        limits: The sizes beyond which it cuts.
        redacting: `False` keeps the secrets.
    """

    __slots__ = (
        "_cache",
        "_characters",
        "_done",
        "_items",
        "_limits",
        "_may_be_quick",
        "_redacting",
        "_unshareable",
        "_wary_below",
        "has_converted",
        "seen",
    )

    def __init__(
        self, cache: SnapshotCache, limits: Limits = LIMITS, redacting: bool = True
    ) -> None:
        self.seen = Mutables()
        self.has_converted = False
        """Whether it has met a type that JSON lacks, so that the snapshot and the value differ."""
        self._cache = cache
        self._limits = limits
        self._redacting = redacting
        # The room that is left.
        self._items = limits.items * 5
        self._characters = limits.characters * 16
        self._wary_below = self._items - _WARY_AFTER
        self._done: dict[int, tuple[Any, Json, tuple[int, int]]] = {}
        self._may_be_quick = True
        self._unshareable = 0
        """Counts the values whose change no proof would show."""

    def value(self, value: Any, path: _Path = ()) -> Json:
        """Return the snapshot of any value."""
        kind: type = type(value)
        try:
            if kind is str:
                return self.text(value)
            if value is None or kind is bool:
                return value
            if kind is int:
                return value if _LEAST < value < _HUGE else mark("number", "too large")
            if kind is float:
                return value if math.isfinite(value) else mark("number", repr(value))
            if id(value) in path:
                self._unshareable += 1
                return mark("cycle")
            if len(path) >= self._limits.depth:
                return self._cut("too deep")
            if self._items < 0:
                return self._cut("too large")
            if self._items < self._wary_below:
                return self._once(value, (*path, id(value)))
            return self._by_type(value, (*path, id(value)))
        except Exception:  # A value that raises when read, or that another thread is resizing.
            self._unshareable += 1
            return mark("object", kind.__name__)

    def _by_type(self, value: Any, path: _Path) -> Json:
        kind: type = type(value)
        if kind is dict:
            self.seen.containers.append(value)
            return self._mapping(value, path)
        if kind is list:
            self.seen.containers.append(value)
            return self._list(value, path)
        self.has_converted = True
        if is_data_model(kind):
            return self._model(value, path)
        return self._other(value, path)

    def _once(self, value: Any, path: _Path) -> Json:
        """Read a part of a large value, unless it has been read. Its size counts each time.

        Things that refer to one another are met again and again.
        """
        if id(value) in self._done:
            _, result, (items, characters) = self._done[id(value)]
            self._unshareable += 1
            self._items -= items
            self._characters -= characters
            is_over = self._items < 0 or (characters and self._characters < 0)
            return self._cut("too large") if is_over else result
        items, characters = self._items, self._characters
        result = self._by_type(value, path)
        if result:
            size = items - self._items, characters - self._characters
            self._done[id(value)] = value, result, size
        return result

    def _cut(self, detail: str) -> str:
        self._cache.lossy = True
        self._unshareable += 1
        return mark("cut", detail)

    def text(self, text: str) -> str:
        """Return the snapshot of a text."""
        room = len(text)
        if room > SHORT:
            if room > self._limits.characters or room > self._characters:
                room = min(self._limits.characters, max(self._characters, SHORT))
                self._cache.lossy = True
                if room < self._limits.characters:  # It depends on what came before it.
                    self._unshareable += 1
            self._characters -= room
        if self._redacting:
            shown, secrets = cut_and_redacted(text, room)
            if secrets:
                self._cache.lossy = True
                self._cache.secrets.update(secrets)
        else:
            shown = cut(text, room)
        if not shown.isascii():
            try:
                shown.encode()
            except UnicodeEncodeError:
                return shown.encode("utf-8", "backslashreplace").decode()
        return shown

    def _secret(self, value: Any) -> Any:
        """Return the placeholder for a value that stands under the name of a secret."""
        is_marked = type(value) is str and value == REDACTED
        if not self._redacting or value is None or type(value) is bool or is_marked:
            return value
        self._cache.lossy = True
        for _, scalar in scalars_in(unredacted(value)):
            if isinstance(scalar, str | int):
                self._cache.secrets.add(str(scalar))
        return REDACTED

    def _mapping(self, value: dict[Any, Any], path: _Path) -> Json:
        most = self._limits.items
        if len(value) > most:
            more = self._cut(f"{len(value) - most} more keys")
            value = dict(islice(value.items(), most)) | {more: None}
        result = value.copy()
        if not harmless_keys.issuperset(result):
            result = self._with_safe_keys(result)
        self._items -= len(result)
        for key, item in result.items():
            # The usual leaves are already in the copy, and are spared a call.
            kind = type(item)
            if kind is str:
                if not is_plain(item):
                    result[key] = self.text(item)
            elif item is not None and not (kind is int and _LEAST < item < _HUGE):
                result[key] = self.value(item, path)
        return result

    def _with_safe_keys(self, mapping: dict[Any, Any]) -> dict[str, Any]:
        """Return a mapping with texts for its keys, and without the values of secret ones."""
        result = {}
        for key, item in mapping.items():
            if is_harmless_key(key):
                result[key] = item
                continue
            name = self._key(key)
            while name in result or (name != key and name in mapping):
                name += "'"
            label = name
            if name in VALUE_KEYS:
                label = name_in(mapping) or name
            result[name] = self._secret(item) if hides(label, item) else item
        return result

    def _key(self, key: Any) -> str:
        if isinstance(key, bytes):
            key = key.decode("utf-8", "backslashreplace")
        name = self.value(key)
        return name if isinstance(name, str) else json.dumps(name)

    def _list(self, value: list[Any], path: _Path) -> Json:
        items = value[: self._limits.items]
        if len(items) == 2 and _is_secret_header(*items):
            items[1] = self._secret(items[1])
        if len(value) > len(items):
            items.append(self._cut(f"{len(value) - len(items)} more items"))
        elif len(items) >= _SHARED_FROM and not isinstance(items[0], str | int | float | None):
            return self._history(items, path)
        return self.items(items, path)

    def _history(self, items: list[Any], path: _Path) -> list[Json]:
        """Read a list that may be an earlier one with more after it, or a prompt before it."""
        lists = self._cache.lists
        if len(items) > _SHARED_FROM and not lists.get(id(items[0])) and lists.get(id(items[1])):
            return self.items(items[:1], path) + self._history(items[1:], path)
        if len(items) > LONG_LIST and type(items[-1]) is dict and type(items[-2]) is not dict:
            # LangGraph will put a model in the place of the dict that its caller has appended.
            return self._history(items[:-1], path) + self.items(items[-1:], path)
        room = self._items, self._characters
        start = self._cache.start_of(items)
        self._items -= start.size[0]
        self._characters -= start.size[1]
        if len(start.items) == len(items):
            self.seen.proofs += start.proofs
            return start.snapshots

        outer, unshareable = self.seen, self._unshareable
        self.seen = seen = Mutables()
        try:
            result = start.snapshots + self.items(items[len(start.items) :], path)
        finally:
            self.seen = outer
        # Plain data is cheap to read, so it earns a proof only by coming a second time.
        is_worth_a_proof = seen.models or seen.objects or id(items[0]) in lists
        if is_worth_a_proof and self._unshareable == unshareable:
            proofs = seen.proofs_after(start.proofs)
            size = room[0] - self._items, room[1] - self._characters
            shorter = CachedList(start.items, start.snapshots, start.proofs, start.size)
            self._cache.note_list(items, CachedList(items, result, proofs, size, shorter))
            outer.proofs += proofs
        else:
            self._cache.note_list(items, None)
            outer.add(seen)
            outer.proofs += start.proofs
        return result

    def items(self, items: list[Any], path: _Path = ()) -> list[Json]:
        """Return the snapshot of each item of a list."""
        if items and self._may_be_quick and len(path) < _QUICK_DEPTH:
            are_messages = self._redacting and may_be_a_message(items[-1])
            if are_messages or len(items) >= LONG_LIST:
                self._may_be_quick = False  # Not within this list, and after a failure never again.
                with contextlib.suppress(Exception):  # `Irregular`, or a value that raises.
                    result = self._quickly(items, path, are_messages)
                    self._may_be_quick = True
                    return result
        self._items -= len(items)
        return [self.value(item, path) for item in items]

    def _quickly(self, items: list[Any], path: _Path, are_messages: bool) -> list[Json]:
        # With no more room than one list and one string have, nothing in it can need a cut.
        most_items = min(self._items, self._limits.items)
        most_characters = min(self._characters, self._limits.characters)
        copy = ListCopy(self, path, most_items, most_characters)
        if are_messages:
            snapshots = copy.one_by_one(items)
            snapshots = list(map(self._cache.shared_message, snapshots, copy.texts_by_item))
        else:
            snapshots = copy.as_table(items) or copy.one_by_one(items)
        self._items -= most_items - copy.items
        self._characters -= most_characters - copy.characters
        return snapshots

    def _model(self, model: Any, path: _Path) -> Json:
        fields, extra = model.__dict__, model.__pydantic_extra__
        self.seen.models.append(model)
        if extra is not None:
            self.seen.containers.append(extra)
        if model.__pydantic_root_model__:
            return self.value(fields["root"], path)
        declared = model.__pydantic_fields__
        if len(fields) > len(declared):  # A cached property is no field.
            fields = {name: item for name, item in fields.items() if name in declared}
        if extra:
            fields = fields | extra
        return self._mapping(fields, path)

    def _other(self, value: Any, path: _Path) -> Json:
        """Read a value that is neither of a type of JSON nor a pydantic model."""
        kind: type = type(value)
        scalar = stand_ins.builtin_scalar(value, self._limits.characters)
        if scalar is not NOTHING:
            return self.value(scalar, path)
        if issubclass(kind, tuple):
            return self._tuple(value, path)
        if hasattr(kind, "get_secret_value"):
            return self.value(self._secret(secret_in(value)), path)
        if issubclass(kind, Iterator | AsyncIterator):
            return mark("iterator", kind.__name__)
        if dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__"):
            return self._attributes(value, path)
        scalar = stand_ins.library_scalar(value)
        if scalar is not NOTHING:
            return self.value(scalar, path)
        return self._collection(value, path)

    def _tuple(self, value: Any, path: _Path) -> Json:
        items = list(tuple.__iter__(value))
        names = getattr(type(value), "_fields", ())
        if not names and len(items) == 2 and type(items[0]) in (str, bytes):  # Such as a header.
            names = "", self._key(items[0])
        for index, name in enumerate(names):
            if name and not is_harmless_key(name) and hides(name, items[index]):
                items[index] = self._secret(items[index])
        return self._list(items, path)

    def _attributes(self, value: Any, path: _Path) -> Json:
        self.seen.objects.append(value)
        own = own_dict(value)
        if own is not None:
            self.seen.containers.append(own)
        fields = getattr(type(value), "__attrs_attrs__", None) or dataclasses.fields(type(value))
        return self._mapping(loaded(value, [field.name for field in fields]), path)

    def _collection(self, value: Any, path: _Path) -> Json:
        kind = type(value)
        self._unshareable += 1
        if issubclass(kind, _MUTABLE):
            self.seen.objects.append(vars(value) if kind is SimpleNamespace else value)
        contents = stand_ins.contents(value, self._limits.items, self._limits.characters)
        if contents is NOTHING:
            return self._cache.placeholder_for(value)
        if type(contents) is dict:
            return self._mapping(contents, path)
        if type(contents) is not list:
            return self.value(contents, path)
        items = self._list(contents, path)
        if issubclass(kind, set | frozenset):
            return sorted(items, key=lambda item: (type(item).__name__, str(item)))
        return items


def may_be_a_message(value: Any) -> bool:
    """Whether a live value is likely to be a chat message. A wrong guess costs only time."""
    kind: Any = type(value)
    if kind is dict:
        return "role" in value or "call_id" in value or "tool_call_id" in value
    try:
        return is_data_model(kind) and "content" in kind.__pydantic_fields__
    except Exception:  # Its metaclass is the application's.
        return False


def _is_secret_header(name: Any, value: Any) -> bool:
    if type(name) is bytes:
        name = name.decode("latin-1")
    return type(name) is str and name not in harmless_keys and hides_second(name, value, hides)


def unredacted(value: object, cache: SnapshotCache | None = None) -> Json:
    """Return a snapshot for contracts and code checks only: with its secrets, and wider limits."""
    return Walk(cache or SnapshotCache(), CONTRACT_LIMITS, redacting=False).value(value)
