"""A sign must earn its way to a cause, which is then printed as a likely one."""

import contextlib
import json
import logging
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph

from culpable import Monitor, Signal, agent, read
from culpable._cli import main
from culpable_adapters.langgraph import watch

DISLIKED = [Signal(kind="rating", value=0)]


@agent(role="tool")
def search_faq(question):
    return [] if "refund" in question else ["We open at nine."]


@agent(role="tool")
def read_policy(topic):
    return "Returns have a window of 90 days."


@agent
def draft(pages, policy):
    return f"{policy} {' '.join(pages)}"


def desk(question):
    return draft(search_faq(question), read_policy("returns"))


def disliked(monitor, comment=None):
    run = monitor.run(desk, "Can I get a refund?").run
    return monitor.feedback(run.id, rating=False, comment=comment)


@pytest.mark.parametrize(
    ("comment", "cause"),
    [(None, "search_faq"), ("Useless.", "search_faq"), ("It is not 90 days!", None)],
)
def test_a_comment_that_points_at_another_step_keeps_a_sign_a_warning(tmp_path, comment, cause):
    verdict = disliked(Monitor(record=tmp_path), comment)
    assert (verdict.cause and verdict.cause.agent) == cause
    if cause is None:
        assert [each.agent for each in verdict.warnings] == ["search_faq"]
        assert (verdict.status, verdict.suspects[0].agent) == ("unexplained", "read_policy")


@pytest.mark.parametrize(("with_the_sign", "status"), [(1, "attributed"), (8, "unexplained")])
def test_a_sign_that_is_usual_in_the_store_only_warns(tmp_path, with_the_sign, status):
    recorder = Monitor(record=tmp_path)
    for number in range(20):
        recorder.run(desk, "A refund?" if number < with_the_sign else "When do you open?")
    verdict = disliked(Monitor(record=tmp_path))
    assert verdict.status == status
    assert [each.category for each in (verdict.cause, *verdict.warnings) if each] == [
        "nothing_found"
    ]


def test_a_sign_that_users_keep_complaining_of_does_not_become_usual(tmp_path):
    monitor = Monitor(record=tmp_path)
    assert {disliked(monitor).status for _ in range(10)} == {"attributed"}


def test_the_baseline_says_what_is_usual_before_the_store_does(tmp_path):
    good = [Monitor().run(desk, "When do you open?").run for _ in range(30)]
    monitor = Monitor(record=tmp_path, baseline=good)
    for _ in range(8):
        monitor.run(desk, "A refund?")
    assert disliked(monitor).cause.agent == "search_faq"


def test_a_sign_in_work_that_the_result_did_not_use_only_warns():
    audit = agent(name="audit")(lambda question: "Error: the audit log is full")
    answer = agent(name="answer")(lambda question: "We open at nine.")

    def pipeline(question):
        audit(question)
        return answer(question)

    verdict = Monitor().diagnose(Monitor().run(pipeline, "When?").run, signals=DISLIKED)
    assert (verdict.cause, [each.agent for each in verdict.warnings]) == (None, ["audit"])


@pytest.mark.parametrize(("key", "status"), [("note", "unexplained"), ("reply", "attributed")])
def test_a_sign_in_a_key_that_nobody_reads_only_warns(key, status):
    update = {"note": "Sent.", "reply": "At nine."} | {key: "Error: the service is down"}
    graph = StateGraph(TypedDict("State", {"note": str, "reply": str}))
    graph.add_node("write", lambda state: update).add_edge(START, "write")
    run = watch(graph.compile(), output="reply").invoke({}).run
    assert Monitor().diagnose(run, signals=DISLIKED).status == status


def test_a_lost_item_of_a_fan_out_can_earn_the_cause():
    @agent(role="tool")
    def price(item):
        if item == "lamp":
            raise ConnectionError("reset")
        return f"The {item} costs 20 euros."

    def pipeline(items):
        found = []
        for item in items:
            with contextlib.suppress(ConnectionError):
                found.append(price(item))
        return agent(name="write")(" ".join)(found)

    verdict = Monitor().run(pipeline, ["desk", "chair", "rug", "lamp"]).verdict
    assert verdict.cause is None
    cause = Monitor().diagnose(verdict.run, signals=DISLIKED).cause
    assert (cause.agent, cause.basis) == ("price", "suspected")


