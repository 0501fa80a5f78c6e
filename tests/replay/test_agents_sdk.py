import contextlib

import pytest
from tests.adapters.openai_agents.test_runner import support
from tests.replay.refunds import gaps_of

from culpable import Monitor, Repair, agent
from culpable_adapters.openai_agents import Runner


@pytest.mark.parametrize("caught", [Exception, BaseException])
async def test_a_tool_given_new_arguments_ends_the_replay_whatever_is_caught(caught):
    paid, runner = [], Runner()
    plan = agent(name="plan")(lambda ticket: 90)

    async def pipeline(ticket):
        amount = plan(ticket)
        with contextlib.suppress(caught):
            await runner.run(support(amount, paid), ticket)
        return f"Refunded {amount}."

    monitor = Monitor(outcome=lambda run: "30" in run.output)
    run = (await monitor.arun(pipeline, "Refund A1")).run
    verdict = await monitor.adiagnose(run, replay=pipeline, repairs=[Repair.output("plan", 30)])
    assert (paid, verdict.cause) == ([90], None)
    assert "at refund, a tool, there is no recorded output" in gaps_of(verdict)
