"""Which signals make a run bad."""

import pytest
from tests.model.graph.runs import call, chain, run_of

from culpable import Monitor, Signal

RUN = run_of(
    chain(call("search", "policy", "90 days"), call("draft", "90 days", "You have 90 days.")),
    [(0, 1)],
    output="You have 90 days.",
)


def diagnosed(*signals):
    signals = [Signal(kind=each) if isinstance(each, str) else each for each in signals]
    return Monitor().diagnose(RUN, signals=signals)


def rating(value):
    return Signal(kind="rating", value=value)


@pytest.mark.parametrize(("value", "bad"), [(0, True), (0.49, True), (0.5, False), (1, False)])
def test_a_rating_makes_a_run_bad_only_under_a_half(value, bad):
    assert diagnosed(rating(value)).status == ("unexplained" if bad else "unchecked")


@pytest.mark.parametrize(
    ("signals", "symptom"),
    [
        ([rating(1), rating(0.25)], "the user rated it 0.25 of 1"),
        ([rating(0.25), rating(1)], None),
        ([rating(1), "escalation"], "the user asked for a human"),
        ([rating(1), "failed"], "the run is known to have failed"),
        (["rephrase", "retry"], "the user's behaviour shows retry and rephrase"),
        ([Signal(kind="comment", value="Wrong!")], None),
    ],
)
def test_the_symptom_says_which_signal_made_the_run_bad(signals, symptom):
    assert diagnosed(*signals).symptom == symptom


@pytest.mark.parametrize("value", [-0.1, 1.1, 5, "1", None, float("nan")])
def test_a_rating_is_a_number_from_0_to_1(value):
    with pytest.raises(ValueError, match="A rating runs from 0 to 1"):
        rating(value)


@pytest.mark.parametrize(("kind", "quoted"), [("comment", True), ("retry", False)])
def test_every_comment_that_is_text_is_read_and_no_other_signal(kind, quoted):
    said = [Signal(kind=kind, value=each) for each in ("Hm.", None, "Not 90 days!", "Bye.")]
    suspects = diagnosed("failed", *said).suspects
    assert any("90 days" in each.reason for each in suspects) == quoted
