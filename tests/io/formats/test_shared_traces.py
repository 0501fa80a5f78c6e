"""Traces that other people's tools exported, from `shared` beside the checkout."""

import json
import re
from pathlib import Path

import pytest
from tests.io.formats.samples import names

import culpable

SHARED = Path(__file__).parents[4] / "shared"
pytestmark = pytest.mark.skipif(
    not (SHARED / "traces").is_dir(), reason="there is no shared/traces beside the checkout"
)

SQL, SCHEMA = "execute_sql_query", "get_database_schema"
CONTENTS = {
    "otlp-genai/otel-traces.jsonl": (["QA+Search"], 3, ["web_search"] * 2),
    "otlp-genai/openai_agents_genai_live_spans.json": (
        ["coordinator", "research_specialist", "math_specialist"],
        8,
        ["ask_research_specialist", "lookup_stock_price", "ask_math_specialist"]
        + ["multiply_numbers"] * 2,
    ),
    "openinference/openai_agents_openinference_live_spans.json": (
        ["coordinator", "math_specialist"],
        5,
        ["ask_math_specialist", "multiply_numbers", "divide_numbers", "divide_numbers"],
    ),
    "langsmith/trace_albums_tracks.jsonl": (
        ["model", "tools"] * 3 + ["model"],
        4,
        [SQL, SCHEMA, SQL],
    ),
    "langsmith/trace_top_customers.jsonl": (
        ["model", "tools", "tools", "model", "tools", "model"],
        3,
        [SCHEMA, SQL, SQL],
    ),
    "langfuse/langgraph-2025-08-22.json": (["agent", "tools", "agent"], 2, ["Web-Search"]),
    "langfuse/pydantic-ai-tools-2025-12-04.json": (
        ["joke_agent", "joke_agent", "evaluator_agent"],
        4,
        ["get_pun_suggestion", "get_dad_joke_suggestion", "get_one_liner_suggestion"],
    ),
    "langfuse/openai-agents-2025-09-30.json": (["Hello world"], 2, ["get_weather"]),
}
CSRF_TOKEN = re.compile(r'(?<="csrf-token": ")[^"]+')  # One log quotes a page that has one.


def runs_in(name):
    return list(culpable.read(SHARED / "traces" / name, on_problem=pytest.fail))


@pytest.mark.parametrize("name", CONTENTS)
def test_agents_model_calls_and_tool_calls_are_kept_and_plumbing_is_not(name):
    runs = runs_in(name)
    assert len(runs) == (2 if name.endswith("otel-traces.jsonl") else 1)
    for run in runs:
        assert (names(run, "agent"), len(names(run, "model")), names(run, "tool")) == CONTENTS[name]
        assert all(step.error is None for step in run.steps)
        assert all(None not in (step.input, step.output) for step in run.steps)
        assert all(bool(step.tokens_in) == (step.kind == "model") for step in run.steps)
        assert culpable.Monitor().diagnose(run).cause is None


def test_a_chain_without_agents_shows_its_retrieval_and_no_tool_call():
    (run,) = runs_in("openinference/rag_earnings_agent.json")
    assert run.name == "retrieval_chain"
    stages = [step.agent for step in run.steps if step.parent == 0]
    assert stages == ["retrieve_documents", "stuff_documents_chain"]
    assert (names(run, "model"), names(run, "tool")) == (["ChatOpenAI"], [])
    assert names(run).count("VectorStoreRetriever") == 1


@pytest.mark.parametrize("name", [name for name in CONTENTS if "live_spans" in name])
def test_a_specialist_lies_under_the_call_that_asked_for_it(name):
    (run,) = runs_in(name)
    (specialist,) = (step for step in run.steps if step.agent == "math_specialist")
    assert run.steps[specialist.parent].agent == "ask_math_specialist"
    assert {s.parent for s in run.steps if s.agent.endswith("_numbers")} == {specialist.index}


def test_parallel_tool_nodes_do_not_hand_off_to_each_other():
    (run,) = runs_in("langsmith/trace_top_customers.jsonl")
    one, other, _ = (step for step in run.steps if step.agent == "tools")
    assert one.after == other.after == (0,)
    assert {e.source for e in run.edges if e.target in (one.index, other.index)} == {0}


def test_should_continue_is_a_router():
    (run,) = runs_in("langfuse/langgraph-2025-08-22.json")
    routers = [(step.agent, step.goto) for step in run.steps if step.kind == "router"]
    assert routers == [("should_continue", ("tools",)), ("should_continue", ("__end__",))]


@pytest.mark.parametrize(
    ("name", "replies", "calls", "failed"),
    [
        ("intent_plan_misalignment", 11, 8, ["modify_pending_order_address"]),
        ("instruction_adherence_failure", 12, 7, []),
        ("misinterpretation_tool_output", 23, 16, []),
    ],
)
def test_a_chat_shows_its_replies_calls_and_errors(name, replies, calls, failed):
    (run,) = runs_in(f"openai-chat/{name}.json")
    assert names(run, "agent") == ["assistant"] * replies
    assert len(names(run, "tool")) == calls
    assert [step.agent for step in run.steps if step.error] == failed
    assert '"reward"' not in json.dumps(run.to_dict())


def test_each_message_of_a_who_and_when_log_is_the_step_in_its_place():
    paths = sorted((SHARED / "who-and-when").glob("*/*.json"))
    for path, run in zip(paths, culpable.read(*paths), strict=True):
        history = json.loads(path.read_text())["history"]
        texts = [CSRF_TOKEN.sub("<culpable:redacted>", each["content"]) for each in history]
        assert [step.output for step in run.steps] == texts
