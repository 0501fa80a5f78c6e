"""The logs of evaluations. Their targets, scores and labels are never read.

In Inspect's JSON logs, each sample is one conversation. A Who&When log has a question, and a group
chat in which each message is one step.
"""

import re
from typing import Any

from culpable._io.formats import chat
from culpable._io.formats.imported import each_redacted, redacted
from culpable._model import Edge, Json, Run, Step, evolve
from culpable._model.run import trimmed_name
from culpable._model.text import shortened
from culpable._model.values.messages import messages_of
from culpable._model.values.parsing import as_dict, as_list, as_text
from culpable._model.values.paths import digest

_ADDRESSEE = re.compile(r"\s*->\s*(.*\S)\s*\)\s*")
_ATTACHMENT = "attachment://"


def is_inspect_log(data: dict[str, Any]) -> bool:
    return "task" in as_dict(data.get("eval")) and "status" in data


def inspect_samples(log: dict[str, Any]) -> list[Any]:
    """A log's samples, each with the name of its task."""
    samples = as_list(log.get("samples"))
    if not samples:
        raise ValueError("an Inspect log without samples: run the task without --no-log-samples")
    task = as_dict(log["eval"])["task"]
    return [{"task": task, **sample} if isinstance(sample, dict) else sample for sample in samples]


def is_inspect_sample(data: dict[str, Any]) -> bool:
    return data.keys() >= {"epoch", "target", "messages"}


def run_of_inspect_sample(sample: dict[str, Any]) -> Run:
    details = _details_of_replies(sample)
    attachments = as_dict(sample.get("attachments"))
    messages = []
    for message in map(as_dict, as_list(sample["messages"])):
        ending = details.get(str(message.get("id")), {})
        messages.append(ending | _with_attachments(message, attachments))

    error = as_text(as_dict(sample.get("error")).get("message"))
    if error:
        # With the messages, since the error may quote a secret that only they name as one.
        error = each_redacted([*messages_of(messages), shortened(error, 10_000)])[-1]
    if error and not any(message.get("role") == "assistant" for message in messages):
        raise ValueError(f"the sample failed before its model replied: {error}")

    run = chat.run_of(messages)
    if error:
        run = evolve(run, error=error, ending="raised")
    return evolve(
        run,
        # Two epochs of one sample may be the same conversation.
        id=as_text(sample.get("uuid")) or f"{run.id}-{as_text(sample['epoch'])}",
        name=as_text(sample.get("task")) or run.name,
        tags=(f"sample:{as_text(sample.get('id'))}",),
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


def _with_attachments(value: Json, attachments: dict[str, Any]) -> Json:
    """`value`, with each long text that the log keeps apart put back in its place."""
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT), value)
    if isinstance(value, dict):
        return {key: _with_attachments(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_attachments(item, attachments) for item in value]
    return value


def is_who_and_when(data: dict[str, Any]) -> bool:
    return "history" in data and ("question" in data or "mistake_step" in data)


def run_of_who_and_when(log: dict[str, Any]) -> Run:
    question = log.get("question")
    steps: list[Step] = []
    edges: list[Edge] = []
    instructed_by: dict[str, int] = {}
    for index, message in enumerate(map(as_dict, as_list(log["history"]))):
        agent, addressees = _speaker_and_addressees(message, index)
        step = Step(
            index=index, agent=agent, input=question, output=message.get("content"), goto=addressees
        )
        if steps:
            instructor = instructed_by.pop(agent, None)
            giver = steps[-1]
            if instructor is not None:
                giver = steps[instructor]
                edges.append(Edge(source=instructor, target=index))
            if instructor != index - 1:
                edges.append(Edge(source=index - 1, target=index, observed=False))
            step = evolve(step, input=giver.output, after=(index - 1,))
        instructed_by |= dict.fromkeys(addressees, index)
        steps.append(step)
    if not steps:
        raise ValueError("its 'history' holds no messages")
    run = Run(
        id=digest([question, [(step.agent, step.output) for step in steps]])[:24],
        name="who-and-when",
        transcript=True,
        input=question,
        output=steps[-1].output,
        steps=tuple(steps),
        edges=tuple(edges),
        output_from=(len(steps) - 1,),
    )
    return redacted(run)


def _speaker_and_addressees(message: dict[str, Any], index: int) -> tuple[str, tuple[str, ...]]:
    """The agents in a label such as `Orchestrator (-> WebSurfer)`."""
    label = as_text(message.get("name")) or as_text(message.get("role"))
    if not label:  # A step's index is its place in the log, so it cannot just be left out.
        raise ValueError(f"history[{index}] is no message: it has neither a name nor a role")
    name, _, aside = label.partition("(")
    speaker = trimmed_name(name) or label
    addressee = _ADDRESSEE.fullmatch(aside)
    if addressee:
        return speaker, (trimmed_name(addressee[1]),)
    return speaker, ()
