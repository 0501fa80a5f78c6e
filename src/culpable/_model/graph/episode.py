"""The episode graph: a run's steps, its input and its final answer, joined by typed edges."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from culpable._model import Run, Step
from culpable._model.graph.traverse import leading_to
from culpable._model.run import is_traced

INPUT = -1
ANSWER = -2

Relation: TypeAlias = Literal[
    "produces",  # a step wrote the final answer, or the run died in it
    "uses",  # the target was seen to receive the source's output
    "provided_to",  # the source routed the run there, or the handoff is assumed from order
    "parent_to_child",
    "run_input",
    "evaluated_by",  # the target read the final answer and added nothing to it
]


class Link(NamedTuple):
    """A typed edge. Each end is a step's index, `INPUT` or `ANSWER`."""

    source: int
    target: int
    relation: Relation


@dataclass(frozen=True)
class Episode:
    """What a run did, and what it could have done."""

    links: tuple[Link, ...]
    unused_agents: tuple[str, ...]
    unused_routes: tuple[tuple[int, str], ...]
    """A step, and a place that it could have sent the run and never did."""


class Nesting:
    """Tells in constant time whether one step ran inside another."""

    def __init__(self, run: Run) -> None:
        self._size = size = [1] * len(run.steps)
        """How many steps each step holds, itself included."""
        for step in reversed(run.steps):
            if step.parent is not None:
                size[step.parent] += size[step.index]
        self._place: list[int] = []
        """Each step's place in an order in which a step is directly followed by all it holds."""
        next_free: dict[int | None, int] = {None: 0}
        for step in run.steps:
            place = next_free[step.parent]
            self._place.append(place)
            next_free[step.parent] += size[step.index]
            next_free[step.index] = place + 1

    def holds(self, outer: int, inner: int) -> bool:
        """Whether step `inner` ran inside step `outer`, at any depth."""
        if outer < 0 or inner < 0:
            return False
        return 0 < self._place[inner] - self._place[outer] < self._size[outer]


def role_of_step(step: Step) -> str:
    """The declared role, or the step's kind where none was declared."""
    return step.kind if step.role == "agent" else step.role


def producers_of(run: Run) -> tuple[int, ...]:
    """The steps that the run ended on: where it died, or those that wrote its result."""
    if run.error_from is not None:
        return (run.error_from,)
    if run.output_from:
        return tuple(dict.fromkeys(run.output_from))
    outer = [step for step in run.steps if step.parent is None and step.kind != "router"]
    return (outer[-1].index,) if outer else ()


def episode_of(run: Run) -> Episode:
    """Return a run's graph, with the agents and the routes that it left unused."""
    producers = producers_of(run)
    links = _between_steps(run)
    fed = {target for source, target in links if source < target}
    reaching = leading_to(producers, links)
    for (source, target), relation in list(links.items()):
        reads_the_answer = relation == "uses" and source in producers
        if reads_the_answer and target not in reaching and run.steps[target].parent != source:
            del links[source, target]
            links[ANSWER, target] = "evaluated_by"
    links |= {(INPUT, step.index): "run_input" for step in run.steps if step.index not in fed}
    links |= {(index, ANSWER): "produces" for index in producers}
    used = {name for step in run.steps for name in (step.agent, *step.aliases)}
    return Episode(
        links=tuple(Link(*ends, relation) for ends, relation in links.items()),
        unused_agents=tuple(name for name in dict.fromkeys(run.agents) if name not in used),
        unused_routes=tuple(_unused_routes(run)),
    )


def _between_steps(run: Run) -> dict[tuple[int, int], Relation]:
    links: dict[tuple[int, int], Relation] = {}
    for step in run.steps:
        for before in step.after:
            if run.steps[before].goto or role_of_step(run.steps[before]) == "router":
                links[before, step.index] = "provided_to"
    for edge in run.edges:
        if edge.observed:
            links[edge.source, edge.target] = "uses"
        else:
            links.setdefault((edge.source, edge.target), "provided_to")
    for step in run.steps:
        links.pop((step.index, step.index), None)
        if step.parent is not None:
            links[step.parent, step.index] = "parent_to_child"
            # What a routing function returns goes to the graph, and a node's writes to its readers.
            if step.kind != "router" and not is_traced(step):
                links[step.index, step.parent] = "uses"
    return links


def _unused_routes(run: Run) -> Iterator[tuple[int, str]]:
    seen = {(step.agent, place) for step in run.steps for place in step.goto}
    for step in run.steps:
        for place in step.routes:
            if (step.agent, place) not in seen:
                seen.add((step.agent, place))
                yield step.index, place
