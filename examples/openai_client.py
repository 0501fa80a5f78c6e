"""Plain functions over the OpenAI client, where the model asks for too large a refund.

    python examples/openai_client.py

An in-process transport stands in for the server, so this needs no key. Use `wrap(OpenAI())`.
"""

import importlib
import json

import openai
from openai import OpenAI
from pydantic import BaseModel, Field

from culpable import Monitor, agent
from culpable_adapters.openai import wrap

# The HTTP library beneath the client, which the scripted server plugs into.
httpx = importlib.import_module("httpx" if openai.__version__.startswith("2.") else "httpx2")


def scripted_server(request: httpx.Request) -> httpx.Response:
    function = {"name": "refund", "arguments": '{"order": "A-17", "amount": 900}'}
    calls = [{"id": "call_1", "type": "function", "function": function}]
    choice = {"index": 0, "message": {"role": "assistant", "tool_calls": calls}}
    usage = {"prompt_tokens": 21, "completion_tokens": 14}
    return httpx.Response(200, json={"choices": [choice], "usage": usage})


http_client = httpx.Client(transport=httpx.MockTransport(scripted_server))
client = wrap(OpenAI(api_key="unused", http_client=http_client))


class Refund(BaseModel):
    order: str
    amount: int = Field(le=100)


@agent(role="tool", accepts=Refund, effects=True)
def refund(order: str, amount: int) -> str:
    return f"Refunded {amount} on {order}."


@agent
def billing(ticket: str) -> str:
    reply = client.chat.completions.create(
        model="gpt-4.1-mini",
        messages=[{"role": "user", "content": ticket}],
        tools=[
            {
                "type": "function",
                "function": {"name": "refund", "parameters": Refund.model_json_schema()},
            }
        ],
    )
    (call,) = reply.choices[0].message.tool_calls
    return refund(**json.loads(call.function.arguments))


def main() -> None:
    result = Monitor().run(billing, "Order A-17 cost 9.00 and never came.")
    print(result.output)
    print(result.verdict)
    for step in result.run.steps:
        tokens = f" ({step.tokens_in} tokens in, {step.tokens_out} out)" if step.tokens_in else ""
        print(f"{step.index} {step.kind:<6}{step.agent}{tokens}")


if __name__ == "__main__":
    main()
