"""Detectors of a model's reply that fell short, and was passed on all the same."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from culpable._evidence import words
from culpable._evidence.detectors.progress import gives_up
from culpable._evidence.detectors.scan import MOST_TRIED, Finding, Reply, Scan, following
from culpable._model.patterns import lazy_pattern
from culpable._model.run import has_returned, speaker_of
from culpable._model.text import either, quoted, shortened
from culpable._model.values.blank import is_blank
from culpable._model.values.messages import is_history, is_result, latest, text_of
from culpable._model.values.replies import Shortfall, is_json, refusal_in, shortfall_of
from culpable._model.workers import agents_around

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


def _passed_on(
    scan: Scan,
    is_faulty: Callable[[Reply], object],
    makes_up_for_it: Callable[[Reply], object] = bool,
) -> Iterator[Reply]:
    """Yield the faulty replies, but for those that their agent asked for again and got whole.

    Args:
        scan: The run.
        is_faulty: Whether a reply has the fault.
        makes_up_for_it: What a second try needs besides not having the fault.
    """
    faulty = {reply.index: reply for reply in scan.replies if is_faulty(reply)}
    for index, reply in faulty.items():
        sound = (later for later in following(scan.replies, index) if later.index not in faulty)
        if not any(_is_second_try(scan, reply, later) for later in filter(makes_up_for_it, sound)):
            yield reply


def _has_calls(reply: Reply) -> bool:
    return bool(reply.calls)


def _is_second_try(scan: Scan, reply: Reply, later: Reply) -> bool:
    """Whether the same agent asked its model the same thing again."""
    one, other = reply.speaker, later.speaker
    # Members of a panel may share a method, or even a class.
    if (one.label, one.instance) != (other.label, other.instance):
        return False
    if agents_around(scan.run, one.index) != agents_around(scan.run, other.index):
        return False
    first, second = reply.step.input, later.step.input
    if is_history(first) and is_history(second) and first[-1] in reversed(second):
        return True
    return text_of(latest(first)) in text_of(second)


def _shortfall(reply: Reply) -> Shortfall | None:
    return shortfall_of(reply.step.finish_reason)


def _with_shortfall(scan: Scan, kind: Shortfall) -> Iterator[Reply]:
    return _passed_on(scan, lambda reply: _shortfall(reply) == kind)


def cut_off(scan: Scan) -> Iterator[Finding]:
    """Find a reply that ran into the token limit."""
    for reply in _with_shortfall(scan, "cut_off"):
        text = (reply.text or "").strip()
        # A classifier is often allowed just the tokens of its label.
        is_label = len(text.split()) == 1 and len(text) < 30 and text[0] not in "{["
        if is_json(text) or (is_label and not scan.bad):
            continue
        ending = f"after {quoted(text[-60:])}" if text else "before any text"
        yield reply.finding(f"its model's reply was cut off ({reply.step.finish_reason}) {ending}")


def unfinished(scan: Scan) -> Iterator[Finding]:
    """Find a reply that ended abnormally, in a way that has no detector of its own."""
    for reply in _with_shortfall(scan, "unfinished"):
        ending = quoted(reply.step.finish_reason)
        yield reply.finding(f"its model's reply did not finish: it ended with {ending}")


def filtered(scan: Scan) -> Iterator[Finding]:
    """Find a reply, or a prompt, that the provider's filter stopped."""
    for reply in _with_shortfall(scan, "filtered"):
        yield reply.finding(f"the provider withheld its model's reply ({reply.step.finish_reason})")


def refusals(scan: Scan) -> Iterator[Finding]:
    """Find a refusal. It is a fault if the provider marked it, and a sign if only words show it."""
    if "shortfalls" in scan.has:
        for reply in _with_shortfall(scan, "refusal"):
            said = refusal_in(reply.step.output) or reply.text
            reason = f"its model refused: {quoted(said)}" if said else "its model refused"
            yield reply.finding(reason)
    for reply in _passed_on(scan, _refuses_in_words):
        # To tell a user what cannot be done is often right. Another agent wanted the work.
        if _refuses_in_words(reply, words.BARE_REFUSAL) or _went_to_another_agent(scan, reply):
            yield reply.finding(f"its model said only {quoted(reply.text)}", mild=True)


def _refuses_in_words(reply: Reply, pattern: re.Pattern[str] = words.REFUSAL) -> bool:
    text = reply.text or ""
    if reply.calls or len(text) > _LONGEST_REFUSAL or _shortfall(reply):
        return False
    return pattern.match(text.replace("\u2019", "'")) is not None


def _went_to_another_agent(scan: Scan, refusal: Reply) -> bool:
    """Whether a later model got a refusal in place of the work, and the run answered regardless."""
    text, last = (refusal.text or "").strip(), scan.replies[-1]
    if scan.run.transcript or _refuses_in_words(last) or gives_up(last.text):
        return False
    later = following(scan.replies, refusal.index)
    others = [reply for reply in later if reply.speaker.agent != refusal.speaker.agent]
    return any(text in text_of(reply.step.input) for reply in others[:5])


def blank(scan: Scan) -> Iterator[Finding]:
    """Find a reply with neither text nor a tool call."""
    for reply in _passed_on(scan, _is_blank):
        # With its tools' work done, a model may well have nothing to add.
        prompt = reply.step.input
        follows_a_result = isinstance(prompt, list) and prompt and is_result(prompt[-1])
        if scan.bad or not follows_a_result:
            yield reply.finding("its model gave neither text nor a tool call")


def _is_blank(reply: Reply) -> bool:
    if reply.calls or reply.text is None or not is_blank(reply.text):
        return False
    is_recorded = reply.step.output is not None or reply.step.finish_reason is not None
    return is_recorded and not reply.step.parse_error and not _shortfall(reply)


