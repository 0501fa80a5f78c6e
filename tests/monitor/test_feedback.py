import pytest

from culpable import Answer, Monitor, Repair, Signal, agent, read, score, why
from culpable._cli import main
from culpable.testing import ScriptedJudge


@agent(role="tool")
def search(query):
    return [{"text": "Refunds have a 90-day window.", "fee": 1200.0}]


@agent
def retrieve(question):
    return search(question)


@agent(role="synthesizer")
def draft(pages):
    return "You have 90 days." if pages else " "


def support(question):
    return draft(retrieve(question))


def test_feedback_from_another_monitor_gives_a_new_verdict_and_keeps_the_old(tmp_path, events):
    first = Monitor(record=tmp_path).run(support, "How long do I have?")
    verdict = Monitor(record=tmp_path).feedback(first.run.id, stars=1, comment="It is not 90 days!")
    assert (verdict.status, verdict.suspects[0].agent) == ("unexplained", "search")
    assert [record.status for record in events("verdict")] == ["unchecked", "unexplained"]
    assert sum(len(path.read_text().splitlines()) for path in tmp_path.iterdir()) == 2
    assert [run.signals[0] for run in read(tmp_path)] == [Signal(kind="rating", value=0)]


async def test_the_last_rating_stands(tmp_path):
    monitor = Monitor(record=tmp_path)
    run_id = monitor.run(support, "q").run.id
    assert (await monitor.afeedback(run_id, rating=False)).status == "unexplained"
    assert (await monitor.afeedback(run_id, rating=True)).status == "unchecked"


def test_feedback_that_cannot_be_attached_says_why(tmp_path):
    with pytest.raises(ValueError, match="record="):
        Monitor().feedback("x", rating=0)
    with pytest.raises(ValueError, match="No run 'x'"):
        Monitor(record=tmp_path).feedback("x", rating=0)
    with pytest.raises(ValueError, match="from 0 to 1"):
        Monitor(record=tmp_path).feedback("x", rating=4)


def conversation(folder, *messages, monitors=1):
    team = [Monitor(record=folder) for _ in range(monitors)]
    for place, message in enumerate(messages):
        monitor = team[place % monitors]
        with monitor.start("chat", input={"messages": [("user", message)]}, thread="t"):
            support(message)
        assert monitor.flush(20)
    return [{s.kind for s in run.signals} for run in sorted(read(folder), key=lambda run: run.id)]


@pytest.mark.parametrize(
    ("then", "kinds"),
    [
        ("how do I return order 1041", {"retry"}),
        ("Can I send order 1041 back as a return?", {"rephrase"}),
        ("Let me talk to a real person.", {"escalation"}),
        ("I don't understand. How is order 1041 returned?", {"confusion", "rephrase"}),
        ("How do I return order 2207?", set()),
        ("Thanks! Is the shop open on Sunday?", set()),
        ("I need a human-readable receipt.", set()),
    ],
)
def test_the_next_turn_is_a_signal_about_the_one_before(tmp_path, then, kinds):
    assert conversation(tmp_path, "How do I return order 1041?", then) == [kinds, set()]


def test_asking_a_third_time_makes_the_second_answer_bad(tmp_path, events):
    question = "How do I reset my password?"
    signals = conversation(tmp_path, question, question, "Password reset steps, please")
    assert signals == [{"retry"}, {"retry", "rephrase"}, set()]
    assert [record.status for record in events("verdict")].count("unexplained") == 1


def test_a_request_for_a_human_is_found_across_processes(tmp_path):
    assert conversation(tmp_path, "Refund?", "Get me a human", monitors=2) == [
        {"escalation"},
        set(),
    ]


def test_the_same_question_much_later_is_no_retry(tmp_path, monkeypatch):
    monkeypatch.setattr("culpable._evidence.signals._RETRY_SECONDS", 0)
    assert conversation(tmp_path, "Where is my parcel?", "Where is my parcel?") == [set(), set()]


def test_the_result_and_the_judge_give_signals_too():
    assert Monitor().run(draft, []).verdict.signals == (Signal(kind="empty"),)
    judge = ScriptedJudge({"outcome": Answer(passed=False, category="hallucination", reason="No.")})
    verdict = Monitor(judge=judge, outcome="It is true.").run(support, "q").verdict
    assert (verdict.signals[-1].kind, verdict.status) == ("hallucination", "unexplained")


def test_why_follows_a_value_to_the_tool_that_introduced_it():
    run = Monitor().run(support, "Order 190: how long?").run
    found = why(run, "90 days")
    assert (found.agent, found.carriers, found.in_result) == ("search", (2,), True)
    assert (why(run, "$1,200").agent, why(run, 1200).in_result) == ("search", False)
    assert why(run, "order 190").step is None
    assert why(run, "0 days") is None


def test_why_on_the_command_line(tmp_path, capsys):
    Monitor(record=tmp_path).run(support, "q")
    assert main(["why", str(tmp_path), "90 days"]) == main(["why", str(tmp_path), "30 days"]) == 0
    printed = capsys.readouterr().out
    assert "came from search (step 1)" in printed and "'30 days' appears in none" in printed
    assert main(["why", str(tmp_path), "?"]) == 2


def test_a_new_diagnosis_is_stored_only_on_request(tmp_path):
    monitor, failed = Monitor(record=tmp_path), [Signal(kind="failed")]
    run = monitor.run(support, "q").run
    monitor.diagnose(run, signals=failed)
    assert score(tmp_path).statuses == {"unchecked": 1}
    monitor.diagnose(run, signals=failed, record=True)
    assert score(tmp_path).statuses == {"unexplained": 1}


def test_a_repair_that_did_not_help_is_printed_with_what_held_it_back():
    pay = agent(name="pay", effects=True)(lambda text: f"paid for {text}")
    monitor = Monitor(outcome=lambda run: "30" in run.output, replayable=True)

    def pipeline():
        return pay(draft([1]))

    verdict = monitor.diagnose(
        monitor.run(pipeline).run, replay=pipeline, repairs=[Repair.output("draft", "30")]
    )
    assert "does not mend the run" in str(verdict) and "pay has effects" in str(verdict)
