"""The prompts that agents ran under, and the place of a broken sentence in one."""

import functools
from itertools import takewhile
from typing import NamedTuple

from culpable._evidence.judging.prompt import plain_text
from culpable._evidence.review.entries import entries_known_to
from culpable._evidence.review.quotations import Passage, Span
from culpable._model import Cause, Run
from culpable._model.run import is_agent
from culpable._model.text import shortened
from culpable._model.values.messages import is_history, messages_of, text_in
from culpable._model.workers import label_at, worker_of

_AROUND = 2000
_MOST_SYSTEM_MESSAGES = 4


class Prompt(NamedTuple):
    """A prompt, in which `text[start:end]` is the sentence that was broken."""

    step: int | None
    """The first step that was given it."""
    text: str
    start: int
    end: int


def prompt_of(cause: Cause, run: Run) -> Prompt | None:
    """Return the prompt that holds `cause.rule`, or `None` if the run has no such prompt."""
    if not cause.rule or cause.step is None or not run.steps:
        return None
    entries = entries_known_to(run, worker_of(run, run.steps[cause.step]))
    instructions = [each for each in entries if each.verb == "is told"]
    requests = [each for each in entries if each.verb in ("is asked", "says") and not each.is_work]
    for entry in instructions + requests:
        text = plain_text(entry.body)
        if span := span_in(text, cause.rule):
            return Prompt(entry.step, text, *span)
    return None


@functools.lru_cache(maxsize=256)  # Many runs break the same sentence of one long prompt.
def span_in(text: str, quotation: str, heading: str = "") -> Span | None:
    """Return where a quotation stands in `text`, with the signs that touch it.

    Args:
        text: What was recorded.
        quotation: The words to find.
        heading: What the judge read before `text`, and so may have begun the quotation with.
    """
    passage = Passage(text, heading)
    span = passage.find(quotation)
    if span is None:
        return None
    words = passage.words_at(span)
    start = passage.text.rindex(words, 0, span.start + len(words)) - len(heading)
    return Span(max(start, 0), start + len(words))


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
