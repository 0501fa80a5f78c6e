"""Place a graph in layers (Sugiyama's method), so that no line or label crosses a box.

Boxes take the even layers. A line has a slot of its own in each layer that it passes, and its
label sits in the middle one. A line that closes a loop is placed as if it ran forwards.
"""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

Size = tuple[float, float]
Point = tuple[float, float]

_MARGIN = 14
_BETWEEN_LAYERS = 20
_ARROWHEAD = 8
_STEEPEST = 1.4
_BETWEEN_BOXES = 22
_BETWEEN_LINES = 12
_LOOP = 11
_SWEEPS = 12


class Arrow(NamedTuple):
    """An edge between two boxes, with the size of its label."""

    source: int
    target: int
    label: Size


class Curve(NamedTuple):
    """The line that is drawn for an arrow, and the centre of its label."""

    path: str
    """SVG path data, from the source to the target."""
    label: Point


class Placement(NamedTuple):
    """The size of a drawing, and where its boxes and arrows are."""

    size: Size
    centres: list[Point]
    routes: list[Curve]


@dataclass(eq=False)
class _Slot:
    """The room for a box or a line in one layer. `length` is along the flow, `breadth` across."""

    layer: int
    length: float = 0
    breadth: float = 0
    is_box: bool = False
    overhang: float = 0
    """Room for the label of a line from the box to itself."""
    across: float = 0
    before: list["_Slot"] = field(default_factory=list)
    after: list["_Slot"] = field(default_factory=list)


def lay_out(boxes: Sequence[Size], links: Sequence[Arrow], *, downwards: bool) -> Placement:
    """The placement of a graph. The first box starts it, and earlier links tend to run forwards."""

    def turned(pair: tuple[float, float]) -> tuple[float, float]:
        """Convert between x and y, and along and across the flow."""
        return (pair[1], pair[0]) if downwards else pair

    ranks = _ranks(len(boxes), links)
    slots = [_Slot(2 * rank, *turned(box), True) for rank, box in zip(ranks, boxes, strict=True)]
    chains = [_chain(slots[link.source], slots[link.target], turned(link.label)) for link in links]
    layers = _ordered(slots)
    _spread(layers)
    spans = _spans(layers, _BETWEEN_LAYERS * (1.5 if downwards else 5))
    routes = []
    for link, chain in zip(links, chains, strict=True):
        points, label = _route(chain, spans)
        if ranks[link.source] > ranks[link.target]:
            points.reverse()
        start, *rest = (f"{x:.1f} {y:.1f}" for x, y in map(turned, points))
        routes.append(Curve(f"M{start}C{' '.join(rest)}", turned(label)))
    length = max((end for _, end in spans), default=0)
    breadth = max((s.across + s.breadth / 2 for layer in layers for s in layer), default=0)
    centres = [turned((fmean(spans[slot.layer]), slot.across)) for slot in slots]
    return Placement(turned((length + _MARGIN, breadth + _MARGIN)), centres, routes)


def _ranks(count: int, links: Sequence[Arrow]) -> list[int]:
    """Each box's distance from the start, by the longest way that closes no loop."""
    targets: dict[int, list[int]] = defaultdict(list)
    for source, target, _ in links:
        targets[source].append(target)
    finished: list[int] = []
    seen: set[int] = set()

    def visit(box: int) -> None:
        if box not in seen:
            seen.add(box)
            for target in targets[box]:
                visit(target)
            finished.append(box)

    for box in range(count):
        visit(box)
    place = {box: number for number, box in enumerate(finished)}
    forward = {box: [to for to in targets[box] if place[to] < place[box]] for box in finished}
    ranks = [0] * count
    for box in reversed(finished):
        for target in forward[box]:
            ranks[target] = max(ranks[target], ranks[box] + 1)
    for box in finished:  # A box that nothing leads to stands just before its first use.
        if box and not ranks[box] and forward[box]:
            ranks[box] = min(ranks[target] for target in forward[box]) - 1
    return ranks


def _chain(one: _Slot, other: _Slot, label: Size) -> list[_Slot]:
    """Join two boxes by a slot in each layer between them, and return all in order."""
    if one is other:
        one.overhang = _LOOP + label[1]
        return [one]
    first, last = sorted((other, one), key=lambda box: box.layer)
    chain = [first, *map(_Slot, range(first.layer + 1, last.layer)), last]
    holder = _label_slot(chain)
    holder.length, holder.breadth = label
    for earlier, later in pairwise(chain):
        earlier.after.append(later)
        later.before.append(earlier)
    return chain


