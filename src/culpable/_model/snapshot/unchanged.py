"""What a run's snapshots share, and the proof that a value has not changed since it was copied."""

import marshal
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from gc import get_referents
from itertools import compress, filterfalse
from operator import attrgetter, is_
from typing import Any, NamedTuple

from culpable._model.record import Json
from culpable._model.values.marks import mark

_ALWAYS_MERGED = 200  # Up to this many holders, merging is quicker than checking one more proof.
_MOST_LISTS = 64
_fields_of = attrgetter("__dict__")


class _Pins(NamedTuple):
    """The referents that must stay the very same objects: all but texts, `{}` and `[]`."""

    is_pinned: list[bool]
    pinned: list[Any]


@dataclass(slots=True)
class Proof:
    """What some dicts, lists, pydantic models and other objects held when they were copied.

    The interpreter tells all that they refer to in one call. That leaves out the keys, and where
    each container ends, so those are kept beside it.
    """

    holders: list[Any]
    """All of `filled` and `fields`, and the other objects."""
    referents: list[Any]
    models: list[Any]
    fields: list[dict[str, Any]]
    """The `__dict__` of each model, which pydantic replaces when it validates an assignment."""
    empty: list[Any]
    filled: list[Any]
    keys: list[tuple[Any, ...]]
    """The keys of each dict in `filled`. A list gives its items, which does no harm."""
    _pins: _Pins | None = None

    def __add__(self, other: "Proof") -> "Proof":
        first, second = self.pins(), other.pins()
        return Proof(
            self.holders + other.holders,
            self.referents + other.referents,
            self.models + other.models,
            self.fields + other.fields,
            self.empty + other.empty,
            self.filled + other.filled,
            self.keys + other.keys,
            _Pins(first.is_pinned + second.is_pinned, first.pinned + second.pinned),
        )

    def pins(self) -> _Pins:
        """Return the pins. They are worked out on first use, as many a list never comes again."""
        if self._pins is None:
            is_pinned = [
                item is not None
                and (kind := type(item)) is not str
                and not ((kind is dict or kind is list) and not item)
                for item in self.referents
            ]
            self._pins = _Pins(is_pinned, list(compress(self.referents, is_pinned)))
        return self._pins

    def holds(self) -> bool:
        """Whether nothing has changed, not even a `1` to `True`, which `==` would hide."""
        now = get_referents(*self.holders)
        is_pinned, pinned = self.pins()
        try:
            return (
                all(map(is_, pinned, compress(now, is_pinned)))
                and all(map(is_, map(_fields_of, self.models), self.fields))
                and now == self.referents
                and self._has_same_shape()
            )
        except Exception:  # A text gave way to something that cannot be compared.
            return False

    def holds_equal(self) -> bool:
        """A quicker `holds`, for which an equal object is as good as the same one."""
        return (
            get_referents(*self.holders) == self.referents
            and list(map(_fields_of, self.models)) == self.fields
            and self._has_same_shape()
        )

    def _has_same_shape(self) -> bool:
        return not any(self.empty) and list(map(tuple, self.filled)) == self.keys


class Mutables:
    """The parts that could change, within the values that were copied."""

    __slots__ = ("containers", "models", "objects", "proofs")

    def __init__(self) -> None:
        self.containers: list[Any] = []
        """The plain dicts and lists."""
        self.models: list[Any] = []
        self.objects: list[Any] = []
        """Anything else. No method of theirs is called."""
        self.proofs: list[Proof] = []
        """The proofs of the parts that have one already."""

    def add(self, other: "Mutables") -> None:
        self.containers += other.containers
        self.models += other.models
        self.objects += other.objects
        self.proofs += other.proofs

    def are_plain(self) -> bool:
        """Whether they are all plain dicts and lists."""
        if self.models or self.objects:
            return False
        return all(len(proof.holders) == len(proof.filled) for proof in self.proofs)

    def proofs_after(self, earlier: list[Proof]) -> list[Proof]:
        """Return `earlier`, which hold, and the proofs of these. They merge, so as to stay few."""
        kept, proof = list(earlier), self._proof()
        while kept and len(kept[-1].holders) <= max(2 * len(proof.holders), _ALWAYS_MERGED):
            proof = kept.pop() + proof
        return [*self.proofs, *kept, proof]

    def _proof(self) -> Proof:
        filled = list(filter(None, self.containers))
        empty = list(filterfalse(None, self.containers))
        fields = list(map(_fields_of, self.models))
        holders = filled + fields + self.objects
        keys = list(map(tuple, filled))
        return Proof(holders, get_referents(*holders), self.models, fields, empty, filled, keys)


