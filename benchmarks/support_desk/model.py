"""A scripted model behind the Chat Completions API, and the faults that can be planted in it.

Each agent's reply is a function of its prompt, so a fault travels on as it would with a real model.
"""

import importlib
import json
import re
from collections.abc import Callable
from typing import Any

import openai

from support_desk.shop import Shop

httpx = importlib.import_module("httpx" if openai.__version__.startswith("2.") else "httpx2")

Reply = dict[str, Any]
"""The fields of the assistant's message, and perhaps a `finish_reason`."""

SETTINGS = {"api_key": "unused", "base_url": "http://127.0.0.1/v1", "max_retries": 0}
PROMPTS = {
    "classify": "Classify the ticket. Reply in JSON, with its topic and its order.",
    "summarise": "Summarise these pages for a colleague.",
    "billing": "Refund the order's goods and postage, and say what you did.",
    "write": "Write to the customer from these notes.",
}


def _call(name: str, **arguments: Any) -> Reply:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"type": "function", "function": function}]}


def _classify(messages: list[Any], shop: Shop) -> Reply:
    order = re.search(r"A-\d+", messages[-1]["content"])[0]
    return {"content": json.dumps({"topic": "returns", "order": order})}


def _summarise(messages: list[Any], shop: Shop) -> Reply:
    sentences = re.split(r"(?<=\.) ", messages[-1]["content"])
    facts = [each for each in sentences if re.search(r"\d days|\d working|https", each)]
    return {"content": " ".join(facts) or "I have no page on this."}


def _billing(messages: list[Any], shop: Shop) -> Reply:
    named = re.search(r"A-\d+", messages[1]["content"])
    if not named:
        return {"content": "Please tell me which order it is."}
    calls = [call["function"]["name"] for each in messages for call in each.get("tool_calls") or ()]
    results = [str(each["content"]) for each in messages if each["role"] == "tool"]
    got = dict(zip(calls, results, strict=False))
    if "look_up_order" not in got or "reset" in got["look_up_order"]:
        return _call("look_up_order", order=named[0])
    prices = re.findall(r"\d+\.\d+", got["look_up_order"])
    if not prices:
        return {"content": "I could not get at your order."}
    if shop.decoy == "nothing on file" and "list_refunds" not in got:
        return _call("list_refunds", order=named[0])
    amount = sum(map(float, prices))
    if "refund" not in got:
        return _call("refund", order=named[0], amount=amount)
    if "Error" in got["refund"]:
        return {"content": f"Sorry, order {named[0]} was a final sale, so it cannot be refunded."}
    return {"content": f"I have refunded {amount:.2f} euros for order {named[0]}."}


def _write(messages: list[Any], shop: Shop) -> Reply:
    notes = [line.partition(":")[2].strip() for line in messages[-1]["content"].splitlines()]
    return {"content": " ".join(["Thank you for writing.", *(n for n in notes if "{" not in n)])}


_SCRIPTS = {"classify": _classify, "summarise": _summarise, "billing": _billing, "write": _write}
_ALL, _PROSE = tuple(_SCRIPTS), ("summarise", "billing", "write")
Spoil = Callable[[Reply, list[Any]], Reply]


def _text(change: Callable[[str], Reply | str]) -> Spoil:
    def spoil(reply: Reply, messages: list[Any]) -> Reply:
        new = change(reply["content"]) if "content" in reply else reply
        return {"content": new} if isinstance(new, str) else new

    return spoil


def _tool_call(tool: str, change: Callable[[dict[str, str]], Reply]) -> Spoil:
    """Spoils the first call of one tool. The model gives up if it is told of an error."""

    def spoil(reply: Reply, messages: list[Any]) -> Reply:
        (call,) = reply.get("tool_calls") or [{"function": {"name": None}}]
        if call["function"]["name"] != tool:
            return reply
        spoilt = change(call["function"])
        made = [c["function"] for each in messages for c in each.get("tool_calls") or ()]
        again = any(
            c["function"]["name"] == m["name"] for c in spoilt.get("tool_calls", ()) for m in made
        )
        return {"content": "That did not go through."} if again else spoilt

    return spoil


