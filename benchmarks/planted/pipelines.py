"""Eight ways to build the same application. Each has an analytics step that nothing reads."""

import itertools
import json
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy

from culpable import Step
from planted import jobs
from planted.jobs import POSTAGE, Facts
from planted.kit import Kit

_AT_ONCE = RetryPolicy(initial_interval=0, jitter=False, max_attempts=2, retry_on=ConnectionError)


class Quote(TypedDict, total=False):
    text: str
    item: str
    quantity: int
    country: str
    speed: str
    unit_price: int
    goods: int
    postage: int
    tax: int
    total: int
    reply: str
    approved: bool
    words: int
    drafts: int


def _graph(kit: Kit, *names: str, schema: Any = Quote) -> Any:
    graph = StateGraph(schema)
    for name in names:
        graph.add_node(name, kit.job(name), retry_policy=_AT_ONCE)
    if "analytics" in names:
        graph.add_edge(START, "analytics")
    return graph


def _in_turn(graph: Any, *names: str) -> None:
    for source, target in itertools.pairwise(names):
        graph.add_edge(source, target)


def chain(kit: Kit) -> Any:
    names = "parse", "price", "goods", "postage", "tax", "total", "write", "review"
    graph = _graph(kit, "analytics", *names)
    _in_turn(graph, START, *names)
    return graph.compile()


def router(kit: Kit) -> Any:
    def follows_the_speed(step: Step) -> bool:
        return step.input["speed"] not in POSTAGE or step.goto == (step.input["speed"],)

    graph = _graph(kit, "analytics", "parse", "price", "goods", "tax", "total", "write")
    for speed, cost in POSTAGE.items():
        carrier = kit.agent(
            speed,
            lambda _, cost=cost: {"postage": cost},
            jobs.is_plausible_postage,
            role="specialist",
        )
        graph.add_node(speed, carrier)
        graph.add_edge(speed, "price")
    choose = kit.agent(
        "choose_carrier",
        lambda facts: "express" if facts["speed"] == "express" else "standard",
        follows_the_speed,
        accepts=jobs.Parcel,
    )
    graph.add_edge(START, "parse")
    graph.add_conditional_edges("parse", choose, list(POSTAGE))
    _in_turn(graph, "price", "goods", "tax", "total", "write")
    return graph.compile()


def fan_out(kit: Kit) -> Any:
    names = "parse", "price", "goods", "postage", "tax", "total", "write", "review"
    graph = _graph(kit, "analytics", *names)
    _in_turn(graph, START, "parse", "price", "goods", "tax")
    graph.add_edge("parse", "postage")
    graph.add_edge(["tax", "postage"], "total")
    _in_turn(graph, "total", "write", "review")
    return graph.compile()


def supervisor(kit: Kit) -> Any:
    gives = {"parse": "item", "price": "unit_price", "goods": "goods", "postage": "postage"}
    gives |= {"tax": "tax", "total": "total", "write": "reply"}

    def next_worker(facts: Facts) -> str:
        return next((name for name, key in gives.items() if key not in facts), END)

    def asks_for_what_is_missing(step: Step) -> bool:
        (to,) = step.goto or (END,)
        return "reply" in step.input if to == END else gives.get(to, "text") not in step.input

    decide = kit.agent("supervisor", next_worker, asks_for_what_is_missing, role="router")
    graph = _graph(kit, "analytics", *gives)
    graph.add_node(
        "supervisor", lambda facts: Command(goto=decide(facts)), destinations=(*gives, END)
    )
    for name in (START, *gives):
        graph.add_edge(name, "supervisor")
    return graph.compile()


def revision_loop(kit: Kit) -> Any:
    def write(facts: Facts) -> Facts:
        drafts = facts.get("drafts", 0)
        reply = jobs.write(facts) if drafts else {"reply": "Thank you for 1 order."}
        return reply | {"drafts": drafts + 1}

    def critic(facts: Facts) -> Facts:
        return {"approved": "total" in (facts.get("reply") or "")}

    def wants_a_total(step: Step) -> bool:
        return bool(step.output["approved"] == ("total" in (step.input.get("reply") or "")))

    def revise(facts: Facts) -> str:
        return END if facts["approved"] or facts["drafts"] >= 3 else "write"

    names = "parse", "price", "goods", "postage", "tax", "total"
    graph = _graph(kit, "analytics", *names)
    graph.add_node("write", kit.agent("write", write, jobs.quotes_the_total, role="synthesizer"))
    graph.add_node("critic", kit.agent("critic", critic, wants_a_total))
    _in_turn(graph, START, *names, "write", "critic")
    graph.add_conditional_edges("critic", revise, ["write", END])
    return graph.compile()


