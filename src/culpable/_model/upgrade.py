"""Brings runs and verdicts that an earlier release stored up to today's fields.

`Run.from_dict` and `Verdict.from_dict` call these, so no other code asks how old a record is. Each
upgrade describes what that release wrote, and so does not follow later changes to the recorders.
The data is not yet validated: whatever has the wrong type is left for the validation to name.
"""

from collections.abc import Mapping
from typing import Any

from culpable._model.frameworks import is_plumbing_name
from culpable._model.text import quoted

_EXCUSES_IN_NOTES = {
    "recovered": "recovered",
    "unheard": "unheard",
    "the outcome was good": "good_outcome",
}
_FINISH_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")


def upgraded_run(data: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a stored run with the fields that release 0.1 lacked. A later one has them."""
    if not isinstance(data, Mapping) or "transcript" in data:
        return data
    run = dict(data)
    is_imported_chat = run.get("name") in ("chat", "who-and-when")
    run["transcript"] = is_imported_chat and run.get("started_at") is None
    if isinstance(run.get("steps"), list):
        run["steps"] = [_upgraded_step(step) for step in run["steps"]]
    return run


def _upgraded_step(step: Any) -> Any:
    if not isinstance(step, dict) or not isinstance(step.get("agent"), str):
        return step
    kind = step.get("kind", "agent")
    is_inner = step.get("parent") is not None
    if kind in ("agent", "router") and is_plumbing_name(step["agent"], is_inner):
        return step | {"plumbing": True}
    if kind == "model" and isinstance(step.get("output"), dict) and not step.get("finish_reason"):
        return step | _ending_in(step["output"])
    return step


def _ending_in(message: dict[str, Any]) -> dict[str, str]:
    """Return how a model call ended. Release 0.1 kept that only inside LangChain's message."""
    ending = {}
    metadata = _mapping(message.get("response_metadata"))
    reasons = [metadata.get(key) for key in _FINISH_KEYS]
    reasons.append(_mapping(metadata.get("incomplete_details")).get("reason"))
    if _mapping(message.get("additional_kwargs")).get("refusal"):
        reasons.insert(0, "refusal")
    for reason in reasons:
        if reason and isinstance(reason, str):
            ending["finish_reason"] = reason
            break
    invalid = message.get("invalid_tool_calls")
    if invalid and isinstance(invalid, list):
        call = _mapping(invalid[0])
        name, arguments = quoted(call.get("name")), quoted(call.get("args"))
        ending["parse_error"] = f"the arguments for {name} are no JSON: {arguments}"
    return ending


def upgraded_verdict(data: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a stored verdict in which each bystander has its `excuse`."""
    if not isinstance(data, Mapping) or not isinstance(data.get("bystanders"), list):
        return data
    return {**data, "bystanders": [_with_excuse(each) for each in data["bystanders"]]}


def _with_excuse(bystander: Any) -> Any:
    """Release 0.1 gave the excuse only as the opening words of the note."""
    if not isinstance(bystander, dict) or bystander.get("excuse"):
        return bystander
    opening = str(bystander.get("note", "")).partition(":")[0]
    return bystander | {"excuse": _EXCUSES_IN_NOTES.get(opening, "replay")}


def _mapping(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    return {}
