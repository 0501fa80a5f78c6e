"""What a span's attributes mean: GenAI conventions, OpenInference, and the SDKs built on them."""

from typing import Any, TypeAlias

from culpable._io.formats.numbers import as_count
from culpable._io.formats.spans.endings import fail, note_control_flow
from culpable._io.formats.spans.payloads import answer_in, count_tokens, take_input, take_named
from culpable._io.formats.spans.span import Span, SpanKind
from culpable._model import Json
from culpable._model.values.messages import messages_of
from culpable._model.values.parsing import as_dict, as_list, as_text, first, parsed, scalar_in
from culpable._model.values.replies import finish_reason_in, names_of_tools

Attributes: TypeAlias = dict[str, Any]
Event: TypeAlias = tuple[str, Attributes]

_KINDS: dict[SpanKind, str] = {
    "model": "llm generation chat chat_model text_completion generate_content completion",
    "tool": "tool execute_tool handoff agent_handoff",
    "agent": "agent invoke_agent",
    "chain": "chain span task workflow invoke_workflow retriever retrieval reranker guardrail "
    "evaluator unknown memory",
    "plumbing": "embedding embeddings create_agent prompt parser event",
}
_KIND_OF = {word: kind for kind, words in _KINDS.items() for word in words.split()}
_KIND_KEYS = (
    "openinference.span.kind",
    "gen_ai.operation.name",
    "langfuse.observation.type",
    "traceloop.span.kind",
    "langsmith.span.kind",
    "mlflow.spanType",
    "llm.request.type",
)
_AGENT_NAMES = ("gen_ai.agent.name", "agent.name", "graph.node.id", "agent_name")
_TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
_MODELS = (
    "gen_ai.response.model",
    "llm.model_name",
    "langfuse.observation.model.name",
    "mlflow.llm.model",
    "gen_ai.request.model",
)
_INPUTS = (
    "gen_ai.tool.call.arguments",
    "input.value",
    "langfuse.observation.input",
    "traceloop.entity.input",
    "mlflow.spanInputs",
    "tool_arguments",
    "ai.toolCall.args",
    "gcp.vertex.agent.tool_call_args",
    "ai.prompt.messages",
    "ai.prompt",
    "gen_ai.prompt",
)
_OUTPUTS = (
    "gen_ai.tool.call.result",
    "output.value",
    "langfuse.observation.output",
    "traceloop.entity.output",
    "mlflow.spanOutputs",
    "tool_response",
    "final_result",
    "ai.toolCall.result",
    "gcp.vertex.agent.tool_response",
    "ai.response.text",
    "gen_ai.completion",
)
_METADATA = (
    "metadata",
    "langfuse.observation.metadata",
    "langfuse.trace.metadata",
    "langsmith.metadata",
    "traceloop.association.properties",
)
_FINISH_REASONS = (
    "gen_ai.response.finish_reasons",
    "gen_ai.response.finish_reason",
    "llm.finish_reason",
    "ai.response.finishReason",
)
_THREADS = ("gen_ai.conversation.id", "session.id", "langfuse.session.id")
_CONVENTIONS = frozenset(
    """agent ai asgi client code crewai culpable db embedding error exception gcp gen_ai graph http
    input langfuse langsmith llm logfire metadata mlflow net network openinference otel output
    pydantic_ai retrieval rpc server session tag thread tool traceloop url user_agent
    agent_name model_name final_result tool_arguments tool_response""".split()  # noqa: SIM905
)
"""The first parts of the names of attributes that tracers and their conventions define."""
_HISTORY = ("llm.input_messages.", "gen_ai.prompt.")
_ALWAYS_JSON = ("traceloop.", "mlflow.")
_PART_LABELS = frozenset({"type", "id", "name", "builtin"})


def kind_named(word: Json) -> SpanKind | None:
    """The kind of span that a tracer means by a word, such as `generation`."""
    if not isinstance(word, str):
        return None
    return _KIND_OF.get(word.lower())


