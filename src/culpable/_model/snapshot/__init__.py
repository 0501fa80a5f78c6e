"""Any value as strict JSON data: bounded, without secrets, and without touching the value."""

import hashlib
from typing import Any

from culpable._model.record import Json
from culpable._model.snapshot.quick import small_copy
from culpable._model.snapshot.redaction import Redaction
from culpable._model.snapshot.texts import is_plain
from culpable._model.snapshot.unchanged import Contents, SnapshotCache
from culpable._model.snapshot.walk import LIMITS, Walk, may_be_a_message, unredacted
from culpable._model.values.marks import REDACTED

__all__ = ["LIMITS", "Snapshots", "identifier", "snapshot", "unredacted"]


class Snapshots(SnapshotCache):
    """Takes one run's snapshots. A history that grows shares the part that has not changed."""

    __slots__ = ()

    def take(self, value: Any) -> Json:
        """Return a value's snapshot. The secrets that it leaves out are added to `secrets`."""
        kind = type(value)
        if kind is str:
            if is_plain(value):
                return value
        elif kind is dict or kind is list:
            copy = small_copy(value)
            if copy is not None:
                return copy
        elif value is None:
            return None
        elif may_be_a_message(value):  # A reply, which the history will share.
            return Walk(self).items([value])[0]
        return Walk(self).value(value)

    def take_watched(self, value: Any) -> tuple[Json, Contents | None]:
        """Return a snapshot, and what shows a later change: `None` if comparing the two will do."""
        kind = type(value)
        if kind is dict or kind is list:
            copy = small_copy(value)
            if copy is not None:
                return copy, None
        walk = Walk(self)
        taken = walk.value(value)
        if not (walk.has_converted or self.lossy) and walk.seen.are_plain():
            return taken, None
        return taken, Contents(walk.seen)


def snapshot(value: object) -> Json:
    """Return a value as JSON data, without the secrets that it shows or their copies in it."""
    snapshots = Snapshots()
    taken = snapshots.take(value)
    if snapshots.secrets:
        return Redaction((), snapshots.secrets)(taken)
    return taken


def identifier(text: str) -> str:
    """Return a thread's id without its secrets. Ids that differ still do, even two tokens."""
    shown: str = snapshot(text)
    if shown == text or REDACTED not in shown:
        return shown
    return f"{shown} {hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:16]}"
