"""Pydantic AI's saved messages, as `all_messages_json()` writes them, turned into chat messages."""

from typing import Any

from culpable._model import Json
from culpable._model.values.messages import Message
from culpable._model.values.parsing import as_dict, as_list, parsed

_OUTPUT_TOOL = "final_result"


def is_message(value: Json) -> bool:
    """Whether `value` is a `ModelRequest` or a `ModelResponse`."""
    if not isinstance(value, dict):
        return False
    return value.get("kind") in ("request", "response") and isinstance(value.get("parts"), list)


def as_chat(items: list[Any]) -> list[Any]:
    """`items`, with chat messages in place of each of Pydantic AI's."""
    parts = [as_dict(part) for item in items if is_message(item) for part in item["parts"]]
    accepted = [part.get("tool_call_id") for part in parts if _accepts_the_output(part)]
    answer_ids = [call_id for call_id in accepted if call_id]
    messages: list[Any] = []
    instructions = None
    for item in items:
        if not is_message(item):
            messages.append(item)
        elif item["kind"] == "response":
            messages.append(_reply(item, answer_ids))
        else:
            # Each request repeats the instructions.
            if item.get("instructions") and item["instructions"] != instructions:
                instructions = item["instructions"]
                messages.append({"role": "system", "content": instructions})
            messages += filter(None, (_request_part(as_dict(part)) for part in item["parts"]))
    return messages


def _accepts_the_output(part: dict[str, Any]) -> bool:
    """Whether a part acknowledges the call by which the model gave its structured answer."""
    if part.get("part_kind") != "tool-return" or part.get("outcome", "success") != "success":
        return False
    return part.get("tool_kind") == "output" or str(part.get("tool_name")).startswith(_OUTPUT_TOOL)


def _request_part(part: dict[str, Any]) -> Message | None:
    """A part of a request as a message. `None` for one that the model does not read."""
    kind, content = part.get("part_kind"), part.get("content")
    if kind == "user-prompt":
        return {"role": "user", "content": content}
    if kind in ("tool-return", "retry-prompt") and part.get("tool_name"):
        if _accepts_the_output(part):
            return None
        return _tool_result(part)
    if kind in ("system-prompt", "retry-prompt", "retry-feedback"):
        # A request to try again is the application's, and no complaint of the user's.
        return {"role": "system", "content": content}
    return None


def _tool_result(part: dict[str, Any]) -> Message:
    result = {
        "role": "tool",
        "name": part["tool_name"],
        "tool_call_id": part.get("tool_call_id"),
        "content": part.get("content"),
    }
    outcome = part.get("outcome")
    if part["part_kind"] == "retry-prompt":
        outcome = "retried"
    if outcome in ("failed", "retried"):
        result["is_error"] = True
    if outcome == "retried" and isinstance(part.get("content"), list):
        result["never_ran"] = "arguments"  # The list is pydantic's errors.
    if outcome in ("denied", "skipped", "interrupted"):
        result["never_ran"] = "denied"
    return result


def _reply(response: dict[str, Any], answer_ids: list[Json]) -> Message:
    """A response as a message. `answer_ids` are those of calls that gave a structured answer."""
    content: list[Json] = []
    answer = None
    for part in map(as_dict, as_list(response["parts"])):
        kind = part.get("part_kind")
        call = {"id": part.get("tool_call_id"), "name": part.get("tool_name")}
        if kind == "text":
            content.append({"type": "text", "text": part.get("content")})
        elif kind == "tool-call" and call["id"] in answer_ids:
            answer = parsed(part.get("args"))
        elif kind == "tool-call":
            content.append({"type": "tool_call", "arguments": part.get("args"), **call})
        elif kind == "builtin-tool-call":
            content.append({"type": "server_tool_call", "args": part.get("args"), **call})
        elif kind == "builtin-tool-return":
            status = "failed" if part.get("outcome") == "failed" else "success"
            result = {"tool_call_id": call["id"], "status": status, "output": part.get("content")}
            content.append({"type": "server_tool_result", **result})
        elif kind in ("file", "speech"):
            content.append({"type": kind})
    reply = {
        "role": "assistant",
        "content": content,
        "finish_reason": response.get("finish_reason"),
    }
    if response.get("state") in ("incomplete", "suspended", "interrupted"):
        reply["finish_reason"] = reply["finish_reason"] or response["state"]
    if answer is not None:
        calls = [part for part in content if part["type"] == "tool_call"]
        reply |= {"content": answer, "tool_calls": calls}
    return reply
