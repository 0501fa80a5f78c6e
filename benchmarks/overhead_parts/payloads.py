"""What the steps of one run receive. Each function gives one value for each step."""

import random

from langchain_core.messages import AIMessage, HumanMessage

_dice = random.Random(0)
_WORDS = ["refund", "order", "policy", "days", "customer", "the", "within", "shipping", "of", "a"]


def text(size):
    return " ".join(_dice.choices(_WORDS, k=size))[:size]


def small(steps):
    """A new ticket of 1 KB for every step."""
    return [
        {
            "id": number,
            "subject": text(60),
            "body": text(760),
            "customer": {"name": text(20), "tier": "gold", "orders": 12},
            "labels": ["billing", "refund"],
            "score": 0.5,
        }
        for number in range(steps)
    ]


def documents(steps):
    """100 KB of retrieved pages, passed from step to step."""
    pages = [
        {"id": f"page-{number}", "title": text(40), "text": text(1900), "score": _dice.random()}
        for number in range(50)
    ]
    return [{"query": text(40), "documents": pages} for _ in range(steps)]


def records(steps):
    """93 KB of rows, all new at every step."""
    return [
        [
            {"id": row, "sku": f"S-{row}", "name": text(24), "price": row * 0.5, "ok": True, "n": 3}
            for row in range(960)
        ]
        for _ in range(steps)
    ]


def messages(count):
    return [(AIMessage if n % 2 else HumanMessage)(text(200), id=f"m{n}") for n in range(count)]


def history(steps, length=200):
    """LangChain messages, one more at every step."""
    everything = messages(length + steps)
    return [{"messages": everything[: length + step]} for step in range(steps)]


PAYLOADS = {
    "1 KB": small,
    "100 KB of documents": documents,
    "93 KB of fresh records": records,
    "200 messages": history,
}
