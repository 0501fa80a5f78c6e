"""What a span's attributes mean: GenAI conventions, OpenInference, and the SDKs built on them."""

from typing import Any

from culpable._io.formats.spans.attributes import (
    Attributes,
    Event,
    messages_in,
    nested,
    under,
    unquoted,
)
from culpable._io.formats.spans.endings import fail, note_control_flow
from culpable._io.formats.spans.payloads import count_tokens, out_of_crewai, take_input, take_named
from culpable._io.formats.spans.span import Span, SpanKind, as_count, as_texts
from culpable._model import Json
from culpable._model.values.messages import messages_of
from culpable._model.values.parsing import as_dict, as_list, as_text, first, parsed, scalar_in
from culpable._model.values.replies import finish_reason_in, names_of_tools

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


def kind_named(word: Json) -> SpanKind | None:
    """The kind of span that a tracer means by a word, such as `generation`."""
    if not isinstance(word, str):
        return None
    return _KIND_OF.get(word.lower())


def describe(span: Span, attributes: Attributes, events: list[Event]) -> None:
    """Fill in whatever `span` does not have yet."""
    for name, details in events:
        if name.startswith(("gen_ai.client.inference", "gen_ai.content.")):
            attributes = details | attributes
    if "mlflow.spanType" in attributes:  # It writes every attribute as JSON.
        attributes = {
            key: value if key in (*_INPUTS, *_OUTPUTS) else unquoted(value)
            for key, value in attributes.items()
        }
    # A history is hundreds of attributes, which each search by prefix would have to pass.
    with_history = attributes
    attributes = {key: value for key, value in with_history.items() if not key.startswith(_HISTORY)}
    if span.kind in ("plumbing", "chain"):
        span.kind = _kind_of(span.name, attributes) or span.kind
    for key in _METADATA:
        fields = as_dict(attributes.get(key)) | under(key, attributes)
        span.metadata = {name: unquoted(value) for name, value in fields.items()} | span.metadata
    span.own_attributes = _applications_own(attributes)
    span.source = _source_of(attributes)
    _take_name(span, attributes)
    span.model = span.model or as_text(first(attributes, *_MODELS))
    span.thread = span.thread or as_text(first(attributes, *_THREADS))
    span.tags += as_texts(first(attributes, "tag.tags", "langfuse.trace.tags"))
    span.tags += as_texts(span.metadata.get("tags"))
    count_tokens(
        span,
        under("gen_ai.usage", attributes),
        {f"{key}_tokens": n for key, n in under("llm.token_count", attributes).items()},
        attributes.get("langfuse.observation.usage_details"),
        attributes.get("mlflow.chat.tokenUsage"),
    )
    result = _value_under(attributes, _OUTPUTS)
    _take_content(span, with_history, events, result)
    if span.kind == "model":
        _describe_model_call(span, attributes, events, result)
    _take_ending(span, attributes)
    span.refused_its_arguments = attributes.get("pydantic_ai.tool.failure_stage") == "validation"


def _applications_own(attributes: Attributes) -> Attributes:
    """The attributes that no convention defines."""
    own = {k: value for k, value in attributes.items() if k.partition(".")[0] not in _CONVENTIONS}
    if "langfuse.release" in attributes:
        own["release"] = attributes["langfuse.release"]
    return own


def _source_of(attributes: Attributes) -> str | None:
    """The place in the code that a span gives. On one that bears a verdict, that is the cause's."""
    file = as_text(first(attributes, "code.file.path", "code.filepath"))
    line = as_count(first(attributes, "code.line.number", "code.lineno"))
    if not file or not line or "culpable.run_id" in attributes:
        return None
    return f"{file}:{line}"


