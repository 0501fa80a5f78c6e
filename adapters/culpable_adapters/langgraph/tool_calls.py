"""A tool call that was handed on without its result. Most providers refuse such a history."""

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from culpable import Check, Step
from culpable._adapt import Json, error_text, quoted
from culpable_adapters.langgraph import insides

if TYPE_CHECKING:
    from culpable_adapters.langgraph.scope import Scope

_CATEGORY = "unanswered_tool_call"
_REFUSAL = re.compile(r"tool[_ ](?:call|use|result)|ToolMessage|function[_ ]call", re.I)

Innermost = Callable[[Step, Callable[[Step], bool]], Step]


def unanswered_calls(
    scope: "Scope", error: BaseException | None, innermost: Innermost
) -> Iterator[Check]:
    steps = scope.recording.steps
    for key in scope.flow.ledger.writers:
        history = insides.value_in(scope.loop, key)
        if not (isinstance(history, list) and history and _is_message(history[-1])):
            continue
        for call_id, (name, place) in _open_calls(history).items():
            parent = scope.parent.index if scope.parent else None
            own = [step for step in steps if step.parent == parent and step.kind == "agent"]
            caller = next((step for step in own if _made(step, key, call_id)), None)
            given = [s for s in own if _holds(s.input, key, call_id) and s.ending != "paused"]
            # A step that answered the other calls, or that handed off, is still the caller's side.
            sender = next((step for step in given if step.goto and _passes(step, key)), caller)
            given = [step for step in given if sender and step.index > sender.index]
            moved_on = [step for step in given if _moves_on(step, key, error)]
            went_on = any(_answer_to(each) is None for each in history[place + 1 :])
            takers = moved_on or (given if went_on or (sender and _hands_off(sender)) else [])
            if not (caller and sender and takers) or _is_known(scope, call_id):
                continue
            if sender.goto:
                author = innermost(sender, lambda step, goto=sender.goto: step.goto == goto)
            else:
                author = innermost(sender, lambda step, k=key, c=call_id: _made(step, k, c))
            yield Check(
                name=_CATEGORY,
                category=_CATEGORY,
                status="fail",
                method="lost",
                step=author.index,
                consumer=takers[0].agent,
                consumer_step=takers[0].index,
                reason=f"the call of {quoted(name)} (id {quoted(call_id)}) has no result in {key!r}",
            )


def _is_known(scope: "Scope", call_id: str) -> bool:
    checks = scope.recording.checks
    return any(c.name == _CATEGORY and f"(id {quoted(call_id)})" in c.reason for c in checks)


def _hands_off(step: Step) -> bool:
    return bool(set(step.goto) - {"__end__"}) and step.ending == "returned" and not step.error


def _passes(step: Step, key: str) -> bool:
    return all(_answer_to(each) is not None for each in _new_in(step, key))


def _moves_on(step: Step, key: str, error: BaseException | None) -> bool:
    if step.error is not None:
        return error is not None and bool(_REFUSAL.search(error_text(error)))
    return not _passes(step, key)


def _new_in(step: Step, key: str) -> list[Json]:
    made, given = _under(step.output, key), _under(step.input, key)
    return [each for each in made if each not in given]


def _under(state: Json, key: str) -> list[Json]:
    value = state.get(key) if isinstance(state, dict) else None
    return value if isinstance(value, list) else [] if value is None else [value]


def _holds(state: Json, key: str, call_id: str) -> bool:
    return any(call.get("id") == call_id for each in _under(state, key) for call in _calls(each))


def _made(step: Step, key: str, call_id: str) -> bool:
    return _holds(step.output, key, call_id) and not _holds(step.input, key, call_id)


def _open_calls(history: list[Any]) -> dict[str, tuple[str, int]]:
    """By id, the tool and the place of each call that has no answer."""
    found = {}
    for place, message in enumerate(history):
        if calls := _calls(message):
            found.update({c.get("id"): (_tool_in(c), place) for c in calls if c.get("id")})
        elif found:
            found.pop(_answer_to(message), None)
    return found  # type: ignore[return-value]


def _is_message(value: Any) -> bool:
    return isinstance(value, BaseMessage | tuple) or (
        isinstance(value, dict) and "content" in value
    )


def _calls(message: Any) -> list[dict[str, Any]]:
    if type(message) is dict:
        calls = message.get("tool_calls")
        return [each for each in calls if isinstance(each, dict)] if isinstance(calls, list) else []
    # `isinstance` is slow on pydantic's models, and a history is long.
    return message.tool_calls if AIMessage in type(message).__mro__ else []  # type: ignore[no-any-return]


def _tool_in(call: dict[str, Any]) -> str:
    function = call.get("function")
    return str((function if isinstance(function, dict) else call).get("name"))


def _answer_to(message: Any) -> Any:
    if isinstance(message, dict):
        return message.get("tool_call_id")
    return message.tool_call_id if isinstance(message, ToolMessage) else None