class Contents:
    """What a step's input holds, which shows whether the step changes it.

    It is checked only once, so it is made with far less work than a `Proof`.
    """

    __slots__ = ("_keys", "_referents", "_seen")

    def __init__(self, seen: Mutables) -> None:
        self._seen = seen
        self._referents, self._keys = self._read()

    def holds(self) -> bool:
        """Whether nothing has changed."""
        referents, keys = self._read()
        if len(referents) != len(self._referents) or False in map(is_, referents, self._referents):
            return False
        return keys == self._keys and all(map(Proof.holds_equal, self._seen.proofs))

    def _read(self) -> tuple[list[Any], list[tuple[Any, ...]]]:
        seen = self._seen
        referents = get_referents(*seen.containers, *map(_fields_of, seen.models), *seen.objects)
        return referents, list(map(tuple, seen.containers))


class CachedList(NamedTuple):
    """A list that was copied before."""

    items: list[Any]
    snapshots: list[Json]
    proofs: list[Proof]
    size: tuple[int, int]
    """The number of items and of characters that the snapshots count for."""
    shorter: "CachedList | None" = None
    """The list that this one extended. Parallel tasks each extend that in their own way."""


_NOTHING_CACHED = CachedList([], [], [], (0, 0))


class SnapshotCache:
    """The lists, messages, secrets and placeholders that one run's snapshots have in common."""

    __slots__ = ("_messages", "_opaque", "lists", "lossy", "secrets")

    def __init__(self) -> None:
        self.lists: dict[int, CachedList | None] = {}
        """By the `id` of their first item. `None` is a list that was met, but has no proof."""
        self.secrets: set[str] = set()
        """The text of each secret that was left out, since it may turn up elsewhere."""
        self.lossy = False
        """Whether something has been cut or redacted."""
        self._messages: dict[tuple[str, ...], Json] = {}
        self._opaque: dict[type, dict[int, tuple[Callable[[], object], int]]] = {}

    def start_of(self, items: list[Any]) -> CachedList:
        """Return the cached list whose very items, unchanged, begin `items`. It may be empty."""
        known = self.lists.get(id(items[0]))
        while known:
            if len(known.items) <= len(items) and all(map(is_, known.items, items)):
                return known if all(map(Proof.holds, known.proofs)) else _NOTHING_CACHED
            known = known.shorter
        return _NOTHING_CACHED

    def note_list(self, items: list[Any], cached: CachedList | None) -> None:
        if len(self.lists) >= _MOST_LISTS:
            self.lists.clear()
        self.lists[id(items[0])] = cached

    def shared_message(self, snapshot: Json, texts: list[str]) -> Json:
        """Return the run's first snapshot that is just like this one, which has these texts.

        A history is often built anew for each call. Those who read the run go by identity, so that
        they read each message once.
        """
        first = self._messages.setdefault(tuple(texts), snapshot)
        # Unlike `==`, this tells 1 from True. Later versions of marshal depend on identity.
        if first is snapshot or marshal.dumps(first, 2) == marshal.dumps(snapshot, 2):
            return first
        return snapshot

    def placeholder_for(self, value: object) -> str:
        """Return an object's placeholder, which has a number from the second of its type on."""
        known = self._opaque.setdefault(type(value), {})
        find, number = known.get(id(value), (None, 0))
        if find is None or find() is not value:
            _, last_number = next(reversed(known.values()), (None, 0))
            number = last_number + 1
            known.pop(id(value), None)  # So that the highest number stays last.
            known[id(value)] = _reference_to(value), number
        name = type(value).__name__
        return mark("object", name if number == 1 else f"{name} #{number}")

    def forget(self) -> None:
        """Let go of the application's objects."""
        self.lists.clear()
        self._messages.clear()
        self._opaque.clear()


def _reference_to(value: object) -> Callable[[], object]:
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value
