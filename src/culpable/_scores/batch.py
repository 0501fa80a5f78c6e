"""Counts verdicts into a tally.

Runs with one structure differ only in a few values. Those are gathered in rows and counted a column
at a time, so that a run costs little more than reading it.
"""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import compress
from operator import attrgetter, itemgetter, ne
from typing import Any, NamedTuple

from culpable._model import Json, Run, Verdict
from culpable._model.cause import label_in
from culpable._model.fingerprints import field_of
from culpable._model.graph.step_results import step_results
from culpable._model.guards import guard_actions
from culpable._model.methods import ACCEPTS, traits_of
from culpable._model.run import is_traced, label_of
from culpable._model.text import shortened
from culpable._model.verdict import key_of
from culpable._model.workers import Workers
from culpable._scores import run_summary
from culpable._scores.counts import Key, LatestText
from culpable._scores.habits.sampling import Sampler
from culpable._scores.shapes import Profiler
from culpable._scores.tally import GOOD, INPUT, Cohort, Tally

_RUNS = 2000
_SECONDS = 0.1
_MOST_TOKENS = 10**10
_PASSED = {"passed": True, "attributed": False, "unexplained": False}
_OF_STEP = attrgetter("output", "latency_ms", "tokens_in", "tokens_out")


def tally_of(verdicts: Iterable[Verdict], *, with_habits: bool = True) -> Tally:
    """Returns the counts of some verdicts, in one pass and in bounded memory.

    Args:
        verdicts: The verdicts.
        with_habits: Whether to count the habits of a sample of the good runs. Only a `Baseline`
            reads them, and in a few hundred long chats they take most of the time.
    """
    total, batch, sampler = Tally(), _Batch(), Sampler()
    for verdict in verdicts:
        batch.add(verdict)
        if with_habits and _is_good(verdict):
            sampler.add(verdict.run)
        # Large runs take long to read, so a limit on time keeps a batch small in memory.
        if len(batch.ids) == _RUNS or time.monotonic() > batch.deadline:
            total.merge(batch.finished())
            batch = _Batch()
    total.merge(batch.finished())
    total.sample = sampler.finished()
    return total


def _is_good(verdict: Verdict) -> bool:
    return verdict.status in GOOD and verdict.run.ending == "returned"


class _Columns(NamedTuple):
    """The runs of a group, sorted by id. A column has one value for each run."""

    ids: Sequence[str]
    arrivals: Sequence[int]
    """Each run's place in the batch, in the order of arrival."""
    inputs: Sequence[Json]
    times: Sequence[float | None]
    outputs: Sequence[Sequence[Json]]
    """A column for each step, as in the next three."""
    latencies: Sequence[Sequence[float | None]]
    tokens_in: Sequence[Sequence[int | None]]
    tokens_out: Sequence[Sequence[int | None]]
    unfed: Sequence[Sequence[Json]]
    """A column of inputs for each step of `_Group.unfed`."""


class _Group:
    """The runs of a batch that have one structure."""

    def __init__(self, first: Verdict) -> None:
        run = first.run
        self.first = first
        self.guard_actions = guard_actions(first)
        self.passed = _PASSED.get(first.status)
        self.cohort = "good" if _is_good(first) else first.status
        self.workers = workers = Workers(run)
        self.steps = [step for step in run.steps if step.index not in workers.plumbing]
        """The steps that have a row of their own in a scorecard."""
        self.versions = run_summary.versions(run, workers)
        names: dict[int | None, str] = {at: workers.name(at) for at in range(len(run.steps))}
        names[None] = INPUT
        handoffs = run_summary.handoffs(first, workers)
        self.handoffs = [((names[h.source], names[h.target]), h) for h in handoffs]
        self.broken = [(key, each.broken) for key, each in self.handoffs if each.broken]
        fed = {edge.target for edge in run.edges if edge.observed}
        self.unfed = [
            step.index
            for step in self.steps
            if step.index not in fed and step.kind != "model" and not is_traced(step)
        ]
        """The steps whose input came from code that is no step, which no other shape covers."""
        self.rows: list[list[Any]] = []
        """For each run, all that differs between them. `columns` says what is where."""

    def add(self, run: Run, arrival: int) -> None:
        row = [run.id, arrival, run.input, run.latency_ms]
        for step in run.steps:
            row += _OF_STEP(step)
        for index in self.unfed:
            row.append(run.steps[index].input)
        self.rows.append(row)

    def columns(self) -> _Columns:
        self.rows.sort(key=itemgetter(0))
        ids, arrivals, inputs, times, *rest = zip(*self.rows, strict=True)
        end = 4 * len(self.first.run.steps)
        return _Columns(
            ids,
            arrivals,
            inputs,
            times,
            outputs=rest[0:end:4],
            latencies=rest[1:end:4],
            tokens_in=rest[2:end:4],
            tokens_out=rest[3:end:4],
            unfed=rest[end:],
        )


