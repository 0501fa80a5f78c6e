"""Four ways to build the support desk. Each falls back on a default, as applications do."""

import asyncio
import json
from collections.abc import Callable
from typing import Any, TypedDict

import agents as sdk
import openai
from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from pydantic import BaseModel

from culpable import Monitor, Verdict, agent
from culpable_adapters.langchain import CallbackHandler
from culpable_adapters.langgraph import watch
from culpable_adapters.openai import wrap
from culpable_adapters.openai_agents import Runner
from support_desk.model import PROMPTS, SETTINGS, httpx, transport
from support_desk.shop import Shop

sdk.set_tracing_disabled(True)  # Its default processor uploads.

CODE_FAULTS = {"prompt left unfilled": "write"}
_UNCLASSIFIED = {"topic": "other", "order": ""}
_LETTER = "Billing: {billing}\nPolicy: {notes}\nOffers: {offers}"


class Ticket(BaseModel):
    topic: str
    order: str


class Case(TypedDict, total=False):
    ticket: str
    topic: str
    order: str
    pages: list[str]
    offers: list[str]
    notes: str
    billing: str
    reply: str


def _letter(shop: Shop, billing: str, notes: str, offers: list[str]) -> str:
    notes = "{notes}" if shop.fault == "prompt left unfilled" else notes
    return _LETTER.format(billing=billing, notes=notes, offers=", ".join(offers) or "No offers.")


def _messages(name: str, text: str) -> list[Any]:
    return [{"role": "system", "content": PROMPTS[name]}, {"role": "user", "content": text}]


def _searched(search: Callable[[str], list[str]], topic: str) -> list[str]:
    try:
        return search(topic)
    except TimeoutError:
        return []


def _nodes(shop: Shop) -> list[Callable[[Case], Case]]:
    model = ChatOpenAI(
        model="scripted", http_client=httpx.Client(transport=transport(shop)), **SETTINGS
    )
    search, find_offers = tool(shop.search), tool(shop.find_offers)
    clerk = create_agent(model, [shop.look_up_order, shop.list_refunds, shop.refund])

    def classify(state: Case) -> Case:
        structured = model.with_structured_output(Ticket, method="json_mode")
        try:
            return structured.invoke(_messages("classify", state["ticket"])).model_dump()
        except Exception:
            return dict(_UNCLASSIFIED)

    def retrieve(state: Case) -> Case:
        pages = _searched(search.invoke, state["topic"])
        return {"pages": pages, "offers": find_offers.invoke(state["order"])}

    def summarise(state: Case) -> Case:
        return {"notes": model.invoke(_messages("summarise", " ".join(state["pages"]))).text}

    def billing(state: Case) -> Case:
        done = clerk.invoke({"messages": _messages("billing", f"Order {state['order']}")})
        return {"billing": str(done["messages"][-1].text)}

    def write(state: Case) -> Case:
        letter = _letter(shop, state["billing"], state["notes"], state["offers"])
        return {"reply": model.invoke(_messages("write", letter)).text}

    return [classify, retrieve, summarise, billing, write]


def graph(shop: Shop, monitor: Monitor) -> tuple[str, Verdict]:
    built = StateGraph(Case).add_sequence(_nodes(shop)).add_edge(START, "classify").compile()
    state = watch(built, monitor, output="reply").invoke({"ticket": shop.ticket})
    return state["reply"], state.verdict


def chain(shop: Shop, monitor: Monitor) -> tuple[str, Verdict]:
    first, *rest = (
        RunnableLambda(lambda state, node=node: state | node(state), name=node.__name__)
        for node in _nodes(shop)
    )
    handler = CallbackHandler(monitor)
    state = first.pipe(*rest).invoke({"ticket": shop.ticket}, {"callbacks": [handler]})
    return state["reply"], handler.verdict


def functions(shop: Shop, monitor: Monitor) -> tuple[str, Verdict]:
    client = wrap(openai.OpenAI(http_client=httpx.Client(transport=transport(shop)), **SETTINGS))
    search, find_offers = (agent(role="tool")(each) for each in (shop.search, shop.find_offers))
    tools = {
        f.__name__: agent(role="tool")(f)
        for f in (shop.look_up_order, shop.list_refunds, shop.refund)
    }
    offered = [{"type": "function", "function": {"name": name}} for name in tools]

    def ask(messages: list[Any], **options: Any) -> Any:
        return (
            client.chat.completions.create(model="scripted", messages=messages, **options)
            .choices[0]
            .message
        )

    @agent
    def classify(ticket: str) -> dict[str, str]:
        reply = ask(_messages("classify", ticket), response_format={"type": "json_object"})
        try:
            return json.loads(reply.content or "")
        except ValueError:
            return dict(_UNCLASSIFIED)

    @agent
    def summarise(pages: list[str]) -> str:
        return ask(_messages("summarise", " ".join(pages))).content or ""

    @agent
    def billing(order: str) -> str:
        messages = _messages("billing", f"Order {order}")
        while (reply := ask(messages, tools=offered)).tool_calls:
            messages.append(reply.model_dump(exclude_none=True))
            for call in reply.tool_calls:
                try:
                    result = tools[call.function.name](**json.loads(call.function.arguments))
                except (KeyError, ValueError) as error:
                    result = f"Error: {error!r}"
                messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})
        return reply.content or ""

    @agent
    def write(billing: str, notes: str, offers: list[str]) -> str:
        return ask(_messages("write", _letter(shop, billing, notes, offers))).content or ""

    def desk(ticket: str) -> str:
        case = classify(ticket)
        pages, offers = _searched(search, case["topic"]), find_offers(case["order"])
        notes = summarise(pages)
        return write(billing(case["order"]), notes, offers)

    result = monitor.run(desk, shop.ticket)
    return result.output, result.verdict


def agents_sdk(shop: Shop, monitor: Monitor) -> tuple[str, Verdict]:
    http = httpx.AsyncClient(transport=transport(shop))
    model = sdk.OpenAIChatCompletionsModel(
        "scripted", wrap(openai.AsyncOpenAI(http_client=http, **SETTINGS))
    )
    search, find_offers = (agent(role="tool")(each) for each in (shop.search, shop.find_offers))
    tools = [sdk.function_tool(f) for f in (shop.look_up_order, shop.list_refunds, shop.refund)]

    async def ask(name: str, text: str, **options: Any) -> Any:
        asked = sdk.Agent(name, instructions=PROMPTS[name], model=model, **options)
        try:
            return (await Runner(monitor).run(asked, text)).final_output
        except sdk.AgentsException:
            return ""

    async def desk(ticket: str) -> str:
        case = await ask("classify", ticket, output_type=Ticket) or Ticket(**_UNCLASSIFIED)
        pages, offers = _searched(search, case.topic), find_offers(case.order)
        notes = await ask("summarise", " ".join(pages))
        billing = await ask("billing", f"Order {case.order}", tools=tools)
        return await ask("write", _letter(shop, billing, notes, offers))

    result = asyncio.run(monitor.arun(desk, shop.ticket))
    return result.output, result.verdict


BUILDS = {
    "LangGraph": graph,
    "LangChain": chain,
    "OpenAI client": functions,
    "Agents SDK": agents_sdk,
}
