import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from tests.adapters.langchain.scripted import says

from culpable import Monitor, agent, grounded
from culpable_adapters.langgraph import watch

deepagents = pytest.importorskip("deepagents", reason="it needs the packages of .ci/ecosystem")


@pytest.mark.parametrize("form", ["declared", "compiled"])
@pytest.mark.parametrize(("reply", "cause"), [("It has 900 MW.", "researcher"), ("Large.", None)])
async def test_a_subagent_goes_by_its_own_name(form, reply, cause):
    researcher = {"name": "researcher", "description": "Finds facts."}
    if form == "declared":
        researcher |= {"system_prompt": "Find facts.", "model": says(reply), "tools": []}
    else:
        researcher |= {"runnable": create_agent(says(reply), [])}
    lead = says([("task", {"subagent_type": "researcher", "description": "Size?"})], "Done.")
    graph = deepagents.create_deep_agent(lead, subagents=[researcher])
    app = watch(graph, agents={"researcher": agent(checks=[grounded])})
    verdict = (await app.ainvoke({"messages": "How large is the wind farm?"})).verdict
    assert verdict.status == ("attributed" if cause else "unchecked")  # Nothing checks the lead.
    assert [check.status for check in verdict.checks] == ["fail" if cause else "pass"]
    assert (verdict.cause and verdict.cause.agent) == cause


def test_a_rerun_enters_a_subagent_and_holds_back_its_tools():
    paid = []

    @tool
    def refund(amount: int) -> str:
        """Pays money back."""
        paid.append(amount)
        return "paid"

    def build(amount, task):
        model = says([("refund", {"amount": amount})], "Refunded.")
        refunds = {"name": "refunds", "description": "Refunds.", "system_prompt": "Refund."}
        lead = says([("task", {"subagent_type": "refunds", "description": task})], "Done.")
        subagents = [refunds | {"model": model, "tools": [refund]}]
        return watch(deepagents.create_deep_agent(lead, subagents=subagents))

    def pays_40(run):
        return [step.input for step in run.steps if step.agent == "refund"] == [{"amount": 40}]

    monitor = Monitor(outcome=pays_40, replayable=True)
    good, bad = (build(n, "Refund A1.").invoke({"messages": "Refund A1."}).run for n in (40, 90))
    assert monitor.verify(good, build(40, "Please refund A1.")).still_good == 1
    assert monitor.verify(bad, build(40, "Refund A1.")).fixed == 1
    assert paid == [40, 90]
    (refusal,) = Monitor(replayable=False).verify(good, build(40, "Refund A1.")).notes
    assert "refunds" in refusal.partition("These would run again")[2]


def test_a_file_that_a_held_back_tool_wrote_is_missing_and_breaks_nothing():
    def build(**agents):
        lead = says([("write_file", {"file_path": "/notes", "content": "A1"})], "Done.")
        return watch(deepagents.create_deep_agent(lead), agents=agents)

    monitor = Monitor(outcome=lambda run: "/notes" in run.output["files"], replayable=True)
    run = build().invoke({"messages": "Take a note."}).run
    found = monitor.verify(run, build())
    assert found.unchecked == 1 and "what it wrote to 'files' is not on record" in str(found)
    assert monitor.verify(run, build(write_file=agent(effects=False))).still_good == 1
