"""What the SDK's hooks report of one run, as steps."""

import asyncio
import json
import re
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from agents import (
    Agent,
    Handoff,
    InputGuardrailTripwireTriggered,
    ModelResponse,
    OutputGuardrailTripwireTriggered,
    UserError,
)

from culpable import Check, HandoffViolation, Step
from culpable._adapt import OpenStep, Position, is_failure, position
from culpable._adapt.values import ending_of
from culpable_adapters._arguments import breaches_in, refuse_arguments
from culpable_adapters._model_call import recorded_above
from culpable_adapters._specs import Specs, absorbable, input_for
from culpable_adapters._steering import Answered, substitute
from culpable_adapters.openai_agents.mcp import hear_mcp_errors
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
    owner: "Steps"
    step: OpenStep
    inside: Position
    task: "asyncio.Task[Any] | None"
    outer: "_ToolCall | None"
    error: BaseException | None = None
    nested: "Steps | None" = None
    """Of the agent that this tool is."""

    def where(self) -> Position:
        if not self.step.is_open:
            return self.owner.where()
        return self.nested.where() if self.nested else self.inside

    def end(self, output: object, error: BaseException | None, paused: bool = False) -> None:
        if self.nested:
            self.nested.settle(output, error, paused)
        if error is not None:
            self.step.fail(error)
        elif paused:
            self.step.stop("paused")
        else:
            self.step.close(output)


_tool_call: ContextVar[_ToolCall | None] = ContextVar("culpable_tool_call", default=None)


def _running_tool() -> _ToolCall | None:
    call = _tool_call.get()
    while call and not call.step.is_open:
        call = call.outer
    return call


def note_tool_error(error: BaseException) -> None:
    if call := _running_tool():
        call.error = error


def steps_for_nested(hook: str) -> "Steps | None":
    """Whom a hook of an agent that runs as a tool reports to."""
    call = _running_tool()
    if call is None or hook == "on_tool_end":
        return call.owner if call else None
    call.nested = call.nested or call.owner.within(call.inside)
    return call.nested


def violation_in(error: BaseException | None) -> HandoffViolation | None:
    """The SDK turns whatever a tool's hook raises into a `UserError`."""
    while isinstance(error, UserError):
        error = error.__cause__
    return error if isinstance(error, HandoffViolation) else None


