"""From a customer's complaint to a proven fix, for plain functions or for a watched graph.

    python examples/complaint_to_verify.py [functions | graph]

A shop quotes its usual 30 days for goods that have other terms. Three fixes are tried on the
recorded runs with `culpable verify`: one is partial, one breaks a good run, and one is whole. Each
reply is emailed, and no customer gets a second.
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TypedDict

from langgraph.graph import START, StateGraph

from culpable import Monitor, Repair, Run, agent
from culpable_adapters.langgraph import watch

TERMS = {"lamp": 30, "sofa": 30, "laptop": 14, "phone": 14, "mattress": 100}
OUTBOX = Path("outbox.txt")


class Ticket(TypedDict, total=False):
    product: str
    days: int
    reply: str


@agent
def look_up(ticket: Ticket) -> Ticket:
    return {"days": 30}


@agent
def draft(ticket: Ticket) -> Ticket:
    return {"reply": f"You can return your {ticket['product']} within {ticket['days']} days."}


@agent(effects=True)
def email(ticket: Ticket) -> None:
    with OUTBOX.open("a", encoding="utf-8") as outbox:
        print(ticket["reply"], file=outbox)


def functions(ticket: Ticket) -> Ticket:
    ticket = ticket | look_up(ticket)
    ticket = ticket | draft(ticket)
    email(ticket)
    return ticket


builder = StateGraph(Ticket).add_sequence([look_up, draft, email]).add_edge(START, "look_up")
graph = watch(builder.compile(), output="reply")


def quotes_the_terms(run: Run) -> bool:
    """The complaint, as an outcome check."""
    days = TERMS[run.input["product"]]
    assert f" {days} days" in run.output["reply"], f"the terms say {days} days"
    return True


# All that acts on the world here has effects=True, so both may run the pipeline again.
unaided = Monitor(replayable=True)
tester = Monitor(outcome=quotes_the_terms, replayable=True)
partial = Repair.function("look_up", lambda t: {"days": 14 if t["product"] == "laptop" else 30})
careless = Repair.function("look_up", lambda t: {"days": (TERMS | {"sofa": 100})[t["product"]]})
whole = Repair.function("look_up", lambda t: {"days": TERMS[t["product"]]})


def verify(title: str, pipeline: str, **names: str) -> None:
    names["pipeline"] = pipeline
    flags = [f"--{flag}={__file__}:{name}" for flag, name in names.items()]
    print(f"\n{title}\n", flush=True)
    done = subprocess.run([sys.executable, "-m", "culpable", "verify", "runs", *flags], check=False)
    print(f"exit status {done.returncode}")


def main(pipeline: str) -> None:
    monitor = Monitor(record="runs")
    served = {}
    for product in TERMS:
        ticket: Ticket = {"product": product}
        if pipeline == "graph":
            served[product] = watch(graph, monitor).invoke(ticket).run
        else:
            served[product] = monitor.run(functions, ticket).run
    complaint = "You said 30 days, and then refused my laptop after 20."
    verdict = monitor.feedback(served["laptop"].id, rating=False, comment=complaint)
    print(f"1. Of five customers, one complains.\n\n{verdict}")

    verify(
        "2. With no outcome check, no fix can be proven.",
        pipeline,
        monitor="unaided",
        repairs="whole",
    )
    verify("3. A fix for laptops alone.", pipeline, monitor="tester", repairs="partial")
    verify("4. A fix with a slip in it.", pipeline, monitor="tester", repairs="careless")
    verify("5. The whole fix.", pipeline, monitor="tester", repairs="whole")
    print(f"\n6. Emails sent: {len(OUTBOX.read_text(encoding='utf-8').splitlines())}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main(sys.argv[1] if sys.argv[1:] else "functions")
