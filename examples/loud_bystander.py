"""The first check to fail is not the cause.

    python examples/loud_bystander.py             two agents make a mistake; one of them matters
    python examples/loud_bystander.py --healthy   the same graph with both mended

`analytics` runs beside the main path and fails its check at once, but nothing reads what it
wrote. The customer is overcharged because of `price`, two steps later.
"""

import argparse
import logging
import sys
from typing import TypedDict

from langgraph.graph import END, START, StateGraph

from culpable import Monitor, Run, Step, agent
from culpable_adapters.langgraph import watch

ORDER = "3 lamps, with the code TENOFF"
PRICES = {"lamps": 40, "chairs": 85}


class Quote(TypedDict, total=False):
    order: str
    sentiment: float
    item: str
    quantity: int
    discount: float
    unit_price: int
    total: float
    reply: str


def build_graph(healthy: bool):
    def analytics(state: Quote):
        return {"sentiment": 0.7 if healthy else 70.0}

    def parse(state: Quote):
        quantity, item, *rest = state["order"].replace(",", "").split()
        return {"item": item, "quantity": int(quantity), "discount": 0.1 * ("TENOFF" in rest)}

    def look_up(state: Quote):
        return {"unit_price": PRICES[state["item"]]}

    def price(state: Quote):
        discount = state["discount"] if healthy else 0
        return {"total": state["quantity"] * state["unit_price"] * (1 - discount)}

    def answer(state: Quote):
        return {"reply": f"That comes to ${state['total']:.2f}."}

    graph = StateGraph(Quote).add_node(analytics).add_sequence([parse, look_up, price, answer])
    graph.add_edge(START, "analytics").add_edge(START, "parse").add_edge("answer", END)
    return graph.compile(name="quote")


def scores_from_0_to_1(step: Step) -> bool:
    assert 0 <= step.output["sentiment"] <= 1, f"sentiment is {step.output['sentiment']}"
    return True


def applies_the_discount(step: Step) -> bool:
    given, total = step.input, step.output["total"]
    due = given["quantity"] * given["unit_price"] * (1 - given["discount"])
    assert abs(total - due) < 0.01, f"the total is {total:.2f}, but {due:.2f} is due"
    return True


def quotes_what_is_due(run: Run) -> bool:
    assert "$108.00" in run.output["reply"], "the reply does not quote $108.00"
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--healthy", action="store_true", help="mend both agents")
    args = parser.parse_args()

    logging.basicConfig(stream=sys.stdout, format="%(levelname)s %(message)s")
    logging.getLogger("culpable").setLevel(logging.INFO)

    app = watch(
        build_graph(args.healthy),
        Monitor(outcome=quotes_what_is_due),
        output="reply",
        agents={
            "analytics": agent(checks=[scores_from_0_to_1]),
            "price": agent(checks=[applies_the_discount]),
        },
    )
    state = app.invoke({"order": ORDER})
    print(f"\nOrder: {ORDER}\nReply: {state['reply']}\n\n{state.verdict}")


if __name__ == "__main__":
    main()
