"""What a call finds on `self`, and what it changes there and in its arguments."""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from culpable._model import Json
from culpable._model.snapshot.attributes import data_of
from culpable._model.values.changes import change_between
from culpable._model.values.paths import same

SELF = "self"


class Method(NamedTuple):
    """A function, and the object that it was called on."""

    instance: object
    function: object

    def data(self) -> dict[str, object]:
        return data_of(self.instance, self.function)


def changed_in(before: Json, after: Json, name: str | None) -> dict[str, Json]:
    """The part of a step's `changed` for one value, `name`, or for a mapping of several."""
    if same(before, after):
        return {}
    change = change_between(before, after)
    return change if name is None else {name: change}


def without_others(
    changed: dict[str, Json], own: Container[str], others: Sequence[Container[str]]
) -> dict[str, Json]:
    """`changed`, less the keys that only the code of the steps which ran beside it names."""

    def is_theirs(key: str) -> bool:
        return key not in own and any(key in names for names in others)

    kept = {name: _without(change, is_theirs) for name, change in changed.items()}
    return {name: change for name, change in kept.items() if change != {}}


def _without(change: Json, is_theirs: Callable[[str], bool]) -> Json:
    if not isinstance(change, dict):
        return change
    kept = {k: _without(item, is_theirs) for k, item in change.items() if not is_theirs(k)}
    return {key: item for key, item in kept.items() if item != {} or change[key] == {}}
