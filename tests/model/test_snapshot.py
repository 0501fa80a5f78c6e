import copy
import dataclasses
import datetime
import decimal
import enum
import json
import threading
import uuid
from collections import OrderedDict, deque, namedtuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage
from pydantic import BaseModel, ConfigDict, RootModel

from culpable import Monitor, agent


@agent
def look(value):
    return None


def recorded(value):
    seen = Monitor().run(lambda: look(value)).run.steps[0].input
    json.dumps(seen, allow_nan=False, ensure_ascii=False).encode()
    return seen


class Colour(enum.Enum):
    RED = "red"


class Order(BaseModel):
    model_config = ConfigDict(extra="allow", validate_assignment=True)
    id: int
    lines: list = []


@dataclasses.dataclass(slots=True)
class Point:
    x: int


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Order(id=1, note="n"), {"id": 1, "lines": [], "note": "n"}),
        (RootModel[list[int]]([1]), [1]),
        (Point(1), {"x": 1}),
        (Colour.RED, "red"),
        (datetime.date(2026, 1, 2), "2026-01-02"),
        (datetime.timedelta(days=1), "P1D"),
        (decimal.Decimal("1.50"), "1.50"),
        (uuid.UUID(int=0), "00000000-0000-0000-0000-000000000000"),
        ({3, 1, 2}, [1, 2, 3]),
        (namedtuple("Pair", "a b")(1, 2), [1, 2]),
        (deque([1]), [1]),
        (OrderedDict(a=1), {"a": 1}),
        (b"text", "text"),
        (b"\xff\xfe", "<culpable:bytes 2>"),
        (
            {1: "a", "1": "b", None: "c", (1, 2): "d"},
            {"1'": "a", "1": "b", "null": "c", "[1, 2]": "d"},
        ),
        ({"\ud800": "\udfff"}, {"\\ud800": "\\udfff"}),
        ([float("nan"), 1], ["<culpable:number nan>", 1]),
        ({"big": 10**5000}, {"big": "<culpable:number too large>"}),
        ([threading.Lock(), "ok"], ["<culpable:object lock>", "ok"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_become_strict_json(value, expected):
    assert recorded(value) == expected


def test_one_and_true_and_one_point_zero_differ():
    assert [type(each) for each in recorded([1, 1.0, True])] == [int, float, bool]


def test_langchain_messages_keep_their_type_content_and_calls():
    call = {"name": "search", "args": {"q": "x"}, "id": "1"}
    human, ai = recorded([HumanMessage("hi"), AIMessage("", tool_calls=[call])])
    assert (human["type"], human["content"]) == ("human", "hi")
    assert ai["tool_calls"][0]["args"] == {"q": "x"}


def test_a_cycle_is_marked_and_a_repeated_value_is_not():
    shared = {"a": 1}
    value = {"one": shared, "two": shared}
    value["self"] = value
    assert recorded(value) == {"one": shared, "two": shared, "self": "<culpable:cycle>"}


def test_an_iterator_is_not_consumed():
    numbers = iter([1, 2])
    assert recorded({"numbers": numbers}) == {"numbers": "<culpable:iterator list_iterator>"}
    assert list(numbers) == [1, 2]


def test_an_object_that_raises_when_touched_leaves_its_neighbours():
    class Hostile:
        def __repr__(self):
            raise RuntimeError

        def __getattribute__(self, name):
            raise RuntimeError

    assert recorded([Hostile(), 1]) == ["<culpable:object Hostile>", 1]


def test_what_is_too_deep_or_too_large_is_cut_and_marked():
    deep = []
    for _ in range(5000):
        deep = [deep]
    bomb = ["x"]
    for _ in range(50):
        bomb = [bomb, bomb]
    seen = recorded({"deep": deep, "long": "x" * 1_000_005, "many": [0] * 100_002, "ok": [1]})
    assert "<culpable:cut too deep>" in json.dumps(seen["deep"])
    assert seen["long"].endswith("x<culpable:cut 5 more characters>")
    assert seen["many"][-1] == "<culpable:cut 2 more items>"
    assert seen["ok"] == [1]
    assert "<culpable:cut too large>" in json.dumps(recorded(bomb))


def test_a_growing_history_shares_the_messages_that_did_not_change():
    def chat():
        history = [HumanMessage(f"m{n}") for n in range(5)]
        look(history)
        look([*history, AIMessage("more")])

    first, second = Monitor().run(chat).run.steps
    assert second.input[0] is first.input[0]
    assert (len(first.input), second.input[-1]["content"]) == (5, "more")


LEAVES = st.sampled_from(
    [None, True, 1, 1.0, "a", "\xe9", "\ud800", float("inf"), 10**400, Colour.RED, (1,), b"x"]
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "b", "c", "c", "password", 1]), inner, max_size=3)
        | st.builds(lambda lines: Order.model_construct(id=1, lines=lines), inner)
    ),
    max_leaves=8,
)


