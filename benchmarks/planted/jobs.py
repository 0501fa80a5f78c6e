"""The work that the pipelines share, and the checks that a developer might write for it.

A check sees one step. Where the step's input settles the right answer it is exact. Where the answer
comes from a table that the check does not have, it can only ask whether the answer is plausible.
"""

import random
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from culpable import Run, Step

Facts = dict[str, Any]

PRICES = {"kettle": 40, "lamp": 25, "chair": 120, "rug": 75, "desk": 210, "clock": 18}
TAX_PERCENT = {"Germany": 19, "Ireland": 23, "Japan": 10}
POSTAGE = {"standard": 6, "express": 19}


class Order(NamedTuple):
    item: str
    quantity: int
    country: str
    speed: str

    @classmethod
    def draw(cls, dice: random.Random) -> "Order":
        item, country, speed = (dice.choice(list(each)) for each in (PRICES, TAX_PERCENT, POSTAGE))
        return cls(item, dice.randint(2, 9), country, speed)

    @property
    def text(self) -> str:
        return f"Please quote {self.quantity} x {self.item} to {self.country}, {self.speed} post."

    def is_quoted(self, run: Run) -> bool:
        """The outcome. It knows the right total, and nothing of how a pipeline gets there."""
        goods = self.quantity * PRICES[self.item]
        total = goods + goods * TAX_PERCENT[self.country] // 100 + POSTAGE[self.speed]
        reply = run.output.get("reply") if isinstance(run.output, dict) else run.output
        return reply == f"Your total is {total} euros."


class Job(NamedTuple):
    work: Callable[[Facts], Facts]
    check: Callable[[Step], bool]
    accepts: type[BaseModel] | None = None


def parse(facts: Facts) -> Facts:
    quantity, item, country, speed = re.findall(r"(\d+) x (\w+) to (\w+), (\w+)", facts["text"])[0]
    return {"quantity": int(quantity), "item": item, "country": country, "speed": speed}


def is_in_the_request(step: Step) -> bool:
    words = re.findall(r"\w+", step.input["text"])
    return all(str(_out(step, key)) in words for key in ("quantity", "item", "country"))


def price(facts: Facts) -> Facts:
    return {"unit_price": PRICES[facts["item"]]}


def is_a_plausible_price(step: Step) -> bool:
    return _between(_out(step, "unit_price"), 1, 500)


class Priced(BaseModel):
    quantity: int
    unit_price: int


def goods(facts: Facts) -> Facts:
    return {"goods": facts["quantity"] * facts["unit_price"]}


def multiplies(step: Step) -> bool:
    return bool(_out(step, "goods") == step.input["quantity"] * step.input["unit_price"])


class Parcel(BaseModel):
    speed: Literal["standard", "express"]


def postage(facts: Facts) -> Facts:
    return {"postage": POSTAGE.get(facts.get("speed", ""), 0)}


def is_plausible_postage(step: Step) -> bool:
    return _between(_out(step, "postage"), 0, 30)


def tax(facts: Facts) -> Facts:
    return {"tax": facts["goods"] * TAX_PERCENT[facts["country"]] // 100}


def uses_a_legal_rate(step: Step) -> bool:
    return _out(step, "tax") in [step.input["goods"] * rate // 100 for rate in (10, 19, 23)]


class Parts(BaseModel):
    goods: int
    tax: int
    postage: int


def total(facts: Facts) -> Facts:
    return {"total": sum(facts.get(key) or 0 for key in ("goods", "tax", "postage"))}


def adds_up(step: Step) -> bool:
    parts = (step.input.get(key) or 0 for key in ("goods", "tax", "postage"))
    return bool(_out(step, "total") == sum(parts))


def write(facts: Facts) -> Facts:
    return {"reply": f"Your total is {facts.get('total')} euros."}


def quotes_the_total(step: Step) -> bool:
    return f" {step.input.get('total')} " in str(_out(step, "reply"))


def review(facts: Facts) -> Facts:
    return {"approved": bool(facts.get("reply"))}


def approves_only_what_adds_up(step: Step) -> bool:
    given = step.input
    parts = (given["quantity"] * given["unit_price"], given["tax"], given["postage"])
    return not _out(step, "approved") or f" {sum(parts)} " in given["reply"]


def analytics(facts: Facts) -> Facts:
    return {"words": len(facts["text"].split())}


def counts_the_words(step: Step) -> bool:
    return bool(_out(step, "words") == len(step.input["text"].split()))


def _out(step: Step, key: str) -> Any:
    return step.output.get(key) if isinstance(step.output, dict) else None


def _between(value: object, low: int, high: int) -> bool:
    return isinstance(value, int) and low <= value <= high


JOBS = {
    "parse": Job(parse, is_in_the_request),
    "price": Job(price, is_a_plausible_price),
    "goods": Job(goods, multiplies, Priced),
    "postage": Job(postage, is_plausible_postage, Parcel),
    "tax": Job(tax, uses_a_legal_rate),
    "total": Job(total, adds_up, Parts),
    "write": Job(write, quotes_the_total),
    "review": Job(review, approves_only_what_adds_up),
    "analytics": Job(analytics, counts_the_words),
}
