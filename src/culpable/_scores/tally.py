"""The counts behind a scorecard."""

import functools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from culpable._model import Verdict
from culpable._scores.counts import (
    DrawnTexts,
    Key,
    LatestText,
    Occurrences,
    Results,
    RouteTable,
    Sum,
    Table,
    UsageCounts,
    tables,
)
from culpable._scores.shapes import ValueShape

INPUT = ""
"""Stands for the run's input where a key has the name of a producer."""
GOOD = ("passed", "unchecked")
"""The statuses of runs that are not known to be bad."""

_ROWS = 2000
_DETAILS = 64


def is_good(verdict: Verdict) -> bool:
    """Whether a run returned and is not known to be bad."""
    return verdict.status in GOOD and verdict.run.ending == "returned"


@dataclass(slots=True)
class NodeCounts(Sum):
    """The counts for one agent."""

    runs: Occurrences = field(default_factory=Occurrences)
    kind: LatestText = field(default_factory=LatestText)
    results: Results = field(default_factory=Results)
    spent: UsageCounts = field(default_factory=UsageCounts)
    accepted: Occurrences = field(default_factory=Occurrences)
    """The steps whose `accepts` gave an answer."""
    versions: Table[Occurrences] = field(default_factory=tables(Occurrences, _DETAILS))


@dataclass(slots=True)
class EdgeCounts(Sum):
    """The counts for the handoffs from one agent to another."""

    direct: int = 0
    """The handoffs that the run's edges show, as against those that only a breach does."""
    contract: Results = field(default_factory=Results)
    judged: Results = field(default_factory=Results)
    fields: Table[Occurrences] = field(default_factory=tables(Occurrences, _DETAILS))


@dataclass(slots=True)
class PathCounts(Sum):
    """The counts for the runs that took one route."""

    results: Results = field(default_factory=Results)
    spent: UsageCounts = field(default_factory=UsageCounts)

    @property
    def runs(self) -> Occurrences:
        results = self.results
        return Occurrences.total_of([results.passed, results.failed, results.unchecked])


@dataclass(slots=True)
class FailureCounts(Sum):
    """The counts for the runs that failed of one cause."""

    runs: Occurrences = field(default_factory=Occurrences)
    reason: LatestText = field(default_factory=LatestText)
    """The latest run's."""
    reasons: Table[Occurrences] = field(default_factory=tables(Occurrences, _DETAILS))
    drawn: DrawnTexts = field(default_factory=DrawnTexts)
    """Finds the commonest reason where there are too many to count."""
    bases: Table[Occurrences] = field(default_factory=tables(Occurrences, _DETAILS))
    missed_by: Table[Occurrences] = field(default_factory=tables(Occurrences, _DETAILS))
    suspects: Table[Occurrences] = field(default_factory=tables(Occurrences, _DETAILS))
    versions: Table[Occurrences] = field(default_factory=tables(Occurrences, _DETAILS))
    """The versions of the agent at fault."""


@dataclass(slots=True)
class Cohort(Sum):
    """The counts for the good runs, or for those that failed of no known cause."""

    runs: Occurrences = field(default_factory=Occurrences)
    shapes: Table[ValueShape] = field(default_factory=tables(ValueShape, _ROWS))
    agents: Table[Occurrences] = field(default_factory=tables(Occurrences, _ROWS))
    versions: Table[Occurrences] = field(default_factory=tables(Occurrences, _ROWS))
    """By agent and version."""


@dataclass(slots=True)
class Tally(Sum):
    """All the counts behind a scorecard."""

    statuses: Table[Occurrences] = field(default_factory=tables(Occurrences, _DETAILS))
    nodes: Table[NodeCounts] = field(default_factory=tables(NodeCounts, _ROWS))
    edges: Table[EdgeCounts] = field(default_factory=tables(EdgeCounts, 5000))
    routes: Table[PathCounts] = field(
        default_factory=functools.partial(RouteTable, PathCounts, _ROWS)
    )
    causes: Table[FailureCounts] = field(default_factory=tables(FailureCounts, _ROWS))
    """By `CauseKey.parts`."""
    shapes: Table[ValueShape] = field(default_factory=tables(ValueShape, _ROWS))
    """By (agent, INPUT) for what it returned, and (INPUT, agent) for what no step gave it."""
    aliases: Table[Occurrences] = field(default_factory=tables(Occurrences, _ROWS))
    """By old name and new."""
    guards: Table[Occurrences] = field(default_factory=tables(Occurrences, _ROWS))
    """By `GuardAction`: the kind, the agent and the rule."""
    good: Cohort = field(default_factory=Cohort)
    """The runs that returned and are not known to be bad."""
    unexplained: Cohort = field(default_factory=Cohort)

    @property
    def runs(self) -> int:
        return sum(seen.count for seen in self.statuses.rows.values())

    def pipeline_order(self) -> dict[str, tuple[float, str]]:
        """Return a sort key for each agent: its mean position on the routes, and then its name."""
        runs: Counter[str] = Counter()
        positions: Counter[str] = Counter()
        for key, route in self.routes.rows.items():
            for position, stop in enumerate(key):
                runs[stop.agent] += route.results.total
                positions[stop.agent] += position * route.results.total
        means = {agent: positions[agent] / max(runs[agent], 1) for agent in runs} | {INPUT: -1.0}
        agents = set().union(*self.nodes.rows, *self.edges.rows)
        return {agent: (means.get(agent, math.inf), agent) for agent in agents}

    def renamed(self, aliases: Iterable[Key]) -> "Tally":
        """Return this tally, or a copy in which agents have their latest names."""
        names = _latest_names(aliases)
        if not any(key[0] in names for key in self.nodes.rows):
            return self

        def new(key: Key) -> Key:
            return tuple(names.get(name, name) for name in key)

        def new_route(key: Key) -> Key:
            return tuple(stop._replace(agent=names.get(stop.agent, stop.agent)) for stop in key)

        copy = Tally.total_of([self])
        for rows in (copy.nodes, copy.edges, copy.shapes):
            rows.rekey(new)
        copy.routes.rekey(new_route)
        for cohort in (copy.good, copy.unexplained):
            cohort.shapes.rekey(new)
            cohort.agents.rekey(new)
            cohort.versions.rekey(lambda key: (*new(key[:1]), *key[1:]))
        copy.causes.rekey(lambda key: (*key[:1], *new(key[1:3]), *key[3:]))
        copy.guards.rekey(lambda key: (*key[:1], *new(key[1:2]), *key[2:]))
        for failure in copy.causes.rows.values():
            failure.missed_by.rekey(new)
            failure.suspects.rekey(new)
        return copy


def _latest_names(aliases: Iterable[Key]) -> dict[str, str]:
    """Return the latest name for each old one, from pairs of an old name and a new."""
    renames = dict(sorted((key[0], key[1]) for key in aliases if len(key) == 2))
    names = {}
    for old in renames:
        trail = [old]
        while trail[-1] in renames and renames[trail[-1]] not in trail:
            trail.append(renames[trail[-1]])
        if trail[-1] not in renames:  # Names that were swapped stay as they are.
            names[old] = trail[-1]
    return names