@settings(max_examples=150)
@given(st.lists(VALUES, min_size=1, max_size=4))
def test_a_long_list_is_recorded_as_its_items_would_be_alone(values):
    assert json.dumps(recorded(values * 12)) == json.dumps([recorded(v) for v in values] * 12)


@dataclasses.dataclass(eq=False)
class Incomparable:
    def __eq__(self, other):
        raise ValueError


MUTATIONS = [
    lambda items: items[0].update(n=True),
    lambda items: items[0].update(n=1.0),
    lambda items: items[0].update(m=items[0].pop("n", 0)),
    lambda items: items[0]["tags"].append(items[1]["tags"].pop() if items[1]["tags"] else 1),
    lambda items: items[1].update(tags=[True]),
    lambda items: setattr(items[2], "id", items[2].id + 1),
    lambda items: setattr(items[2], "extra", 1),
    lambda items: items[2].lines.append({}),
    lambda items: setattr(items[3], "x", True),
    lambda items: items[4].additional_kwargs.update(a=1),
    lambda items: setattr(items[4], "content", items[4].content + "!"),
    lambda items: items[5][0].append(0),
    lambda items: items.append({"n": 0}),
    lambda items: items.append({"set": {1}}),
    lambda items: isinstance(items[-1], dict) and items[-1].get("set", set()).add(2),
    lambda items: len(items) > 6 and items.pop(),
    lambda items: setattr(items[4], "name", Incomparable()),
    lambda items: setattr(items[4], "response_metadata", {}),
    lambda items: items[4].response_metadata.update(n=1),
    lambda items: items[1].update(inner=[Order(id=n) for n in range(4)]),
    lambda items: "inner" in items[1] and setattr(items[1]["inner"][3], "id", 9),
    lambda items: None,
]


@settings(max_examples=250)
@given(st.lists(st.sampled_from(MUTATIONS), max_size=6), st.sampled_from([0, 12]))
def test_sharing_never_hides_a_mutation(mutations, padding):
    items = [{"tags": [], "n": 1}, {"tags": [1]}, Order(id=1), Point(1), AIMessage("a"), ([],)]
    items += [{"n": n} for n in range(padding)]
    copies = []

    def pipeline():
        for mutate in [MUTATIONS[-1], *mutations]:
            mutate(items)
            copies.append(copy.deepcopy(items))
            look(items)

    steps = Monitor().run(pipeline).run.steps
    assert [json.dumps(s.input) for s in steps] == [json.dumps(recorded(c)) for c in copies]


def test_records_that_all_point_at_each_other_stay_bounded():
    peers = [{"id": number} for number in range(30)]
    for each in peers:
        each["peers"] = [other for other in peers if other is not each]
    seen = recorded({"peers": peers, "name": "team"})
    assert (seen["name"], seen["peers"][0]["id"]) == ("team", 0)
