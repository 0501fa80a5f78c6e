"""Any value as strict JSON data: bounded, without secrets, and without touching the value."""

import hashlib
from math import isfinite
from typing import Any

from culpable._model.patterns import lazy_pattern
from culpable._model.record import Json
from culpable._model.snapshot.earlier import is_message
from culpable._model.snapshot.in_text import may_hold_secrets
from culpable._model.snapshot.redaction import Redaction
from culpable._model.snapshot.secrets import is_secret
from culpable._model.snapshot.texts import is_plain
from culpable._model.snapshot.unchanged import Contents, SnapshotCache
from culpable._model.snapshot.walk import LIMITS, Walk, harmless_keys, unredacted
from culpable._model.values.marks import REDACTED

__all__ = ["LIMITS", "Snapshots", "identifier", "snapshot", "unredacted"]

_DEEPEST = 5
_FEW = 16
_SURROGATE = lazy_pattern(r"[\ud800-\udfff]")
_LONGEST = 2000  # More text than this is worth remembering, which takes a walk.


class Snapshots(SnapshotCache):
    """Takes one run's snapshots. A history that grows shares the part that has not changed."""

    __slots__ = ()

    def take(self, value: Any) -> Json:
        kind = type(value)
        if kind is str:
            if is_plain(value):
                return value
        elif kind is dict or kind is list:
            if (copy := _plain_copy(value)) is not None:
                return copy
        elif value is None:
            return None
        elif is_message(value):
            return Walk(self, LIMITS, redacting=True).messages([value], ())[0]
        return Walk(self, LIMITS, redacting=True).value(value, ())

    def take_watched(self, value: Any) -> tuple[Json, Contents | None]:
        """A snapshot, and what shows a later change. `None` if comparing the two will do."""
        kind = type(value)
        if (kind is dict or kind is list) and (copy := _plain_copy(value)) is not None:
            return copy, None
        walk = Walk(self, LIMITS, redacting=True)
        shown, seen = walk.value(value, ()), walk.seen
        if walk.is_plain and not self.lossy:
            parts: list[Any] = [seen, *seen.guards]
            if not any(each.models or each.objects for each in parts):
                return shown, None
        return shown, Contents(seen, walk.collections)


def snapshot(value: object) -> Json:
    """One value as JSON data, without the secrets that it shows or their copies within it."""
    snapshots = Snapshots()
    taken = snapshots.take(value)
    if snapshots.secrets:
        return Redaction((), snapshots.secrets)(taken)
    return taken


def identifier(text: str) -> str:
    """A thread's id without its secrets. Ids that differ still do, even if each is a token."""
    shown: str = snapshot(text)
    if shown == text or REDACTED not in shown:
        return shown
    return f"{shown} {hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:16]}"


def _plain_copy(value: Any) -> Json:
    """A copy of a small dict or list that needs no placeholder, as most do. Otherwise `None`."""
    texts: list[str] = []
    copy = _copy(value, texts, _DEEPEST)
    if copy is None or not texts:
        return copy
    text = "\n".join(texts)  # One search of all is several times quicker than one of each.
    if len(text) > _LONGEST or may_hold_secrets(text):
        return None
    if not text.isascii() and _SURROGATE.search(text):
        return None
    return copy


def _copy(value: Any, texts: list[str], depth: int) -> Json:
    """Adds the strings to `texts`, for the caller to look at."""
    if len(value) > _FEW:
        return None
    copy = value.copy()
    if type(copy) is dict:
        if not harmless_keys.issuperset(copy):
            return None
        if len(copy) > 4 and depth > 2:  # Wide and deep, it could hold the same part many times.
            depth = 2
        entries = copy.items()
    else:
        if len(copy) == 2 and type(copy[0]) is str and is_secret(copy[0]):  # Perhaps a header.
            return None
        if len(copy) > 3:  # A longer list of containers is worth sharing, which takes a walk.
            depth = 0
        entries = enumerate(copy)  # type: ignore[assignment]
    for at, item in entries:
        kind = type(item)
        if kind is str:
            texts.append(item)
        elif kind is int:
            if item.bit_length() > 64:
                return None
        elif kind is dict or kind is list:
            if not item:
                copy[at] = kind()
            elif depth and (inner := _copy(item, texts, depth - 1)) is not None:
                copy[at] = inner
            else:
                return None
        elif not (isfinite(item) if kind is float else item is None or kind is bool):
            return None
    return copy