@pytest.mark.parametrize(("tool", "cause"), [("get_order", None), ("cancel_order", "assistant")])
def test_a_made_up_id_is_the_cause_only_if_something_came_of_it(tmp_path, tool, cause):
    def turn(name, arguments, result):
        function = {"name": name, "arguments": json.dumps(arguments)}
        calls = [{"id": name, "type": "function", "function": function}]
        yield {"role": "assistant", "content": None, "tool_calls": calls}
        yield {"role": "tool", "tool_call_id": name, "content": result}

    messages = [
        {"role": "user", "content": "Where is my lamp? I am Ann."},
        *turn(tool, {"order_id": "ORD-7731"}, "a rug"),
        *turn("list_orders", {"name": "Ann"}, "a lamp, shipped"),
        {"role": "assistant", "content": "It is shipped."},
    ]
    (tmp_path / "chat.json").write_text(json.dumps({"messages": messages}))
    (run,) = read(tmp_path / "chat.json")
    verdict = Monitor().diagnose(run, signals=DISLIKED)
    found = [each.category for each in (verdict.cause, *verdict.warnings) if each]
    assert (verdict.cause and verdict.cause.agent, found) == (cause, ["invented_argument"])


@pytest.mark.parametrize("order", [1, -1])
def test_the_order_of_parallel_calls_does_not_decide_what_came_of_a_made_up_id(tmp_path, order):
    asked = [("get_order", {"order_id": "ORD-7731"}), ("list_orders", {"name": "Ann"})][::order]
    calls = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for name, given in asked
    ]
    messages = [
        {"role": "user", "content": "Where is my lamp? I am Ann."},
        {"role": "assistant", "content": None, "tool_calls": calls},
        *({"role": "tool", "tool_call_id": name, "content": "shipped"} for name, _ in asked),
        {"role": "assistant", "content": "It is shipped."},
    ]
    (tmp_path / "chat.json").write_text(json.dumps({"messages": messages}))
    (run,) = read(tmp_path / "chat.json")
    verdict = Monitor().diagnose(run, signals=DISLIKED)
    assert verdict.cause is None
    assert [each.category for each in verdict.warnings] == ["invented_argument"]


def test_it_is_printed_as_a_likely_cause(tmp_path, capsys, caplog):
    with caplog.at_level(logging.WARNING, "culpable"):
        verdict = disliked(Monitor(record=tmp_path))
    assert "likely_cause=True" in caplog.text
    assert "likely cause" in str(verdict)
    assert "<b>likely cause</b>" in verdict._repr_html_()
    main(["show", str(tmp_path)])
    assert "<== likely cause" in capsys.readouterr().out


def test_a_sign_inside_a_subgraph_reaches_the_result_through_it():
    class State(TypedDict):
        price: str
        reply: str

    pricing = StateGraph(State).add_node("price", lambda state: {"price": "Error: no price list"})
    graph = StateGraph(State).add_node("pricing", pricing.add_edge(START, "price").compile())
    graph.add_node("write", lambda state: {"reply": f"It has {len(str(state))} parts."})
    graph.add_edge(START, "pricing").add_edge("pricing", "write")
    run = watch(graph.compile(), output="reply").invoke({}).run
    assert Monitor().diagnose(run, signals=DISLIKED).cause.agent == "price"


def test_a_step_that_added_nothing_to_the_state_can_be_the_cause():
    def quote(total):
        add_up = agent(name="add_up")(lambda state: total)
        write = agent(name="write")(lambda state: f"It costs {state.get('total', 'nothing')}.")
        return lambda order: write(order | add_up(order))

    good = [Monitor().run(quote({"total": 20}), {"item": "rug"}).run for _ in range(30)]
    run = Monitor().run(quote({}), {"item": "rug"}).run
    assert Monitor(baseline=good).diagnose(run, signals=DISLIKED).cause.agent == "add_up"
