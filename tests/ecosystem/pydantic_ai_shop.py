"""A Pydantic AI agent that asks another about an order, each with a scripted model."""

from pydantic_ai import Agent, ModelRetry
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel


def scripted(*replies):
    def reply(messages, _info):
        return replies[sum(isinstance(each, ModelResponse) for each in messages)]

    return FunctionModel(reply, model_name="scripted")


def says(text, finish_reason="stop"):
    return ModelResponse([TextPart(text)], finish_reason=finish_reason)


def calls(tool, **arguments):
    return ModelResponse([ToolCallPart(tool, arguments)], finish_reason="tool_call")


def ask(fault=None):
    found = {
        "invented": says("Order A-1 cost 95 dollars."),
        "cut off": says("Order A-1 cost", "length"),
    }.get(fault, says("Order A-1 cost 59 dollars."))
    attempts = [calls("look_up", order="a1")] * (fault == "retried")
    orders = Agent(scripted(*attempts, calls("look_up", order="A-1"), found), name="orders")
    answer = says(f"Thank you for asking. {found.parts[0].content}")
    support = Agent(scripted(calls("ask_orders", question="Cost of A-1?"), answer), name="support")

    @orders.tool_plain
    def look_up(order: str) -> int:
        if fault == "crash":
            raise LookupError(f"no order {order}")
        if order != "A-1":
            raise ModelRetry("Write the order as A-1.")
        return 59

    @support.tool_plain
    async def ask_orders(question: str) -> str:
        return (await orders.run(question)).output

    return support.run("What did order A-1 cost?")
