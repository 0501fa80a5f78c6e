"""Which recorded step a step of a replay corresponds to."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from culpable._judging.messages import tidied
from culpable._model import Json, Run, Step
from culpable._replay.rebuild import digest


def essence(value: Json) -> str:
    """Equal for data that differs at most in the ids and counts which messages get on each run."""
    return digest(tidied(value))


class Script:
    """A recorded run, indexed for any number of replays."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.children: dict[int | None, list[Step]] = defaultdict(list)
        self._by_name: dict[str, list[Step]] = defaultdict(list)
        self._inputs: dict[int, str] = {}
        for step in run.steps:
            self.children[step.parent].append(step)
            if step.ending != "paused":  # It ran again, from its start, on the resume.
                for name in {step.agent, *step.aliases}:
                    self._by_name[name].append(step)

    def named(self, names: Iterable[str]) -> list[Step]:
        return next((self._by_name[name] for name in names if name in self._by_name), [])

    def input_of(self, step: Step) -> str:
        if step.index not in self._inputs:
            self._inputs[step.index] = essence(step.input)
        return self._inputs[step.index]


class Match(NamedTuple):
    step: Step | None
    same: bool = False
    """It had the same input."""
    again: bool = False
    """An earlier step of the replay has already stood for it."""


class Matcher:
    """Pairs the steps of one replay with recorded ones: by input if it can, else by turn."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._exactly: set[int] = set()
        self._by_turn: set[int] = set()

    def match(self, step: Step, parent: Step | None) -> Match:
        """`parent` is the recorded step that this one's parent stands for."""
        script, given = self._script, essence(step.input)
        under = parent.index if parent else None
        steps = sorted(script.named((step.agent, *step.aliases)), key=lambda s: s.parent != under)
        equal = [each for each in steps if script.input_of(each) == given]
        for each in equal:
            if each.index not in self._exactly:
                self.take(each)
                return Match(each, same=True)
        if equal:
            return Match(equal[-1], same=True, again=True)
        for each in steps:
            if each.index not in self._exactly and each.index not in self._by_turn:
                self._by_turn.add(each.index)
                return Match(each)
        return Match(steps[-1], again=True) if steps else Match(None)

    def take(self, step: Step) -> None:
        self._exactly.add(step.index)
