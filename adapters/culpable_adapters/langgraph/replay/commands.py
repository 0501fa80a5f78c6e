"""Tools that return a `Command`, in a replay.

A framework's own handoff tool acts on nothing, so it runs. Any other is held back, and its command
is made anew from the record. That often holds the whole conversation, which must become this run's.
"""

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool
from langgraph.constants import END
from langgraph.types import Command

from culpable import Step
from culpable._adapt import Json, OpenStep, answered_id, calls_of, is_message, is_result
from culpable._adapt.replay import (
    HANDOFF_MODULES,
    Call,
    CallOverrides,
    Unusable,
    names_reached,
    note_missing,
    rebuilt,
    returning,
)

_WAY_OUT = "if it only hands off, give it effects=False, or else stand in with Repair.function"


class ReplayedCall:
    """One call of a LangChain tool in a replay.

    Args:
        tool: The tool.
        graph: The graph whose node calls it.
        call_id: The id of the model's call in this run, if a model asked for it.
    """

    def __init__(self, tool: BaseTool, graph: Any, call_id: str | None) -> None:
        self.tool, self._graph, self.call_id = tool, graph, call_id
        self._is_offered = False
        self.is_repaired = False
        """Whether a repair gives its result, in which the id of the call is then not this run's."""
        self.command: Command[Any] | None = None
        """What the caller is to get, if the tool was held back and had returned a `Command`."""

    def overrides(self, step: OpenStep, call: Call) -> CallOverrides:
        """Return the overrides of a step. Only the first is this call: the rest lie within it."""
        if self._is_offered:
            return CallOverrides(step, call)
        self._is_offered = True
        if step.record.effects is None and _is_a_frameworks_handoff(self.tool):
            step.set(effects=False)
        return _ToolOverrides(step, call, self)

    def command_from(self, recorded: Step, today: OpenStep) -> Command[Any] | None:
        """Return the recorded step's `Command` as it fits this run, or `None` if it had none."""
        assert today.recording.replay
        steps = today.recording.replay.recorded.steps
        update = recorded.output
        node = _parent_of(recorded, steps)
        if not (recorded.goto or (self.call_id and node and _was_written(update, node))):
            return None
        if isinstance(update, list):
            raise Unusable(
                f"which is held back, its list of Commands cannot be rebuilt; {_WAY_OUT}"
            )
        if recorded.goto and _may_send(self.tool):
            raise Unusable(
                f"which is held back, what it passed on in a Send is not on record; {_WAY_OUT}"
            )
        if isinstance(update, dict):
            then = _state_given_to(recorded, steps)
            now = _state_given_to(today.record, today.recording.steps)
            update = _carried_over(update, then, now, self.call_id)
        return Command(
            update=rebuilt(update, Any, f"the output of {recorded.agent}"),
            goto=list(recorded.goto) or (),  # A `ToolNode` takes `[]` for a list of `Send`.
            graph=Command.PARENT if self._left_its_graph(recorded, steps) else None,
        )

    def _left_its_graph(self, recorded: Step, steps: Sequence[Step]) -> bool:
        """Whether a recorded `Command` was for the parent graph."""
        if any(name not in (*self._graph.nodes, END) for name in recorded.goto):
            return True
        node = _parent_of(recorded, steps)
        host = _parent_of(node, steps) if node else None
        if node is None or host is None:
            return False
        # Such a command ends its graph at once, and is what the node around that graph returns.
        has_gone_on = any(step.parent == host.index for step in steps[node.index + 1 :])
        return not has_gone_on and (host.goto, host.output) == (recorded.goto, node.output)


class _ToolOverrides(CallOverrides):
    """Overrides of a LangChain tool's result."""

    def __init__(self, step: OpenStep, call: Call, replayed: ReplayedCall) -> None:
        super().__init__(step, call)
        self._replayed = replayed

    def repeating(self, recorded: Step) -> Call:
        if self._replayed.call_id:
            _note_lost_writes(recorded, self.step)
        command = self._replayed.command_from(recorded, self.step)
        if command is None:
            return super().repeating(recorded)
        self._replayed.command = command
        self.step.set(goto=recorded.goto)
        return returning(self.call, command.update)

    def replacing(self, recorded: Step | None, value: object) -> Call:
        self._replayed.is_repaired = True
        return super().replacing(recorded, value)

    def calling(self, function: Callable[..., Any]) -> Call:
        self._replayed.is_repaired = True
        return super().calling(function)


def _note_lost_writes(recorded: Step, today: OpenStep) -> None:
    """Note if a tool had written to the state by another way than its result."""
    assert today.recording.replay
    node = _parent_of(recorded, today.recording.replay.recorded.steps)
    if node is None or not node.plumbing or not isinstance(node.output, dict):
        return
    for key in node.writes or ():
        if key not in node.output:
            note_missing(
                today.recording,
                f"{recorded.label} is held back, and what it wrote to {key!r} is not on record; "
                "if it changes only the graph's state, give it effects=False",
            )


