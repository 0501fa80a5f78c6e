"""`culpable check` tries today's preconditions on recorded calls."""

import json

from culpable import Monitor, agent
from culpable._cli import main


def has_no_key(step):
    return "api_key" not in step.input and step.input["amount"] < 100


AGENTS = {"refund": agent(requires=[has_no_key, "The customer asked for it."])}


def test_a_rubric_and_a_redacted_call_are_gaps_and_only_a_whole_call_is_blocked(tmp_path, capsys):
    refund = agent(name="refund", role="tool")(lambda call: "done")
    monitor = Monitor(record=tmp_path)
    for call in ({"amount": 5}, {"amount": 500}, {"amount": 5, "api_key": "hunter2-hunter2"}):
        monitor.run(refund, call)

    status = main(["check", str(tmp_path), "--agents", f"{__name__}:AGENTS", "--json"])

    found = json.loads(capsys.readouterr().out)
    assert (status, found["runs"], found["broken_runs"]) == (1, 3, 1)
    assert [(row["rule"], row["count"]) for row in found["blocked"]] == [("has_no_key", 1)]
    assert {row["reason"]: row["count"] for row in found["gaps"]} == {
        "it is a rubric, and this command asks no judge": 3,
        "part of the call was cut from the record, or redacted": 1,
    }
