"""Two agents of the OpenAI Agents SDK, and a tool error that the second one talks over.

    python examples/openai_agents_handoff.py

The models are scripted, so this needs no key. Leave out `model=` to use real ones.
"""

import asyncio

from agents import Agent, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

from culpable_adapters.openai_agents import Runner

set_tracing_disabled(True)  # The SDK uploads its traces by default.


@function_tool
def refund(order: str) -> str:
    """Pay an order back."""
    raise ConnectionError("the payment service is down")


billing = Agent(
    name="billing",
    tools=[refund],
    model=ScriptedModel(
        [
            [function_call("refund", {"order": "A-17"}, call_id="call_2")],
            [assistant_message("Your refund is on its way.")],
        ]
    ),
)
triage = Agent(
    name="triage",
    handoffs=[billing],
    model=ScriptedModel([[function_call("transfer_to_billing", {}, call_id="call_1")]]),
)


async def main() -> None:
    result = await Runner().run(triage, "Order A-17 never came.")
    print(result.final_output)
    print(result.verdict)


if __name__ == "__main__":
    asyncio.run(main())
