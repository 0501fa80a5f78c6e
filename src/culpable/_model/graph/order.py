"""Causal order: what could have influenced what, whichever happened to finish first."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from culpable._model import Run, Step

T = TypeVar("T")

BEGINNING = -1
"""The moment before every step."""


def start_of(step: int) -> int:
    """The moment at which a step starts."""
    return 2 * step


def end_of(step: int) -> int:
    """The moment at which a step ends."""
    return 2 * step + 1


def ancestors(run: Run, index: int) -> Iterator[Step]:
    """A step's parent, that one's parent, and so on."""
    parent = run.steps[index].parent
    while parent is not None:
        yield run.steps[parent]
        parent = run.steps[parent].parent


def _ran_one_by_one(run: Run) -> bool:
    """Whether each step ran within the one before it, or after that one and all around it."""
    for before, step in itertools.pairwise(run.steps):
        if step.parent == before.index:
            continue
        while before.parent is not None and before.parent != step.parent:
            before = run.steps[before.parent]
        if before.parent != step.parent or before.index not in step.after:
            return False
    return True


class Order:
    """A graph of moments: each step's start and end. A child's lie between its parent's."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._moments = 2 * len(run.steps)

    @cached_property
    def _next(self) -> dict[int, set[int]]:
        """For each moment, those that directly follow it."""
        run = self._run
        following: dict[int, set[int]] = defaultdict(set)
        handoffs = []
        for step in run.steps:
            start, end = start_of(step.index), end_of(step.index)
            following[start].add(end)
            following[BEGINNING if step.parent is None else start_of(step.parent)].add(start)
            if step.parent is not None:
                following[end].add(end_of(step.parent))
            handoffs += [(source, step.index) for source in step.after]
        # Edges are dear to find, and can add nothing to the order of steps that ran one by one.
        if not _ran_one_by_one(run):
            handoffs += [(edge.source, edge.target) for edge in run.edges]
        for source, target in handoffs:
            # Between a step and its own descendant the nesting has said all there is.
            if source < target and all(step.index != source for step in ancestors(run, target)):
                following[end_of(source)].add(start_of(target))
        return following

    def sorted(self, at: Mapping[int, Sequence[T]], key: Callable[[T], Any]) -> list[T]:
        """The items that stand at each moment, earliest first, and by `key` where parallel."""
        queues = {moment: sorted(items, key=key) for moment, items in at.items() if items}
        ranks = {moment: key(items[0]) for moment, items in queues.items()}
        return [item for moment in self._walk(ranks) for item in queues.get(moment, ())]

    def preceding(self, bits: Mapping[int, int]) -> Iterator[tuple[int, int]]:
        """For each step, the union of the `bits` of all the steps that ended before it started."""
        masks: dict[int, int] = {}
        for moment in self._walk({}):
            mask = masks.pop(moment, 0)
            step = moment // 2
            if moment == end_of(step):
                mask |= bits.get(step, 0)
            elif mask:
                yield step, mask
            if mask:
                for following in self._next.get(moment, ()):
                    masks[following] = masks.get(following, 0) | mask

    def _walk(self, ranks: Mapping[int, Any]) -> Iterator[int]:
        """Every moment in causal order. One with a rank waits until no other can go."""
        waits = [0] * self._moments
        for targets in self._next.values():
            for target in targets:
                waits[target] += 1
        free = [BEGINNING]
        ranked: list[tuple[Any, int]] = []
        blocked = iter(range(self._moments))
        while True:
            if not free and not ranked:
                # Only a contradictory record leaves a cycle. Break it at its first moment.
                stuck = next((moment for moment in blocked if waits[moment] > 0), None)
                if stuck is None:
                    return
                waits[stuck] = 0
                free.append(stuck)
            moment = free.pop() if free else heapq.heappop(ranked)[1]
            yield moment
            for target in self._next.get(moment, ()):
                waits[target] -= 1
                if waits[target] == 0 and target in ranks:
                    heapq.heappush(ranked, (ranks[target], target))
                elif waits[target] == 0:
                    free.append(target)
