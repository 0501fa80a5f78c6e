from __future__ import annotations

import datetime
import enum
import json
import pickle
from collections.abc import Iterator
from typing import Annotated, Literal, TypedDict

import pytest
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from culpable import HandoffViolation, Monitor, Run, agent, verdict_of


class Routed(BaseModel):
    category: Literal["billing", "technical"]


class Size(enum.Enum):
    BIG = "big"


class Shipment(BaseModel):
    due: datetime.date
    size: Size
    box: tuple[int, int]
    order_id: int = Field(alias="orderId")

    @model_validator(mode="before")
    @classmethod
    def unchanged(cls, data):
        return data


class Counted(TypedDict):
    count: int


class Holder(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    lock: Monitor


SHIPMENT = {"due": "2026-01-02", "size": "big", "box": [1, 2], "order_id": 1}
SCHEMA = {"type": "object", "required": ["a"], "properties": {"b": {"enum": ["x", "y"]}}}


def checked(contract, value):
    return Monitor().run(agent(accepts=contract)(lambda given: None), value).verdict.checks[0]


@pytest.mark.parametrize(
    ("contract", "value", "reason"),
    [
        (int, "5", "the value is '5', expected a valid integer"),
        (int, True, "the value is True, expected a valid integer"),
        (Annotated[float, Field(le=1)], float("nan"), "less than or equal to 1"),
        (str, object(), "expected a valid string"),
        (list[Counted], [{"count": 1.5}], "[0].count is 1.5, expected a valid integer"),
        (Annotated[int, Field(gt=0)], 0, "expected greater than 0"),
        (int | None | list[int], "x", "expected a valid integer or a valid array"),
        (Routed, {}, "category is missing"),
        (Routed, Routed.model_construct(category="x"), "expected 'billing' or 'technical'"),
        (Shipment, SHIPMENT | {"order_id": "1"}, "order_id is '1'"),
        (Shipment, SHIPMENT | {"box": ["1", 2]}, "box[0] is '1'"),
        (Shipment, SHIPMENT | {"due": "soon"}, "due is 'soon'"),
        (SCHEMA, {"b": "z"}, "a is missing, expected a value; b is 'z', expected 'x' or 'y'"),
    ],
)
def test_a_breach_says_where_what_came_and_what_was_expected(contract, value, reason):
    check = checked(contract, value)
    assert check.status == "fail"
    assert reason in check.reason


@pytest.mark.parametrize(
    ("contract", "value"),
    [
        (Shipment, SHIPMENT),
        (Shipment, Shipment(due="2026-01-02", size="big", box=(1, 2), orderId=1)),
        (float, 1),
        (list[float], [float("inf")]),
        (Literal[Size.BIG], Size.BIG),
        (SCHEMA, {"a": None}),
        (list[int], list(range(100_001))),
    ],
    ids=[
        "json forms",
        "instance",
        "int as float",
        "infinity",
        "member",
        "schema",
        "too long to record",
    ],
)
def test_a_value_that_fits_passes(contract, value):
    assert checked(contract, value).status == "pass"


@pytest.mark.parametrize(
    ("contract", "value"), [(list[int], iter([1])), (Holder, Holder(lock=Monitor()))]
)
def test_what_cannot_be_seen_is_skipped_not_failed(contract, value):
    assert checked(contract, value).status == "skipped"


def test_a_validator_that_crashes_is_a_gap():
    class Fragile(BaseModel):
        a: int
        broken = field_validator("a")(lambda value: 1 / 0)

    assert checked(Fragile, {"a": 1}).status == "error"


def test_models_in_annotations_are_contracts_and_other_types_are_not():
    class Local(BaseModel):
        n: int

    @agent
    def work(items: list[Local], count: int, extra: Local = None) -> Iterator[Routed]:
        yield {"category": "other"}

    verdict = Monitor().run(lambda: list(work([{"n": "x"}], "not checked"))).verdict
    assert [p.path for c in verdict.checks for p in c.problems] == ["items[0].n", "[0].category"]


@agent
def triage(ticket):
    return {"category": "refund_issue", "ticket": ticket}


@agent
def enrich(routed):
    return {**routed, "tier": "gold"}


@agent
def audit(ticket):
    return {"seen": True}


def test_the_producer_is_who_wrote_the_field_not_who_copied_it_or_ran_last(events):
    ran = []

    @agent
    def route(routed: Routed):
        ran.append(len(events("handoff_violation")))

    def pipeline(ticket):
        routed = enrich(triage(ticket))
        audit(ticket)
        route(routed)

    cause = Monitor().run(pipeline, "money back").verdict.cause
    assert (cause.kind, cause.agent, cause.consumer) == ("handoff", "triage", "route")
    assert ran == [1], "the violation is logged before the consumer runs"

    with pytest.raises(HandoffViolation) as raised:
        Monitor(strict=True).run(pipeline, "money back")
    error = pickle.loads(pickle.dumps(raised.value))
    assert ran == [1]
    assert (
        str(error)
        == "triage -> route: category is 'refund_issue', expected 'billing' or 'technical'"
    )
    assert (error.problems[0].path, error.problems[0].got) == ("category", "refund_issue")
    assert (verdict_of(error).cause.agent, verdict_of(error).secondary) == ("triage", ())


route = agent(name="route", accepts=Routed)(lambda routed: None)


def test_a_bad_field_from_the_runs_input_has_no_producer():
    with pytest.raises(HandoffViolation) as raised:
        Monitor(strict=True).run(lambda given: route(enrich(given)), {"category": "x"})
    assert raised.value.producer is None
    assert verdict_of(raised.value).cause.kind == "input"


def test_the_producer_is_found_inside_and_outside_nested_steps():
    front = agent(name="front")(lambda ticket: enrich(triage(ticket)))
    back = agent(name="back")(lambda routed: route({"category": routed["category"]}))
    assert Monitor().run(lambda t: back(front(t)), "x").verdict.cause.agent == "triage"


def test_a_parent_that_makes_a_bad_argument_comes_before_the_child_that_trips_on_it():
    child = agent(name="child", accepts=Routed, checks=[lambda step: False])(lambda routed: None)
    parent = agent(name="parent")(lambda: child({"category": "made up"}))
    verdict = Monitor().run(parent).verdict
    assert [each.agent for each in (verdict.cause, *verdict.secondary)] == ["parent", "child"]


def test_an_agents_strict_overrides_the_monitor_and_the_environment_fills_in(monkeypatch):
    lenient = agent(returns=int, strict=False)(lambda: "x")
    assert Monitor(strict=True).run(lenient).output == "x"
    monkeypatch.setenv("CULPABLE_STRICT", "1")
    plain = agent(name="plain", returns=int)(lambda: "x")
    assert Monitor(strict=False).run(plain).verdict.cause.agent == "plain"
    with pytest.raises(HandoffViolation, match="the output of plain"):
        Monitor().run(plain)


def test_outside_a_run_contracts_are_still_checked(events):
    route({"category": "x"})
    assert (len(events("handoff_violation")), events("verdict")) == (1, [])
    with pytest.raises(HandoffViolation):
        agent(accepts=int, strict=True)(lambda n: n)("x")


def test_a_saved_run_gives_the_live_answer_unless_the_value_was_redacted():
    live = Monitor().run(lambda t: route(triage(t)), "x")
    saved = Run.from_dict(live.run.to_dict() | {"checks": []})
    assert Monitor().diagnose(saved, agents=[route]).cause == live.verdict.cause

    class Login(BaseModel):
        password: str = Field(min_length=10)

    login = agent(accepts=Login)(lambda form: None)
    saved = Run.from_dict(Monitor().run(login, {"password": "short"}).run.to_dict())
    assert Monitor().diagnose(saved, agents=[login]).checks[0].status == "skipped"


def test_a_missing_field_is_laid_on_who_built_the_object_not_who_added_to_it():
    forgetful = agent(name="forgetful")(lambda given: {"text": given["text"]})
    given = {"category": "billing", "text": "hello"}
    assert (
        Monitor().run(lambda g: route(enrich(forgetful(g))), given).verdict.cause.agent
        == "forgetful"
    )


@pytest.mark.parametrize(
    "broken",
    [
        "_contracts.apply.origin_of",
        "_recording.recording.writers_of",
        "_attribution.diagnosis.decide",
    ],
)
def test_a_fault_of_our_own_is_a_gap_and_the_run_goes_on(monkeypatch, broken):
    monkeypatch.setattr(f"culpable.{broken}", lambda *_: 1 / 0)
    result = Monitor().run(lambda: route({}) or "done")
    assert (result.output, result.verdict.status) == ("done", "unchecked")
    assert "a fault in culpable" in result.verdict.gaps[0].reason


def test_a_step_that_returned_none_is_the_producer_of_it():
    class Arguments(BaseModel):
        amount: int

    forgets = agent(name="forgets")(lambda ticket: None)
    pay = agent(accepts=Arguments)(lambda amount, note: None)
    assert Monitor().run(lambda t: pay(forgets(t), audit(t)), "x").verdict.cause.agent == "forgets"


def test_a_value_that_no_child_returned_is_their_parents():
    outer = agent(name="outer")(lambda t: (audit(t), route({"category": "made up"})))
    assert Monitor().run(outer, "x").verdict.cause.agent == "outer"


def test_a_field_is_followed_through_json_held_as_text():
    as_text = agent(name="as_text")(lambda result: {"content": json.dumps(result)})
    relay = agent(name="relay")(
        lambda message: {"category": json.loads(message["content"])["category"]}
    )
    assert (
        Monitor().run(lambda t: route(relay(as_text(triage(t)))), "x").verdict.cause.agent
        == "triage"
    )


@pytest.mark.parametrize(
    ("value", "schema", "limit"),
    [
        (900, {"maximum": 100}, {"le": 100}),
        (900, {"exclusiveMaximum": 100}, {"lt": 100}),
        (0, {"minimum": 1}, {"ge": 1}),
        (0, {"exclusiveMinimum": 1}, {"gt": 1}),
        (7, {"multipleOf": 5}, {"multiple_of": 5}),
        ("", {"minLength": 1}, {"min_length": 1}),
        ("rug", {"maxLength": 2}, {"max_length": 2}),
        ("rug", {"pattern": "^A"}, {"pattern": "^A"}),
    ],
)
def test_a_json_schema_words_a_limit_as_pydantic_does(value, schema, limit):
    def reason(contract):
        return (
            Monitor()
            .run(agent(name="a", returns=contract)(lambda _: value), 1)
            .verdict.cause.reason
        )

    assert reason(schema) == reason(Annotated[type(value), Field(**limit)])
