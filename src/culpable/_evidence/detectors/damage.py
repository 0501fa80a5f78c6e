"""Detectors of content that was damaged on its way to a model, or from one."""

import bisect
import re
from collections.abc import Iterator

from pydantic_core import to_json

from culpable._evidence.detectors.replies import written_call
from culpable._evidence.detectors.scan import Finding, Reply, Scan
from culpable._evidence.words import is_handoff_tool
from culpable._model import Json, Step
from culpable._model.graph.order import ancestors
from culpable._model.patterns import lazy_pattern
from culpable._model.run import is_tool, result_of, speaker_of
from culpable._model.text import quoted
from culpable._model.values.media import has_a_long_word
from culpable._model.values.messages import (
    content_as_sent,
    content_of,
    is_message,
    latest,
    leaves,
    role_of,
    text_in,
    text_of,
)
from culpable._model.values.paths import Search, continued_from, search_for

_SAMPLE = 500
# A data URL, or the way in which PNG, JPEG, GIF, WebP and PDF files begin in base64.
_PICTURE = lazy_pattern(
    r"(?:data:(?:image|audio|video)/[\w.+-]{1,20};base64,|iVBORw0KGg|/9j/|R0lGOD|UklGR|JVBERi0)"
    rf"([A-Za-z0-9+/]{{{_SAMPLE}}})"
)

_FEWEST_TOKENS = 500
"""No server's context is smaller. A count below this is a stub's, or leaves out a cache."""
_TOKENS_PER_WORD = 0.75
"""Every tokenizer needs at least one token for a word. The rest is a margin."""
_UNSPACED_WORD = lazy_pattern(r"[\u3040-\u9fff][\u3040-\u9fff]{0,2}")
"""Chinese and Japanese have no spaces, and take at least one token for three characters."""
_word_counts: dict[tuple[int, int], int] = {}
"""By the hash and the length of a text, which comes again at every turn. It keeps no text."""
_MOST_COUNTS_KEPT = 10_000

_MASK = lazy_pattern(
    r"\[[A-Z][A-Z0-9_ :-]{2,40}\]|<[A-Z][A-Z0-9_]{2,40}>|<\w{1,30}_hash:\w{4,64}>"
    r"|[\w@. +-]{0,40}\*{3}[\w@. *+-]{0,60}"
)
_CONTEXT = 12
_MOST_TRIED = 50

_REASONING_TAG = lazy_pattern(
    r"\A\s*<(think|thinking|thought|reasoning)>|(?:\A|[^`'\"])</(think)>[ \t]*(?:\n|\Z)"
)
_IDENTIFIER = lazy_pattern(r"[A-Za-z]\w*")


def pictures_as_text(scan: Scan) -> Iterator[Finding]:
    """A picture that a model was sent as base64 inside a text, where it cannot see it."""
    seen: set[str] = set()
    for step in scan.models:
        for role, text in _new_texts(step):
            found = has_a_long_word(text, _SAMPLE) and _PICTURE.search(text)
            if not found or found[1] in seen:
                continue
            seen.add(found[1])
            sample = quoted(found[0], 32)
            tool = None
            if role == "tool":
                tool = _tool_that_gave(scan, found[1], step)
            if tool is None:
                reason = f"its model was sent a picture as base64 text: {sample}"
                yield Finding(speaker_of(scan.run, step).index, reason)
            else:
                yield Finding(tool.index, f"its picture reached the model as base64 text: {sample}")


def _new_texts(step: Step) -> Iterator[tuple[str, str]]:
    """The role and the text of each message that a model was sent since its last reply."""
    if isinstance(step.input, str):
        yield "user", step.input
    if not isinstance(step.input, list):
        return
    for message in reversed(step.input):
        if not is_message(message):
            continue
        role = role_of(message)
        if role == "assistant":
            return
        content = content_of(message)
        if role == "tool" and isinstance(content, dict):
            yield role, "\n".join(_strings_in(content))  # It was sent as JSON text.
        else:
            yield role, text_in(content) or ""


