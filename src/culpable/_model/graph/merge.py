"""Adding the edges that one way of looking found to those of another."""

from collections.abc import Iterable, Sequence

from culpable._model import Edge, Step


def joined(known: Iterable[Edge], observed: Iterable[Edge]) -> list[Edge]:
    """One edge for each pair of steps, by target. An observed one replaces an assumed one."""
    edges = {(edge.target, edge.source): edge for edge in known}
    for edge in observed:
        if old := edges.get(pair := (edge.target, edge.source)):
            fields = tuple(dict.fromkeys((*old.fields, *edge.fields)))
            edge = Edge(source=edge.source, target=edge.target, fields=fields)
        edges[pair] = edge
    return [edges[pair] for pair in sorted(edges)]


def as_siblings(source: int, target: int, steps: Sequence[Step]) -> tuple[int, int] | None:
    """Two steps, or those around them that have one parent. `None` if one holds the other."""
    while steps[source].parent != steps[target].parent:
        above = [-1 if (up := steps[each].parent) is None else up for each in (source, target)]
        source, target = (above[0], target) if above[0] > above[1] else (source, above[1])
    return (source, target) if source < target else None
