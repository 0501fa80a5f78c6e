"""Reading one value, part by part, into JSON data."""

import contextlib
import dataclasses
import datetime
import enum
import json
import math
import sys
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from pydantic_core import to_jsonable_python

from culpable._model.record import Json
from culpable._model.snapshot.attributes import entries_of, loaded, own_dict, secret_in
from culpable._model.snapshot.columns import Columns, Irregular, is_data_model
from culpable._model.snapshot.earlier import (
    batches_in,
    extras_of,
    fields_of,
    find_earlier,
    has_come_before,
    is_message,
    is_start_known,
    key_of,
    remember,
)
from culpable._model.snapshot.in_text import may_hold_secrets
from culpable._model.snapshot.secrets import VALUE_KEYS, hides, hides_second, is_secret, name_in
from culpable._model.snapshot.texts import SHORT, cut, cut_and_redacted, is_plain
from culpable._model.snapshot.unchanged import NOTHING_CACHED, CachedList, Mutables, SnapshotCache
from culpable._model.snapshot.unnamed import unnamed
from culpable._model.text import error_text
from culpable._model.values.marks import REDACTED, mark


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
_COLUMNS_FROM = 12
_COLUMNS_DEPTH = 8
_SHARED_LISTS = 64
_MUTABLE = (dict, list, set, deque, SimpleNamespace)
_MOMENTS: tuple[Any, ...] = (datetime.datetime, datetime.date, datetime.time)
_SCALAR_MODULES = ("decimal", "uuid", "pathlib", "ipaddress", "fractions", "pydantic", "re")

_Path: TypeAlias = tuple[int, ...]
harmless_keys: set[str] = set()