def _tool_that_gave(scan: Scan, sample: str, reader: Step) -> Step | None:
    end = bisect.bisect(scan.tools, reader.index, key=lambda tool: tool.index)
    search = search_for(sample)
    for tool in reversed(scan.tools[max(0, end - _MOST_TRIED) : end]):
        if search(tool.output):
            return tool
    return None


def cut_prompts(scan: Scan) -> Iterator[Finding]:
    """A prompt of which the server, by its own count of tokens, read only a part."""
    counted = [step for step in scan.models if step.tokens_in]
    most_read: dict[str | None, int] = {}
    for step in counted:
        most_read[step.model] = max(most_read.get(step.model, 0), step.tokens_in or 0)

    prompts = _PromptLengths()
    for step in counted:
        tokens = step.tokens_in or 0
        if tokens < _FEWEST_TOKENS:
            continue
        words = prompts.words_in(step.input)
        # If the model read this much in another call, the low count is that of a cache.
        if most_read[step.model] < _TOKENS_PER_WORD * words:
            reason = f"its model's server read {tokens:,} tokens of a prompt of {words:,} words"
            yield Finding(speaker_of(scan.run, step).index, reason)
            return  # The later prompts of the run were cut for the same reason.


class _PromptLengths:
    """Counts the words in a run's prompts. If one continues the last, only its end is read."""

    def __init__(self) -> None:
        self._last: list[Json] = []
        self._words = 0
        self._by_message: dict[int, int] = {}

    def words_in(self, prompt: Json) -> int:
        if not isinstance(prompt, list):
            prompt = [prompt]
        start = continued_from(self._last, prompt)
        if start == 0:
            self._words = 0
        for message in prompt[start:]:
            if id(message) not in self._by_message:
                content = content_as_sent(message) if is_message(message) else message
                self._by_message[id(message)] = _words_in(content)
            self._words += self._by_message[id(message)]
        self._last = prompt
        return self._words


def _words_in(content: Json) -> int:
    """The number of words in a message's content. They are counted once in a conversation."""
    if isinstance(content, dict):
        written: str | bytes = to_json(content)
    else:
        written = content = text_in(content) or ""
    key = hash(written), len(written)
    count = _word_counts.get(key)
    if count is None:
        count = _count_words(text_of(content))
        if len(_word_counts) >= _MOST_COUNTS_KEPT:
            _word_counts.clear()
        _word_counts[key] = count
    return count


def _count_words(text: str) -> int:
    if not text.isascii():
        text = _UNSPACED_WORD.sub(" word ", text)
    return len(text.split())


def masked_arguments(scan: Scan) -> Iterator[Finding]:
    """A step put a mask in the place of a value, and a tool was then called with the mask."""
    seen: set[str] = set()
    for tool in scan.tools:
        for key, mask in leaves(tool.input):
            if not isinstance(mask, str) or mask in seen or not _is_a_mask(mask):
                continue
            if len(seen) == _MOST_TRIED:
                return
            seen.add(mask)
            masker = _masker(scan, mask, tool)
            if masker is not None:
                reason = (
                    f"it put the mask {quoted(mask)} in the place of a value, "
                    f"and {tool.agent} was called with that as {key or 'its argument'}"
                )
                yield Finding(masker.index, reason, related=(masker.index, tool.index))


def _is_a_mask(text: str) -> bool:
    return ("***" in text or text[:1] in "[<") and _MASK.fullmatch(text) is not None


def _masker(scan: Scan, mask: str, tool: Step) -> Step | None:
    """The step before `tool` whose own code replaced something in a text with `mask`."""
    run = scan.run
    around = {step.index for step in ancestors(run, tool.index)}
    search = search_for(mask)
    for step in reversed(run.steps[: tool.index]):
        if step.kind == "model":
            speaker = speaker_of(run, step)
            if _replaced(speaker.input, step.input, mask, search):
                return speaker
        elif step.index in around or is_tool(step):
            continue  # A tool may give a masked value, such as a card's last digits, to be used.
        elif _replaced(step.input, step.output, mask, search):
            return step
    return None


