"""What a run learns of its edges as it goes, kept cheaply until something asks for them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from culpable._graph.flow import infer_edges
from culpable._model import Edge, Json, Step, build

_Link: TypeAlias = tuple[int, int, tuple[str, ...], bool]


class Links:
    __slots__ = ("ended", "perhaps_after", "reads", "told", "traced")

    def __init__(self) -> None:
        self.told: list[_Link] = []
        self.reads: list[tuple[int, Mapping[str, Iterable[int]]]] = []
        """Each reader, with the writers of every key that it read."""
        self.traced: set[int] = set()
        """The steps whose edges are all told, and so are not looked for."""
        self.ended: dict[int, int] = {}
        """For each step that has given its output, how many steps had started by then."""
        self.perhaps_after: dict[int, int] = {}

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
