"""Counts verdicts into a tally.

Most runs have the structure of many others, and differ from them only in values and times. So a
batch is split into groups of one structure, and each group is counted at once.
"""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterable
from operator import add, attrgetter

from culpable._model import Step, Verdict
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

_MOST_RUNS = 2000
_MOST_SECONDS = 0.1
_MOST_TOKENS = 10**10
_PASSED = {"passed": True, "attributed": False, "unexplained": False}


def tally_of(verdicts: Iterable[Verdict]) -> Tally:
    """Return the counts of some verdicts, in one pass and in bounded memory."""
    total = Tally()
    batch: list[Verdict] = []
    deadline = time.process_time() + _MOST_SECONDS
    for verdict in verdicts:
        batch.append(verdict)
        # Large runs take long to read, so a limit on CPU time keeps a batch small in memory.
        if len(batch) == _MOST_RUNS or time.process_time() > deadline:
            total.merge(_tally_of_batch(batch))
            batch = []
            deadline = time.process_time() + _MOST_SECONDS
    total.merge(_tally_of_batch(batch))
    return total


def _tally_of_batch(batch: list[Verdict]) -> Tally:
    batch.sort(key=attrgetter("run.id"))
    ids = [verdict.run.id for verdict in batch]
    by_structure: dict[Hashable, list[int]] = defaultdict(list)
    for position, verdict in enumerate(batch):
        by_structure[run_summary.structure_of(verdict)].append(position)

    tally = Tally()
    cohorts = {"good": tally.good, "unexplained": tally.unexplained}
    columns: dict[str, dict[Key, Column]] = defaultdict(lambda: defaultdict(lambda: Column(ids)))
    for positions in by_structure.values():
        group = _Group([batch[position] for position in positions])
        group.add_to(tally)
        cohort: str = "good" if is_good(group.first) else group.first.status
        if cohort in cohorts:
            group.add_to_cohort(cohorts[cohort])
        group.gather_values(columns[cohort], positions)

    for cohort, by_key in columns.items():
        for key, column in by_key.items():
            if column.values:
                shape = shape_of(column)
                tally.shapes[key].merge(shape)
                if cohort in cohorts:
                    cohorts[cohort].shapes.rows[key] = shape
    return tally


class _Group:
    """Verdicts with one structure, sorted by id. The first tells that structure for them all."""

    def __init__(self, verdicts: list[Verdict]) -> None:
        self.verdicts = verdicts
        self.first = verdicts[0]
        self.runs = [verdict.run for verdict in verdicts]
        self.ids = [run.id for run in self.runs]
        self.workers = Workers(self.first.run)
        self.versions = run_summary.versions(self.first.run, self.workers)
        self.steps = [s for s in self.first.run.steps if s.index not in self.workers.plumbing]
        """The steps that have a row of their own in a scorecard."""
        self.in_each_run: list[tuple[Step, ...]]
        self.in_each_run = list(zip(*(run.steps for run in self.runs), strict=True))
        """For each index, that step of each run."""

    def add_to(self, tally: Tally) -> None:
        tally.statuses[self.first.status,].add(self.ids)
        self._add_steps(tally)
        self._add_names(tally)
        self._add_handoffs(tally)
        for action, count in guard_actions(self.first).items():
            tally.guards[tuple(action)].add(sorted(self.ids * count))
        if _PASSED.get(self.first.status) is False:
            for verdict in self.verdicts:
                self._add_failure(tally, verdict)

    def add_to_cohort(self, cohort: Cohort) -> None:
        cohort.runs.add(self.ids)
        for name in {step.label for step in self.steps}:
            cohort.agents[name,].add(self.ids)
        for key in self.versions:
            cohort.versions[key].add(self.ids)

    def gather_values(self, columns: dict[Key, Column], positions: list[int]) -> None:
        """Add the runs' values to the columns, which have the keys of `Tally.shapes`."""
        columns[INPUT, INPUT].extend([run.input for run in self.runs], positions)
        fed = {edge.target for edge in self.first.run.edges if edge.observed}
        for step in self.steps:
            steps = self.in_each_run[step.index]
            outputs = columns[step.label, INPUT]
            if has_returned(step):
                outputs.extend([each.output for each in steps], positions)
            elif step.ending == "refused":
                for each, position in zip(steps, positions, strict=True):
                    if each.output is not None:
                        outputs.append(each.output, position)
            # An input that came from code which is no step is covered by no other shape.
            if step.index not in fed and step.kind != "model" and not is_traced(step):
                for each, run, position in zip(steps, self.runs, positions, strict=True):
                    if each.input != run.input:
                        columns[INPUT, step.label].append(each.input, position)

    def _add_steps(self, tally: Tally) -> None:
        ids = self.ids
        tokens_in, tokens_out = self._tokens("tokens_in"), self._tokens("tokens_out")
        route = tally.routes[run_summary.route_of(self.first.run, self.workers)]
        route.results.add(_PASSED.get(self.first.status), ids)
        route.spent.add_latencies(ids, [run.latency_ms for run in self.runs])
        route.spent.add_tokens(ids, tokens_in[None], tokens_out[None])
        results = step_results(self.first, self.workers)
        for step in self.steps:
            node = tally.nodes[self.workers.name(step.index),]
            node.kind.merge(LatestText(ids[-1], step.kind))
            node.results.add(results[step.index], ids)
            node.spent.add_latencies(ids, [s.latency_ms for s in self.in_each_run[step.index]])
            node.spent.add_tokens(ids, tokens_in[step.index], tokens_out[step.index])

    def _tokens(self, field: str) -> dict[int | None, list[int]]:
        """Return each run's tokens in a step and the steps inside it, and under `None` in all."""
        totals: dict[int | None, list[int]] = defaultdict(lambda: [0] * len(self.ids))
        for step in reversed(self.first.run.steps):
            counts = list(map(attrgetter(field), self.in_each_run[step.index]))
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
            for verdict in self.verdicts:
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
