import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "scoring.py"


def test_the_scoring_benchmark_reads_the_store_that_a_monitor_writes():
    command = [sys.executable, SCRIPT, "--runs", "50"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    # So few runs miss the targets of time, which are not this test's matter.
    assert done.stdout.startswith("50 runs of "), done.stderr
