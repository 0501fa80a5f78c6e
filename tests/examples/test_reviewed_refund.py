import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "reviewed_refund.py"


def printed(*words, **environment):
    command = [sys.executable, EXAMPLE, *words]
    options = {"env": os.environ | environment, "capture_output": True, "text": True}
    return subprocess.run(command, check=True, **options).stdout


def test_a_judge_alone_gives_a_cause_with_its_quotations():
    out = printed()
    assert "cause      desk (step 3): It refunded the lamp" in out
    assert 'evidence   step 3: refund: {"item": "I-1"}' in out
    assert "rule       Refund only the item that the customer names." in out


@pytest.mark.model
@pytest.mark.timeout(700)
def test_a_tiny_real_model_finishes_and_accuses_nobody_without_evidence():
    if not (url := os.environ.get("CULPABLE_TEST_SERVER")):
        pytest.skip("no model server: run .ci/models")
    out = printed("--judge", "openai:any", OPENAI_BASE_URL=url, OPENAI_API_KEY="none")
    status = out.splitlines()[1].partition(":")[0]
    assert status in ("passed", "unchecked") or "evidence   " in out
    assert "timed out" not in out and "a fault in culpable" not in out
