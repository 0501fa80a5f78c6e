"""Mappings of bounded size, for what a thread's next turn needs.

They take no lock, so a fork cannot hang on one.
"""

import contextlib
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

_BYTES_OF_AN_ENTRY = 200


class SizedCache(Generic[T]):
    """A mapping that holds about `limit` bytes at most, and forgets what has not been used lately.

    Entries go into the newer of two halves. When that is full, the older half is dropped. A race
    between threads may lose an entry.
    """

    __slots__ = ("_half", "_newer", "_older", "_room")

    def __init__(self, limit: int) -> None:
        self._half = self._room = limit // 2
        self._newer: dict[Hashable, tuple[T, int]] = {}
        self._older: dict[Hashable, tuple[T, int]] = {}

    def get(self, key: Hashable) -> T | None:
        entry = self._newer.get(key)
        if entry is None:
            entry = self._older.pop(key, None)
            if entry is None:
                return None
            self.put(key, *entry)
        return entry[0]

    def put(self, key: Hashable, value: T, size: int) -> None:
        """Keep `value`, unless it is too large. `size` is the bytes that it and its key hold."""
        needed = size + _BYTES_OF_AN_ENTRY
        if needed > self._half:
            return
        if needed > self._room:
            self._older, self._newer, self._room = self._newer, {}, self._half
        self._room -= needed
        self._newer[key] = value, size


class Recent(Generic[T]):
    """A mapping of the `size` entries that were put last. Unlike a cache, it loses no other."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[Hashable, T] = OrderedDict()

    def get(self, key: Hashable) -> T | None:
        return self._entries.get(key)

    def put(self, key: Hashable, value: T) -> None:
        self._entries[key] = value
        with contextlib.suppress(KeyError):  # Another thread may be forgetting too.
            self._entries.move_to_end(key)
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)
