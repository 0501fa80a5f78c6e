"""What the review is shown of prebuilt agents, and where its causes point."""

from typing import Annotated

import pytest
from langchain.agents import AgentState, create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.types import Command
from tests.adapters.langgraph.test_guarded_graphs import REQUEST, Scripted, as_node

from culpable import Monitor
from culpable.testing import ScriptedJudge
from culpable_adapters.langgraph import watch


@tool
def look_up(order: str) -> str:
    """Finds an order."""
    return "a rug"


@tool
def refund(item: str) -> str:
    """Pays a refund."""
    return "Paid."


def calling(text="", **calls):
    made = [{"name": name, "args": args, "id": name} for name, args in calls.items()]
    return AIMessage(text, tool_calls=made)


def model(*replies):
    return Scripted(next_reply=iter([*replies, AIMessage("All is done.")]).__next__, prompts=[])


def shown_of(graph, request=REQUEST):
    prompts = []

    def generate(prompt, schema):
        prompts.append(prompt)
        return {"checks": "", "mistakes": []}

    watch(graph, Monitor(judge=ScriptedJudge(generate=generate))).invoke(request)
    return prompts[0]


BOTH = {"look_up": {"order": "A-1047"}, "refund": {"item": "the lamp"}}


@pytest.mark.parametrize("nest", [as_node, lambda worker: worker], ids=["node", "alone"])
@pytest.mark.parametrize(
    ("reply", "did", "tool_at_fault"),
    [
        (calling(refund={"item": "the lamp"}), "the lamp", "refund"),
        (calling("One moment.", **BOTH), "the lamp", "refund"),
        (calling("One moment.", **BOTH), "A-1047", "look_up"),
        (calling("One moment.", **BOTH), "One moment", None),
        (calling(**BOTH), "All is done", None),
    ],
)
def test_a_judged_cause_points_at_a_tool_only_if_it_lies_in_that_call(
    nest, reply, did, tool_at_fault
):
    worker = create_agent(model(reply.model_copy()), [look_up, refund], name="desk")
    judge = ScriptedJudge(review={"desk": {"reason": "It is wrong.", "did": did}})
    verdict = watch(nest(worker), Monitor(judge=judge)).invoke(REQUEST).verdict
    places = {step.agent: step.source for step in verdict.run.steps if step.source}
    assert places.keys() == {call["name"] for call in reply.tool_calls}
    assert verdict.cause.source == places.get(tool_at_fault)


@pytest.mark.filterwarnings("ignore:create_react_agent has been moved")
def test_a_supervisors_transfer_returns_once():
    create_supervisor = pytest.importorskip("langgraph_supervisor").create_supervisor
    billing = create_agent(model(), [refund], name="billing")
    graph = create_supervisor([billing], model=model(calling(transfer_to_billing={}))).compile()
    shown = shown_of(graph)
    assert shown.count("transfer_to_billing returns") == 1
    assert shown.count("Successfully transferred to billing") == 1
    assert "remaining_steps" not in shown


def test_a_tool_that_updates_the_state_shows_its_result_and_what_it_changed():
    class State(AgentState):
        tier: str

    @tool
    def promote(call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Gives the customer a better tier."""
        reply = ToolMessage("Promoted.", tool_call_id=call_id)
        return Command(update={"messages": [reply], "tier": "gold"})

    worker = create_agent(model(calling(promote={})), [promote], state_schema=State)
    shown = shown_of(as_node(worker), REQUEST)
    assert shown.count("promote returns") == shown.count("Promoted.") == 1
    (change,) = [line for line in shown.splitlines() if "promote changes" in line]
    assert "gold" in change
