import re
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from culpable._io.present.html.layout import Arrow, lay_out

BOX, LABEL = (104, 54), (56, 22)


def points_on(path):
    numbers = list(map(float, re.findall(r"-?[\d.]+", path)))
    points = list(zip(numbers[::2], numbers[1::2], strict=True))
    for at in range(0, len(points) - 1, 3):
        for t in (0, 0.25, 0.5, 0.75, 1):
            weights = ((1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3)
            curve = list(zip(weights, points[at : at + 4], strict=True))
            yield tuple(sum(weight * point[axis] for weight, point in curve) for axis in (0, 1))


def clearance(one, other):
    """The room between two rectangles, each a centre and a size."""
    return max(abs(one[0][n] - other[0][n]) - (one[1][n] + other[1][n]) / 2 for n in (0, 1))


def laid_out(count, pairs):
    return lay_out([BOX] * count, [Arrow(*pair, LABEL) for pair in pairs], downwards=False)


@st.composite
def graphs(draw):
    widths = draw(st.lists(st.integers(104, 260), min_size=1, max_size=8))
    box = st.integers(0, len(widths) - 1)
    pairs = draw(st.lists(st.tuples(box, box), unique=True, max_size=16))
    return [(width, 54) for width in widths], [Arrow(*pair, LABEL) for pair in pairs]


@settings(derandomize=True, max_examples=80, deadline=None)
@given(graphs(), st.booleans())
def test_lines_join_their_boxes_and_nothing_overlaps(graph, downwards):
    sizes, links = graph
    layout = lay_out(sizes, links, downwards=downwards)
    boxes = list(zip(layout.centres, sizes, strict=True))
    shapes = boxes + [(route.label, LABEL) for route in layout.routes]
    assert all(clearance(*pair) > 0 for pair in combinations(shapes, 2))
    for centre, size in shapes:
        assert all(size[n] / 2 <= centre[n] <= layout.size[n] - size[n] / 2 for n in (0, 1))
    for link, route in zip(links, layout.routes, strict=True):
        dots = [(point, (0, 0)) for point in points_on(route.path)]
        assert abs(clearance(dots[0], boxes[link.source])) < 1
        assert abs(clearance(dots[-1], boxes[link.target])) < 1
        assert all(clearance(dot, box) > -1 for dot in dots for box in boxes)


def test_a_loop_leaves_the_pipeline_running_forwards():
    along = [x for x, _ in laid_out(4, [(0, 1), (1, 2), (2, 3), (3, 1), (2, 2)]).centres]
    assert along == sorted(set(along))


def test_a_fan_out_stands_side_by_side_with_its_ends_in_the_middle():
    pairs = [pair for branch in (1, 2, 3) for pair in ((0, branch), (branch, 4))]
    start, *branches, end = laid_out(5, pairs).centres
    assert len({x for x, _ in branches}) == 1
    assert abs(start[1] - branches[1][1]) < 1
    assert abs(end[1] - branches[1][1]) < 1


def test_branches_are_reordered_so_that_their_lines_do_not_cross():
    centres = laid_out(6, [(0, 1), (0, 2), (0, 3), (1, 4), (3, 4), (2, 5)]).centres
    assert sorted((1, 2, 3), key=lambda box: centres[box][1])[1] != 2
