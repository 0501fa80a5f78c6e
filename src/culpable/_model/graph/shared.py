"""Edges through shared state: one step changed something in place, and another found it there."""

from collections import defaultdict, deque
from collections.abc import Container, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from culpable._model import Edge, Json, Step
from culpable._model.graph.merge import as_siblings
from culpable._model.values.changes import keys_in
from culpable._model.values.paths import same

_WRITES_KEPT = 16
_DEPTH = 4
_KEYS = 1000
_RECENT_ITEMS = 64


class _Write(NamedTuple):
    step: int
    value: Json


def shared_edges(
    steps: Sequence[Step], ended: Sequence[int], skip: Container[int]
) -> Iterator[Edge]:
    """Yield the edges through what steps changed in place. Steps in `skip` get none.

    `ended[i]` is how many steps had started when step `i` ended.
    """
    writes: dict[str | None, deque[_Write]] = defaultdict(lambda: deque(maxlen=_WRITES_KEPT))
    # Of steps that end together, the innermost comes last, and so counts as the writer.
    writers = [step for step in steps if step.changed]
    waiting = deque(sorted(writers, key=lambda step: ended[step.index]))
    for step in steps:
        while waiting and ended[waiting[0].index] <= step.index:
            writer = waiting.popleft()
            for key, value in _written(writer):
                writes[key].append(_Write(writer.index, value))
        if not writes or step.index in skip:
            continue
        fields: dict[tuple[int, int], dict[str, None]] = defaultdict(dict)
        for key, value in _received(step):
            for source in _writers_of(value, writes.get(key, ())):
                pair = as_siblings(source, step.index, steps)
                if pair:
                    fields[pair].update(dict.fromkeys([key] if key else steps[source].changed))
        for (source, target), keys in fields.items():
            yield Edge(source=source, target=target, fields=tuple(keys))


def _written(step: Step) -> Iterator[tuple[str | None, Json]]:
    """Each new value under its key. An argument goes by another name elsewhere, so has none."""
    yield from ((key, item) for key, item in keys_in(step.changed) if not isinstance(item, dict))
    yield from ((None, change) for change in step.changed.values() if isinstance(change, list))


def _received(step: Step) -> Iterator[tuple[str | None, Json]]:
    waiting = [(step.input, _DEPTH), (step.state, _DEPTH)]
    while waiting:
        value, depth = waiting.pop()
        if isinstance(value, list):
            yield None, value
        elif isinstance(value, dict) and depth:
            for key, item in islice(value.items(), _KEYS):
                yield key, item
                waiting.append((item, depth - 1))


def _writers_of(value: Json, writes: Sequence[_Write]) -> Iterator[int]:
    """The last step to set a value, or the last few to add to a list."""
    recent = value[-_RECENT_ITEMS:] if isinstance(value, list) else []
    for write in reversed(writes):
        if same(write.value, value):
            yield write.step
            return
        if recent and isinstance(write.value, list) and write.value and write.value[-1] in recent:
            yield write.step
