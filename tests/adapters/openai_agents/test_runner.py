import asyncio
import contextvars
import threading

import agents as sdk
import pytest
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from pydantic import BaseModel
from tests.adapters.openai.wire import Wire

from culpable import HandoffViolation, Monitor, Repair, agent, verdict_of
from culpable.testing import ScriptedJudge
from culpable_adapters.openai import wrap
from culpable_adapters.openai_agents import Runner

sdk.set_trace_processors([])  # The default one uploads.
sdk.set_tracing_disabled(True)

LIMIT = {"properties": {"amount": {"maximum": 100}}}


def model(*turns):
    """A turn is text, an exception or a list of `(tool, arguments)`."""
    usage = sdk.Usage(requests=1, input_tokens=11, output_tokens=7, total_tokens=18)

    def step(number, turn):
        if isinstance(turn, Exception):
            return turn
        if isinstance(turn, str):
            return ModelStep([assistant_message(turn)], usage)
        calls = enumerate(turn)
        return ModelStep(
            [function_call(*c, call_id=f"{c[0]}_{number}_{i}") for i, c in calls], usage
        )

    return ScriptedModel([step(*each) for each in enumerate(turns)])


def support(amount=20, paid=None, **refund_options):
    @sdk.function_tool(**refund_options)
    def refund(order: str, amount: int) -> dict:
        if order == "gone" or amount < 0:
            raise LookupError("no such order")
        (paid if paid is not None else []).append(amount)
        return {"refunded": amount}

    turns = [("refund", {"order": "A1", "amount": amount})], "Refunded."
    billing = sdk.Agent("billing", model=model(*turns), tools=[refund])
    return sdk.Agent("triage", model=model([("transfer_to_billing", {})]), handoffs=[billing])


def run_sync(runner, *args, **options):
    outcome = []

    def work():  # On a thread, since the SDK leaves its loop open and current.
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        try:
            outcome.append(runner.run_sync(*args, **options))
        except BaseException as error:
            outcome.append(error)
        loop.close()

    thread = threading.Thread(target=contextvars.copy_context().run, args=[work])
    thread.start()
    thread.join()
    if isinstance(outcome[0], BaseException):
        raise outcome[0]
    return outcome[0]


async def streamed(runner, *args, **options):
    result = runner.run_streamed(*args, **options)
    result.seen = [getattr(event, "name", event.type) async for event in result.stream_events()]
    return result


WAYS = {
    "run": lambda runner, *args, **options: asyncio.run(runner.run(*args, **options)),
    "run_sync": run_sync,
    "run_streamed": lambda *args, **options: asyncio.run(streamed(*args, **options)),
}
every_way = pytest.mark.parametrize("go", WAYS.values(), ids=WAYS)


class Heard(sdk.RunHooks):
    def __init__(self):
        self.names = []

    async def on_tool_end(self, context, agent, tool, result):
        self.names.append(tool.name)

    async def on_handoff(self, context, from_agent, to_agent):
        self.names.append(to_agent.name)


@every_way
def test_a_run_gives_what_it_gives_bare_with_agents_tools_and_handoffs_as_steps(go):
    triage, hooks = support(), Heard()
    result = go(Runner(agents={"refund": agent(accepts=LIMIT)}), triage, "Refund A1", hooks=hooks)
    bare = go(sdk.Runner, support(), "Refund A1")
    assert (type(result), result.to_input_list()) == (type(bare), bare.to_input_list())
    assert getattr(result, "seen", None) == getattr(bare, "seen", None)
    assert result.last_agent is triage.handoffs[0]
    assert hooks.names == ["billing", "refund"]
    run = result.run
    assert [(s.agent, s.kind, s.parent, s.after, s.goto) for s in run.steps] == [
        ("triage", "agent", None, (), ("billing",)),
        ("model", "model", 0, (), ()),
        ("transfer_to_billing", "router", 0, (1,), ("billing",)),
        ("billing", "agent", None, (0,), ()),
        ("model", "model", 3, (), ()),
        ("refund", "tool", 3, (4,), ()),
        ("model", "model", 3, (5,), ()),
    ]
    assert (run.input, run.output, run.steps[3].output) == ("Refund A1", "Refunded.", "Refunded.")
    tool = run.steps[5]
    assert (tool.input, tool.output) == ({"order": "A1", "amount": 20}, {"refunded": 20})
    assert (run.steps[1].tokens_in, run.steps[1].tokens_out) == (11, 7)
    assert (verdict_of(result).status, result.verdict.gaps) == ("unchecked", ())


