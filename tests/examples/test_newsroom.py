import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "newsroom.py"


def run(*flags):
    command = [sys.executable, EXAMPLE, *flags]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_researcher_is_the_cause_and_the_rejected_draft_a_bystander():
    shown = run()
    assert "cause      Researcher.run (step 0)" in shown
    assert "bystander  Writer(city).run (step 1)" in shown and "secondary" not in shown
    assert "'84000' came from Researcher.run" in shown


def test_the_healthy_twin_passes():
    assert "passed: newsroom" in run("--healthy")
