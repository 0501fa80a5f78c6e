"""Small traces in each format, and ways to save and read them."""

import json
from pathlib import Path

import culpable

EXPORTS = Path(__file__).parent / "exports"
VENDORS = ["openinference", "phoenix", "langsmith", "langfuse"]
TRACE = "ab" * 16


def export(vendor):
    return [json.loads(line) for line in (EXPORTS / f"{vendor}.jsonl").read_text().splitlines()]


def as_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def read(folder, content, name="trace.json"):
    """The runs and the problems in a file that holds these bytes, this text or this JSON."""
    if not isinstance(content, bytes | str):
        content = json.dumps(content)
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    problems = []
    runs = list(culpable.read(path, on_problem=problems.append))
    return runs, [str(problem).removeprefix(f"{folder}/") for problem in problems]


def only_run(folder, content):
    (run,), problems = read(folder, content)
    assert problems == []
    return run


def names(run, kind=None):
    return [step.agent for step in run.steps if kind in (None, step.kind)]


def span(number, parent, name, start, end, attributes=(), trace=TRACE, **fields):
    """An OTLP span, with its times in milliseconds."""
    return {
        "traceId": trace,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": str((1_760_000_000_000 + start) * 10**6),
        "endTimeUnixNano": str((1_760_000_000_000 + end) * 10**6),
        "attributes": pairs(dict(attributes)),
        **fields,
    }


def pairs(attributes):
    return [
        {"key": key, "value": {"intValue" if type(value) is int else "stringValue": str(value)}}
        for key, value in attributes.items()
    ]


def agent_span(number, parent, name, start, end, **fields):
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
    return span(number, parent, f"invoke_agent {name}", start, end, attributes, **fields)


def tool_span(number, parent, name, start, end, result="done", **fields):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": '{"city": "Zürich"}',
        "gen_ai.tool.call.result": result,
    }
    return span(number, parent, f"execute_tool {name}", start, end, attributes, **fields)


def model_span(number, parent, start, end, reply="Sunny.", **fields):
    def messages(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "small",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 2,
        "gen_ai.input.messages": messages("user", "Weather?"),
        "gen_ai.output.messages": messages("assistant", reply),
    }
    return span(number, parent, "chat small", start, end, attributes, **fields)


def otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def weather(trace=TRACE):
    return [
        agent_span(1, 0, "forecaster", 0, 100, trace=trace),
        tool_span(2, 1, "look_outside", 10, 20, trace=trace),
        model_span(3, 1, 30, 90, trace=trace),
    ]


def chat(question="Weather in Zürich?"):
    call = {"name": "look_outside", "arguments": '{"city": "Zürich"}'}
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": question},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c1", "function": call}]},
        {"role": "tool", "tool_call_id": "c1", "content": '{"sky": "clear"}'},
        {"role": "assistant", "content": "Sunny."},
    ]


def group_chat():
    return {
        "question": "How tall is the tower?",
        "ground_truth": "THE ANSWER",
        "mistake_agent": "THE CULPRIT",
        "mistake_step": "3",
        "mistake_reason": "THE REASON",
        "history": [
            {"role": "human", "content": "How tall is the tower?"},
            {"role": "Orchestrator (-> WebSurfer)", "content": "Look it up."},
            {"role": "Orchestrator (thought)", "content": "Next speaker WebSurfer"},
            {"role": "WebSurfer", "content": "It is 300 m."},
            {"role": "user", "name": "Checker", "content": "Agreed."},
        ],
    }


def langfuse_trace():
    def observation(own, parent, kind, name, start, end, **fields):
        times = {
            "startTime": f"2025-10-09T08:00:00.{start:03}Z",
            "endTime": f"2025-10-09T08:00:00.{end:03}Z",
        }
        ids = {"id": own, "traceId": "t1", "parentObservationId": parent}
        return ids | {"type": kind, "name": name} | times | fields

    call = {"args": ["Zürich"], "kwargs": {}}
    return {
        "trace": {"id": "t1", "name": "weather", "sessionId": "s1", "tags": ["beta"]},
        "observations": [
            observation("o1", None, "SPAN", "answer", 0, 900, input=call, output="Sunny."),
            observation("o2", "o1", "SPAN", "look", 0, 100, input=call, output={"sky": "clear"}),
            observation("o3", "o1", "SPAN", "write", 100, 800, input={"sky": "clear"}),
            observation(
                *("o4", "o3", "GENERATION", "llm", 100, 800),
                input=[{"role": "user", "content": "The sky is clear."}],
                output={"role": "assistant", "content": "Sunny."},
                usageDetails={"input": 7, "output": 2},
            ),
        ],
    }
