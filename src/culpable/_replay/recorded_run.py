"""A recorded run as its replays see it, and which of its steps each of theirs corresponds to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from culpable._contracts.spec import Spec
from culpable._model import Run, Step
from culpable._model.run import is_tool, label_of
from culpable._model.values.changes import keys_in
from culpable._model.values.messages import fingerprint
from culpable._replay.declaration import Danger, danger_in, spec_for
from culpable._replay.escapes import escape_during


class _Search(NamedTuple):
    """What a recorded step must have, to match."""

    label: str
    input: str | None
    """The fingerprint of its input, or `None` for any."""
    parent: int | None = -1
    """The index of its parent, `None` for no parent, or -1 for any."""


class RecordedRun:
    """A recorded run, indexed for any number of replays. `agents` are today's specs."""

    def __init__(self, run: Run, agents: Mapping[str, Spec]) -> None:
        self.run = run
        self.escape = escape_during(run, agents)
        """The last action that ran outside the run while that went on."""
        self.children: dict[int | None, list[Step]] = defaultdict(list)
        self.candidates: dict[_Search, list[Step]] = defaultdict(list)
        self._agents = agents
        self._has_changes = any(step.changed for step in run.steps)
        self._by_name: dict[str, list[Step]] = defaultdict(list)
        for step in run.steps:
            self.children[step.parent].append(step)
            if step.ending == "paused":  # It ran again, from its start, on the resume.
                continue
            for name in {step.label, step.agent, *step.aliases}:
                self._by_name[name].append(step)
            for given in (fingerprint(step.input), None):
                self.candidates[_Search(step.label, given)].append(step)
                self.candidates[_Search(step.label, given, step.parent)].append(step)

    def calls_like(self, step: Step) -> list[Step]:
        """Return the recorded calls of a step's agent, also from before it became a method."""
        names = [step.agent, *step.aliases]
        if step.owner:
            calls = self._calls_under_first([label_of(name, step.owner) for name in names])
            if calls:
                return calls
        calls = self._calls_under_first(names)
        if len({call.owner for call in calls}) == 1:  # Its class may have been renamed.
            return calls
        return [call for call in calls if not call.owner]

    def _calls_under_first(self, names: list[str]) -> list[Step]:
        return next((self._by_name[name] for name in names if name in self._by_name), [])

    def danger_of(self, step: Step) -> Danger | None:
        """Return why a step must not run again. Today's code, `agents` or the record can say so."""
        return danger_in(step, spec_for(step, self._agents), *self.calls_like(step)[:1])

    def shares_state(self, step: Step) -> bool:
        """Whether a step or one within it changed state, or one within it read state."""
        waiting = [step]
        while waiting:
            inner = waiting.pop()
            if inner.changed or (inner is not step and inner.state and self._has_changes):
                return True
            waiting += self.children.get(inner.index, ())
        return False

    def reader_of_changes(self, step: Step) -> Step | None:
        """Return the later agent, if any, that was seen to use what a step changed in place."""
        written = {*(step.changed or ()), *(key for key, _ in keys_in(step.changed))}
        if not written:
            return None
        for edge in self.run.edges:
            reader = self.run.steps[edge.target]
            is_run = not (is_tool(reader) or reader.effects)
            if edge.source == step.index and is_run and not written.isdisjoint(edge.fields):
                return reader
        return None


class Match(NamedTuple):
    """The recorded step, if any, that a step of a replay corresponds to."""

    step: Step | None
    has_same_input: bool = False
    is_repeat: bool = False
    """An earlier step of the replay has already stood for it."""


class Matcher:
    """Pairs the steps of one replay with recorded ones: by input if it can, else by turn."""

    def __init__(self, original: RecordedRun) -> None:
        self._original = original
        self._taken_by_input: set[int] = set()
        self._taken: set[int] = set()
        self._unseen: dict[_Search, Iterator[Step]] = {}

    def match(self, step: Step, parent: Step | None) -> Match:
        """Return the match of `step`, whose parent stands for the recorded step `parent`."""
        calls = self._original.calls_like(step)
        if not calls:
            return Match(None)
        by_input = _Search(calls[0].label, fingerprint(step.input))
        found = self._first_free(by_input, parent, self._taken_by_input)
        if found:
            self.take(found)
            return Match(found, has_same_input=True)
        equal = self._original.candidates[by_input]
        if equal:
            return Match(equal[-1], has_same_input=True, is_repeat=True)
        found = self._first_free(by_input._replace(input=None), parent, self._taken)
        if found:
            self._taken.add(found.index)
            return Match(found)
        return Match(calls[-1], is_repeat=True)

    def take(self, recorded: Step) -> None:
        """Note that a step of the replay stands for this one, with the same input."""
        self._taken_by_input.add(recorded.index)
        self._taken.add(recorded.index)

    def _first_free(self, search: _Search, parent: Step | None, taken: set[int]) -> Step | None:
        """Return the first candidate that is not taken, and one under `parent` if there is one."""
        for key in (search._replace(parent=parent.index if parent else None), search):
            for step in self._unseen.setdefault(key, iter(self._original.candidates[key])):
                if step.index not in taken:
                    return step
        return None
