"""The prompts that agents ran under, and where a broken sentence is: in one, and in the files."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from culpable._evidence.judging.prompt import plain_text
from culpable._evidence.review.entries import entries_known_to
from culpable._evidence.review.quotations import Passage, Span
from culpable._model import Cause, Run, Verdict
from culpable._model.run import is_agent
from culpable._model.text import shortened
from culpable._model.values.messages import is_history, messages_of, text_in
from culpable._model.workers import label_at, worker_of

_AROUND = 2000
_MOST_SYSTEM_MESSAGES = 4
_SUFFIXES = (".py", ".txt", ".md", ".yaml", ".yml", ".toml", ".j2", ".jinja", ".jinja2", ".prompt")
_NOT_THE_APPLICATIONS = ("node_modules", "site-packages", "__pycache__")
_MOST_FOLDERS = 5000
_MOST_FILES = 5000
_LARGEST = 1_000_000
_FEWEST_WORDS = 3
_NEIGHBOURS = 6
_MOST_PLACES = 3


class Prompt(NamedTuple):
    """A prompt in three parts, of which `sentence` was broken."""

    before: str
    sentence: str
    after: str


def prompt_of(cause: Cause, run: Run) -> Prompt | None:
    """Return the prompt that holds `cause.rule`, or `None` if the run has no such prompt."""
    if not cause.rule or cause.step is None or not run.steps:
        return None
    entries = entries_known_to(run, worker_of(run, run.steps[cause.step]))
    instructions = [each for each in entries if each.verb == "is told"]
    requests = [each for each in entries if each.verb in ("is asked", "says") and not each.is_work]
    for entry in instructions + requests:
        text = plain_text(entry.body)
        span = span_in(text, cause.rule)
        if span:
            return Prompt(text[: span.start], text[span.start : span.end], text[span.end :])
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
        before, sentence, after = prompt
        if len(before) > _AROUND:
            before = "..." + before[-_AROUND:]
        return f"{before}>>>{sentence}<<<{shortened(after, _AROUND)}"
    if cause.basis != "judged" or cause.step is None or not run.steps:
        return None
    whole = system_prompts(run).get(label_at(run, cause.step))
    return whole and shortened(whole, 2 * _AROUND)


def places_of_rule(cause: Cause, verdict: Verdict) -> list[str]:
    """Return `path:line` of the first few files that hold `cause.rule`, however it is wrapped.

    Saved output quotes the sentence too. So where some files also have the words around it, only
    those count, and no file does that names the run or its cause, unless it is Python.
    """
    words = _words_in(cause.rule or "")[:40]
    if len(words) < _FEWEST_WORDS:
        return []
    pattern = _pattern_of(words)
    before, _, after = prompt_of(cause, verdict.run) or ("", "", "")
    neighbours = (_words_in(before)[-_NEIGHBOURS:], _words_in(after)[:_NEIGHBOURS])
    context = [_pattern_of(side) for side in neighbours if len(side) >= _FEWEST_WORDS]
    ids = [each for each in (verdict.run.id, verdict.fingerprint) if each]
    places, places_in_context = [], []
    for path in sorted(islice(_files(), _MOST_FILES), key=lambda path: path.suffix != ".py"):
        try:
            if not path.is_file() or path.stat().st_size > _LARGEST:
                continue
            text = path.read_text(encoding="utf-8", errors="replace")
        except OSError:
            continue
        found = pattern.search(text)
        if found is None or (path.suffix != ".py" and any(each in text for each in ids)):
            continue
        line = text.count("\n", 0, found.start()) + 1
        places.append(f"{path.as_posix()}:{line}")
        if any(side.search(text) for side in context):
            places_in_context.append(places[-1])
    return (places_in_context or places)[:_MOST_PLACES]


def _words_in(text: str) -> list[str]:
    return re.findall(r"\w+", text)


def _pattern_of(words: Sequence[str]) -> re.Pattern[str]:
    return re.compile(r"(?:\\n|\W)++".join(words))


def _files() -> Iterator[Path]:
    for folder, folders, names in islice(os.walk("."), _MOST_FOLDERS):
        folders[:] = sorted(
            name for name in folders if name[0] != "." and name not in _NOT_THE_APPLICATIONS
        )
        for name in sorted(names):
            if name.endswith(_SUFFIXES):
                yield Path(folder, name)
