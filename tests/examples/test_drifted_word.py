import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "drifted_word.py"
BREACH = "category is 'refund_issue', expected 'billing' or 'technical'"


def run(*flags):
    return subprocess.run(
        [sys.executable, EXAMPLE, *flags], capture_output=True, text=True, check=True
    )


@pytest.mark.parametrize("flags", [(), ("--strict",)])
def test_the_handoff_from_triage_is_the_cause(flags):
    done = run(*flags)
    assert f"triage -> route (step 0): {BREACH}" in done.stdout
    assert "secondary" not in done.stdout
    violation, verdict = done.stderr.splitlines()
    assert "culpable.handoff_violation" in violation and BREACH in violation
    assert "cause_kind=handoff cause_agent=triage" in verdict


def test_the_healthy_twin_passes():
    done = run("--healthy")
    assert "passed:" in done.stdout and "status=passed" in done.stderr