def _is_a_frameworks_handoff(tool: BaseTool) -> bool:
    """Whether all of a tool's code is a framework's own way to hand work to an agent.

    Its name and metadata do not tell: the application's handoff tools have the same, and may act.
    """
    if type(tool) is not StructuredTool:
        return False
    functions = [each for each in (tool.func, tool.coroutine) if each]
    # `functools.wraps` would copy `__module__` to the application's wrapper.
    homes = [getattr(each, "__globals__", {}).get("__name__") for each in functions]
    return bool(homes) and all(home in HANDOFF_MODULES for home in homes)


def _may_send(tool: BaseTool) -> bool:
    """Whether a tool's code mentions `Send`, of which the record has only the node."""
    own = vars(tool)
    functions = (own.get("func"), own.get("coroutine"), type(tool)._run, type(tool)._arun)
    return any("Send" in names_reached(each, type(tool)) for each in functions)


def _parent_of(step: Step, steps: Sequence[Step]) -> Step | None:
    return None if step.parent is None else steps[step.parent]


def _was_written(output: Json, node: Step) -> bool:
    """Whether a tool's output went into the state as it was. Data goes in as text."""
    if isinstance(output, list):
        return any(_was_written(each, node) for each in output)
    if not (output and isinstance(output, dict)):
        return False
    return output == node.output or not _answered_in(output).isdisjoint(_answered_in(node.output))


def _answered_in(update: Json) -> set[str | None]:
    """Return the ids of the tool calls that the messages of a state update answer."""
    if not isinstance(update, dict):
        return set()
    lists = (value for value in update.values() if isinstance(value, list))
    return {answered_id(item) for items in lists for item in items if is_result(item)}


def _state_given_to(tool: Step, steps: Sequence[Step]) -> dict[str, Json]:
    """Return the state of the graph when a tool was called, or `{}` if the record lacks it."""
    node = _parent_of(tool, steps)
    if node is None:
        return {}
    given = node.input
    if isinstance(given, dict) and given.get("__type") == "tool_call_with_context":
        given = given.get("state")
    elif isinstance(given, list):  # A router sent the node its call alone.
        earlier = [step for step in steps[: node.index] if step.parent == node.parent]
        given = next((step.input for step in reversed(earlier) if step.kind == "router"), None)
    return given if isinstance(given, dict) else {}


def _carried_over(
    update: dict[str, Json], then: dict[str, Json], now: dict[str, Json], call_id: str | None
) -> dict[str, Json]:
    """Return `update`, with what it had copied from the state `then` copied from `now` instead."""
    has_whole_state = update.keys() >= then.keys()
    carried = {}
    for key, value in update.items():
        if has_whole_state and key in then and key in now and value == then[key]:
            carried[key] = now[key]
        elif isinstance(value, list):
            carried[key] = _list_carried_over(value, then.get(key), now.get(key), call_id)
        else:
            carried[key] = value
    return carried


def _list_carried_over(items: list[Json], then: Json, now: Json, call_id: str | None) -> list[Json]:
    """Return a list from an update, with this run's items in place of those of the old state."""
    if not (isinstance(then, list) and isinstance(now, list)):
        if any(id_of_message(item) and not is_result(item) for item in items):
            raise Unusable(
                "which is held back, the state that its Command passed on is not on record; "
                + _WAY_OUT
            )
        return _answering(items, call_id)
    if then and items[: len(then)] == then:
        return [*now, *_answering(items[len(then) :], call_id)]
    places = {id_of_message(item): place for place, item in enumerate(then) if id_of_message(item)}
    new_items = [item for item in items if id_of_message(item) not in places]
    own = iter(_answering(new_items, call_id))
    carried = []
    for item in items:
        place = places.get(id_of_message(item))
        if place is None:
            carried.append(next(own))
        elif len(now) == len(then) and item == then[place]:
            carried.append(now[place])
        elif len(now) == len(then) and item.get("type") == "remove":
            carried.append(item | {"id": id_of_message(now[place])})
        else:
            raise Unusable(
                "which is held back, its Command had picked or edited messages, and that cannot "
                f"be done to this run's; {_WAY_OUT}"
            )
    return carried


def _answering(items: list[Json], call_id: str | None) -> list[Json]:
    """Return `items`, in which the last result that answers none of them answers `call_id`."""
    if call_id is None:
        return items
    asked = {call["id"] for item in items if is_message(item) for call in calls_of(item)}
    answered = list(items)
    for place in reversed(range(len(items))):
        if is_result(items[place]) and answered_id(items[place]) not in asked:
            answered[place] = items[place] | {"tool_call_id": call_id}
            break
    return answered


def id_of_message(value: Json) -> str | None:
    """Return the id of a LangChain message, and `None` for anything else."""
    is_langchains = isinstance(value, dict) and "response_metadata" in value
    return value["id"] if is_langchains and isinstance(value.get("id"), str) else None
