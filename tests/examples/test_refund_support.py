import re
import runpy
import sys
from pathlib import Path

import pytest
from tests.evidence.judging.chat_server import chat_server, verdict

EXAMPLE = Path(__file__).parents[2] / "examples" / "refund_support.py"


@pytest.fixture
def example(monkeypatch, capsys, caplog):
    def run(*options):
        caplog.set_level("INFO", "culpable")
        monkeypatch.setattr(sys, "argv", [str(EXAMPLE), *options])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        (logged,) = (each for each in caplog.records if each.name == "culpable")
        return capsys.readouterr().out, logged

    return run


def test_the_retriever_is_the_cause_and_the_rubber_stamp_secondary(example):
    printed, logged = example()
    assert (logged.status, logged.cause_agent, logged.basis) == (
        "attributed",
        "retrieve",
        "observed",
    )
    assert "comply" in logged.getMessage()
    assert "within 90 days" in printed
    assert re.search("secondary.*comply", printed, re.IGNORECASE)
    assert not re.search(r"\bdraft\b", printed)


def test_the_healthy_twin_passes(example):
    printed, logged = example("--healthy")
    assert logged.status == "passed"
    assert "within 30 days" in printed


def test_with_a_judge_rubrics_take_the_place_of_the_code_checks(example, monkeypatch):
    with chat_server() as server:
        server.replies(verdict("pass"))
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        _, logged = example("--judge", "openai:m")
    assert logged.status == "passed"
    assert len(server.requests) == 4
