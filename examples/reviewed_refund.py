"""A judge alone finds a well-formed mistake: the desk refunds the lamp, and not the rug.

    python examples/reviewed_refund.py
    python examples/reviewed_refund.py --judge openai:gpt-4.1

No contract, check or rubric is written, and code sees nothing wrong with this run. The desk's model
is scripted, so that it makes its mistake every time. Without --judge, so is the judge's: an
in-process transport answers the real OpenAI client, and no key is needed.
"""

import argparse
import importlib
import json

import openai
from openai import OpenAI

from culpable import Monitor, agent
from culpable_adapters.openai import OpenAIJudge, wrap

# The HTTP library beneath the client, which the scripted servers plug into.
httpx = importlib.import_module("httpx" if openai.__version__.startswith("2.") else "httpx2")

PROMPT = "You handle refunds. Refund only the item that the customer names."


def scripted_client(reply_to) -> OpenAI:
    def respond(request):
        message = reply_to(json.loads(request.content)["messages"])
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}
        return httpx.Response(200, json={"choices": [choice]})

    transport = httpx.MockTransport(respond)
    return OpenAI(api_key="unused", http_client=httpx.Client(transport=transport))


def careless_model(messages):
    calls = [("get_order", {"order": "O-17"}), ("refund", {"item": "I-1"})]
    done = sum(message["role"] == "tool" for message in messages)
    if done == len(calls):
        return {"content": "Your refund is on its way."}
    function = {"name": calls[done][0], "arguments": json.dumps(calls[done][1])}
    return {"tool_calls": [{"id": f"call_{done}", "type": "function", "function": function}]}


def scripted_judge(messages):
    (line,) = [line for line in messages[0]["content"].splitlines() if " calls refund: " in line]
    mistake = {
        "entry": int(line.split()[0]),
        "what": "It refunded the lamp, though the customer asked about the rug.",
        "did": 'refund: {"item": "I-1"}',
        "against": '{"id": "I-2", "name": "rug"',
        "rule": "only the item that the customer names",
        "category": "wrong_action",
        "harm": True,
        "inherited_from": None,
        "repeats": [],
        "advice": "Have refund take the item's name too, and refuse one that is not the id's.",
    }
    return {"content": json.dumps({"checks": "I-1 is the lamp.", "mistakes": [mistake]})}


client = wrap(scripted_client(careless_model))


@agent(role="tool")
def get_order(order: str) -> list[dict]:
    return [{"id": "I-1", "name": "lamp", "price": 119}, {"id": "I-2", "name": "rug", "price": 164}]


@agent(role="tool", effects=True)
def refund(item: str) -> dict:
    return {"status": "paid"}


@agent
def desk(request: str) -> str:
    tools = {"get_order": get_order, "refund": refund}
    offered = [{"type": "function", "function": {"name": name}} for name in tools]
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": request}]
    while True:
        completion = client.chat.completions.create(model="any", messages=messages, tools=offered)
        reply = completion.choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            result = tools[call.function.name](**json.loads(call.function.arguments))
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--judge", metavar="SPEC", help="such as openai:gpt-4.1")
    judge = parser.parse_args().judge or OpenAIJudge("any", scripted_client(scripted_judge))

    monitor = Monitor(judge=judge, deadline=600)  # A small model on a CPU may take minutes.
    result = monitor.run(desk, "Please refund the rug from order O-17.")
    print(result.output)
    print(result.verdict)


if __name__ == "__main__":
    main()
