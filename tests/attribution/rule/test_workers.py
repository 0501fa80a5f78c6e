"""A verdict names the agent that a person would name."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from tests.adapters.langgraph.test_subagents import says
from tests.model.graph.runs import call, chain, failed, node, run_of

from culpable import Monitor, verdict_of
from culpable._cli import main
from culpable_adapters.langgraph import watch

ASK = {"messages": [("user", "Refund order 7.")]}


@tool
def look_up(order: int) -> str:
    """Look up an order."""
    return "It was delivered."


def refunds(*replies):
    return create_agent(says(*replies), [look_up], name="refunds")


def in_a_graph(worker):
    graph = StateGraph(MessagesState).add_node("refunds", worker)
    return graph.add_edge(START, "refunds").compile()


def verdict_on(graph, monitor=None):
    try:
        return watch(graph, monitor).invoke(ASK).verdict
    except TimeoutError as error:
        return verdict_of(error)


@pytest.mark.parametrize("wrap", [in_a_graph, lambda worker: worker], ids=["node", "whole graph"])
@pytest.mark.parametrize(
    "replies",
    [
        [TimeoutError("no answer")],
        [[("look_up", {"order": 7})], TimeoutError("no answer")],
        [[("pay_out", {"order": 7})], "Done."],
    ],
    ids=["model raises", "model raises later", "unknown tool"],
)
def test_a_prebuilt_agents_parts_go_by_its_name(wrap, replies, tmp_path, capsys):
    verdict = verdict_on(wrap(refunds(*replies)), Monitor(record=tmp_path))
    assert (verdict.cause.agent, verdict.cause.consumer) == ("refunds", None)
    assert verdict.run.steps[verdict.cause.step].agent != "refunds"
    assert {each.agent for each in verdict.suspects} <= {"refunds", "look_up"}
    assert Monitor(record=tmp_path).find(verdict.run_id).cause == verdict.cause
    main(["show", str(tmp_path), "--cause", "refunds", "--json"])
    assert json.loads(capsys.readouterr().out)["id"] == verdict.run_id


def test_a_stored_cause_under_a_models_name_is_read_under_its_workers(tmp_path):
    monitor = Monitor(record=tmp_path)
    verdict = verdict_on(in_a_graph(refunds(TimeoutError("no answer"))), monitor)
    (file,) = tmp_path.glob("*.jsonl")
    line = json.loads(file.read_text())
    line["verdict"]["cause"]["agent"] = verdict.run.steps[verdict.cause.step].agent
    file.write_text(json.dumps(line, separators=(",", ":")) + "\n")
    assert monitor.find(verdict.run_id).cause.agent == "refunds"


def test_show_folds_plumbing_out_of_the_tree(tmp_path, capsys):
    graph = in_a_graph(refunds([("look_up", {"order": 7})], "Done."))
    run = verdict_on(graph, Monitor(record=tmp_path)).run
    main(["show", str(tmp_path)])
    drawn = capsys.readouterr().out
    shown = [step for step in run.steps if f"─ {step.index} {step.label}" in drawn]
    assert shown == [step for step in run.steps if not step.plumbing]
    assert len(shown) < len(run.steps)


@pytest.mark.parametrize(("second", "cause"), [("Sceptic", None), ("Optimist", "Sceptic.vote")])
def test_one_classes_model_call_is_no_retry_of_anothers(second, cause):
    steps = chain(
        call("vote", "oak", "abstain", owner="Sceptic"),
        call("gpt", "Judge oak.", kind="model", parent=0, error="ConnectionError: 429"),
        call("vote", "oak, please", "buy", owner=second),
        call("gpt", "Judge oak.", "buy", kind="model", parent=2),
    )
    verdict = Monitor().diagnose(run_of(steps))
    assert (verdict.cause and verdict.cause.place) == cause


@pytest.mark.parametrize(("effects", "status"), [(None, "attributed"), (False, "unchecked")])
def test_a_reviewed_mistake_that_may_have_acted_is_not_unheard(effects, status):
    steps = [
        node("write", {"reply": "Done."}),
        node("refunds", {"log": "paid"}),
        call("pay_out", {"order": 7}, "ok", kind="tool", parent=1, effects=effects),
    ]
    mistake = failed(1, "mistake", method="review", source="model")
    run = run_of(steps, checks=(mistake,), output_keys=("reply",), output_from=(0,))
    assert Monitor().diagnose(run).status == status


def test_a_prebuilt_agent_has_no_handoff_to_itself_in_the_scores(tmp_path, capsys):
    verdict_on(refunds([("look_up", {"order": 7})], "Done."), Monitor(record=tmp_path))
    main(["score", str(tmp_path)])
    printed = capsys.readouterr().out
    assert "->" not in printed
