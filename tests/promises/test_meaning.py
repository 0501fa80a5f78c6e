"""The first release told some things by names and by prose. What it stored still means them."""

import json
from pathlib import Path

from culpable import Run, Step, Verdict

RUN = json.loads((Path(__file__).with_name("formats") / "run-1.json").read_text(encoding="utf-8"))


def stored(steps, **fields):
    steps = [{"index": index, **each} for index, each in enumerate(steps)]
    return Run.from_dict({"id": "1", "steps": steps, **fields})


def test_a_prebuilt_agents_nodes_are_plumbing():
    inner = ("model", "tools", "Limit.before_model", "summarise")
    run = stored([{"agent": "billing"}, *({"agent": name, "parent": 0} for name in inner)])
    assert [step.plumbing for step in run.steps] == [False, True, True, True, False]


def test_an_imported_conversation_is_a_transcript():
    assert stored([], name="chat").transcript
    assert stored([], name="who-and-when").transcript
    assert not stored([], name="chat", started_at=1.0).transcript
    assert not Run.from_dict(RUN).transcript


def test_a_run_that_has_the_fields_is_not_read_by_its_names():
    steps = Step(index=0, agent="billing"), Step(index=1, agent="model", parent=0)
    run = Run(id="1", name="chat", steps=steps)
    assert Run.from_dict(run.to_dict()) == run


def test_a_bystanders_note_gives_its_excuse():
    notes = {
        "recovered: price (step 2) replaced its work": "recovered",
        "unheard: nothing it wrote reached the result": "unheard",
        "the outcome was good": "good_outcome",
        "replacing the output of tax does not mend the run: the outcome passed in 0": "replay",
    }
    bystanders = [{"kind": "step", "agent": "a", "note": note} for note in notes]
    verdict = Verdict.from_dict({"status": "passed", "run": RUN, "bystanders": bystanders})
    assert [each.excuse for each in verdict.bystanders] == list(notes.values())
