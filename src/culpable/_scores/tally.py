"""The counts behind a scorecard, and how verdicts add to them."""

import re
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TypeAlias

from culpable._model import Json, Problem, Step, Verdict
from culpable._model.text import shortened
from culpable._scores import outline
from culpable._scores.counts import Greatest, Key, Results, Seen, Spent, Sum, Table, tables
from culpable._scores.outline import INPUT, REPEATED
from culpable._scores.shapes import Shape, Surveyor

_ROWS = 2000
_DETAILS = 64
_BATCH = 500
_BATCH_SECONDS = 0.05
_INDEX = re.compile(r"\[\d+\]")
_PASSED = {"passed": True, "attributed": False, "unexplained": False}

_ID = attrgetter("run.id")
_OUTPUT = attrgetter("output")
_LATENCY = attrgetter("latency_ms")
_TOKENS_IN = attrgetter("tokens_in")
_TOKENS_OUT = attrgetter("tokens_out")

_Values: TypeAlias = dict[Key, tuple[list[Json], list[int]]]


@dataclass(slots=True)
class Node(Sum):
    runs: Seen = field(default_factory=Seen)
    kind: Greatest = field(default_factory=Greatest)
    results: Results = field(default_factory=Results)
    spent: Spent = field(default_factory=Spent)
    accepted: Seen = field(default_factory=Seen)
    """The steps whose `accepts` gave an answer."""
    versions: Table[Seen] = field(default_factory=tables(Seen, _DETAILS))


@dataclass(slots=True)
class Link(Sum):
    direct: int = 0
    contract: Results = field(default_factory=Results)
    judged: Results = field(default_factory=Results)
    fields: Table[Seen] = field(default_factory=tables(Seen, _DETAILS))


@dataclass(slots=True)
class Route(Sum):
    results: Results = field(default_factory=Results)
    spent: Spent = field(default_factory=Spent)


@dataclass(slots=True)
class Failure(Sum):
    runs: Seen = field(default_factory=Seen)
    reason: Greatest = field(default_factory=Greatest)
    bases: Table[Seen] = field(default_factory=tables(Seen, _DETAILS))
    missed_by: Table[Seen] = field(default_factory=tables(Seen, _DETAILS))
    suspects: Table[Seen] = field(default_factory=tables(Seen, _DETAILS))
    versions: Table[Seen] = field(default_factory=tables(Seen, _DETAILS))
    """Of the agent at fault."""


@dataclass(slots=True)
class Tally(Sum):
    statuses: Table[Seen] = field(default_factory=tables(Seen, _DETAILS))
    nodes: Table[Node] = field(default_factory=tables(Node, _ROWS))
    edges: Table[Link] = field(default_factory=tables(Link, 5000))
    routes: Table[Route] = field(default_factory=tables(Route, _ROWS))
    causes: Table[Failure] = field(default_factory=tables(Failure, _ROWS))
    """By kind, agent, consumer, category and field."""
    shapes: Table[Shape] = field(default_factory=tables(Shape, _ROWS))
    """By (agent, INPUT) for what it returned, and (INPUT, agent) for what no step gave it."""
    aliases: Table[Seen] = field(default_factory=tables(Seen, _ROWS))
    """By old name and new."""

    @property
    def runs(self) -> int:
        return sum(seen.count for seen in self.statuses.rows.values())

    def renamed(self, aliases: Iterable[Key]) -> "Tally":
        """This tally, or a copy in which agents have their latest names."""
        names = _latest_names(aliases)
        if not any(key[0] in names for key in self.nodes.rows):
            return self

        def new(key: Key) -> Key:
            bare = (name.removesuffix(REPEATED) for name in key)
            return tuple(
                names.get(old, old) + name[len(old) :] for old, name in zip(bare, key, strict=True)
            )

        copy = Tally()
        copy.merge(self)
        for rows in (copy.nodes, copy.edges, copy.routes, copy.shapes):
            rows.rekey(new)
        copy.causes.rekey(lambda key: (*key[:1], *new(key[1:3]), *key[3:]))
        for failure in copy.causes.rows.values():
            failure.missed_by.rekey(new)
            failure.suspects.rekey(new)
        return copy


