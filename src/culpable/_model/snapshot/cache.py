"""A cache of bounded size, for work that a thread's next turn would otherwise do again."""

from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

_BYTES_OF_AN_ENTRY = 200


class SizedCache(Generic[T]):
    """A mapping that holds about `limit` bytes at most, and forgets what has not been used lately.

    Entries go into the newer of two halves. When that is full, the older half is dropped. It
    takes no lock, so a fork cannot hang on it, and a race between threads only loses an entry.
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
