"""What each tracer does to values, names and pages."""

import json

import pytest
from pydantic import BaseModel
from tests.io.formats.samples import EXPORTS, agent_span, names, only_run, read, span

from culpable import Monitor, agent

KEYS = {
    "langfuse": [f"langfuse.observation.{key}" for key in ("type", "input", "output")],
    "traceloop": ["traceloop.span.kind", "traceloop.entity.input", "traceloop.entity.output"],
}
LIMITED = {"properties": {"amount": {"maximum": 100}}, "required": ["order", "amount"]}


class Refund(BaseModel):
    amount: int = 0


def status_of(folder, vendor, kind="tool", args=(), kwargs=(), output='"ok"', **spec):
    call = json.dumps({"args": list(args), "kwargs": dict(kwargs)})
    attributes = dict(zip(KEYS[vendor], (kind, call, output), strict=True))
    run = only_run(folder, [span(1, 0, "refund", 0, 9, attributes)])
    return Monitor().diagnose(run, agents={"refund": agent(**spec)}).status


@pytest.mark.parametrize(
    ("vendor", "output", "returns", "status"),
    [
        ("traceloop", "3", int, "passed"),
        ("traceloop", "-2.5", float, "passed"),
        ("traceloop", "3", str, "attributed"),
        ("traceloop", '"3"', int, "attributed"),
        ("langfuse", "3", int, "passed"),
        ("langfuse", "3", str, "passed"),  # It writes a text bare.
        ("langfuse", "true", bool, "passed"),
        ("langfuse", "007", int, "attributed"),
        ("langfuse", "300", {"type": "integer", "maximum": 100}, "attributed"),
        ("langfuse", "300", {"maximum": 100}, "attributed"),
    ],
)
def test_a_number_is_held_to_its_contract(tmp_path, vendor, output, returns, status):
    assert status_of(tmp_path, vendor, output=output, returns=returns) == status


@pytest.mark.parametrize("vendor", KEYS)
@pytest.mark.parametrize("kind", ["tool", "agent"])
@pytest.mark.parametrize(
    ("args", "kwargs", "accepts", "status"),
    [
        ([], {"amount": 900}, {"properties": LIMITED["properties"]}, "attributed"),
        ([], {"amount": 900}, {"maximum": 100}, "attributed"),
        ([], {"amount": 9}, int, "passed"),
        ([], {"amount": "nine"}, int, "attributed"),
        ([], {"amount": 9}, Refund, "passed"),
        ([], {"refund": {"amount": 9}}, Refund, "passed"),
        ([], {"refund": {"amount": "nine"}}, Refund, "attributed"),
        ([9], {}, int, "passed"),
        ([], {"order": "A", "amount": 9}, LIMITED, "passed"),
        (["A"], {"amount": 900}, LIMITED, "attributed"),
        (["A"], {"amount": 9}, LIMITED, "unchecked"),
        (["A", 900], {}, LIMITED, "unchecked"),
    ],
)
def test_arguments_are_held_to_their_contract(
    tmp_path, vendor, kind, args, kwargs, accepts, status
):
    assert status_of(tmp_path, vendor, kind, args, kwargs, accepts=accepts) == status


def test_a_secret_that_is_the_one_argument_is_hidden(tmp_path):
    call = json.dumps({"args": [], "kwargs": {"password": "hunter2-hunter2"}})
    for kind in ("tool", "span"):
        attributes = dict(zip(KEYS["langfuse"], (kind, call, "ok"), strict=True))
        run = only_run(tmp_path, [span(1, 0, "log_in", 0, 9, attributes)])
        assert "hunter2" not in json.dumps(run.to_dict())


def observation(name, parent, second, **fields):
    times = dict.fromkeys(("startTime", "endTime"), f"2026-03-01T10:00:0{second}Z")
    ids = {"id": f"{name}{second}", "traceId": "t", "parentObservationId": parent}
    return ids | times | {"type": "TOOL", "name": name, "input": "A-1", "output": "ok"} | fields


