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
_DEPTH = 3  # How deep in an input to look for what a step gave.
_CONTAINERS: Final = (dict, list)


class _Part(NamedTuple):
    """A step's output, or a field or an item of it."""

    value: Json
    step: int | None
    """`None` for what the scope was given."""
    fields: tuple[str, ...]


class _Reader(NamedTuple):
    """A step whose input is being followed."""

    after: frozenset[int]
    sources: dict[int, dict[str, None]]
    """The steps whose values it was found to have, each with the fields, in order."""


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
    perhaps_after = perhaps_after or {}
    scopes: dict[int | None, list[Step]] = defaultdict(list)
    for step in steps:
        scopes[step.parent].append(step)
    edges = []
    for parent, siblings in scopes.items():
        if len(siblings) == 1:
            continue
        scope = _Scope(steps, run_input if parent is None else steps[parent].input, len(siblings))
        running = sorted(siblings, key=lambda step: ended[step.index], reverse=True)
        for step in siblings:
            while running and ended[running[-1].index] <= step.index:
                scope.unindexed.append(running.pop())
            if step.index not in skip:
                edges += scope.edges_into(step, perhaps_after.get(step.index))
    if any(step.changed for step in steps):
        edges = joined(edges, shared_edges(steps, ended, skip))
    return sorted(edges, key=lambda edge: (edge.target, edge.source))


def ends_by_time(steps: Sequence[Step], slack: float = 0.001) -> list[int]:
    """For each step, how many steps had started when it ended.

    `slack` is in seconds, and is there since exports round their times to milliseconds.
    """
    starts = [step.started_at or 0.0 for step in steps]
    ends = []
    for index, step in enumerate(steps):
        end = starts[index] + (step.latency_ms or 0) / 1000
        ends.append(bisect_left(starts, end - slack, lo=index + 1))
    return ends


class _Scope:
    """Follows values among the steps of one parent.

    Args:
        steps: All the run's steps.
        given: The parent's input, or the run's.
        size: How many steps the parent has.
    """

    def __init__(self, steps: Sequence[Step], given: Json, size: int) -> None:
        self._steps = steps
        self._most_items = min(_ITEMS, 16 + 2 * size)  # A few steps cannot share out a long list.
        self._hits = 0
        """How many values have been traced to a step."""
        self._readers: Counter[int] = Counter()
        """How many steps have been given each item of a list, by its id."""
        self._parts: dict[Hashable, list[_Part]] = defaultdict(list)
        """What the steps gave, by its `_shape`."""
        self._given_parts: dict[Hashable, list[Json]] = defaultdict(list)
        self._lengths: set[int] = set()
        """The lengths of the lists and mappings among the parts, which rule out most values."""
        for value, _ in _parts_of(given, self._most_items):
            self._given_parts[self._shape_of_part(value)].append(value)
        self.unindexed: list[Step] = []
        """Steps that have given their output, which is not yet in `_parts`."""

    def edges_into(self, step: Step, perhaps_after: int | None) -> list[Edge]:
        """Return the edges from the steps whose values it got, and assumed ones for the rest."""
        reader = _Reader(frozenset(step.after), defaultdict(dict))
        is_explained = self._follow(step.input, "", reader, _DEPTH)
        edges = [
            build(Edge, {"source": source, "target": step.index, "fields": tuple(fields)})
            for source, fields in reader.sources.items()
        ]
        assumed = []
        if not (edges and is_explained):
            assumed = [source for source in step.after if source not in reader.sources]
        if perhaps_after is not None:
            other = self._steps[perhaps_after]
            is_from_nowhere = not edges and not is_explained and other.input != step.input
            if is_from_nowhere or _tries_again(step, other):
                assumed = [perhaps_after]
        return edges + [Edge(source=each, target=step.index, observed=False) for each in assumed]

    def _follow(self, value: Json, name: str, reader: _Reader, depth: int) -> bool:
        """Note where a value came from, and return whether all of it is accounted for.

        `name` is the field of the reader's input under which the value lies.
        """
        parts = self._parts_equal_to(value, reader.after)
        for part in parts:
            if part.step is not None:
                self._hits += 1
                reader.sources[part.step].update(dict.fromkeys(part.fields or filter(None, [name])))
        if parts or not _is_telling(value):
            return True
        if depth and type(value) is dict:
            return self._follow_fields(value, name, reader, depth - 1)
        if depth and type(value) is list:
            return self._follow_items(value, name, reader, depth - 1)
        return False

    def _follow_fields(self, value: Json, name: str, reader: _Reader, depth: int) -> bool:
        self._index()
        is_explained = True
        for key, item in islice(compress(value.items(), value.values()), _ITEMS):
            if item is True:
                continue
            # Most strings and numbers came from nowhere, and are spared the search.
            if type(item) in _CONTAINERS or item in self._parts or item in self._given_parts:
                is_explained &= self._follow(item, name or key, reader, depth)
            else:
                is_explained = False
        return is_explained

    def _follow_items(self, items: list[Json], name: str, reader: _Reader, depth: int) -> bool:
        is_explained = True
        misses = old_items = 0
        for item in islice(reversed(items), _ITEMS):
            self._readers[id(item)] += 1
            if self._readers[id(item)] > _READERS:
                old_items += 1
                if old_items > _OLD_ITEMS:
                    break
            hits = self._hits
            is_explained &= self._follow(item, name, reader, depth)
            misses = 0 if self._hits > hits else misses + 1
            if misses == _MISSES:
                break
        return is_explained

    def _parts_equal_to(self, value: Json, after: frozenset[int]) -> list[_Part]:
        """Return the parts that a value is: those of the steps in `after`, or else the latest."""
        if not _is_telling(value):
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
        for step in self.unindexed:
            given = step.input if isinstance(step.input, dict) else {}
            for value, key in _parts_of(step.output, self._most_items):
                if key is None:
                    part = _Part(value, step.index, _keys(step.output))
                elif key in given and given[key] == step.output[key]:
                    continue  # Only copied, so it is still its writer's.
                else:
                    part = _Part(value, step.index, (key,))
                self._parts[self._shape_of_part(value)].append(part)
        self.unindexed.clear()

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


def _is_telling(value: Json) -> bool:
    """Whether meeting this value twice says anything: `None`, flags and empty things do not."""
    return bool(value) and value is not True


def _shape(value: Json, depth: int = 2) -> Hashable:
    """A cheap key that equal values share."""
    if not isinstance(value, _CONTAINERS):
        return value  # type: ignore[no-any-return]
    if not depth:
        return len(value)
    items = islice(value.values(), 8) if isinstance(value, dict) else value[:1] + value[-1:]
    return (len(value), *[_shape(item, depth - 1) for item in items])
