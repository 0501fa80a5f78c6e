"""A history that comes again, in a later step or turn, is recorded as it then is."""

import base64
import copy
import gc
import json
import operator
import random
import re
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from pydantic import BaseModel

from culpable import Monitor, agent, read
from culpable._model.snapshot import texts

REDACTED = "<culpable:redacted>"


@agent
def look(value):
    return None


def recorded(value, **options):
    return Monitor(**options).run(lambda: look(value)).run.steps[0].input


def as_dicts():
    call = {"id": "c1", "function": {"name": "find", "arguments": "{}"}}
    return [
        {"role": "user", "content": "Where is it?"},
        {"role": "assistant", "content": None, "tool_calls": [call], "usage": {"n": 1, "m": True}},
        {"role": "tool", "tool_call_id": "c1", "content": "It is on its way. " * 30},
        {"role": "assistant", "content": [{"type": "text", "text": "Soon."}], "score": 0.0},
    ]


def as_models():
    return [
        HumanMessage("Where is it?", id="1"),
        AIMessage("", id="2", response_metadata={"usage": {"n": 1, "m": True}}),
        HumanMessage("It is on its way. " * 30, id="3"),
        AIMessage([{"type": "text", "text": "Soon."}], id="4", additional_kwargs={"score": 0.0}),
    ]


@pytest.mark.parametrize("redact", [None, ["email", re.compile(r"\d{16}")]])
def test_a_long_text_that_comes_again_in_a_later_turn_is_not_searched_again(redact, monkeypatch):
    searched, search = [], texts.may_hold_secrets
    monkeypatch.setattr(
        texts, "may_hold_secrets", lambda text: searched.append(text) or search(text)
    )
    page = f"Page {bool(redact)}: " + "It is on its way. " * 100
    for length in range(1, 20, 3):
        history = [HumanMessage(f"{page}{n}", id=f"turn-{n}") for n in range(length)]
        assert recorded(history, redact=redact) == [vars(message) for message in history]
    assert [searched.count(f"{page}{n}") for n in range(19)] == [1] * 19


@pytest.mark.parametrize("history", [as_dicts, as_models])
def test_a_history_that_is_built_anew_for_each_step_shares_its_messages(history):
    first, second = Monitor().run(lambda: [look(history() * 5) for _ in range(2)]).run.steps
    assert all(map(operator.is_, first.input, second.input))
    assert len(second.input) == 20


def test_a_message_is_copied_once_for_the_reply_the_state_and_the_prompt():
    history, reply = as_models(), AIMessage("Anything else?", id="5")

    def turn():
        agent(name="model")(lambda prompt: reply)(history)
        look({"messages": [*history, reply]})
        look([SystemMessage("Be brief."), *history, reply])

    model, state, prompt = Monitor().run(turn).run.steps
    assert model.output is state.input["messages"][-1] is prompt.input[-1]
    assert model.input[0] is state.input["messages"][0] is prompt.input[1]
    assert prompt.input[0]["content"] == "Be brief."


def test_a_message_that_comes_again_under_a_new_id_is_recorded_with_that_id():
    blocks = [{"type": "text", "text": "Under two ids."}]
    (first,) = recorded([AIMessage(copy.deepcopy(blocks), id="old")])
    (second,) = recorded([AIMessage(copy.deepcopy(blocks), id="new")])
    assert (first["id"], second["id"]) == ("old", "new")
    assert second["content"] == first["content"] == blocks


class EqualToAnything:
    asked = 0

    def __eq__(self, other):
        EqualToAnything.asked += 1
        return True


def fields(message):
    return message if isinstance(message, dict) else vars(message)


def usage(history):
    return fields(history[1]).get("usage") or history[1].response_metadata["usage"]


def scores(history):
    return fields(history[3]).get("additional_kwargs", history[3])


def swap_keys(mapping):
    swapped = dict(zip(reversed(mapping), mapping.values(), strict=True))
    mapping.clear()
    mapping.update(swapped)


CHANGES = [
    lambda history: None,
    lambda history: usage(history).update(n=True),
    lambda history: usage(history).update(n=1.0),
    lambda history: usage(history).update(n=1),
    lambda history: usage(history).update(m=1),
    lambda history: usage(history).update(more=[]),
    lambda history: usage(history).get("more", []).append(1),
    lambda history: swap_keys(usage(history)),
    lambda history: scores(history).update(score=False),
    lambda history: scores(history).update(score=0),
    lambda history: fields(history[0]).update(content="Where is it now?"),
    lambda history: fields(history[2]).update(content=fields(history[2])["content"] + "!"),
    lambda history: fields(history[3])["content"][0].update(text="Never."),
    lambda history: fields(history[3])["content"].append({}),
    lambda history: fields(history[0]).update(id=f"{fields(history[0]).get('id')}+"),
    lambda history: fields(history[3]).update(id=None),
    lambda history: history.append(copy.deepcopy(history[0])),
]


@settings(max_examples=120)
@given(
    st.sampled_from([as_dicts, as_models]),
    st.sampled_from([1, 4, 13]),
    st.lists(st.tuples(st.lists(st.sampled_from(CHANGES), max_size=3), st.booleans()), max_size=4),
)
def test_no_change_is_hidden_within_a_turn_or_between_turns(make, copies, turns):
    history = [message for _ in range(copies) for message in make()]
    expected, seen = [], []

    def turn(changes):
        for change in [CHANGES[0], *changes]:
            change(history)
            prompt = {"role": "system", "content": "Be brief."}
            for given_now in (history, [prompt, *history], [*history, prompt]):
                expected.append(json.dumps([fields(message) for message in given_now]))
                look(given_now)

    for changes, is_restored in turns:
        if is_restored:
            history = copy.deepcopy(history)
        seen += Monitor().run(turn, changes).run.steps
    assert [json.dumps(step.input) for step in seen] == expected