def _latest_names(aliases: Iterable[Key]) -> dict[str, str]:
    renames = dict(sorted((key[0], key[1]) for key in aliases if len(key) == 2))
    names = {}
    for old in renames:
        trail = [old]
        while trail[-1] in renames and renames[trail[-1]] not in trail:
            trail.append(renames[trail[-1]])
        if trail[-1] not in renames:  # Names that were swapped stay as they are.
            names[old] = trail[-1]
    return names


def tally_of(verdicts: Iterable[Verdict]) -> Tally:
    total = Tally()
    for batch in _batches(verdicts):
        total.merge(_Batch(batch).tally)
    return total


def _batches(verdicts: Iterable[Verdict]) -> Iterator[list[Verdict]]:
    """Large runs take long to read, so a limit on time keeps a batch small in memory."""
    batch: list[Verdict] = []
    deadline = time.monotonic() + _BATCH_SECONDS
    for verdict in verdicts:
        batch.append(verdict)
        if len(batch) == _BATCH or time.monotonic() > deadline:
            yield batch
            batch.clear()
            deadline = time.monotonic() + _BATCH_SECONDS
    yield batch


class _Batch:
    def __init__(self, verdicts: list[Verdict]) -> None:
        self.tally = Tally()
        self._values: _Values = defaultdict(lambda: ([], []))
        verdicts.sort(key=_ID)
        all_ids = list(map(_ID, verdicts))
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for place, key in enumerate(map(outline.outline_of, verdicts)):
            alike[key].append(place)
        for places in alike.values():
            self._add([verdicts[at] for at in places], [all_ids[at] for at in places], places)
        surveyor = Surveyor(all_ids)
        for key, (values, places) in self._values.items():
            self.tally.shapes.rows[key] = surveyor.shape(values, places)

    def _add(self, verdicts: list[Verdict], ids: list[str], places: list[int]) -> None:
        first, runs = verdicts[0], [verdict.run for verdict in verdicts]
        self.tally.statuses[first.status,].add(ids)
        columns: list[Sequence[Step]] = list(zip(*(run.steps for run in runs), strict=True))
        tokens_in, tokens_out = _within(columns, _TOKENS_IN), _within(columns, _TOKENS_OUT)
        nothing = [0] * len(ids)
        for step, passed in zip(first.run.steps, outline.step_results(first), strict=True):
            node, index = self.tally.nodes[step.agent,], step.index
            node.kind.merge(Greatest(ids[-1], step.kind))
            node.results.add(passed, ids)
            node.spent.add_times(map(_LATENCY, columns[index]), ids)
            if index in tokens_in or index in tokens_out:
                given, made = tokens_in.get(index, nothing), tokens_out.get(index, nothing)
                node.spent.add_tokens(given, made, ids)
        route = self.tally.routes[outline.route_of(first.run)]
        route.results.add(_PASSED.get(first.status), ids)
        route.spent.add_times(map(_LATENCY, runs), ids)
        route.spent.add_tokens(tokens_in.get(None, nothing), tokens_out.get(None, nothing), ids)
        self._add_names(first, ids)
        self._add_handoffs(verdicts, ids)
        self._add_values(verdicts, columns, places)
        if _PASSED.get(first.status) is False:
            versions = outline.versions(first.run)
            for verdict in verdicts:
                self._add_failure(verdict, versions)

    def _add_names(self, first: Verdict, ids: list[str]) -> None:
        steps = first.run.steps
        names = {step.agent for step in steps}
        for name in names:
            self.tally.nodes[name,].runs.add(ids)
        for name, version in outline.versions(first.run):
            self.tally.nodes[name,].versions[version,].add(ids)
        for key in {(old, s.agent) for s in steps for old in s.aliases if old not in names}:
            self.tally.aliases[key].add(ids)

    def _add_handoffs(self, verdicts: list[Verdict], ids: list[str]) -> None:
        first = verdicts[0]
        steps = first.run.steps
        for index in {c.consumer_step for c in first.checks if c.name == "accepts" and c.answered}:
            if index is not None:
                self.tally.nodes[steps[index].agent,].accepted.add(ids)
        for handoff in outline.handoffs(first):
            producer = INPUT if handoff.source is None else steps[handoff.source].agent
            link = self.tally.edges[producer, steps[handoff.target].agent]
            link.direct += handoff.direct * len(ids)
            link.contract.add(handoff.contract, ids)
            link.judged.add(handoff.judged, ids)
            for verdict in verdicts if handoff.broken else ():
                problems = (each for at in handoff.broken for each in verdict.checks[at].problems)
                for path in set(map(field_of, problems)):
                    link.fields[path,].add([verdict.run.id])

    def _add_values(
        self, verdicts: list[Verdict], columns: list[Sequence[Step]], places: list[int]
    ) -> None:
        first = verdicts[0].run
        inputs = [verdict.run.input for verdict in verdicts]
        self._collect((INPUT, INPUT), inputs, places)
        fed = {edge.target for edge in first.edges if edge.observed}
        for step, column in zip(first.steps, columns, strict=True):
            if step.ending == "returned" and step.error is None:
                self._collect((step.agent, INPUT), map(_OUTPUT, column), places)
            elif step.ending == "refused":
                kept = [at for at, each in enumerate(column) if each.output is not None]
                outputs = [column[at].output for at in kept]
                self._collect((step.agent, INPUT), outputs, [places[at] for at in kept])
            if step.index not in fed and step.kind != "model":
                # Code that is no step built this input, so no other shape covers it.
                for each, given, place in zip(column, inputs, places, strict=True):
                    if each.writes is None and each.input != given:
                        self._collect((INPUT, step.agent), [each.input], [place])

    def _collect(self, key: Key, values: Iterable[Json], places: list[int]) -> None:
        if places:
            collected = self._values[key]
            collected[0].extend(values)
            collected[1].extend(places)

    def _add_failure(self, verdict: Verdict, versions: set[Key]) -> None:
        cause, ids = verdict.cause, [verdict.run.id]
        if cause is None:
            failure = self.tally.causes["unexplained", "", "", "", ""]
            for suspect in verdict.suspects[:1]:
                failure.suspects[suspect.agent,].add(ids)
        else:
            path = min(map(field_of, cause.problems), default="")
            parts = (cause.kind, cause.agent, cause.consumer, cause.category, path)
            failure = self.tally.causes[tuple(shortened(part or "", 200) for part in parts)]
            failure.bases[cause.basis,].add(ids)
            for agent in outline.missed_by(verdict):
                failure.missed_by[agent,].add(ids)
            for agent, version in versions:
                if agent == cause.agent:
                    failure.versions[version,].add(ids)
        reason = cause.reason if cause else verdict.symptom
        failure.runs.add(ids)
        failure.reason.merge(Greatest(verdict.run.id, shortened(reason or "", 400)))


def field_of(problem: Problem) -> str:
    """Where the problem lies, whichever item of a list it was."""
    return shortened(_INDEX.sub("[]", problem.path), 200)


def _within(
    columns: list[Sequence[Step]], read: "attrgetter[int | None]"
) -> dict[int | None, list[int]]:
    """For each step, and as `None` for the run, the tokens of it and of all inside it."""
    totals: dict[int | None, list[int]] = {}

    def add(index: int | None, counts: list[int]) -> None:
        earlier = totals.get(index)
        totals[index] = list(map(int.__add__, earlier, counts)) if earlier else counts

    for column in reversed(columns):
        step = column[0]
        if any(map(read, column)):
            add(step.index, [count or 0 for count in map(read, column)])
        if step.index in totals:
            add(step.parent, totals[step.index])
    return totals