class Steps:
    """Each agent's stretch of the run is a step, which holds its model calls, tools and handoff."""

    def __init__(self, here: Position, specs: Specs, model: object) -> None:
        """`model` is that of the run's configuration, which overrides each agent's."""
        self.recording = here.recording
        self.has_answer = False
        self._here = here
        self._specs = specs
        self._override = model
        self._entry = here.enter()
        self._starting: Agent[Any] | None = None
        self._agent: OpenStep | None = None
        self._handoff: tuple[OpenStep, Agent[Any]] | None = None
        """Who made the last one, and to whom."""
        self._inside: Position | None = None
        self._model: OpenStep | None = None
        self._reply: list[dict[str, Any]] = []
        self._tools: dict[object, _ToolCall] = {}
        self._since_model: list[int] = []

    def where(self) -> Position:
        """The position of a guardrail, a hook or a handoff's callback."""
        return self._inside if self._inside and self._agent and self._agent.is_open else self._here

    def within(self, here: Position) -> "Steps":
        return Steps(here, self._specs, self._override)

    def last(self) -> tuple[int, ...]:
        return _index_of(self._agent)

    def beyond(self) -> Position:
        return self._here.after(self._entry, self.last())

    def _step_of(self, agent: Agent[Any], input: object) -> OpenStep:
        """It opens at the first model call, which shows what a filter has left of the input."""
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
        )
        self._inside = step.position_inside()
        if producer and step.index is not None:
            self.recording.link(producer[0], step.index)
        if input is not None:
            step.check_input(input)
        if step.spec.effects and substitute(step, input):
            raise Answered(agent.name, None)
        return step

    def on_agent_start(self, context: Any, agent: Agent[Any]) -> None:
        self._starting = agent

    def on_llm_start(
        self, context: Any, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        parent = self._step_of(agent, input_items)
        model = self._override or agent.model
        name = model if isinstance(model, str) else getattr(model, "model", None)
        name = name if isinstance(name, str) else None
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
        tokens: dict[str, Any] = {
            "tokens_in": usage.input_tokens,
            "tokens_out": usage.output_tokens,
        }
        if self._model:  # Where a provider counts nothing, the SDK says 0.
            self._model.close(self._reply, **(tokens if any(tokens.values()) else {}))
            self._model.set(**_ending(self._model.record, agent, usage.output_tokens))

    def on_tool_start(self, context: Any, agent: Agent[Any], tool: Any) -> None:
        parent = self._step_of(agent, None)  # A resumed run begins with a tool.
        callee = absorbable(getattr(tool, "__wrapped__", None))
        input = input_for(callee, _parsed(getattr(context, "tool_arguments", None)))
        spec = self._specs.find(tool.name, "tool", callee)
        step = OpenStep(
            self.recording, spec, input, parent, kind="tool", after=_index_of(self._model)
        )
        step.absorbs = callee
        hear_mcp_errors(tool, note_tool_error)
        self._since_model += _index_of(step)
        running = _ToolCall(
            self, step, step.position_inside(), asyncio.current_task(), _running_tool()
        )
        self._tools[_key(context, tool)] = running
        step.check_input(input)
        step.instead = call = substitute(step, input)
        if call and not (callee or isinstance(getattr(tool, "on_invoke_tool", None), StandIn)):
            raise Answered(tool.name, None)
        _tool_call.set(running)
        position.set(running.inside._replace(find=running.where))

    def on_tool_end(self, context: Any, agent: Agent[Any], tool: Any, result: object) -> None:
        if call := self._tools.pop(_key(context, tool), None):
            if call.error is None and isinstance(result, str) and _ERROR_AS_RESULT.match(result):
                call.error = ToolError(result)
            call.end(result, call.error)
            if _REFUSED_ARGUMENTS.search(str(call.error or "")) and self._agent:
                shown = self.recording.snapshot(_parsed(getattr(context, "tool_arguments", None)))
                breaches = breaches_in(getattr(tool, "params_json_schema", None), shown)
                refuse_arguments(call.step, self._agent.index, breaches, shown)
            if violation := violation_in(call.error):
                raise violation  # Strict mode stops the run, though the SDK would go on.

    def on_handoff(self, context: Any, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        parent, known = self._step_of(from_agent, None), _handoffs(from_agent)
        calls = (each for each in self._reply if each.get("type") == "function_call")
        call = next((each for each in calls if each.get("name") in known), {})
        name, arguments = call.get("name"), call.get("arguments") or {}
        goto = (to_agent.name,)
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
        self._step_of(agent, None).close(output)

    def settle(self, output: object, error: BaseException | None, paused: bool) -> None:
        """End the steps that no hook has ended."""
        if error is not None and self._tripped(error):
            error = asyncio.CancelledError()
        failed = error is not None and is_failure(error) and self.recording.raiser_of(error) is None
        if failed and self._starting:  # Its instructions raised, say.
            self._step_of(self._starting, None)
        for call in self._tools.values():
            task = call.task
            raised = task.exception() if task and task.done() and not task.cancelled() else None
            if raised:
                call.end(None, raised.__cause__ or raised)
            else:
                call.end(None, None if paused else asyncio.CancelledError(), paused)
        self._tools.clear()
        for step in filter(None, (self._model, self._agent)):
            if error is not None:
                step.fail(error)
            elif paused or output is None:
                step.stop("paused" if paused else "cancelled")
            else:  # An error handler wrote the output.
                step.stop("returned", self.recording.snapshot(output))

    def _tripped(self, error: BaseException) -> bool:
        """A guardrail's tripwire is a failed check: of whoever gave the input, or the output."""
        if not isinstance(
            error, InputGuardrailTripwireTriggered | OutputGuardrailTripwireTriggered
        ):
            return False
        guardrail = error.guardrail_result.guardrail
        name = guardrail.get_name()
        on_input = isinstance(error, InputGuardrailTripwireTriggered)
        feeders = (*_index_of(self._here.parent), *self._entry.after)
        if self._handoff and guardrail in self._handoff[1].input_guardrails:
            feeders = _index_of(self._handoff[0])
        step = max(feeders if on_input else self.last(), default=None)
        reason = f"the guardrail {name} tripped"
        self.recording.add_check(
            Check(name=name, status="fail", step=step, category=name, reason=reason)
        )
        return True


def _index_of(step: OpenStep | None) -> tuple[int, ...]:
    return () if step is None or step.index is None else (step.index,)


def _key(context: Any, tool: Any) -> object:
    return getattr(context, "tool_call_id", None) or id(tool)


def _handoffs(agent: Agent[Any]) -> dict[str, str]:
    """For each tool that hands off, the agent it hands to."""
    return dict(
        (each.tool_name, each.agent_name)
        if isinstance(each, Handoff)
        else (Handoff.default_tool_name(each), each.name)
        for each in agent.handoffs
    )


def _offered(agent: Agent[Any]) -> tuple[str, ...] | None:
    """Its tools and handoffs. `None` if it has MCP servers, whose tools no hook is shown."""
    return None if agent.mcp_servers else (*(tool.name for tool in agent.tools), *_handoffs(agent))


def _ending(model: Step, agent: Agent[Any], tokens_out: int) -> dict[str, str]:
    """The SDK drops the finish reason, but a reply as long as it may be was cut off."""
    limit = agent.model_settings.max_tokens
    return ending_of(
        model.output, model.finish_reason or ("length" if limit and tokens_out >= limit else None)
    )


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
