"""Errors that went to the model as a tool's result, where no tool's step shows them."""

from collections.abc import Iterator, Sequence
from typing import Any

from culpable import Check, Step
from culpable._adapt.values import Json, Problem, error_in, is_traced, quoted, shortened, snapshot
from culpable_adapters.langgraph.tracking.context import GraphContext

_NAME = "tool_result"


def swallowed_errors(
    context: GraphContext, key: str, history: list[dict[str, Any]]
) -> Iterator[Check]:
    """Those of a tool that does not exist, or that a node runs by itself, if none recovered."""
    results = [message for message in history if "tool_call_id" in message]
    if not results:
        return
    recording, parent = context.recording, context.parent.index if context.parent else None
    calls = (call for message in history for call in message.get("tool_calls") or ())
    tools = {call.get("id"): call.get("name") for call in calls if isinstance(call, dict)}
    recorded = {name for s in recording.steps if s.kind == "tool" for name in (s.agent, *s.aliases)}
    own = [step for step in recording.steps if step.parent == parent and step.kind == "agent"]
    answered = set()
    for result in reversed(results):
        call_id, text = result["tool_call_id"], str(result.get("content"))
        tool = result.get("name") or tools.get(call_id)
        if result.get("status") != "error" and not error_in(result.get("content")):
            answered.add(tool)
            continue
        is_unknown = "is not a valid tool" in text
        if tool in recorded or tool in answered or (is_unknown and answered):
            continue
        field = "id" if is_unknown else "tool_call_id"
        step = next((s for s in own if _wrote(s, key, field, call_id)), None)
        start = f"the call of {quoted(tool)} (id {quoted(call_id)}) ended in an error: "
        if step is None or any(check.reason.startswith(start) for check in recording.checks):
            continue
        found: dict[str, Any] = {"category": "tool_error"}
        if is_unknown:
            taker = next((s for s in own if _wrote(s, key, "tool_call_id", call_id)), step)
            problem = Problem(path="name", expected="a tool that exists", got=snapshot(tool))
            found = {"category": "unknown_tool", "problems": (problem,)}
            if taker is not step:
                found |= {"consumer": taker.agent, "consumer_step": taker.index}
        elif _is_a_decision(step, recording.steps):
            continue
        reason = start + shortened(recording.snapshot(text), 300)
        yield Check(
            name=_NAME, status="fail", method="error", step=step.index, reason=reason, **found
        )


def _is_a_decision(step: Step, steps: Sequence[Step]) -> bool:
    """A person, or a limit that the application set, turned the call down."""
    if step.plumbing or any(steps[i].ending == "paused" for i in step.after):
        return True
    # A subgraph has had its own say on what happened within it.
    return any(each.parent == step.index and is_traced(each) for each in steps)


def _wrote(step: Step, key: str, field: str, call_id: Any) -> bool:
    return _holds(step.output, key, field, call_id) and not _holds(step.input, key, field, call_id)


def _holds(state: Json, key: str, field: str, call_id: Any) -> bool:
    value = state.get(key) if isinstance(state, dict) else None
    for message in value if isinstance(value, list) else [value]:
        if isinstance(message, dict):
            holders = message.get("tool_calls") or () if field == "id" else [message]
            if any(isinstance(each, dict) and each.get(field) == call_id for each in holders):
                return True
    return False