class Chat(TypedDict, total=False):
    text: str
    messages: Annotated[list[Any], add_messages]
    reply: str
    words: int


_TOOLS = {
    "parse": ("text",),
    "price": ("item",),
    "goods": ("quantity", "unit_price"),
    "postage": ("speed",),
    "tax": ("goods", "country"),
    "total": ("goods", "tax", "postage"),
}


def tool_agent(kit: Kit) -> Any:
    """A script stands in for the model: it calls each tool in turn with what it has learnt."""

    def tool(name: str) -> StructuredTool:
        work = kit.job(name, role="tool", effects=False)
        schema = {"type": "object", "properties": {key: {} for key in _TOOLS[name]}}
        return StructuredTool(
            name=name, description=name, args_schema=schema, func=lambda **facts: work(facts)
        )

    def learnt(state: Facts) -> dict[str, Facts]:
        results = (each for each in state["messages"] if isinstance(each, ToolMessage))
        return {r.name or "": json.loads(r.text) for r in results if r.status == "success"}

    def assistant(state: Facts) -> Facts:
        results = learnt(state)
        facts = {"text": state["text"]} | {k: v for got in results.values() for k, v in got.items()}
        name = next((name for name in _TOOLS if name not in results), None)
        if name is None:
            reply = jobs.write(facts)["reply"]
            return {"messages": [AIMessage(reply)], "reply": reply}
        args = {key: facts[key] for key in _TOOLS[name] if key in facts}
        call = {"name": name, "args": args, "id": f"call_{len(state['messages'])}"}
        return {"messages": [AIMessage("", tool_calls=[call])]}

    def acts_or_answers(step: Step) -> bool:
        return bool(step.output["messages"][-1]["tool_calls"] or step.output.get("reply"))

    def has_calls(state: Facts) -> str:
        return "tools" if state["messages"][-1].tool_calls else END

    graph = _graph(kit, "analytics", schema=Chat)
    graph.add_node("assistant", kit.agent("assistant", assistant, acts_or_answers))
    graph.add_node(
        "tools", ToolNode(list(map(tool, _TOOLS)), handle_tool_errors=(ConnectionError,))
    )
    _in_turn(graph, START, "assistant")
    graph.add_conditional_edges("assistant", has_calls, ["tools", END])
    graph.add_edge("tools", "assistant")
    return graph.compile()


def subgraph(kit: Kit) -> Any:
    pricing = _graph(kit, "price", "goods", "tax")
    _in_turn(pricing, START, "price", "goods", "tax")
    graph = _graph(kit, "analytics", "parse", "postage", "total", "write", "review")
    graph.add_node("pricing", pricing.compile())
    _in_turn(graph, START, "parse", "pricing", "postage", "total", "write", "review")
    return graph.compile()


def plain_functions(kit: Kit) -> Callable[[Facts], Any]:
    workers = {name: kit.job(name) for name in jobs.JOBS}
    do = {name: kit.specs[name](work) for name, work in workers.items()}

    def quote(request: Facts) -> Any:
        do["analytics"](request)
        order = do["parse"](request)
        try:
            price = do["price"](order)
        except ConnectionError:
            price = do["price"](order)
        goods = do["goods"](order | price)
        postage = do["postage"](order)
        tax = do["tax"](order | goods)
        reply = do["write"](do["total"](goods | tax | postage))
        do["review"](order | price | tax | postage | reply)
        return reply.get("reply")

    return quote


PIPELINES = {
    each.__name__.replace("_", " "): each
    for each in (
        chain,
        router,
        fan_out,
        supervisor,
        revision_loop,
        tool_agent,
        subgraph,
        plain_functions,
    )
}
