"""Counts verdicts into a tally.

Runs with one structure differ only in a few values. Those are gathered in rows and counted a column
at a time, so that a run costs little more than reading it.
"""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import compress
from operator import attrgetter, itemgetter, ne
from typing import Any

from culpable._graph.fingerprints import field_of, key_of
from culpable._graph.prebuilt_agents import Workers
from culpable._graph.step_results import step_results
from culpable._model import Json, Verdict
from culpable._model.methods import ACCEPTS, traits_of
from culpable._model.run import is_traced, label_of
from culpable._scores import run_summary
from culpable._scores.counts import Key, LatestText
from culpable._scores.run_summary import INPUT
from culpable._scores.sampler import Sampler
from culpable._scores.shapes import Profiler
from culpable._scores.tally import GOOD, Cohort, Tally
from culpable._text import shortened

_RUNS = 2000
_SECONDS = 0.1
_MOST_TOKENS = 10**10
_PASSED = {"passed": True, "attributed": False, "unexplained": False}
_OF_STEP = attrgetter("output", "latency_ms", "tokens_in", "tokens_out")


def tally_of(verdicts: Iterable[Verdict]) -> Tally:
    total, batch, sampler = Tally(), _Batch(), Sampler()
    for verdict in verdicts:
        batch.add(verdict)
        if _is_good(verdict):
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


class _Group:
    """The runs of a batch that have one structure."""

    def __init__(self, first: Verdict) -> None:
        run = first.run
        self.first = first
        self.passed = _PASSED.get(first.status)
        self.cohort = "good" if _is_good(first) else first.status
        self.workers = workers = Workers(run)
        self.steps = [step for step in run.steps if step.index not in workers.plumbing]
        """Those that have a row of their own."""
        self.versions = run_summary.versions(run, workers)
        names: dict[int | None, str] = {step.index: step.label for step in run.steps}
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


class _Batch:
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
        row, steps = [run.id, len(self.ids), run.input, run.latency_ms], run.steps
        for step in steps:
            row += _OF_STEP(step)
        for index in group.unfed:
            row.append(steps[index].input)
        group.rows.append(row)
        self.ids.append(run.id)
        for key, places in group.broken:
            problems = (each for at in places for each in verdict.checks[at].problems)
            for path in set(map(field_of, problems)):
                self._tally.edges[key].fields[path,].add([run.id])
        if group.passed is False:
            self._add_failure(verdict, group)

    def _group_of(self, verdict: Verdict) -> _Group:
        key = run_summary.structure_of(verdict)
        if (group := self._groups.get(key)) is None:
            group = self._groups[key] = _Group(verdict)
        return group

    def finished(self) -> Tally:
        order = sorted(range(len(self.ids)), key=self.ids.__getitem__)
        ranks = dict(zip(order, range(len(order)), strict=True))
        for group in self._groups.values():
            group.rows.sort(key=itemgetter(0))
            ids, arrivals, inputs, times, *rest = zip(*group.rows, strict=True)
            end = 4 * len(group.first.run.steps)
            outputs, latencies, given, made = (rest[at:end:4] for at in range(4))
            self._add_steps(group, ids, times, latencies, given, made)
            self._add_names(group, ids)
            self._add_handoffs(group, ids)
            if cohort := self._cohorts.get(group.cohort):
                _add_members(cohort, group, ids)
            places = list(map(ranks.__getitem__, arrivals))
            self._add_values(group, places, inputs, outputs, rest[end:])
        profiler = Profiler(sorted(self.ids))
        for (name, key), (values, places) in self._values.items():
            shape = profiler.shape(values, places)
            self._tally.shapes[key].merge(shape)
            if cohort := self._cohorts.get(name):
                cohort.shapes.rows[key] = shape
        return self._tally

    def _add_steps(
        self,
        group: _Group,
        ids: Sequence[str],
        times: Sequence[float | None],
        latencies: Sequence[Sequence[float | None]],
        *tokens: Sequence[Sequence[int | None]],
    ) -> None:
        run = group.first.run
        given, made = (_within([step.parent for step in run.steps], each) for each in tokens)
        route = self._tally.routes[run_summary.route_of(run, group.workers)]
        route.results.add(group.passed, ids)
        route.spent.add(ids, times, given.get(None), made.get(None))
        results = step_results(group.first, group.workers)
        for step in group.steps:
            node, at = self._tally.nodes[step.label,], step.index
            node.kind.merge(LatestText(ids[-1], step.kind))
            node.results.add(results[at], ids)
            node.spent.add(ids, latencies[at], given.get(at), made.get(at))

    def _add_names(self, group: _Group, ids: Sequence[str]) -> None:
        steps = group.steps
        names = {step.label for step in steps}
        self._tally.statuses[group.first.status,].add(ids)
        for name in names:
            self._tally.nodes[name,].runs.add(ids)
        for name, version in group.versions:
            self._tally.nodes[name,].versions[version,].add(ids)
        renamed = {(label_of(old, s.owner), s.label) for s in steps for old in s.aliases}
        for key in (each for each in renamed if each[0] not in names):
            self._tally.aliases[key].add(ids)

    def _add_handoffs(self, group: _Group, ids: Sequence[str]) -> None:
        checks, steps = group.first.checks, group.first.run.steps
        accepted = (c.consumer_step for c in checks if traits_of(c) is ACCEPTS and c.answered)
        for index in set(map(group.workers.owner, accepted)):
            if index is not None:
                self._tally.nodes[steps[index].label,].accepted.add(ids)
        for key, handoff in group.handoffs:
            link = self._tally.edges[key]
            link.direct += handoff.direct * len(ids)
            link.contract.add(handoff.contract, ids)
            link.judged.add(handoff.judged, ids)

    def _add_values(
        self,
        group: _Group,
        places: list[int],
        inputs: Sequence[Json],
        outputs: Sequence[Sequence[Json]],
        unfed: Sequence[Sequence[Json]],
    ) -> None:
        def collect(key: Key, values: Sequence[Json], wanted: list[bool] | None = None) -> None:
            if wanted is None or any(wanted):
                column, at = self._values[group.cohort, key]
                column.extend(compress(values, wanted) if wanted else values)
                at.extend(compress(places, wanted) if wanted else places)

        steps = group.first.run.steps
        collect((INPUT, INPUT), inputs)
        for step in group.steps:
            column = outputs[step.index]
            if step.ending == "returned" and step.error is None:
                collect((step.label, INPUT), column)
            elif step.ending == "refused":
                collect((step.label, INPUT), column, [each is not None for each in column])
        for index, column in zip(group.unfed, unfed, strict=True):
            collect((INPUT, steps[index].label), column, list(map(ne, column, inputs)))

    def _add_failure(self, verdict: Verdict, group: _Group) -> None:
        cause, ids, workers = verdict.cause, [verdict.run.id], group.workers
        key = key_of(verdict, workers)
        failure = self._tally.causes[key.parts]
        if cause is None:
            for suspect in verdict.suspects[:1]:
                failure.suspects[workers.named(suspect.agent, suspect.step) or "",].add(ids)
        else:
            failure.bases[cause.basis,].add(ids)
            for agent in run_summary.missed_by(verdict, workers):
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


def _within(
    parents: list[int | None], columns: Sequence[Sequence[int | None]]
) -> dict[int | None, list[int]]:
    """The tokens of each step with all the steps inside it, and under `None` those of the run."""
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
