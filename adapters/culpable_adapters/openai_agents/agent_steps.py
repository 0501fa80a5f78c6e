"""The steps of a run's agents, with their model calls and handoffs."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from agents import Agent, Handoff, ModelResponse

from culpable._adapt import (
    GUARDS,
    OpenStep,
    Position,
    Tries,
    ending_of,
    guarded,
    is_failure,
    trimmed_name,
)
from culpable_adapters._model_call import recorded_above
from culpable_adapters._specs import Specs
from culpable_adapters._steering import Answered, substitute

HOOK = "a hook of the Agents SDK"
"""What a gap says was not recorded, after a fault of ours."""


class AgentSteps:
    """Records each agent as a step, from its first model call until it answers or hands off.

    Args:
        here: Where the run's first agent stands.
        specs: What the developer said about the agents and tools.
        model: The model of the run's configuration, which overrides each agent's.
    """

    def __init__(self, here: Position, specs: Specs, model: object) -> None:
        self.recording = here.recording
        self.here = here
        self.entry = here.enter()
        self.specs = specs
        self.model_override = model
        self.may_retry = False
        """Whether the runner can call the SDK again, with the reasons."""
        self.due: list[Callable[[], Awaitable[None]]] = []
        """The work of guards that the hook which is under way has yet to await."""
        self.has_answer = False
        """Whether the last agent has answered, which a `final_output` of `None` leaves open."""
        self.tries: dict[str, Tries] = {}
        self.starting: Agent[Any] | None = None
        """An agent that has started, and has no step yet."""
        self.latest: OpenStep | None = None
        """The step of the agent that is at work, or else of the last one that was."""
        self.model_call: OpenStep | None = None
        """That agent's latest model call."""
        self.reply: list[dict[str, Any]] = []
        """The items of the latest model call's output."""
        self.calls_since_reply: list[int] = []
        self.handoff: tuple[OpenStep, Agent[Any]] | None = None
        """The step that made the last handoff, and the agent that it handed to."""
        self._inside: Position | None = None

    def where(self) -> Position:
        """The position of a guardrail, a hook or a handoff's callback."""
        if self._inside and self.latest and self.latest.is_open:
            return self._inside
        return self.here

    def last(self) -> tuple[int, ...]:
        """The index of the last agent's step, if there is one."""
        return index_of(self.latest)

    def beyond(self) -> Position:
        """The position of the code that runs after the last agent."""
        return self.here.after(self.entry, self.last())

    def step_of(self, agent: Agent[Any], input: object = None) -> OpenStep:
        """The agent's step, opened if need be.

        It opens at the first model call, which shows what a filter has left of the input.
        """
        if self.latest and self.latest.is_open:
            return self.latest
        producer = self.last()
        self.starting, self.model_call, self.calls_since_reply = None, None, []
        self.latest = step = OpenStep(
            self.recording,
            self.specs.find(agent.name, "agent"),
            input,
            self.here.parent,
            None if producer else self.entry,
            traced=bool(producer),
            wildcard=self.specs.wildcard,
            after=producer or self.entry.after,
            routes=tuple(_handoffs(agent).values()),
            enforces=GUARDS if self.may_retry else ("requires",),
        )
        if step.guard and step.spec.retries:
            tries = self.tries.setdefault(step.record.label, Tries(step.spec.retries))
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

    def on_agent_start(self, context: Any, agent: Agent[Any]) -> None:
        self.starting = agent

    def on_agent_end(self, context: Any, agent: Agent[Any], output: object) -> None:
        self.has_answer = True
        self.close(self.step_of(agent), output)

    def close(self, step: OpenStep, output: object) -> None:
        """Close a step, and leave its checks to be awaited."""
        step.is_awaited = True
        step.close(output)
        if step.guard:
            self.due.append(step.acheck_output)

    def message_for_another_try(self) -> str | None:
        """What to tell the last agent, if its answer was turned down and it has tries left."""
        step = self.latest
        if step and step.guard and step.guard.wants_another_try():
            return self.tries[step.record.label].message
        return None

    @guarded(HOOK)
    def open_model_call(
        self, agent: Agent[Any], instructions: str | None, items: list[Any]
    ) -> None:
        parent = self.step_of(agent)
        name = _name_of(self.model_override or agent.model)
        prompt = items
        if instructions:
            prompt = [{"role": "system", "content": instructions}, *items]
        self.model_call = step = OpenStep(
            self.recording,
            self.specs.find(name or "model", "model"),
            prompt,
            parent,
            kind="model",
            model=name,
            tools=_offered(agent),
            after=self._latest_work(),
        )
        self.calls_since_reply = []
        recorded_above.set(lambda: step if step.is_open else None)

    def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        self.reply = [_item(item) for item in response.output]
        step, usage = self.model_call, response.usage
        if step is None:
            return
        if usage.input_tokens or usage.output_tokens:  # The SDK says 0 where nothing was counted.
            step.set(tokens_in=usage.input_tokens, tokens_out=usage.output_tokens)
        step.close(self.reply)
        # The SDK does not pass on why a model stopped.
        reason, limit = step.record.finish_reason, agent.model_settings.max_tokens
        if reason is None and limit and usage.output_tokens >= limit:
            reason = "length"
        step.set(**ending_of(step.record.output, reason))

    def on_handoff(self, context: Any, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        parent = self.step_of(from_agent)
        call = _handoff_call_in(self.reply, from_agent)
        name = call.get("name") or Handoff.default_tool_name(to_agent)
        arguments = call.get("arguments") or {}
        goto = (trimmed_name(to_agent.name),)
        step = OpenStep(
            self.recording,
            self.specs.find(name, "handoff"),
            arguments,
            parent,
            kind="router",
            after=self._latest_work(),
        )
        step.check_input(arguments)
        step.close(arguments, goto=goto)
        # Not `close`: `returns` is a contract on the final output, which it has left to another.
        parent.set(goto=goto)
        self.handoff = parent, to_agent
        parent.stop("returned", self.recording.snapshot(arguments or _text_in(self.reply)))

    def settle(self, output: object, error: BaseException | None, paused: bool) -> None:
        """End the model call and the agent, if no hook has ended them."""
        for step in filter(None, (self.model_call, self.latest)):
            if error is not None:
                step.fail(error)
            elif paused:
                step.stop("paused")
            elif output is None:
                step.stop("cancelled")
            elif step.is_open:  # An error handler wrote the output.
                step.stop("returned", self.recording.snapshot(output))

    def no_step_raised(self, error: BaseException | None) -> bool:
        """Whether `error` is a failure that no step answers for yet."""
        if error is None or not is_failure(error):
            return False
        return self.recording.crashes.raiser_of(error) is None

    def _latest_work(self) -> tuple[int, ...]:
        """The tool calls since the model's last reply, or else that reply."""
        return tuple(self.calls_since_reply) or index_of(self.model_call)


def index_of(step: OpenStep | None) -> tuple[int, ...]:
    """A step's index as a value for `after`. It is empty if there is no such step on record."""
    if step is None or step.index is None:
        return ()
    return (step.index,)


def parsed_arguments(arguments: Any) -> Any:
    """The value that a call's arguments spell as JSON, or else their text."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return arguments


def _name_of(model: object) -> str | None:
    """The name of a model that is given as a name, or as one of the SDK's `Model`s."""
    name = getattr(model, "model", model)
    if isinstance(name, str):
        return name
    return None


def _handoffs(agent: Agent[Any]) -> dict[str, str]:
    """For each tool that hands off, the agent it hands to."""
    targets = {}
    for handoff in agent.handoffs:
        if isinstance(handoff, Handoff):
            targets[handoff.tool_name] = trimmed_name(handoff.agent_name)
        else:
            targets[Handoff.default_tool_name(handoff)] = trimmed_name(handoff.name)
    return targets


def _offered(agent: Agent[Any]) -> tuple[str, ...] | None:
    """An agent's tools and handoffs. `None` if it has MCP servers, whose tools no hook is shown."""
    if agent.mcp_servers:
        return None
    return (*(tool.name for tool in agent.tools), *_handoffs(agent))


def _item(output: Any) -> dict[str, Any]:
    """An item of a reply, without its empty fields and with its arguments parsed."""
    item = {key: value for key, value in dict(output).items() if value is not None}
    if item.get("type") == "function_call":
        item["arguments"] = parsed_arguments(item.get("arguments"))
    return item


def _handoff_call_in(reply: list[dict[str, Any]], agent: Agent[Any]) -> dict[str, Any]:
    """The first call in a reply of one of the agent's handoffs, or else an empty one."""
    handoffs = _handoffs(agent)
    for item in reply:
        if item.get("type") == "function_call" and item.get("name") in handoffs:
            return item
    return {}


def _text_in(reply: list[dict[str, Any]]) -> str | None:
    messages = (item for item in reply if item.get("type") == "message")
    parts = (part for message in messages for part in message.get("content", ()))
    return "".join(getattr(part, "text", "") for part in parts) or None
