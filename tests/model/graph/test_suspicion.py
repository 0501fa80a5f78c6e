import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.model.graph.runs import run_of

from culpable import Edge, Monitor, Signal, Weights

FAILED = Signal(kind="failed")


def suspects(run, *signals, **weights):
    monitor = Monitor(weights=Weights(**weights))
    return monitor.diagnose(run, signals=signals or [FAILED]).suspects


def shares(run, *signals, **weights):
    return [s.share for s in sorted(suspects(run, *signals, **weights), key=lambda s: s.step)]


def normalised(*scores):
    return pytest.approx([score / sum(scores) for score in scores])


def refund():
    steps = [
        {"agent": "classify", "role": "router"},
        "retrieve",
        {"agent": "draft", "role": "synthesizer"},
        "comply",
    ]
    return run_of(steps, [(0, 1), (1, 2), (2, 3)], output_from=(2,))


def test_shares_are_those_worked_out_from_the_table():
    draft = 0.05 + 0.08 + 0.02 * 0.35
    retrieve = 0.03 + draft * 0.9 * 0.82 * 0.35
    classify = 0.05 + 0.03 + retrieve * 0.9 * 0.68 * 0.35
    assert shares(refund()) == normalised(classify, retrieve, draft, 0.03)


def test_suspicion_names_no_cause():
    verdict = Monitor().diagnose(refund(), signals=[Signal(kind="rating", value=0)])
    assert (verdict.status, verdict.cause) == ("unexplained", None)
    assert verdict.suspects[0].agent == "draft"


@pytest.mark.parametrize(
    ("signals", "router", "synthesizer"),
    [
        ([Signal(kind="rating", value=0.25)], 0.05, 0.10),
        ([Signal(kind="retry"), Signal(kind="confusion")], 0.05, 0.10),
        ([Signal(kind="escalation")], 0.07, 0.08),
        ([FAILED, Signal(kind="unfinished")], 0.08, 0.13),
    ],
)
def test_each_signal_counts_once_against_its_roles(signals, router, synthesizer):
    run = run_of([{"agent": "a", "role": "router"}, {"agent": "b", "role": "synthesizer"}])
    assert shares(run, *signals) == normalised(router, synthesizer + 0.007)


def test_a_source_gains_from_every_branch_of_a_fan_out():
    run = run_of(["plan", "left", "right", "join"], [(0, 1), (0, 2), (1, 3), (2, 3)])
    branch = 0.03 + 0.037 * 0.9 * 0.82 * 0.35
    assert shares(run) == normalised(0.03 + 2 * branch * 0.9 * 0.68 * 0.35, branch, branch, 0.037)


def test_an_assumed_handoff_carries_half_as_much():
    run = run_of(["a", "b"], [Edge(source=0, target=1, observed=False)])
    assert shares(run) == normalised(0.03 + 0.037 * 0.45 * 0.82 * 0.35, 0.037)


def test_a_call_and_its_return_are_each_counted_once():
    run = run_of(["agent", {"agent": "llm", "kind": "model", "parent": 0}], output_from=(0,))
    model = 0.02 + 0.037 * 0.9 * 0.82 * 0.35
    assert shares(run) == normalised(0.037 + model * 0.25 * 0.35, model)


@pytest.mark.parametrize("failure", [{"error": "OSError: down"}, {"output": "Error: down"}])
def test_a_tools_error_counts_against_it_even_when_it_recovered(failure):
    tool = {"agent": "fetch", "kind": "tool", "input": "x"}
    run = run_of([tool | failure, tool | {"output": "ok"}, "answer"])
    assert shares(run) == normalised(0.33, 0.03, 0.037)


def test_the_trail_says_what_a_share_is_made_of():
    trails = {suspect.agent: suspect.trail for suspect in suspects(refund())}
    assert trails["retrieve"] == (
        "+0.035 used by draft (step 2)",
        "+0.030 prior for the role agent",
    )
    assert "+0.080 failed task" in trails["draft"]


def test_a_changed_weight_leaves_the_rest_of_the_table():
    assert suspects(refund(), priors={"agent": 0.5})[0].agent == "retrieve"
    assert suspects(refund(), multipliers={"agent": 10})[0].agent == "retrieve"
    assert shares(refund(), damping=0) == normalised(0.08, 0.03, 0.13, 0.03)
    assert shares(refund(), edges={"evaluated_by": 1})[2] > shares(refund())[2]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"priors": {"rooter": 1}}, "Did you mean 'router'"),
        ({"edges": {"uses": -1}}, "0 or more"),
        ({"hints": {"invention": math.nan}}, "0 or more"),
        ({"signals": {"retry": 0.1}}, "mapping"),
        ({"decay": ()}, "list of numbers"),
    ],
)
def test_a_bad_table_is_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        Weights(**weights)


def test_a_chain_deeper_than_the_stack_is_scored():
    run = run_of([f"a{n}" for n in range(3000)], [(n, n + 1) for n in range(2999)])
    found = shares(run)
    assert math.fsum(found) == pytest.approx(1)
    assert found[-2] > found[-20] > found[0]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.permutations(range(4)))
def test_the_order_of_parallel_steps_changes_nothing(order):
    def ranking(order):
        roles = ["agent", "agent", "specialist", "router"]
        branches = [{"agent": f"b{n}", "role": roles[n]} for n in order]
        edges = [edge for n in range(1, 5) for edge in ((0, n), (n, 5))]
        return [(s.agent, s.share) for s in suspects(run_of(["plan", *branches, "join"], edges))]

    assert ranking(order) == ranking(range(4))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=14),
    st.lists(st.none() | st.integers(0, 5), min_size=6, max_size=6),
)
def test_shares_sum_to_one_on_any_graph_cycles_included(edges, parents):
    steps = [
        {"agent": f"a{n}", "parent": parent if parent is not None and parent < n else None}
        for n, parent in enumerate(parents)
    ]
    found = [suspect.share for suspect in suspects(run_of(steps, edges))]
    assert len(found) == 6
    assert math.fsum(found) == pytest.approx(1)
    assert found == sorted(found, reverse=True)
