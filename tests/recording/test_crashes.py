"""A step that only trips over a value is not its author."""

import json
from typing import TypedDict

import pytest
from tests.evidence.detectors.kit import line

from culpable import Monitor, agent, verdict_of
from culpable_adapters.langgraph import watch

SETTINGS = {"currency": "EUR"}


def crashed(run, *args):
    with pytest.raises(Exception) as raised:
        run(*args)
    return verdict_of(raised.value)


def pipeline(made, use):
    parse, tag = agent(name="parse")(lambda text: made), agent(name="tag")(lambda order: order)
    price = agent(name="price")(use)
    return crashed(Monitor().run, lambda text: price(tag(parse(text))), "Two lamps.")


def renamed(order):
    found = order["item"]
    return found.upper()


@pytest.mark.parametrize(
    ("made", "use", "reason"),
    [
        ({"item": "lamp"}, lambda order: order["count"], "count is missing, expected a value"),
        ({"to": {"city": "Cork"}}, lambda o: o["to"]["zip"], "to.zip is missing, expected a value"),
        ({"item": None}, lambda order: order["item"].upper(), "item is None, expected a value"),
        ({"item": None, "note": None}, renamed, "item is None, expected a value"),
        ({"count": "2"}, lambda order: order.get("count") + 1, "count is '2', expected a number"),
        (
            {"count": "two"},
            lambda o: int(o["count"]),
            "count is 'two', expected text that it can convert",
        ),
        ({"pages": []}, lambda order: order["pages"][0], "pages is [], expected something in it"),
        (
            {"sums": [1, None]},
            lambda order: sum(order["sums"]),
            "sums[1] is None, expected a value",
        ),
        (
            {"item": "sofa"},
            lambda o: SETTINGS[o["item"]],
            "item is 'sofa', expected a key that it knows",
        ),
        ("Here: {", lambda text: json.loads(text), "the value is 'Here: {', expected JSON"),
        ("two lamps", lambda order: order.get("item"), "the value is 'two lamps', expected a dict"),
    ],
)
def test_a_crash_on_a_value_is_the_handoff_from_its_writer(made, use, reason):
    verdict = pipeline(made, use)
    assert (verdict.cause.place, verdict.cause.reason) == ("parse -> price", reason)
    assert [each.agent for each in verdict.secondary] == ["price"]


def own_none(order):
    discount = None
    return discount.amount


def refuses(order):
    raise KeyError("count")


@pytest.mark.parametrize(
    "use",
    [
        lambda order: SETTINGS["count"],
        lambda order: {"a": order}["count"],
        lambda order: order["item"].uper(),
        lambda order: "Items: " + order["size"],
        lambda order: order["size"] / 0,
        own_none,
        refuses,
    ],
)
def test_a_steps_own_slip_stays_its_own(use):
    assert pipeline({"item": "lamp", "size": 2, "note": None}, use).cause.place == "price"


def test_raw_input_is_for_the_first_step_to_be_ready_for():
    verdict = crashed(Monitor().run, agent(name="parse")(lambda order: order["item"]), {})
    assert verdict.cause.place == "parse"


def test_a_tools_result_that_its_caller_or_the_pipeline_trips_over_is_the_tools():
    look_up = agent(name="look_up", role="tool")(lambda order: {"status": "lost"})

    def total(order):
        found = look_up(order)
        return found["total"]

    assert crashed(Monitor().run, agent(total), "A").cause.place == "look_up -> total"
    assert crashed(Monitor().run, total, "A").cause.agent == "look_up"


def test_a_fallback_that_copes_with_the_value_recovers_it():
    parse = agent(name="parse")(lambda text: {"item": None})

    def quote(text):
        order = parse(text)
        try:
            return agent(name="price")(lambda order: order["item"].upper())(order)
        except AttributeError:
            return agent(name="flat_rate")(lambda order: 10)(order)

    assert Monitor().run(quote, "A lamp.").verdict.cause is None


class State(TypedDict, total=False):
    item: str
    price: int
    note: str


@pytest.mark.parametrize(
    ("read", "place"),
    [(lambda state: state["price"], "look_up -> total"), (lambda state: state["prise"], "total")],
)
def test_a_missing_key_is_the_silent_nodes_unless_the_state_has_no_such_key(read, place):
    graph = line(State, look_up=lambda state: {}, note=lambda state: {"note": "Gift."}, total=read)
    assert crashed(watch(graph).invoke, {"item": "lamp"}).cause.place == place


@pytest.mark.parametrize(
    "use",
    [
        lambda order: sum(order.get(key, 0) for key in ("size", "count")),
        lambda order: sum(order.values()),
    ],
)
def test_a_value_that_a_comprehension_picks_is_traced(use):
    cause = pipeline({"size": 1, "count": "2"}, use).cause
    assert (cause.place, cause.reason) == ("parse -> price", "count is '2', expected a number")


@pytest.mark.parametrize(
    ("price", "place"), [("25", "look_up -> multiply"), (25, "multiply -> tax")]
)
def test_a_numeral_that_was_multiplied_as_text_is_laid_on_its_writer(price, place):
    look_up = agent(name="look_up")(lambda item: {"price": price, "count": 3})
    multiply = agent(name="multiply")(lambda order: {"net": str(order["price"] * order["count"])})
    tax = agent(name="tax")(lambda bill: bill["net"] / 5)
    with pytest.raises(TypeError) as raised:
        Monitor().run(lambda item: tax(multiply(look_up(item))), "lamp")
    assert verdict_of(raised.value).cause.place == place
