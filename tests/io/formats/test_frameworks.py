"""Logs and traces of Inspect, Pydantic AI and CrewAI, in the shapes that those write."""

import json

import pytest
from tests.io.formats.samples import as_lines, names, only_run, otlp, read, span

from culpable import Monitor, agent


def diagnosed(run, **options):
    return Monitor().diagnose(run, **options)


def inspect_sample(result, answer="Platform 4.", stop_reason="stop", **fields):
    call = {"id": "c1", "function": "timetable", "arguments": {"to": "York"}, "type": "function"}
    messages = [
        {"id": "m1", "role": "user", "content": "attachment://ab12"},
        {"id": "m2", "role": "assistant", "content": "", "tool_calls": [call]},
        {"id": "m3", "role": "tool", "tool_call_id": "c1", "function": "timetable", **result},
        {"id": "m4", "role": "assistant", "content": answer},
    ]
    choices = [{"message": messages[-1], "stop_reason": stop_reason}]
    event = {"event": "model", "tools": [{"name": "timetable"}], "output": {"choices": choices}}
    return {
        "id": 1,
        "epoch": 1,
        "target": "the secret target",
        "messages": messages,
        "events": [event],
        "attachments": {"ab12": "Which platform for York?"},
        **fields,
    }


def inspect_log(*samples):
    return {"version": 2, "status": "success", "eval": {"task": "trains"}, "samples": samples}


class TestInspect:
    def test_each_sample_is_a_run_with_its_tools_named(self, tmp_path):
        samples = [inspect_sample({"content": "4"}, epoch=epoch) for epoch in (1, 2)]
        (one, two), problems = read(tmp_path, inspect_log(*samples))
        assert problems == []
        assert one.id != two.id
        assert (one.name, one.tags) == ("trains", ("sample:1",))
        assert (one.input, one.output) == ("Which platform for York?", "Platform 4.")
        assert names(one) == ["assistant", "timetable", "assistant"]
        assert (one.steps[1].input, one.steps[2].tools) == ({"to": "York"}, ("timetable",))
        assert "secret target" not in json.dumps(one.to_dict())
        assert diagnosed(one).cause is None

    def test_a_reply_ends_as_its_event_says(self, tmp_path):
        sample = inspect_sample({"content": "4"}, "The train leaves from", "max_tokens")
        assert diagnosed(only_run(tmp_path, inspect_log(sample))).cause.category == "cut_off"

    @pytest.mark.parametrize(
        ("kind", "ending", "place"),
        [
            ("timeout", "raised", "timetable"),
            ("parsing", "refused", "assistant -> timetable"),
            ("approval", "cancelled", None),
        ],
    )
    def test_a_tools_error_stands_beside_its_content(self, tmp_path, kind, ending, place):
        failed = {"content": "", "error": {"type": kind, "message": "It timed out."}}
        run = only_run(tmp_path, inspect_log(inspect_sample(failed)))
        assert (run.steps[1].ending, run.steps[1].output) == (ending, "It timed out.")
        cause = diagnosed(run).cause
        assert (cause and cause.place) == place

    def test_a_sample_that_raised_is_a_run_that_raised(self, tmp_path):
        sample = inspect_sample({"content": "4"}, error={"message": "OSError('no sandbox')"})
        run = only_run(tmp_path, inspect_log(sample))
        assert (run.ending, run.error) == ("raised", "OSError('no sandbox')")

    def test_a_samples_error_does_not_give_away_a_secret_of_its_messages(self, tmp_path):
        result = {"content": '{"api_key": "tulip-88-lantern"}'}
        sample = inspect_sample(result, error={"message": "tulip-88-lantern was refused"})
        assert "tulip" not in json.dumps(only_run(tmp_path, inspect_log(sample)).to_dict())

    def test_a_bad_sample_is_named_and_loses_no_other(self, tmp_path):
        good = inspect_sample({"content": "4"})
        runs, (problem,) = read(tmp_path, inspect_log(good | {"messages": []}, good))
        assert len(runs) == 1
        assert "samples[0]: the conversation has no reply" in problem

    def test_a_log_without_samples_says_so(self, tmp_path):
        with pytest.raises(ValueError, match="an Inspect log without samples"):
            read(tmp_path, inspect_log())


def request(*parts, **fields):
    return {"kind": "request", "parts": list(parts), "instructions": "Be brief.", **fields}


def response(*parts, **fields):
    return {"kind": "response", "parts": list(parts), **fields}


def part(kind, content=None, **fields):
    return {"part_kind": kind, "content": content, **fields}


ASKED = request(part("user-prompt", "Which platform for York?"))
CALL = {"tool_name": "timetable", "tool_call_id": "c1"}
CALLING = response(part("thinking", "Hm."), part("tool-call", args='{"to": "York"}', **CALL))
ANSWER = response(part("text", "Platform 4."), finish_reason="stop")
MISSING = [{"type": "missing", "loc": ["day"], "msg": "Field required"}]


