"""The conventions of each span format."""

import base64
import json

import pytest
from tests.io.formats.samples import (
    TRACE,
    agent_span,
    as_lines,
    export,
    langfuse_trace,
    model_span,
    names,
    only_run,
    otlp,
    pairs,
    read,
    span,
    tool_span,
    weather,
)

import culpable


def failed(message):
    return {"status": {"code": 2, "message": message}}


def test_spans_from_several_services_join_by_trace_id(tmp_path):
    caller, tool, model = weather()
    for key in ("traceId", "spanId", "parentSpanId"):
        tool[key] = base64.b64encode(bytes.fromhex(tool[key])).decode()
    (tmp_path / "tools.json").write_text(json.dumps(otlp(tool)))
    (tmp_path / "agent.json").write_text(json.dumps(otlp(model, caller)))
    (run,) = culpable.read(tmp_path)
    assert run.id == run.trace_id == TRACE
    assert [(s.agent, s.parent) for s in run.steps] == [
        ("forecaster", None),
        ("look_outside", 0),
        ("chat small", 0),
    ]


def test_a_child_whose_clock_is_behind_still_follows_its_parent(tmp_path):
    run = only_run(tmp_path, otlp(agent_span(1, 0, "a", 50, 90), tool_span(2, 1, "t", 0, 10)))
    assert [(s.agent, s.parent) for s in run.steps] == [("a", None), ("t", 0)]


def test_an_agent_without_values_has_those_of_its_model_calls(tmp_path):
    run = only_run(tmp_path, otlp(*weather()))
    assert (run.steps[0].input, run.steps[0].output) == ("Weather?", "Sunny.")
    assert (run.input, run.output, run.output_from) == ("Weather?", "Sunny.", (0,))


def test_steps_that_overlap_are_not_after_each_other(tmp_path):
    times = {"plan": (0, 10), "left": (10, 50), "right": (20, 40), "join": (60, 70)}
    spans = [agent_span(n, 99, name, *times[name]) for n, name in enumerate(times, 1)]
    run = only_run(tmp_path, otlp(*spans))
    assert [step.after for step in run.steps] == [(), (0,), (0,), (1, 2)]
    assert run.edges and not any(edge.observed for edge in run.edges)


def test_a_result_that_the_model_never_got_is_no_observed_handoff(tmp_path):
    (edge,) = only_run(tmp_path, otlp(*weather())).edges
    assert (edge.source, edge.target, edge.observed) == (1, 2, False)


def test_a_missing_root_changes_nothing(tmp_path):
    spans = [agent_span(2, 1, "a", 0, 50), model_span(3, 2, 5, 45), agent_span(4, 1, "b", 50, 90)]
    whole = only_run(tmp_path, otlp(span(1, 0, "POST /ask", 0, 90), *spans))
    assert only_run(tmp_path, otlp(*spans)) == whole


def test_a_span_missing_in_the_middle_is_a_gap(tmp_path):
    run = only_run(tmp_path, otlp(agent_span(1, 0, "a", 0, 90), tool_span(3, 2, "t", 10, 20)))
    assert run.steps[1].parent == 0
    assert "1 span is missing" in str(culpable.Monitor().diagnose(run).gaps[0])


def test_an_error_is_its_first_raisers_and_a_new_error_is_its_own(tmp_path):
    raised = {"exception.type": "http.Timeout", "exception.message": "no answer"}
    events = [{"name": "exception", "attributes": pairs(raised)}]
    spans = [
        agent_span(1, 0, "outer", 0, 90, **failed("out of ideas")),
        agent_span(2, 1, "inner", 10, 80, **failed("tool failed: no answer")),
        tool_span(3, 2, "fetch", 20, 70, events=events, **failed("")),
    ]
    run = only_run(tmp_path, otlp(*spans))
    assert [step.error_from for step in run.steps] == [None, 2, None]
    assert run.steps[2].error == "Timeout: no answer"
    assert (run.error, run.error_from, run.ending) == ("out of ideas", 0, "raised")


def test_a_request_that_a_model_call_retried_is_no_error(tmp_path):
    retried = span(4, 3, "POST", 31, 40, **failed("429"))
    assert only_run(tmp_path, otlp(*weather(), retried)) == only_run(tmp_path, otlp(*weather()))


