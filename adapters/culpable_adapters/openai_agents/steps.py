"""The steps of one run of the SDK: its tool calls, beside those of its agents and guardrails."""

import asyncio
import functools
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from agents import Agent, FunctionTool

from culpable._adapt import OpenStep, Position, content_of_result, guarded_specs, position
from culpable._adapt.specs import Callee, source_of
from culpable_adapters._arguments import (
    breaches_in,
    refuse_arguments,
    undeclared_in,
    warn_of_undeclared,
)
from culpable_adapters._guards import add_fault_or_stop, any_requires
from culpable_adapters._specs import Specs, absorbable, input_for
from culpable_adapters._steering import Answered, substitute
from culpable_adapters.openai_agents.agent_steps import HOOK, AgentSteps, index_of, parsed_arguments
from culpable_adapters.openai_agents.gates import Gate, gate_on
from culpable_adapters.openai_agents.guardrails import GuardrailSteps
from culpable_adapters.openai_agents.stand_ins import StandIn
from culpable_adapters.openai_agents.tool_errors import (
    REFUSED_ARGUMENTS,
    NativeCall,
    error_behind,
    hear_mcp_errors,
    violation_in,
)

_OPENING_HOOKS = ("on_llm_start", "on_tool_start", "on_handoff")
"""The hooks without which an agent or a tool would get no step of its own."""

watching: ContextVar["Steps | None"] = ContextVar("culpable_sdk_steps", default=None)
"""The steps of the innermost call of a `Runner`."""
_tool_call: ContextVar["ToolCall | None"] = ContextVar("culpable_tool_call", default=None)


@dataclass
class ToolCall:
    """A tool's step, from the tool's start hook to its end."""

    owner: "Steps"
    step: OpenStep
    inside: Position
    task: "asyncio.Task[Any] | None"
    outer: "ToolCall | None"
    native: NativeCall | None
    error: BaseException | None = None
    nested: "Steps | None" = None
    """The steps of the agent that runs as this tool, if one does."""

    def where(self) -> Position:
        """The position of code that runs in the tool's context."""
        if not self.step.is_open:
            return self.owner.agents.where()
        if self.nested:
            return self.nested.agents.where()
        return self.inside

    def end(self, output: object, error: BaseException | None, paused: bool = False) -> None:
        if self.nested:
            self.nested.settle(output, error, paused)
        if error is not None:
            self.step.fail(error)
        elif paused:
            self.step.stop("paused")
        else:
            self.owner.agents.close(self.step, output)

    def settle(self, paused: bool) -> None:
        """End a call that no hook has ended, with what its task raised if anything."""
        task = self.task
        raised = task and task.done() and not task.cancelled() and task.exception()
        if raised:
            self.end(None, raised.__cause__ or raised)
        elif paused:
            self.end(None, None, paused=True)
        else:
            self.end(None, asyncio.CancelledError())


def running_tool() -> ToolCall | None:
    """The innermost tool call that this code runs in."""
    call = _tool_call.get()
    while call and not call.step.is_open:
        call = call.outer
    return call


def note_tool_error(error: BaseException) -> None:
    """Have the running tool's step end with `error`, whatever result the SDK reports for it."""
    call = running_tool()
    if call:
        call.error = error


def steps_for_nested(hook: str) -> "Steps | None":
    """The steps that a hook of an agent which runs as a tool reports to."""
    call = running_tool()
    if call is None:
        return None
    if hook == "on_tool_end":
        return call.owner
    if call.nested is None:
        outer = call.owner.agents
        call.nested = Steps(call.inside, outer.specs, outer.model_override, call.step.record.input)
    return call.nested


async def _admit_call(context: Any, agent: Agent[Any], tool: FunctionTool) -> None:
    """Put a call that has come to a gate before its own run. Runs share their gates."""
    steps = watching.get()
    if steps and steps.called_in is not running_tool():
        steps = steps_for_nested("on_tool_start")
    if steps and not steps.recording.over:
        await steps.admit(context, agent, tool)


