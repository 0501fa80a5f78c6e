"""The pydantic models within a live value, which have been validated once already."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from culpable._contracts.breach import Breach
from culpable._model import Json
from culpable._model.snapshot import unredacted
from culpable._model.snapshot.attributes import is_data_model
from culpable._model.values.paths import Location, same


def instances_in(
    live: object, shown: Json, classes: tuple[type, ...], at: Location = ()
) -> Iterator[tuple[Location, Any]]:
    """Yield the outermost instances of `classes`, each with its place in the snapshot `shown`."""
    if issubclass(type(live), classes):
        yield at, live
    else:
        yield from instances_within(live, shown, classes, at)


def instances_within(
    live: Any, shown: Json, classes: tuple[type, ...], at: Location = ()
) -> Iterator[tuple[Location, Any]]:
    """Yield the `instances_in` each part of a value, but not the value itself."""
    if getattr(type(live), "__pydantic_root_model__", False):
        yield from instances_in(live.root, shown, classes, at)
    elif isinstance(shown, dict | list):
        for key, part in _parts(live, shown):
            if type(part) not in (str, int, float):
                yield from instances_in(part, shown[key], classes, (*at, key))  # type: ignore[index]


def _parts(live: Any, shown: Json) -> Iterator[tuple[str | int, object]]:
    kind: Any = type(live)
    if isinstance(shown, list):
        if issubclass(kind, set | frozenset):  # Their snapshot is sorted.
            live = sorted(live, key=lambda item: str(unredacted(item)))
        if issubclass(type(live), list | tuple) or kind.__name__ == "deque":
            yield from zip(range(len(shown)), live, strict=False)
    elif issubclass(kind, dict):
        yield from zip(shown, dict.values(live), strict=False)
    elif is_data_model(kind) or dataclasses.is_dataclass(kind):
        yield from ((key, getattr(live, key, None)) for key in shown)


def with_instances(shown: Json, instances: Mapping[Location, object]) -> Any:
    """Return a snapshot with a copy of each instance in its place."""
    holder, copied = [shown], set()
    for location, instance in instances.items():
        inner: Any = holder
        *way, last = (0, *location)
        for key in way:
            if id(inner[key]) not in copied:
                inner[key] = inner[key].copy()
                copied.add(id(inner[key]))
            inner = inner[key]
        inner[last] = copy.copy(instance)
    return holder[0]


def is_default(instance: Any, shown: Json, breach: Breach) -> bool:
    """Whether a breach lies in a field that was never set, and holds its default."""
    fields = getattr(type(instance), "__pydantic_fields__", {})
    name = breach.location[0] if breach.location else None
    if name not in fields or name in getattr(instance, "__pydantic_fields_set__", fields):
        return False
    field = fields[name]
    if field.is_required() or name not in shown:
        return False
    if field.default_factory in (list, dict, set):
        return not shown[name]
    return bool(field.default_factory) or same(shown[name], unredacted(field.default))
