"""A LangGraph support desk quotes an expired refund policy. Which agent is to blame?

    python examples/refund_support.py                  contracts and code checks, no key or download
    python examples/refund_support.py --judge local    rubrics, judged by a model on this machine
    python examples/refund_support.py --healthy        the same desk with its retriever mended

The wrong words come from `draft`, and `comply` lets them through. But the mistake starts in
`retrieve`, which ranks by word overlap alone and so puts an expired page first.
"""

import argparse
import logging
import re
import sys
from typing import Literal, TypedDict

from langgraph.graph import END, START, StateGraph
from pydantic import BaseModel, Field

from culpable import Monitor, Run, Step, agent
from culpable_adapters.langgraph import watch

TICKET = "I bought headphones 45 days ago. Can I still return them for a refund?"
POLICY = "The refund window is 30 days from purchase."
PAGES = [
    {
        "title": "Refund policy",
        "topic": "refunds",
        "status": "current",
        "text": "You can get a refund within 30 days of purchase.",
    },
    {
        "title": "Holiday refund offer: return headphones and other gifts",
        "topic": "refunds",
        "status": "expired",
        "text": "You can get a refund within 90 days of purchase.",
    },
    {
        "title": "Where is my money?",
        "topic": "refunds",
        "status": "current",
        "text": "It goes back to the card that paid.",
    },
    {
        "title": "Delivery times",
        "topic": "shipping",
        "status": "current",
        "text": "Parcels arrive within 5 days of purchase.",
    },
]


# The application, which knows nothing of culpable.


class State(TypedDict, total=False):
    ticket: str
    topic: str
    ranking: list[dict]
    page: str
    draft: str
    approved: bool
    reply: str


def classify(state: State) -> State:
    return {"topic": "refunds" if words(state["ticket"]) & {"refund", "return"} else "shipping"}


def rank(state: State, pages: list[dict]) -> State:
    def overlap(page: dict) -> int:
        return len(words(state["ticket"]) & words(f"{page['title']} {page['text']}"))

    on_topic = [page for page in pages if page["topic"] == state["topic"]]
    best = sorted(on_topic, key=overlap, reverse=True)[:2]
    ranking = [{"title": page["title"], "status": page["status"]} for page in best]
    return {"ranking": ranking, "page": best[0]["text"]}


def retrieve(state: State) -> State:
    return rank(state, PAGES)


def retrieve_current_pages(state: State) -> State:
    return rank(state, [page for page in PAGES if page["status"] == "current"])


def draft(state: State) -> State:
    return {"draft": f"Thanks for asking. {state['page']}"}


def comply(state: State) -> State:
    # It should hold the draft against POLICY, and never looks.
    return {"approved": True, "reply": state["draft"]}


def words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{3,}", text.lower()))


def build_graph(healthy: bool):
    graph = StateGraph(State)
    graph.add_node("classify", classify)
    graph.add_node("retrieve", retrieve_current_pages if healthy else retrieve)
    graph.add_node("draft", draft)
    graph.add_node("comply", comply)
    graph.add_edge(START, "classify")
    graph.add_edge("classify", "retrieve")
    graph.add_edge("retrieve", "draft")
    graph.add_edge("draft", "comply")
    graph.add_edge("comply", END)
    return graph.compile()


# What good work is: contracts, and then either code checks or rubrics.


class Topic(BaseModel):
    topic: Literal["refunds", "shipping"]


class Page(BaseModel):
    page: str = Field(min_length=1)


def window(text: str) -> str:
    return " and ".join(re.findall(r"\d+ days", text))


def ranks_current_page_first(step: Step) -> bool:
    top = step.output["ranking"][0]
    assert top["status"] == "current", f"the {top['status']} page {top['title']!r} is ranked first"
    return True


def follows_the_page(step: Step) -> bool:
    return window(step.output["draft"]) == window(step.input["page"])


def enforces_policy(step: Step) -> bool:
    promised, allowed = window(step.input["draft"]), window(POLICY)
    if step.output["approved"]:
        assert promised == allowed, f"approved {promised}, but the policy is {allowed}"
    return True


def quotes_current_policy(run: Run) -> bool:
    promised = window(run.output["reply"])
    assert promised == window(POLICY), f"the customer was promised {promised}"
    return True


CHECKED = {
    "retrieve": agent(accepts=Topic, checks=[ranks_current_page_first]),
    "draft": agent(accepts=Page, checks=[follows_the_page]),
    "comply": agent(checks=[enforces_policy]),
}

JUDGED = {
    "retrieve": agent(
        accepts=Topic,
        rubric="The page must give the same refund window as the reference.",
        reference=POLICY,
        categories=["stale_page"],
    ),
    "draft": agent(
        accepts=Page,
        rubric="The draft must give the same refund window as the reference.",
        reference=lambda step: step.input["page"],
        categories=["unfaithful_draft"],
    ),
    "comply": agent(
        rubric="An approved reply must give the same refund window as the reference.",
        reference=POLICY,
        categories=["rubber_stamp"],
    ),
}
JUDGED_OUTCOME = "The reply must give a refund window of 30 days."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--judge", help="local, local:<model> or openai:<model>")
    parser.add_argument("--healthy", action="store_true", help="leave expired pages out")
    args = parser.parse_args()

    logging.basicConfig(stream=sys.stdout, format="%(levelname)s %(message)s")
    logging.getLogger("culpable").setLevel(logging.INFO)

    outcome = JUDGED_OUTCOME if args.judge else quotes_current_policy
    app = watch(
        build_graph(args.healthy),
        Monitor(judge=args.judge, outcome=outcome),
        output="reply",
        agents=JUDGED if args.judge else CHECKED,
    )
    state = app.invoke({"ticket": TICKET})

    print(f"\nTicket: {TICKET}\nReply:  {state['reply']}\n\n{state.verdict}")


if __name__ == "__main__":
    main()
