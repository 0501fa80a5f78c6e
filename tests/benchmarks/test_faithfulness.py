import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CASES = ROOT.parent / "shared" / "faithfulness" / "cases.jsonl"


@pytest.mark.skipif(
    not CASES.exists(), reason="there is no shared/faithfulness beside the checkout"
)
def test_grounded_passes_faithful_texts_and_still_finds_changed_digits():
    command = [sys.executable, ROOT / "benchmarks" / "faithfulness.py", CASES]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    row = next(line for line in done.stdout.splitlines() if line.startswith("| all"))
    found, _, changed, _ = row.split("|")[-2].split()
    assert int(found) > 0.6 * int(changed)
