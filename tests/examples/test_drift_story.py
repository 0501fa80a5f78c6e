import subprocess
import sys
from pathlib import Path

from culpable import score

EXAMPLE = Path(__file__).parents[2] / "examples" / "drift_story.py"


def test_the_story_goes_from_drift_to_a_failing_case_to_the_fix(tmp_path):
    done = subprocess.run([sys.executable, EXAMPLE, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    before, after = score(tmp_path / "before"), score(tmp_path / "after")
    assert {node.score.rate for card in (before, after) for node in card.nodes} == {1}
    assert after.edges[0].contract.rate < 0.6 < before.edges[0].contract.rate
    assert after.paths[0].score.rate < 0.6 < before.paths[0].score.rate
    assert "triage -> route: category has a new value 'refund_issue'" in done.stdout
    assert done.stdout.index("0 of 1 cases hold") < done.stdout.index("1 of 1 cases hold")