class TestPydanticAI:
    @pytest.mark.parametrize("saved", [json.dumps, as_lines, lambda each: {"messages": each}])
    def test_saved_messages_are_a_conversation(self, tmp_path, saved):
        messages = [ASKED, CALLING, request(part("tool-return", {"platform": 4}, **CALL)), ANSWER]
        run = only_run(tmp_path, saved(messages))
        assert (run.input, run.output) == ("Which platform for York?", "Platform 4.")
        assert names(run) == ["assistant", "timetable", "assistant"]
        assert (run.steps[1].input, run.steps[1].output) == ({"to": "York"}, {"platform": 4})
        roles = [message["role"] for message in run.steps[2].input]
        assert roles == ["system", "user", "assistant", "tool"]

    @pytest.mark.parametrize(
        ("result", "place"),
        [
            (part("tool-return", MISSING, outcome="retried", **CALL), "assistant -> timetable"),
            (part("retry-prompt", MISSING, **CALL), "assistant -> timetable"),
            (part("tool-return", "The server is down.", outcome="failed", **CALL), "timetable"),
            (part("tool-return", "The call was denied.", outcome="denied", **CALL), None),
        ],
    )
    def test_refused_arguments_are_the_callers(self, tmp_path, result, place):
        cause = diagnosed(only_run(tmp_path, [ASKED, CALLING, request(result), ANSWER])).cause
        assert (cause and cause.place) == place

    def test_a_structured_answer_is_the_output_and_no_tool(self, tmp_path):
        call = {"tool_name": "final_result", "tool_call_id": "c9"}
        final = response(part("tool-call", args={"platform": 4}, **call))
        run = only_run(tmp_path, [ASKED, final, request(part("tool-return", "Done.", **call))])
        assert (names(run), run.output) == (["assistant"], {"platform": 4})

    def test_the_providers_search_leaves_the_answer_a_text(self, tmp_path):
        search = {"tool_name": "web_search", "tool_call_id": "w1"}
        parts = part("builtin-tool-call", **search), part("builtin-tool-return", [], **search)
        run = only_run(tmp_path, [ASKED, response(*parts, part("text", "Platform 4."))])
        assert (names(run), run.output) == (["assistant"], "Platform 4.")

    def test_in_a_trace_too_refused_arguments_are_the_callers(self, tmp_path):
        desk = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "desk"}
        tool = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "timetable",
            "gen_ai.tool.call.arguments": "{}",
            "gen_ai.tool.call.result": json.dumps(MISSING),
            "pydantic_ai.tool.failure_stage": "validation",
        }
        spans = [
            span(1, 0, "invoke_agent desk", 0, 9, desk | {"final_result": "No idea."}),
            span(2, 1, "execute_tool timetable", 1, 2, tool, status={"code": 2}),
        ]
        cause = diagnosed(only_run(tmp_path, otlp(*spans))).cause
        assert (cause.place, cause.reason) == ("desk -> timetable", "day: Field required")

    def test_in_a_trace_the_providers_search_is_no_unknown_tool(self, tmp_path):
        search = {"id": "w1", "name": "web_search", "builtin": True}
        parts = [
            {"type": "tool_call", "arguments": {"query": "York"}, **search},
            {"type": "tool_call_response", "result": {"status": "completed"}, **search},
            {"type": "text", "content": "Platform 4."},
        ]
        call = {
            "gen_ai.operation.name": "chat",
            "gen_ai.tool.definitions": json.dumps([{"type": "function", "name": "timetable"}]),
            "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}]),
        }
        desk = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "desk"}
        spans = span(1, 0, "invoke_agent desk", 0, 9, desk), span(2, 1, "chat", 1, 2, call)
        run = only_run(tmp_path, otlp(*spans))
        assert run.output == "Platform 4."
        assert diagnosed(run, agents={"desk": agent(returns=str)}).cause is None


@pytest.mark.parametrize(
    ("envelope", "answer"),
    [
        ({"raw": "Platform 4.", "pydantic": None, "json_dict": None}, "Platform 4."),
        ({"raw": "Platform 4.", "pydantic": None, "agent_role": "Guide"}, "Platform 4."),
        ({"raw": "...", "pydantic": None, "json_dict": {"platform": 4}}, {"platform": 4}),
        ({"raw": '{"platform": 4}', "pydantic": {}, "json_dict": None}, {"platform": 4}),
        ({"raw": "x", "cooked": "y"}, {"raw": "x", "cooked": "y"}),
    ],
)
def test_crewais_answer_is_inside_its_envelope(tmp_path, envelope, answer):
    attributes = {
        "openinference.span.kind": "AGENT",
        "graph.node.id": "Station\nGuide\n",
        "output.value": json.dumps(envelope),
        "output.mime_type": "application/json",
    }
    (step,) = only_run(tmp_path, otlp(span(1, 0, "Guide._execute_core", 0, 9, attributes))).steps
    assert (step.agent, step.output) == ("Station Guide", answer)


@pytest.mark.parametrize(("counted", "cached", "read_in_all"), [(20, 900, 920), (920, 900, 920)])
def test_tokens_from_a_cache_count_once(tmp_path, counted, cached, read_in_all):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.usage.input_tokens": counted,
        "gen_ai.usage.cache_read_input_tokens": cached,
    }
    (step,) = only_run(tmp_path, otlp(span(1, 0, "chat", 0, 9, attributes))).steps
    assert step.tokens_in == read_in_all
