"""What a step put into a mapping that others were handed, and that their code never names."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from culpable._model import Edge, Json, Step, evolve
from culpable._text import is_misspelling
from culpable._values.changes import keys_in

NamesIn: TypeAlias = Callable[[int], frozenset[str] | None]
"""For a step, the keys and attributes that its code names, if its code is known."""

_DEPTH = 3
_MOST_KEYS = 200


def with_unread(edges: Sequence[Edge], steps: Sequence[Step], names_in: NamesIn) -> list[Edge]:
    """`edges`, with those marked that come from a step whose keys every receiver passed over."""
    if not any(edge.observed for edge in edges):
        return list(edges)
    passed_over: dict[str, set[int]] = defaultdict(set)
    last_read: dict[str, int] = {}
    for step in steps:
        mappings = [*_mappings(step.input, _DEPTH), *_mappings(step.state, _DEPTH)]
        names = names_in(step.index) if mappings else None
        for mapping in mappings:
            # Code that names none of a mapping's keys takes it whole.
            named = (names.intersection(mapping) if names else ()) or mapping
            for key in mapping:
                if key in named:
                    last_read[key] = step.index
                else:
                    passed_over[key].add(step.index)
    if not passed_over:
        return list(edges)
    targets = defaultdict(list)
    for edge in edges:
        if edge.observed:
            targets[edge.source].append(edge.target)
    named_anywhere = set[str]().union(*{names_in(step.index) or frozenset() for step in steps})
    never_there = named_anywhere - last_read.keys() - passed_over.keys()
    is_meant = functools.cache(lambda key: any(is_misspelling(key, name) for name in never_there))
    unread = {
        source
        for source, receivers in targets.items()
        if (keys := _new_keys(steps[source]))
        and all(last_read.get(key, -1) <= source for key in keys)
        and not any(map(is_meant, keys))
        and all(any(each in passed_over[key] for key in keys) for each in receivers)
    }
    return [evolve(e, unread=True) if e.observed and e.source in unread else e for e in edges]


def _mappings(value: Json, depth: int) -> Iterator[dict[str, Json]]:
    if isinstance(value, dict) and depth and len(value) <= _MOST_KEYS:
        yield value
        for item in value.values():
            yield from _mappings(item, depth - 1)


def _new_keys(step: Step) -> set[str]:
    keys = {key for key, item in keys_in(step.changed) if not isinstance(item, dict)}
    given = step.input if isinstance(step.input, dict) else {}
    if isinstance(step.output, dict):
        keys.update(k for k, item in step.output.items() if k not in given or given[k] != item)
    return keys
