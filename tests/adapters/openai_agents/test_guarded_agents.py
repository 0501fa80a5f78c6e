import asyncio

import agents as sdk
import pytest
from tests.adapters.openai_agents.test_runner import model, run_sync, streamed

from culpable import HandoffViolation, Monitor, agent, verdict_of
from culpable_adapters.openai_agents import Runner


def under_the_cap(step, run):
    assert run.messages[0] == {"role": "user", "content": "Refund the rug."}
    assert step.input["amount"] <= 500, "over the cap"
    return True


def promises_no_date(step):
    assert "Tuesday" not in step.output, "it promises a date"
    return True


CAPPED = {"refund": agent(requires=[under_the_cap])}
RETRIED = {"billing": agent(checks=[promises_no_date], retries=1)}


def billing(*turns, decorate=lambda function: function):
    """A turn is a text, or the amount of a refund."""
    paid = []

    @sdk.function_tool
    @decorate
    def refund(order: str, amount: int) -> str:
        paid.append(amount)
        return "Paid."

    script = [
        turn if isinstance(turn, str) else [("refund", {"order": "A1", "amount": turn})]
        for turn in turns
    ]
    return sdk.Agent("billing", model=model(*script), tools=[refund]), paid


@pytest.mark.parametrize("how", ["run", "streamed", "decorated", "off"])
async def test_the_model_is_told_why_a_call_was_blocked(how):
    options = {"decorate": CAPPED["refund"]} if how == "decorated" else {}
    worker, paid = billing(640, 164, "Done.", **options)
    runner = Runner(Monitor(enabled=how != "off"), agents=None if options else CAPPED)
    if how == "streamed":
        result = await streamed(runner, worker, "Refund the rug.")
    else:
        result = await runner.run(worker, "Refund the rug.")
    assert paid == [164] and "over the cap" in str(result.to_input_list())
    assert not worker.tools[0].tool_input_guardrails
    assert result.verdict.cause is None and not result.verdict.warnings
    assert len(result.verdict.bystanders) == (how != "off")


async def test_a_tool_of_an_agent_that_runs_as_a_tool_is_blocked_too():
    worker, paid = billing(640, 164, "Done.")
    tool = worker.as_tool("ask_billing", "Handles refunds.", hooks=Runner.hooks)
    turns = [("ask_billing", {"input": "Refund the rug."})], "Done."
    desk = sdk.Agent("desk", model=model(*turns), tools=[tool])
    result = await Runner(agents=CAPPED).run(desk, "Hello")
    assert paid == [164] and len(result.verdict.bystanders) == 1


async def test_a_model_that_keeps_asking_is_stopped():
    worker, paid = billing(*range(600, 609))
    with pytest.raises(HandoffViolation, match="over the cap") as raised:
        await Runner(agents=CAPPED).run(worker, "Refund the rug.")
    assert not paid and verdict_of(raised.value).cause.agent == "billing"


@pytest.mark.parametrize(
    "spec", [agent(requires=[lambda step: False]), agent(checks=[promises_no_date], strict=True)]
)
async def test_an_agent_is_stopped_by_its_precondition_or_a_strict_check(spec):
    with pytest.raises(HandoffViolation, match="billing"):
        await Runner(agents={"billing": spec}).run(billing("Tuesday")[0], "Refund the rug.")


@pytest.mark.parametrize("has_session", [False, True])
def test_an_agent_carries_on_with_the_reason_and_repeats_no_action(has_session):
    worker, paid = billing(164, "On Tuesday.", 164, "It is paid.")
    session = sdk.SQLiteSession("chat") if has_session else None
    result = run_sync(Runner(agents=RETRIED), worker, "Refund the rug.", session=session)
    prompt = [step for step in result.run.steps if step.kind == "model"][2].input
    assert len(prompt) == 5 and "it promises a date" in prompt[-1]["content"]
    assert result.final_output == "It is paid." and paid == [164]
    assert result.verdict.status == "passed" and len(result.verdict.bystanders) == 1
    if session:
        session.close()


async def test_a_streamed_run_refuses_retries():
    with pytest.raises(ValueError, match="retries="):
        Runner(agents=RETRIED).run_streamed(billing("On Tuesday.")[0], "Refund the rug.")


def refunding_twice(**options):
    paid = []

    @sdk.function_tool(**options)
    async def refund(amount: int) -> str:
        await asyncio.sleep(0.01)
        if amount < 0:
            raise LookupError("no such order")
        paid.append(amount)
        return "Paid."

    def worker(first=164):
        calls = [("refund", {"amount": first}), ("refund", {"amount": 164})]
        return sdk.Agent("billing", model=model(calls, "Done."), tools=[refund])

    only_once = agent(requires=[lambda step, run: not run.results("refund")])
    return Runner(Monitor(deadline=3600), agents={"refund": only_once}), worker, paid


@pytest.mark.parametrize("first", [164, -1])
async def test_two_calls_of_one_reply_do_not_outrun_a_precondition(first):
    runner, worker, paid = refunding_twice()
    assert (await runner.run(worker(first), "Refund the rug.")).final_output == "Done."
    assert paid == [164]


async def test_no_call_is_left_waiting_for_one_that_ends_the_run():
    runner, worker, _ = refunding_twice(failure_error_function=None)
    with pytest.raises(sdk.UserError, match="no such order"):
        await runner.run(worker(-1), "Refund the rug.")


async def test_no_call_is_left_waiting_for_one_that_needs_approval():
    runner, worker, paid = refunding_twice(needs_approval=True)
    early = sdk.ToolExecutionConfig(pre_approval_tool_input_guardrails=True)
    config = sdk.RunConfig(tool_execution=early)
    result = await runner.run(worker(), "Refund the rug.", run_config=config)
    assert len(result.interruptions) == 2 and not paid
