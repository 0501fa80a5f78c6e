"""Which recorded step a step of a replay corresponds to."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from culpable._model import Run, Step
from culpable._values.messages import fingerprint


class RecordedRun:
    """A recorded run, indexed for any number of replays."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.children: dict[int | None, list[Step]] = defaultdict(list)
        self._by_name: dict[str, list[Step]] = defaultdict(list)
        self._alike: dict[Hashable, list[Step]] = defaultdict(list)
        for step in run.steps:
            self.children[step.parent].append(step)
            if step.ending == "paused":  # It ran again, from its start, on the resume.
                continue
            for name in {step.agent, *step.aliases}:
                self._by_name[name].append(step)
            for given in (fingerprint(step.input), None):
                self._alike[step.agent, given].append(step)
                self._alike[step.agent, given, step.parent].append(step)

    def named(self, names: Iterable[str]) -> list[Step]:
        return next((self._by_name[name] for name in names if name in self._by_name), [])

    def alike(self, key: Hashable) -> list[Step]:
        """By agent, the fingerprint of the input or `None` for any, and perhaps by parent too."""
        return self._alike.get(key, [])


class Match(NamedTuple):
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
        steps = self._original.named((step.agent, *step.aliases))
        if not steps:
            return Match(None)
        name, given, under = steps[0].agent, fingerprint(step.input), parent and parent.index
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
