"""Counts verdicts into a tally.

Most runs have the structure of many others, and differ from them only in values and times. So a
batch is split into groups of one structure, and each group is counted at once.
"""

import functools
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice
from operator import add

from culpable._model import Json, Verdict
from culpable._model.cause import field_of
from culpable._model.graph.step_results import step_results
from culpable._model.methods import ACCEPTS, traits_of
from culpable._model.run import has_returned, is_traced, label_of
from culpable._model.text import shortened
from culpable._model.verdict import guard_actions, key_of
from culpable._model.workers import Workers, label_in
from culpable._scores import run_summary
from culpable._scores.counts import Key, LatestText
from culpable._scores.shapes import Column, shape_of
from culpable._scores.tally import INPUT, Cohort, Tally, is_good

_MOST_RUNS = 500
"""Larger batches are slower, as their values no longer fit the processor's cache."""
_MOST_SECONDS = 0.1
_MOST_TOKENS = 10**10
_PASSED = {"passed": True, "attributed": False, "unexplained": False}


def tally_of(verdicts: Iterable[Verdict]) -> Tally:
    """Return the counts of some verdicts, in one pass and in bounded memory."""
    total, unread = Tally(), iter(verdicts)
    while batch := _next_batch(unread):
        total.merge(_tally_of_batch(batch))
    return total


def _next_batch(verdicts: Iterator[Verdict]) -> list["_Group"]:
    by_structure: dict[Hashable, _Group] = {}
    deadline = time.process_time() + _MOST_SECONDS
    for verdict in islice(verdicts, _MOST_RUNS):
        structure = run_summary.structure_of(verdict)
        group = by_structure.get(structure)
        if group is None:
            group = by_structure[structure] = _Group(verdict)
        group.add(verdict)
        # Large runs take long to read, so a limit on CPU time keeps a batch small in memory.
        if time.process_time() > deadline:
            break
    return list(by_structure.values())


def _tally_of_batch(batch: list["_Group"]) -> Tally:
    ids = sorted(run_id for group in batch for run_id in group.ids_as_read)
    positions_of = defaultdict(list)  # A run that was read twice has two.
    for position, run_id in enumerate(ids):
        positions_of[run_id].append(position)

    tally = Tally()
    cohorts = {"good": tally.good, "unexplained": tally.unexplained}
    columns: dict[str, dict[Key, Column]] = defaultdict(lambda: defaultdict(lambda: Column(ids)))
    for group in batch:
        group.add_to(tally)
        cohort: str = "good" if is_good(group.first) else group.first.status
        if cohort in cohorts:
            group.add_to_cohort(cohorts[cohort])
        positions = [positions_of[run_id].pop() for run_id in group.ids_as_read]
        group.gather_values(columns[cohort], positions)

    for cohort, by_key in columns.items():
        for key, column in by_key.items():
            if column.values:
                shape = shape_of(column)
                tally.shapes[key].merge(shape)
                if cohort in cohorts:
                    cohorts[cohort].shapes.rows[key] = shape
    return tally


class _StepValues:
    """What one step had in each run of a group."""

    def __init__(self) -> None:
        self.outputs: list[Json] = []
        self.latencies: list[float | None] = []
        self.tokens_in: list[int | None] = []
        self.tokens_out: list[int | None] = []


