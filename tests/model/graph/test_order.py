"""The order of failures: by what could have influenced what, and never by a race."""

import itertools

import pytest
from tests.model.graph.runs import call, chain, failed, run_of

from culpable import Monitor


def accused(steps, checks, edges=()):
    verdict = Monitor().diagnose(run_of(steps, edges, checks=tuple(checks)))
    return [verdict.cause, *verdict.secondary]


def order(*steps, edges=()):
    """The names of the steps, which all failed, from the cause on."""
    return "".join(each.agent for each in accused(steps, map(failed, range(len(steps))), edges))


@pytest.mark.parametrize(
    ("steps", "edges", "expected"),
    [
        ([call("z"), call("a")], [], "az"),
        ([call("z"), call("a", after=(0,))], [], "za"),
        ([call("z"), call("a")], [(0, 1)], "za"),
        ([call("z"), call("b", after=(0,)), call("a", parent=1)], [], "zab"),
        ([call("a"), call("z", parent=0), call("y", parent=1)], [(0, 1), (0, 2), (2, 0)], "yza"),
        ([call("a"), call("z")], [(1, 0), (0, 0)], "az"),
    ],
    ids=["parallel", "control", "data", "child of a later step", "nested", "edges back"],
)
def test_steps_are_in_causal_order_and_then_by_name(steps, edges, expected):
    assert order(*steps, edges=edges) == expected


def test_a_record_that_contradicts_itself_still_lists_every_failure_once():
    # `b` comes after all of `a`, and yet before a part of it.
    steps = call("a"), call("b", after=(0,)), call("c", parent=0, after=(1,)), call("d", after=(1,))
    assert sorted(order(*steps)) == list("abcd")


def test_of_parallel_failures_one_that_code_saw_comes_before_a_models_judgement():
    causes = accused(["a", "z"], [failed(0, source="model"), failed(1)])
    assert [each.agent for each in causes] == ["z", "a"]


@pytest.mark.parametrize("items", list(itertools.permutations([1, 2, 3])))
def test_parallel_calls_of_one_agent_are_ordered_by_what_they_received(items):
    inputs = [{"item": n, "of": 3} if n % 2 else {"of": 3, "item": n} for n in items]
    causes = accused([call("work", each) for each in inputs], map(failed, range(3)))
    assert [items[each.step] for each in causes] == [1, 2, 3]


def test_parallel_calls_that_are_alike_in_everything_stay_as_recorded():
    causes = accused([call("work", "same")] * 2, [failed(1), failed(0)])
    assert [each.step for each in causes] == [0, 1]


CHARGES = [
    failed(0, "dropped_key", method="lost"),
    failed(0, "to b", method="contract", consumer="b"),
    failed(0, "to c", method="contract", consumer="c"),
    failed(0, "returns", method="contract"),
    failed(0, "polite"),
    failed(0, "rubric", method="rubric", source="model"),
]


@pytest.mark.parametrize("first", range(len(CHARGES) - 1))
def test_a_step_with_several_failures_stands_once_with_the_most_telling(first):
    (cause,) = accused(["a"], reversed(CHARGES[first:]))
    assert cause.category == CHARGES[first].name


def test_a_bad_input_comes_first_and_once_for_each_agent_that_minded():
    checks = [failed(None, consumer=name, consumer_step=at) for at, name in enumerate("baa")]
    causes = accused(chain(call("b", 1), call("a", 2), call("a", 3)), [failed(0), *checks])
    assert [each.place for each in causes] == ["input -> a", "input -> b", "b"]