class Steps:
    """The steps of one call of the SDK's runner, or of an agent that runs as a tool.

    Its `on_` methods, and those of `agents`, take the arguments of the SDK's hooks.

    Args:
        here: Where the run's first agent stands.
        specs: What the developer said about its agents and tools.
        model: The model of the run's configuration, which overrides each agent's.
        given: The input of the first agent.
    """

    def __init__(self, here: Position, specs: Specs, model: object, given: object) -> None:
        self.recording = here.recording
        self.agents = AgentSteps(here, specs, model)
        self.called_in = running_tool()
        self._guardrails = GuardrailSteps(self.agents, given)
        self._running: dict[object, ToolCall] = {}
        self._gates: dict[int, Gate] = {}
        self._admitted: dict[object, OpenStep] = {}
        """The steps of the calls that a gate has let through, until they start."""

    def tell(self, hook: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Record what one of the SDK's hooks reports."""
        method = getattr(self, hook, None) or getattr(self.agents, hook, None)
        try:
            if method:
                method(*args, **kwargs)
        except Exception as error:
            if hook in _OPENING_HOOKS:
                has_requires = any_requires(self.agents.specs.given)
                add_fault_or_stop(self.recording, HOOK, error, has_requires)
            else:
                self.recording.add_fault(HOOK, error)

    def on_llm_start(
        self, context: Any, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        self.agents.step_of(agent, input_items)
        self.add_gates(agent)
        self.agents.open_model_call(agent, system_prompt, input_items)

    def add_gates(self, agent: Agent[Any]) -> None:
        """Put a gate on each of an agent's tools that a guard may turn down."""
        if not guarded_specs:
            return
        for tool in agent.tools:
            if isinstance(tool, FunctionTool) and id(tool) not in self._gates:
                spec = self.agents.specs.find(tool.name, "tool", _callee_of(tool))
                if self.recording.overlay:
                    spec = self.recording.overlay.over(spec, False)
                if spec.requires or (self.agents.tries and spec.acts):
                    self._gates[id(tool)] = gate_on(tool, _admit_call)

    async def admit(self, context: Any, agent: Agent[Any], tool: FunctionTool) -> None:
        """Open a call's step, and raise a `RuleViolation` unless it may run."""
        key = _key(context, tool)
        if key in self._admitted:  # It was looked at once before it was approved.
            self._admitted.pop(key).stop("cancelled")
        step = self._open(agent, tool, _input_of(context, tool, None))
        await step.aadmit()
        self._admitted[key] = step
        task = asyncio.current_task()
        if task and step.spec.requires:
            task.add_done_callback(functools.partial(_pause_if_unfinished, step))

    def on_tool_start(self, context: Any, agent: Agent[Any], tool: Any) -> None:
        native = None
        if not isinstance(tool, FunctionTool):
            native = NativeCall.under_way()
        key, input = _key(context, tool), _input_of(context, tool, native)
        step = self._admitted.pop(key, None)
        if step is None:
            step = self._open(agent, tool, input)
            if step.guard:  # It has no gate, so a block ends the run.
                self.agents.due.append(step.aadmit)
        hear_mcp_errors(tool, note_tool_error)
        inside = step.position_inside()
        call = ToolCall(self, step, inside, asyncio.current_task(), running_tool(), native)
        self._running[key] = call
        step.check_input(input)
        step.instead = substitute(step, input)
        has_stand_in = isinstance(getattr(tool, "on_invoke_tool", None), StandIn)
        if step.instead and not (step.absorbs or has_stand_in):
            raise Answered(tool.name, None)
        _tool_call.set(call)
        position.set(inside._replace(find=call.where))

    def on_tool_end(self, context: Any, agent: Agent[Any], tool: Any, result: object) -> None:
        call = self._running.pop(_key(context, tool), None)
        if call is None:
            return
        call.error = call.error or error_behind(result, call.native)
        if call.step.absorbs is None:  # A decorated function is held to what it returned.
            result = content_of_result(result)
        call.end(result, call.error)
        if self.agents.latest:
            self._check_arguments(call, self.agents.latest, tool, _arguments_in(context))
        violation = violation_in(call.error)
        if violation:
            raise violation  # Strict mode stops the run, though the SDK would go on.

    def settle(
        self, output: object, error: BaseException | None, paused: bool, result: object = None
    ) -> None:
        """Take the gates off, add the guardrails' steps, and end those that no hook has ended."""
        while self._gates:
            self._gates.popitem()[1].release()
        for admitted in self._admitted.values():
            admitted.stop("paused" if paused else "cancelled")
        if not paused:  # The result of the resumed run has these decisions too.
            self._guardrails.add_decisions(result, error)
        if error is not None and self._guardrails.account_for(error):
            error = asyncio.CancelledError()
        if self.agents.starting and self.agents.no_step_raised(error):  # Its instructions did, say.
            self.agents.step_of(self.agents.starting)
        for call in self._running.values():
            call.settle(paused)
        self._running.clear()
        self.agents.settle(output, error, paused)

    def _open(self, agent: Agent[Any], tool: Any, input: object) -> OpenStep:
        parent = self.agents.step_of(agent)  # A resumed run begins with a tool.
        callee = _callee_of(tool)
        source = source_of(getattr(tool, "__wrapped__", None))
        step = OpenStep(
            self.recording,
            self.agents.specs.find(tool.name, "tool", callee, source),
            input,
            parent,
            kind="tool",
            enforces=("requires",),
            after=index_of(self.agents.model_call),
        )
        step.absorbs = callee
        self.agents.calls_since_reply += index_of(step)
        return step

    def _check_arguments(self, call: ToolCall, caller: OpenStep, tool: Any, sent: Any) -> None:
        """Charge the calling agent with arguments that the tool refused or does not declare."""
        schema = getattr(tool, "params_json_schema", None)
        if call.error is None:
            undeclared = undeclared_in(schema, sent)
            if undeclared:
                warn_of_undeclared(call.step, caller.index, undeclared)
        elif REFUSED_ARGUMENTS.search(str(call.error)):
            shown = self.recording.snapshot(sent)
            refuse_arguments(call.step, caller.index, breaches_in(schema, shown), shown)


def _key(context: Any, tool: Any) -> object:
    """What tells a call from the others that are under way."""
    return getattr(context, "tool_call_id", None) or id(tool)


def _callee_of(tool: Any) -> Callee | None:
    return absorbable(getattr(tool, "__wrapped__", None), is_tool=True)


def _arguments_in(context: Any) -> Any:
    return parsed_arguments(getattr(context, "tool_arguments", None))


def _input_of(context: Any, tool: Any, native: NativeCall | None) -> Any:
    arguments = _arguments_in(context)
    if native and arguments is None:
        arguments = native.arguments()
    return input_for(_callee_of(tool), arguments)


def _pause_if_unfinished(step: OpenStep, task: "asyncio.Task[Any]") -> None:
    """No hook ends a call that stops for approval, and its siblings may be waiting for it."""
    if not task.cancelled() and task.exception() is None:
        step.stop("paused")
