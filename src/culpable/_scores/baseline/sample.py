"""Draws a sample from a stream of good runs, and counts the habits of their agents.

A scorecard saves these counts, and a baseline learns its rules from them.
"""

import marshal
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

from culpable._attribution.diagnosis.detect import detected
from culpable._model import Run, Verdict
from culpable._model.methods import traits_of
from culpable._model.run import has_returned
from culpable._scores.baseline.lookups import PAIRED, pairs_in
from culpable._scores.baseline.order import StepSequence, has_own_input
from culpable._scores.baseline.rules import Habit, checksum_of
from culpable._scores.baseline.sources import ANYWHERE, ARGUMENT, SOURCE, arguments_of, relations_of
from culpable._scores.counts import Key, Sum, Table, tables
from culpable._scores.shapes import Column, ValueShape, shape_of
from culpable._scores.tally import is_good

SIGNS = "signs"
"""The question: which signs did the agent show?"""

_MOST_RUNS = 600
"""The most runs in a sample. Past that, it is thinned to a quarter."""
_BYTES_WAITING = 3_000_000
_BYTES_A_STEP = 400
_STEPS_OF_AN_AGENT = 20
_CALLS = 200


@dataclass(slots=True)
class Habits(Sum):
    """The habits of every agent in some runs."""

    runs: int = 0
    habits: Table[Habit] = field(default_factory=tables(Habit, 8000))
    """By agent, question, and the one or two fields that it is about."""
    inputs: Table[ValueShape] = field(default_factory=tables(ValueShape, 2000))
    """By agent. A graph's nodes have none: what they receive, other nodes wrote."""
    changes: Table[ValueShape] = field(default_factory=tables(ValueShape, 2000))
    """By agent: what it wrote in place, where it did."""


@dataclass(slots=True)
class Sample(Sum):
    """The habits of the runs in the strata from `lowest` up, whatever order the runs came in."""

    lowest: int = 0
    strata: dict[str, Habits] = field(default_factory=dict)

    def merge(self, other: Self) -> None:
        self.lowest = max(self.lowest, other.lowest)
        for stratum, habits in other.strata.items():
            if int(stratum) >= self.lowest:
                self.strata.setdefault(stratum, Habits()).merge(habits)
        self.strata = {at: each for at, each in self.strata.items() if int(at) >= self.lowest}
        self.thin()

    def thin(self) -> None:
        """Drop the lowest strata until the rest are few enough."""
        while sum(each.runs for each in self.strata.values()) > _MOST_RUNS:
            dropped = min(self.strata, key=int)
            del self.strata[dropped]
            self.lowest = int(dropped) + 1

    def whole(self) -> Habits:
        """Return the habits of all the strata together."""
        return Habits.total_of(self.strata.values())


class Sampler:
    """Builds the `Sample` of the runs that are added to it.

    Most runs that are drawn are dropped again as more come, so they wait unexamined while they fit.
    """

    def __init__(self) -> None:
        self._sample = Sample()
        self._waiting: dict[str, list[Run]] = defaultdict(list)
        self._bytes: dict[str, int] = defaultdict(int)

    def sampling(self, verdicts: Iterable[Verdict]) -> Iterator[Verdict]:
        """Yield the verdicts, and draw from their good runs meanwhile."""
        for verdict in verdicts:
            if is_good(verdict):
                self._add(verdict.run)
            yield verdict

    def _add(self, run: Run) -> None:
        sample = self._sample
        number = _stratum_of(run.id)
        if number < sample.lowest:
            return
        stratum = str(number)
        self._waiting[stratum].append(run)
        self._bytes[stratum] += _bytes_in(run)
        if stratum not in sample.strata:
            sample.strata[stratum] = Habits()
        sample.strata[stratum].runs += 1
        sample.thin()
        for dropped in self._waiting.keys() - sample.strata.keys():
            del self._waiting[dropped], self._bytes[dropped]
        if sum(self._bytes.values()) > _BYTES_WAITING:
            self._examine()

    def finished(self) -> Sample:
        self._examine()
        return self._sample

    def _examine(self) -> None:
        for stratum, runs in self._waiting.items():
            self._sample.strata[stratum].merge(_habits_of(runs))
        self._waiting.clear()
        self._bytes.clear()


