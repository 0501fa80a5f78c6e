"""What a node with `retries` is given for its next try, and what is kept of those before."""

import dataclasses
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
)
from langgraph.types import Command

from culpable._adapt import FEEDBACK, Tries, takes_feedback
from culpable_adapters.langgraph.nodes import StepDefinition
from culpable_adapters.langgraph.updates import update_and_goto

_MESSAGES = "messages"


class NodeTries:
    """The tries of one task. A function gets the reasons as `feedback`, and a worker as a message.

    A worker's next try has the calls and results of those before. The answers that were turned
    down, and the reasons, are kept out of the graph's state.
    """

    def __init__(self, definition: StepDefinition, retries: int, state: Any, is_call: bool) -> None:
        self.tries = Tries(retries)
        self.state = state
        self.options: dict[str, Any] = {}
        """Keywords for the node's function."""
        self._definition = definition
        self._is_call = is_call
        self._kept: list[BaseMessage] = []
        self._dropped: list[BaseMessage] = []

    def prepare_next(self, output: Any) -> None:
        """Set `state` and `options` for the try that follows the one which gave `output`."""
        if any(map(takes_feedback, self._definition.functions[:1])):
            feedback = {FEEDBACK: self.tries.feedback}
            if self._is_call:
                args, kwargs = self.state
                self.state = args, kwargs | feedback
            else:
                self.options = feedback
        elif _messages_in(self.state) is not None:
            self._continue_the_conversation(update_and_goto(output)[0])

    def _continue_the_conversation(self, update: Any) -> None:
        history = _messages_in(self.state) or []
        added = _without(_messages_in(update) or [], history)
        answer: list[BaseMessage] = [
            message for message in added[-1:] if isinstance(message, AIMessage)
        ]
        # A resumed task goes through its tries again, and must know these messages by their ids.
        conversation = history + added
        reply_id = f"feedback-{self.tries.left}-{conversation[-1].id if conversation else ''}"
        replies = _replies_to(answer, self.tries.message, reply_id)
        self._kept += _without(added, answer)
        self._dropped += [*answer, *replies]
        changes = {_MESSAGES: conversation + replies}
        is_subgraph = self._definition.is_subgraph
        if is_subgraph and isinstance(update, dict):
            changes = update | changes
        self.tries.carries_on = is_subgraph or bool(self._kept)
        self.state = _changed(self.state, changes)

    def cleaned(self, output: Any) -> Any:
        """Return a try's output with the work of those before it, but not their answers."""
        if isinstance(output, Command):
            if isinstance(output.update, dict) and self._dropped:
                return dataclasses.replace(output, update=self.cleaned(output.update))
            return output
        if not (self._dropped and isinstance(output, dict) and _MESSAGES in output):
            return output
        messages = _without(_messages_in(output) or [], self._dropped)
        return output | {_MESSAGES: [*_without(self._kept, messages), *messages]}


def _replies_to(answer: list[BaseMessage], text: str, id: str) -> list[BaseMessage]:
    """Return the reasons as messages. Providers want each call answered before anything else."""
    calls = [call for message in answer for call in getattr(message, "tool_calls", ())]
    if not calls:
        return [HumanMessage(text, id=id)]
    return [
        ToolMessage(text, tool_call_id=call["id"], status="error", id=f"{id}-{call['id']}")
        for call in calls
    ]


def _messages_in(state: Any) -> list[BaseMessage] | None:
    messages = state.get(_MESSAGES) if isinstance(state, dict) else getattr(state, _MESSAGES, None)
    if messages is None:
        return None
    try:
        return convert_to_messages(messages if isinstance(messages, list) else [messages])
    except (NotImplementedError, ValueError):  # The key holds something other than a chat.
        return None


def _without(messages: list[BaseMessage], others: list[BaseMessage]) -> list[BaseMessage]:
    """Return the messages that are not among `others`. One without an id is known by its fields."""
    ids = {each.id for each in others if each.id}
    return [each for each in messages if each.id not in ids and (each.id or each not in others)]


def _changed(state: Any, changes: dict[str, Any]) -> Any:
    if isinstance(state, dict):
        return state | changes
    known = {key: value for key, value in changes.items() if hasattr(state, key)}
    if dataclasses.is_dataclass(state) and not isinstance(state, type):
        return dataclasses.replace(state, **known)
    return state.model_copy(update=known)
