"""A tool call that was handed on without its result. Most providers refuse such a history."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from culpable import Check, Step
from culpable._adapt.values import Json, error_text, quoted
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.tracking.context import GraphContext
from culpable_adapters.langgraph.tracking.tool_results import swallowed_errors

_CATEGORY = "unanswered_tool_call"
_REFUSAL = re.compile(r"tool[_ ](?:call|use|result)|ToolMessage|function[_ ]call", re.I)

Innermost = Callable[[Step, Callable[[Step], bool]], Step]


def hidden_in_messages(
    context: GraphContext, error: BaseException | None, innermost: Innermost
) -> Iterator[Check]:
    for key in context.ledger.writers:
        history = pregel.value_in(context.loop, key)
        if type(history) is not list or not history:
            continue
        if not (isinstance(history[-1], tuple) or "content" in _fields_of(history[-1])):
            continue
        messages = list(map(_fields_of, history))
        for call in _open_calls(key, messages):
            if check := call.handed_on(context, error, innermost):
                yield check
        yield from swallowed_errors(context, key, messages)


def _open_calls(key: str, history: list[dict[str, Any]]) -> list["_OpenCall"]:
    found: dict[Any, tuple[dict[str, Any], int]] = {}
    for place, message in enumerate(history):
        if message.get("tool_calls"):
            found |= {each["id"]: (each, place) for each in _calls(message)}
        elif found:
            found.pop(message.get("tool_call_id"), None)
    return [
        _OpenCall(key, call, not all(map(_is_result, history[place + 1 :])))
        for call, place in found.values()
    ]


class _OpenCall:
    def __init__(self, key: str, call: dict[str, Any], is_buried: bool) -> None:
        """`is_buried` says that the conversation has gone on since."""
        function = call.get("function")
        tool = (function if isinstance(function, dict) else call).get("name")
        self._key, self._id, self._is_buried = key, call["id"], is_buried
        self._reason = f"the call of {quoted(tool)} (id {quoted(self._id)}) has no result"

    def handed_on(
        self, context: GraphContext, error: BaseException | None, innermost: Innermost
    ) -> Check | None:
        """`None` if it was made in an earlier run, or may be left for the client to answer."""
        recording, parent = context.recording, context.parent.index if context.parent else None
        own = [step for step in recording.steps if step.parent == parent and step.kind == "agent"]
        caller = next(filter(self._is_made_by, own), None)
        if caller is None or any(check.reason == self._reason for check in recording.checks):
            return None
        given = [step for step in own if self._is_in(step.input) and step.ending != "paused"]
        # A step that routed the run and said nothing, such as a handoff tool, is the sender.
        sender = next((step for step in given if _hands_off(step) and self._is_mute(step)), caller)
        given = [step for step in given if step.index > sender.index]
        takers = [step for step in given if self._goes_on(step, error)]
        if not takers and (self._is_buried or (_hands_off(sender) and error is None)):
            takers = given
        if not takers:
            return None
        author = innermost(
            sender, lambda s: s.goto == sender.goto if sender.goto else self._is_made_by(s)
        )
        return Check(
            name=_CATEGORY,
            category=_CATEGORY,
            status="fail",
            method="lost",
            step=author.index,
            consumer=takers[0].agent,
            consumer_step=takers[0].index,
            reason=self._reason,
        )

    def _goes_on(self, step: Step, error: BaseException | None) -> bool:
        if step.error is not None:
            return error is not None and bool(_REFUSAL.search(error_text(error)))
        return not self._is_mute(step)

    def _is_mute(self, step: Step) -> bool:
        """It added nothing to the conversation but results."""
        given = self._messages_in(step.input)
        return all(_is_result(each) or each in given for each in self._messages_in(step.output))

    def _is_made_by(self, step: Step) -> bool:
        return self._is_in(step.output) and not self._is_in(step.input)

    def _is_in(self, state: Json) -> bool:
        return any(c["id"] == self._id for each in self._messages_in(state) for c in _calls(each))

    def _messages_in(self, state: Json) -> list[Json]:
        value = state.get(self._key) if isinstance(state, dict) else None
        return value if isinstance(value, list) else [] if value is None else [value]


def _hands_off(step: Step) -> bool:
    return any(name != "__end__" for name in step.goto)


def _fields_of(message: Any) -> dict[str, Any]:
    return message if type(message) is dict else getattr(message, "__dict__", {})


def _is_result(message: Json) -> bool:
    return isinstance(message, dict) and bool(message.get("tool_call_id"))


def _calls(message: Json) -> list[dict[str, Any]]:
    calls = message.get("tool_calls") if isinstance(message, dict) else None
    listed = calls if isinstance(calls, list) else []
    return [each for each in listed if isinstance(each, dict) and isinstance(each.get("id"), str)]
