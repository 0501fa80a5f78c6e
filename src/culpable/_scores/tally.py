"""The counts behind a scorecard."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from culpable._scores.counts import Greatest, Key, Results, Seen, Spent, Sum, Table, tables
from culpable._scores.run_summary import REPEATED
from culpable._scores.shapes import Shape

_ROWS = 2000
_DETAILS = 64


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