FAILED = observation("find", "desk0", 1, level="ERROR", statusMessage="timed out", output=None)
REST = [observation("find", "desk0", 2), observation("desk", None, 0, type="AGENT")]


@pytest.mark.parametrize(
    "page",
    [
        {"data": [FAILED], "meta": {"cursor": "c"}},
        {"data": [FAILED], "meta": {"cursor": None}},
        {"data": REST, "next_cursor": "c"},
        {"data": REST, "meta": {"page": 1, "totalPages": 2}},
        {"runs": REST, "cursors": {"next": "c"}},
    ],
)
def test_one_page_does_not_pass_for_a_whole_trace(tmp_path, page):
    run = only_run(tmp_path, page)
    assert run.error is None
    assert "save every page" in Monitor().diagnose(run).gaps[0].reason


def test_all_the_pages_are_a_whole_trace(tmp_path):
    pages = [{"data": [FAILED], "meta": {"cursor": "c"}}, {"data": REST, "meta": {}}]
    verdict = Monitor().diagnose(only_run(tmp_path, "\n".join(map(json.dumps, pages))))
    assert (verdict.cause, verdict.gaps) == (None, ())


def test_a_langsmith_query_keeps_its_tree_its_statuses_and_its_thread(tmp_path):
    def row(name, parents, kind, status, **fields):
        times = {"start_time": "2026-03-01T10:00:00Z", "end_time": "2026-03-01T10:00:09Z"}
        own = {"id": name, "name": name, "parent_run_ids": parents, "inputs": {"a": name, "b": 1}}
        return own | times | {"run_type": kind, "status": status} | fields

    rows = [
        row("support", [], "CHAIN", "SUCCESS", thread_id="t-1"),
        row("fetch", ["support"], "CHAIN", "SUCCESS"),
        row("look_up", ["support", "fetch"], "TOOL", "ERROR", error_preview="KeyError('A')"),
        row("wait", ["support", "fetch"], "TOOL", "CANCELLED"),
    ]
    run = only_run(tmp_path, {"items": rows, "next_cursor": None})
    assert (run.id, run.thread) == ("support", "t-1")
    assert [(s.agent, s.parent, s.ending, s.error) for s in run.steps] == [
        ("fetch", None, "returned", None),
        ("look_up", 0, "raised", "KeyError: A"),
        ("wait", 0, "cancelled", None),
    ]


def test_an_mlflow_trace_has_its_steps_and_their_values(tmp_path):
    (run,), problems = read(tmp_path, (EXPORTS / "mlflow.json").read_text())
    assert (problems, run.name, run.input, run.thread) == ([], "support", "hi", "s1")
    assert names(run) == ["classify", "llm", "count", "fetch"]
    classify, llm, count, _ = run.steps
    assert (classify.output, count.input, count.output) == ("billing", {"team": "billing"}, 3)
    assert (llm.kind, llm.tokens_in, llm.finish_reason) == ("model", 3, "stop")
    assert str(Monitor().diagnose(run).cause) == "fetch (step 3): LookupError: no order A-1"


def test_what_two_tracers_saw_is_one_step_that_keeps_its_error(tmp_path):
    """As AutoGen's own spans and OpenInference's are nested."""
    outer = {"openinference.span.kind": "AGENT", "graph.node.id": "orders", "input.value": "A-1?"}
    shown = {"openinference.span.kind": "TOOL", "tool.name": "find", "output.value": "no order"}
    failed = {"code": 2, "message": "LookupError: no order"}
    spans = [
        agent_span(1, 0, "orders", 0, 9),
        span(2, 1, "orders.on_messages_stream", 1, 8, outer),
        span(3, 2, "orders.find", 2, 7, shown),
        span(4, 3, "execute_tool find", 3, 6, {"gen_ai.tool.name": "find"}, status=failed),
    ]
    assert [(step.agent, step.error) for step in only_run(tmp_path, spans).steps] == [
        ("orders", None),
        ("find", "LookupError: no order"),
    ]
