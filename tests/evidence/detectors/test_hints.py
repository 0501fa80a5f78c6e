import pytest
from tests.model.graph.runs import conversation, run_of

from culpable import Monitor, Signal, Weights

PROGRAM = "```python\nprint(oldest(lines))\n```"
CRASH = "exit code: 1\nTraceback (most recent call last):\nNameError: name 'lines' is not defined"


def diagnose(run, **options):
    return Monitor(**options).diagnose(run, signals=[Signal(kind="failed")])


def hinted(run, kind):
    suspects = diagnose(run).suspects
    return [s.step for s in suspects if any(f" {kind}: " in line for line in s.trail)]


def inventing(words):
    return conversation(("reader", "The page is down."), ("analyst", words), ("writer", "Done."))


@pytest.mark.parametrize(
    "words",
    ["I will use hypothetical data.", "Let's assume it opened in 1901.", "I made these up."],
)
def test_an_admitted_invention_makes_a_top_suspect_and_no_cause(words):
    verdict = diagnose(inventing(words))
    assert (verdict.status, verdict.cause) == ("unexplained", None)
    assert verdict.suspects[0].agent == "analyst"


def test_refusing_to_invent_is_no_invention():
    assert hinted(inventing("We must not use simulated data."), "invention") == []


def test_a_hint_counts_for_what_the_table_says():
    run = inventing("I will use hypothetical data.")
    verdict = diagnose(run, weights=Weights(hints={"invention": 0}))
    assert verdict.suspects[0].agent == "writer"


def test_the_first_to_state_the_final_answer_is_suspected_over_one_who_mentioned_it():
    run = conversation(
        ("reader", "The network today runs lines 12, 15, 18, 24 and 28. " * 3),
        ("analyst", "Going by the dates, the oldest is **24**."),
        ("checker", "I agree that it is 24."),
        ("writer", "Final answer: 24"),
    )
    assert hinted(run, "commitment") == [1]


def test_a_value_from_the_request_is_nobodys_commitment():
    turns = [("analyst", "It is 24."), ("writer", "Final answer: 24")]
    assert hinted(conversation(*turns, request="Is it line 24?"), "commitment") == []


def test_a_crash_that_was_never_mended_counts_against_the_programs_author():
    turns = [("coder", PROGRAM), ("shell", CRASH), ("writer", "Nothing to report.")]
    assert hinted(conversation(*turns), "unrecovered error") == [0]
    mended = [*turns[:2], ("coder", PROGRAM), ("shell", "exit code: 0\n28"), turns[2]]
    assert hinted(conversation(*mended), "unrecovered error") == []


def test_a_claim_to_have_looked_needs_a_source():
    claim = ("analyst", "After searching the archive, the oldest is the coastal line.")
    assert hinted(conversation(("lead", "Go on."), claim), "unsupported claim") == [1]
    tool = {"agent": "search", "kind": "tool", "output": "coastal, 1901"}
    sourced = run_of([tool, {"agent": claim[0], "output": claim[1]}], [(0, 1)])
    assert hinted(sourced, "unsupported claim") == []


def test_an_agent_that_repeats_its_own_answer_has_misled_nobody():
    turns = [("analyst", "It is 24."), ("user", "Sure?"), ("analyst", "Final answer: 24")]
    assert hinted(conversation(*turns), "commitment") == []
