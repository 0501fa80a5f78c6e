"""A Google ADK agent that hands a question about an order to another, with scripted models."""

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types


class Scripted(BaseLlm):
    model: str = "scripted"
    replies: list

    async def generate_content_async(self, llm_request, stream=False):
        yield self.replies.pop(0)


def reply(part, finish_reason="STOP"):
    content = types.Content(role="model", parts=[part])
    return LlmResponse(content=content, finish_reason=finish_reason)


def says(text, finish_reason="STOP"):
    return reply(types.Part(text=text), finish_reason)


def calls(tool, **arguments):
    return reply(types.Part.from_function_call(name=tool, args=arguments))


async def ask(fault=None):
    def look_up(order: str) -> int:
        """The cost of an order."""
        if fault == "crash":
            raise LookupError(f"no order {order}")
        if order != "A-1":
            return {"error": "Write the order as A-1."}
        return 59

    found = {
        "invented": says("Order A-1 cost 95 dollars."),
        "cut off": says("Order A-1 cost", "MAX_TOKENS"),
    }.get(fault, says("Order A-1 cost 59 dollars."))
    attempts = [calls("look_up", order="a1")] * (fault == "retried")
    replies = [*attempts, calls("look_up", order="A-1"), found]
    orders = LlmAgent(name="orders", model=Scripted(replies=replies), tools=[look_up])
    transfer = calls("transfer_to_agent", agent_name="orders")
    support = LlmAgent(name="support", model=Scripted(replies=[transfer]), sub_agents=[orders])
    return await InMemoryRunner(support).run_debug("What did order A-1 cost?", quiet=True)
