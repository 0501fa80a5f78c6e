import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "thumbs_down.py"


def test_a_thumbs_down_leads_to_suspects_and_a_replay_to_the_router(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    before, rest = capsys.readouterr().out.split("\n2. ")
    rated, replayed = rest.split("\n3. ")
    assert "unchecked" in before
    assert "unexplained" in rated
    assert "suspects" in rated
    assert "cause      choose (step 1): routing from choose to billing mends the run" in replayed
    assert "confirmed by replay" in replayed
    assert "secondary" not in replayed
