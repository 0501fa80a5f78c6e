"""The graphs whose exports are in `exports/`: three stories, and the ways a run can end."""

import operator
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt

TICKET = {"ticket": "Can I return a kettle that I bought 60 days ago?"}
PAGES = [
    {"title": "Refunds (2019, expired)", "days": 90},
    {"title": "Refunds (current)", "days": 30},
]


class Support(TypedDict, total=False):
    ticket: str
    category: str
    documents: list
    reply: str
    approved: bool
    metrics: dict
    notes: Annotated[list, operator.add]


def classify(state):
    return {"category": "refund" if "return" in state["ticket"] else "other"}


def retrieve(state):
    return {"documents": PAGES if state["category"] == "refund" else []}


def draft(state):
    return {"reply": f"You can return it within {state['documents'][0]['days']} days."}


def comply(state):
    return {"approved": bool(state["reply"])}


def in_a_row(name, *nodes, **options):
    graph = StateGraph(Support).add_sequence(nodes).add_edge(START, nodes[0].__name__)
    return graph.compile(name=name, **options)


def stale_page():
    return in_a_row("stale_page", classify, retrieve, draft, comply)


def drifted_word():
    def triage(state):
        return {"category": "refund_issue" if "return" in state["ticket"] else "technical"}

    def route(state):
        return "billing" if state["category"] == "billing" else "technical"

    def billing(state):
        return {"reply": f"Your {state['category']} request is with our billing team."}

    def technical(state):
        return {"reply": f"About your {state['category']}: try turning it off and on."}

    graph = StateGraph(Support).add_node(triage).add_node(billing).add_node(technical)
    graph.add_edge(START, "triage").add_conditional_edges("triage", route, ["billing", "technical"])
    return graph.compile(name="drifted_word")


def loud_bystander():
    def analytics(state):
        return {"metrics": {"words": -len(state["category"])}}

    def retrieve(state):
        return {"documents": PAGES[1:] if state["category"] == "refund" else []}

    def draft(state):
        return {"reply": f"You can return it within {state['documents'][0]['days'] * 10} days."}

    graph = StateGraph(Support).add_sequence([classify, retrieve, draft]).add_node(analytics)
    graph.add_edge(START, "classify").add_edge("classify", "analytics")
    return graph.compile(name="loud_bystander")


@tool
def look_up(order: str, api_key: str) -> str:
    """Finds an order."""
    if order == "A-1":
        raise LookupError("no order A-1")
    return f"Order {order} is a kettle."


def crash():
    def fetch(state):
        return {"reply": look_up.invoke({"order": "A-1", "api_key": "not-a-real-key"})}

    return in_a_row("crash", classify, fetch, comply)


def pause():
    def approve(state):
        return {"approved": interrupt("Refund this?")}

    return in_a_row("pause", classify, approve, checkpointer=InMemorySaver())


def fan_out():
    def supervisor(state):
        return Command(update={"category": "refund"}, goto="research")

    def each_page(state):
        return [Send("summarise", page) for page in state["documents"]]

    def summarise(page):
        return {"notes": [f"{page['title']}: {page['days']} days"]}

    def merge(state):
        return {"reply": "; ".join(state["notes"])}

    research = (
        StateGraph(Support).add_node(retrieve).add_node(summarise).add_edge(START, "retrieve")
    )
    research.add_conditional_edges("retrieve", each_page, ["summarise"])
    graph = StateGraph(Support).add_node(supervisor).add_node("research", research.compile())
    graph.add_node(merge).add_edge(START, "supervisor").add_edge("research", "merge")
    return graph.add_edge("merge", END).compile(name="fan_out")


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def tool_loop():
    def reply(text, *calls):
        usage = {"input_tokens": 20, "output_tokens": 5, "total_tokens": 25}
        return AIMessage(text, tool_calls=list(calls), usage_metadata=usage)

    def call(order):
        arguments = {"order": order, "api_key": "not-a-real-key"}
        return {"id": f"call_{order}", "name": "look_up", "args": arguments}

    replies = [reply("", call("B-2"), call("C-3")), reply("Both orders are kettles.")]
    return create_agent(ScriptedModel(messages=iter(replies)), [look_up], name="tool_loop")


STORIES = {
    "stale_page": (stale_page, TICKET),
    "drifted_word": (drifted_word, TICKET),
    "loud_bystander": (loud_bystander, TICKET),
    "crash": (crash, TICKET),
    "pause": (pause, TICKET),
    "fan_out": (fan_out, TICKET),
    "tool_loop": (tool_loop, {"messages": [{"role": "user", "content": "What did I order?"}]}),
}
