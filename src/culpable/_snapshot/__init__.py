"""Any value as strict JSON data: bounded, without secrets, and without touching the value."""

from typing import Any

from culpable._model.record import Json
from culpable._snapshot.in_text import may_hold_secrets
from culpable._snapshot.unchanged import Contents, SnapshotCache
from culpable._snapshot.walk import HUGE, LIMITS, Walk, harmless_keys, is_header, unredacted

__all__ = ["LIMITS", "Snapshots", "snapshot", "unredacted"]

_INFINITY = float("inf")
_FEW = 16
_LONGEST = LIMITS.characters


class Snapshots(SnapshotCache):
    """Takes one run's snapshots. A history that grows shares the part that has not changed."""

    __slots__ = ()

    def take(self, value: Any) -> Json:
        kind = type(value)
        if kind is str:
            if len(value) <= _LONGEST and value.isascii() and not may_hold_secrets(value):
                return value
        elif kind is dict or kind is list:
            if (copy := _plain_copy(value, _LONGEST)) is not None:
                return copy
        elif value is None:
            return None
        return Walk(self, LIMITS, redacting=True).value(value, ())

    def take_watched(self, value: Any, thorough: bool) -> tuple[Json, Contents | None]:
        """A snapshot, and what shows a later change. `None` if comparing the two will do."""
        kind = type(value)
        if (kind is dict or kind is list) and (copy := _plain_copy(value, _LONGEST)) is not None:
            return copy, None
        walk = Walk(self, LIMITS, redacting=True)
        shown, seen = walk.value(value, ()), walk.seen
        if thorough and walk.is_plain and not self.lossy:
            parts = seen, *(guard.seen for guard in seen.guards)
            if not any(each.models or each.objects for each in parts):
                return shown, None
        return shown, Contents(seen, walk.collections, thorough)


def snapshot(value: object) -> Json:
    return Snapshots().take(value)


def _plain_copy(value: Any, longest: int) -> Json:
    """A copy of a small dict or list that needs no placeholder, as most do. Otherwise `None`.

    `longest` shrinks at each level, which bounds both the depth and the text in all.
    """
    if len(value) > _FEW:
        return None
    copy = value.copy()
    is_dict = type(copy) is dict
    if is_dict:
        if not harmless_keys.issuperset(copy):
            return None
    elif len(copy) == 2 and is_header(copy):
        return None
    for at, item in copy.items() if is_dict else enumerate(copy):
        kind = type(item)
        if kind is str:
            if len(item) > longest or not item.isascii() or may_hold_secrets(item):
                return None
        elif kind is dict or kind is list:
            # A longer list of these is worth sharing, which takes a walk.
            if longest < _FEW**3 or (not is_dict and len(copy) > 3):
                return None
            copy[at] = inner = _plain_copy(item, longest // _FEW)
            if inner is None:
                return None
        elif kind is int:
            if not -HUGE < item < HUGE:
                return None
        elif not (
            item is None or kind is bool or (kind is float and -_INFINITY < item < _INFINITY)
        ):
            return None
    return copy
