"""A value that came in with a thread's history, and the earlier run that introduced it."""

import pytest

from culpable import Monitor, agent, read, why
from culpable._cli import main

lookup = agent(name="lookup")(lambda text: "The window is 90 days." if "policy" in text else "Hm")
reply = agent(name="reply")(
    lambda history, facts: facts if facts != "Hm" else "You are within 90 days."
)
TEXTS = ["What is the policy for order 5512?", "Thanks", "I bought it in May, ok?"]


def chat(monitor, thread="t", whole_history=True):
    history, ids = [], []
    for text in TEXTS:
        history.append({"role": "user", "content": text})
        with monitor.start("chat", history if whole_history else text, thread=thread) as turn:
            ids.append(turn.run_id)
            turn.output = reply(history, lookup(text))
        assert turn.run.id == ids[-1]
        history.append({"role": "assistant", "content": turn.output})
    return ids, turn.run


@pytest.mark.parametrize("whole_history", [True, False])
def test_the_verdict_and_why_point_to_the_turn_and_step_that_introduced_it(tmp_path, whole_history):
    chat(monitor := Monitor(record=tmp_path), "another thread")
    ids, live = chat(monitor, whole_history=whole_history)
    verdict = Monitor(record=tmp_path).feedback(ids[2], rating=False, comment="It's not 90 days!")
    assert verdict.cause is None
    assert f"lookup (step 0) of the earlier run {ids[0]}" in str(verdict)
    stored = monitor.find(ids[2])
    assert stored.earlier == verdict.earlier
    for run in (live, stored.run, list(read(tmp_path))[-1]):
        found = why(run, "90 days")
        assert (found.earlier_run, found.agent, found.carriers) == (ids[0], "lookup", (1,))
    assert why(monitor.find(ids[0]).run, "90 days").earlier_run is None


@pytest.mark.parametrize("comment", ["Order 5512 is still open", "You are rude", "It is 30 days"])
def test_a_complaint_about_nothing_that_an_earlier_step_said_points_nowhere(tmp_path, comment):
    ids, _ = chat(monitor := Monitor(record=tmp_path))
    assert monitor.feedback(ids[2], rating=False, comment=comment).earlier == ()


def test_a_failed_outcome_that_names_the_value_points_there_too(tmp_path):
    def in_time(run):
        assert "within" not in run.output, "it promises 90 days"
        return True

    ids, _ = chat(monitor := Monitor(record=tmp_path, outcome=in_time))
    assert [each.earlier_run for each in monitor.find(ids[2]).earlier] == [ids[0]]


def test_without_a_store_why_still_does_not_lay_it_on_this_turn():
    found = why(chat(Monitor(), whole_history=False)[1], "90 days")
    assert (found.agent, found.earlier_run, "earlier turns" in str(found)) == (None, None, True)


def test_a_value_that_this_turn_looked_up_afresh_is_this_turns(tmp_path):
    for _ in range(2):
        with Monitor(record=tmp_path).start("chat", "policy?", thread="t") as turn:
            reply([], lookup("policy?"))
    assert (why(turn.run, "90 days").agent, why(turn.run, "90 days").earlier_run) == (
        "lookup",
        None,
    )


def test_find_needs_a_store_and_gives_none_for_an_unknown_id(tmp_path):
    assert Monitor(record=tmp_path).find("unknown") is None
    with pytest.raises(ValueError, match="record="):
        Monitor().find("unknown")


def test_the_commands_list_a_thread_and_follow_a_value_along_it(tmp_path, capsys):
    other, _ = chat(monitor := Monitor(record=tmp_path), "other")
    ids, _ = chat(monitor)
    main(["show", str(tmp_path), "--thread", "t", "--json"])
    shown = capsys.readouterr().out
    assert all(each in shown for each in ids) and not any(each in shown for each in other)
    main(["why", str(tmp_path), "90 days"])
    assert capsys.readouterr().out.count(f"of the earlier run {ids[0]}") == 2