@every_way
def test_bad_tool_arguments_are_blamed_on_the_agent_that_chose_them(go):
    result = go(Runner(agents={"refund": agent(accepts=LIMIT)}), support(900), "Refund A1")
    assert (result.final_output, result.verdict.cause.place) == ("Refunded.", "billing -> refund")
    assert "assumed" not in result.verdict.cause.reason


@every_way
def test_strict_mode_stops_a_tool_before_it_runs(go):
    paid, runner = [], Runner(Monitor(strict=True), agents={"refund": agent(accepts=LIMIT)})
    with pytest.raises(HandoffViolation) as raised:
        go(runner, support(900, paid), "Refund A1")
    verdict = verdict_of(raised.value)
    assert (paid, raised.value.producer) == ([], "billing")
    assert (verdict.cause.place, verdict.secondary) == ("billing -> refund", ())


@every_way
def test_strict_mode_stops_a_bad_handoff_before_the_next_agent_starts(go):
    class Reason(BaseModel):
        topic: str

    billing = sdk.Agent("billing", model=model("Refunded."))
    transfer = sdk.handoff(billing, input_type=Reason, on_handoff=lambda context, reason: None)
    turn = [("transfer_to_billing", {"topic": "weather"})]
    triage = sdk.Agent("triage", model=model(turn), handoffs=[transfer])
    topics = {"properties": {"topic": {"enum": ["refund", "invoice"]}}}
    runner = Runner(Monitor(strict=True), agents={"transfer_to_billing": agent(accepts=topics)})
    with pytest.raises(HandoffViolation) as raised:
        go(runner, triage, "Is it raining?")
    assert (verdict_of(raised.value).cause.agent, len(billing.model.calls)) == ("triage", 0)


@every_way
def test_returns_holds_the_final_output_and_not_a_handoff(go):
    specs = {"triage": agent(returns=int), "billing": agent(returns=int)}
    with pytest.raises(HandoffViolation, match="the output of billing"):
        go(Runner(Monitor(strict=True), agents=specs), support(), "Refund A1")


@every_way
def test_a_tool_error_that_the_sdk_swallowed_is_the_cause_with_its_real_reason(go):
    result = go(Runner(), support(-1), "Refund A1")
    assert result.to_input_list() == go(sdk.Runner, support(-1), "Refund A1").to_input_list()
    cause = result.verdict.cause
    assert (cause.agent, cause.reason) == ("refund", "LookupError: no such order")


def test_the_users_own_error_formatter_still_has_its_say():
    config = sdk.RunConfig(tool_error_formatter=lambda failure: "Try later.")
    result = WAYS["run"](Runner(), support(-1), "Refund A1", run_config=config)
    assert "Try later." in [item.get("output") for item in result.to_input_list()]
    assert result.verdict.cause.category == "LookupError"


@every_way
def test_a_tool_error_that_ends_the_run_raises_as_it_would_bare(go):
    with pytest.raises(sdk.UserError, match="no such order") as raised:
        go(Runner(), support(-1, failure_error_function=None), "Refund A1")
    verdict = verdict_of(raised.value)
    assert (verdict.cause.agent, verdict.secondary) == ("refund", ())


