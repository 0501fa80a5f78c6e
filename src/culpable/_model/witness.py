"""Proof that some objects have not changed, far cheaper than reading them again."""

from gc import get_referents
from operator import is_
from typing import Any


class Witness:
    """Remembers what each of some dicts, lists and objects held.

    `==` alone would hide a `1` that became `True`, and would call users' `__eq__`. So this first
    asks the interpreter for everything the objects refer to, in one call, and compares identities.
    The shallow copies then show what that leaves out: keys, and where each container ends.
    """

    __slots__ = ("_copies", "_referents", "containers", "objects")

    def __init__(self, containers: list[Any], objects: list[Any]) -> None:
        self.containers = containers
        self.objects = objects
        self._copies = [each.copy() for each in containers]
        self._referents = get_referents(*containers), get_referents(*objects)

    def holds(self) -> bool:
        for then, live in zip(self._referents, (self.containers, self.objects), strict=True):
            now = get_referents(*live)
            if len(now) != len(then) or not all(map(is_, now, then)):
                return False
        return self.containers == self._copies

    def joined(self, other: "Witness") -> "Witness":
        both = Witness([], [])
        both.containers = self.containers + other.containers
        both.objects = self.objects + other.objects
        both._copies = self._copies + other._copies
        both._referents = (
            self._referents[0] + other._referents[0],
            self._referents[1] + other._referents[1],
        )
        return both