def _label_slot(chain: list[_Slot]) -> _Slot:
    """The middle slot of those in odd layers, which hold no boxes."""
    return chain[(len(chain) - 1) // 2 | 1]


def _ordered(boxes: list[_Slot]) -> list[list[_Slot]]:
    """The layers, each in an order that leaves few lines crossing."""
    count = max((box.layer + 1 for box in boxes), default=0)
    layers: list[list[_Slot]] = [[] for _ in range(count)]
    seen: set[_Slot] = set()
    waiting = boxes[::-1]
    while waiting:
        slot = waiting.pop()
        if slot not in seen:
            seen.add(slot)
            slot.across = len(layers[slot.layer])
            layers[slot.layer].append(slot)
            waiting += reversed(slot.after)
    orders = [(_crossings(layers), [list(layer) for layer in layers])]
    for sweep in range(_SWEEPS):
        for layer, behind in _sweep(layers, sweep):
            layer.sort(key=lambda slot: _middle_of(behind[slot] or [slot]))
            for number, slot in enumerate(layer):
                slot.across = number
        orders.append((_crossings(layers), [list(layer) for layer in layers]))
    return min(orders, key=lambda order: order[0])[1]


def _sweep(
    layers: list[list[_Slot]], number: int
) -> list[tuple[list[_Slot], dict[_Slot, list[_Slot]]]]:
    """The layers, forwards in even sweeps, each with its slots' neighbours in the one behind."""
    if number % 2:
        return [(layer, {slot: slot.after for slot in layer}) for layer in reversed(layers)]
    return [(layer, {slot: slot.before for slot in layer}) for layer in layers]


def _middle_of(slots: list[_Slot]) -> float:
    return fmean(slot.across for slot in slots)


def _crossings(layers: list[list[_Slot]]) -> int:
    count = 0
    for layer in layers:
        ends: list[float] = []
        for slot in layer:
            for end in sorted(each.across for each in slot.after):
                count += len(ends) - bisect_right(ends, end)
                insort(ends, end)
    return count


def _spread(layers: list[list[_Slot]]) -> None:
    """Move each slot in line with those that it is joined to, as far as its layer has room."""
    for layer in layers:
        _settle(layer, [0.0] * len(layer))
    for sweep in range(2 * _SWEEPS + 1):
        for layer, behind in _sweep(layers, sweep):
            pulls = [behind[slot] or slot.before or slot.after or [slot] for slot in layer]
            _settle(layer, list(map(_middle_of, pulls)))
    # A label in line with its less busy end leaves one bend where there would be two.
    for layer in layers[1::2]:
        _settle(layer, [_middle_of(_less_busy(slot)) for slot in layer])
    slots = [slot for layer in layers for slot in layer]
    least = min((slot.across - slot.breadth / 2 - slot.overhang for slot in slots), default=0)
    for slot in slots:
        slot.across += _MARGIN - least


def _less_busy(slot: _Slot) -> list[_Slot]:
    (start,), (end,) = slot.before, slot.after
    if len(start.after) > len(end.before):
        return [end]
    if len(start.after) < len(end.before):
        return [start]
    return [start, end]


def _settle(layer: list[_Slot], wanted: list[float]) -> None:
    """The places nearest to `wanted` that keep the order and the gaps: isotonic regression."""
    if not layer:
        return
    offsets = [0.0]
    for one, other in pairwise(layer):
        gap = _BETWEEN_BOXES if one.is_box or other.is_box else _BETWEEN_LINES
        offsets.append(offsets[-1] + (one.breadth + other.breadth) / 2 + other.overhang + gap)
    pools: list[tuple[float, int]] = []
    for place, offset in zip(wanted, offsets, strict=True):
        total, count = place - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            earlier = pools.pop()
            total, count = total + earlier[0], count + earlier[1]
        pools.append((total, count))
    means = [total / count for total, count in pools for _ in range(count)]
    for slot, mean, offset in zip(layer, means, offsets, strict=True):
        slot.across = mean + offset


def _spans(layers: list[list[_Slot]], widest: float) -> list[tuple[float, float]]:
    """The start and end of each layer. A wide fan gets more room to open in."""
    spans = []
    start = float(_MARGIN)
    for layer in layers:
        end = start + max((slot.length for slot in layer), default=0)
        spans.append((start, end))
        rise = max((abs(s.across - to.across) for s in layer for to in s.after), default=0)
        start = end + _ARROWHEAD + min(max(rise / _STEEPEST, _BETWEEN_LAYERS), widest)
    return spans


def _route(chain: list[_Slot], spans: list[tuple[float, float]]) -> tuple[list[Point], Point]:
    """A line's start, then three points for each cubic curve in it; and its label's centre."""
    first, last = chain[0], chain[-1]
    if first is last:
        return _loop(first, spans)
    leaves, arrives = _port(first, first.after, chain[1]), _port(last, last.before, chain[-2])
    corners = [(fmean(spans[first.layer]) + first.length / 2, leaves)]
    corners.append((spans[first.layer][1] + _ARROWHEAD, leaves))
    corners += [(along, slot.across) for slot in chain[1:-1] for along in spans[slot.layer]]
    corners.append((spans[last.layer][0] - _ARROWHEAD, arrives))
    corners.append((fmean(spans[last.layer]) - last.length / 2, arrives))
    points = corners[:1]
    for start, end in pairwise(corners):
        if end[0] - start[0] > 0.5:
            middle = (start[0] + end[0]) / 2
            points += [(middle, start[1]), (middle, end[1]), end]
    label = _label_slot(chain)
    return points, (fmean(spans[label.layer]), label.across)


def _port(box: _Slot, joined: list[_Slot], slot: _Slot) -> float:
    """The place where a line meets a box, beside the others in the order that they come from."""
    number = sorted(joined, key=lambda each: each.across).index(slot)
    step = min(_BETWEEN_LINES + 4, box.breadth * 0.7 / len(joined))
    return box.across + (number - (len(joined) - 1) / 2) * step


def _loop(box: _Slot, spans: list[tuple[float, float]]) -> tuple[list[Point], Point]:
    along, side = fmean(spans[box.layer]), box.across - box.breadth / 2
    reach = (box.overhang + _LOOP) / 2
    half, far = box.length * 0.36, side - reach * 4 / 3
    points = [(along + half, side), (along + half, far), (along - half, far), (along - half, side)]
    return points, (along, side - reach)
