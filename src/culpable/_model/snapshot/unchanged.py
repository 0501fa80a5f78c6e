"""The cache that a run's snapshots share, and the proof that a cached list has not changed."""

import weakref
from collections.abc import Callable
from gc import get_referents
from itertools import chain, compress, filterfalse
from operator import add, attrgetter, is_
from typing import Any, NamedTuple

from culpable._model.record import Json
from culpable._model.snapshot.message_copies import MessageCopies
from culpable._model.values.marks import mark

_ALWAYS_MERGED = 200  # Up to this many holders, merging is quicker than asking one more guard.
_fields_of = attrgetter("__dict__")


class MutationGuard(NamedTuple):
    """What some dicts, lists, pydantic models and other objects held.

    The interpreter tells all that they refer to in one call. Equal text is as good as the same
    text, but anything else must be the very same object: `==` would hide a `1` that became `True`.
    That leaves out the keys, and where each container ends, so those are kept beside it.
    """

    holders: list[Any]
    referents: list[Any]
    is_pinned: list[bool]
    """For each referent, whether it must stay the very same object."""
    pinned: list[Any]
    models: list[Any]
    fields: list[dict[str, Any]]
    objects: list[Any]
    empty: list[Any]
    filled: list[Any]
    sizes: list[int]
    keys: list[Any]

    def holds(self) -> bool:
        """Whether nothing has changed."""
        now = get_referents(*self.holders)
        try:
            return (
                len(now) == len(self.referents)
                and all(map(is_, self.pinned, compress(now, self.is_pinned)))
                and all(map(is_, map(_fields_of, self.models), self.fields))
                and now == self.referents
                and self._has_same_shape()
            )
        except Exception:  # Text gave way to something that cannot be compared.
            return False

    def is_equal(self) -> bool:
        """A quicker `holds`, for which a `1` that became `True` is no change."""
        return (
            get_referents(*self.holders) == self.referents
            and list(map(_fields_of, self.models)) == self.fields
            and self._has_same_shape()
        )

    def _has_same_shape(self) -> bool:
        return (
            not any(self.empty)
            and list(map(len, self.filled)) == self.sizes
            and list(chain.from_iterable(self.filled)) == self.keys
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
        """Return `earlier`, which hold, and guards of this. They merge, so that they stay few."""
        kept, guard = list(earlier), self._guard()
        while kept and len(kept[-1].holders) <= max(2 * len(guard.holders), _ALWAYS_MERGED):
            guard = MutationGuard._make(map(add, kept.pop(), guard))
        return [*self.guards, *kept, guard]

    def _guard(self) -> MutationGuard:
        filled = list(filter(None, self.containers))
        fields = list(map(_fields_of, self.models))
        holders = fields + filled + self.objects
        referents = get_referents(*holders)
        is_pinned = [
            (kind := type(each)) is not str
            and each is not None
            and ((kind is not dict and kind is not list) or len(each) > 0)
            for each in referents
        ]
        return MutationGuard(
            holders=holders,
            referents=referents,
            is_pinned=is_pinned,
            pinned=list(compress(referents, is_pinned)),
            models=self.models,
            fields=fields,
            objects=self.objects,
            empty=list(filterfalse(None, self.containers)),
            filled=filled,
            sizes=list(map(len, filled)),
            keys=list(chain.from_iterable(filled)),
        )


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
    shorter: "CachedList | None" = None
    """The list that this one extended. Parallel tasks each extend that in their own way."""

    def start_of(self, items: list[Any]) -> "CachedList":
        """Return this list or the shorter one, if `items` starts with its very items, unchanged."""
        for known in (self, self.shorter):
            if known and len(known.items) <= len(items) and all(map(is_, known.items, items)):
                return known if all(map(MutationGuard.holds, known.guards)) else NOTHING_CACHED
        return NOTHING_CACHED


NOTHING_CACHED = CachedList([], [], [], (0, 0))


class SnapshotCache:
    """The lists, messages, secrets and placeholders that one run's snapshots have in common."""

    __slots__ = ("_messages", "_opaque", "lossy", "secrets", "shared")

    def __init__(self) -> None:
        self.shared: dict[int, CachedList | None] = {}
        self.secrets: set[str] = set()
        """The text of each secret that was left out, since it may turn up elsewhere."""
        self._opaque: dict[type, dict[int, tuple[Callable[[], object], int]]] = {}
        self.lossy = False
        """Something has been cut or redacted."""
        self._messages: MessageCopies | None = None

    def messages(self) -> MessageCopies:
        """Return the run's snapshots of remembered messages. Many runs never need any."""
        if self._messages is None:
            self._messages = MessageCopies()
        return self._messages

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
        self._messages = None


def _holding(value: object) -> Callable[[], object]:
    return lambda: value