def _replaced(before: Json, after: Json, mask: str, search: Search) -> bool:
    """Whether a text of `after` has the mask where a text of `before` has something else."""
    masked = search(after)
    if masked is None or search(before):
        return False
    left, _, right = masked.partition(mask)
    # Another mask may stand close by.
    left = re.split(r"[\]>*]", left[-_CONTEXT:])[-1]
    right = re.split(r"[\[<*]", right[:_CONTEXT])[0]
    if not left.strip() and not right.strip():
        return _fills_a_known_field(before, after, mask)
    start = re.escape(left) or r"\A"
    original = re.compile(rf"{start}\S[^\n]{{0,200}}?{re.escape(right)}")
    return any(map(original.search, _strings_in(before)))


def _fills_a_known_field(before: Json, after: Json, mask: str) -> bool:
    """Whether the mask is the whole value under a key that had another text before."""
    keys = {key for key, leaf in leaves(after) if key and leaf == mask}
    return any(key in keys and isinstance(leaf, str) and leaf for key, leaf in leaves(before))


def reasoning_in_answers(scan: Scan) -> Iterator[Finding]:
    """The tags around a model's reasoning, which reached the run's result."""
    if not scan.replies:
        return
    reply = scan.replies[-1]
    text = (reply.text or "").strip()
    found = "<" in text and _REASONING_TAG.search(text)
    if not found or reply.calls:
        return
    tag = found[1] or found[2]
    shown = list(_strings_in(latest(result_of(scan.run))))
    if not any(text[: found.end()].strip() in each for each in shown):
        return
    answer = text.partition(f"</{tag}>")[2].strip()
    is_stripped_elsewhere = answer and any(answer in each and tag not in each for each in shown)
    if is_stripped_elsewhere or _was_told_of(reply, f"<{tag}>"):
        return
    reason = f"its model's reasoning stands in the answer: {quoted(text, 80)}"
    yield Finding(reply.speaker.index, reason)


def handoffs_as_text(scan: Scan) -> Iterator[Finding]:
    """The run's last reply names a handoff tool, which the model did not call."""
    if not scan.replies:
        return
    reply = scan.replies[-1]
    if reply.calls or reply.speaker.goto or "_to_" not in (reply.text or "").lower():
        return
    if written_call(reply):
        return
    offered = reply.step.tools
    for name in _IDENTIFIER.findall(reply.text or ""):
        if not is_handoff_tool(name) or (offered is not None and name not in offered):
            continue
        # An application may act on such text itself, and a reply may tell of an earlier handoff.
        if name in scan.by_agent or _later_steps_follow(scan, reply):
            return
        if not _was_told_of(reply, name, roles=("user",)):
            reason = f"its model wrote {quoted(name)} in its reply, and made no handoff"
            yield Finding(reply.speaker.index, reason)
        return


def _later_steps_follow(scan: Scan, reply: Reply) -> bool:
    """Whether any of the application's agents or tools started after a reply."""
    later = scan.run.steps[reply.step.index + 1 :]
    return any(step.kind != "router" and not step.plumbing for step in later)


def _was_told_of(reply: Reply, words: str, roles: tuple[str, ...] = ("user", "system")) -> bool:
    """Whether the prompt of a reply holds these words, in a message of one of the `roles`."""
    prompt = reply.step.input
    if not isinstance(prompt, list):
        return bool(search_for(words)(prompt))
    told = [each for each in prompt if is_message(each) and role_of(each) in roles]
    return bool(search_for(words)(told))


def _strings_in(value: Json) -> Iterator[str]:
    return (leaf for _, leaf in leaves(value) if isinstance(leaf, str))
