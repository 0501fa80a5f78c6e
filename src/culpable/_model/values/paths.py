"""Places in JSON data: naming them, reading them, searching them and comparing what they hold."""

import hashlib
import json
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from culpable._model import Json
from culpable._model.patterns import lazy_pattern
from culpable._model.values.parsing import parsed

Location: TypeAlias = tuple[str | int, ...]
"""The keys and indexes that lead from a value to a part of it."""

_MOST_SEARCHED = 20_000
_SHORTEST_HISTORY = 8
_INDEX = lazy_pattern(r"\[(\d+)]")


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
    parts = [f"[{at}]" if isinstance(at, int) else f".{at}" for at in location]
    return "".join(parts).removeprefix(".")


def location_of(path: str, value: Json) -> Location:
    """The location that a printed path names. It needs the value, since a key may hold a dot."""
    location: list[str | int] = []
    while path:
        at: str | int
        index = _INDEX.match(path)
        if isinstance(value, list) and index:
            at, path = int(index[1]), path[index.end() :]
        elif isinstance(value, dict):
            if location:
                path = path.removeprefix(".")
            at = max(_keys_opening(path, value), key=len, default=path)
            path = path[len(at) :]
        else:
            break  # Behind a placeholder.
        location.append(at)
        value = value_at(value, (at,))
    return tuple(location)


def _keys_opening(path: str, mapping: dict[str, Json]) -> Iterator[str]:
    """Yield the keys with which a path may begin. A text may be JSON, or hide the rest."""
    for key, item in mapping.items():
        leads_on = path.startswith((f"{key}.", f"{key}[")) and isinstance(item, dict | list | str)
        if leads_on or key == path:
            yield key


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
        if into_text:
            value = opened(value)
        if isinstance(value, dict):
            waiting += (Place((*location, at), at, item) for at, item in value.items())
        elif isinstance(value, list):
            waiting += (Place((*location, at), key, item) for at, item in enumerate(value))


def continued_from(earlier: list[Json], later: list[Json]) -> int:
    """The place at which `later` carries on from all of `earlier`, or 0 if it does not.

    Snapshots share the items that did not change, so this reads none of those.
    """
    if later[: len(earlier)] == earlier:
        return len(earlier)
    return 0


class Search:
    """Looks for one thing in many values of a run, and reads only once what they share.

    Args:
        test: Is given each string and number with the nearest key above it, and returns what it
            found there, or `None`.

    Example:
        >>> search = Search(lambda key, scalar: key if scalar == 90 else None)
        >>> search({"policy": {"days": 90}})
        'days'
    """

    def __init__(self, test: Callable[[str, Json], str | None]) -> None:
        self._test = test
        self._mappings: dict[int, tuple[Json, str | None]] = {}
        """By its `id`, each mapping that was read, with what was found in it."""
        self._last_lists: dict[str, tuple[list[Json], str | None]] = {}
        """The same for the last long list under each key, which the next one may continue."""

    def __call__(self, value: Json, key: str = "") -> str | None:
        """Return the first thing that the test finds in a value."""
        if isinstance(value, dict):
            if id(value) not in self._mappings:
                self._mappings[id(value)] = value, self._in_mapping(value)
            return self._mappings[id(value)][1]
        if isinstance(value, list):
            return self._in_list(value, key)
        if value is None or isinstance(value, bool):
            return None
        return self._test(key, value)

    def _in_mapping(self, mapping: dict[str, Json]) -> str | None:
        for key, item in mapping.items():
            found = self(item, key)
            if found:
                return found
        return None

    def _in_list(self, items: list[Json], key: str) -> str | None:
        earlier, found = self._last_lists.get(key, ([], None))
        start = continued_from(earlier, items)
        if start == 0 or not found:
            found = self._among(items[start:], key)
        if len(items) >= _SHORTEST_HISTORY:
            self._last_lists[key] = items, found
        return found

    def _among(self, items: list[Json], key: str) -> str | None:
        for item in items:
            known = self._mappings.get(id(item))
            found = self(item, key) if known is None else known[1]
            if found:
                return found
        return None


def search_for(words: str) -> Search:
    """A search that gives the first string which has these words in it."""

    def test(_key: str, scalar: Json) -> str | None:
        if isinstance(scalar, str) and words in scalar:
            return scalar
        return None

    return Search(test)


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