def test_plumbing_stays_where_it_alone_holds_an_error(tmp_path):
    run = only_run(tmp_path, otlp(*weather(), span(4, 1, "save", 91, 99, **failed("disk full"))))
    assert (run.steps[-1].agent, run.steps[-1].error) == ("save", "disk full")


def test_a_model_call_that_two_tracers_saw_is_one_step(tmp_path):
    run = only_run(tmp_path, otlp(*weather(), model_span(4, 3, 31, 89)))
    assert [step.tokens_in for step in run.steps] == [None, None, 10]


def node(number, name, given, returned):
    metadata = {"langgraph_node": name, "langgraph_step": number}
    values = {"input.value": given, "output.value": returned, "metadata": metadata}
    attributes = {key: json.dumps(value) for key, value in values.items()}
    attributes["openinference.span.kind"] = "CHAIN"
    return span(number, 99, name, number * 10, number * 10 + 5, attributes)


def test_an_older_key_is_a_handoff_only_where_it_is_quoted(tmp_path):
    page = {"page": "Returns are free for 30 days."}
    state = page | {"tone": "dry"}
    nodes = [
        node(1, "retrieve", {}, page),
        node(2, "style", page, {"tone": "dry"}),
        node(3, "count", state, {"words": 6}),
        node(4, "draft", state | {"words": 6}, {"reply": f"Hello. {page['page']}"}),
    ]
    edges = only_run(tmp_path, otlp(*nodes)).edges
    assert [(e.source, e.target) for e in edges] == [(0, 1), (1, 2), (0, 3), (2, 3)]


def test_a_command_to_the_parent_graph_is_a_goto_and_no_error(tmp_path):
    command = "Command(graph='team', update=[('notes', ['found'])], goto='writer')"
    sender = node(1, "research", {}, None) | failed(
        f"ParentCommand({command})Traceback (most recent call last):"
    )
    (step,) = only_run(tmp_path, otlp(sender)).steps
    assert (step.error, step.goto, step.output) == (None, ("writer",), {"notes": ["found"]})


def test_an_agent_that_hands_off_names_where_the_run_went(tmp_path):
    handoff = span(2, 1, "handoff to billing", 5, 6, {"openinference.span.kind": "TOOL"})
    spans = agent_span(1, 9, "triage", 0, 10), handoff, agent_span(3, 9, "billing", 10, 20)
    run = only_run(tmp_path, otlp(*spans))
    assert run.steps[0].goto == ("billing",)
    assert run.edges == (culpable.Edge(source=0, target=2),)


def test_a_trace_without_values_breaks_no_contract_and_shows_no_loop(tmp_path):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}
    calls = [span(n, 1, "execute_tool", n * 10, n * 10 + 5, tool) for n in range(2, 12)]
    run = only_run(tmp_path, otlp(agent_span(1, 0, "a", 0, 200), *calls))
    agents = {"search": culpable.agent(accepts=dict, returns=str)}
    verdict = culpable.Monitor().diagnose(run, agents=agents)
    assert (verdict.status, verdict.cause) == ("unchecked", None)


def test_traces_of_other_things_are_skipped_in_one_message(tmp_path):
    checks = [span(1, 0, "GET /health", 0, 1, trace=f"{n:032x}") for n in range(1, 4)]
    runs, (problem,) = read(tmp_path, otlp(*checks, *weather()))
    assert len(runs) == 1
    assert "no span of an agent, a tool or a model (nor have 2 other traces)" in problem


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"startTimeUnixNano": "noon"}, "'noon' is not a time"), ({"traceId": ""}, "no trace id")],
)
def test_one_bad_span_is_named_and_loses_no_other(tmp_path, change, cause):
    caller, tool, model = weather()
    (run,), (problem,) = read(tmp_path, otlp(caller, tool | change, model))
    assert names(run) == ["forecaster", "chat small"]
    assert problem.startswith("trace.json, line 1, spans[1]: ") and cause in problem


