"""From a thumbs-down to a proven cause, on a support desk that has no checks and no rubrics.

    python examples/thumbs_down.py

A customer who was charged twice is sent to the general assistant, although there is a billing
specialist. No step fails, so the only sign of trouble is the customer's feedback.
"""

import tempfile
from typing import TypedDict

from langgraph.graph import START, StateGraph

from culpable import Monitor, Repair, Run, agent
from culpable_adapters.langgraph import watch

CHARGES = {"A-1042": [49, 49]}


class Ticket(TypedDict, total=False):
    text: str
    order: str
    findings: str
    reply: str


def intake(ticket: Ticket) -> Ticket:
    return {"order": next(order for order in CHARGES if order in ticket["text"])}


def choose(ticket: Ticket) -> str:
    text = ticket["text"].lower()
    return "billing" if "invoice" in text or "refund" in text else "general"


def billing(ticket: Ticket) -> Ticket:
    _, *extra = CHARGES[ticket["order"]]
    return {"findings": f"The second charge of {sum(extra)} euros will be refunded."}


def general(ticket: Ticket) -> Ticket:
    return {"findings": "You can see your orders on your account page."}


def respond(ticket: Ticket) -> Ticket:
    return {"reply": f"Thank you for writing about {ticket['order']}. {ticket['findings']}"}


def support_desk() -> StateGraph:
    graph = StateGraph(Ticket)
    for node in (intake, billing, general, respond):
        graph.add_node(node)
    graph.add_edge(START, "intake")
    graph.add_conditional_edges("intake", choose, ["billing", "general"])
    graph.add_edge("billing", "respond")
    graph.add_edge("general", "respond")
    return graph


def deals_with_the_second_charge(run: Run) -> bool:
    """The customer's complaint, as an outcome check."""
    assert "second charge" in run.output["reply"], "the reply ignores the second charge"
    return True


def main(folder: str) -> None:
    monitor = Monitor(record=folder)
    roles = {"billing": "specialist", "general": "generic", "respond": "synthesizer"}
    agents = {name: agent(role=role) for name, role in roles.items()}
    app = watch(support_desk().compile(), monitor, output="reply", agents=agents)

    state = app.invoke({"text": "I was charged twice for order A-1042."})
    print(f"1. The desk replies, and nothing seems wrong.\n\n{state['reply']}\n{state.verdict}\n")

    complaint = "This says nothing about the second charge."
    verdict = monitor.feedback(state.run.id, rating=False, comment=complaint)
    print(f"2. A thumbs-down makes it a bad run. There are suspects, but no cause.\n\n{verdict}\n")

    repairs = [
        Repair.output("intake", {"order": "A-1042"}),
        Repair.route("choose", "billing"),
        Repair.output("respond", {"reply": "The second charge will be refunded."}),
    ]
    tester = Monitor(outcome=deals_with_the_second_charge, replayable=True)
    verdict = tester.diagnose(verdict.run, replay=app, repairs=repairs)
    print(f"3. The complaint becomes an outcome check, and replays test the suspects.\n\n{verdict}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as store:
        main(store)
