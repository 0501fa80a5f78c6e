"""The path that a verdict gives from a mistake to the failure."""

import pytest
from tests.graph.runs import run_of

from culpable import Monitor, Signal
from culpable.testing import ScriptedJudge


def finds_a_mistake_in_the_first_step(prompt, schema):
    mistake = {"step": 0, "what": "a wrong year", "quotes": []}
    mistake |= {"inherited_from": None, "corrected_at": None}
    answers = {"failure_step": 4, "subtasks": [], "uses": [], "mistakes": [mistake], "retries": []}
    answers |= {"reason": "It began here.", "decisive_step": 0, "fault_of": "step"}
    return {key: answers[key] for key in schema["properties"]}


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
    monitor = Monitor(judge=ScriptedJudge(generate=finds_a_mistake_in_the_first_step))
    verdict = monitor.diagnose(run_of("abcde", edges), signals=[Signal(kind="failed")])
    assert verdict.cause.related == path
