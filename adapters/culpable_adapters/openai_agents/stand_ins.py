"""What a replay runs in place of the real thing: copies of agents and tools, and a session."""

import copy
import functools
import inspect
import weakref
from typing import Any

from agents import Agent, FunctionTool, Handoff, HostedMCPTool, function_tool
from agents.tool import maybe_invoke_function_tool_failure_error_function

from culpable import Run
from culpable._adapt import Json, Recording, current, marks_in, trimmed_name
from culpable._adapt.replay import note_missing
from culpable._adapt.specs import callee_of
from culpable_adapters._steering import Unsteerable

_BESIDE_THE_INPUT = ("context", "conversation_id", "previous_response_id")

_sessions: weakref.WeakKeyDictionary[Recording, dict[object, "ScratchSession"]] = (
    weakref.WeakKeyDictionary()
)


def call_context(options: dict[str, Any]) -> Json:
    """The value of `Run.context`: which options a rerun must be given again, if any."""
    given = [name for name in _BESIDE_THE_INPUT if options.get(name) is not None]
    return {"given": given} if given else None


def for_replay(
    agent: Agent[Any], input: Any, options: dict[str, Any], recording: Recording
) -> tuple[Agent[Any], dict[str, Any]]:
    """The agent and the options with which a replay calls the SDK's runner."""
    assert recording.replay
    recorded = recording.replay.recorded
    if options.get("conversation_id"):
        raise Unsteerable("a replay would add to the conversation that the server keeps")
    was_given: Any = ()
    if isinstance(recorded.context, dict):
        was_given = recorded.context.get("given", ())
    for name in was_given:
        if options.get(name) is None:
            note_missing(recording, f"the run was given {name}=, and the pipeline does not pass it")
    session = options.get("session")
    is_a_turn = recorded.thread is not None and recorded.name == trimmed_name(agent.name)
    if session is not None or is_a_turn:
        scratch = _sessions.setdefault(recording, {})
        key = getattr(session, "session_id", recorded.thread)
        if key not in scratch:
            scratch[key] = ScratchSession(str(key), _history(agent, input, recorded, recording))
        options = options | {"session": scratch[key]}
    return _with_stand_ins(agent, {}), options


def _history(agent: Agent[Any], input: Any, recorded: Run, recording: Recording) -> list[Any]:
    """The items that the agent had been given from its session, before the new input."""
    name = trimmed_name(agent.name)
    seen = next((step.input for step in recorded.steps if step.agent == name), None)
    if not isinstance(seen, list):
        note_missing(recording, "what its session held is not on record")
        return []
    new_items = len(input) if isinstance(input, list) else 1
    history = seen[: max(len(seen) - new_items, 0)]
    if marks_in(history):
        raise Unsteerable("part of what its session held was cut from the record, or redacted")
    return copy.deepcopy(history)


class ScratchSession:
    """A session in memory, so that a replay neither reads nor changes the real one."""

    session_settings = None

    def __init__(self, session_id: str, items: list[Any]) -> None:
        self.session_id = session_id
        self._items = items

    async def get_items(self, limit: int | None = None) -> list[Any]:
        if limit is None:
            return list(self._items)
        return self._items[max(len(self._items) - limit, 0) :]

    async def add_items(self, items: list[Any]) -> None:
        self._items += items

    async def pop_item(self) -> Any:
        return self._items.pop() if self._items else None

    async def clear_session(self) -> None:
        self._items.clear()


class StandIn:
    """A tool's `on_invoke_tool`, which does what the replay chose for its step."""

    def __init__(self, tool: FunctionTool) -> None:
        self._tool = tool

    async def __call__(self, context: Any, arguments: str) -> Any:
        here = current()
        if not (here and here.parent and here.parent.instead):
            return await self._tool.on_invoke_tool(context, arguments)
        function, args, kwargs = here.parent.instead
        try:
            await self._validate(context, arguments)
            output = function(*args, **kwargs)
            if inspect.isawaitable(output):
                return await output
            return output
        except Exception as error:
            message = await maybe_invoke_function_tool_failure_error_function(
                function_tool=self._tool, context=context, error=error
            )
            if message is None:
                raise
            return message

    async def _validate(self, context: Any, arguments: str) -> None:
        """Raise what the SDK would, if the tool's parameters do not take these arguments."""
        original = getattr(self._tool, "__wrapped__", None)
        if original is None:
            return

        @functools.wraps(original)
        async def nothing(*_args: Any, **_kwargs: Any) -> None:
            return None

        options: dict[str, Any] = {"strict_mode": False, "failure_error_function": None}
        disarmed = function_tool(nothing, name_override=self._tool.name, **options)
        await disarmed.on_invoke_tool(context, arguments)


def _with_stand_ins(agent: Agent[Any], copies: dict[int, tuple[Any, Any]]) -> Agent[Any]:
    """A copy of an agent, and of those it hands to, with stand-ins for their tools.

    `copies` holds each original beside its copy, since handoffs may go round in a circle.
    """
    if id(agent) in copies:
        return copies[id(agent)][1]  # type: ignore[no-any-return]
    twin = copy.copy(agent)
    copies[id(agent)] = agent, twin
    twin.tools = [_tool_with_stand_in(tool) for tool in agent.tools]
    twin.handoffs = [_handoff_to_copy(handoff, copies) for handoff in agent.handoffs]
    return twin


def _tool_with_stand_in(tool: Any) -> Any:
    if isinstance(tool, HostedMCPTool):
        raise Unsteerable(
            "the provider runs the tools of a HostedMCPTool, where a replay cannot hold them back"
        )
    if not isinstance(tool, FunctionTool) or callee_of(getattr(tool, "__wrapped__", None)):
        return tool
    twin = copy.copy(tool)
    twin.on_invoke_tool = StandIn(tool)
    return twin


def _handoff_to_copy(handoff: Any, copies: dict[int, tuple[Any, Any]]) -> Any:
    if not isinstance(handoff, Handoff):
        return _with_stand_ins(handoff, copies)

    async def invoke(context: Any, arguments: str) -> Agent[Any]:
        return _with_stand_ins(await handoff.on_invoke_handoff(context, arguments), copies)

    twin = copy.copy(handoff)
    twin.on_invoke_handoff = invoke
    return twin
