"""The one walk over a graph. Each caller brings the edges that it means."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from typing import TypeVar

N = TypeVar("N", bound=Hashable)


def reached_from(starts: Iterable[N], edges: Iterable[tuple[N, N]]) -> dict[N, N]:
    """Each node that edges lead to from `starts`, nearest first, with the node before it.

    A start has itself before it. Of two ways that are as short, the earlier edge is taken.
    """
    onward = defaultdict(list)
    for source, target in edges:
        onward[source].append(target)
    before = {start: start for start in starts}
    waiting = deque(before)
    while waiting:
        source = waiting.popleft()
        for target in onward[source]:
            if target not in before:
                before[target] = source
                waiting.append(target)
    return before


def leading_to(ends: Iterable[N], edges: Iterable[tuple[N, N]]) -> dict[N, N]:
    """Each node from which edges lead to `ends`, nearest first, with the node after it."""
    return reached_from(ends, ((target, source) for source, target in edges))


def path_from(node: N, walked: dict[N, N]) -> list[N]:
    """The nodes from `node` to where the walk began. Empty if the walk never met it."""
    path = [node] if node in walked else []
    while path and walked[path[-1]] != path[-1]:
        path.append(walked[path[-1]])
    return path


def distances(walked: dict[N, N]) -> dict[N, int]:
    """For each node of a walk, the number of edges between it and where the walk began."""
    found: dict[N, int] = {}
    for node, nearer in walked.items():
        found[node] = 0 if node == nearer else found[nearer] + 1
    return found
