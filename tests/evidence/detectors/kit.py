"""Real clients on a scripted server, and `finding`, which reports a fault or a sign."""

import json
import uuid
from dataclasses import replace

import openai
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from tests.adapters.openai.wire import SETTINGS, httpx

from culpable import Monitor, Signal
from culpable_adapters.openai import wrap


def calls(name, arguments=None, **given):
    text = json.dumps(given) if arguments is None else arguments
    call = {
        "id": uuid.uuid4().hex,
        "type": "function",
        "function": {"name": name, "arguments": text},
    }
    return {"tool_calls": [call]}


def transport(*replies):
    """A reply is text, or a message's fields with perhaps a `finish_reason`. The last repeats."""
    left = list(replies)

    def respond(request):
        reply = left.pop(0) if len(left) > 1 else left[0]
        message = {"content": reply} if isinstance(reply, str) else dict(reply)
        choice = {"index": 0, "finish_reason": message.pop("finish_reason", "stop")}
        head = {"id": "1", "created": 1, "model": "small"}
        message = {"role": "assistant", "content": None} | message
        if not json.loads(request.content).get("stream"):
            return httpx.Response(200, json=head | {"choices": [choice | {"message": message}]})
        chunk = json.dumps(head | {"choices": [choice | {"delta": message}]})
        headers = {"content-type": "text/event-stream"}
        return httpx.Response(200, headers=headers, text=f"data: {chunk}\n\ndata: [DONE]\n\n")

    return httpx.MockTransport(respond)


def client(*replies):
    return wrap(openai.OpenAI(http_client=httpx.Client(transport=transport(*replies)), **SETTINGS))


def asker(*replies):
    """A function from a prompt to a reply's text, through the OpenAI client."""
    create = client(*replies).chat.completions.create

    def ask(text, system="Help.", **options):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
        return create(model="small", messages=messages, **options).choices[0].message.content

    return ask


def chat_model(*replies):
    http = httpx.Client(transport=transport(*replies))
    return ChatOpenAI(model="small", http_client=http, **SETTINGS)


def line(schema, checkpointer=None, **nodes):
    graph = StateGraph(schema).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))
    return graph.compile(checkpointer=checkpointer)


def disliked(verdict):
    """The verdict after a thumbs-down, on the run as the store would give it back."""
    run = type(verdict.run).from_dict(verdict.run.to_dict())
    return Monitor().diagnose(run, signals=[Signal(kind="rating", value=0)])


def finding(verdict):
    """`(grade, agent, category)`, or `None` if the run is quiet even after a thumbs-down."""
    if verdict.cause:
        return "fault", verdict.cause.agent, verdict.cause.category
    cause = disliked(verdict).cause
    suspected = [replace(each, basis="suspected") for each in verdict.warnings[:1]]
    assert suspected == ([cause] if cause else [])
    return cause and ("sign", cause.agent, cause.category)
