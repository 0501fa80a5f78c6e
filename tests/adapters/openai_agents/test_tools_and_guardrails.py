"""Tools that are no functions, arguments that a tool lacks, and guardrails."""

import agents as sdk
import pytest
from agents.testing import ScriptedModel, assistant_message
from openai.types.responses import (
    ResponseApplyPatchToolCall,
    ResponseCustomToolCall,
    ResponseFunctionShellToolCall,
)
from tests.adapters.openai_agents.test_runner import WAYS, every_way, model, run_sync

from culpable import Monitor, Signal, agent, verdict_of
from culpable_adapters.openai_agents import Runner

CALL = {"id": "i", "call_id": "1", "status": "completed"}
LISTING = ResponseFunctionShellToolCall(type="shell_call", action={"commands": ["ls"]}, **CALL)


class Editor:
    def __init__(self, work):
        self.create_file = self.update_file = self.delete_file = work


NATIVE = {
    "shell": (LISTING, lambda work: sdk.ShellTool(executor=work), {"commands": ["ls"]}),
    "sql": (
        ResponseCustomToolCall(type="custom_tool_call", name="sql", input="select", **CALL),
        lambda work: sdk.CustomTool(name="sql", description="Asks.", on_invoke_tool=work),
        "select",
    ),
    "apply_patch": (
        ResponseApplyPatchToolCall(
            type="apply_patch_call", operation={"type": "delete_file", "path": "a.txt"}, **CALL
        ),
        lambda work: sdk.ApplyPatchTool(editor=Editor(work)),
        [{"type": "delete_file", "path": "a.txt", "diff": None}],
    ),
}


def using(call, tool):
    turns = [[call], [assistant_message("Done.")]]
    return sdk.Agent("ops", model=ScriptedModel(turns), tools=[tool])


def broken(*_):
    raise OSError("the disk is gone")


@pytest.mark.parametrize(
    # The SDK's scripted model cannot stream the other two.
    ("name", "go"),
    [*((name, run_sync) for name in NATIVE), ("apply_patch", WAYS["run_streamed"])],
)
def test_a_native_tool_that_raises_is_the_cause(name, go):
    call, make, arguments = NATIVE[name]
    verdict = go(Runner(), using(call, make(broken)), "Tidy up.").verdict
    failed = verdict.run.steps[verdict.cause.step]
    assert (failed.agent, failed.input) == (name, arguments)
    assert failed.error == "ToolError: the disk is gone"
    assert go(Runner(), using(call, make(lambda *_: "the disk is gone")), "?").verdict.cause is None


@pytest.mark.parametrize(
    ("outcome", "stderr", "error"),
    [
        ({"type": "exit", "exit_code": 0}, "a warning", None),
        ({"type": "exit", "exit_code": 1}, "", None),  # As `grep` answers.
        (
            {"type": "exit", "exit_code": 2},
            "no such file",
            "ToolError: exit status 2: no such file",
        ),
        ({"type": "timeout"}, "", "ToolError: the command timed out"),
    ],
)
def test_a_shell_fails_as_its_last_command_does(outcome, stderr, error):
    output = sdk.ShellCommandOutput(stderr=stderr, outcome=sdk.ShellCallOutcome(**outcome))
    shell = sdk.ShellTool(executor=lambda request: sdk.ShellResult(output=[output]))
    run = run_sync(Runner(), using(LISTING, shell), "Tidy up.").run
    assert [step.error for step in run.steps if step.kind == "tool"] == [error]


def test_an_mcp_shaped_result_is_held_to_its_contract_as_its_content():
    async def invoke(context, arguments):
        return {"type": "text", "text": '{"seats": 3}'}

    tool = sdk.FunctionTool("seats", "Counts.", {"type": "object", "properties": {}}, invoke)
    desk = sdk.Agent("desk", model=model([("seats", {})], "Three."), tools=[tool])
    runner = Runner(agents={"seats": agent(returns={"required": ["seats"]})})
    verdict = run_sync(runner, desk, "How many?").verdict
    assert (verdict.cause, verdict.run.steps[2].output) == (None, {"seats": 3})