def _stratum_of(run_id: str) -> int:
    """Return 0 for three runs in four, 1 for three in four of the rest, and so on."""
    # Ids that count up differ in few bits, which the multiplication spreads.
    return (32 - (checksum_of(run_id) * 0x9E3779B1 & 0xFFFFFFFF).bit_length()) // 2


def _bytes_in(run: Run) -> int:
    values = [run.input, run.output, *((step.input, step.output) for step in run.steps)]
    try:
        return len(marshal.dumps(values)) + _BYTES_A_STEP * len(run.steps)
    except ValueError:  # A run that was built by hand may hold anything.
        return _BYTES_WAITING


def _habits_of(runs: Sequence[Run]) -> Habits:
    """Return the habits of some runs. `Habits.runs` stays 0, as the sampler has counted them."""
    runs = sorted(runs, key=lambda run: run.id)
    ids = [run.id for run in runs]
    habits = Habits()
    inputs: dict[Key, Column] = defaultdict(lambda: Column(ids))
    changes: dict[Key, Column] = defaultdict(lambda: Column(ids))
    for position, run in enumerate(runs):
        sequence, checksum = StepSequence(run), checksum_of(run.id)
        for key, ways in _ways_in(sequence).items():
            habits.habits[key].add(ways, checksum)
        for step in sequence.steps:
            if has_own_input(step, run):
                inputs[step.label,].append(step.input, position)
            if step.changed:
                changes[step.label,].append(step.changed, position)
    habits.inputs.rows = {key: shape_of(column) for key, column in inputs.items()}
    habits.changes.rows = {key: shape_of(column) for key, column in changes.items()}
    return habits


def _ways_in(sequence: StepSequence) -> dict[Key, set[Any]]:
    """Return the ways that one run took, by agent, question and fields."""
    found = _signs_in(sequence.run)
    for key, ways in _answers(sequence):
        if key not in found:
            found[key] = ways
        elif key[1] in PAIRED:
            found[key] |= ways
        else:  # A way counts for a run only if each of the agent's steps took it.
            found[key] &= ways
    return found


def _signs_in(run: Run) -> dict[Key, set[Any]]:
    # The verdict's warnings would not do: they lack what an earlier baseline made a hint.
    found: dict[Key, set[Any]] = {(step.label, SIGNS): set() for step in run.steps}
    kept = (check for check in run.checks if traits_of(check).rediagnosis == "keep")
    for check in (*kept, *detected(run, run.signals, bad=True)):
        if check.status == "fail" and check.step is not None and traits_of(check).is_sign:
            found[run.steps[check.step].label, SIGNS].add(check.category or check.name)
    return found


def _answers(sequence: StepSequence) -> Iterator[tuple[Key, set[Any]]]:
    """Yield each question that comes up in a run, by agent, with the ways of one step."""
    run = sequence.run
    for agent, question, names in sequence.ways():
        yield (agent, question), names
    for agent, steps in sequence.by_agent.items():
        for step in islice(filter(has_returned, steps), _STEPS_OF_AN_AGENT):
            if run.transcript and step.kind != "tool":
                continue
            relations = relations_of(step)
            for path, sources in relations.possible_sources():
                yield (agent, SOURCE, path), sources
            for key, pair in pairs_in(step, relations, sequence.next_to.get(step.index)):
                yield (agent, *key), {pair}
    for index, earlier in islice(sequence.tools_before.items(), _CALLS):
        call = run.steps[index]
        for path, sources in arguments_of(call, earlier).possible_sources():
            yield (call.label, ARGUMENT, path), sources - {ANYWHERE}