def describe(span: Span, attributes: Attributes, events: list[Event]) -> None:
    """Fills in whatever `span` does not have yet."""
    for name, details in events:
        if name.startswith(("gen_ai.client.inference", "gen_ai.content.")):
            attributes = details | attributes
    if "mlflow.spanType" in attributes:  # It writes every attribute as JSON.
        attributes = {
            key: value if key in (*_INPUTS, *_OUTPUTS) else unquoted(value)
            for key, value in attributes.items()
        }
    # A history is hundreds of attributes, which each search by prefix would have to pass.
    everything = attributes
    attributes = {key: value for key, value in everything.items() if not key.startswith(_HISTORY)}
    if span.kind in ("plumbing", "chain"):
        span.kind = _kind(span.name, attributes) or span.kind
    for key in _METADATA:
        fields = as_dict(attributes.get(key)) | _after(key, attributes)
        span.metadata = {name: unquoted(value) for name, value in fields.items()} | span.metadata
    span.own_attributes = _own(attributes)
    span.source = _source(attributes)
    _name(span, attributes)
    span.model = span.model or as_text(first(attributes, *_MODELS))
    span.thread = span.thread or as_text(first(attributes, *_THREADS))
    tags = first(attributes, "tag.tags", "langfuse.trace.tags")
    span.tags += tuple(
        filter(None, map(as_text, as_list(tags) + as_list(span.metadata.get("tags"))))
    )
    count_tokens(
        span,
        _after("gen_ai.usage", attributes),
        {f"{key}_tokens": n for key, n in _after("llm.token_count", attributes).items()},
        attributes.get("langfuse.observation.usage_details"),
        attributes.get("mlflow.chat.tokenUsage"),
    )
    result = _raw(attributes, _OUTPUTS)
    _payloads(span, everything, events, result)
    if span.kind == "model":
        _describe_call(span, attributes, events, result)
    _ending(span, attributes)
    span.refused_its_arguments = attributes.get("pydantic_ai.tool.failure_stage") == "validation"


def _own(attributes: Attributes) -> Attributes:
    """The attributes that the application has named itself."""
    own = {k: value for k, value in attributes.items() if k.partition(".")[0] not in _CONVENTIONS}
    if "langfuse.release" in attributes:
        own["release"] = attributes["langfuse.release"]
    return own


def _source(attributes: Attributes) -> str | None:
    """The place in the code that a span gives. On one that bears a verdict, that is the cause's."""
    file = as_text(first(attributes, "code.file.path", "code.filepath"))
    line = as_count(first(attributes, "code.line.number", "code.lineno"))
    if not file or not line or "culpable.run_id" in attributes:
        return None
    return f"{file}:{line}"


def _describe_call(span: Span, attributes: Attributes, events: list[Event], result: Json) -> None:
    """How a model's call ended, and the tools that it was offered."""
    told = parsed(first(attributes, *_FINISH_REASONS))
    choices = [details for name, details in events if name == "gen_ai.choice"]
    if isinstance(told, list) and told:
        told = told[0]
    span.finish_reason = as_text(told) or finish_reason_in([*choices, result])
    listed = as_list(_nested("llm.tools", attributes))
    schemas = [as_dict(as_dict(each).get("tool")).get("json_schema") for each in listed]
    span.tools = names_of_tools(
        as_list(attributes.get("gen_ai.tool.definitions"))
        or schemas
        or as_list(attributes.get("mlflow.chat.tools"))
        or as_list(_nested("llm.request.functions", attributes))
        or as_dict(attributes.get("llm.invocation_parameters")).get("tools")
    )


def _kind(name: str, attributes: Attributes) -> SpanKind | None:
    kinds = [kind_named(attributes.get(key)) for key in _KIND_KEYS]
    for kind in kinds:
        if kind not in (None, "chain"):
            return kind
    if first(attributes, *_TOOL_NAMES):
        return "tool"
    if "chain" not in kinds and (
        first(attributes, "gen_ai.request.model", "gen_ai.response.model", "llm.model_name")
        and not name.startswith("invoke_agent")
    ):
        return "model"
    # Some SDKs copy the agent's name to every span below it.
    agent = as_text(first(attributes, *_AGENT_NAMES))
    if agent and (agent in name or name == "agent run"):
        return "agent"
    if "chain" in kinds or first(attributes, *_INPUTS, *_OUTPUTS) is not None:
        return "chain"
    if "gen_ai.system" in attributes:
        return kind_named(name.partition(" ")[0])
    return None


def _name(span: Span, attributes: Attributes) -> None:
    named = None
    receiver = as_text(attributes.get("gen_ai.handoff.to_agent"))
    if receiver:
        named = f"handoff to {receiver}"
    elif span.kind == "agent":
        named = as_text(first(attributes, *_AGENT_NAMES))
        span.is_named_agent = bool(named) or span.name.startswith("invoke_agent ")
    elif span.kind == "tool":
        named = as_text(first(attributes, *_TOOL_NAMES))
    elif attributes.get("gen_ai.operation.name") == "invoke_workflow":
        named = as_text(attributes.get("gen_ai.workflow.name"))
    named = named or as_text(attributes.get("traceloop.entity.name"))
    operation, _, rest = span.name.partition(" ")
    if operation in ("invoke_agent", "execute_tool"):
        named = named or rest
    span.name = named or span.name


