"""The prompt that a judged cause's agent ran under, and the place of the broken sentence in it."""

import functools
from typing import NamedTuple

from culpable._evidence.judging.prompt import plain_text
from culpable._evidence.review.entries import entries_known_to
from culpable._evidence.review.quotations import Passage, Span
from culpable._model import Cause, Run
from culpable._model.workers import worker_of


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
    system_prompts = [each for each in entries if each.verb == "is told"]
    requests = [each for each in entries if each.verb in ("is asked", "says") and not each.is_work]
    for entry in system_prompts + requests:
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
