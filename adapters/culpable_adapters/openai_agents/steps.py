"""What the SDK's hooks report of one run, as steps."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from agents import Agent, FunctionTool, Handoff, ModelResponse, UserError

from culpable import Check, HandoffViolation, Step
from culpable._adapt import OpenStep, Position, is_failure, position
from culpable._adapt.guards import GUARDS, Tries, guarded_specs
from culpable._adapt.specs import Callee, source_of
from culpable._adapt.values import content_of_result, ending_of, guardrails, trimmed_name
from culpable_adapters._arguments import (
    breaches_in,
    refuse_arguments,
    undeclared_in,
    warn_of_undeclared,
)
from culpable_adapters._model_call import recorded_above
from culpable_adapters._specs import Specs, absorbable, input_for
from culpable_adapters._steering import Answered, substitute
from culpable_adapters.openai_agents.gates import Gate, gate_on
from culpable_adapters.openai_agents.guardrails import (
    Decision,
    decisions_in,
    guarded_by,
    guardrail_that_raised,
    tripwire_in,
)
from culpable_adapters.openai_agents.mcp import hear_mcp_errors
from culpable_adapters.openai_agents.native_tools import NativeCall
from culpable_adapters.openai_agents.stand_ins import StandIn

_ERROR_AS_RESULT = re.compile(
    r"An error occurred while (running the tool|parsing tool arguments)"
    r"|Tool '[^']+' timed out after"
)
_REFUSED_ARGUMENTS = re.compile(r"Invalid JSON input for tool|parsing tool arguments")


class ToolError(Exception):
    """A tool failed, and the SDK told the model so."""


@dataclass
class _ToolCall:
    """A tool's step, from the tool's start hook to its end."""

    owner: "Steps"
    step: OpenStep
    inside: Position
    task: "asyncio.Task[Any] | None"
    outer: "_ToolCall | None"
    error: BaseException | None = None
    nested: "Steps | None" = None
    """The steps of the agent that runs as this tool, if one does."""
    native: NativeCall | None = None

    def where(self) -> Position:
        """The position of code that runs in the tool's context."""
        if not self.step.is_open:
            return self.owner.where()
        if self.nested:
            return self.nested.where()
        return self.inside

    def end(self, output: object, error: BaseException | None, paused: bool = False) -> None:
        if self.nested:
            self.nested.settle(output, error, paused)
        if error is not None:
            self.step.fail(error)
        elif paused:
            self.step.stop("paused")
        else:
            self.owner.close(self.step, output)


_tool_call: ContextVar[_ToolCall | None] = ContextVar("culpable_tool_call", default=None)


def _running_tool() -> _ToolCall | None:
    call = _tool_call.get()
    while call and not call.step.is_open:
        call = call.outer
    return call


def note_tool_error(error: BaseException) -> None:
    call = _running_tool()
    if call:
        call.error = error


def steps_for_nested(hook: str) -> "Steps | None":
    """Whom a hook of an agent that runs as a tool reports to."""
    call = _running_tool()
    if call is None:
        return None
    if hook == "on_tool_end":
        return call.owner
    call.nested = call.nested or call.owner.within(call.inside, call.step.record.input)
    return call.nested


watching: ContextVar["Steps | None"] = ContextVar("culpable_sdk_steps", default=None)
"""The steps of the innermost call of a `Runner`."""


async def _admit_call(context: Any, agent: Agent[Any], tool: FunctionTool) -> None:
    steps = watching.get()
    if steps and steps.called_in is not _running_tool():
        steps = steps_for_nested("on_tool_start")
    if steps and not steps.recording.over:
        await steps.admit_call(context, agent, tool)


def violation_in(error: BaseException | None) -> HandoffViolation | None:
    """The violation behind `error`. The SDK wraps what a tool's hook raises in a `UserError`."""
    while isinstance(error, UserError):
        error = error.__cause__
    return error if isinstance(error, HandoffViolation) else None


