from hypothesis import given, settings
from hypothesis import strategies as st

from culpable import Question
from culpable._evidence.judging.truncate import fit, recorded_size
from culpable._model.values.marks import marks_in

TEXT = st.builds(lambda piece, times: piece * times, st.text(max_size=4), st.integers(0, 400))
DATA = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: (
        st.builds(lambda items, times: items * times, st.lists(inner), st.integers(1, 8))
        | st.dictionaries(TEXT, inner)
    ),
    max_leaves=12,
)


def question(**fields):
    return Question(kind="step", agent="a", rubric="r" * 5000, **fields)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(DATA, DATA, st.lists(DATA, max_size=2), st.integers(300, 3000))
def test_any_question_fits_and_every_loss_is_marked(given, made, calls, limit):
    before = question(input=given, output=made, calls=tuple(calls))
    after, was_cut = fit(before, limit)
    assert recorded_size(after) <= limit
    assert was_cut == (after != before) == ("cut" in marks_in(after.to_dict()))
    assert after.rubric == before.rubric


def test_a_huge_field_does_not_crowd_out_its_neighbours():
    page = "head " + "x" * 100_000 + " tail"
    after, _ = fit(question(input={"page": page, "ask": "Why?"}, output="Because."), 1000)
    assert (after.input["ask"], after.output) == ("Why?", "Because.")
    assert after.input["page"].startswith("head ") and after.input["page"].endswith(" tail")
    assert recorded_size(after) > 900


def test_a_long_list_keeps_both_ends_and_counts_what_went():
    items = [f"message {number}" for number in range(5000)]
    after, _ = fit(question(input=items), 1000)
    assert after.input[:3] == items[:3] and after.input[-3:] == items[-3:]
    assert f"<culpable:cut {5001 - len(after.input):,} items>" in after.input


def test_dropping_the_bookkeeping_of_messages_is_no_cut():
    message = {"type": "ai", "content": "Hi", "id": "x", "response_metadata": {"trace": "t" * 999}}
    after, was_cut = fit(question(output=[message]), 500)
    assert (after.output, was_cut) == ([{"type": "ai", "content": "Hi"}], False)
