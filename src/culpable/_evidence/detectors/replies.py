"""Detectors of a model's reply that fell short, and was passed on all the same."""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator

from culpable._evidence.detectors.scan import Finding, Reply, Scan
from culpable._evidence.detectors.wording import gives_up
from culpable._evidence.words import BARE_REFUSAL, REFUSAL, SENTENCE_END
from culpable._model import Step
from culpable._model.cause import within
from culpable._model.patterns import lazy_pattern
from culpable._model.run import has_returned, speaker_of
from culpable._model.text import either, quoted, shortened
from culpable._model.values.blank import is_blank
from culpable._model.values.messages import is_history, is_result, latest, text_of
from culpable._model.values.replies import Shortfall, is_json, refusal_in, shortfall_of

_LATER_REPLIES = 50
_MOST_TRIED = 50
_LONGEST_REFUSAL = 400
_CALL_MARKUP = lazy_pattern(
    r"<tool_call>|<function_calls>|<function=|\[TOOL_CALLS\]|<\|python_tag\|>|\bto=functions\.\w"
)
_CALL_AS_JSON = lazy_pattern(
    r"""\{\s*(?:"type":\s*"function",\s*)?"(?:name|tool|tool_name)":\s*"([\w.-]+)",\s*"""
    r""""(?:arguments|parameters|args|input)":"""
)
_CALL_AS_CODE = lazy_pattern(r"\A\W*(?:tool_code\s+)?(?:print\()?(?:\w+\.)?(\w+)\(.*\)\W*\Z", re.S)
_LONGEST_CALL = 4000
_REPEATS = 6
_LONGEST_REFRAIN = 12
_WORDS_REPEATED = 30


def passed_on(
    scan: Scan, is_faulty: Callable[[Reply], object], *, of_call: bool = False
) -> Iterator[Reply]:
    """The faulty replies, but for those that their agent asked for again and got whole.

    With `of_call` the reply was to call a tool, so only a later call makes up for it.
    """
    replies = scan.replies
    faulty = [place for place, reply in enumerate(replies) if is_faulty(reply)]
    unsound = set(faulty)
    for place in faulty:
        later = range(place + 1, min(place + 1 + _LATER_REPLIES, len(replies)))
        sound = (replies[each] for each in later if each not in unsound)
        tries = (each for each in sound if each.calls or not of_call)
        if not any(_is_second_try(scan, replies[place], each) for each in tries):
            yield replies[place]


def _is_second_try(scan: Scan, reply: Reply, later: Reply) -> bool:
    """Whether the same agent asked its model the same thing again."""
    if _identity(scan, reply.speaker) != _identity(scan, later.speaker):
        return False
    first, second = reply.step.input, later.step.input
    if is_history(first) and is_history(second) and first[-1] in reversed(second):
        return True
    return text_of(latest(first)) in text_of(second)


def _identity(scan: Scan, speaker: Step) -> tuple[str, int, str | None]:
    """What tells agents apart. Members of a panel may share a method, or even a class."""
    return speaker.label, speaker.instance, within(scan.run, speaker.index)


def _with_shortfall(scan: Scan, kind: Shortfall) -> Iterator[Reply]:
    if "shortfalls" not in scan.has:
        return iter(())
    return passed_on(scan, lambda reply: shortfall_of(reply.finish_reason) == kind)


def cut_off(scan: Scan) -> Iterator[Finding]:
    """A reply that ran into the token limit."""
    for reply in _with_shortfall(scan, "cut_off"):
        text = (reply.text or "").strip()
        # A classifier is often allowed just the tokens of its label.
        is_label = len(text.split()) == 1 and len(text) < 30 and text[0] not in "{["
        if is_json(text) or (is_label and not scan.bad):
            continue
        ending = f"after {quoted(text[-60:])}" if text else "before any text"
        reason = f"its model's reply was cut off ({reply.finish_reason}) {ending}"
        yield Finding(reply.speaker.index, reason)


def unfinished(scan: Scan) -> Iterator[Finding]:
    """A reply that ended in none of the normal ways, and in none that has a detector of its own."""
    for reply in _with_shortfall(scan, "unfinished"):
        reason = f"its model's reply did not finish: it ended with {quoted(reply.finish_reason)}"
        yield Finding(reply.speaker.index, reason)


def filtered(scan: Scan) -> Iterator[Finding]:
    """A reply, or a prompt, that the provider's filter stopped."""
    for reply in _with_shortfall(scan, "filtered"):
        reason = f"the provider withheld its model's reply ({reply.finish_reason})"
        yield Finding(reply.speaker.index, reason)


