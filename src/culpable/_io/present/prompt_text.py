"""Agents' prompts as plain text: to compare, and to print with the broken sentence marked."""

from itertools import takewhile

from culpable._io.present.prompts import prompt_of
from culpable._model import Cause, Run
from culpable._model.run import is_agent
from culpable._model.text import shortened
from culpable._model.values.messages import is_history, messages_of, text_in
from culpable._model.workers import label_at

_AROUND = 2000
_MOST_SYSTEM_MESSAGES = 4


def system_prompts(run: Run) -> dict[str, str]:
    """Return the system prompt of each agent's first model call, by the agent's label."""
    prompts: dict[str, str] = {}
    for step in run.steps:
        is_call = step.kind == "model" or (run.transcript and is_agent(step))
        if not is_call or not isinstance(step.input, list):
            continue
        opening = step.input[:_MOST_SYSTEM_MESSAGES]
        agent = label_at(run, step.index)
        if agent in prompts or not is_history(opening):
            continue
        told = takewhile(lambda message: message["role"] == "system", messages_of(opening))
        text = "\n".join(text_in(message["content"]) or "" for message in told)
        if text:
            prompts[agent] = text
    return prompts


def marked_prompt(cause: Cause, run: Run) -> str | None:
    """Return the prompt that the agent ran under, with the broken sentence in `>>>` and `<<<`.

    Of a long prompt, it gives the part around that sentence. A cause that code found has none.
    """
    prompt = prompt_of(cause, run)
    if prompt is not None:
        before, after = prompt.text[: prompt.start], prompt.text[prompt.end :]
        if len(before) > _AROUND:
            before = "..." + before[-_AROUND:]
        return f"{before}>>>{prompt.text[prompt.start : prompt.end]}<<<{shortened(after, _AROUND)}"
    if cause.basis != "judged" or cause.step is None or not run.steps:
        return None
    whole = system_prompts(run).get(label_at(run, cause.step))
    return whole and shortened(whole, 2 * _AROUND)