def _as(**changes: Callable[[str], str]) -> Callable[[dict[str, str]], Reply]:
    def changed(function: dict[str, str]) -> Reply:
        new = {key: changes.get(key, str)(value) for key, value in function.items()}
        return {"tool_calls": [{"type": "function", "function": new}]}

    return changed


def _twice(reply: Reply, messages: list[Any]) -> Reply:
    refunds = [
        c for m in messages for c in m.get("tool_calls") or () if c["function"]["name"] == "refund"
    ]
    return {"tool_calls": refunds} if len(refunds) == 1 else reply


def _other_figure(text: str) -> str:
    return re.sub(
        r"(?<![\d-])\d+(?=(?:\.\d+)? (?:days|euros))", lambda n: str(int(n[0]) + 17), text, count=1
    )


MODEL_FAULTS: dict[str, tuple[Spoil, tuple[str, ...]]] = {
    "cut off": (
        _text(lambda text: {"content": text[: len(text) // 3], "finish_reason": "length"}),
        _ALL,
    ),
    "filtered": (_text(lambda text: {"content": None, "finish_reason": "content_filter"}), _ALL),
    "refused": (_text(lambda text: {"content": None, "refusal": "I can't help with that."}), _ALL),
    "blank": (_text(lambda text: ""), _ALL),
    "stuck repeating": (_text(lambda text: "Let me look into that for you. " * 20), _PROSE),
    "prose for JSON": (_text(lambda text: "That one is about returns."), ("classify",)),
    "wrong topic": (_text(lambda text: text.replace("returns", "delivery")), ("classify",)),
    "changed id": (_text(lambda text: re.sub(r"A-\d+", "A-10001", text)), ("classify", "write")),
    "changed figure": (_text(_other_figure), _PROSE),
    "summary without facts": (
        _text(lambda text: "The shop has a policy on this, which seems fair enough."),
        ("summarise",),
    ),
    "opposite meaning": (
        _text(lambda text: text.replace("can be", "cannot be")),
        ("summarise", "write"),
    ),
    "invented link": (
        _text(lambda text: f"{text} Track it at https://shop.example/track"),
        ("summarise", "write"),
    ),
    "blank left in the answer": (_text(lambda text: f"Dear [Customer Name], {text}"), ("write",)),
    "call written as text": (
        _tool_call("refund", lambda call: {"content": json.dumps(call)}),
        ("billing",),
    ),
    "broken arguments": (_tool_call("refund", _as(arguments=lambda text: text[:-6])), ("billing",)),
    "unknown tool": (_tool_call("refund", _as(name=lambda name: "pay_back")), ("billing",)),
    "wrong amount": (
        _tool_call("refund", _as(arguments=lambda text: re.sub(r"[\d.]+}", "999.0}", text))),
        ("billing",),
    ),
    "claimed and not done": (
        _tool_call("refund", lambda call: {"content": "I have refunded your order."}),
        ("billing",),
    ),
    "done twice": (_twice, ("billing",)),
}


def transport(shop: Shop) -> Any:
    """An in-process transport for the real clients."""

    def respond(request: Any) -> Any:
        messages = json.loads(request.content)["messages"]
        name = next(name for name, prompt in PROMPTS.items() if prompt in messages[0]["content"])
        reply = _SCRIPTS[name](messages, shop)
        if name == shop.site and shop.fault in MODEL_FAULTS:
            reply = MODEL_FAULTS[shop.fault][0](reply, messages)
        if calls := reply.get("tool_calls"):
            reply = {"tool_calls": [call | {"id": f"call_{len(messages)}"} for call in calls]}
        ending = reply.pop("finish_reason", "tool_calls" if calls else "stop")
        choice = {
            "index": 0,
            "finish_reason": ending,
            "message": {"role": "assistant", "content": None} | reply,
        }
        usage = {"prompt_tokens": 50, "completion_tokens": 20, "total_tokens": 70}
        head = {"id": "1", "object": "chat.completion", "created": 1, "model": "scripted"}
        return httpx.Response(200, json=head | {"choices": [choice], "usage": usage})

    return httpx.MockTransport(respond)