def _describe_model_call(
    span: Span, attributes: Attributes, events: list[Event], result: Json
) -> None:
    """Note how a model's call ended, and the tools that it was offered."""
    reason = parsed(first(attributes, *_FINISH_REASONS))
    choices = [details for name, details in events if name == "gen_ai.choice"]
    if isinstance(reason, list) and reason:
        reason = reason[0]
    span.finish_reason = as_text(reason) or finish_reason_in([*choices, result])
    listed = as_list(nested("llm.tools", attributes))
    schemas = [as_dict(as_dict(tool).get("tool")).get("json_schema") for tool in listed]
    span.tools = names_of_tools(
        as_list(attributes.get("gen_ai.tool.definitions"))
        or schemas
        or as_list(attributes.get("mlflow.chat.tools"))
        or as_list(nested("llm.request.functions", attributes))
        or as_dict(attributes.get("llm.invocation_parameters")).get("tools")
    )


def _kind_of(name: str, attributes: Attributes) -> SpanKind | None:
    kinds = [kind_named(attributes.get(key)) for key in _KIND_KEYS]
    for kind in kinds:
        if kind not in (None, "chain"):
            return kind
    if first(attributes, *_TOOL_NAMES):
        return "tool"
    model = first(attributes, "gen_ai.request.model", "gen_ai.response.model", "llm.model_name")
    if model and "chain" not in kinds and not name.startswith("invoke_agent"):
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


def _take_name(span: Span, attributes: Attributes) -> None:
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


def _take_content(span: Span, attributes: Attributes, events: list[Event], result: Json) -> None:
    """Fill in a span's input and output. `result` is the output as its tracer wrote it."""
    sent, received = messages_in(attributes, events)
    given = None
    # A model's listed messages are the same for every vendor, and its raw request is not.
    if not (span.kind == "model" and sent):
        given = _value_under(attributes, _INPUTS)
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
        given, result = _tools_content(given, result, sent, received)
    elif span.kind != "plumbing":
        given, result = _agents_content(given, result, sent, received)
        result = list(map(_document, as_list(nested("retrieval.documents", attributes)))) or result

    if span.input is None:
        take_input(span, given)
        is_function = attributes.keys() >= {"mlflow.spanInputs", "mlflow.spanFunctionName"}
        if is_function and span.kind != "model" and len(as_dict(span.input)) == 1:
            take_named(span, as_dict(given))
    if span.output is None:
        span.output = out_of_crewai(result)


def _tools_content(
    arguments: Json, result: Json, sent: list[Any], received: list[Any]
) -> tuple[Json, Json]:
    """A tool's arguments and result. One that is missing comes from the messages on its span."""
    if arguments is None and sent:
        calls = [call for item in messages_of(sent[-1:]) for call in item.get("tool_calls", ())]
        asked_for = next((call["arguments"] for call in calls), None)
        arguments = parsed(first(sent[-1], "content") or asked_for)
    if result is None and received:
        for message in messages_of([received[-1] | {"role": "tool"}]):
            result = message["content"]
    return arguments, result


def _agents_content(
    request: Json, answer: Json, sent: list[Any], received: list[Any]
) -> tuple[Json, Json]:
    """An agent's request and answer. One that is missing comes from the messages on its span."""
    requests = [message["content"] for message in messages_of(sent) if message["role"] == "user"]
    answers = [message["content"] for message in messages_of(received)]
    if request is None and requests:
        request = requests[-1]
    if answer is None and answers:
        answer = answers[-1]
    return request, answer


def _key_of(attributes: Attributes, keys: tuple[str, ...]) -> str:
    """The first of `keys` that has a value, or else `""`."""
    return next((key for key in keys if attributes.get(key) is not None), "")


def _is_json(key: str, attributes: Attributes) -> bool:
    """Whether a text too would be written as JSON there. Langfuse writes it bare."""
    mime_type = attributes.get(key.replace(".value", ".mime_type"))
    return key.startswith(_ALWAYS_JSON) or mime_type == "application/json"


def _value_under(attributes: Attributes, keys: tuple[str, ...]) -> Json:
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


def _document(listed: Json) -> Json:
    fields = as_dict(as_dict(listed).get("document"))
    if "metadata" in fields:
        return fields | {"metadata": parsed(fields["metadata"])}
    return fields


def _take_ending(span: Span, attributes: Attributes) -> None:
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
