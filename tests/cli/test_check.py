import json

import pytest
from tests.cli.test_score import written
from tests.scores.traffic import Request, handing_over, recorded

from culpable import agent
from culpable._cli import main

TODAY = {"route": agent(accepts=Request)}
RENAMED = {"dispatch": agent(accepts=Request, aliases=["route"])}
WIDER = {"route": agent(accepts={"type": "object", "required": ["category"]})}
RETURNS = {"triage": agent(returns={"type": "object", "required": ["urgent"]})}
MISSPELT = {"ruote": agent(accepts=Request)}
NONE = {"route": agent(rubric="Routes well.")}


@pytest.fixture
def check(capsys):
    def run(path, agents, *words):
        status = main(["check", str(path), "--agents", f"tests.cli.test_check:{agents}", *words])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def drifted(tmp_path):
    recorded(10, drifted=1, record=tmp_path)
    return tmp_path


@pytest.mark.parametrize("agents", ["TODAY", "RENAMED"])
def test_a_broken_contract_is_one_row_that_names_its_producer(check, drifted, agents):
    status, out, err = check(drifted, agents)
    assert (status, err) == (1, "")
    assert (
        "5  triage -> route: category is 'refund_issue', expected 'billing' or 'technical'" in out
    )
    assert out.endswith(
        "5 of 10 runs broke today's contracts. Checks: 5 passed, 5 failed, 0 unchecked.\n"
    )


def test_only_todays_contracts_count_and_not_those_that_were_recorded(check, drifted):
    assert check(drifted, "WIDER")[0] == 0


def test_returns_is_checked_too(check, drifted):
    status, out, _ = check(drifted, "RETURNS", "--json")
    (row,) = json.loads(out)["violations"]
    assert (status, row["producer"], row["consumer"], row["count"]) == (1, "triage", None, 10)
    assert (row["field"], row["got"]) == ("urgent", ["missing"])


def test_a_redacted_value_is_unchecked(check, tmp_path):
    runs = written(tmp_path / "runs.jsonl", handing_over([{"category": "<culpable:redacted>"}]))
    status, out, _ = check(runs, "TODAY")
    assert status == 0
    assert "route, accepts: part of the value was redacted" in out
    assert "0 passed, 0 failed, 1 unchecked" in out


@pytest.mark.parametrize(
    ("agents", "message"), [("MISSPELT", "Did you mean 'route'?"), ("NONE", "has no contract")]
)
def test_checking_nothing_is_no_pass(check, drifted, agents, message):
    status, out, err = check(drifted, agents)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
