"""Counts the habits of some good runs."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from culpable._diagnose.detect import detected
from culpable._model import Json, Run, Step
from culpable._model.methods import traits_of
from culpable._model.run import is_traced
from culpable._scores.counts import Key
from culpable._scores.habits import Habits, checksum_of
from culpable._scores.relations import ANYWHERE, arguments_of, choices_in, labels_in, relations_of
from culpable._scores.sequence import StepSequence, has_returned
from culpable._scores.shapes import Profiler

SIGNS = "signs"
"""Which signs did the agent show?"""
SOURCE = "source"
"""Where in the input did this field of the output come from?"""
ARGUMENT = "argument"
"""Where in the results of earlier tools did this argument come from?"""
MENTION = "mention"
"""Which texts of the output hold this field of the input?"""
BEFORE, AFTER, INSIDE = "before", "after", "inside"
"""Which agents ran before it, after it and inside it?"""
ONCE = "once"
"""Did it return just once?"""
CHOICE = "choice"
"""What was this field of the output, with which label in that field of the input?"""
ROUTE = "route"
"""Where did it route the run, with which label in this field of the input?"""
NEXT = "next"
"""Which step came next, with which label in this field of the output?"""
CONSTANT = "constant"
"""Which number was this field of the output?"""

_PAIRED = (CHOICE, ROUTE, NEXT, CONSTANT)
_STEPS_OF_AN_AGENT = 20
_CALLS = 200


def habits_of(runs: Sequence[Run]) -> Habits:
    """Those of some runs, which are not yet counted in `runs`."""
    runs = sorted(runs, key=lambda run: run.id)
    found = Habits()
    inputs: dict[str, list[tuple[Json, int]]] = defaultdict(list)
    changes: dict[str, list[tuple[Json, int]]] = defaultdict(list)
    for place, run in enumerate(runs):
        sequence, checksum = StepSequence(run), checksum_of(run.id)
        answers = _signs(run)
        for key, ways in _answers(sequence):
            if key not in answers:
                answers[key] = ways
            elif key[1] in _PAIRED:
                answers[key] |= ways
            else:  # A way counts for a run if each of the agent's steps took it.
                answers[key] &= ways
        for key, ways in answers.items():
            found.habits[key].add(ways, checksum)
        for step in sequence.steps:
            if has_own_input(step, run):
                inputs[step.label].append((step.input, place))
            if step.changed:
                changes[step.label].append((step.changed, place))
    profiler = Profiler([run.id for run in runs])
    for table, seen in ((found.inputs, inputs), (found.changes, changes)):
        for agent, pairs in seen.items():
            table.rows[agent,] = profiler.shape([v for v, _ in pairs], [at for _, at in pairs])
    return found


def has_own_input(step: Step, run: Run) -> bool:
    """Whether a step's input was put together for it, unlike a graph's state or a transcript."""
    return step.kind == "tool" or not (is_traced(step) or step.kind == "router" or run.transcript)


def pair(label: Json, result: Json) -> str:
    return json.dumps([label, result])


def _signs(run: Run) -> dict[Key, set[str]]:
    # The verdict's warnings would not do: they lack what an earlier baseline made a hint.
    found: dict[Key, set[str]] = {(step.label, SIGNS): set() for step in run.steps}
    kept = (check for check in run.checks if traits_of(check).rediagnosis == "keep")
    for check in (*kept, *detected(run, run.signals, bad=True)):
        if check.status == "fail" and check.step is not None and traits_of(check).is_sign:
            found[run.steps[check.step].label, SIGNS].add(check.category or check.name)
    return found


def _answers(sequence: StepSequence) -> Iterator[tuple[Key, set[str]]]:
    for agent, steps in sequence.by_agent.items():
        returned = list(filter(has_returned, steps))
        if sequence.has_few_names:
            yield (agent, BEFORE), sequence.before(agent)
        if sequence.has_few_names and returned:
            yield (agent, AFTER), sequence.after(agent)
            yield (agent, INSIDE), set(sequence.inside[agent])
            yield (agent, ONCE), {ONCE} if len(returned) == 1 else set()
        for step in returned[:_STEPS_OF_AN_AGENT]:
            if step.kind == "tool" or not sequence.run.transcript:
                yield from _of_step(step, sequence)
    for call, earlier in islice(sequence.calls(), _CALLS):
        relations = arguments_of(call, earlier)
        for path, value in relations.made.items():
            if value not in (0, 1):
                yield (call.label, ARGUMENT, path), relations.sources(path) - {ANYWHERE}


def _of_step(step: Step, sequence: StepSequence) -> Iterator[tuple[Key, set[str]]]:
    relations = relations_of(step)
    agent, labels = step.label, labels_in(relations.given)
    for path, value in relations.made.items():
        if value not in (0, 1):  # These are equal to much by chance, and so are the flags.
            yield (agent, SOURCE, path), relations.sources(path)
    for path in relations.given if relations.texts else ():
        if relations.is_quotable(path) and relations.given[path] not in (0, 1):
            yield (agent, MENTION, path), relations.mentions(path)
    for path, value in choices_in(relations.made).items():
        if type(value) in (int, float):
            yield (agent, CONSTANT, path), {pair(None, value)}
        if relations.given.get(path) != value:
            for at, label in labels.items():
                yield (agent, CHOICE, path, at), {pair(label, value)}
    for at, label in labels.items() if step.goto else ():
        yield (agent, ROUTE, "", at), {pair(label, ", ".join(sorted(set(step.goto))))}
    if not step.goto and (following := sequence.next_to.get(step.index)):
        for at, label in labels_in(relations.made).items():
            yield (agent, NEXT, "", at), {pair(label, following.label)}