@pytest.mark.parametrize(("name", "warned"), [("day", []), ("date", ["undeclared_argument"])])
def test_an_argument_that_the_tool_drops_is_a_sign_against_its_caller(name, warned):
    @sdk.function_tool(strict_mode=False)
    def trains(day: str = "today") -> str:
        return "Two trains."

    desk = sdk.Agent("desk", model=model([("trains", {name: "Monday"})], "Two."), tools=[trains])
    verdict = run_sync(Runner(), desk, "Any trains on Monday?").verdict
    assert [(each.agent, each.category) for each in verdict.warnings] == [
        ("desk", category) for category in warned
    ]


def guarded(side, decide):
    make = getattr(sdk, f"{side}_guardrail")(name="polite")
    guardrail = make(lambda context, desk, text: decide())
    return sdk.Agent("desk", model=model("At noon."), **{f"{side}_guardrails": [guardrail]})


def trip():
    return sdk.GuardrailFunctionOutput("Rude.", tripwire_triggered=True)


def allow():
    return sdk.GuardrailFunctionOutput("Fine.", tripwire_triggered=False)


def verdict_after(go, runner, desk):
    with pytest.raises((sdk.AgentsException, OSError)) as caught:
        go(runner, desk, "When do you open?")
    return verdict_of(caught.value)


@every_way
@pytest.mark.parametrize(
    ("side", "judged"), [("input", "When do you open?"), ("output", "At noon.")]
)
def test_a_guardrail_that_trips_is_a_step_and_a_suspect(go, side, judged):
    verdict = verdict_after(go, Runner(), guarded(side, trip))
    (step,) = (each for each in verdict.run.steps if each.role == "guardrail")
    assert (step.agent, step.input) == ("polite", judged)
    assert step.output == {"guards": side, "tripped": True, "info": "Rude."}
    disliked = Monitor().diagnose(verdict.run, signals=[Signal(kind="rating", value=0)])
    assert "polite" in [each.agent for each in (disliked.cause, *disliked.suspects)]


@every_way
@pytest.mark.parametrize("side", ["input", "output"])
def test_a_guardrail_that_raises_is_the_cause(go, side):
    cause = verdict_after(go, Runner(), guarded(side, broken)).cause
    assert (cause.agent, cause.category) == ("polite", "OSError")


def test_a_guardrail_that_lets_through_is_a_step_only_if_it_is_held_to_something():
    plain = run_sync(Runner(), guarded("input", allow), "Hi").run
    assert [step.agent for step in plain.steps] == ["desk", "model"]
    runner = Runner(agents={"polite": agent(checks=[lambda step: step.output["tripped"]])})
    assert run_sync(runner, guarded("input", allow), "Idiot!").verdict.cause.agent == "polite"


def test_a_tools_guardrail_that_rejects_a_call_is_a_step_and_no_fault():
    @sdk.tool_input_guardrail
    def small_sums(data):
        return sdk.ToolGuardrailFunctionOutput.reject_content("Too much.")

    @sdk.function_tool(tool_input_guardrails=[small_sums])
    def pay(amount: int) -> str:
        return "Paid."

    desk = sdk.Agent(
        "desk", model=model([("pay", {"amount": 900})], "That is too much."), tools=[pay]
    )
    verdict = run_sync(Runner(), desk, "Pay me 900.").verdict
    assert (verdict.cause, verdict.warnings) == (None, ())
    assert verdict.run.steps[-1].output == {"guards": "tool input", "tripped": True, "info": None}
    assert verdict.run.output_from == (0,)


@pytest.mark.parametrize("side", ["input", "output"])
def test_a_guardrail_that_trips_against_its_own_check_is_the_cause(side):
    runner = Runner(agents={"polite": agent(checks=[lambda step: not step.output["tripped"]])})
    assert verdict_after(run_sync, runner, guarded(side, trip)).cause.agent == "polite"


def test_a_handoff_goes_to_the_trimmed_name():
    guide = sdk.Agent("guide\n", model=model("Follow the river."))
    to_guide = sdk.handoff(guide, tool_name_override="to_guide")
    desk = sdk.Agent("desk", model=model([("to_guide", {})]), handoffs=[to_guide])
    first, _, _, second, _ = run_sync(Runner(), desk, "Plan a walk.").run.steps
    assert first.goto == first.routes == (second.agent,) == ("guide",)
