"""Draws a sample from a stream of good runs, and counts their habits."""

import marshal
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeAlias

from culpable._attribution.diagnosis.detect import detected
from culpable._model import Run, Step, Verdict
from culpable._model.methods import traits_of
from culpable._model.run import has_returned
from culpable._scores.baseline.habits.counts import (
    AFTER,
    ARGUMENT,
    BEFORE,
    CHOICE,
    CONSTANT,
    INSIDE,
    NEXT,
    ONCE,
    PAIRED,
    ROUTE,
    SIGNS,
    SOURCE,
    Habits,
    Sample,
    Way,
    checksum_of,
    pair,
    stratum_of,
)
from culpable._scores.baseline.habits.relations import (
    ANYWHERE,
    arguments_of,
    choices_in,
    labels_in,
    relations_of,
)
from culpable._scores.baseline.habits.sequence import StepSequence, has_own_input, route_from
from culpable._scores.counts import Key
from culpable._scores.shapes import Column, shape_of
from culpable._scores.tally import is_good

_BYTES_WAITING = 3_000_000
_BYTES_A_STEP = 400
_STEPS_OF_AN_AGENT = 20
_CALLS = 200
_EQUAL_BY_CHANCE = (0, 1)
"""These are equal to much by chance, and so are the flags, which equal them."""

_Answer: TypeAlias = tuple[Key, set[Way]]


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
        number = stratum_of(run.id)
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


def _ways_in(sequence: StepSequence) -> dict[Key, set[Way]]:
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


def _signs_in(run: Run) -> dict[Key, set[Way]]:
    # The verdict's warnings would not do: they lack what an earlier baseline made a hint.
    found: dict[Key, set[Way]] = {(step.label, SIGNS): set() for step in run.steps}
    kept = (check for check in run.checks if traits_of(check).rediagnosis == "keep")
    for check in (*kept, *detected(run, run.signals, bad=True)):
        if check.status == "fail" and check.step is not None and traits_of(check).is_sign:
            found[run.steps[check.step].label, SIGNS].add(check.category or check.name)
    return found


def _answers(sequence: StepSequence) -> Iterator[_Answer]:
    for agent, steps in sequence.by_agent.items():
        returned = list(filter(has_returned, steps))
        if sequence.has_few_names:
            yield (agent, BEFORE), {*sequence.before(agent)}
        if sequence.has_few_names and returned:
            yield (agent, AFTER), {*sequence.after(agent)}
            yield (agent, INSIDE), {*sequence.inside[agent]}
            yield (agent, ONCE), {ONCE} if len(returned) == 1 else set()
        for step in returned[:_STEPS_OF_AN_AGENT]:
            if step.kind == "tool" or not sequence.run.transcript:
                yield from _answers_of_step(step, sequence)
    for call, earlier in islice(sequence.calls(), _CALLS):
        relations = arguments_of(call, earlier)
        for path, value in relations.made.items():
            if value not in _EQUAL_BY_CHANCE:
                yield (call.label, ARGUMENT, path), {*(relations.sources(path) - {ANYWHERE})}


def _answers_of_step(step: Step, sequence: StepSequence) -> Iterator[_Answer]:
    agent, relations = step.label, relations_of(step)
    for path, value in relations.made.items():
        if value not in _EQUAL_BY_CHANCE:
            yield (agent, SOURCE, path), {*relations.sources(path)}
    labels = labels_in(relations.given)
    for path, value in choices_in(relations.made).items():
        if type(value) in (int, float):
            yield (agent, CONSTANT, path), {pair(None, value)}
        if relations.given.get(path) != value:
            for label_path, label in labels.items():
                yield (agent, CHOICE, path, label_path), {pair(label, value)}
    if step.goto:
        for label_path, label in labels.items():
            yield (agent, ROUTE, "", label_path), {pair(label, route_from(step))}
    elif step.index in sequence.next_to:
        following = sequence.next_to[step.index].label
        for label_path, label in labels_in(relations.made).items():
            yield (agent, NEXT, "", label_path), {pair(label, following)}
