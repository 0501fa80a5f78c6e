"""Support traffic to score: from a real monitor, or written directly where much is needed."""

import random
from typing import Literal

from pydantic import BaseModel

from culpable import Edge, Monitor, Run, Step, Verdict, agent


class Request(BaseModel):
    category: Literal["billing", "technical"]


AGENTS = {"route": agent(accepts=Request)}


def recorded(count, *, drifted=0.0, seed=0, version="1", **options):
    """Verdicts on a pipeline whose triage says `refund_issue` for some billing tickets."""
    dice = random.Random(seed)

    @agent(version=version, checks=[lambda step: bool(step.output["category"])])
    def triage(ticket):
        is_drifted = ticket["topic"] == "billing" and dice.random() < drifted
        return {"category": "refund_issue" if is_drifted else ticket["topic"], "id": ticket["id"]}

    @agent(accepts=Request)
    def route(request):
        return {"desk": "billing" if request["category"] == "billing" else "technical"}

    def desk(name):
        spec = agent(name=name, checks=[lambda step: step.output["desk"] == name])
        return spec(lambda routed: {"desk": name, "reply": f"Case {dice.random()} is closed."})

    desks = {name: desk(name) for name in ("billing", "technical")}

    def support(ticket):
        routed = route(triage(ticket))
        return desks[routed["desk"]](routed)

    monitor = Monitor(outcome=lambda run: run.output["desk"] == run.input["topic"], **options)
    tickets = (
        {"id": f"T-{seed}-{n}", "topic": ("billing", "technical")[n % 2]} for n in range(count)
    )
    return [monitor.run(support, ticket).verdict for ticket in tickets]


def handing_over(values, producer="triage", consumer="route"):
    """For each value, a run in which one agent hands it to another."""
    edges = (Edge(source=0, target=1),)
    for number, value in enumerate(values):
        steps = (
            Step(index=0, agent=producer, output=value),
            Step(index=1, agent=consumer, input=value, after=(0,)),
        )
        yield Verdict(status="unchecked", run=Run(id=f"{number:06}", steps=steps, edges=edges))