@every_way
def test_a_model_that_fails_is_the_cause(go):
    with pytest.raises(TimeoutError) as raised:
        go(Runner(), sdk.Agent("solo", model=model(TimeoutError("slow"))), "hi")
    assert (verdict_of(raised.value).cause.step, verdict_of(raised.value).secondary) == (1, ())


@every_way
def test_running_out_of_turns_is_blamed_on_the_agent_that_was_at_work(go):
    with pytest.raises(sdk.MaxTurnsExceeded) as raised:
        go(Runner(), support(), "Refund A1", max_turns=2)
    assert verdict_of(raised.value).cause.agent == "billing"


@every_way
@pytest.mark.parametrize("side", ["input", "output"])
def test_a_tripped_guardrail_blames_the_input_or_the_agent_it_guards(go, side):
    def on_topic(context, agent, value):
        return sdk.GuardrailFunctionOutput(None, tripwire_triggered=True)

    guardrails = {f"{side}_guardrails": [getattr(sdk, f"{side}_guardrail")(on_topic)]}
    with pytest.raises(sdk.AgentsException, match="tripwire") as raised:
        go(Runner(), sdk.Agent("solo", model=model("hello"), **guardrails), "hi")
    verdict = verdict_of(raised.value)
    assert (verdict.cause.place, verdict.cause.category, verdict.secondary) == (
        "input" if side == "input" else "solo",
        "on_topic",
        (),
    )


@every_way
def test_parallel_tools_keep_their_own_children_and_a_decorated_one_is_one_step(go):
    @agent
    def fetch(name):
        return name

    @sdk.function_tool
    async def slow(name: str) -> str:
        await asyncio.sleep(0.01)
        return fetch(name)

    @sdk.function_tool
    @agent(returns=int)
    def quick(context: sdk.RunContextWrapper, name: str) -> str:
        return fetch(name)

    turns = [("slow", {"name": "s"}), ("quick", {"name": "q"})], "Done."
    result = go(Runner(), sdk.Agent("solo", model=model(*turns), tools=[slow, quick]), "hi")
    steps = result.run.steps
    assert {s.input: steps[s.parent].agent for s in steps if s.agent == "fetch"} == {
        "s": "slow",
        "q": "quick",
    }
    assert [(s.input, s.after) for s in steps if s.kind == "tool"] == [
        ({"name": "s"}, (1,)),
        ("q", (1,)),
    ]
    assert (steps[-1].after, result.verdict.cause.agent) == ((2, 3), "quick")


@pytest.mark.parametrize("transfers", [True, False])
def test_the_judge_catches_an_agent_that_promises_a_transfer_and_makes_none(transfers):
    triage = support()
    if not transfers:
        triage.model = model("I am transferring you to billing.")
    judge = ScriptedJudge({"triage": lambda question: bool(question.goto) or "No transfer."})
    specs = {"triage": agent(rubric="Keeps its word."), "billing": agent(rubric="Refunds.")}
    result = WAYS["run"](Runner(Monitor(judge=judge), agents=specs), triage, "Refund A1")
    asked = {question.agent: question for question in judge.questions}
    if transfers:
        assert (result.verdict.status, asked["triage"].goto) == ("passed", ("billing",))
        assert [call["tool"] for call in asked["billing"].calls] == ["refund"]
    else:
        assert (result.verdict.cause.agent, asked["triage"].goto) == ("triage", ())


def test_an_agents_input_is_what_the_handoffs_filter_left():
    billing = sdk.Agent("billing", model=model("Which order?"))

    def forget(data):
        return data.clone(input_history="Hello", new_items=())

    triage = support()
    triage.handoffs = [sdk.handoff(billing, input_filter=forget)]
    judge = ScriptedJudge(lambda question: "A1" in str(question.received) or "No order id.")
    runner = Runner(Monitor(judge=judge), agents={"billing": agent(needs="The order id.")})
    assert WAYS["run"](runner, triage, "Refund A1").verdict.cause.place == "triage -> billing"


