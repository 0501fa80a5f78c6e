import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
PRINTS = {
    "langchain_chain": [
        "Have you tried restarting?",
        "cause      triage -> route",
        "route never runs. triage -> route: the value is 'refund_issue'",
    ],
    "openai_client": ["cause      billing -> refund", "gpt-4.1-mini (21 tokens in, 14 out)"],
    "openai_agents_handoff": [
        "Your refund is on its way.",
        "cause      refund (step 5, in billing): ConnectionError: the payment service is down",
    ],
    "opentelemetry_trace": [
        "culpable.cause.agent = triage",
        "gen_ai.evaluation.score.label = attributed",
    ],
}


@pytest.mark.parametrize("name", PRINTS)
def test_the_example_finds_its_planted_fault(name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert [line for line in PRINTS[name] if line not in printed] == []
