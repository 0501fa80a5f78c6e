import pytest
from tests.io.present.html.pages import one_step, written

from culpable._cli import main


@pytest.mark.parametrize(("given", "status"), [("run-1", 0), ("un-10", 0), ("un-1", 2)])
def test_a_run_can_be_named_though_its_id_is_part_of_anothers(tmp_path, given, status):
    runs = written(tmp_path / "runs.jsonl", one_step("run-1"), one_step("run-10"))
    cases = tmp_path / "cases"
    assert main(["freeze", str(runs), "--run", given, "-o", str(cases)]) == status
    frozen = "".join(path.read_text() for path in cases.glob("*"))
    assert ('"run-1"' in frozen, '"run-10"' in frozen) == (given == "run-1", given == "un-10")
