"""Adding the edges that one way of looking found to those of another."""

from collections.abc import Iterable, Sequence

from culpable._model import Edge, Step


def joined(known: Iterable[Edge], observed: Iterable[Edge]) -> list[Edge]:
    """One edge for each pair of steps, by target. An observed one replaces an assumed one."""
    edges = {(edge.target, edge.source): edge for edge in known}
    for edge in observed:
        pair = edge.target, edge.source
        old = edges.get(pair)
        if old:
            fields = tuple(dict.fromkeys((*old.fields, *edge.fields)))
            edge = Edge(source=edge.source, target=edge.target, fields=fields)
        edges[pair] = edge
    return [edges[pair] for pair in sorted(edges)]


def as_siblings(source: int, target: int, steps: Sequence[Step]) -> tuple[int, int] | None:
    """Two steps, or those around them that have one parent. `None` if one holds the other."""
    while steps[source].parent != steps[target].parent:
        over_source, over_target = steps[source].parent, steps[target].parent
        # Go up from the step whose parent began later.
        if over_source is not None and (over_target is None or over_source > over_target):
            source = over_source
        elif over_target is not None:
            target = over_target
    return (source, target) if source < target else None