class Steps:
    """Each agent's stretch of the run is a step, which holds its model calls, tools and handoff."""

    def __init__(self, here: Position, specs: Specs, model: object, given: object) -> None:
        """
        Args:
            here: Where the run's first agent stands.
            specs: What the developer said about its agents and tools.
            model: The model of the run's configuration, which overrides each agent's.
            given: The input of the first agent.
        """
        self.recording = here.recording
        self.has_answer = False
        self._here = here
        self._specs = specs
        self._override = model
        self._given = given
        self._entry = here.enter()
        self._starting: Agent[Any] | None = None
        self._agent: OpenStep | None = None
        self._handoff: tuple[OpenStep, Agent[Any]] | None = None
        """The step that made the last handoff, and the agent that it handed to."""
        self._inside: Position | None = None
        self._model: OpenStep | None = None
        self._reply: list[dict[str, Any]] = []
        self._tools: dict[object, _ToolCall] = {}
        self._since_model: list[int] = []
        self.called_in = _running_tool()
        self.may_retry = False
        """Whether the runner can call the SDK again, with the reasons."""
        self.due: list[Callable[[], Awaitable[None]]] = []
        """The work of guards that the hook which is under way has yet to await."""
        self._tries: dict[str, Tries] = {}
        self._gates: dict[int, Gate] = {}
        self._admitted: dict[object, OpenStep] = {}
        """The steps of the calls that a gate has let through, until they start."""

    def where(self) -> Position:
        """The position of a guardrail, a hook or a handoff's callback."""
        if self._inside and self._agent and self._agent.is_open:
            return self._inside
        return self._here

    def within(self, here: Position, given: object) -> "Steps":
        """The steps of an agent that runs as a tool of this run."""
        return Steps(here, self._specs, self._override, given)

    def last(self) -> tuple[int, ...]:
        """The index of the last agent's step, if there is one."""
        return _index_of(self._agent)

    def beyond(self) -> Position:
        """The position of the code that runs after the last agent."""
        return self._here.after(self._entry, self.last())

    def _step_of(self, agent: Agent[Any], input: object) -> OpenStep:
        """The agent's step, opened if need be.

        It opens at the first model call, which shows what a filter has left of the input.
        """
        if self._agent and self._agent.is_open:
            return self._agent
        producer = self.last()
        self._starting, self._model, self._since_model = None, None, []
        self._agent = step = OpenStep(
            self.recording,
            self._specs.find(agent.name, "agent"),
            input,
            self._here.parent,
            None if producer else self._entry,
            traced=bool(producer),
            wildcard=self._specs.wildcard,
            after=producer or self._entry.after,
            routes=tuple(_handoffs(agent).values()),
            enforces=GUARDS if self.may_retry else ("requires",),
        )
        if step.guard and step.spec.retries:
            tries = self._tries.setdefault(step.record.label, Tries(step.spec.retries))
            tries.carries_on = True
            step.guard.as_try_of(tries)
        self._inside = step.position_inside()
        if producer and step.index is not None:
            self.recording.link(producer[0], step.index)
        if input is not None:
            step.check_input(input)
            if step.guard:
                self.due.append(step.aadmit)
        if step.spec.effects and substitute(step, input):
            raise Answered(agent.name, None)
        return step

    def close(self, step: OpenStep, output: object) -> None:
        """Close a step, and leave its checks to be awaited."""
        step.is_awaited = True
        step.close(output)
        if step.guard:
            self.due.append(step.acheck_output)

    def message_for_another_try(self) -> str | None:
        """What to tell the last agent, if its answer was turned down and it has tries left."""
        step = self._agent
        if step and step.guard and step.guard.wants_another_try():
            return self._tries[step.record.label].message
        return None

    def add_gates(self, agent: Agent[Any]) -> None:
        """Put a gate on each of an agent's tools that a guard may turn down."""
        for tool in agent.tools:
            if isinstance(tool, FunctionTool) and id(tool) not in self._gates:
                spec = self._specs.find(tool.name, "tool", _callee_of(tool))
                if self.recording.overlay:
                    spec = self.recording.overlay.over(spec, False)
                if spec.requires or (self._tries and spec.acts):
                    self._gates[id(tool)] = gate_on(tool, _admit_call)

    async def admit_call(self, context: Any, agent: Agent[Any], tool: FunctionTool) -> None:
        """Open a call's step, and raise a `RuleViolation` unless it may run."""
        key = _key(context, tool)
        if key in self._admitted:  # It was looked at once before it was approved.
            self._admitted.pop(key).stop("cancelled")
        step = self._open_tool(context, agent, tool, None)
        await step.aadmit()
        self._admitted[key] = step

    def on_agent_start(self, context: Any, agent: Agent[Any]) -> None:
        self._starting = agent

    def on_llm_start(
        self, context: Any, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        parent = self._step_of(agent, input_items)
        if guarded_specs:
            self.add_gates(agent)
        model = self._override or agent.model
        name = _name_of(model)
        system = [{"role": "system", "content": system_prompt}] if system_prompt else []
        self._model = step = OpenStep(
            self.recording,
            self._specs.find(name or "model", "model"),
            [*system, *input_items],
            parent,
            kind="model",
            model=name,
            tools=_offered(agent),
            after=tuple(self._since_model) or _index_of(self._model),
        )
        self._since_model = []
        recorded_above.set(lambda: step if step.is_open else None)

    def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        self._reply = [_item(each) for each in response.output]
        usage = response.usage
        if self._model is None:
            return
        if usage.input_tokens or usage.output_tokens:  # The SDK says 0 where nothing was counted.
            self._model.set(tokens_in=usage.input_tokens, tokens_out=usage.output_tokens)
        self._model.close(self._reply)
        self._model.set(**_ending(self._model.record, agent, usage.output_tokens))

    def _open_tool(
        self, context: Any, agent: Agent[Any], tool: Any, native: NativeCall | None
    ) -> OpenStep:
        parent = self._step_of(agent, None)  # A resumed run begins with a tool.
        callee = _callee_of(tool)
        source = source_of(getattr(tool, "__wrapped__", None))
        step = OpenStep(
            self.recording,
            self._specs.find(tool.name, "tool", callee, source),
            _input_of(context, tool, native),
            parent,
            kind="tool",
            enforces=("requires",),
            after=_index_of(self._model),
        )
        step.absorbs = callee
        self._since_model += _index_of(step)
        return step

    def on_tool_start(self, context: Any, agent: Agent[Any], tool: Any) -> None:
        native = None
        if not isinstance(tool, FunctionTool):
            native = NativeCall.under_way()
        step = self._admitted.pop(_key(context, tool), None)
        if step is None:
            step = self._open_tool(context, agent, tool, native)
            if step.guard:  # It has no gate, so a block ends the run.
                self.due.append(step.aadmit)
        callee, input = step.absorbs, _input_of(context, tool, native)
        hear_mcp_errors(tool, note_tool_error)
        running = _ToolCall(
            self, step, step.position_inside(), asyncio.current_task(), _running_tool()
        )
        running.native = native
        self._tools[_key(context, tool)] = running
        step.check_input(input)
        step.instead = call = substitute(step, input)
        if call and not (callee or isinstance(getattr(tool, "on_invoke_tool", None), StandIn)):
            raise Answered(tool.name, None)
        _tool_call.set(running)
        position.set(running.inside._replace(find=running.where))

    def on_tool_end(self, context: Any, agent: Agent[Any], tool: Any, result: object) -> None:
        call = self._tools.pop(_key(context, tool), None)
        if call is None:
            return
        call.error = call.error or _error_behind(result, call.native)
        if call.step.absorbs is None:  # A decorated function is held to what it returned.
            result = content_of_result(result)
        call.end(result, call.error)
        if self._agent:
            self._check_arguments(call, self._agent, tool, _arguments_in(context))
        violation = violation_in(call.error)
        if violation:
            raise violation  # Strict mode stops the run, though the SDK would go on.

    def _check_arguments(self, call: _ToolCall, caller: OpenStep, tool: Any, sent: Any) -> None:
        """Charge the calling agent with arguments that the tool refused or does not declare."""
        schema = getattr(tool, "params_json_schema", None)
        if call.error is None:
            undeclared = undeclared_in(schema, sent)
            if undeclared:
                warn_of_undeclared(call.step, caller.index, undeclared)
        elif _REFUSED_ARGUMENTS.search(str(call.error)):
            shown = self.recording.snapshot(sent)
            refuse_arguments(call.step, caller.index, breaches_in(schema, shown), shown)

    def on_handoff(self, context: Any, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        parent, known = self._step_of(from_agent, None), _handoffs(from_agent)
        calls = (each for each in self._reply if each.get("type") == "function_call")
        call = next((each for each in calls if each.get("name") in known), {})
        name, arguments = call.get("name"), call.get("arguments") or {}
        goto = (trimmed_name(to_agent.name),)
        step = OpenStep(
            self.recording,
            self._specs.find(name or Handoff.default_tool_name(to_agent), "handoff"),
            arguments,
            parent,
            kind="router",
            after=tuple(self._since_model) or _index_of(self._model),
        )
        step.check_input(arguments)
        step.close(arguments, goto=goto)
        # Not `close`: `returns` is a contract on the final output, which it has left to another.
        parent.set(goto=goto)
        self._handoff = parent, to_agent
        parent.stop("returned", self.recording.snapshot(arguments or _text_in(self._reply)))

    def on_agent_end(self, context: Any, agent: Agent[Any], output: object) -> None:
        self.has_answer = True
        self.close(self._step_of(agent, None), output)

    def settle(
        self, output: object, error: BaseException | None, paused: bool, result: object = None
    ) -> None:
        """End the steps that no hook has ended, and add those of the guardrails."""
        while self._gates:
            self._gates.popitem()[1].release()
        for admitted in self._admitted.values():
            admitted.stop("paused" if paused else "cancelled")
        if not paused:  # The result of the resumed run has these decisions too.
            for decision in decisions_in(result, error):
                self._add_decision(decision)
        if error is not None and self._was_ended_by_a_guardrail(error):
            error = asyncio.CancelledError()
        failed = (
            error is not None
            and is_failure(error)
            and self.recording.crashes.raiser_of(error) is None
        )
        if failed and self._starting:  # Its instructions raised, say.
            self._step_of(self._starting, None)
        for call in self._tools.values():
            raised = _raised_in(call.task)
            if raised:
                call.end(None, raised.__cause__ or raised)
            elif paused:
                call.end(None, None, paused=True)
            else:
                call.end(None, asyncio.CancelledError())
        self._tools.clear()
        for step in filter(None, (self._model, self._agent)):
            if error is not None:
                step.fail(error)
            elif paused:
                step.stop("paused")
            elif output is None:
                step.stop("cancelled")
            else:  # An error handler wrote the output.
                step.stop("returned", self.recording.snapshot(output))

    def _add_decision(self, decision: Decision) -> None:
        """A guardrail is a step if it tripped, or if `agents=` has something to hold it to."""
        guardrail = decision.guardrail
        if isinstance(guardrail, Gate):
            return
        if decision.tripped or guardrail.get_name() in self._specs.given:
            guards, info = str(guarded_by(guardrail)), decision.output.output_info
            step = self._step_of_guardrail(guardrail, decision.agent_output)
            step.close(guardrails.decision(guards, decision.tripped, info))

    def _step_of_guardrail(self, guardrail: Any, agent_output: object) -> OpenStep:
        spec = self._specs.find(guardrail.get_name(), "guardrail")
        judged: object = self._reply  # A tool's guardrail is told of one of these calls.
        if guarded_by(guardrail) == "output":
            judged = agent_output
        elif guarded_by(guardrail) == "input":
            judged = self._given
        return OpenStep(
            self.recording,
            replace(spec, role=guardrails.ROLE),
            judged,
            self._here.parent,
            after=self._before(guardrail),
        )

    def _before(self, guardrail: Any) -> tuple[int, ...]:
        """The steps whose work a guardrail judged. There are none for the run's own input."""
        if guarded_by(guardrail) != "input":
            return self.last()
        if self._handoff and guardrail in self._handoff[1].input_guardrails:
            return _index_of(self._handoff[0])
        return self._entry.after

    def _was_ended_by_a_guardrail(self, error: BaseException) -> bool:
        """Whether a guardrail raised `error` or tripped. If so, this records who answers for it."""
        tripwire = tripwire_in(error)
        if tripwire is None:
            return self._fail_guardrail(error)
        guardrail = tripwire.guardrail
        if guarded_by(guardrail) not in ("input", "output"):
            return False  # The error shows in the step of the tool, or of its agent.
        # A tripwire is a failed check of whoever gave the input or the output.
        name = guardrail.get_name()
        giver = max(self._before(guardrail) or _index_of(self._here.parent), default=None)
        reason = f"the guardrail {name} tripped"
        self.recording.add_check(
            Check(name=name, status="fail", step=giver, category=name, reason=reason)
        )
        return True

    def _fail_guardrail(self, error: BaseException) -> bool:
        """Whether a guardrail's own function raised `error`. If so, its step fails with it."""
        if not is_failure(error) or self.recording.crashes.raiser_of(error) is not None:
            return False
        guardrail = guardrail_that_raised(error)
        if guardrail is None:
            return False
        answer = self._agent.record.output if self._agent else None
        self._step_of_guardrail(guardrail, answer).fail(error)
        return True


def _callee_of(tool: Any) -> Callee | None:
    return absorbable(getattr(tool, "__wrapped__", None), is_tool=True)


def _input_of(context: Any, tool: Any, native: NativeCall | None) -> Any:
    arguments = _arguments_in(context)
    if native and arguments is None:
        arguments = native.arguments()
    return input_for(_callee_of(tool), arguments)


def _error_behind(result: object, native: NativeCall | None) -> ToolError | None:
    """The failure of a tool whose exception the SDK has turned into text for the model."""
    failure = native.failure(result) if native else None
    if failure:
        return ToolError(failure)
    if isinstance(result, str) and _ERROR_AS_RESULT.match(result):
        return ToolError(result)
    return None


def _raised_in(task: "asyncio.Task[Any] | None") -> BaseException | None:
    if task is None or not task.done() or task.cancelled():
        return None
    return task.exception()


def _name_of(model: object) -> str | None:
    """The name of a model that is given as a name, or as one of the SDK's `Model`s."""
    name = getattr(model, "model", model)
    if isinstance(name, str):
        return name
    return None


def _arguments_in(context: Any) -> Any:
    return _parsed(getattr(context, "tool_arguments", None))


def _index_of(step: OpenStep | None) -> tuple[int, ...]:
    return () if step is None or step.index is None else (step.index,)


def _key(context: Any, tool: Any) -> object:
    return getattr(context, "tool_call_id", None) or id(tool)


def _handoffs(agent: Agent[Any]) -> dict[str, str]:
    """For each tool that hands off, the agent it hands to."""
    targets = {}
    for each in agent.handoffs:
        if isinstance(each, Handoff):
            targets[each.tool_name] = trimmed_name(each.agent_name)
        else:
            targets[Handoff.default_tool_name(each)] = trimmed_name(each.name)
    return targets


def _offered(agent: Agent[Any]) -> tuple[str, ...] | None:
    """An agent's tools and handoffs. `None` if it has MCP servers, whose tools no hook is shown."""
    if agent.mcp_servers:
        return None
    return (*(tool.name for tool in agent.tools), *_handoffs(agent))


def _ending(model: Step, agent: Agent[Any], tokens_out: int) -> dict[str, str]:
    """How a model's reply ended, which the SDK does not pass on."""
    reason, limit = model.finish_reason, agent.model_settings.max_tokens
    if reason is None and limit and tokens_out >= limit:
        reason = "length"
    return ending_of(model.output, reason)


def _parsed(arguments: Any) -> Any:
    try:
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return arguments


def _item(output: Any) -> dict[str, Any]:
    item = {key: value for key, value in dict(output).items() if value is not None}
    if item.get("type") == "function_call":
        item["arguments"] = _parsed(item.get("arguments"))
    return item


def _text_in(reply: list[dict[str, Any]]) -> str | None:
    messages = (item for item in reply if item.get("type") == "message")
    parts = (part for message in messages for part in message.get("content", ()))
    return "".join(getattr(part, "text", "") for part in parts) or None
