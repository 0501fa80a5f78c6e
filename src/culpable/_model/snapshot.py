"""Any value as strict JSON data: bounded, without secrets, and without touching the value."""

from culpable._model.record import Json
from culpable._model.walk import HUGE, LIMITS, Memory, Walk, harmless_keys, is_plain, unredacted

__all__ = ["LIMITS", "Snapshots", "snapshot", "unredacted"]


class Snapshots(Memory):
    """Takes one run's snapshots. A history that grows shares the part that has not changed."""

    __slots__ = ()

    def take(self, value: object) -> Json:
        if value is None or (type(value) is str and is_plain(value)):
            return value
        if type(value) is dict and len(value) < 32 and harmless_keys.issuperset(value):
            copy = value.copy()
            for key, item in copy.items():
                kind = type(item)
                if kind is str:
                    if len(item) > LIMITS.characters // 2 or not item.isascii() or "{" in item:
                        break
                elif (kind is list or kind is dict) and not item:
                    copy[key] = kind()
                elif not (item is None or kind is bool or (kind is int and -HUGE < item < HUGE)):
                    break
            else:  # Flat and plain, as most updates to a state are.
                return copy
        return Walk(self, LIMITS, redacting=True).value(value, ())


def snapshot(value: object) -> Json:
    return Snapshots().take(value)
