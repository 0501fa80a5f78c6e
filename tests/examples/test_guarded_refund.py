import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "guarded_refund.py"


def test_only_the_right_item_is_refunded_and_the_block_is_a_bystander(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    told, paid, answer, verdict = capsys.readouterr().out.split("\n", 3)
    assert "I-1 is the lamp, which the customer did not name" in told
    assert (paid, answer) == ("Refunded I-2.", "Your refund is on its way.")
    assert "bystander" in verdict and "I-1 is the lamp" in verdict and "cause " not in verdict
