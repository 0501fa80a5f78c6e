import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "complaint_to_verify.py"


@pytest.mark.parametrize("pipeline", ["functions", "graph"])
def test_only_the_whole_fix_passes_and_no_email_is_sent_again(pipeline):
    out = subprocess.check_output([sys.executable, EXAMPLE, pipeline], text=True)
    _, blind, partial, careless, whole, sent = re.split(r"\n\d\. ", out)
    assert "only its user found it bad" in blind and "FIXED" not in blind
    assert "exit status 1" in blind
    assert "5 runs: 2 still failing, 1 fixed, 2 still good." in partial
    assert "phone" in partial and "mattress" in partial and "exit status 1" in partial
    assert "5 runs: 1 newly broken, 3 fixed, 1 still good." in careless
    assert "sofa" in careless and "exit status 1" in careless
    assert "5 runs: 3 fixed, 2 still good." in whole and "exit status 0" in whole
    assert sent == "Emails sent: 5\n"
