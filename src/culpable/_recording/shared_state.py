"""What a call finds on `self`, and what it changes there and in its arguments."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from culpable._model import Json, Step
from culpable._model.bytecode import names_reached
from culpable._model.snapshot.attributes import data_of
from culpable._model.values.changes import change_between
from culpable._model.values.paths import same

SELF = "self"
_NEAR = 32


class Method(NamedTuple):
    """A function, and the object that it was called on."""

    instance: object
    function: object

    def data(self) -> dict[str, object]:
        """Return the plain data on the object, in the attributes that the function uses."""
        return data_of(self.instance, self.function)


class SharedState:
    """The code and the objects behind a run's steps, which tell whose a change in place was."""

    __slots__ = ("_classes", "_instances", "_names", "functions")

    def __init__(self) -> None:
        self.functions: dict[int, object] = {}
        """The function of each step that may share state, by the step's index."""
        self._classes: dict[int, type] = {}
        self._instances: dict[str | None, dict[int, tuple[int, object]]] = {}
        self._names: dict[tuple[int, int], frozenset[str]] = {}

    def note_method(self, step: Step, method: Method) -> int:
        """Note that a step is a method. Return its instance's number among those of its owner."""
        instance = method.instance
        self.functions[step.index] = method.function
        self._classes[step.index] = type(instance)
        known = self._instances.setdefault(step.owner, {})
        # The instance is kept, so that no later object can have its id.
        number, _ = known.setdefault(id(instance), (len(known), instance))
        return number

    def own_part(
        self, changed: dict[str, Json], step: Step, steps: Sequence[Step], ended: Mapping[int, int]
    ) -> dict[str, Json]:
        """Return `changed`, less the keys that only the code of the steps beside this one names.

        Args:
            changed: What changed while the step ran.
            step: The step that is ending.
            steps: The run's steps so far.
            ended: For each step that has ended, how many steps had started by then.
        """
        beside = _running_beside(step, steps, ended)
        if not beside:
            return changed
        own = self._names_in(step.index)
        others = [self._names_in(index) for index in beside]

        def is_theirs(key: str) -> bool:
            return key not in own and any(key in names for names in others)

        kept = {name: _without(change, is_theirs) for name, change in changed.items()}
        return {name: change for name, change in kept.items() if change != {}}

    def forget_objects(self) -> None:
        """Let go of the application's objects."""
        self.functions.clear()
        self._instances.clear()

    def _names_in(self, index: int) -> Container[str]:
        """Return the keys and attributes that a step's code names, as far as its code is known."""
        function = self.functions.get(index)
        if function is None:
            return ()
        owner = self._classes.get(index)
        key = id(function), id(owner)
        if key not in self._names:
            self._names[key] = names_reached(function, owner)
        return self._names[key]


def changed_in(before: Json, after: Json, name: str | None) -> dict[str, Json]:
    """Return the part of a step's `changed` for one value, `name`, or for a mapping of several."""
    if same(before, after):
        return {}
    change = change_between(before, after)
    if name is None:
        return change  # type: ignore[no-any-return]
    return {name: change}


def _running_beside(step: Step, steps: Sequence[Step], ended: Mapping[int, int]) -> list[int]:
    """Return the nearby steps that ran while this one did, neither within it nor around it."""
    family = {step.index}
    for later in steps[step.index + 1 :]:
        if later.parent in family:
            family.add(later.index)
    outer = step.parent
    while outer is not None:
        family.add(outer)
        outer = steps[outer].parent
    near = range(max(0, step.index - _NEAR), min(len(steps), step.index + _NEAR))
    overlapping = [index for index in near if ended.get(index, len(steps)) > step.index]
    return [index for index in overlapping if index not in family]


def _without(change: Json, is_theirs: Callable[[str], bool]) -> Json:
    if not isinstance(change, dict):
        return change
    kept = {k: _without(item, is_theirs) for k, item in change.items() if not is_theirs(k)}
    return {key: item for key, item in kept.items() if item != {} or change[key] == {}}