@every_way
def test_a_run_paused_for_approval_is_continued_by_its_resumption(go):
    runner, triage = (
        Runner(agents={"refund": agent(accepts=LIMIT)}),
        support(900, needs_approval=True),
    )
    paused = go(runner, triage, "Refund A1")
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    result = go(runner, triage, state)
    assert (paused.verdict.status, result.run.id) == ("paused", paused.run.id)
    assert (result.final_output, result.verdict.gaps) == ("Refunded.", ())
    assert result.verdict.cause.place == "billing -> refund"


async def test_inside_a_run_it_adds_to_that_run():
    note = agent(name="note")(lambda text: text)

    async def pipeline():
        first = await Runner().run(support(), note("Refund A1"))
        second = await streamed(Runner(), sdk.Agent("thanks", model=model("Bye.")), "Thanks")
        assert first.verdict is second.verdict is None
        return note(second.final_output)

    steps = (await Monitor().arun(pipeline)).run.steps
    outer = [(s.agent, [steps[i].agent for i in s.after]) for s in steps if s.parent is None]
    assert outer == [
        ("note", []),
        ("triage", ["note"]),
        ("billing", ["triage"]),
        ("thanks", ["billing"]),
        ("note", ["thanks"]),
    ]


async def test_concurrent_runs_share_a_runner():
    runner = Runner()
    results = await asyncio.gather(*(runner.run(support(n), "Refund") for n in range(10)))
    amounts = [[s.input["amount"] for s in each.run.steps if s.kind == "tool"] for each in results]
    assert amounts == [[n] for n in range(10)]


@pytest.mark.parametrize("leave", ["unread", "closed", "cancelled"])
async def test_a_stream_that_is_not_read_to_its_end_gets_one_verdict(leave):
    verdicts = asyncio.Queue()
    result = Runner(Monitor(on_verdict=verdicts.put_nowait)).run_streamed(support(), "Refund A1")
    if leave != "unread":
        events = result.stream_events()
        await anext(events)
        if leave == "cancelled":
            result.cancel()
        await events.aclose()
    verdict = await asyncio.wait_for(verdicts.get(), 10)
    assert (result.verdict, verdict.cause, verdicts.qsize()) == (verdict, None, 0)
    assert verdict.run.ending == ("cancelled" if leave == "cancelled" else "returned")


@every_way
@pytest.mark.parametrize("api", [sdk.OpenAIResponsesModel, sdk.OpenAIChatCompletionsModel])
def test_a_model_on_a_wrapped_client_is_one_step(go, api):
    client = wrap(Wire("Thirty days.").async_client())
    result = go(Runner(), sdk.Agent("solo", model=api("small", client)), "How long?")
    assert [step.agent for step in result.run.steps] == ["solo", "small"]
    assert result.final_output == "Thirty days."


def test_switched_off_it_records_and_enforces_nothing():
    runner = Runner(Monitor(enabled=False, strict=True), agents={"refund": agent(accepts=LIMIT)})
    result = WAYS["run"](runner, support(900), "Refund A1")
    assert (result.final_output, result.run.steps) == ("Refunded.", ())


def test_a_fault_of_ours_is_a_gap(monkeypatch):
    monkeypatch.setattr("culpable_adapters.openai_agents.agent_steps._item", lambda _: 1 / 0)
    result = WAYS["run"](Runner(), support(), "Refund A1")
    assert result.final_output == "Refunded."
    assert "ZeroDivisionError" in result.verdict.gaps[0].reason


