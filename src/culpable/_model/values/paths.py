"""Places in JSON data: naming them, reading them, searching them and comparing what they hold."""

import hashlib
import json
import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from culpable._model import Json
from culpable._model.values.parsing import parsed

Location: TypeAlias = tuple[str | int, ...]
"""The keys and indexes that lead from a value to a part of it."""

_MOST_SEARCHED = 20_000
_INDEX = re.compile(r"\[(\d+)]")


class Place(NamedTuple):
    """A value inside JSON data, and where it is."""

    location: Location
    key: str | None
    """The nearest key above it. A list's items have the list's."""
    value: Json


def same(one: Json, other: Json) -> bool:
    """Whether two values are equal, where `1`, `1.0` and `True` are not."""
    if one is other:
        return True
    if type(one) is not type(other) or one != other:
        return False
    if isinstance(one, dict):
        return all(same(item, other[key]) for key, item in one.items())
    return not isinstance(one, list) or all(map(same, one, other))


def digest(value: Json) -> str:
    """A hash that is equal for values that are the `same`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def path_of(location: Location) -> str:
    """A location as it is printed: `documents[0].title`."""
    return "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in location).removeprefix(
        "."
    )


def location_of(path: str, value: Json) -> Location:
    """The location that a printed path names. It needs the value, since a key may hold a dot."""
    location: list[str | int] = []
    while path:
        at: str | int
        if isinstance(value, list) and (index := _INDEX.match(path)):
            at, path = int(index[1]), path[index.end() :]
        elif isinstance(value, dict):
            path = path.removeprefix(".") if location else path
            keys = [k for k in value if path == k or path.startswith((f"{k}.", f"{k}["))]
            deeper = [k for k in keys if k == path or isinstance(value[k], dict | list | str)]
            at = max(deeper, key=len, default=path)
            path = path[len(at) :]
        else:
            break  # Behind a placeholder.
        location.append(at)
        value = value_at(value, (at,))
    return tuple(location)


def holds(value: Json, location: Location) -> bool:
    """Whether anything stands at `location`."""
    for at in location:
        in_list = isinstance(value, list) and isinstance(at, int) and at < len(value)
        if not (in_list or (isinstance(value, dict) and at in value)):
            return False
        value = value[at]
    return True


def value_at(value: Json, location: Location) -> Json:
    """What stands at `location`, or the placeholder that hides it. `None` if it is absent."""
    for at in location:
        if not isinstance(value, dict | list):
            break
        if not holds(value, (at,)):
            return None
        value = value[at]  # type: ignore[index]
    return value


def opened(value: Json) -> Json:
    """The data in a string of JSON, as which a tool's arguments and its result travel."""
    is_json = isinstance(value, str) and value[:1] in ("{", "[") and len(value) <= _MOST_SEARCHED
    return parsed(value) if is_json else value


def places_in(whole: Json, *, into_text: bool = False) -> Iterator[Place]:
    """A value and its parts, outermost first, up to a limit. `into_text` opens strings of JSON."""
    waiting = deque([Place((), None, whole)])
    for _ in range(_MOST_SEARCHED):
        if not waiting:
            return
        location, key, value = place = waiting.popleft()
        yield place
        value = opened(value) if into_text else value
        if isinstance(value, dict):
            waiting += (Place((*location, at), at, item) for at, item in value.items())
        elif isinstance(value, list):
            waiting += (Place((*location, at), key, item) for at, item in enumerate(value))


def scalars_in(value: Json, key: str = "") -> Iterator[tuple[str, Json]]:
    """Each string, number and flag in `value`, in order, with the nearest key above it."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from scalars_in(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from scalars_in(item, key)
    elif value is not None:
        yield key, value
