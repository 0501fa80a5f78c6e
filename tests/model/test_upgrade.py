"""Release 0.1 kept how a reply ended only inside LangChain's message."""

import pytest

from culpable import Monitor, Run


@pytest.mark.parametrize(
    ("fields", "category"),
    [
        ({"response_metadata": {"finish_reason": "stop"}}, None),
        ({"response_metadata": {"finish_reason": "length"}}, "cut_off"),
        ({"response_metadata": {"incomplete_details": {"reason": "content_filter"}}}, "filtered"),
        ({"additional_kwargs": {"refusal": "No."}}, "refusal"),
        ({"invalid_tool_calls": [{"name": "pay", "args": "{"}]}, "unparsed_call"),
    ],
)
def test_an_old_runs_reply_still_ends_as_it_did(fields, category):
    reply = {"type": "ai", "content": "You may return it if", **fields}
    steps = [
        {"index": 0, "agent": "draft", "output": reply["content"]},
        {"index": 1, "agent": "small", "kind": "model", "parent": 0, "output": reply},
    ]
    cause = Monitor().diagnose(Run.from_dict({"id": "1", "steps": steps})).cause
    assert (cause and cause.category) == category
