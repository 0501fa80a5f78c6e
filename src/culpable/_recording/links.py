"""What a run learns of its edges as it goes, kept cheaply until something asks for them."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

from culpable._model import Edge, Json, Run, Step, build
from culpable._model.values.changes import keys_in

_LAST_STEPS_SEARCHED = 50
_target_and_source = attrgetter("target", "source")


class Links:
    """The facts from which a run's edges are worked out, when something first reads them."""

    __slots__ = ("ended", "perhaps_after", "reads", "told", "traced")

    def __init__(self) -> None:
        self.told: list[tuple[int, int, tuple[str, ...], bool]] = []
        """The source, the target, the fields and `observed` of each edge that we were given."""
        self.reads: list[tuple[int, Mapping[str, Iterable[int]]]] = []
        """Each reader, with the writers of every key that it read."""
        self.traced: set[int] = set()
        """The steps whose edges are all told, and so are not looked for."""
        self.ended: dict[int, int] = {}
        """For each step that has given its output, how many steps had started by then."""
        self.perhaps_after: dict[int, int] = {}
        """For a step that began a thread or task, the step that had last ended in another."""

    def edges(self, steps: Sequence[Step], run_input: Json) -> tuple[Edge, ...]:
        """Return the edges that were told, and those that following whole values finds."""
        edges = self._edges_of_reads()
        for source, target, fields, observed in self.told:
            edges.append(_edge(source, target, fields, observed))
        if len(self.traced) < len(steps):
            from culpable._model.graph.flow import infer_edges

            ends = [self.ended.get(step.index, len(steps)) for step in steps]
            found = infer_edges(
                steps, run_input, ended=ends, perhaps_after=self.perhaps_after, skip=self.traced
            )
            if found:
                known = set(map(_target_and_source, edges))
                edges += [edge for edge in found if _target_and_source(edge) not in known]
        edges.sort(key=_target_and_source)
        return tuple(edges)

    def _edges_of_reads(self) -> list[Edge]:
        edges = []
        for reader, writers in self.reads:
            keys_from: dict[int, tuple[str, ...]] = {}
            for key, sources in writers.items():
                for source in sources:
                    keys = keys_from.get(source, ())
                    if key not in keys:
                        keys_from[source] = (*keys, key)
            for source, keys in keys_from.items():
                edges.append(_edge(source, reader, keys, True))
        return edges


def follow_text(run: Run, edges: tuple[Edge, ...]) -> tuple[Edge, ...]:
    """Return `edges`, and those that following a run's text finds."""
    from culpable._model.graph.text import with_text_edges

    return with_text_edges(run, edges)


def _edge(source: int, target: int, fields: tuple[str, ...], observed: bool) -> Edge:
    return build(Edge, {"source": source, "target": target, "fields": fields, "observed": observed})


def writers_of(output: Json, steps: Sequence[Step]) -> tuple[int, ...]:
    """Return the last step to return the run's output, or else the last steps of all."""
    outer = [step for step in steps if step.parent is None and step.ending == "returned"]
    for step in reversed(outer):
        if step.output == output:
            return (step.index,)
    if output:
        for step in reversed(outer):
            if step.changed and any(item == output for _, item in keys_in(step.changed)):
                return (step.index,)
    followed = {index for step in outer for index in step.after}
    writers = {step.index for step in outer if step.index not in followed}
    if isinstance(output, dict):
        for step in outer[-_LAST_STEPS_SEARCHED:]:
            if step.output and step.output in output.values():
                writers.add(step.index)
    return tuple(sorted(writers))
