import pytest
from langchain.agents import create_agent
from tests.adapters.langchain.scripted import says

from culpable import agent, grounded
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
