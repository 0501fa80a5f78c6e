"""Who&When logs: a question, and a group chat in which each message is one step."""

import re
from typing import Any

from culpable._io.formats.imported import redacted
from culpable._model import Edge, Run, Step
from culpable._model.run import trimmed_name
from culpable._model.values.parsing import as_dict, as_list, as_text
from culpable._model.values.paths import digest

_ADDRESSEE = re.compile(r"\s*->\s*(.*\S)\s*\)\s*")


def is_log(data: dict[str, Any]) -> bool:
    return "history" in data and ("question" in data or "mistake_step" in data)


def run_of(data: dict[str, Any]) -> Run:
    question = data.get("question")
    steps: list[Step] = []
    edges: list[Edge] = []
    instructions: dict[str, int] = {}
    for index, message in enumerate(map(as_dict, as_list(data["history"]))):
        # A step's index is its place in the log, so a bad message cannot just be left out.
        speaker = as_text(message.get("name")) or as_text(message.get("role"))
        if not speaker:
            raise ValueError(f"history[{index}] is no message: it has neither a name nor a role")
        name, _, aside = speaker.partition("(")
        agent = trimmed_name(name) or speaker
        addressee = _ADDRESSEE.fullmatch(aside)
        told_by = instructions.pop(agent, None)
        if told_by is not None:
            edges.append(Edge(source=told_by, target=index))
        if index and told_by != index - 1:
            edges.append(Edge(source=index - 1, target=index, observed=False))
        if addressee:
            instructions[trimmed_name(addressee[1])] = index
        given = question
        if told_by is not None:
            given = steps[told_by].output
        elif steps:
            given = steps[-1].output
        steps.append(
            Step(
                index=index,
                agent=agent,
                input=given,
                output=message.get("content"),
                goto=(trimmed_name(addressee[1]),) if addressee else (),
                after=(index - 1,) if index else (),
            )
        )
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
