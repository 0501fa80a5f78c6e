"""A store of version 2, as a release wrote it. The file never changes."""

import shutil
from pathlib import Path

from culpable import Monitor, read

FOLDER = Path(__file__).with_name("formats")
PAGE = "Returns are free within 30 days. " * 7


def test_a_store_of_version_2_opens_with_every_copy_in_place():
    (run,) = read(FOLDER / "store-2.jsonl")
    assert [step.input for step in run.steps] == [
        {
            "page": PAGE,
            "history": [{"role": "user", "content": f"Turn {n}."} for n in range(turns)],
            "notes": PAGE + "More. " * turns,
            "seen": {f"k{n}": n for n in range(turns + 9)},
        }
        for turns in (4, 5, 6)
    ]


def test_a_folder_may_hold_both_versions(tmp_path):
    for version in "12":
        shutil.copy(
            FOLDER / f"store-{version}.jsonl", tmp_path / f"runs-20260101T000000-{version}-a.jsonl"
        )
    runs = list(read(tmp_path))
    assert len(runs) == 4
    for run in runs:
        assert Monitor(record=tmp_path).feedback(run.id, rating=True).run.steps == run.steps


def test_edges_that_share_an_entry_open_one_by_one():
    (run,) = read(FOLDER / "store-2-edges.jsonl")
    assert [(edge.source, edge.target) for edge in run.edges if edge.observed] == [
        (0, 3),
        (1, 3),
        (2, 3),
    ]


def test_a_run_is_found_by_its_aliases(tmp_path):
    shutil.copy(FOLDER / "store-2-aliases.jsonl", tmp_path / "runs-20260101T000000-1-a.jsonl")
    (run,) = read(tmp_path)
    assert run.aliases == ("first-request", "second-request")
    assert [Monitor(record=tmp_path).find(each).run_id for each in run.aliases] == [run.id] * 2


def test_a_reviewed_run_opens_with_its_quotations_and_keeps_its_cause(tmp_path):
    shutil.copy(FOLDER / "store-2-review.jsonl", tmp_path / "runs-20260101T000000-1-a.jsonl")
    (run,) = read(tmp_path)
    monitor = Monitor(record=tmp_path)
    for cause in (monitor.find(run.id).cause, monitor.diagnose(run).cause):
        assert (cause.agent, cause.step, cause.category) == ("desk", 3, "wrong_action")
        assert cause.rule == "Refund only the item that the customer names."
        assert [each.step for each in cause.evidence] == [3, 2]
