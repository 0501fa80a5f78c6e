"""Inspect's JSON logs, in which each sample is one conversation."""

from typing import Any

from culpable._io.formats import chat
from culpable._io.formats.imported import each_redacted
from culpable._model import Json, Run, evolve
from culpable._model.text import shortened
from culpable._model.values.messages import messages_of
from culpable._model.values.parsing import as_dict, as_list, as_text

_ATTACHMENT = "attachment://"


def is_log(data: dict[str, Any]) -> bool:
    return "task" in as_dict(data.get("eval")) and "status" in data


def samples_in(log: dict[str, Any]) -> list[Any]:
    """A log's samples, each with the name of its task."""
    samples = as_list(log.get("samples"))
    if not samples:
        raise ValueError("an Inspect log without samples: run the task without --no-log-samples")
    task = as_dict(log["eval"])["task"]
    return [{"task": task, **sample} if isinstance(sample, dict) else sample for sample in samples]


def is_sample(data: dict[str, Any]) -> bool:
    return data.keys() >= {"epoch", "target", "messages"}


def run_of(sample: dict[str, Any]) -> Run:
    """The run in a sample's messages. Its target and its scores are never read."""
    details = _details_of_replies(sample)
    attachments = as_dict(sample.get("attachments"))
    messages = []
    for message in map(as_dict, as_list(sample["messages"])):
        messages.append(details.get(str(message.get("id")), {}) | _resolved(message, attachments))

    error = as_text(as_dict(sample.get("error")).get("message"))
    if error:
        # With the messages, since the error may quote a secret that only they name as one.
        error = each_redacted([*messages_of(messages), shortened(error, 10_000)])[-1]
    if error and not any(message.get("role") == "assistant" for message in messages):
        raise ValueError(f"the sample failed before its model replied: {error}")

    run = chat.run_of(messages)
    return evolve(
        run,
        # Two epochs of one sample may be the same conversation.
        id=as_text(sample.get("uuid")) or f"{run.id}-{as_text(sample['epoch'])}",
        name=as_text(sample.get("task")) or run.name,
        tags=(f"sample:{as_text(sample.get('id'))}",),
        error=error,
        ending="raised" if error else "returned",
    )


def _details_of_replies(sample: dict[str, Any]) -> dict[str, dict[str, Json]]:
    """By each reply's id, how it ended and which tools were on offer. Only the events say."""
    events = [as_dict(event) for event in as_list(sample.get("events"))]
    calls = [event for event in events if event.get("event") == "model"]
    details = {}
    for call in [sample, *calls]:  # A sample's own `output` is that of its last call.
        for choice in map(as_dict, as_list(as_dict(call.get("output")).get("choices"))):
            reply_id = as_text(as_dict(choice.get("message")).get("id"))
            if reply_id:
                details[reply_id] = {
                    "stop_reason": choice.get("stop_reason"),
                    "tools": call.get("tools"),
                }
    return details


def _resolved(value: Json, attachments: dict[str, Any]) -> Json:
    """`value`, with each long text that the log keeps apart put back in its place."""
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT), value)
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    return value
