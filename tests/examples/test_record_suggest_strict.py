import re
import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "record_suggest_strict.py"


def test_the_drifted_word_warns_then_is_the_cause_and_then_is_stopped(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    _, warned, rated, module, strict = re.split(r"\n\d\. ", capsys.readouterr().out)
    found = "triage (step 0): category is 'refund_issue'; in 100 good runs it was only"
    assert re.search(r"warning +" + re.escape(found), warned)
    assert re.search(r"likely +" + re.escape(found), rated)
    assert 'Literal["billing", "technical"]' in module
    assert "healthy: passed" in strict
    assert re.search("stopped: .*triage.*category is 'refund_issue'", strict)
