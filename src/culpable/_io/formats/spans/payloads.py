"""What a model or a tool received and gave, out of the envelopes that each SDK puts it in."""

from typing import Any

from culpable._io.formats.spans.endings import fail
from culpable._io.formats.spans.span import Span, as_count
from culpable._model import Json
from culpable._model.snapshot import snapshot
from culpable._model.values.mcp import content_of_result
from culpable._model.values.messages import (
    Message,
    is_item,
    is_message,
    is_result,
    messages_of,
    said,
    unwrapped,
)
from culpable._model.values.parsing import (
    as_dict,
    as_list,
    as_text,
    first,
    is_raw_call,
    parsed,
    untyped_readings,
)
from culpable._model.values.replies import ending_of, names_of_tools

_TOKENS_IN = ("input_tokens", "prompt_tokens", "inputTokens", "promptTokens", "input")
_TOKENS_OUT = ("output_tokens", "completion_tokens", "outputTokens", "completionTokens", "output")


def count_tokens(span: Span, *usages: Json) -> None:
    """Take each count from the first of `usages` that has it."""
    for usage in map(as_dict, usages):
        span.tokens_in = span.tokens_in or _tokens_read(usage) or None
        span.tokens_out = span.tokens_out or as_count(first(usage, *_TOKENS_OUT)) or None


def _tokens_read(usage: dict[str, Any]) -> int | None:
    """The tokens of the prompt. Some tracers leave out those that came from the cache."""
    counted = as_count(first(usage, *_TOKENS_IN))
    cached = sum({as_count(count) or 0 for key, count in usage.items() if "cache" in key.lower()})
    if counted is not None and cached > counted:
        return counted + cached
    return counted


def out_of_crewai(output: Json) -> Json:
    """An agent's answer, out of CrewAI's envelope for a task, a crew or an agent."""
    if not isinstance(output, dict) or not output.keys() >= {"raw", "pydantic"}:
        return output
    if output.keys().isdisjoint(("json_dict", "agent_role")):
        return output
    if output["pydantic"] is None and output.get("json_dict") is None:
        return output["raw"]
    # A model that CrewAI declares as a bare `BaseModel` may have been written as `{}`.
    return as_dict(output["pydantic"]) or output.get("json_dict") or parsed(output["raw"])