def refusals(scan: Scan) -> Iterator[Finding]:
    """A refusal that the provider marked is a fault. One that is only in the words is a sign."""
    for reply in _with_shortfall(scan, "refusal"):
        words = refusal_in(reply.step.output) or reply.text
        reason = f"its model refused: {quoted(words)}" if words else "its model refused"
        yield Finding(reply.speaker.index, reason)
    for reply in passed_on(scan, _refuses_in_words):
        # To tell a user what cannot be done is often right. Another agent wanted the work.
        if _refuses_in_words(reply, BARE_REFUSAL) or _went_to_another_agent(scan, reply):
            reason = f"its model said only {quoted(reply.text)}"
            yield Finding(reply.speaker.index, reason, mild=True)


def _refuses_in_words(reply: Reply, pattern: re.Pattern[str] = REFUSAL) -> object:
    text = reply.text or ""
    if reply.calls or len(text) > _LONGEST_REFUSAL or shortfall_of(reply.finish_reason):
        return None
    return pattern.match(text.replace("\u2019", "'"))


def _went_to_another_agent(scan: Scan, reply: Reply) -> bool:
    """Whether a later model was given it in place of the work, and answered as if it had that."""
    text, last = (reply.text or "").strip(), scan.replies[-1]
    if scan.run.transcript or _refuses_in_words(last) or gives_up(last.text):
        return False
    start = bisect.bisect(scan.replies, reply.step.index, key=lambda each: each.step.index)
    later = scan.replies[start : start + _LATER_REPLIES]
    others = (each for each in later if each.speaker.agent != reply.speaker.agent)
    return any(text in text_of(each.step.input) for each in itertools.islice(others, 5))


def blank(scan: Scan) -> Iterator[Finding]:
    """A reply with neither text nor a tool call."""
    for reply in passed_on(scan, _is_blank):
        # With its tools' work done, a model may well have nothing to add.
        given = latest(reply.step.input)
        follows_a_result = isinstance(given, list) and bool(given) and is_result(given[-1])
        if scan.bad or not follows_a_result:
            yield Finding(reply.speaker.index, "its model gave neither text nor a tool call")


def _is_blank(reply: Reply) -> bool:
    is_explained = reply.parse_error or shortfall_of(reply.finish_reason)
    is_recorded = reply.step.output is not None or reply.finish_reason is not None
    if is_explained or reply.calls or not is_recorded:
        return False
    return reply.text is not None and is_blank(reply.text)


def repetition(scan: Scan) -> Iterator[Finding]:
    """A reply that is stuck on one sentence or phrase."""
    for reply in itertools.islice(passed_on(scan, _refrain), _MOST_TRIED):
        refrain, count = _refrain(reply) or ("", 0)
        if text_of(reply.step.input).count(refrain) < count // 2:  # Else it only copied them.
            reason = f"its model's reply repeats {quoted(refrain, 80)} {count} times"
            yield Finding(reply.speaker.index, reason)


def _refrain(reply: Reply) -> tuple[str, int] | None:
    """The words that most of a reply, or all of its end, consists of, and how often they come."""
    text = reply.text or ""
    if len(text) < 2 * _WORDS_REPEATED or is_json(text):
        return None
    return _repeated_sentence(text) or _repeated_ending(text)


def _repeated_sentence(text: str) -> tuple[str, int] | None:
    sentences = SENTENCE_END.split(text.strip())
    if len(sentences) - len(set(sentences)) < _REPEATS - 1:
        return None
    sentence, count = Counter(sentences).most_common(1)[0]
    is_prose = len(re.findall(r"[^\W\d_]{2,}", sentence)) >= 3 and "|" not in sentence
    if count >= _REPEATS and is_prose and 2 * count * len(sentence) > len(text):
        return sentence, count
    return None


def _repeated_ending(text: str) -> tuple[str, int] | None:
    # The last word may be a stump.
    closing = text.rsplit(maxsplit=_REPEATS * _LONGEST_REFRAIN + 1)[:-1]
    if not closing or closing.count(closing[-1]) < _REPEATS:
        return None
    words = text.split()[:-1]
    for length in range(1, _LONGEST_REFRAIN + 1):
        unit, count = words[-length:], 1
        while words[-(count + 1) * length : -count * length] == unit:
            count += 1
        phrase = " ".join(unit)
        is_long = count >= _REPEATS and count * length >= _WORDS_REPEATED
        if is_long and "|" not in phrase and re.search(r"[^\W\d_]{2}", phrase):
            return phrase, count
    return None


