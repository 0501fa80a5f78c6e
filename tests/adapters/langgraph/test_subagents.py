"""A named agent that a tool runs."""

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from tests.adapters.langchain.scripted import says

from culpable import HandoffViolation, Monitor, Repair, agent, grounded
from culpable_adapters.langgraph import watch

ASK = {"messages": [{"role": "user", "content": "How large is the wind farm?"}]}
CHECKED = {"researcher": agent(checks=[grounded])}


def team(*replies, tools=(), **options):
    helpers = {"researcher": create_agent(says(*replies), list(tools), name="researcher")}

    @tool
    def task(who: str) -> str:
        """Delegate."""
        return helpers[who].invoke(ASK)["messages"][-1].content

    return create_agent(says([("task", {"who": "researcher"})], "Done."), [task], **options)


@pytest.mark.parametrize("given_to", ["watch", "monitor"])
@pytest.mark.parametrize(("reply", "cause"), [("It has 900 MW.", "researcher"), ("Large.", None)])
def test_a_subagent_is_a_step_that_specs_can_name(reply, cause, given_to):
    options = {"agents": CHECKED} if given_to == "watch" else {"monitor": Monitor(agents=CHECKED)}
    verdict = watch(team(reply), **options).invoke(ASK).verdict
    assert verdict.status == ("attributed" if cause else "unchecked")
    assert (verdict.cause and verdict.cause.agent) == cause
    (step,) = (each for each in verdict.run.steps if each.agent == "researcher")
    assert verdict.run.steps[step.parent].agent == "task"
    assert (step.input, step.output["messages"][-1]["content"]) == (ASK, reply)


def test_a_subagent_only_passes_on_the_error_of_its_model():
    with pytest.raises(TimeoutError) as raised:
        watch(team(TimeoutError("no answer"))).invoke(ASK)
    assert "researcher (step 7, in task)" in raised.value.__notes__[-1]


@pytest.mark.parametrize("side", ["accepts", "returns"])
def test_strict_mode_stops_a_subagent(side):
    agents = {"researcher": agent(**{side: {"required": ["sources"]}})}
    with pytest.raises(HandoffViolation, match="sources"):
        watch(team("Large."), Monitor(strict=True), agents=agents).invoke(ASK)


def test_a_subagent_pauses_and_goes_on():
    @tool
    def confirm() -> str:
        """Ask a person."""
        return interrupt("How large?")

    lead = team([("confirm", {})], "It has 400 MW.", tools=[confirm], checkpointer=InMemorySaver())
    app, thread = watch(lead, agents=CHECKED), {"configurable": {"thread_id": "t"}}
    assert app.invoke(ASK, thread).verdict.status == "paused"
    verdict = app.invoke(Command(resume="400 MW"), thread).verdict
    endings = [step.ending for step in verdict.run.steps if step.agent == "researcher"]
    assert (verdict.cause, endings) == (None, ["paused", "returned"])


def test_a_replay_says_that_it_cannot_repair_a_subagent():
    researcher = create_agent(says("It has 900 MW."), [], name="researcher")

    @tool
    def task() -> str:
        """Delegate."""
        return researcher.invoke(ASK)["messages"][-1].content

    builder = StateGraph(dict).add_node("lead", lambda state: {"answer": task.invoke({})})
    app = watch(
        builder.add_edge(START, "lead").compile(), agents=CHECKED | {"task": agent(effects=False)}
    )
    monitor = Monitor(replayable=True, outcome=lambda run: "900" not in str(run.output))
    repair = Repair.output("researcher", {"messages": []})
    verdict = monitor.diagnose(app.invoke({}).run, replay=app, repairs=[repair])
    assert verdict.cause.agent == "researcher"
    assert any("only for its tool" in gap.reason for gap in verdict.gaps), verdict
