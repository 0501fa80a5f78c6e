"""A failure is set aside as unheard only where it provably had no part in the result."""

from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph
from tests.model.graph.runs import call, failed, node, read, run_of

from culpable import Monitor, agent
from culpable_adapters.langgraph import watch

WRITE = node("write", {"reply": "Thirty days.", "log": "done"})
SIDE = node("side", {"stats": 1})
CHECK = failed(1)


def excuse(*steps, edges=(), check=CHECK, **fields):
    """Why the one failure is set aside, or `None` if it is the cause. Step 0 wrote the result."""
    fields = {"output_keys": ("reply",), "output_from": (0,), "checks": (check,)} | fields
    verdict = Monitor().diagnose(run_of([WRITE, *steps], edges, **fields))
    (found,) = filter(None, [verdict.cause, *verdict.bystanders])
    return found.excuse


@pytest.mark.parametrize("effects", [None, False, True])
def test_a_side_branch_is_blamed_only_if_it_has_effects(effects):
    graph = StateGraph(TypedDict("State", {"sent": str, "reply": str}))
    graph.add_node("notify", lambda state: {"sent": "to the wrong customer"})
    graph.add_node("write", lambda state: {"reply": "Thirty days."})
    graph.add_edge(START, "notify").add_edge(START, "write")
    agents = {"notify": agent(checks=[lambda step: False], effects=effects)}
    verdict = watch(graph.compile(), output="reply", agents=agents).invoke({}).verdict
    if effects:
        assert (verdict.cause.agent, verdict.bystanders) == ("notify", ())
    else:
        (bystander,) = verdict.bystanders
        assert (verdict.status, bystander.agent, bystander.excuse) == (
            "unchecked",
            "notify",
            "unheard",
        )
        assert bystander.note.startswith("unheard")


@pytest.mark.parametrize(
    "part",
    [{"goto": ("write",)}, {"kind": "router"}, {"effects": True}, {"writes": None}],
    ids=["routed the run", "router", "effects", "plain function"],
)
def test_a_step_that_steered_or_may_have_acted_is_heard_and_so_is_what_fed_it(part):
    assert excuse(SIDE | part) is None
    assert excuse(SIDE, node("next") | part, edges=[read(1, 2, "stats")]) is None
    assert excuse(SIDE, node("next") | part) == "unheard"


@pytest.mark.parametrize(
    ("edge", "expected"),
    [(read(0, 2, "reply"), None), (read(0, 2, "log"), "unheard"), (read(1, 2, "reply"), "unheard")],
    ids=["the result", "another key of its writer", "a draft that was overwritten"],
)
def test_a_reviewer_is_heard_only_if_it_read_the_result(edge, expected):
    steps = node("draft", {"reply": "Ninety days."}), node("review", {"approved": True})
    assert excuse(*steps, edges=[edge], check=failed(2)) == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"output_keys": None},
        {"ending": "cancelled"},
        {"ending": "raised", "error": "OSError: full", "error_from": 1},
    ],
    ids=["no output is named", "cancelled", "it ended the run"],
)
def test_nobody_is_unheard_without_proof(fields):
    assert excuse(SIDE, **fields) is None


@pytest.mark.parametrize(
    ("steps", "accused", "expected"),
    [
        ([call("tool", parent=0)], 1, None),
        ([SIDE | {"parent": 0}], 1, "unheard"),
        ([SIDE, call("tool", parent=1)], 2, "unheard"),
        ([SIDE, call("pay", parent=1, effects=True)], 1, None),
    ],
    ids=["call by the writer", "node in the writer", "call by a dead end", "caller of an action"],
)
def test_a_call_is_heard_through_its_caller_and_a_node_only_through_its_writes(
    steps, accused, expected
):
    assert excuse(*steps, check=failed(accused)) == expected


DIED = {"ending": "raised", "error": "TypeError: cannot merge"}


@pytest.mark.parametrize(
    ("method", "fields", "expected"),
    [
        ("error", DIED, None),
        ("error", DIED | {"error_from": 0}, "unheard"),
        ("error", {}, "unheard"),
        ("check", DIED, "unheard"),
    ],
    ids=["died in no step", "died elsewhere", "did not die", "no error"],
)
def test_a_run_that_died_in_no_step_may_have_died_of_a_dead_ends_error(method, fields, expected):
    assert excuse(SIDE, check=failed(1, "reducer_error", method=method), **fields) == expected


def test_a_write_that_was_lost_is_never_unheard():
    assert excuse(SIDE, check=failed(1, "dropped_key", method="lost")) is None


def test_a_bad_input_is_unheard_if_only_a_dead_end_minded():
    assert excuse(SIDE, check=failed(None, consumer="side", consumer_step=1)) == "unheard"
    assert excuse(SIDE, check=failed(None, consumer="write", consumer_step=0)) is None


def breach(step, path, **fields):
    problems = [{"path": path, "expected": "a number"}]
    name = "accepts" if fields else "returns"
    return failed(step, name, method="contract", problems=problems, **fields)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("log", "unheard"),
        ("log.lines", "unheard"),
        ("log[0]", "unheard"),
        ("reply", None),
        ("reply.text", None),
        ("never_written", None),
    ],
)
def test_a_broken_field_is_heard_apart_from_the_rest_of_its_producers_output(path, expected):
    assert excuse(SIDE, check=breach(0, path, consumer="side", consumer_step=1)) == expected


def test_a_broken_field_stands_if_its_producer_has_effects_or_broke_its_own_contract():
    check = breach(1, "stats", consumer="next", consumer_step=2)
    assert excuse(SIDE, node("next"), check=check) == "unheard"
    assert excuse(SIDE | {"effects": True}, node("next"), check=check) is None
    assert excuse(check=breach(0, "log")) is None
