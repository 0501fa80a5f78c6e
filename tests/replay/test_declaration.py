import json
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph

from culpable import Monitor, Repair, agent
from culpable._cli import main
from culpable_adapters.langgraph import watch

PAID = []


@pytest.fixture(autouse=True)
def _replayable(monkeypatch):
    monkeypatch.delenv("CULPABLE_REPLAYABLE", raising=False)
    PAID.clear()


@agent
def decide(order):
    return 40


@agent(checks=[lambda step: step.output == 30])
def refund(amount):
    PAID.append(amount)
    return amount


@agent(effects=True)
def mail(amount):
    return agent(name="envelope")(lambda amount: f"{amount}")(amount)


@agent(role="tool")
def look_up(order):
    return order


def support(order):
    return mail(refund(decide(look_up(order))))


careful = Monitor(replayable=False)


def assert_is_the_refusal(text):
    assert "would run again: decide, refund, all code that is in no step" in text
    assert all(way in text for way in ("effects=True", "replayable=True", "CULPABLE_REPLAYABLE"))


@pytest.mark.parametrize("outcome", [None, lambda run: False])
def test_a_replay_runs_nothing_and_gives_the_refusal_as_a_gap(outcome):
    monitor = Monitor(outcome=outcome)
    run = monitor.run(support, "A1").run
    verdict = monitor.diagnose(run, replay=support, repairs=[Repair.output("decide", 30)])
    assert_is_the_refusal(str(verdict))
    assert PAID == [40]


def test_verify_runs_nothing_and_fails_however_many_unchecked_runs_are_allowed():
    run = Monitor().run(support, "A1")
    candidate = Repair.function("decide", PAID.append)
    found = Monitor().verify(run, support, repairs=[candidate], allow_unchecked=9)
    assert_is_the_refusal(str(found))
    assert (found.passed, found.unchecked, PAID) == (False, 1, [40])


@pytest.mark.parametrize(
    ("flags", "status", "payments"),
    [
        ([], 1, 1),
        (["--dry-run"], 0, 1),
        (["--json"], 1, 1),
        (["--replayable"], 1, 2),
        (["--replayable", "--monitor", f"{__name__}:careful"], 1, 2),
    ],
)
def test_the_command_runs_nothing_without_its_flag(tmp_path, capsys, flags, status, payments):
    Monitor(record=tmp_path).run(support, "A1")
    assert main(["verify", str(tmp_path), "--pipeline", f"{__name__}:support", *flags]) == status
    out, err = capsys.readouterr()
    assert len(PAID) == payments
    if payments == 1:
        assert_is_the_refusal(json.loads(out)["notes"][0] if "--json" in flags else out + err)


def graph(monitor):
    class Order(TypedDict):
        amount: int

    builder = StateGraph(Order).add_node("pay", lambda state: PAID.append(state["amount"]))
    builder.add_node("escalate", lambda state: None)
    builder.add_conditional_edges(START, lambda state: "pay", ["pay", "escalate"])
    return watch(builder.compile(), monitor)


@pytest.mark.parametrize(
    ("asked", "own", "variable", "runs"),
    [
        (None, None, "", False),
        (None, None, "1", True),
        (None, True, "0", True),
        (None, False, "1", False),
        (True, False, "0", True),
        (False, True, "1", False),
    ],
)
def test_the_nearest_declaration_counts(monkeypatch, asked, own, variable, runs):
    app = graph(Monitor(replayable=own))
    run = app.invoke({"amount": 5}).run
    monkeypatch.setenv("CULPABLE_REPLAYABLE", variable)
    assert Monitor(replayable=asked).verify(run, app).passed is runs
    assert len(PAID) == 1 + runs


def test_a_graphs_declaration_does_not_cover_the_function_around_it():
    app = graph(Monitor(replayable=True))
    found = Monitor().verify(app.invoke({"amount": 5}), lambda state: app.invoke(state))
    assert (found.passed, PAID) == (False, [5])


def test_the_refusal_names_a_node_that_only_today_may_reach():
    app = graph(Monitor())
    assert "pay, escalate" in str(Monitor().verify(app.invoke({"amount": 5}), app))


def test_a_declaration_must_be_a_bool():
    with pytest.raises(ValueError, match="replayable must be True or False"):
        Monitor(replayable="no")
