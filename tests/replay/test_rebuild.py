import dataclasses
import datetime
import enum
from typing import Annotated, NamedTuple, TypedDict

import pytest
from langchain_core.messages import AIMessage, BaseMessage
from pydantic import BaseModel, Field, field_validator

from culpable import Monitor, agent


class Tier(enum.Enum):
    GOLD = "gold"


class Order(BaseModel):
    placed: datetime.date
    tier: Tier
    number: int = Field(default=1, alias="orderNumber")


class Cents(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def from_euros(cls, amount):
        return amount * 100


@dataclasses.dataclass
class Basket:
    orders: list[Order]


class State(TypedDict, total=False):
    order: Annotated[Order, "a note"]
    missing: int


class Point(NamedTuple):
    x: int
    y: int


ORDER = Order(placed=datetime.date(2024, 1, 2), tier=Tier.GOLD, orderNumber=7)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Order, ORDER),
        (Cents | Order | None, ORDER),
        (Cents, Cents(amount=3)),
        (Basket, Basket([ORDER])),
        (State, {"order": ORDER, "undeclared": 1}),
        (dict[str, list[Order]], {"a": [ORDER]}),
        (dict[int, Tier], {1: Tier.GOLD}),
        (tuple[int, Tier], (1, Tier.GOLD)),
        (set[str], {"a", "b"}),
        (Point, Point(1, 2)),
        (list[BaseMessage], [AIMessage("hi", tool_calls=[{"name": "f", "args": {}, "id": "1"}])]),
        (int, "5"),
        (int, True),
        (float, 1),
        (Order, {"tier": "no such tier"}),
    ],
)
def test_arguments_and_outputs_come_back_as_what_they_were(annotation, value):
    seen = []

    @agent(role="tool")
    def fetch(key) -> annotation:
        return value

    def pipeline(key, /, given: annotation, *rest: Tier, flag=False, **more: Tier):
        seen.append((key, given, rest, flag, more, fetch(key)))

    monitor = Monitor(outcome=lambda run: False)
    run = monitor.run(pipeline, "k", value, Tier.GOLD, other=Tier.GOLD).run
    monitor.diagnose(run, replay=pipeline)
    assert seen == [seen[0]] * 2
    assert {(type(each[1]), type(each[-1])) for each in seen} == {(type(value), type(value))}