class _Group:
    """The runs of a batch that have the structure of `first`.

    It keeps only what differs between them, in lists that are in the order of `ids_as_read`. To
    hold the whole verdicts makes scoring a quarter slower, mostly through the garbage collector.
    """

    def __init__(self, first: Verdict) -> None:
        run = first.run
        self.first = first
        self.workers = Workers(run)
        self.versions = run_summary.versions(run, self.workers)
        self.steps = [step for step in run.steps if step.index not in self.workers.plumbing]
        """The steps that have a row of their own in a scorecard."""
        failed_a_check = any(check.status == "fail" for check in first.checks)
        self._has_failed = failed_a_check or _PASSED.get(first.status) is False

        self.ids_as_read: list[str] = []
        self._inputs: list[Json] = []
        self._latencies: list[float | None] = []
        self._values = [_StepValues() for _ in run.steps]
        fed = {edge.target for edge in run.edges if edge.observed}
        self._unfed_inputs: dict[int, list[Json]] = {
            step.index: []
            for step in self.steps
            if step.index not in fed and step.kind != "model" and not is_traced(step)
        }
        """By step, the inputs that came from code which is no step. No other shape covers them."""
        self._failures: list[Verdict] = []
        """The whole verdicts, if the runs failed or one of their checks did."""

    def add(self, verdict: Verdict) -> None:
        run = verdict.run
        self.ids_as_read.append(run.id)
        self._inputs.append(run.input)
        self._latencies.append(run.latency_ms)
        for step, values in zip(run.steps, self._values, strict=True):
            values.outputs.append(step.output)
            values.latencies.append(step.latency_ms)
            values.tokens_in.append(step.tokens_in)
            values.tokens_out.append(step.tokens_out)
        for index, inputs in self._unfed_inputs.items():
            inputs.append(run.steps[index].input)
        if self._has_failed:
            self._failures.append(verdict)

    @functools.cached_property
    def ids(self) -> list[str]:
        """The runs' ids in order, once all have been added."""
        return sorted(self.ids_as_read)

    def add_to(self, tally: Tally) -> None:
        tally.statuses[self.first.status,].add(self.ids)
        self._add_steps(tally)
        self._add_names(tally)
        self._add_handoffs(tally)
        for action, count in guard_actions(self.first).items():
            tally.guards[tuple(action)].add(sorted(self.ids * count))
        if _PASSED.get(self.first.status) is False:
            for verdict in self._failures:
                self._add_failure(tally, verdict)

    def add_to_cohort(self, cohort: Cohort) -> None:
        cohort.runs.add(self.ids)
        for name in {step.label for step in self.steps}:
            cohort.agents[name,].add(self.ids)
        for key in self.versions:
            cohort.versions[key].add(self.ids)

    def gather_values(self, columns: dict[Key, Column], positions: list[int]) -> None:
        """Add the runs' values to the columns, which have the keys of `Tally.shapes`."""
        columns[INPUT, INPUT].extend(self._inputs, positions)
        for step in self.steps:
            outputs = self._values[step.index].outputs
            if has_returned(step):
                columns[step.label, INPUT].extend(outputs, positions)
            elif step.ending == "refused":
                for output, position in zip(outputs, positions, strict=True):
                    if output is not None:
                        columns[step.label, INPUT].append(output, position)
            if step.index in self._unfed_inputs:
                inputs = self._unfed_inputs[step.index]
                for given, of_run, position in zip(inputs, self._inputs, positions, strict=True):
                    if given != of_run:
                        columns[INPUT, step.label].append(given, position)

    def _add_steps(self, tally: Tally) -> None:
        ids, as_read = self.ids, self.ids_as_read
        tokens_in, tokens_out = self._tokens("tokens_in"), self._tokens("tokens_out")
        route = tally.routes[run_summary.route_of(self.first.run, self.workers)]
        route.results.add(_PASSED.get(self.first.status), ids)
        route.spent.add_latencies(as_read, self._latencies)
        route.spent.add_tokens(as_read, tokens_in[None], tokens_out[None])
        results = step_results(self.first, self.workers)
        for step in self.steps:
            node = tally.nodes[self.workers.name(step.index),]
            node.kind.merge(LatestText(ids[-1], step.kind))
            node.results.add(results[step.index], ids)
            node.spent.add_latencies(as_read, self._values[step.index].latencies)
            node.spent.add_tokens(as_read, tokens_in[step.index], tokens_out[step.index])

    def _tokens(self, field: str) -> dict[int | None, list[int]]:
        """Return each run's tokens in a step and the steps inside it, and under `None` in all."""
        totals: dict[int | None, list[int]] = defaultdict(lambda: [0] * len(self.ids))
        for step in reversed(self.first.run.steps):
            counts = getattr(self._values[step.index], field)
            if any(counts):
                counts = [count if count and 0 < count < _MOST_TOKENS else 0 for count in counts]
                totals[step.index] = list(map(add, totals[step.index], counts))
            if step.index in totals:
                totals[step.parent] = list(map(add, totals[step.parent], totals[step.index]))
        return totals

    def _add_names(self, tally: Tally) -> None:
        names = {self.workers.name(step.index) for step in self.steps}
        for name in names:
            tally.nodes[name,].runs.add(self.ids)
        for name, version in self.versions:
            tally.nodes[name,].versions[version,].add(self.ids)
        renames = {(label_of(old, s.owner), s.label) for s in self.steps for old in s.aliases}
        for old, new in renames:
            if old not in names:
                tally.aliases[old, new].add(self.ids)

    def _add_handoffs(self, tally: Tally) -> None:
        workers, checks = self.workers, self.first.checks
        accepted = (c.consumer_step for c in checks if traits_of(c) is ACCEPTS and c.answered)
        for index in set(map(workers.owner, accepted)):
            if index is not None:
                tally.nodes[workers.name(index),].accepted.add(self.ids)
        for handoff in run_summary.handoffs(self.first, workers):
            producer = INPUT if handoff.source is None else workers.name(handoff.source)
            edge = tally.edges[producer, workers.name(handoff.target)]
            edge.direct += handoff.direct * len(self.ids)
            edge.contract.add(handoff.contract, self.ids)
            edge.judged.add(handoff.judged, self.ids)
            if not handoff.broken:
                continue
            for verdict in self._failures:
                broken = (verdict.checks[position] for position in handoff.broken)
                for path in {field_of(problem) for check in broken for problem in check.problems}:
                    edge.fields[path,].add([verdict.run.id])

    def _add_failure(self, tally: Tally, verdict: Verdict) -> None:
        cause, ids = verdict.cause, [verdict.run.id]
        key = key_of(verdict)
        failure = tally.causes[key.parts]
        if cause is None:
            reason = verdict.symptom
            for suspect in verdict.suspects[:1]:
                failure.suspects[label_in(verdict.run, suspect.step, suspect.agent),].add(ids)
        else:
            reason = cause.reason
            failure.bases[cause.basis,].add(ids)
            for agent in run_summary.missed_by(verdict):
                failure.missed_by[agent,].add(ids)
            for agent, version in self.versions:
                if shortened(agent, 200) == key.agent:
                    failure.versions[version,].add(ids)
        reason = shortened(reason or "", 400)
        failure.runs.add(ids)
        failure.reason.merge(LatestText(verdict.run.id, reason))
        failure.reasons[reason,].add(ids)
        failure.drawn.add(verdict.run.id, reason)