@pytest.mark.parametrize("effects", [None, True, False])
async def test_a_replay_runs_a_tool_only_if_it_has_no_effects(effects):
    paid, runner = [], Runner(agents={"refund": agent(effects=effects)})

    @agent
    def plan(ticket):
        return "say nothing"

    @agent
    async def handle(decision):
        result = await runner.run(support(20, paid), "Refund A1")
        return result.to_input_list()[-2]["output"] if decision == "confirm" else ""

    async def pipeline(ticket):
        return await handle(plan(ticket))

    monitor = Monitor(replayable=True, outcome=lambda run: run.output == "{'refunded': 20}")
    run = (await monitor.arun(pipeline, "Refund A1")).run
    repairs = [Repair.output("plan", "confirm")]
    verdict = await monitor.adiagnose(run, replay=pipeline, repairs=repairs)
    assert (len(paid) > 1) == (effects is False)
    assert (verdict.cause.agent, verdict.cause.basis) == ("plan", "replayed")


def managing(amount, paid=None, **options):
    billing = support(amount, paid).handoffs[0].as_tool("ask_billing", "Refunds.", **options)
    turns = [("ask_billing", {"input": "Refund A1"})], "All done."
    return sdk.Agent("lead", model=model(*turns), tools=[billing])


@every_way
def test_an_agent_that_is_a_tool_has_its_steps_within_that_tools(go):
    result = go(Runner(), managing(-1, hooks=Runner.hooks), "Refund A1")
    assert result.to_input_list() == go(sdk.Runner, managing(-1), "Refund A1").to_input_list()
    steps = [(step.agent, step.parent) for step in result.run.steps if step.kind != "model"]
    assert steps == [("lead", None), ("ask_billing", 0), ("billing", 2), ("refund", 3)]
    assert result.verdict.cause.reason == "LookupError: no such order"
    assert {step.ending for step in result.run.steps if step.agent != "refund"} == {"returned"}


@every_way
def test_a_violation_inside_a_tool_stops_a_strict_run(go):
    paid, runner = [], Runner(Monitor(strict=True), agents={"refund": agent(accepts=LIMIT)})
    with pytest.raises(HandoffViolation) as raised:
        go(runner, managing(900, paid, hooks=Runner.hooks), "Refund A1")
    verdict = verdict_of(raised.value)
    assert (paid, verdict.cause.place, verdict.secondary) == ([], "billing -> refund", ())


def test_instructions_that_raise_are_their_agents_fault():
    triage = support()
    triage.handoffs[0].instructions = lambda context, agent: {}["plan"]
    with pytest.raises(KeyError) as raised:
        WAYS["run"](Runner(), triage, "Refund A1")
    assert verdict_of(raised.value).cause.agent == "billing"


async def test_inside_a_run_an_input_guardrail_blames_the_step_that_fed_it():
    @sdk.input_guardrail
    def on_topic(context, agent, value):
        return sdk.GuardrailFunctionOutput(None, tripwire_triggered=True)

    rewrite = agent(name="rewrite")(lambda text: "a poem, please")
    solo = sdk.Agent("solo", model=model("hello"), input_guardrails=[on_topic])
    with pytest.raises(sdk.InputGuardrailTripwireTriggered) as raised:
        await Monitor().arun(lambda: Runner().run(solo, rewrite("Refund A1")))
    assert verdict_of(raised.value).cause.agent == "rewrite"


def test_a_misspelt_name_is_logged(events):
    WAYS["run"](Runner(agents={"refnud": agent(accepts=LIMIT)}), support(), "Refund A1")
    assert "Did you mean 'refund'?" in events("fault")[0].getMessage()


@every_way
def test_a_session_keeps_what_it_keeps_bare_and_names_the_thread(go):
    sessions = sdk.SQLiteSession("ann"), sdk.SQLiteSession("ann")
    result = go(Runner(), support(), "Refund A1", session=sessions[0])
    go(sdk.Runner, support(), "Refund A1", session=sessions[1])
    watched, bare = (asyncio.run(session.get_items()) for session in sessions)
    for session in sessions:
        session.close()
    assert (result.run.thread, watched) == ("ann", bare)


