"""A handoff breaks while every agent does its own job well. Plain functions, no extras.

    python examples/drifted_word.py [--healthy] [--strict]

Triage was changed to say `refund_issue`. The router still matches `billing`, so a refund request
falls through to the technical agent.
"""

import argparse
import logging
from typing import Literal

from pydantic import BaseModel

from culpable import HandoffViolation, Monitor, agent, verdict_of

TICKET = "I was charged twice for order 1041. Please refund one payment."


class Routable(BaseModel):
    category: Literal["billing", "technical"]
    text: str


def keeps_the_ticket(step):
    return step.output["text"] == step.input


def names_a_team(step):
    return step.output in ("billing", "technical")


def gives_a_next_step(step):
    return "will" in step.output or "Please" in step.output


def refunds_are_answered(run):
    assert "refund" not in run.input or "refund" in run.output, "the reply ignores the refund"
    return True


@agent(role="router", accepts=Routable, checks=[names_a_team])
def route(ticket: dict) -> str:
    return "billing" if ticket["category"] == "billing" else "technical"


@agent(role="specialist", checks=[gives_a_next_step])
def billing(text: str) -> str:
    return "We will refund the second payment today."


@agent(role="specialist", checks=[gives_a_next_step])
def technical(text: str) -> str:
    return "Please clear your browser's cache and try again."


def support_desk(word_for_money: str):
    @agent(checks=[keeps_the_ticket])
    def triage(text: str) -> dict:
        about_money = any(word in text for word in ("charged", "refund", "invoice"))
        return {"category": word_for_money if about_money else "technical", "text": text}

    def support(text: str) -> str:
        ticket = triage(text)
        specialist = billing if route(ticket) == "billing" else technical
        return specialist(ticket["text"])

    return support


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--healthy", action="store_true", help="triage still says 'billing'")
    parser.add_argument("--strict", action="store_true", help="stop at the broken handoff")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")

    monitor = Monitor(outcome=refunds_are_answered, strict=args.strict)
    try:
        result = monitor.run(support_desk("billing" if args.healthy else "refund_issue"), TICKET)
    except HandoffViolation as violation:
        print(f"stopped: {violation}\n\n{verdict_of(violation)}")
    else:
        print(f"reply: {result.output}\n\n{result.verdict}")


if __name__ == "__main__":
    main()