def unparsed_calls(scan: Scan) -> Iterator[Finding]:
    """A tool call that could not be read, and was not made again."""
    for reply in passed_on(scan, _has_unparsed_call, of_call=True):
        why = reply.parse_error or f"it ended with {reply.finish_reason}"
        yield Finding(reply.speaker.index, f"its model's tool call could not be read: {why}")


def _has_unparsed_call(reply: Reply) -> bool:
    shortfall = shortfall_of(reply.finish_reason)
    if shortfall:
        return shortfall == "unparsed_call"
    output = reply.step.output
    is_invalid = isinstance(output, dict) and output.get("invalid_tool_calls")
    has_text = any(isinstance(call["arguments"], str) for call in reply.calls)
    return reply.parse_error is not None and bool(is_invalid or has_text)


def unparsed_output(scan: Scan) -> Iterator[Finding]:
    """A reply that did not give the structure that was asked for."""

    def is_faulty(reply: Reply) -> bool:
        is_explained = shortfall_of(reply.finish_reason) or _has_unparsed_call(reply)
        return reply.parse_error is not None and not is_explained

    for reply in passed_on(scan, is_faulty):
        if reply.speaker is reply.step and scan.run.error_from is not None:
            continue  # No agent stands behind the call, and the parser's own step says it all.
        reason = f"its model's reply did not give the structure asked for: {reply.parse_error}"
        yield Finding(reply.speaker.index, shortened(reason, 600))


def calls_as_text(scan: Scan) -> Iterator[Finding]:
    """A tool call written as text: a fault if the model was offered that tool, else a sign."""
    ran = {step.agent: step.index for step in scan.tools}
    for reply in passed_on(scan, written_call, of_call=True):
        name, text = written_call(reply) or "", reply.text or ""
        # An application may parse such text itself.
        if any(tool in text and index > reply.step.index for tool, index in ran.items()):
            continue
        reason = f"its model wrote a tool call as text, so nothing ran: {quoted(text.strip())}"
        yield Finding(reply.speaker.index, reason, mild=name not in (reply.step.tools or ()))


def written_call(reply: Reply) -> str | None:
    """The tool, or else the markup, of a call that a reply spells out and does not make."""
    text, offered = (reply.text or "").strip(), reply.step.tools
    if reply.calls or offered == () or len(text) > _LONGEST_CALL:
        return None
    may_have_markup = "<" in text or "[TOOL" in text or "=functions" in text
    markup = may_have_markup and _CALL_MARKUP.search(text)
    if markup:
        return next((name for name in offered or () if name in text), markup[0])
    as_json = _CALL_AS_JSON.search(text)
    if offered is None:
        opens_with_it = as_json and as_json.start() < 10
        return as_json[1] if as_json and opens_with_it else None
    if as_json and as_json[1] in offered:
        return as_json[1]
    as_code = "(" in text and _CALL_AS_CODE.match(text)
    if as_code and as_code[1] in offered:
        return as_code[1]
    return None


def unknown_tools(scan: Scan) -> Iterator[Finding]:
    """A call of a tool that was not on offer, after which the model called none that was."""
    ran = {step.agent for step in scan.tools if step.ending == "returned" and not step.error}
    sound = [r.step.index for r in scan.replies if r.calls and not _unknown_calls(r, ran)]
    last_sound = max(sound, default=-1)
    last_ran = max((step.index for step in scan.tools if step.agent in ran), default=-1)
    for reply in scan.replies:
        if reply.step.index <= last_sound:
            continue
        names = _unknown_calls(reply, ran)
        if names:
            offered = shortened(either(map(quoted, reply.step.tools or ())), 300)
            reason = f"its model called {quoted(names[0])}, but was offered only {offered}"
            yield Finding(reply.speaker.index, reason, mild=last_ran > reply.step.index)


def _unknown_calls(reply: Reply, ran: set[str]) -> list[str]:
    offered = reply.step.tools
    if not offered:
        return []
    called = [call["name"] for call in reply.calls]
    return [name for name in called if name not in offered and name not in ran]


def hosted_tool_errors(scan: Scan) -> Iterator[Finding]:
    """A tool that the provider runs failed, and no later call of it worked."""
    failures: dict[str, Finding] = {}
    for model, call in scan.hosted_calls:
        if not has_returned(model):
            continue
        if call.error is None:
            failures.pop(call.name, None)
        else:
            reason = f"the provider's tool {quoted(call.name)} failed: {call.error}"
            failures.setdefault(call.name, Finding(speaker_of(scan.run, model).index, reason))
    yield from failures.values()