@every_way
def test_a_paused_run_is_continued_by_another_monitor_through_the_store(go, tmp_path):
    triage = support(needs_approval=True)
    paused = go(Runner(Monitor(record=tmp_path)), triage, "Refund A1")
    state = asyncio.run(sdk.RunState.from_string(triage, paused.to_state().to_string()))
    state.reject(state.get_interruptions()[0])
    result = go(Runner(Monitor(record=tmp_path)), triage, state)
    assert (result.run.id, result.verdict.gaps, result.verdict.cause) == (paused.run.id, (), None)


def test_a_tool_that_timed_out_is_the_cause():
    @sdk.function_tool(timeout=0.01)
    async def search() -> str:
        await asyncio.Event().wait()

    solo = sdk.Agent("solo", model=model([("search", {})], "Nothing."), tools=[search])
    assert WAYS["run"](Runner(), solo, "hi").verdict.cause.agent == "search"


async def test_cancelling_a_run_blames_nobody():
    started, verdicts = asyncio.Event(), []

    @sdk.function_tool
    async def search() -> str:
        started.set()
        await asyncio.Event().wait()

    solo = sdk.Agent("solo", model=model([("search", {})]), tools=[search])
    task = asyncio.create_task(Runner(Monitor(on_verdict=verdicts.append)).run(solo, "hi"))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (verdicts[0].cause, verdicts[0].run.ending) == (None, "cancelled")


async def test_a_stream_takes_all_of_the_sdks_arguments_by_position():
    session, solo = sdk.SQLiteSession("ann"), sdk.Agent("solo", model=model("hello"))
    result = await streamed(Runner(), solo, "hi", None, 5, None, None, None, False, None, session)
    kept = await session.get_items()
    session.close()
    assert (result.run.thread, len(kept)) == ("ann", 2)
    with pytest.raises(TypeError, match="max_turns"):
        Runner().run_streamed(solo, "hi", None, 5, max_turns=6)


@every_way
def test_a_final_output_of_none_is_an_answer_that_the_outcome_sees(go):
    solo = sdk.Agent("solo", model=model('{"response": null}'), output_type=int | None)
    result = go(Runner(Monitor(outcome=lambda run: run.output is not None)), solo, "hi")
    assert (result.run.ending, result.verdict.status) == ("returned", "unexplained")


@every_way
def test_a_guardrail_that_trips_on_a_handoff_blames_the_agent_that_handed_off(go):
    @sdk.input_guardrail
    def about_money(context, agent, value):
        return sdk.GuardrailFunctionOutput(None, tripwire_triggered=True)

    triage = support()
    triage.handoffs[0].input_guardrails = [about_money]
    with pytest.raises(sdk.InputGuardrailTripwireTriggered) as raised:
        go(Runner(), triage, "Is it raining?", run_config={"run_handoff_input_guardrails": True})
    cause = verdict_of(raised.value).cause
    assert (cause.agent, cause.category) == ("triage", "about_money")


@every_way
def test_a_pause_beside_a_call_of_an_unknown_tool_resumes_as_it_does_bare(go):
    def resumed(runner):
        billing = support(needs_approval=True).handoffs[0]
        billing.model = model([("nope", {}), ("refund", {"order": "A1", "amount": 5})], "Done.")
        config = sdk.RunConfig(tool_not_found_behavior="return_error_to_model")
        paused = go(runner, billing, "Refund A1", run_config=config)
        state = paused.to_state()
        state.approve(paused.interruptions[0])
        return go(runner, billing, state, run_config=config).to_input_list()

    assert resumed(Runner()) == resumed(sdk.Runner)


def test_returns_leaves_a_handoff_alone_on_a_saved_run_too():
    specs = {"triage": agent(returns=int), "billing": agent(returns=str)}
    result = WAYS["run"](Runner(agents=specs), support(), "Refund A1")
    again = Monitor().diagnose(result.run, agents=specs)
    assert (result.verdict.status, again.status) == ("passed", "passed")
