"""Detectors of content that was damaged on its way to a model, or from one."""

import re
from collections.abc import Iterator

from pydantic_core import to_json

from culpable._evidence.detectors.replies import written_call
from culpable._evidence.detectors.scan import (
    MOST_TRIED,
    Finding,
    Reply,
    Scan,
    preceding,
    text_leaves,
)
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

_REASONING_TAG = lazy_pattern(
    r"\A\s*<(think|thinking|thought|reasoning)>|(?:\A|[^`'\"])</(think)>[ \t]*(?:\n|\Z)"
)
_IDENTIFIER = lazy_pattern(r"[A-Za-z]\w*")


def pictures_as_text(scan: Scan) -> Iterator[Finding]:
    """Find a picture that a model was sent as base64 inside a text, where it cannot see it."""
    seen: set[str] = set()
    for model in scan.models:
        for role, text in _new_texts(model.input):
            picture = has_a_long_word(text, _SAMPLE) and _PICTURE.search(text)
            if not picture or picture[1] in seen:
                continue
            seen.add(picture[1])
            sample = quoted(picture[0], 32)
            tool = role == "tool" and _tool_that_gave(scan, picture[1], model)
            if tool:
                yield Finding(tool.index, f"its picture reached the model as base64 text: {sample}")
            else:
                reason = f"its model was sent a picture as base64 text: {sample}"
                yield Finding(speaker_of(scan.run, model).index, reason)


def _new_texts(prompt: Json) -> Iterator[tuple[str, str]]:
    """The role and the text of each message in a prompt since the model's last reply."""
    if isinstance(prompt, str):
        yield "user", prompt
    if not isinstance(prompt, list):
        return
    for message in filter(is_message, reversed(prompt)):
        role = role_of(message)
        if role == "assistant":
            return
        content = content_of(message)
        if role == "tool" and isinstance(content, dict):
            yield role, "\n".join(text_leaves(content))  # It was sent as JSON text.
        else:
            yield role, text_in(content) or ""


def _tool_that_gave(scan: Scan, sample: str, model: Step) -> Step | None:
    has_it = search_for(sample)
    tools = reversed(preceding(scan.tools, model.index))
    return next((tool for tool in tools if has_it(tool.output)), None)


def cut_prompts(scan: Scan) -> Iterator[Finding]:
    """Find a prompt of which the server, by its own count of tokens, read only a part."""
    counted = [(step, step.tokens_in) for step in scan.models if step.tokens_in]
    most_read: dict[str | None, int] = {}
    for step, tokens in counted:
        most_read[step.model] = max(most_read.get(step.model, 0), tokens)

    counter = _WordCounter()
    for step, tokens in counted:
        if tokens < _FEWEST_TOKENS:
            continue
        words = counter.words_in(step.input)
        # If the model read this much in another call, the low count is that of a cache.
        if most_read[step.model] < _TOKENS_PER_WORD * words:
            reason = f"its model's server read {tokens:,} tokens of a prompt of {words:,} words"
            yield Finding(speaker_of(scan.run, step).index, reason)
            return  # The later prompts of the run were cut for the same reason.


class _WordCounter:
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
        text = text_of(content)
        if not text.isascii():
            text = _UNSPACED_WORD.sub(" word ", text)
        if len(_word_counts) >= _MOST_COUNTS_KEPT:
            _word_counts.clear()
        count = _word_counts[key] = len(text.split())
    return count


def masked_arguments(scan: Scan) -> Iterator[Finding]:
    """Find a step that put a mask in the place of a value, with which a tool was then called."""
    seen: set[str] = set()
    for tool in scan.tools:
        for key, mask in leaves(tool.input):
            if not isinstance(mask, str) or mask in seen or not _is_a_mask(mask):
                continue
            if len(seen) == MOST_TRIED:
                return
            seen.add(mask)
            masker = _masker(scan, mask, tool)
            if masker is not None:
                called = f"{tool.agent} was called with that as {key or 'its argument'}"
                reason = f"it put the mask {quoted(mask)} in the place of a value, and {called}"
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
            if _was_masked(speaker.input, step.input, mask, search):
                return speaker
        elif step.index in around or is_tool(step):
            continue  # A tool may give a masked value, such as a card's last digits, to be used.
        elif _was_masked(step.input, step.output, mask, search):
            return step
    return None


def _was_masked(before: Json, after: Json, mask: str, search: Search) -> bool:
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
    return any(map(original.search, text_leaves(before)))


def _fills_a_known_field(before: Json, after: Json, mask: str) -> bool:
    """Whether the mask is the whole value under a key that had another text before."""
    keys = {key for key, leaf in leaves(after) if key and leaf == mask}
    return any(key in keys and isinstance(leaf, str) and leaf for key, leaf in leaves(before))


def reasoning_in_answers(scan: Scan) -> Iterator[Finding]:
    """Find the tags around a model's reasoning, where they reached the run's result."""
    if not scan.replies:
        return
    reply = scan.replies[-1]
    text = (reply.text or "").strip()
    found = "<" in text and _REASONING_TAG.search(text)
    if not found or reply.calls:
        return
    tag = found[1] or found[2]
    results = list(text_leaves(latest(result_of(scan.run))))
    if not any(text[: found.end()].strip() in result for result in results):
        return
    answer = text.partition(f"</{tag}>")[2].strip()
    is_stripped_elsewhere = answer and any(answer in each and tag not in each for each in results)
    if not is_stripped_elsewhere and not _prompt_has(reply, f"<{tag}>", roles=("user", "system")):
        yield reply.finding(f"its model's reasoning stands in the answer: {quoted(text, 80)}")


def handoffs_as_text(scan: Scan) -> Iterator[Finding]:
    """Find a last reply that names a handoff tool, which the model did not call."""
    if not scan.replies:
        return
    reply = scan.replies[-1]
    text, offered = reply.text or "", reply.step.tools
    if reply.calls or reply.speaker.goto or "_to_" not in text.lower() or written_call(reply):
        return
    handoffs = filter(is_handoff_tool, _IDENTIFIER.findall(text))
    name = next((name for name in handoffs if offered is None or name in offered), None)
    if name is None or name in scan.by_agent:  # A reply may tell of an earlier handoff.
        return
    later = scan.run.steps[reply.index + 1 :]
    if any(step.kind != "router" and not step.plumbing for step in later):
        return  # An application may act on such text itself.
    if not _prompt_has(reply, name, roles=("user",)):
        yield reply.finding(f"its model wrote {quoted(name)} in its reply, and made no handoff")


def _prompt_has(reply: Reply, text: str, roles: tuple[str, ...]) -> bool:
    """Whether the prompt of a reply holds a text, in a message of one of the `roles`."""
    prompt = reply.step.input
    if isinstance(prompt, list):
        prompt = [each for each in prompt if is_message(each) and role_of(each) in roles]
    return bool(search_for(text)(prompt))
