"""Chat message lists and Who&When logs."""

import json

import pytest
from tests.io.formats.samples import chat, group_chat, names, only_run, read


def test_replies_and_tool_calls_are_steps(tmp_path):
    run = only_run(tmp_path, chat())
    asks, tool, answers = run.steps
    assert asks.output["tool_calls"][0]["arguments"] == tool.input == {"city": "Zürich"}
    assert (tool.agent, tool.kind, tool.output) == ("look_outside", "tool", {"sky": "clear"})
    assert (tool.after, answers.after) == ((0,), (1,))
    assert (run.input, run.output, run.output_from) == ("Weather in Zürich?", "Sunny.", (2,))


def test_a_reply_receives_all_that_came_before_it_and_nothing_later(tmp_path):
    more = [{"role": "user", "content": "Sure?"}, {"role": "assistant", "content": "Yes."}]
    run = only_run(tmp_path, chat() + more)
    assert run.steps[3].input[-1] == {"role": "user", "content": "Sure?"}
    assert "Sure?" not in json.dumps(run.steps[2].input)


def test_what_the_user_said_last_is_a_comment(tmp_path):
    run = only_run(tmp_path, [*chat(), {"role": "user", "content": "It is raining."}])
    assert [(s.kind, s.value) for s in run.signals] == [("comment", "It is raining.")]


def test_results_pair_with_calls_by_id_and_a_call_without_one_never_ran(tmp_path):
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in "abc"]
    results = [{"role": "tool", "tool_call_id": n, "content": f"Error: no {n}"} for n in "ba"]
    run = only_run(tmp_path, [{"role": "assistant", "tool_calls": calls}, *results])
    assert [(s.agent, s.error, s.after) for s in run.steps[1:]] == [
        ("b", "Error: no b", (0,)),
        ("a", "Error: no a", (0,)),
    ]


CITY, SKY = {"city": "Zürich"}, '{"sky": "clear"}'
DIALECTS = {
    "function calling": [
        {"role": "assistant", "function_call": {"name": "look_outside", "arguments": CITY}},
        {"role": "function", "name": "look_outside", "content": SKY},
        {"role": "assistant", "content": [{"type": "text", "text": "Sunny."}]},
    ],
    "Responses": [
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "c", "name": "look_outside", "arguments": CITY},
        {"type": "function_call_output", "call_id": "c", "output": SKY},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Sunny."}]},
    ],
    "Anthropic": [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c", "name": "look_outside", "input": CITY}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": SKY}]},
        {"role": "assistant", "content": "Sunny."},
    ],
    "LangChain": [
        {
            "type": "ai",
            "content": "",
            "tool_calls": [{"id": "c", "name": "look_outside", "args": CITY}],
        },
        {"type": "tool", "data": {"content": SKY, "tool_call_id": "c"}},
        {"lc": 1, "id": ["langchain", "AIMessage"], "kwargs": {"content": "Sunny."}},
    ],
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_other_dialects_give_the_same_steps(tmp_path, dialect):
    run = only_run(tmp_path, chat()[:2] + DIALECTS[dialect])
    assert names(run) == ["assistant", "look_outside", "assistant"]
    assert (run.steps[1].input, run.steps[1].output, run.output) == (
        CITY,
        {"sky": "clear"},
        "Sunny.",
    )


def test_a_logged_request_ends_with_its_response(tmp_path):
    *sent, reply = chat()
    logged = {"request": {"messages": sent}, "response": {"choices": [{"message": reply}]}}
    assert only_run(tmp_path, logged) == only_run(tmp_path, chat())


def test_a_secret_is_hidden_wherever_it_was_copied(tmp_path):
    messages = chat("My password is hunter2-hunter2")
    messages[2]["tool_calls"][0]["function"]["arguments"] = '{"Password": "hunter2-hunter2"}'
    assert "hunter2" not in json.dumps(only_run(tmp_path, messages).to_dict())


def test_scores_and_labels_never_enter_a_run(tmp_path):
    labelled = {"reward": 0.0, "info": {"actions": ["THE ANSWER"]}, "traj": chat()}
    assert only_run(tmp_path, labelled) == only_run(tmp_path, chat())
    bare = {key: group_chat()[key] for key in ("question", "history")}
    assert only_run(tmp_path, group_chat()) == only_run(tmp_path, bare)


def test_each_message_of_a_log_is_a_step_and_an_instruction_flows_to_its_reply(tmp_path):
    run = only_run(tmp_path, group_chat())
    assert names(run) == ["human", "Orchestrator", "Orchestrator", "WebSurfer", "Checker"]
    assert [step.goto for step in run.steps] == [(), ("WebSurfer",), (), (), ()]
    assert (run.steps[3].input, run.steps[3].output) == ("Look it up.", "It is 300 m.")
    assert [(edge.source, edge.target) for edge in run.edges if edge.observed] == [(1, 3)]


def test_a_log_with_a_bad_message_is_refused_rather_than_renumbered(tmp_path):
    log = group_chat()
    log["history"][1] = None
    with pytest.raises(ValueError, match=r"history\[1\] is no message"):
        read(tmp_path, log)