def _payloads(span: Span, attributes: Attributes, events: list[Event], result: Json) -> None:
    """Fills in a span's input and output. `result` is the output as its tracer wrote it."""
    sent, received = _messages(attributes, events)
    # A model's listed messages are the same for every vendor, and its raw request is not.
    is_listed = span.kind == "model" and bool(sent)
    given = None if is_listed else _raw(attributes, _INPUTS)
    if span.output is None and span.kind != "model":
        key = _key_of(attributes, _OUTPUTS)
        span.is_typed = _is_json(key, attributes)
        if (span.is_typed or key.startswith("langfuse.")) and result == attributes.get(key):
            result = scalar_in(result)
    if "traceloop.entity.input" in attributes:
        given = as_dict(given).get("inputs", given)
        if "kwargs" in as_dict(result):
            result = first(as_dict(result), "outputs", "output")

    if span.kind == "model":
        given, result = sent or given, received or result
    elif span.kind == "tool":
        if given is None and sent:
            given = parsed(first(sent[-1], "content") or _asked_for(sent[-1]))
        if result is None and received:
            result = messages_of([received[-1] | {"role": "tool"}])[-1]["content"]
    elif span.kind != "plumbing":
        asked = [each["content"] for each in messages_of(sent) if each["role"] == "user"]
        answers = [each["content"] for each in messages_of(received)]
        if given is None and asked:
            given = asked[-1]
        if result is None and answers:
            result = answers[-1]
        documents = as_list(_nested("retrieval.documents", attributes))
        if documents:
            result = [_document(each) for each in documents]

    if span.input is None:
        take_input(span, given)
        if "mlflow.spanInputs" in attributes and _is_one_argument(span, attributes):
            take_named(span, as_dict(given))
    if span.output is None:
        span.output = answer_in(result)


def _is_one_argument(span: Span, attributes: Attributes) -> bool:
    is_function = "mlflow.spanFunctionName" in attributes and span.kind != "model"
    return is_function and len(as_dict(span.input)) == 1


def _asked_for(message: dict[str, Any]) -> Json:
    """The arguments of a message's first tool call."""
    for each in messages_of([message]):
        for call in each.get("tool_calls", ()):
            return call["arguments"]
    return None


def _key_of(attributes: Attributes, keys: tuple[str, ...]) -> str:
    return next((key for key in keys if attributes.get(key) is not None), "")


def _is_json(key: str, attributes: Attributes) -> bool:
    """Whether a text too would be written as JSON there. Langfuse writes it bare."""
    mime_type = attributes.get(key.replace(".value", ".mime_type"))
    return key.startswith(_ALWAYS_JSON) or mime_type == "application/json"


def _raw(attributes: Attributes, keys: tuple[str, ...]) -> Json:
    """The value under the first of `keys` that has one, parsed as its tracer wrote it."""
    key = _key_of(attributes, keys)
    value = attributes.get(key)
    # What OpenInference and Google ADK write when they are told to hide values.
    is_blank = key.startswith("gcp.") and attributes.get("gcp.vertex.agent.tool_response") == "{}"
    if value == "__REDACTED__" or is_blank:
        return None
    is_json = key.startswith("langfuse.") or _is_json(key, attributes)
    if is_json or value == "null":
        return unquoted(value)
    return parsed(value)


def unquoted(value: Json) -> Json:
    """A value that was written as JSON, scalars too."""
    if isinstance(value, str) and (value[:1] == '"' or value in ("null", "true", "false")):
        inner = parsed(f"[{value}]")
        if isinstance(inner, list) and len(inner) == 1:
            value = inner[0]
    return parsed(value)


def _document(listed: Json) -> Json:
    fields = as_dict(as_dict(listed).get("document"))
    if "metadata" in fields:
        return fields | {"metadata": parsed(fields["metadata"])}
    return fields


