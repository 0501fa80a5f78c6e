"""What one run's snapshots remember of each other."""

import weakref
from collections.abc import Callable
from operator import is_
from typing import Any, NamedTuple

from culpable._model.marks import mark
from culpable._model.record import Json
from culpable._model.witness import Witness


class Shared(NamedTuple):
    items: list[Any]
    snapshots: list[Json]
    witnesses: list[Witness]
    size: tuple[int, int]

    def begins(self, items: list[Any]) -> bool:
        """Whether `items` starts with these very items, none of which has changed."""
        same = len(self.items) <= len(items) and all(map(is_, self.items, items))
        return same and all(map(Witness.holds, self.witnesses))


NOTHING_SHARED = Shared([], [], [], (0, 0))


class Memory:
    """What the walks of one run have in common."""

    __slots__ = ("_opaque", "lossy", "secrets", "shared")

    def __init__(self) -> None:
        self.shared: dict[int, Shared | None] = {}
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