def test_an_object_in_place_of_a_text_is_never_asked_whether_it_is_equal():
    recorded([{"role": "user", "id": "7", "content": "hello"}])
    (seen,) = recorded([{"role": "user", "id": "7", "content": EqualToAnything()}])
    assert seen["content"] == "<culpable:object EqualToAnything>"
    assert EqualToAnything.asked == 0


@pytest.mark.parametrize("make", [as_dicts, as_models])
@pytest.mark.parametrize("copies", [1, 13])
def test_a_change_to_one_run_reaches_no_other_whether_finished_under_way_or_later(
    make, copies, tmp_path
):
    def history():
        return [message for _ in range(copies) for message in make()]

    expected = json.dumps([fields(message) for message in history()])
    edited_before, finished, edited_after = (recorded(history()) for _ in range(3))
    with Monitor(record=tmp_path).start("under way"):
        look(history())
        for edited in (edited_before, edited_after):
            edited[0]["content"] = "Changed"
            edited[3]["content"][0]["text"] = "Changed"
    (stored,) = read(tmp_path)
    for other in (finished, stored.steps[0].input, recorded(history())):
        assert json.dumps(other) == expected


def test_a_recorded_history_that_the_application_changes_and_sends_is_searched_again():
    history = recorded(as_models())
    history[0]["content"] = "My password=hunter2hunter2"
    assert recorded(history)[0]["content"] == f"My password={REDACTED}"


def test_a_recorded_history_that_the_application_sends_again_is_copied():
    history = recorded(as_models())
    again = recorded(history)
    history[3]["content"].clear()
    assert again[3]["content"] == [{"type": "text", "text": "Soon."}]


@pytest.mark.parametrize("padding", ["", " and so on" * 40])
@pytest.mark.parametrize("length", [1, 62])
def test_a_secret_that_is_learnt_later_is_hidden_in_a_message_seen_before(
    padding, length, monkeypatch
):
    def history():
        text = f"It is Zq81xKw02Lm7, says Ada{padding}"
        return [HumanMessage(text, id=str(number)) for number in range(length)]

    def said(value, **options):
        return recorded(value, **options)["history"][0]["content"].removesuffix(padding)

    assert said({"history": history()}, redact="email") == "It is Zq81xKw02Lm7, says Ada"
    hidden = f"It is {REDACTED}, says Ada"
    assert said({"history": history(), "password": "Zq81xKw02Lm7"}, redact="email") == hidden
    assert said({"history": history(), "email": "Zq81xKw02Lm7"}, redact="email") == hidden
    assert said({"history": history()}, redact=re.compile(r"Zq\w+")) == hidden
    assert said({"history": history()}, redact="content") == REDACTED
    monkeypatch.setenv("SHOP_API_KEY", "Zq81xKw02Lm7")
    assert said({"history": history()}) == hidden


@pytest.mark.parametrize("padding", ["", " and so on" * 40])
def test_a_secret_that_is_learnt_between_a_text_and_its_message_is_hidden_in_both(padding):
    text = f"Write to ada@example.com{padding}"
    for _ in range(2):
        history = [{"role": "user", "content": text}] * 4
        seen = recorded(
            {"asked": text, "email": "ada@example.com", "chat": history}, redact="email"
        )
        assert seen["asked"] == seen["chat"][0]["content"] == f"Write to {REDACTED}{padding}"


def test_a_function_among_the_rules_is_asked_again_in_each_turn():
    names = []

    def hide_names(text):
        return text.replace(names[0], "X") if names else text

    history = [HumanMessage("Ada " * 100, id="9")]
    assert "Ada" in recorded(history, redact=hide_names)[0]["content"]
    names.append("Ada")
    assert "Ada" not in recorded(history, redact=hide_names)[0]["content"]


def test_a_secret_in_a_long_text_is_known_to_each_run_that_shows_it():
    text = "Some words. " * 40 + "password=Zq81xKw02Lm7"
    for _ in range(2):
        assert recorded([text, "Zq81xKw02Lm7"])[1] == REDACTED


def test_an_image_is_kept_whole_and_a_secret_between_two_is_not():
    encoded = base64.b64encode(random.Random(0).randbytes(6000)).decode()
    image = f"data:image/png;base64,{encoded}/AIza{encoded}"
    assert recorded(image) == image
    assert "Zq81xKw02Lm7" not in recorded(f"{encoded}\npassword=Zq81xKw02Lm7\n{encoded}")


def test_what_is_remembered_stays_within_its_limit():
    tracemalloc.start()
    try:
        for number in range(120):
            recorded([HumanMessage(f"{number} " + "word " * 100_000, id=str(number))])
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 20_000_000


class Cart(BaseModel, validate_assignment=True):
    total: int = 1
    notes: dict = {"first": "Fragile."}


@pytest.mark.parametrize(
    "change",
    [
        lambda cart: setattr(cart, "total", 2),
        lambda cart: cart.notes.update(second=cart.notes.pop("first")),
    ],
    ids=["a validated assignment", "a renamed key"],
)
def test_a_change_that_leaves_the_same_objects_behind_is_recorded(change):
    (step,) = Monitor().run(agent(name="edit")(change), Cart()).run.steps
    assert list(step.changed) == ["cart"]