def without_envelopes(value: Json) -> Json:
    """`value` with LangChain's messages and documents as a live run records them."""
    if isinstance(value, list):
        return [without_envelopes(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = dict(unwrapped(value))
    for key, item in fields.items():
        if item and isinstance(item, (dict, list)):
            fields[key] = without_envelopes(item)
    return fields


def take_input(span: Span, value: Json) -> None:
    """Set a span's input. A decorator's record of a call becomes one argument, or a mapping."""
    span.input = value
    if not is_raw_call(value):
        return
    args, kwargs = as_list(value["args"]), as_dict(value["kwargs"])
    if not args and len(kwargs) > 1:
        span.input = kwargs
    elif not args and kwargs:
        take_named(span, kwargs)
    elif len(args) <= 1 and not kwargs:
        span.input = next(iter(args), None)


def take_named(span: Span, arguments: dict[str, Any]) -> None:
    """Set a span's one argument: a tool's under its name, and an agent's as its whole input."""
    ((span.argument, value),) = arguments.items()
    is_secret = snapshot({span.argument: "a value"}) != {span.argument: "a value"}
    span.input = value
    if span.kind == "tool" or is_secret:  # Only its name would tell the redaction of a secret.
        span.input = arguments


def argument_of(span: Span) -> str | None:
    """The name of a step's one argument."""
    if span.kind == "model" or span.superstep is not None:
        return None
    if span.kind == "tool" and not span.argument and len(as_dict(span.input)) == 1:
        ((name, value),) = as_dict(span.input).items()
        if not isinstance(value, dict):  # That may be a model's wrong nesting.
            return name
    return span.argument


def is_untyped(span: Span) -> bool:
    """Whether a step's output can be read in another way."""
    is_ambiguous = span.kind != "model" and span.superstep is None and not span.is_typed
    return is_ambiguous and len(untyped_readings(span.output, span.kind == "tool")) > 1


def unbox(span: Span) -> None:
    """Take a span's values out of LangSmith's mappings, unless they are a graph's state."""
    if span.is_boxed and span.kind != "graph":
        span.input, span.output = inside(span.input, "input"), inside(span.output, "output")
        span.is_boxed, span.is_typed = False, True


def inside(value: Json, key: str) -> Json:
    """What stands under `key`, if `value` is a mapping of that key alone. Otherwise `value`."""
    if isinstance(value, dict) and value.keys() == {key}:
        return value[key]
    return value


def open_tool_call(span: Span) -> None:
    """Make a tool's span hold its arguments and its result, out of the messages around them."""
    span.input = parsed(span.input, reprs=True)
    if isinstance(span.input, dict) and span.input.get("type") == "tool_call":
        span.input = span.input.get("args")
    if is_result(span.output):
        (*_, result) = messages_of([{"role": "tool", "type": "tool"} | span.output])
        span.output = result["content"]
        if result.get("is_error") and span.ending == "returned":
            fail(span, str(span.output))
    span.output = content_of_result(parsed(span.output))


class Prompts:
    """Brings the prompts of one trace to the one shape, and converts only what is new in each.

    A prompt that continues the last one shares its messages, so they are also redacted once.
    """

    def __init__(self) -> None:
        self._items: list[Any] = []
        self._messages: list[Message] = []

    def messages_of(self, items: list[Any]) -> list[Message]:
        known = len(self._items)
        # The items that follow an assistant's message may be more of it.
        is_closed = bool(self._messages) and self._messages[-1]["role"] != "assistant"
        if is_closed and items[:known] == self._items:
            self._messages = self._messages + messages_of(items[known:])
        else:
            self._messages = messages_of(items)
        self._items = items
        return self._messages


def open_model_call(span: Span, prompts: Prompts) -> None:
    """Make a model's span hold its prompt and its reply, out of the request and the response."""
    request, response = as_dict(span.input), as_dict(span.output)
    offered = [item.get("content") for item in as_list(span.input) if _is_definition(as_dict(item))]
    span.tools = span.tools or names_of_tools(request.get("tools") or offered or None)
    span.input = prompts.messages_of(_items_sent(span.input)) or span.input
    replies = _replies(span.output)
    reason = ending_of(span.output, span.finish_reason).get("finish_reason")
    ending = ending_of(replies[0] if len(replies) == 1 else replies, reason)
    span.finish_reason = ending.get("finish_reason")
    span.parse_error = span.parse_error or ending.get("parse_error")
    details = as_dict(first(response, "llm_output", "llmOutput"))
    count_tokens(
        span,
        first(response, "usage_metadata", "usage"),
        *(reply.get("usage_metadata") for reply in replies),
        first(details, "token_usage", "tokenUsage", "usage"),
    )
    span.model = span.model or as_text(response.get("model") or request.get("model"))
    turns = [message for message in messages_of(replies) if message["role"] == "assistant"]
    if turns:
        reply = {"content": next((turn["content"] for turn in turns if turn["content"]), None)}
        calls = [call for turn in turns for call in turn.get("tool_calls", ())]
        if calls:
            reply["tool_calls"] = calls
        span.output = said(reply)


def _items_sent(value: Json) -> list[Any]:
    """The messages of a request. It is empty if `value` holds anything else."""
    request = as_dict(value)
    if request:
        value = first(request, "messages", "input", "contents")
    items = as_list(value)
    if len(items) == 1 and isinstance(items[0], list):  # LangChain's batch of one.
        items = items[0]
    if not all(map(is_item, items)):
        return []
    system = first(request, "system", "instructions")
    sent = [item for item in items if not _is_definition(item)]
    if system and items:
        sent.insert(0, {"role": "system", "content": system})
    return sent


def _is_definition(item: dict[str, Any]) -> bool:
    """Whether a message is really a tool on offer, which Langfuse lists among the messages."""
    if item.get("role") != "tool" or "tool_call_id" in item:
        return False
    content = as_dict(item.get("content"))
    return content.get("type") == "function" or "input_schema" in content


def _replies(value: Json) -> list[dict[str, Any]]:
    """The messages or items of a response. Of several choices, it takes the first."""
    response = as_dict(value)
    if is_message(response):
        return [response]
    choices = as_list(first(response, "generations", "choices", "candidates"))
    if choices:
        choice = as_dict((as_list(choices[0]) or choices)[0])
        reply = without_envelopes(as_dict(first(choice, "message", "content")))
        return [{"role": "assistant"} | (reply or {"content": choice.get("text")})]
    if response:
        value = first(response, "output", "messages")
    return [item for item in as_list(value) if is_item(item)]


def tool_calls_of(span: Span) -> list[dict[str, Any]]:
    """The tool calls that a model's reply asks for."""
    if not isinstance(span.output, dict):
        return []
    return [call for call in as_list(span.output.get("tool_calls")) if isinstance(call, dict)]


def messages_to(span: Span) -> list[dict[str, Any]]:
    """The messages that a model was sent."""
    return [message for message in as_list(span.input) if isinstance(message, dict)]
