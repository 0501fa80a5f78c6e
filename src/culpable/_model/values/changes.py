"""What was changed in place: the difference between two snapshots of one value."""

from collections.abc import Iterator

from culpable._model import Json
from culpable._model.values.marks import mark
from culpable._model.values.paths import same

REMOVED = mark("removed")


def change_between(before: Json, after: Json) -> Json:
    """What is new in `after`, which differs: a mapping's changed keys, or a list's new items."""
    if isinstance(before, dict) and isinstance(after, dict):
        changed = {
            key: change_between(before.get(key), item)
            for key, item in after.items()
            if key not in before or not same(before[key], item)
        }
        return changed | {key: REMOVED for key in before if key not in after}
    if isinstance(before, list) and isinstance(after, list) and len(before) <= len(after):
        edited = [
            change_between(old, new)
            for old, new in zip(before, after, strict=False)
            if not same(old, new)
        ]
        has_shifted = edited and len(before) < len(after)
        if not has_shifted:
            return edited + after[len(before) :]
    return after


def keys_in(changed: Json) -> Iterator[tuple[str, Json]]:
    """Each key, at any depth, under which a step's `changed` has something, with what it has."""
    waiting = list((changed or {}).values())
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            yield from value.items()
            waiting += value.values()
