"""A run's own copies of the messages that the process remembers. See `earlier.py`."""

from typing import Any, TypeAlias

CONTAINERS = frozenset({dict, list})

Fields: TypeAlias = dict[str, Any]


class MessageCopies:
    """One run's snapshots of remembered messages. Its steps share them, and no other run does."""

    __slots__ = ("_copies", "_originals")

    def __init__(self) -> None:
        # Both are by `id`. Each holds what the other's keys stand for, so no id is used again.
        self._copies: dict[int, Fields] = {}
        self._originals: dict[int, Fields] = {}

    def copies_of(self, originals: list[Fields]) -> list[Fields]:
        """Return this run's snapshot of each original."""
        return _counterparts(originals, self._copies, self._originals)

    def originals_of(self, snapshots: list[Fields]) -> list[Fields]:
        """Return an original for each of this run's snapshots."""
        return _counterparts(snapshots, self._originals, self._copies)


def _counterparts(
    messages: list[Fields], there: dict[int, Fields], back: dict[int, Fields]
) -> list[Fields]:
    """Return what `there` has for each message. One that it lacks is copied, and noted in both."""
    found: list[Any] = list(map(there.get, map(id, messages)))
    if not all(found):
        for at, message in enumerate(messages):
            if found[at] is None:
                copy = _deep_copy(message)
                found[at] = there.setdefault(id(message), copy)  # Another thread may be quicker.
                back[id(found[at])] = message
    return found


def _deep_copy(container: Any) -> Any:
    copy = container.copy()
    entries = copy.items() if type(copy) is dict else enumerate(copy)
    for at, item in entries:
        if type(item) in CONTAINERS:
            copy[at] = _deep_copy(item) if item else item.copy()
    return copy