class _Batch:
    """Some verdicts, which wait in groups until `finished` counts them."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.deadline = time.monotonic() + _SECONDS
        self._tally = Tally()
        self._groups: dict[Hashable, _Group] = {}
        self._cohorts = {"good": self._tally.good, "unexplained": self._tally.unexplained}
        self._values: dict[tuple[str, Key], tuple[list[Json], list[int]]]
        self._values = defaultdict(lambda: ([], []))

    def add(self, verdict: Verdict) -> None:
        run = verdict.run
        group = self._group_of(verdict)
        group.add(run, arrival=len(self.ids))
        self.ids.append(run.id)
        for key, places in group.broken:
            problems = (each for at in places for each in verdict.checks[at].problems)
            for path in set(map(field_of, problems)):
                self._tally.edges[key].fields[path,].add([run.id])
        for action, count in group.guard_actions.items():
            self._tally.guards[tuple(action)].add([run.id] * count)
        if group.passed is False:
            self._add_failure(verdict, group)

    def _group_of(self, verdict: Verdict) -> _Group:
        key = run_summary.structure_of(verdict)
        group = self._groups.get(key)
        if group is None:
            group = self._groups[key] = _Group(verdict)
        return group

    def finished(self) -> Tally:
        order = sorted(range(len(self.ids)), key=self.ids.__getitem__)
        ranks = dict(zip(order, range(len(order)), strict=True))
        for group in self._groups.values():
            columns = group.columns()
            self._add_steps(group, columns)
            self._add_names(group, columns.ids)
            self._add_handoffs(group, columns.ids)
            if group.cohort in self._cohorts:
                _add_members(self._cohorts[group.cohort], group, columns.ids)
            self._add_values(group, columns, list(map(ranks.__getitem__, columns.arrivals)))
        profiler = Profiler(sorted(self.ids))
        for (cohort, key), (values, places) in self._values.items():
            shape = profiler.shape(values, places)
            self._tally.shapes[key].merge(shape)
            if cohort in self._cohorts:
                self._cohorts[cohort].shapes.rows[key] = shape
        return self._tally

    def _add_steps(self, group: _Group, columns: _Columns) -> None:
        run, ids = group.first.run, columns.ids
        parents = [step.parent for step in run.steps]
        tokens_in = _tokens_within(parents, columns.tokens_in)
        tokens_out = _tokens_within(parents, columns.tokens_out)
        route = self._tally.routes[run_summary.route_of(run, group.workers)]
        route.results.add(group.passed, ids)
        route.spent.add(ids, columns.times, tokens_in.get(None), tokens_out.get(None))
        results = step_results(group.first, group.workers)
        for step in group.steps:
            node, at = self._tally.nodes[group.workers.name(step.index),], step.index
            node.kind.merge(LatestText(ids[-1], step.kind))
            node.results.add(results[at], ids)
            node.spent.add(ids, columns.latencies[at], tokens_in.get(at), tokens_out.get(at))

    def _add_names(self, group: _Group, ids: Sequence[str]) -> None:
        steps = group.steps
        names = {group.workers.name(step.index) for step in steps}
        self._tally.statuses[group.first.status,].add(ids)
        for name in names:
            self._tally.nodes[name,].runs.add(ids)
        for name, version in group.versions:
            self._tally.nodes[name,].versions[version,].add(ids)
        renamed = {(label_of(old, s.owner), s.label) for s in steps for old in s.aliases}
        for old, new in renamed:
            if old not in names:
                self._tally.aliases[old, new].add(ids)

    def _add_handoffs(self, group: _Group, ids: Sequence[str]) -> None:
        checks = group.first.checks
        accepted = (c.consumer_step for c in checks if traits_of(c) is ACCEPTS and c.answered)
        for index in set(map(group.workers.owner, accepted)):
            if index is not None:
                self._tally.nodes[group.workers.name(index),].accepted.add(ids)
        for key, handoff in group.handoffs:
            link = self._tally.edges[key]
            link.direct += handoff.direct * len(ids)
            link.contract.add(handoff.contract, ids)
            link.judged.add(handoff.judged, ids)

    def _add_values(self, group: _Group, columns: _Columns, places: list[int]) -> None:
        """Gathers the group's values with those of other groups, to be profiled together."""

        def collect(key: Key, values: Sequence[Json], wanted: list[bool] | None = None) -> None:
            kept_places = places
            if wanted is not None:
                values = list(compress(values, wanted))
                kept_places = list(compress(places, wanted))
            if values:
                all_values, all_places = self._values[group.cohort, key]
                all_values.extend(values)
                all_places.extend(kept_places)

        collect((INPUT, INPUT), columns.inputs)
        for step in group.steps:
            outputs = columns.outputs[step.index]
            if step.ending == "returned" and step.error is None:
                collect((step.label, INPUT), outputs)
            elif step.ending == "refused":
                collect((step.label, INPUT), outputs, [each is not None for each in outputs])
        for index, inputs in zip(group.unfed, columns.unfed, strict=True):
            differs_from_the_runs = list(map(ne, inputs, columns.inputs))
            collect((INPUT, group.first.run.steps[index].label), inputs, differs_from_the_runs)

    def _add_failure(self, verdict: Verdict, group: _Group) -> None:
        cause, ids = verdict.cause, [verdict.run.id]
        key = key_of(verdict)
        failure = self._tally.causes[key.parts]
        if cause is None:
            for suspect in verdict.suspects[:1]:
                failure.suspects[label_in(verdict.run, suspect.step, suspect.agent),].add(ids)
        else:
            failure.bases[cause.basis,].add(ids)
            for agent in run_summary.missed_by(verdict):
                failure.missed_by[agent,].add(ids)
            for agent, version in group.versions:
                if shortened(agent, 200) == key.agent:
                    failure.versions[version,].add(ids)
        reason = shortened((cause.reason if cause else verdict.symptom) or "", 400)
        failure.runs.add(ids)
        failure.reason.merge(LatestText(verdict.run.id, reason))
        failure.reasons[reason,].add(ids)
        failure.drawn.add(verdict.run.id, reason)


def _add_members(cohort: Cohort, group: _Group, ids: Sequence[str]) -> None:
    cohort.runs.add(ids)
    for name in {step.label for step in group.steps}:
        cohort.agents[name,].add(ids)
    for key in group.versions:
        cohort.versions[key].add(ids)


def _tokens_within(
    parents: list[int | None], columns: Sequence[Sequence[int | None]]
) -> dict[int | None, list[int]]:
    """Returns the tokens of each step with the steps inside it, and under `None` the run's."""
    totals: dict[int | None, list[int]] = {}

    def add(index: int | None, counts: list[int]) -> None:
        earlier = totals.get(index)
        totals[index] = list(map(int.__add__, earlier, counts)) if earlier else counts

    for index in reversed(range(len(columns))):
        if any(columns[index]):
            add(index, [n if n and 0 < n < _MOST_TOKENS else 0 for n in columns[index]])
        if index in totals:
            add(parents[index], totals[index])
    return totals
