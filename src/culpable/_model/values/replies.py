"""How a model's reply ended, and which tools it was offered, in any provider's terms."""

import functools
import json
from typing import Literal, TypeAlias

from culpable._model import Json
from culpable._model.patterns import lazy_pattern
from culpable._model.text import quoted
from culpable._model.values.hosted import is_hosted
from culpable._model.values.marks import is_marked
from culpable._model.values.messages import (
    Message,
    call_of,
    calls_of,
    content_of,
    is_message,
    is_thought,
    text_in,
)
from culpable._model.values.parsing import as_dict, as_list, as_text, first

Shortfall: TypeAlias = Literal["cut_off", "filtered", "refusal", "unparsed_call", "unfinished"]

# Providers keep adding ways for a reply to fail, so it is the normal endings that are listed.
_WHOLE = """stop stop_sequence stop_word stop_criteria_met end_turn end_of_turn end_of_sequence
    endoftext end eos eos_token complete completed finish finished done normal success ok
    tool_calls tool_call tool_use function_calls function_call requires_action"""
_UNTOLD = "unknown finish_reason_unspecified unspecified null none not_finished in_progress queued"
# Some servers repeat the reason in a stream's last chunks, and LangChain joins those: `stopstop`.
_NORMAL = lazy_pattern(rf"(?:{'|'.join((_WHOLE + ' ' + _UNTOLD).split())})+|\d+")
_LONGEST_REASON = 60

# These only choose the category and the advice. Any other ending is `unfinished`.
_SHORTFALLS: dict[Shortfall, str] = {
    "cut_off": "length max_tokens max_output_tokens model_length incomplete token_limit "
    "model_context_window_exceeded context_exceeded",
    "filtered": "content_filter content_filtered guardrail_intervened safety recitation blocklist "
    "prohibited_content spii image_safety error_toxic prompt_blocked",
    "refusal": "refusal",
    "unparsed_call": "malformed_function_call unexpected_tool_call malformed_tool_use "
    "malformed_model_output",
}
_SHORTFALL_OF = {word: kind for kind, words in _SHORTFALLS.items() for word in words.split()}
_REASON_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
_DETAILS = ("response_metadata", "generation_info", "generationInfo", "message", "kwargs")
_OPENING_FENCE = lazy_pattern(r"\A```\w*")


@functools.lru_cache(maxsize=256)
def shortfall_of(finish_reason: str | None) -> Shortfall | None:
    """What a finish reason says is wrong with the reply, if anything."""
    if not finish_reason or len(finish_reason) > _LONGEST_REASON or is_marked(finish_reason):
        return None
    # An enum may have been written as `FinishReason.STOP` or `<FinishReason.STOP: 1>`.
    name = finish_reason.rpartition(".")[2].partition(":")[0]
    word = name.strip().lower().replace("-", "_").replace(" ", "_")
    if not word or _NORMAL.fullmatch(word):
        return None
    return _SHORTFALL_OF.get(word, "unfinished")


def _is_vague(finish_reason: str | None) -> bool:
    """Whether another field of the reply may say better how it ended."""
    return finish_reason in (None, "incomplete") or shortfall_of(finish_reason) == "unfinished"


def ending_of(reply: Json, finish_reason: str | None = None) -> dict[str, str]:
    """The `finish_reason` and `parse_error` of a model's step, as far as its reply shows them."""
    reason = finish_reason
    if _is_vague(reason):
        reason = finish_reason_in(reply) or reason
    if shortfall_of(reason) in (None, "unfinished") and refusal_in(reply):
        reason = "refusal"
    fields = {"finish_reason": reason, "parse_error": _unparsed_call(reply)}
    return {name: value for name, value in fields.items() if value}


def text_and_calls(reply: Json) -> tuple[str | None, list[Message]]:
    """What a model said, and the tools that it called.

    The text is `None` if the reply has none but holds something else, such as a picture.
    """
    texts: list[str] = []
    calls: list[Message] = []
    has_other_content = False
    if not isinstance(reply, list):
        reply = [reply]
    for item in reply:
        content = item
        if isinstance(item, dict) and is_thought(item):
            continue
        if isinstance(item, dict) and is_hosted(item):
            content = [item]
        elif isinstance(item, dict) and (is_message(item) or "tool_calls" in item):
            calls += calls_of(item)
            content = item.get("audio") or content_of(item)
        elif isinstance(item, dict):
            content = [item]  # A content block, or an item that is no message.
        text = text_in(content)
        if text is not None:
            texts.append(text)
        if content is not None and not isinstance(content, str):
            has_other_content = True
    said = "\n".join(texts)
    if has_other_content and not said.strip():
        return None, calls
    return said, calls


