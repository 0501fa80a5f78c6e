"""A diagnosis pays for what is new. Work is counted in calls, which no machine's load changes."""

import json
import sys

import pytest

from culpable import Check, Edge, Monitor, Run, Signal, Step, agent
from culpable._model.graph import text

COMPLAINT = [
    Signal(kind="rating", value=0),
    Signal(kind="comment", value="You left out ORD-10001. It is 14 days, not 60."),
]
ROWS = [{"order": f"W{7_000_000 + number}", "price": number * 1.25} for number in range(5000)]
TABLES = {
    "json": json.dumps(ROWS),
    "csv": "\n".join(f"{row['order']},{row['price']}" for row in ROWS),
    "markdown": "\n".join(f"| {row['order']} | {row['price']} |" for row in ROWS),
    "picture": "data:image/png;base64," + "iVBORw0KGg" * 20_000,
}


def calls_to_diagnose(run, signals=()):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += event == "call"

    monitor, earlier = Monitor(), sys.getprofile()
    sys.setprofile(note)
    try:
        monitor.diagnose(run, signals=signals).warnings  # noqa: B018
    finally:
        sys.setprofile(earlier)
    return count


def run_of(steps, **fields):
    steps = [
        Step(index=index, after=(index - 1,) if index else (), **step)
        for index, step in enumerate(steps)
    ]
    return Run(id="1", name="desk", input="Hello", output="Done.", steps=tuple(steps), **fields)


def chat(turns, result="Shipped.", answer="It has shipped.", argument="ORD-{}", opening=()):
    """Each turn has a call of a tool and an answer. The prompts share their messages."""
    history, steps = [{"role": "system", "content": "Help."}, *opening], []

    def reply(message):
        steps.append({"agent": "m", "kind": "model", "input": list(history), "output": message})
        history.append(message)

    for number in range(10_000, 10_000 + turns):
        history.append({"role": "user", "content": f"Where is ORD-{number}?"})
        arguments = {"order_id": argument.format(number)}
        call = {"id": str(number), "name": "get_order", "arguments": arguments}
        reply({"role": "assistant", "content": None, "tool_calls": [call]})
        steps.append({"agent": "get_order", "kind": "tool", "input": arguments, "output": result})
        history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        reply({"role": "assistant", "content": answer.format(number * 7)})
    return run_of(steps)


def many_loops(size):
    calls = [{"agent": f"tool_{number // 4}", "input": 1} for number in range(4 * size)]
    return run_of([call | {"kind": "tool", "output": "Error: no luck"} for call in calls])


def many_empty_look_ups(size):
    names = [f"search_{number}" for number in range(4 * size)]
    return run_of([{"agent": name, "kind": "tool", "input": name, "output": []} for name in names])


def many_mistakes_in_a_graph(size):
    size *= 4
    nodes = [{"agent": "model", "output": {"n": n}, "writes": ("n",)} for n in range(size)]
    mistake = {"name": "wrong", "method": "review", "source": "model", "status": "fail"}
    return run_of(
        nodes,
        edges=tuple(Edge(source=n, target=n + 1, fields=("n",)) for n in range(size - 1)),
        checks=tuple(Check(step=n, **mistake) for n in range(size)),
        output_keys=("n",),
    )


KINDS = {
    "healthy": chat,
    "errors": lambda size: chat(size, result="Error: the service is unavailable"),
    "new ids": lambda size: chat(size, answer="Your ticket is TCK-{}."),
    "loops": many_loops,
    "empty look-ups": many_empty_look_ups,
    "mistakes": many_mistakes_in_a_graph,
}


@pytest.mark.parametrize("kind", KINDS)
def test_three_times_the_run_takes_about_three_times_the_work(kind):
    calls_to_diagnose(KINDS[kind](3), COMPLAINT)  # Imports and patterns come on first use.
    small, large = (calls_to_diagnose(KINDS[kind](size), COMPLAINT) for size in (130, 390))
    assert large < 4 * small


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("role", ["user", "tool"])
def test_a_table_or_a_picture_in_the_history_adds_little_work_to_a_later_turn(table, role):
    def turn_after(content):
        opening = [{"role": role, "content": content}, {"role": "assistant", "content": "Thanks."}]
        return chat(1, answer="The total comes to $1,284.50, by TCK-{}.", opening=opening)

    with_table, without = turn_after(TABLES[table]), turn_after("No rows.")
    for run in (with_table, without):
        calls_to_diagnose(run)
    assert calls_to_diagnose(with_table) < 2 * calls_to_diagnose(without)


def test_a_sign_in_a_run_that_went_step_by_step_needs_no_search_for_edges(monkeypatch):
    def fail(run):
        raise AssertionError("the run's text was followed")

    monkeypatch.setattr(text, "_has_made_text", fail)
    search = agent(name="search", role="tool")(lambda query: [])
    desk = agent(name="desk")(lambda question: f"I found {len(search(question))} pages.")
    verdict = Monitor().run(desk, "Where is my order?").verdict
    assert [warning.category for warning in verdict.warnings] == ["nothing_found"]
