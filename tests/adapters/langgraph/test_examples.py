import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def example(monkeypatch, capsys, events):
    def run(name, *options):
        monkeypatch.setattr(sys, "argv", [name, *options])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        (logged,) = events("verdict")
        return capsys.readouterr().out, logged

    return run


def test_the_later_mistake_is_the_cause_and_the_loud_branch_a_bystander(example):
    printed, logged = example("loud_bystander.py")
    assert (logged.status, logged.cause_agent) == ("attributed", "price")
    assert "bystanders=analytics" in logged.getMessage()
    assert "bystander  analytics" in printed


def test_the_tool_inside_the_worker_is_the_cause(example):
    printed, logged = example("langgraph_supervisor.py")
    assert (logged.status, logged.cause_agent) == ("attributed", "find_order")
    assert "did not answer" in printed


@pytest.mark.parametrize("name", ["loud_bystander.py", "langgraph_supervisor.py"])
def test_the_healthy_twin_passes(example, name):
    assert example(name, "--healthy")[1].status == "passed"