def _unparsed_call(reply: Json) -> str | None:
    """Describe the first tool call in a reply whose arguments could not be parsed."""
    calls = []
    if isinstance(reply, dict):
        invalid = as_list(reply.get("invalid_tool_calls"))
        calls = [call_of(call) for call in invalid if isinstance(call, dict)]
    for call in text_and_calls(reply)[1]:
        # A custom tool's input is free text, so only what set out to be JSON counts.
        if isinstance(call["arguments"], str) and call["arguments"].lstrip().startswith("{"):
            calls.append(call)
    if not calls:
        return None
    name, arguments = quoted(calls[0]["name"]), quoted(calls[0]["arguments"])
    return f"the arguments for {name} are no JSON: {arguments}"


def finish_reason_in(reply: Json) -> str | None:
    """The finish reason in a response, a choice, a message or its metadata."""
    if isinstance(reply, list):
        return next(filter(None, map(finish_reason_in, reply)), None)
    if not isinstance(reply, dict):
        return None
    reason = _own_finish_reason(reply)
    if reason:
        return reason
    choices = as_list(first(reply, "choices", "generations", "candidates"))[:1]
    details = [each for each in (*choices, *map(reply.get, _DETAILS)) if each]
    return finish_reason_in(details)


def _own_finish_reason(fields: dict[str, Json]) -> str | None:
    """The most telling of the fields in which providers and LangChain say how a reply ended."""
    reason = as_text(first(fields, *_REASON_KEYS))
    if not _is_vague(reason):
        return reason
    if "incomplete" in (reason, fields.get("status")):
        if reason is None and is_hosted(fields):
            return None  # That is the status of one call within the reply.
        detail = as_text(as_dict(fields.get("incomplete_details")).get("reason"))
        if detail:
            return detail
        reason = "incomplete"
    feedback = as_dict(first(fields, "prompt_feedback", "promptFeedback"))
    blocked_for = first(feedback, "block_reason", "blockReason")
    if blocked_for and "UNSPECIFIED" not in str(blocked_for):
        return "prompt_blocked"  # Gemini then gives no candidate, and so no finish reason.
    normalized = as_text(fields.get("normalized_finish_reason"))
    if reason is None or not _is_vague(normalized):
        return normalized
    return reason


def refusal_in(reply: Json) -> str | None:
    """The words of a refusal that the provider marked as one."""
    if isinstance(reply, list):
        return next(filter(None, map(refusal_in, reply)), None)
    if not isinstance(reply, dict):
        return None
    is_said = "role" in reply or reply.get("type") == "refusal"
    words = reply.get("refusal") if is_said else None
    extra = reply.get("additional_kwargs")
    if not words and isinstance(extra, dict):
        words = extra.get("refusal")
    if words and isinstance(words, str):
        return words
    if isinstance(reply.get("content"), list):
        return refusal_in(reply["content"])
    return None


def names_of_tools(definitions: object) -> tuple[str, ...] | None:
    """The names in a request's list of tools. `None` if there is no such list."""
    if not isinstance(definitions, list | tuple):
        return None
    names: list[str] = []
    for each in map(as_dict, definitions):
        declared = each.get("function_declarations") or each.get("functionDeclarations")
        if declared:
            names += names_of_tools(declared) or ()
            continue
        inner = each.get("function") or each.get("custom") or each.get("toolSpec")
        if not isinstance(inner, dict):
            inner = as_dict(inner) or each
        name = as_text(inner.get("name") or inner.get("type"))
        if name:
            names.append(name)
    return tuple(names)


def is_json(text: str) -> bool:
    """Whether a reply, fenced or not, is one whole JSON object or list."""
    unfenced = _OPENING_FENCE.sub("", text.strip()).removesuffix("```")
    try:
        return isinstance(json.loads(unfenced, strict=False), dict | list)
    except (ValueError, RecursionError):
        return False
