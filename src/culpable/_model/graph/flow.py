"""Edges found by following values, where no framework says who read what."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from itertools import compress, islice
from typing import Final, NamedTuple

from culpable._model import Edge, Json, Step, build
from culpable._model.graph.merge import joined
from culpable._model.graph.shared import shared_edges
from culpable._model.run import is_tool
from culpable._model.values.tool_errors import returned_error

_LOOKALIKES = 16  # How far back to look among values with one shape.
_ITEMS = 1000  # The most items of one list or mapping to follow.
_MISSES = 8  # A list is left once this many of its items in a row came from no step.
# A history goes to every step, and its edges would grow with the square of its length. So a list is
# also left after this many items that have each had this many readers.
_OLD_ITEMS = 8
_READERS = 8
_CONTAINERS: Final = (dict, list)


class _Part(NamedTuple):
    value: Json
    step: int | None
    """`None` for what the scope was given."""
    fields: tuple[str, ...]


def infer_edges(
    steps: Sequence[Step],
    run_input: Json,
    *,
    ended: Sequence[int] | None = None,
    perhaps_after: Mapping[int, int] | None = None,
    skip: Container[int] = (),
) -> list[Edge]:
    """Edges between steps of one parent: observed where a value reappears, else assumed.

    `ended[i]` is how many steps had started when step `i` had given its output; by default it comes
    from the steps' times. `perhaps_after` names, for a step that began a thread or task, the step
    that had last ended in another. Steps in `skip` get no edges.
    """
    ended = ended or ends_by_time(steps)
    scopes: dict[int | None, list[Step]] = defaultdict(list)
    for step in steps:
        scopes[step.parent].append(step)
    edges = []
    for parent, siblings in scopes.items():
        if len(siblings) == 1:
            continue
        scope = _Scope(steps, run_input if parent is None else steps[parent].input, len(siblings))
        unseen = sorted(siblings, key=lambda step: ended[step.index], reverse=True)
        for step in siblings:
            while unseen and ended[unseen[-1].index] <= step.index:
                scope.finished.append(unseen.pop())
            if step.index not in skip:
                edges += scope.edges_into(step, (perhaps_after or {}).get(step.index))
    if any(step.changed for step in steps):
        edges = joined(edges, shared_edges(steps, ended, skip))
    return sorted(edges, key=lambda edge: (edge.target, edge.source))


def ends_by_time(steps: Sequence[Step], slack: float = 0.001) -> list[int]:
    """For each step, how many steps had started when it ended.

    `slack` is in seconds, and is there since exports round their times to milliseconds.
    """
    starts = [step.started_at or 0.0 for step in steps]
    ends = (
        start + (step.latency_ms or 0) / 1000 for start, step in zip(starts, steps, strict=True)
    )
    return [bisect_left(starts, end - slack, lo=index + 1) for index, end in enumerate(ends)]


class _Scope:
    def __init__(self, steps: Sequence[Step], given: Json, size: int) -> None:
        self._steps = steps
        self._items = min(_ITEMS, 16 + 2 * size)  # A few steps cannot share out a long list.
        self._hits = 0
        self._readers: Counter[int] = Counter()
        """How many steps have been given each item of a list, by its id."""
        self._parts: dict[Hashable, list[_Part]] = defaultdict(list)
        self._given_parts: dict[Hashable, list[Json]] = defaultdict(list)
        self._lengths: set[int] = set()
        """Of the lists and mappings among the parts. Most values can be passed over by that."""
        for value, _ in _parts_of(given, self._items):
            self._given_parts[self._shape_of_part(value)].append(value)
        self.finished: list[Step] = []
        """Steps whose output is to be had, and is not yet in `_parts`."""

    def edges_into(self, step: Step, perhaps_after: int | None) -> list[Edge]:
        sources: dict[int, dict[str, None]] = defaultdict(dict)
        explained = self._follow(step.input, "", frozenset(step.after), sources, 3)
        edges = [
            build(Edge, {"source": source, "target": step.index, "fields": tuple(fields)})
            for source, fields in sources.items()
        ]
        is_retry = perhaps_after is not None and _tries_again(step, self._steps[perhaps_after])
        if sources and explained and not is_retry:
            return edges
        assumed = [source for source in step.after if source not in sources]
        if perhaps_after is not None and is_retry:
            assumed = [perhaps_after]
        elif perhaps_after is not None and not sources and not explained:
            assumed = assumed if self._steps[perhaps_after].input == step.input else [perhaps_after]
        return edges + [Edge(source=each, target=step.index, observed=False) for each in assumed]

    def _follow(
        self,
        value: Json,
        name: str,
        after: frozenset[int],
        sources: dict[int, dict[str, None]],
        depth: int,
    ) -> bool:
        """Notes where `value` came from, and says whether all of it is accounted for."""
        if found := self._holders(value, after):
            for part in found:
                if part.step is not None:
                    self._hits += 1
                    sources[part.step].update(dict.fromkeys(part.fields or filter(None, [name])))
            return True
        if not depth or not value or type(value) not in _CONTAINERS:
            return not _telling(value)
        if isinstance(value, dict):
            self._index()
            explained, parts, given = True, self._parts, self._given_parts
            for key, item in islice(compress(value.items(), value.values()), _ITEMS):
                if item is True:
                    continue
                # Most strings and numbers came from nowhere, and are spared the search.
                if type(item) in _CONTAINERS or item in parts or item in given:
                    explained &= self._follow(item, name or key, after, sources, depth - 1)
                else:
                    explained = False
            return explained
        explained, misses, old = True, 0, 0
        for item in islice(reversed(value), _ITEMS):
            known = self._hits
            self._readers[id(item)] += 1
            if self._readers[id(item)] > _READERS and (old := old + 1) > _OLD_ITEMS:
                break
            explained &= self._follow(item, name, after, sources, depth - 1)
            misses = 0 if self._hits > known else misses + 1
            if misses == _MISSES:
                break
        return explained

    def _holders(self, value: Json, after: frozenset[int]) -> list[_Part]:
        if not _telling(value):
            return []
        if len(after) == 1:
            (previous,) = after
            if self._steps[previous].output == value:
                return [_Part(value, previous, _keys(value))]
        self._index()
        if type(value) in _CONTAINERS and len(value) not in self._lengths:
            return []
        shape = _shape(value)
        if value in self._given_parts.get(shape, ()):
            return [_Part(value, None, ())]
        alike = self._parts.get(shape, [])[-_LOOKALIKES - len(after) :]
        equal = [part for part in alike if part.value == value]
        return [part for part in equal if part.step in after] or equal[-1:]

    def _index(self) -> None:
        for step in self.finished:
            given = step.input if isinstance(step.input, dict) else {}
            for value, key in _parts_of(step.output, self._items):
                if key is None:
                    part = _Part(value, step.index, _keys(step.output))
                elif key in given and given[key] == step.output[key]:
                    continue  # Only copied, so it is still its writer's.
                else:
                    part = _Part(value, step.index, (key,))
                self._parts[self._shape_of_part(value)].append(part)
        self.finished.clear()

    def _shape_of_part(self, value: Json) -> Hashable:
        if isinstance(value, _CONTAINERS):
            self._lengths.add(len(value))
        return _shape(value)


def _tries_again(step: Step, before: Step) -> bool:
    """Whether a step in a new thread repeats a call that had already failed in another."""
    has_failed = before.error is not None or (is_tool(before) and returned_error(before))
    return bool(has_failed) and (step.label, step.input) == (before.label, before.input)


def _parts_of(value: Json, most: int) -> Iterator[tuple[Json, str | None]]:
    """A value, its fields and what they hold, each with the field that it lies under."""
    yield value, None
    if isinstance(value, list):
        yield from ((item, None) for item in value[:most])
    elif isinstance(value, dict):
        for key, field in islice(value.items(), _ITEMS):
            yield field, key
            if isinstance(field, _CONTAINERS):
                items = field.values() if isinstance(field, dict) else field
                yield from ((item, key) for item in islice(items, most))


def _keys(value: Json) -> tuple[str, ...]:
    return tuple(value) if isinstance(value, dict) else ()


def _telling(value: Json) -> bool:
    """Whether meeting this value twice says anything: `None`, flags and empty things do not."""
    return bool(value) and value is not True


def _shape(value: Json, depth: int = 2) -> Hashable:
    if not isinstance(value, _CONTAINERS):
        return value  # type: ignore[no-any-return]
    if not depth:
        return len(value)
    items = islice(value.values(), 8) if isinstance(value, dict) else value[:1] + value[-1:]
    return (len(value), *[_shape(item, depth - 1) for item in items])
