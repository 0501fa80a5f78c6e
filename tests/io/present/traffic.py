"""A support desk with a router, a fan-out and a review loop, and days of its traffic."""

import contextlib
import random
from typing import Literal

from pydantic import BaseModel

from culpable import Monitor, agent

TICKETS = [
    ("billing", "I was charged twice for order 4417. Can I get one of them back?"),
    ("billing", "How long do I have to return the headphones I bought on 3 March?"),
    ("technical", "The app signs me out every few minutes since the last update."),
    ("technical", "Exports to CSV stop at 1,000 rows."),
]
CURRENT = {"title": "Refund policy", "text": "Refunds within 30 days.", "expired": False}
STALE = {"title": "Refund policy (2019)", "text": "Refunds within 90 days.", "expired": True}


class Triaged(BaseModel):
    category: Literal["billing", "technical"]
    priority: int
    text: str


def has_a_category(step):
    return bool(step.output["category"])


def ranks_the_current_policy_first(step):
    assert not step.output["pages"][0]["expired"], "an expired page is ranked first"
    return True


def says_something(step):
    return bool(step.output)


def answers_the_ticket(run):
    return ("30 days" in run.output) == (run.input["topic"] == "billing")


def desk(dice, drift):
    @agent(checks=[has_a_category])
    def triage(ticket):
        drifts = ticket["topic"] == "billing" and dice.random() < drift
        category = "refund_issue" if drifts else ticket["topic"]
        return {"category": category, "priority": dice.randint(1, 3), "text": ticket["text"]}

    @agent(role="router", accepts=Triaged, checks=[says_something])
    def route(triaged):
        queue = "billing" if triaged["category"] == "billing" else "technical"
        return {"queue": queue, "question": triaged["text"]}

    @agent(checks=[ranks_the_current_policy_first])
    def retrieve(routed):
        return {"pages": [STALE, CURRENT] if dice.random() < 0.08 else [CURRENT, STALE]}

    @agent(role="tool")
    def account(routed):
        if dice.random() < 0.03:
            raise TimeoutError("the billing service took over 5 s")
        return {"plan": dice.choice(["free", "team"])}

    @agent(checks=[says_something])
    def technical(routed):
        return {"advice": "Please update the app and sign in again."}

    @agent(role="synthesizer", accepts={"type": "object"}, checks=[says_something])
    def draft(facts):
        if "again" in facts:
            return f"Thanks for writing. {facts['again']}"
        return facts["pages"][0]["text"] if "pages" in facts else facts["advice"]

    @agent(accepts=str, checks=[says_something])
    def review(reply):
        return {"again": reply} if dice.random() < 0.15 else {"approved": reply}

    def support(ticket):
        routed = route(triage(ticket))
        if routed["queue"] == "billing":
            facts = retrieve(routed) | account(routed)
        else:
            facts = technical(routed)
        decision = review(draft(facts))
        if "again" in decision:
            decision = review(draft(decision))
        return next(iter(decision.values()))

    return support


def record(folder, runs, drift=0.0, seed=0, text=None):
    """Writes runs to a store. `drift` is the share of billing tickets that triage renames."""
    dice = random.Random(seed)
    support = desk(dice, drift)
    monitor = Monitor(record=folder, outcome=answers_the_ticket)
    for _ in range(runs):
        topic, words = dice.choice(TICKETS)
        with contextlib.suppress(TimeoutError):
            monitor.run(support, {"topic": topic, "text": text or words})
    return folder
