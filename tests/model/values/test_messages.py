import json

import pytest

from culpable import Monitor, agent, read
from culpable._model.values.messages import calls_of, is_message, is_result, role_of

CALL = {"id": "1", "name": "find", "arguments": {"q": "lamp"}}


@pytest.mark.parametrize(
    "message",
    [
        {
            "type": "ai",
            "content": "",
            "tool_calls": [{"id": "1", "name": "find", "args": {"q": "lamp"}}],
        },
        {
            "role": "assistant",
            "tool_calls": [{"id": "1", "function": {"name": "find", "arguments": '{"q": "lamp"}'}}],
        },
        {"type": "function_call", "call_id": "1", "name": "find", "arguments": '{"q": "lamp"}'},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "1", "name": "find", "input": {"q": "lamp"}}],
        },
        {
            "role": "model",
            "parts": [{"functionCall": {"id": "1", "name": "find", "args": {"q": "lamp"}}}],
        },
    ],
)
def test_every_vendors_call_reads_alike(message):
    assert (is_message(message), role_of(message), calls_of(message)) == (True, "assistant", [CALL])
    assert not is_result(message)


@pytest.mark.parametrize(
    "record",
    [
        {"role": "admin", "name": "Ann"},
        {"role": "user", "email": "ann@example.com"},
        {"type": "article", "content": "Lamps are back.", "id": 7},
        {"type": ["string", "null"], "content": None},
    ],
)
def test_a_record_that_shares_a_key_with_messages_is_none(record):
    assert not is_message(record)


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ("Error: none", False),
        ("error: 0", False),
        ("Error: no such order", True),
        ("ValueError: no such order", True),
        ({"error": "no such order"}, True),
    ],
)
def test_a_tools_result_means_the_same_live_and_in_a_chat_log(tmp_path, result, failed):
    call = {"id": "1", "function": {"name": "lint", "arguments": "{}"}}
    content = result if isinstance(result, str) else json.dumps(result)
    chat = [
        {"role": "user", "content": "Lint it."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": content},
    ]
    (tmp_path / "chat.json").write_text(json.dumps(chat))
    live = Monitor().run(agent(name="lint", role="tool")(lambda: result)).verdict
    imported = Monitor().diagnose(next(read(tmp_path)))
    assert [bool(live.cause), bool(imported.cause)] == [failed, failed]