def _messages(attributes: Attributes, events: list[Event]) -> tuple[list[Any], list[Any]]:
    """What was sent and what was received, each in whichever vendor's shape."""
    sent = as_list(attributes.get("gen_ai.input.messages"))
    if _is_outline(sent):
        return [], []
    system = parsed(attributes.get("gen_ai.system_instructions"))
    if sent and system:
        sent = [{"role": "system", "content": system}, *sent]
    sent = sent or _listed("llm.input_messages", "gen_ai.prompt", attributes)
    received = as_list(attributes.get("gen_ai.output.messages"))
    received = received or _listed("llm.output_messages", "gen_ai.completion", attributes)
    logged = [
        (str(each.get("event.name")), each)
        for each in map(as_dict, as_list(attributes.get("events")))
    ]
    said, chosen = [], []
    for name, details in events + logged:
        if name == "gen_ai.choice":
            message = parsed(details.get("message"))
            if isinstance(message, dict) and message.keys() & {"role", "tool_calls"}:
                chosen.append(message)
            else:
                chosen.append({"content": _parts(details.get("message"))})
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            body = as_dict(details.get("gen_ai.event.content")) or details
            said.append({"role": name.split(".")[1]} | body | {"content": _content_of(body)})
    return (
        [{"role": "user"} | each for each in sent or said if isinstance(each, dict)],
        [{"role": "assistant"} | each for each in received or chosen if isinstance(each, dict)],
    )


def _is_outline(messages: list[Any]) -> bool:
    """Whether messages have only their parts' types, as Pydantic AI's do with content off."""
    parts = [as_dict(part) for each in messages for part in as_list(as_dict(each).get("parts"))]
    return bool(parts) and all(part and part.keys() <= _PART_LABELS for part in parts)


def _content_of(event: Attributes) -> Json:
    if "content" in event:
        return _parts(event["content"])
    # What stands under a key that we do not know is kept rather than dropped in silence.
    known = ("gen_ai.", "event.", "role", "id", "name", "tool_call")
    return {key: value for key, value in event.items() if not key.startswith(known)} or None


def _parts(content: Json) -> Json:
    parts = parsed(content)
    return parts if isinstance(parts, list) else content


def _listed(openinference: str, gen_ai: str, attributes: Attributes) -> list[Any]:
    messages = []
    for listed in as_list(_nested(openinference, attributes)):
        message = dict(as_dict(as_dict(listed).get("message")))
        parts = [as_dict(part).get("message_content") for part in as_list(message.get("contents"))]
        calls = [as_dict(call).get("tool_call") for call in as_list(message.get("tool_calls"))]
        name = message.get("function_call_name")
        if name:
            calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
        messages.append(message | {"content": message.get("content") or parts, "tool_calls": calls})
    # Without a single text or call, the list is only what a tracer made of a value it did not know.
    if any(message["content"] or message["tool_calls"] for message in messages):
        return messages
    if gen_ai in attributes:
        return []
    return as_list(_nested(gen_ai, attributes))


def _after(prefix: str, attributes: Attributes) -> Attributes:
    """The attributes whose keys begin with `prefix`, by the rest of their keys."""
    prefix += "."
    return {
        key[len(prefix) :]: value for key, value in attributes.items() if key.startswith(prefix)
    }


def _nested(prefix: str, attributes: Attributes) -> Json:
    """The value that keys such as `prefix.0.message.role` spell out."""
    return _unflattened(parsed(attributes.get(prefix)) or _after(prefix, attributes), 12)


def _unflattened(value: Json, depth: int) -> Json:
    if isinstance(value, list) and depth:
        return [_unflattened(item, depth - 1) for item in value]
    if not isinstance(value, dict) or not depth:
        return value
    whole: dict[str, Any] = {}
    groups: dict[str, dict[str, Any]] = {}
    for key, item in value.items():
        head, dot, rest = key.partition(".")
        if dot:
            groups.setdefault(head, {})[rest] = item
        elif type(item) is str or key in ("arguments", "metadata", "content"):
            whole[key] = item  # The user's own keys may have dots in them.
        else:
            whole[key] = _unflattened(item, depth - 1)
    whole |= {head: _unflattened(group, depth - 1) for head, group in groups.items()}
    if whole and all(key.isdecimal() for key in whole):
        return [whole[key] for key in sorted(whole, key=lambda key: (len(key), key))]
    return whole


def _ending(span: Span, attributes: Attributes) -> None:
    if span.ending != "returned":
        return
    message = as_text(attributes.get("langfuse.observation.status_message"))
    kind = as_text(attributes.get("error.type"))
    if attributes.get("langfuse.observation.level") == "ERROR":
        fail(span, message)
    elif attributes.get("gen_ai.tool.status") == "error":
        fail(span, as_text(span.output))
    elif kind:
        fail(span, as_text(attributes.get("error.message")), kind)
    elif message:
        note_control_flow(span, message)
