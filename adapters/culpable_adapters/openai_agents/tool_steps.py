"""The steps of a run's tool calls."""

import asyncio
import functools
import re
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from agents import Agent, FunctionTool, UserError

from culpable import HandoffViolation
from culpable._adapt import Callee, OpenStep, Position, content_of_result, position, source_of
from culpable_adapters._arguments import (
    breaches_in,
    refuse_arguments,
    undeclared_in,
    warn_of_undeclared,
)
from culpable_adapters._specs import absorbable, input_for
from culpable_adapters._steering import Answered, substitute
from culpable_adapters.openai_agents.agent_steps import AgentSteps, index_of, parsed_arguments
from culpable_adapters.openai_agents.gates import Admit, Gate, gate_on
from culpable_adapters.openai_agents.mcp import hear_mcp_errors
from culpable_adapters.openai_agents.native_tools import NativeCall
from culpable_adapters.openai_agents.stand_ins import StandIn

# The SDK gives these failures to the hooks only as the text that it shows the model.
_ERROR_AS_RESULT = re.compile(
    r"An error occurred while (running the tool|parsing tool arguments)"
    r"|Tool '[^']+' timed out after"
)
_REFUSED_ARGUMENTS = re.compile(r"Invalid JSON input for tool|parsing tool arguments")


class ToolError(Exception):
    """A tool failed, and the SDK told the model so."""


