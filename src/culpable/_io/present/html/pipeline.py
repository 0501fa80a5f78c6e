"""The pipeline's picture: which agents and handoffs it shows, and where."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from rich.cells import cell_len

from culpable._io.present.html.figures import Figure, text
from culpable._io.present.html.layout import Arrow, Size, lay_out
from culpable._model import Json, Run
from culpable._model.scores import EdgeScore
from culpable._model.text import one_line
from culpable._model.workers import Workers

Ends = tuple[str | None, str]
"""The agents at both ends of a line. `None` is the run's input."""

_MOST_NODES = 32
_MOST_LINES = 72
_ALWAYS_DASHED = 8
_LONGEST_NAME = 28
_INPUT = (54, 28)
_SCORED = (56, 22)
_UNSCORED = (12, 12)


def control_in(run: Run) -> Iterator[Ends]:
    """Yield who calls or routes to whom in a run. A scorecard has only the handoffs."""
    # What comes back from a step inside it is not how a step was reached.
    fed = {edge.target for edge in run.edges if edge.source < edge.target}
    workers = Workers(run)
    for step in run.steps:
        if step.index in workers.plumbing:
            continue
        name = workers.name(step.index)
        earlier = [run.steps[index] for index in step.after]
        if step.parent is not None and not any(each.parent == step.parent for each in earlier):
            yield workers.name(step.parent), name
        elif not earlier and step.index not in fed:
            yield None, name
        for each in earlier:
            is_next_round = each.index in workers.plumbing and workers.name(each.index) == name
            if not is_next_round and (each.goto or step.index not in fed):
                yield workers.name(each.index), name


def pipeline_of(figures: Sequence[Figure], control: Collection[Ends]) -> Json:
    """The pipeline's graph, laid out across for a wide window and downwards for a narrow one."""
    node_figures, edge_figures, edges = {}, {}, {}
    for number, figure in enumerate(figures):
        if figure.kind == "node":
            node_figures[figure.record.agent] = number
        elif figure.kind == "edge":
            ends = figure.record.producer, figure.record.consumer
            edge_figures[ends], edges[ends] = number, figure.record

    agents = _agents(figures, edges)
    box_of: dict[str | None, int] = {None: 0}
    nodes: list[Json] = [{"label": "input", "size": _INPUT, "figure": None}]
    for name in agents[:_MOST_NODES]:
        box_of[name] = len(nodes)
        label = _label(name)
        size = max(104, round(cell_len(label) * 8.2) + 26), 54
        nodes.append({"label": text(label), "size": size, "figure": node_figures.get(name)})

    lines = _lines(edges, control, box_of)
    sizes = {ends: _label_size(edges.get(ends)) for ends in lines}
    arrows = [Arrow(box_of[start], box_of[end], sizes[start, end]) for start, end in lines]
    boxes = [node["size"] for node in nodes]
    return {
        "nodes": nodes,
        "links": [{"size": sizes[ends], "figure": edge_figures.get(ends)} for ends in lines],
        "isWhole": len(agents) <= _MOST_NODES and edges.keys() <= set(lines),
        "across": lay_out(boxes, arrows, downwards=False)._asdict(),
        "downwards": lay_out(boxes, arrows, downwards=True)._asdict(),
    }


def _agents(figures: Sequence[Figure], edges: Collection[Ends]) -> list[str]:
    """The agents to draw, those at fault first. A shared model would tie them all together."""
    causes = [figure.record for figure in figures if figure.kind == "cause"]
    nodes = [figure.record for figure in figures if figure.kind == "node"]
    joined = [name for ends in edges for name in ends]
    names = [name for cause in causes[:10] for name in (cause.agent, cause.consumer)]
    for node in nodes:
        if node.kind != "model" or node.agent in joined or node.score.rate is not None:
            names.append(node.agent)
    return [name for name in dict.fromkeys(names + joined) if name is not None]


def _lines(
    edges: Mapping[Ends, EdgeScore], control: Collection[Ends], box_of: Mapping[str | None, int]
) -> list[Ends]:
    """The lines to draw, busiest first, so that those run forwards and the rest close the loops."""
    drawn = [ends for ends in edges if box_of.keys() >= set(ends)][:_MOST_LINES]
    drawn.sort(key=lambda ends: -edges[ends].handoffs)
    dashed = [ends for ends in control if box_of.keys() >= set(ends) and ends not in edges]
    reached = {target for source, target in drawn if source != target}
    dashed.sort(key=lambda ends: (ends[1] in reached, box_of[ends[0]], box_of[ends[1]]))
    return drawn + dashed[: max(_MOST_LINES - len(drawn), _ALWAYS_DASHED)]


def _label(name: str) -> str:
    """A name, shortened in the middle, since long names tend to differ at their ends."""
    name, half = one_line(name), _LONGEST_NAME // 2
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: half - 1]}…{name[-half:]}"


def _label_size(edge: EdgeScore | None) -> Size:
    if edge is None:
        return 0, 0
    if edge.contract.rate is None and edge.judged.rate is None:
        return _UNSCORED
    return _SCORED
