"""The pipeline's picture: which agents and handoffs it shows, and where."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from culpable._io.present.html.figures import Figure, text
from culpable._io.present.html.layout import Arrow, Size, lay_out
from culpable._model import Json
from culpable._model.text import one_line

_Ends = tuple[str | None, str]

_MOST_NODES = 32
_MOST_LINES = 72
_ALWAYS_DASHED = 8
_LONGEST_NAME = 28
_INPUT = (54, 28)
_SCORED = (56, 22)
_UNSCORED = (12, 12)


def pipeline_of(figures: Sequence[Figure], control: Collection[_Ends]) -> Json:
    """The pipeline's graph, laid out across for a wide window and downwards for a narrow one."""
    records = [figure.record for figure in figures]
    nodes = {f.record.agent: at for at, f in enumerate(figures) if f.kind == "node"}
    edges = {
        (f.record.producer, f.record.consumer): at
        for at, f in enumerate(figures)
        if f.kind == "edge"
    }
    worth_drawing = _names(figures, edges)
    names = [None, *worth_drawing[:_MOST_NODES]]
    place = {name: number for number, name in enumerate(names)}
    pairs = _lines({ends: records[at].handoffs for ends, at in edges.items()}, control, place)
    labels = ["input", *map(_label, worth_drawing[:_MOST_NODES])]
    boxes = [_INPUT, *((max(104, round(cell_len(each) * 8.2) + 26), 54) for each in labels[1:])]
    links = [
        Arrow(place[a], place[b], _size(records[edges[a, b]]) if (a, b) in edges else (0, 0))
        for a, b in pairs
    ]
    return {
        "nodes": [
            {"label": text(label), "size": box, "figure": nodes.get(name)}
            for name, label, box in zip(names, labels, boxes, strict=True)
        ],
        "links": [
            {"size": link.label, "figure": edges.get(ends)}
            for ends, link in zip(pairs, links, strict=True)
        ],
        "isWhole": len(worth_drawing) <= _MOST_NODES and edges.keys() <= set(pairs),
        "across": lay_out(boxes, links, downwards=False)._asdict(),
        "downwards": lay_out(boxes, links, downwards=True)._asdict(),
    }


def _of_kind(kind: str, figures: Sequence[Figure]) -> list[Any]:
    return [figure.record for figure in figures if figure.kind == kind]


def _names(figures: Sequence[Figure], edges: Collection[_Ends]) -> list[str]:
    """The agents to draw, those at fault first. A shared model would tie them all together."""
    joined = dict.fromkeys(name for ends in edges for name in ends)
    at_fault = [name for c in _of_kind("cause", figures)[:10] for name in (c.agent, c.consumer)]
    agents = [
        node.agent
        for node in _of_kind("node", figures)
        if node.kind != "model" or node.agent in joined or node.score.rate is not None
    ]
    return [name for name in dict.fromkeys([*at_fault, *agents, *joined]) if name is not None]


def _lines(
    handoffs: Mapping[_Ends, int], control: Collection[_Ends], place: Mapping[str | None, int]
) -> list[_Ends]:
    """The lines to draw, busiest first, so that those run forwards and the rest close the loops."""
    drawn = [ends for ends in handoffs if place.keys() >= set(ends)][:_MOST_LINES]
    drawn.sort(key=lambda ends: -handoffs[ends])
    dashed = [ends for ends in control if place.keys() >= set(ends) and ends not in handoffs]
    reached = {target for source, target in drawn if source != target}
    dashed.sort(key=lambda ends: (ends[1] in reached, place[ends[0]], place[ends[1]]))
    return drawn + dashed[: max(_MOST_LINES - len(drawn), _ALWAYS_DASHED)]


def _label(name: str) -> str:
    """A name, shortened in the middle, since long names tend to differ at their ends."""
    name, half = one_line(name), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def _size(edge: Any) -> Size:
    return _UNSCORED if edge.contract.rate is None and edge.judged.rate is None else _SCORED
