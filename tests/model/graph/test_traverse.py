"""The path that a verdict gives from a mistake to the failure."""

import pytest
from tests.model.graph.runs import call, run_of

from culpable import Monitor, Signal
from culpable.testing import ScriptedJudge


@pytest.mark.parametrize(
    ("edges", "path"),
    [
        ([(0, 1), (1, 2), (2, 4), (0, 3), (3, 4)], (0, 3, 4)),
        ([(0, 1), (0, 2), (1, 4), (2, 4)], (0, 1, 4)),
        ([(0, 1), (1, 2), (2, 1), (2, 4)], (0, 1, 2, 4)),
        ([(1, 4)], (0,)),
    ],
    ids=["shortest", "earlier of two", "past a cycle", "no known way"],
)
def test_a_mistake_is_followed_along_the_shortest_way_to_the_failure(edges, path):
    steps = [call(name, f"The year, please, {name}.", f"{name} says 1999.") for name in "abcde"]
    run = run_of(steps, edges, input="When did it open?", output="e says 1999.")
    monitor = Monitor(judge=ScriptedJudge(review={"a": "a wrong year"}))
    verdict = monitor.diagnose(run, signals=[Signal(kind="failed")])
    assert verdict.cause.related == path
