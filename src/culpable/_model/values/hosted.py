"""Calls of the tools that a provider runs itself, such as web search and hosted MCP.

The application is not asked to run these. Call and result both stand inside the model's reply.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from culpable._model import Json
from culpable._model.text import shortened
from culpable._model.values.parsing import as_text, first

_RUN_BY_THE_APPLICATION = frozenset(
    {
        "tool_call",
        "invalid_tool_call",
        "function_call",
        "custom_tool_call",
        "computer_call",
        "shell_call",
        "local_shell_call",
        "apply_patch_call",
    }
)


class HostedCall(NamedTuple):
    """One call of a provider's own tool."""

    name: str
    error: str | None


def is_hosted(block: dict[str, Any]) -> bool:
    """Whether a block of a reply is a call of a provider's own tool, or that call's result."""
    return _is_call(block) or _is_result(block)


def _is_call(block: dict[str, Any]) -> bool:
    kind = block.get("type")
    if not isinstance(kind, str):
        return False
    if kind == "tool_call":
        return block.get("builtin") is True  # Pydantic AI
    if kind == "tool_use":
        return "tool_type" in block  # Inspect
    if kind.endswith("_call"):  # OpenAI's `web_search_call`, LangChain's `server_tool_call`
        return "id" in block and kind not in _RUN_BY_THE_APPLICATION
    return kind.endswith("_tool_use") or kind == "mcp_list_tools"  # Anthropic's `server_tool_use`


def _is_result(block: dict[str, Any]) -> bool:
    kind = block.get("type")
    if kind == "tool_call_response":
        return block.get("builtin") is True
    return isinstance(kind, str) and kind.endswith(("_tool_result", "_tool_call_response"))


def hosted_calls_in(reply: Json) -> list[HostedCall]:
    """The calls of the provider's own tools in a model's reply, in order."""
    calls: dict[object, HostedCall] = {}
    for place, block in enumerate(_blocks_in(reply)):
        if not is_hosted(block):
            continue
        key = as_text(first(block, "tool_use_id", "tool_call_id", "id")) or place
        if _is_result(block) and key in calls:
            calls[key] = HostedCall(calls[key].name, _error_in(block) or calls[key].error)
        else:
            calls[key] = HostedCall(_name_of(block), _error_in(block))
    return list(calls.values())


def _blocks_in(reply: Json) -> Iterator[dict[str, Any]]:
    if isinstance(reply, list):
        for item in reply:
            yield from _blocks_in(item)
    elif isinstance(reply, dict):
        yield reply
        if not is_hosted(reply):
            yield from _blocks_in(reply.get("content") or reply.get("parts"))
            extra = reply.get("additional_kwargs")
            if isinstance(extra, dict):
                yield from _blocks_in(extra.get("tool_outputs"))


def _name_of(block: dict[str, Any]) -> str:
    extras = block.get("extras")
    if isinstance(extras, dict) and as_text(extras.get("tool_name")):
        return str(extras["tool_name"])  # LangChain names every MCP call `remote_mcp`.
    name = as_text(block.get("name"))
    return name or str(block["type"]).removesuffix("_call").removesuffix("_tool_result")


def _error_in(block: dict[str, Any]) -> str | None:
    """Why a call failed, as the block or the result inside it says."""
    result = first(block, "content", "result", "response", "output")
    holders = [each for each in (block, block.get("extras"), result) if isinstance(each, dict)]
    has_failed = any(each.get("status") in ("failed", "error") for each in holders)
    has_failed = has_failed or block.get("is_error") is True
    for holder in holders:
        error = holder.get("error_code")
        # What a tool returned may have a field of this name without having failed.
        if holder is not result or has_failed:
            error = error or holder.get("error")
        if error:
            return _words_of(error)
    if has_failed:
        return _words_of(result or "its status is failed")
    return None


def _words_of(error: Json) -> str:
    if isinstance(error, list) and error:
        return _words_of(error[0])
    if isinstance(error, dict):
        said = first(error, "message", "text", "content")
        if said:
            return _words_of(said)
    return shortened(str(error), 300)
