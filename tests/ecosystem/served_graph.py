"""The graphs that `langgraph dev` serves."""

import asyncio
from pathlib import Path
from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from culpable import Monitor, agent
from culpable_adapters.langgraph import watch


class State(TypedDict, total=False):
    ticket: str
    draft: str
    reply: str


def draft(state):
    return {"draft": f"You have {30 if state['ticket'] == 'good' else 14} days."}


async def send(state):
    if state["ticket"] == "crash":
        raise LookupError("no address")
    if state["ticket"] == "slow":
        await asyncio.sleep(60)
    return {"reply": interrupt("Send it?") if state["ticket"] == "ask" else state["draft"]}


def watched(monitor):
    builder = StateGraph(State).add_sequence([draft, send]).add_edge(START, "draft")
    agents = {"draft": agent(checks=[lambda step: "30 days" in step.output["draft"]])}
    agents["send"] = agent(checks=[lambda step: bool(step.output["reply"])])
    return watch(builder.compile(), monitor, agents=agents)


graph = watched(Monitor(record="runs"))
STORE = Path("runs").absolute()


def forgetful():
    """Each request has a new monitor, as if it had come to another process."""
    return watched(Monitor(record=STORE))