class Walk:
    """One pass over a live value, which copies it to JSON data within the limits."""

    __slots__ = (
        "by_columns",
        "characters",
        "collections",
        "done",
        "is_plain",
        "items",
        "limits",
        "owner",
        "redacting",
        "seen",
        "unshareable",
        "wary_below",
    )

    def __init__(self, owner: SnapshotCache, limits: Limits, redacting: bool) -> None:
        self.owner = owner
        self.limits = limits
        self.redacting = redacting
        self.items = limits.items * 5
        self.characters = limits.characters * 16
        self.seen = Mutables()
        self.wary_below = self.items - _WARY_AFTER
        self.done: dict[int, tuple[Any, Json, int, int]] | None = None
        self.by_columns = True
        self.is_plain = True
        """It has met only the types of JSON, so that the snapshot equals the value."""
        self.collections: tuple[object, ...] = ()
        """The sets, queues and kinds of dict and list that it has met."""
        self.unshareable = 0
        """Counts the values whose change no guard would show."""

    def value(self, value: Any, path: _Path) -> Json:
        kind: type = type(value)
        try:
            if kind is dict or kind is list:
                if refusal := self._refusal(value, path):
                    return refusal
                self.seen.containers.append(value)
                if not value:
                    return kind()
                inner = (*path, id(value))
                if self.items < self.wary_below:
                    return self._once(value, inner)
                return self._mapping(value, inner) if kind is dict else self._list(value, inner)
            if kind is str:
                return self._text(value)
            if value is None or kind is bool:
                return value
            if kind is int:
                return value if _LEAST < value < _HUGE else mark("number", "too large")
            if kind is float:
                return value if math.isfinite(value) else mark("number", repr(value))
            if not path and self.items > self.wary_below and is_data_model(kind):
                self.is_plain = False  # The usual argument is spared two calls.
                return self._model(value, (id(value),))
            if refusal := self._refusal(value, path):
                return refusal
            read = self._once if self.items < self.wary_below else self._other
            return read(value, (*path, id(value)))
        except Exception:  # A value that raises when read, or that another thread is resizing.
            self.unshareable += 1
            return mark("object", kind.__name__)

    def _once(self, value: Any, path: _Path) -> Json:
        """Things that refer to one another are met again and again. Only the size counts twice."""
        if self.done is None:
            self.done = {}
        if known := self.done.get(id(value)):
            _, result, items, characters = known
            self.unshareable += 1
            self.items -= items
            self.characters -= characters
            over = self.items < 0 or (characters and self.characters < 0)
            return self._cut("too large") if over else result
        room, kind = (self.items, self.characters), type(value)
        if kind is dict:
            result = self._mapping(value, path)
        elif kind is list:
            result = self._list(value, path)
        else:
            result = self._other(value, path)
        self.done[id(value)] = value, result, room[0] - self.items, room[1] - self.characters
        return result

    def _refusal(self, value: Any, path: _Path) -> str | None:
        if id(value) in path:
            self.unshareable += 1
            return mark("cycle")
        if len(path) >= self.limits.depth:
            return self._cut("too deep")
        return self._cut("too large") if self.items < 0 else None

    def _cut(self, detail: str) -> str:
        self.owner.lossy = True
        self.unshareable += 1
        return mark("cut", detail)

    def _text(self, text: str) -> str:
        room = len(text)
        if room > SHORT:
            room = min(room, self.limits.characters, max(self.characters, SHORT))
            self.characters -= room
        if room < len(text):
            self.owner.lossy = True
            if room < self.limits.characters:  # It depends on what came before it.
                self.unshareable += 1
        if self.redacting:
            shown, secrets = cut_and_redacted(text, room)
            if secrets:
                self.owner.lossy = True
                self.owner.secrets.update(secrets)
        else:
            shown = cut(text, room)
        if not shown.isascii():
            try:
                shown.encode()
            except UnicodeEncodeError:
                return shown.encode("utf-8", "backslashreplace").decode()
        return shown

    def messages(self, messages: list[Any], path: _Path) -> list[Json]:
        """Return the snapshots of one message or a batch. Those seen before are only copied."""
        cache, items, characters = unnamed.searched, self.items, self.characters
        try:
            fields = fields_of(messages)
            key = key_of(fields)
            earlier = find_earlier(cache, key, fields, self.seen.containers)
        except Exception:  # They are of several kinds, or one raises when it is read.
            return self._new_messages(messages, path, may_be_known=True)
        if earlier and earlier.items <= items and earlier.characters <= characters:
            self.items -= earlier.items
            self.characters -= earlier.characters
            self._note_seen(messages)
            return self.owner.messages().copies_of(earlier.originals)
        may_be_known = len(fields) > 1 and is_start_known(cache, fields)
        snapshots = self._new_messages(messages, path, may_be_known)
        is_due = len(fields) == 1 or may_be_known or has_come_before(cache, key)
        if is_due and self.items >= 0 and set(map(type, snapshots)) == {dict}:
            room = items - self.items, characters - self.characters
            remember(cache, key, fields, self.owner.messages().originals_of(snapshots), room)
        return snapshots

    def _new_messages(self, messages: list[Any], path: _Path, may_be_known: bool) -> list[Json]:
        """Return the snapshots of messages that are not remembered as one batch."""
        if len(messages) == 1:
            return [self.value(messages[0], path)]
        if may_be_known:
            return self._in_batches(messages, path, is_batch=True)
        self.items += len(messages)  # The history has counted them.
        return self._values(messages, path)

    def _note_seen(self, messages: list[Any]) -> None:
        """Note messages of one kind that were not walked, so that a change to them will show."""
        seen = self.seen
        if type(messages[0]) is dict:
            seen.containers += messages
        else:
            self.is_plain = False
            seen.models += messages
            seen.containers += [each for each in map(extras_of, messages) if each is not None]

    def _in_batches(self, messages: list[Any], path: _Path, is_batch: bool = False) -> list[Json]:
        snapshots = []
        for batch in batches_in(len(messages), is_batch):
            snapshots += self.messages(messages[batch], path)
        return snapshots

    def _mapping(self, value: dict[Any, Any], path: _Path) -> Json:
        if len(value) > self.limits.items:
            more = self._cut(f"{len(value) - self.limits.items} more keys")
            value = dict(islice(value.items(), self.limits.items)) | {more: None}
        result = value.copy()
        if not harmless_keys.issuperset(result):
            result = self._with_safe_keys(result)
        self.items -= len(result)
        for key, item in result.items():
            # The usual leaves are already in the copy, and are spared a call.
            kind = type(item)
            if kind is str:
                if len(item) > SHORT or not item.isascii() or may_hold_secrets(item):
                    result[key] = self._text(item)
            elif (kind is dict or kind is list) and not item and len(path) < self.limits.depth:
                self.seen.containers.append(item)
                result[key] = kind()
            elif item is not None and not (kind is int and _LEAST < item < _HUGE):
                result[key] = self.value(item, path)
        return result

    def _with_safe_keys(self, mapping: dict[Any, Any]) -> dict[str, Any]:
        result = {}
        for key, item in mapping.items():
            if _is_harmless(key):
                result[key] = item
                continue
            name = self._key(key)
            while name in result or (name != key and name in mapping):
                name += "'"
            if hides(name_in(mapping) or name if name in VALUE_KEYS else name, item):
                item = self._secret(item)
            result[name] = item
        return result

    def _key(self, key: Any) -> str:
        if isinstance(key, bytes):
            key = key.decode("utf-8", "backslashreplace")
        name = self.value(key, ())
        return name if isinstance(name, str) else json.dumps(name)

    def _secret(self, value: Any) -> Any:
        is_marked = type(value) is str and value == REDACTED
        if not self.redacting or value is None or type(value) is bool or is_marked:
            return value
        self.owner.lossy = True
        self.owner.secrets.update(_leaves(unredacted(value)))
        return REDACTED

    def _list(self, value: list[Any], path: _Path) -> Json:
        items = value[: self.limits.items]
        if len(items) == 2 and _is_header(items):
            items[1] = self._secret(items[1])
        if len(value) > len(items):
            items.append(self._cut(f"{len(value) - len(items)} more items"))
        elif len(items) >= _SHARED_FROM and not isinstance(items[0], str | int | float | None):
            return self._sharing(items, path)
        return self._items(items, path)

    def _items(self, items: list[Any], path: _Path) -> list[Json]:
        if self.redacting and items and len(path) < _COLUMNS_DEPTH and is_message(items[-1]):
            self.items -= len(items)
            return self._in_batches(items, path)
        return self._values(items, path)

    def _values(self, items: list[Any], path: _Path) -> list[Json]:
        if len(items) >= _COLUMNS_FROM and len(path) < _COLUMNS_DEPTH and self.by_columns:
            self.by_columns = False  # Not within this list, and after a failure never again.
            with contextlib.suppress(Irregular):
                result = self._by_columns(items, path)
                self.by_columns = True
                return result
        self.items -= len(items)
        walk = self.value
        return [
            item if type(item) is str and is_plain(item) else walk(item, path) for item in items
        ]

    def _by_columns(self, items: list[Any], path: _Path) -> list[Json]:
        # With no more room than one list and one string have, nothing in it can need a cut.
        room = min(self.items, self.limits.items), min(self.characters, self.limits.characters)
        columns = Columns(lambda item: self.value(item, path), _is_harmless, *room)
        result = columns.copy(items)
        self.items -= room[0] - columns.items
        self.characters -= room[1] - columns.characters
        self.seen.add(columns.seen)
        return result

    def _sharing(self, items: list[Any], path: _Path) -> list[Json]:
        shared, key = self.owner.shared, id(items[0])
        known, came_before = shared.get(key), key in shared
        if known is None and len(items) > _SHARED_FROM and shared.get(id(items[1])):
            # A model is given the history with a system prompt before it.
            return self._items(items[:1], path) + self._sharing(items[1:], path)
        if type(items[-1]) is dict and type(items[-2]) is not dict and len(items) > _COLUMNS_FROM:
            # LangGraph will put a model in the place of the dict that its caller has appended.
            return self._sharing(items[:-1], path) + self._items(items[-1:], path)
        known = known.start_of(items) if known else NOTHING_CACHED
        room, unshareable = (self.items, self.characters), self.unshareable
        self.items -= known.size[0]
        self.characters -= known.size[1]
        if len(known.items) == len(items):
            self.seen.guards += known.guards
            return known.snapshots
        outer, self.seen = self.seen, Mutables()
        try:
            result = known.snapshots + self._items(items[len(known.items) :], path)
        finally:
            seen, self.seen = self.seen, outer
        if len(shared) >= _SHARED_LISTS:
            shared.clear()
        # Plain data is cheap to read, so it earns a guard only by coming a second time.
        if self.unshareable == unshareable and (came_before or seen.models or seen.objects):
            guards = seen.guarded_after(known.guards)
            size = room[0] - self.items, room[1] - self.characters
            shorter = CachedList(known.items, known.snapshots, known.guards, known.size)
            shared[key] = CachedList(items, result, guards, size, shorter)
            outer.guards += guards
        else:
            shared[key] = None
            outer.add(seen)
            outer.guards += known.guards
        return result

    def _other(self, value: Any, path: _Path) -> Json:
        # Types are asked, not values: a lazy proxy would wake up on `isinstance`.
        kind: type = type(value)
        self.is_plain = False
        if is_data_model(kind):
            return self._model(value, path)
        if issubclass(kind, enum.Enum):
            return self.value(value._value_, path)
        if issubclass(kind, tuple):
            return self._tuple(value, path)
        for base, exact in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):
            if issubclass(kind, base):
                return self.value(exact(value), path)
        if issubclass(kind, bytes):
            return self._bytes(value)
        if issubclass(kind, datetime.date | datetime.time):
            return next(base for base in _MOMENTS if issubclass(kind, base)).isoformat(value)
        if hasattr(kind, "get_secret_value"):
            return self.value(self._secret(secret_in(value)), path)
        if issubclass(kind, Iterator | AsyncIterator):
            return mark("iterator", kind.__name__)
        if dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__"):
            return self._attributes(value, path)
        if kind is datetime.timedelta or kind.__module__.partition(".")[0] in _SCALAR_MODULES:
            with contextlib.suppress(ValueError):
                return self.value(to_jsonable_python(value), path)
        self.unshareable += 1
        return self._collection(value, path)

    def _tuple(self, value: Any, path: _Path) -> Json:
        items = list(tuple.__iter__(value))
        names = getattr(type(value), "_fields", ())
        if not names and len(items) == 2 and type(items[0]) in (str, bytes):  # Such as a header.
            names = "", self._key(items[0])
        for at, name in enumerate(names):
            if name and not _is_harmless(name) and hides(name, items[at]):
                items[at] = self._secret(items[at])
        return self._list(items, path)

    def _model(self, model: Any, path: _Path) -> Json:
        self.seen.models.append(model)
        fields = model.__dict__
        if model.__pydantic_root_model__:
            return self.value(fields["root"], path)
        declared = model.__pydantic_fields__
        if len(fields) > len(declared):  # A cached property is no field.
            fields = {name: item for name, item in fields.items() if name in declared}
        if (extra := model.__pydantic_extra__) is not None:
            self.seen.containers.append(extra)
            if extra:
                fields = fields | extra
        return self._mapping(fields, path)

    def _attributes(self, value: Any, path: _Path) -> Json:
        self.seen.objects.append(value)
        if (own := own_dict(value)) is not None:
            self.seen.containers.append(own)
        fields = getattr(type(value), "__attrs_attrs__", None) or dataclasses.fields(type(value))
        return self._mapping(loaded(value, [each.name for each in fields]), path)

    def _bytes(self, value: bytes) -> str:
        if len(value) <= self.limits.characters:
            with contextlib.suppress(UnicodeDecodeError):
                return self._text(value.decode())
        return mark("bytes", str(len(value)))

    def _collection(self, value: Any, path: _Path) -> Json:
        kind = type(value)
        if issubclass(kind, _MUTABLE) and len(self.collections) < _SHARED_LISTS:
            self.collections += (vars(value) if kind is SimpleNamespace else value,)
        if issubclass(kind, dict):  # Past any override, which may count reads or have effects.
            return self._mapping(dict(dict.items(value)), path)
        if issubclass(kind, list):
            return self._list(list.copy(value), path)
        if issubclass(kind, Mapping) and (entries := entries_of(value)) is not None:
            return self._mapping(dict(islice(entries, self.limits.items + 1)), path)
        if issubclass(kind, set | frozenset):
            items = list((set if issubclass(kind, set) else frozenset).__iter__(value))
            return sorted(self._list(items, path), key=lambda x: (type(x).__name__, str(x)))
        if issubclass(kind, deque):
            return self._list(list(islice(deque.__iter__(value), self.limits.items + 1)), path)
        if issubclass(kind, range | type({}.keys()) | type({}.values())):
            return self._list(list(islice(value, self.limits.items + 1)), path)
        if issubclass(kind, bytearray):
            return self._bytes(bytes(value))
        if issubclass(kind, BaseException):
            return self._text(error_text(value))
        if kind.__module__ == "numpy" and value.size <= self.limits.items:
            return self.value(value.tolist(), path)
        if kind.__name__ == "SimpleNamespace":
            return self._mapping(vars(value), path)
        return self.owner.placeholder_for(value)


def _is_header(pair: list[Any]) -> bool:
    """Whether a list of two is the name of a secret and its value."""
    name = pair[0].decode("latin-1") if type(pair[0]) is bytes else pair[0]
    return type(name) is str and name not in harmless_keys and hides_second(name, pair[1], hides)


def _is_harmless(key: Any) -> bool:
    """Whether a key can stand as it is, and its value needs no redacting."""
    if key in harmless_keys:
        return True
    plain = type(key) is str and len(key) <= 64 and key.isprintable()
    if not plain or is_secret(key) or key in VALUE_KEYS or may_hold_secrets(key):
        return False
    if len(harmless_keys) > 8192:
        harmless_keys.clear()
    harmless_keys.add(key)
    return True


def _leaves(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif isinstance(value, str | int):
        yield str(value)


def unredacted(value: object, cache: SnapshotCache | None = None) -> Json:
    """A snapshot for contracts and code checks only: with its secrets, and far wider limits."""
    return Walk(cache or SnapshotCache(), CONTRACT_LIMITS, redacting=False).value(value, ())