def test_spans_that_are_each_others_parents_or_too_deep_are_refused(tmp_path):
    with pytest.raises(ValueError, match="each other's parents"):
        read(tmp_path, otlp(agent_span(1, 2, "a", 0, 9), agent_span(2, 1, "b", 0, 9)))
    with pytest.raises(ValueError, match="nested more than 200 deep"):
        read(tmp_path, otlp(*(agent_span(n + 1, n, "a", n, 999) for n in range(300))))


def test_phoenix_frames_read_the_same_however_pandas_saved_them(tmp_path):
    rows = export("phoenix")
    clean = read(tmp_path, rows)
    by_column = {key: {row["context.span_id"]: row[key] for row in rows} for key in rows[0]}
    split = {"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}
    by_index = {row["context.span_id"]: row for row in rows}
    for saved in (by_column, split, by_index):
        assert read(tmp_path, saved) == clean


def langsmith_runs():
    runs = {}
    for line in export("langsmith"):
        runs.setdefault(line["id"], {}).update({k: v for k, v in line.items() if v is not None})
        del runs[line["id"]]["operation"]
    return runs


def test_langsmith_runs_from_the_server_read_as_those_from_the_sdk(tmp_path):
    clean = read(tmp_path, export("langsmith"))
    runs = langsmith_runs()
    for run in runs.values():  # The server adds up the tokens of a run's children.
        if run["name"] in ("model", "tool_loop"):
            run["prompt_tokens"] = 20
    assert read(tmp_path, {"runs": list(runs.values())}) == clean
    for run in runs.values():
        if parent := run.get("parent_run_id"):
            runs[parent].setdefault("child_runs", []).append(run)
    assert read(tmp_path, [run for run in runs.values() if "parent_run_id" not in run]) == clean


def test_langsmith_runs_without_a_trace_id_join_through_their_parents(tmp_path):
    clean, _ = read(tmp_path, export("langsmith"))
    bare = [
        {key: value for key, value in line.items() if key not in ("trace_id", "dotted_order")}
        for line in export("langsmith")
    ]
    runs, _ = read(tmp_path, as_lines(bare))
    assert [(r.id, sorted(names(r))) for r in runs] == [(r.id, sorted(names(r))) for r in clean]


def test_a_langsmith_run_that_never_ended_is_no_error_and_no_result(tmp_path):
    posts = [line for line in export("langsmith")[:10] if line["operation"] == "post"]
    run = only_run(tmp_path, posts)
    assert {(s.ending, s.error, s.output) for s in run.steps} == {("cancelled", None, None)}


def test_langfuse_functions_hand_off_where_a_value_reappears(tmp_path):
    run = only_run(tmp_path, langfuse_trace())
    assert (run.name, run.thread, run.tags, run.input) == ("weather", "s1", ("beta",), "Zürich")
    assert names(run) == ["look", "write", "llm"]
    assert run.edges == (culpable.Edge(source=0, target=1, fields=("sky",)),)


def test_langfuse_reads_the_same_from_the_ui_the_api_a_bucket_and_a_batch(tmp_path):
    trace, observations = langfuse_trace().values()
    clean = only_run(tmp_path, langfuse_trace())
    assert only_run(tmp_path, trace | {"observations": observations}) == clean

    def snake(record):
        return {
            "".join(f"_{c.lower()}" if c.isupper() else c for c in k): v for k, v in record.items()
        }

    bucket = [trace | {"timestamp": "2025-10-09 08:00:00", "projectId": "p"}, *observations]
    assert only_run(tmp_path, as_lines(map(snake, bucket))) == clean
    batch = [{"type": "trace-create", "body": trace}]
    for each in observations:
        kind, ending = each.pop("type").lower(), {"id": each["id"], "endTime": each.pop("endTime")}
        batch += [
            {"type": f"{kind}-update", "body": ending},
            {"type": f"{kind}-create", "body": each},
        ]
    assert only_run(tmp_path, {"batch": batch}) == clean


def test_a_tool_whose_only_output_message_is_reasoning_is_still_a_step(tmp_path):
    attributes = {"gen_ai.tool.name": "think", "gen_ai.output.messages": '[{"type": "reasoning"}]'}
    run = only_run(tmp_path, otlp(span(1, 0, "execute_tool think", 0, 10, attributes)))
    assert names(run, "tool") == ["think"]
