"""What a run learns of its edges as it goes, kept cheaply until something asks for them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from culpable._model import Edge, Json, Step, build
from culpable._model.bytecode import names_reached
from culpable._model.graph.flow import infer_edges

_Link: TypeAlias = tuple[int, int, tuple[str, ...], bool]
_NEAR = 32


class Links:
    """The facts from which a run's edges are worked out, when something first reads them."""

    __slots__ = ("_names", "classes", "code", "ended", "perhaps_after", "reads", "told", "traced")

    def __init__(self) -> None:
        self.told: list[_Link] = []
        self.reads: list[tuple[int, Mapping[str, Iterable[int]]]] = []
        """Each reader, with the writers of every key that it read."""
        self.traced: set[int] = set()
        """The steps whose edges are all told, and so are not looked for."""
        self.ended: dict[int, int] = {}
        """For each step that has given its output, how many steps had started by then."""
        self.perhaps_after: dict[int, int] = {}
        self.code: dict[int, object] = {}
        """The function of each step that may share state."""
        self.classes: dict[int, type] = {}
        self._names: dict[tuple[int, int], frozenset[str]] = {}

    def names_in(self, index: int) -> frozenset[str] | None:
        """The keys and attributes that a step's code names, if its code is known."""
        if (code := self.code.get(index)) is None:
            return None
        if (key := (id(code), id(owner := self.classes.get(index)))) not in self._names:
            self._names[key] = names_reached(code, owner)
        return self._names[key]

    def running_beside(self, step: Step, steps: Sequence[Step]) -> list[int]:
        """The nearby steps that ran while this one did, neither within it nor around it."""
        family = {step.index}
        outer = step.parent
        while outer is not None:
            family.add(outer)
            outer = steps[outer].parent
        inner = {step.index}
        for each in steps[step.index + 1 :]:
            if each.parent in inner:
                inner.add(each.index)
        near = range(max(0, step.index - _NEAR), min(len(steps), step.index + _NEAR))
        overlapping = (i for i in near if self.ended.get(i, len(steps)) > step.index)
        return [i for i in overlapping if i not in family and i not in inner]

    def edges(self, steps: Sequence[Step], run_input: Json) -> tuple[Edge, ...]:
        linked = [*self._read(), *self.told]
        names = "source", "target", "fields", "observed"
        edges = [build(Edge, dict(zip(names, link, strict=True))) for link in linked]
        if len(self.traced) < len(steps):
            ends = [self.ended.get(step.index, len(steps)) for step in steps]
            found = infer_edges(
                steps, run_input, ended=ends, perhaps_after=self.perhaps_after, skip=self.traced
            )
            known = {link[:2] for link in linked}
            edges += [edge for edge in found if (edge.source, edge.target) not in known]
        return tuple(sorted(edges, key=lambda edge: (edge.target, edge.source)))

    def _read(self) -> Iterator[_Link]:
        for reader, writers in self.reads:
            sources: dict[int, dict[str, None]] = {}
            for key, steps in writers.items():
                for step in steps:
                    sources.setdefault(step, {})[key] = None
            yield from ((source, reader, tuple(keys), True) for source, keys in sources.items())
