import contextlib

import agents as sdk
import pytest
from tests.adapters.openai_agents.test_runner import model, support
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


def desk(*turns, paid, **options):
    @sdk.function_tool
    def refund(amount: int) -> str:
        paid.append(amount)
        return "paid"

    turns = [each if each == "Done." else [("refund", {"amount": each})] for each in turns]
    billing = sdk.Agent("billing", model=model(*turns), tools=[refund])

    async def pipeline(ticket):
        return await Runner().run(billing, ticket, **options)

    return pipeline


async def test_verify_finds_another_amount_and_repeats_a_refused_call():
    paid = []
    run = await desk("lots", 40, "Done.", paid=paid)("Refund A1")
    assert (await Monitor().averify(run, desk("lots", 40, "Done.", paid=paid))).still_good == 1
    found = await Monitor().averify(run, desk(999, "Done.", paid=paid))
    assert (found.changed, paid) == (1, [40]) and "amount=999 (was 40)" in str(found)


async def test_a_rerun_has_the_sessions_earlier_turns_and_leaves_the_session_alone():
    session, runner = sdk.SQLiteSession("ada"), Runner()
    served = sdk.Agent("chat", model=model("Hello.", "You are Ada."))
    await runner.run(served, "I am Ada.", session=session)
    run = await runner.run(served, "Who am I?", session=session)
    stored, prompts = await session.get_items(), []

    def outcome(run):
        prompts.append(run.steps[0].input)
        return True

    async def pipeline(text):
        return await runner.run(
            sdk.Agent("chat", model=model("You are Ada.")), text, session=session
        )

    assert (await Monitor(outcome=outcome).averify(run, pipeline)).still_good == 1
    assert prompts[0] == run.run.steps[0].input and len(prompts[0]) == 3
    assert await session.get_items() == stored
    session.close()


async def test_a_run_whose_context_the_pipeline_leaves_out_is_unchecked():
    def chat():
        def instructions(run, _agent):
            return run.context["name"]

        return sdk.Agent("chat", instructions=instructions, model=model("Hello."))

    run = await Runner().run(chat(), "Hi", context={"name": "Ada"})
    found = await Monitor().averify(run, lambda text: Runner().run(chat(), text))
    assert found.unchecked == 1 and "context=" in str(found)


@pytest.mark.parametrize(
    ("tools", "options"),
    [
        ([sdk.HostedMCPTool({"type": "mcp", "server_label": "bank"})], {}),
        ([], {"conversation_id": "conv_1"}),
    ],
)
async def test_what_acts_at_the_provider_is_never_run_again(tools, options):
    run = await Runner().run(sdk.Agent("chat", model=model("Hello.")), "Hi")
    today = sdk.Agent("chat", model=model(AssertionError("it was called")), tools=tools)
    found = await Monitor().averify(run, lambda text: Runner().run(today, text, **options))
    assert found.unchecked == 1 and "a replay" in str(found)


@pytest.mark.parametrize("wrap", [lambda agent: agent, sdk.handoff])
async def test_a_rerun_follows_a_handoff_and_holds_back_the_tools_beyond_it(wrap):
    paid = []

    @sdk.function_tool
    def refund(amount: int) -> str:
        paid.append(amount)
        return "paid"

    def paying(amount):
        turns = [("refund", {"amount": amount})], "Done."
        billing = sdk.Agent("billing", model=model(*turns), tools=[refund])
        hands_off = model([("transfer_to_billing", {})])
        triage = sdk.Agent("triage", model=hands_off, handoffs=[wrap(billing)])

        async def pipeline(ticket):
            return await Runner().run(triage, ticket)

        return pipeline

    run = await paying(40)("Refund A1")
    assert (await Monitor().averify(run, paying(40))).still_good == 1
    assert ((await Monitor().averify(run, paying(90))).changed, paid) == (1, [40])
