"""Which recorded step a step of a replay corresponds to."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from culpable._contracts.spec import Spec, named
from culpable._model import Run, Step
from culpable._model.run import is_tool, label_of, names_of_step
from culpable._model.values.changes import keys_in
from culpable._model.values.messages import fingerprint


class RecordedRun:
    """A recorded run, indexed for any number of replays."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._has_changes = any(step.changed for step in run.steps)
        self.children: dict[int | None, list[Step]] = defaultdict(list)
        self._by_name: dict[str, list[Step]] = defaultdict(list)
        self._alike: dict[Hashable, list[Step]] = defaultdict(list)
        for step in run.steps:
            self.children[step.parent].append(step)
            if step.ending == "paused":  # It ran again, from its start, on the resume.
                continue
            for name in {step.label, step.agent, *step.aliases}:
                self._by_name[name].append(step)
            for given in (fingerprint(step.input), None):
                self._alike[step.label, given].append(step)
                self._alike[step.label, given, step.parent].append(step)

    def named(self, names: Iterable[str]) -> list[Step]:
        return next((self._by_name[name] for name in names if name in self._by_name), [])

    def calls_like(self, step: Step) -> list[Step]:
        """Returns the recorded calls of a step's agent, also from before it became a method."""
        names = (step.agent, *step.aliases)
        if step.owner and (found := self.named(label_of(name, step.owner) for name in names)):
            return found
        found = self.named(names)
        is_renamed = len({each.owner for each in found}) == 1
        return found if is_renamed else [each for each in found if not each.owner]

    def danger_of(
        self, step: Step, agents: Mapping[str, Spec]
    ) -> Literal["effects", "tool"] | None:
        """Returns why a step must not run again, or `None` if it may.

        The record, today's code and `agents` can each mark it as having effects.
        """
        given = named(agents, *names_of_step(step)) or Spec()
        steps = (step, *self.calls_like(step)[:1])
        effects = [given.effects, *(each.effects for each in steps)]
        if True in effects:
            return "effects"
        if False not in effects and (given.role == "tool" or any(map(is_tool, steps))):
            return "tool"
        return None

    def shares_state(self, step: Step) -> bool:
        """Whether a step or one within it changed state, or one within it read state."""
        waiting = [step]
        while waiting:
            each = waiting.pop()
            if each.changed or (each is not step and each.state and self._has_changes):
                return True
            waiting += self.children.get(each.index, ())
        return False

    def needs_changes_of(self, step: Step) -> Step | None:
        """The later agent, if any, that was seen to use what a step changed in place."""
        written = {*(step.changed or ()), *(key for key, _ in keys_in(step.changed))}
        if not written:
            return None
        for edge in self.run.edges:
            reader = self.run.steps[edge.target]
            is_run = not (is_tool(reader) or reader.effects)
            if edge.source == step.index and is_run and not written.isdisjoint(edge.fields):
                return reader
        return None

    def alike(self, key: Hashable) -> list[Step]:
        """By agent, the fingerprint of the input or `None` for any, and perhaps by parent too."""
        return self._alike.get(key, [])


class Match(NamedTuple):
    """The recorded step, if any, that a step of a replay corresponds to."""

    step: Step | None
    same: bool = False
    """It had the same input."""
    again: bool = False
    """An earlier step of the replay has already stood for it."""


class Matcher:
    """Pairs the steps of one replay with recorded ones: by input if it can, else by turn."""

    def __init__(self, original: RecordedRun) -> None:
        self._original = original
        self._exactly: set[int] = set()
        self._at_all: set[int] = set()
        self._left: dict[Hashable, Iterator[Step]] = {}

    def match(self, step: Step, parent: Step | None) -> Match:
        """`parent` is the recorded step that this one's parent stands for."""
        steps = self._original.calls_like(step)
        if not steps:
            return Match(None)
        name, given, under = steps[0].label, fingerprint(step.input), parent and parent.index
        for wanted, taken in ((given, self._exactly), (None, self._at_all)):
            for key in ((name, wanted, under), (name, wanted)):
                left = self._left.setdefault(key, iter(self._original.alike(key)))
                if found := next((each for each in left if each.index not in taken), None):
                    taken.add(found.index)
                    self._at_all.add(found.index)
                    return Match(found, same=wanted is not None)
            if wanted and (equal := self._original.alike((name, wanted))):
                return Match(equal[-1], same=True, again=True)
        return Match(steps[-1], again=True)

    def take(self, step: Step) -> None:
        self._exactly.add(step.index)
        self._at_all.add(step.index)