class SdkRun(Protocol):
    """The steps of one call of the SDK's runner, or of an agent that runs as a tool."""

    agents: AgentSteps

    def tell(self, hook: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Record what one of the SDK's hooks reports."""

    async def admit(self, context: Any, agent: Agent[Any], tool: FunctionTool) -> None:
        """Raise a `RuleViolation` unless a tool call may run."""

    def settle(self, output: object, error: BaseException | None, paused: bool) -> None:
        """End the steps that no hook has ended."""


@dataclass
class ToolCall:
    """A tool's step, from the tool's start hook to its end."""

    owner: SdkRun
    step: OpenStep
    inside: Position
    task: "asyncio.Task[Any] | None"
    outer: "ToolCall | None"
    native: NativeCall | None
    error: BaseException | None = None
    nested: SdkRun | None = None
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


_tool_call: ContextVar[ToolCall | None] = ContextVar("culpable_tool_call", default=None)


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


def violation_in(error: BaseException | None) -> HandoffViolation | None:
    """The violation behind `error`. The SDK wraps what a tool's hook raises in a `UserError`."""
    while isinstance(error, UserError):
        error = error.__cause__
    if isinstance(error, HandoffViolation):
        return error
    return None


class ToolSteps:
    """Records each tool call as a step inside its agent's.

    Args:
        run: The run that the calls are part of.
        admit: What the gate on a guarded tool calls. A gate is shared with other runs, so this
            has to find the run of each call.
    """

    def __init__(self, run: SdkRun, admit: Admit) -> None:
        self._run = run
        self._agents = run.agents
        self._admit = admit
        self._running: dict[object, ToolCall] = {}
        self._gates: dict[int, Gate] = {}
        self._admitted: dict[object, OpenStep] = {}
        """The steps of the calls that a gate has let through, until they start."""

    def add_gates(self, agent: Agent[Any]) -> None:
        """Put a gate on each of an agent's tools that a guard may turn down."""
        overlay = self._agents.recording.overlay
        for tool in agent.tools:
            if isinstance(tool, FunctionTool) and id(tool) not in self._gates:
                spec = self._agents.specs.find(tool.name, "tool", _callee_of(tool))
                if overlay:
                    spec = overlay.over(spec, False)
                if spec.requires or (self._agents.tries and spec.acts):
                    self._gates[id(tool)] = gate_on(tool, self._admit)

    def release_gates(self, paused: bool) -> None:
        """Take the gates off, and end the steps of the calls that passed one and never started."""
        while self._gates:
            self._gates.popitem()[1].release()
        for admitted in self._admitted.values():
            admitted.stop("paused" if paused else "cancelled")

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

    def start(self, context: Any, agent: Agent[Any], tool: Any) -> None:
        native = None
        if not isinstance(tool, FunctionTool):
            native = NativeCall.under_way()
        key, input = _key(context, tool), _input_of(context, tool, native)
        step = self._admitted.pop(key, None)
        if step is None:
            step = self._open(agent, tool, input)
            if step.guard:  # It has no gate, so a block ends the run.
                self._agents.due.append(step.aadmit)
        hear_mcp_errors(tool, note_tool_error)
        inside = step.position_inside()
        call = ToolCall(self._run, step, inside, asyncio.current_task(), running_tool(), native)
        self._running[key] = call
        step.check_input(input)
        step.instead = substitute(step, input)
        has_stand_in = isinstance(getattr(tool, "on_invoke_tool", None), StandIn)
        if step.instead and not (step.absorbs or has_stand_in):
            raise Answered(tool.name, None)
        _tool_call.set(call)
        position.set(inside._replace(find=call.where))

    def end(self, context: Any, tool: Any, result: object) -> None:
        call = self._running.pop(_key(context, tool), None)
        if call is None:
            return
        call.error = call.error or _error_behind(result, call.native)
        if call.step.absorbs is None:  # A decorated function is held to what it returned.
            result = content_of_result(result)
        call.end(result, call.error)
        if self._agents.latest:
            self._check_arguments(call, self._agents.latest, tool, _arguments_in(context))
        violation = violation_in(call.error)
        if violation:
            raise violation  # Strict mode stops the run, though the SDK would go on.

    def settle(self, paused: bool) -> None:
        """End the calls that no hook has ended."""
        for call in self._running.values():
            raised = _raised_in(call.task)
            if raised:
                call.end(None, raised.__cause__ or raised)
            elif paused:
                call.end(None, None, paused=True)
            else:
                call.end(None, asyncio.CancelledError())
        self._running.clear()

    def _open(self, agent: Agent[Any], tool: Any, input: object) -> OpenStep:
        parent = self._agents.step_of(agent)  # A resumed run begins with a tool.
        callee = _callee_of(tool)
        source = source_of(getattr(tool, "__wrapped__", None))
        step = OpenStep(
            self._agents.recording,
            self._agents.specs.find(tool.name, "tool", callee, source),
            input,
            parent,
            kind="tool",
            enforces=("requires",),
            after=index_of(self._agents.model_call),
        )
        step.absorbs = callee
        self._agents.calls_since_reply += index_of(step)
        return step

    def _check_arguments(self, call: ToolCall, caller: OpenStep, tool: Any, sent: Any) -> None:
        """Charge the calling agent with arguments that the tool refused or does not declare."""
        schema = getattr(tool, "params_json_schema", None)
        if call.error is None:
            undeclared = undeclared_in(schema, sent)
            if undeclared:
                warn_of_undeclared(call.step, caller.index, undeclared)
        elif _REFUSED_ARGUMENTS.search(str(call.error)):
            shown = self._agents.recording.snapshot(sent)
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


def _error_behind(result: object, native: NativeCall | None) -> ToolError | None:
    """The failure of a tool whose exception the SDK has turned into text for the model."""
    failure = native and native.failure(result)
    if failure:
        return ToolError(failure)
    if isinstance(result, str) and _ERROR_AS_RESULT.match(result):
        return ToolError(result)
    return None


def _raised_in(task: "asyncio.Task[Any] | None") -> BaseException | None:
    if task is None or not task.done() or task.cancelled():
        return None
    return task.exception()


def _pause_if_unfinished(step: OpenStep, task: "asyncio.Task[Any]") -> None:
    """No hook ends a call that stops for approval, and its siblings may be waiting for it."""
    if not task.cancelled() and task.exception() is None:
        step.stop("paused")