class _Refrain(NamedTuple):
    """The words that most of a reply, or all of its end, consists of."""

    text: str
    times: int


def repetition(scan: Scan) -> Iterator[Finding]:
    """Find a reply that is stuck on one sentence or phrase."""
    for reply in itertools.islice(_passed_on(scan, _refrain_of), MOST_TRIED):
        refrain, times = _refrain_of(reply) or ("", 0)
        is_copied = text_of(reply.step.input).count(refrain) >= times // 2
        if not is_copied:
            yield reply.finding(f"its model's reply repeats {quoted(refrain, 80)} {times} times")


def _refrain_of(reply: Reply) -> _Refrain | None:
    text = reply.text or ""
    if len(text) < 2 * _WORDS_REPEATED or is_json(text):
        return None
    return _repeated_sentence(text) or _repeated_ending(text)


def _repeated_sentence(text: str) -> _Refrain | None:
    sentences = words.SENTENCE_END.split(text.strip())
    if len(sentences) - len(set(sentences)) < _REPEATS - 1:
        return None
    sentence, times = Counter(sentences).most_common(1)[0]
    is_prose = len(re.findall(r"[^\W\d_]{2,}", sentence)) >= 3 and "|" not in sentence
    if times >= _REPEATS and is_prose and times * len(sentence) > len(text) / 2:
        return _Refrain(sentence, times)
    return None


def _repeated_ending(text: str) -> _Refrain | None:
    # The last word may be a stump.
    closing = text.rsplit(maxsplit=_REPEATS * _LONGEST_REFRAIN + 1)[:-1]
    if not closing or closing.count(closing[-1]) < _REPEATS:
        return None
    all_words = text.split()[:-1]
    for length in range(1, _LONGEST_REFRAIN + 1):
        last_words, times = all_words[-length:], 1
        while all_words[-(times + 1) * length : -times * length] == last_words:
            times += 1
        phrase = " ".join(last_words)
        is_long = times >= _REPEATS and times * length >= _WORDS_REPEATED
        if is_long and "|" not in phrase and re.search(r"[^\W\d_]{2}", phrase):
            return _Refrain(phrase, times)
    return None


def unparsed_calls(scan: Scan) -> Iterator[Finding]:
    """Find a tool call that could not be read, and was not made again."""
    for reply in _passed_on(scan, _has_unparsed_call, makes_up_for_it=_has_calls):
        why = reply.step.parse_error or f"it ended with {reply.step.finish_reason}"
        yield reply.finding(f"its model's tool call could not be read: {why}")


def _has_unparsed_call(reply: Reply) -> bool:
    if _shortfall(reply):
        return _shortfall(reply) == "unparsed_call"
    output = reply.step.output
    is_invalid = isinstance(output, dict) and output.get("invalid_tool_calls")
    has_text = any(isinstance(call["arguments"], str) for call in reply.calls)
    return reply.step.parse_error is not None and bool(is_invalid or has_text)


def unparsed_output(scan: Scan) -> Iterator[Finding]:
    """Find a reply that did not give the structure that was asked for."""
    for reply in _passed_on(scan, _has_unparsed_output):
        if reply.speaker is reply.step and scan.run.error_from is not None:
            continue  # No agent stands behind the call, and the parser's own step says it all.
        reason = f"its model's reply did not give the structure asked for: {reply.step.parse_error}"
        yield reply.finding(shortened(reason, 600))


def _has_unparsed_output(reply: Reply) -> bool:
    is_explained = _shortfall(reply) or _has_unparsed_call(reply)
    return reply.step.parse_error is not None and not is_explained


def calls_as_text(scan: Scan) -> Iterator[Finding]:
    """Find a tool call written as text: a fault if the model was offered that tool, else a sign."""
    last_ran = {step.agent: step.index for step in scan.tools}
    for reply in _passed_on(scan, written_call, makes_up_for_it=_has_calls):
        text = (reply.text or "").strip()
        if any(tool in text and index > reply.index for tool, index in last_ran.items()):
            continue  # An application may parse such text itself.
        reason = f"its model wrote a tool call as text, so nothing ran: {quoted(text)}"
        yield reply.finding(reason, mild=written_call(reply) not in (reply.step.tools or ()))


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
    if offered is None:  # With no list to go by, only a reply that opens with the call counts.
        return as_json[1] if as_json and as_json.start() < 10 else None
    if as_json and as_json[1] in offered:
        return as_json[1]
    as_code = "(" in text and _CALL_AS_CODE.match(text)
    if as_code and as_code[1] in offered:
        return as_code[1]
    return None


def unknown_tools(scan: Scan) -> Iterator[Finding]:
    """Find a call of a tool that was not on offer, after which the model called none that was."""
    ran = {step.agent for step in scan.tools if step.ending == "returned" and not step.error}
    unmended: list[tuple[Reply, str]] = []
    for reply in filter(_has_calls, scan.replies):
        offered = reply.step.tools
        called = [call["name"] for call in reply.calls]
        unknown = [name for name in called if offered and name not in offered and name not in ran]
        if unknown:
            unmended.append((reply, unknown[0]))
        else:
            unmended.clear()
    last_ran = max((step.index for step in scan.tools if step.agent in ran), default=-1)
    for reply, name in unmended:
        choice = shortened(either(map(quoted, reply.step.tools or ())), 300)
        reason = f"its model called {quoted(name)}, but was offered only {choice}"
        yield reply.finding(reason, mild=last_ran > reply.index)


def hosted_tool_errors(scan: Scan) -> Iterator[Finding]:
    """Find a tool of the provider's that failed, where no later call of it worked."""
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
