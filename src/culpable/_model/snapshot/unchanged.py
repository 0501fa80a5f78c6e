"""The cache that a run's snapshots share, and the proof that a cached list has not changed."""

import weakref
from collections.abc import Callable
from gc import get_referents
from itertools import chain, filterfalse
from operator import attrgetter, is_
from typing import Any, NamedTuple

from culpable._model.record import Json
from culpable._model.values.marks import mark

_fields_of = attrgetter("__dict__")


class MutationGuard:
    """Remembers what some dicts, lists, pydantic models and other objects held.

    The interpreter tells all that they refer to in one call. Equal text is as good as the same
    text, but anything else must be the very same object: `==` would hide a `1` that became `True`.
    That leaves out the keys, and where each container ends, so those are kept beside it.
    """

    __slots__ = (
        "_empty",
        "_fields",
        "_filled",
        "_holders",
        "_keys",
        "_pinned",
        "_places",
        "_referents",
        "_sizes",
        "seen",
    )

    def __init__(self, seen: "Mutables") -> None:
        self.seen = seen
        self._empty = list(filterfalse(None, seen.containers))
        self._filled = list(filter(None, seen.containers))
        self._keys = list(chain.from_iterable(self._filled))
        self._sizes = list(map(len, self._filled))
        self._fields = list(map(_fields_of, seen.models))
        self._holders = (*self._fields, *self._filled, *seen.objects)
        self._referents = get_referents(*self._holders)
        self._places = [
            place
            for place, each in enumerate(self._referents)
            if (kind := type(each)) is not str
            and each is not None
            and ((kind is not dict and kind is not list) or each)
        ]
        """Of the referents that must stay the very same objects."""
        self._pinned = [self._referents[place] for place in self._places]

    def holds(self) -> bool:
        now = get_referents(*self._holders)
        try:
            return (
                len(now) == len(self._referents)
                and all(map(is_, map(now.__getitem__, self._places), self._pinned))
                and all(map(is_, map(_fields_of, self.seen.models), self._fields))
                and now == self._referents
                and self._has_same_shape()
            )
        except Exception:  # Text gave way to something that cannot be compared.
            return False

    def is_equal(self) -> bool:
        """A quicker `holds`, for which a `1` that became `True` is no change."""
        return (
            get_referents(*self._holders) == self._referents
            and list(map(_fields_of, self.seen.models)) == self._fields
            and self._has_same_shape()
        )

    def _has_same_shape(self) -> bool:
        if any(self._empty):
            return False
        filled = self._filled
        return not filled or (
            list(map(len, filled)) == self._sizes
            and list(chain.from_iterable(filled)) == self._keys
        )


class Mutables:
    """The containers and objects, within the values that were read, that could change."""

    __slots__ = ("containers", "guards", "models", "objects")

    def __init__(self) -> None:
        self.containers: list[Any] = []
        self.models: list[Any] = []
        self.objects: list[Any] = []
        self.guards: list[MutationGuard] = []
        """Of the parts that have one already."""

    def add(self, other: "Mutables") -> None:
        self.containers += other.containers
        self.models += other.models
        self.objects += other.objects
        self.guards += other.guards

    def guarded_after(self, earlier: list[MutationGuard]) -> list[MutationGuard]:
        """`earlier`, which hold, and guards of this. Small ones merge, so that they stay few."""
        kept, inner = list(earlier), self.guards
        self.guards = []
        while kept and len(kept[-1].seen) <= 2 * len(self):
            self.add(kept.pop().seen)
        return [*inner, *kept, MutationGuard(self)]

    def __len__(self) -> int:
        return len(self.containers) + len(self.models) + len(self.objects)


class Contents:
    """What some containers and objects refer to. Far cheaper to make than a `MutationGuard`."""

    __slots__ = ("_guards", "_holders", "_referents", "_sized", "_sizes")

    def __init__(self, seen: Mutables, collections: tuple[object, ...]) -> None:
        containers, models = seen.containers, seen.models
        self._guards = seen.guards
        # An item may move from one to the next, which leaves the referents as they were.
        self._sized = containers if len(containers) > 1 else None
        self._holders = holders = containers + seen.objects
        for model in models:
            holders.append(model.__dict__)
        if collections:
            holders += collections
        self._referents = get_referents(*holders)
        self._sizes = self._sized and list(map(len, self._sized))

    def holds(self) -> bool:
        now, then = get_referents(*self._holders), self._referents
        if len(now) != len(then) or False in map(is_, now, then):
            return False
        if self._sized and list(map(len, self._sized)) != self._sizes:
            return False
        return not self._guards or all(map(MutationGuard.is_equal, self._guards))


class CachedList(NamedTuple):
    """A list that was copied before: its live items, their copies, and guards on them."""

    items: list[Any]
    snapshots: list[Json]
    guards: list[MutationGuard]
    size: tuple[int, int]

    def begins(self, items: list[Any]) -> bool:
        """Whether `items` starts with these very items, none of which has changed."""
        same = len(self.items) <= len(items) and all(map(is_, self.items, items))
        return same and all(map(MutationGuard.holds, self.guards))


NOTHING_CACHED = CachedList([], [], [], (0, 0))


class SnapshotCache:
    """The lists, secrets and placeholders that one run's snapshots have in common."""

    __slots__ = ("_opaque", "lossy", "secrets", "shared")

    def __init__(self) -> None:
        self.shared: dict[int, CachedList | None] = {}
        self.secrets: set[str] = set()
        """The text of each secret that was left out, since it may turn up elsewhere."""
        self._opaque: dict[type, dict[int, tuple[Callable[[], object], int]]] = {}
        self.lossy = False
        """Something has been cut or redacted."""

    def placeholder_for(self, value: object) -> str:
        """Numbered from the second object of a type, so that two inputs are not taken for one."""
        name, known = type(value).__name__, self._opaque.setdefault(type(value), {})
        find, number = known.get(id(value), (None, 0))
        if find is None or find() is not value:
            number = next(reversed(known.values()), (None, 0))[1] + 1
            try:
                find = weakref.ref(value)
            except TypeError:
                find = _holding(value)
            known.pop(id(value), None)
            known[id(value)] = find, number
        return mark("object", name if number == 1 else f"{name} #{number}")

    def forget(self) -> None:
        """Let go of the application's objects."""
        self.shared.clear()
        self._opaque.clear()


def _holding(value: object) -> Callable[[], object]:
    return lambda: value
