"""Proof that some objects have not changed, far cheaper than reading them again."""

from gc import get_referents
from itertools import filterfalse
from operator import attrgetter, is_
from typing import Any

_fields_of = attrgetter("__dict__")


class Witness:
    """Remembers what some dicts, lists, pydantic models and other objects held.

    The interpreter tells all that they refer to in one call. Equal text is as good as the same
    text, but anything else must be the very same object: `==` would hide a `1` that became `True`.
    Shallow copies show what that leaves out: keys, and where each container ends.
    """

    __slots__ = (
        "_copies",
        "_empty",
        "_fields",
        "_filled",
        "_holders",
        "_pinned",
        "_places",
        "_referents",
        "seen",
    )

    def __init__(self, seen: "Seen") -> None:
        self.seen = seen
        self._empty = list(filterfalse(None, seen.containers))
        self._filled = list(filter(None, seen.containers))
        self._copies = [each.copy() for each in self._filled]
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
                and not any(self._empty)
                and all(map(is_, map(now.__getitem__, self._places), self._pinned))
                and all(map(is_, map(_fields_of, self.seen.models), self._fields))
                and now == self._referents
                and self._filled == self._copies
            )
        except Exception:  # Text gave way to something that cannot be compared.
            return False


class Seen:
    """All that can change within the values that were read."""

    __slots__ = ("containers", "models", "objects", "witnesses")

    def __init__(self) -> None:
        self.containers: list[Any] = []
        self.models: list[Any] = []
        self.objects: list[Any] = []
        self.witnesses: list[Witness] = []
        """Of the parts that have one already."""

    def add(self, other: "Seen") -> None:
        self.containers += other.containers
        self.models += other.models
        self.objects += other.objects
        self.witnesses += other.witnesses

    def witnessed_after(self, earlier: list[Witness]) -> list[Witness]:
        """`earlier`, which hold, and witnesses of this. Small ones merge, so that they stay few."""
        kept, inner = list(earlier), self.witnesses
        self.witnesses = []
        while kept and len(kept[-1].seen) <= 2 * len(self):
            self.add(kept.pop().seen)
        return [*inner, *kept, Witness(self)]

    def __len__(self) -> int:
        return len(self.containers) + len(self.models) + len(self.objects)
