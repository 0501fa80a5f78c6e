"""How a model's reply ended, and which tools it was offered, in any provider's terms."""

import json
import re
from typing import Literal, TypeAlias

from culpable._model import Json
from culpable._text import quoted
from culpable._values.messages import Message, call_of, calls_of, content_of, is_message, is_thought
from culpable._values.parsing import as_dict, as_list, as_text, first

Shortfall: TypeAlias = Literal["cut_off", "filtered", "refusal", "unparsed_call"]

_SHORTFALLS: dict[Shortfall, str] = {
    "cut_off": "length max_tokens max_output_tokens model_length incomplete token_limit "
    "model_context_window_exceeded",
    "filtered": "content_filter content_filtered guardrail_intervened safety recitation blocklist "
    "prohibited_content spii image_safety error_toxic",
    "refusal": "refusal",
    "unparsed_call": "malformed_function_call unexpected_tool_call malformed_tool_use "
    "malformed_model_output",
}
_SHORTFALL_OF = {word: kind for kind, words in _SHORTFALLS.items() for word in words.split()}
_REASON_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
_DETAILS = ("response_metadata", "generation_info", "generationInfo", "message", "kwargs")
_FENCE = re.compile(r"\A```\w*|```\Z")


def shortfall_of(finish_reason: str | None) -> Shortfall | None:
    """What a finish reason says is wrong with the reply, if anything."""
    return (
        _SHORTFALL_OF.get(finish_reason.rpartition(".")[2].lower().replace("-", "_"))
        if finish_reason
        else None
    )


def ending_of(reply: Json, finish_reason: str | None = None) -> dict[str, str]:
    """The `finish_reason` and `parse_error` of a model's step, as far as its reply shows them."""
    reason = finish_reason or finish_reason_in(reply)
    if not shortfall_of(reason) and refusal_in(reply):
        reason = "refusal"
    fields = {"finish_reason": reason, "parse_error": _unparsed_call(reply)}
    return {name: value for name, value in fields.items() if value}


def text_and_calls(reply: Json) -> tuple[str | None, list[Message]]:
    """What a model said, and the tools that it called. The text is `None` beside other content."""
    texts: list[Json] = []
    calls: list[Message] = []
    for item in reply if isinstance(reply, list) else [reply]:
        if isinstance(item, dict) and (is_message(item) or "tool_calls" in item):
            calls += calls_of(item)
            texts.append(item.get("audio") or (None if is_thought(item) else content_of(item)))
        else:
            texts.append(item)
    said = [each for each in texts if each is not None]
    return "\n".join(said) if all(isinstance(each, str) for each in said) else None, calls


def _unparsed_call(reply: Json) -> str | None:
    invalid = as_list(reply.get("invalid_tool_calls")) if isinstance(reply, dict) else []
    calls = [call_of(each) for each in invalid if isinstance(each, dict)]
    # A custom tool's input is free text, so only what set out to be JSON counts.
    calls += [
        call
        for call in text_and_calls(reply)[1]
        if isinstance(call["arguments"], str) and call["arguments"].lstrip().startswith("{")
    ]
    for call in calls:
        return f"the arguments for {quoted(call['name'])} are no JSON: {quoted(call['arguments'])}"
    return None


def finish_reason_in(reply: Json) -> str | None:
    """The finish reason in a response, a choice, a message or its metadata."""
    if isinstance(reply, list):
        return next(filter(None, map(finish_reason_in, reply)), None)
    if not isinstance(reply, dict):
        return None
    if reason := as_text(first(reply, *_REASON_KEYS)):
        return reason
    if reply.get("status") == "incomplete":
        return as_text(as_dict(reply.get("incomplete_details")).get("reason")) or "incomplete"
    choices = as_list(first(reply, "choices", "generations", "candidates"))[:1]
    return finish_reason_in([*choices, *map(reply.get, _DETAILS)])


def refusal_in(reply: Json) -> str | None:
    """The words of a refusal that the provider marked as one."""
    if isinstance(reply, list):
        return next(filter(None, map(refusal_in, reply)), None)
    if not isinstance(reply, dict):
        return None
    is_said = "role" in reply or reply.get("type") == "refusal"
    if is_said and isinstance(words := reply.get("refusal"), str) and words:
        return words
    extra = reply.get("additional_kwargs")
    if isinstance(extra, dict) and isinstance(words := extra.get("refusal"), str) and words:
        return words
    return refusal_in(reply["content"]) if isinstance(reply.get("content"), list) else None


def names_of_tools(definitions: object) -> tuple[str, ...] | None:
    """The names in a request's list of tools. `None` if there is no such list."""
    if not isinstance(definitions, list | tuple):
        return None
    names: list[str] = []
    for each in map(as_dict, definitions):
        inner = as_dict(first(each, "function", "custom", "toolSpec")) or each
        if declared := first(each, "function_declarations", "functionDeclarations"):
            names += names_of_tools(declared) or ()
        elif name := as_text(first(inner, "name", "type")):
            names.append(name)
    return tuple(names)


def is_json(text: str) -> bool:
    """Whether a reply, fenced or not, is one whole JSON object or list."""
    try:
        return isinstance(json.loads(_FENCE.sub("", text.strip()), strict=False), dict | list)
    except (ValueError, RecursionError):
        return False
