"""Detectors of an id, a link or a figure that a model miscopied, made up or left out.

They do no arithmetic, so they say nothing of a figure that only differs from its sources. Nothing
counts as invented where the model saw more than is on record, such as an image or a hosted search.
"""

import itertools
from collections.abc import Iterable, Iterator

from culpable._evidence import words
from culpable._evidence.detectors.actions import is_action
from culpable._evidence.detectors.progress import gives_up
from culpable._evidence.detectors.scan import Finding, Scan, preceding, text_leaves
from culpable._evidence.facts.claims import claims_in, passages_of
from culpable._evidence.facts.introduced import Introductions, NewValue
from culpable._evidence.facts.mentions import Mention, as_id, mentions_in
from culpable._evidence.facts.near_copies import Originals
from culpable._evidence.facts.search import RecentPrompt, Texts, is_stated, strings_in
from culpable._evidence.facts.units import key_words, noun_of
from culpable._model import Json, Step
from culpable._model.graph.order import Order
from culpable._model.patterns import lazy_pattern
from culpable._model.run import is_agent, is_tool, result_of
from culpable._model.text import quoted, shortened
from culpable._model.values.marks import marks_in
from culpable._model.values.media import without_media
from culpable._model.values.messages import (
    content_of,
    is_history,
    is_message,
    latest,
    messages_of,
    role_of,
    text_of,
)

_MOST_FINDINGS = 4
_MOST_TRIED = 24
_RECENT_MESSAGES = 8
_ENDS_OF_A_PROMPT = 120
_HIDING_MARKS = frozenset({"redacted", "cut", "bytes", "iterator"})
_YEAR = lazy_pattern(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_SERIAL = lazy_pattern(r"[-_]\d{4}")
_PART_OF_AN_ID = lazy_pattern(r"(?=[A-Za-z]*\d)[A-Za-z\d]{6,}")
_PROPER_NAME = lazy_pattern(r"(?<=[a-z,] )[A-Z][a-z]{2,}")
_UNIT = lazy_pattern(r"[ -]?[^\W\d_]+|\u00b0\w")


def changed_values(scan: Scan) -> Iterator[Finding]:
    """Find a model that gave a near copy of a value in its prompt, in the place of that value."""
    for new in _worth_reporting(scan, filter(_is_miscopy, scan.once(_new_values))):
        yield Finding(new.speaker.index, what_changed(new))


def invented_values(scan: Scan) -> Iterator[Finding]:
    """Find a model that worked from sources, and gave an id or a link that is in none of them."""
    invented = (new for new in scan.once(_new_values) if _is_invented(scan, new))
    for new in _worth_reporting(scan, invented):
        yield Finding(new.speaker.index, _what_is_new(new))


def invented_arguments(scan: Scan) -> Iterator[Finding]:
    """Find a model that passed a tool an id which nothing earlier in the run had."""
    ids = filter(_is_id_argument, scan.once(_new_values))
    for new in _worth_reporting(scan, itertools.filterfalse(_is_miscopy, ids)):
        reason = f"its model {_gave(new)}, which is in no earlier message, prompt or result"
        yield Finding(new.speaker.index, reason, recovered=_was_left_behind(scan, new))


def unsourced_values(scan: Scan) -> Iterator[Finding]:
    """Find a model that gave any other new figure. Most are calculated, so this is only a hint."""
    if not _sees_sources(scan):
        return
    figures = itertools.islice(scan.once(introductions_in).other_figures(), _MOST_TRIED)
    telling = (new for new in figures if new.claim.unit.dimension or new.claim.number >= 100)
    for new in _worth_reporting(scan, (new for new in telling if _had_sources(scan, new))):
        yield Finding(new.speaker.index, _what_is_new(new))


def invented_ids(scan: Scan) -> set[str]:
    """The ids that models passed to tools, and that nothing earlier in the run had."""
    return {new.claim.text for new in scan.once(_new_values) if _is_id_argument(new)}


def author_of_id(scan: Scan, tool: Step) -> Finding | None:
    """Find the step that changed or made up an id which is one of a failed tool's arguments."""
    arguments = set(text_leaves(tool.input))
    earlier = (new for new in scan.once(_new_values) if new.step.index < tool.index)
    ids = (new for new in earlier if new.claim.kind == "id" and new.claim.text in arguments)
    new = next(_worth_reporting(scan, ids), None) or _miscopied_by_code(scan, tool, arguments)
    if new is None:
        return None
    what = what_changed(new) if new.original else _what_is_new(new)
    return Finding(new.speaker.index, f"{what}, and {tool.agent} failed on it")


def _miscopied_by_code(scan: Scan, tool: Step, arguments: set[str]) -> NewValue | None:
    """One of a tool's ids, if the first step to give it had been given a near copy of it."""
    earlier = preceding(scan.run.steps, tool.index, _MOST_TRIED)
    for text in sorted(arguments):
        if len(text) > 64 or [each.kind for each in mentions_in(text)] != ["id"]:
            continue
        givers = (step for step in earlier if Texts(strings_in(latest(step.output))).quote(text))
        step = next(givers, None)
        if step is None or not _is_plain_code(scan, step):
            continue
        claim = as_id(text)
        if scan.once(introductions_in).was_stated(claim, step):
            continue
        originals = Originals(RecentPrompt({"input": step.input}).text).candidates_for(claim)
        if len(originals) == 1:
            return NewValue(claim, step, speaker=step, tool=None, original=originals[0])
    return None


def _is_plain_code(scan: Scan, step: Step) -> bool:
    """Whether a step is an agent that called no model or tool."""
    return is_agent(step) and step.index not in scan.children


def introductions_in(scan: Scan) -> Introductions:
    """The search for the values that models were the first to state. Share it with `scan.once`."""
    return Introductions(scan.run, scan.models)


def _new_values(scan: Scan) -> list[NewValue]:
    """The new ids, links and near copies, less the examples and the ids that a caller chooses."""
    if not (scan.models or scan.tools) or not _sees_sources(scan):
        return []
    values = itertools.filterfalse(_is_minted, scan.once(introductions_in).names_and_miscopies())
    return [new for new in values if not words.BEFORE_AN_EXAMPLE.search(new.claim.before)]


def _sees_sources(scan: Scan) -> bool:
    """False for a group chat's log, which lacks what each speaker's own browser showed it."""
    return not scan.run.transcript or any(is_history(step.input) for step in scan.models)


def _worth_reporting(scan: Scan, values: Iterable[NewValue]) -> Iterator[NewValue]:
    """The first few values that left their agent and are surely new, and one for each agent."""
    speakers: set[int] = set()
    for new in itertools.islice(values, _MOST_TRIED):
        if new.speaker.index in speakers or _stayed_in_a_draft(new):
            continue
        if new.original or _is_all_on_record(scan, new.step):
            speakers.add(new.speaker.index)
            yield new
        if len(speakers) == _MOST_FINDINGS:
            return


def _stayed_in_a_draft(new: NewValue) -> bool:
    if new.tool or new.speaker is new.step:
        return False
    return not is_stated(new.claim, new.speaker.output)


def _is_all_on_record(scan: Scan, model: Step) -> bool:
    """Whether we see all that a model saw: no image, hosted search or history on a server."""
    prompt = model.input
    if prompt is None or any(map(words.HOSTED_TOOL.search, model.tools or ())):
        return False
    if any(caller.index <= model.index for caller, _ in scan.hosted_calls):
        return False
    if is_history(prompt):
        messages = list(filter(is_message, prompt))
        asked = [content_of(each) for each in messages if role_of(each) == "user"]
        is_continued = not asked and role_of(messages[0]) == "tool"
        if is_continued or any(isinstance(content, list) for content in asked):
            return False
    hidden = marks_in(prompt) & _HIDING_MARKS
    if scan.run.transcript:  # A long chat is cut from each turn's input, but its steps have it all.
        hidden.discard("cut")
    return not hidden


def _is_id_argument(new: NewValue) -> bool:
    return new.is_argument and new.claim.kind == "id"


def _is_miscopy(new: NewValue) -> bool:
    if new.original is None:
        return False
    if new.claim.kind == "url":
        return not new.is_argument  # A browser is there to open new pages.
    if new.claim.kind == "id":
        return new.is_argument or _is_serial(new.claim.text)
    return True


def _is_invented(scan: Scan, new: NewValue) -> bool:
    if new.is_argument or _is_miscopy(new):
        return False
    if new.claim.kind == "id":
        if not _is_serial(new.claim.text):
            return False
        parts = _PART_OF_AN_ID.findall(new.claim.text)
        if any(scan.once(introductions_in).was_quoted(part, new.step) for part in parts):
            return False  # It is built on a given id.
    return _had_sources(scan, new)


def _is_serial(name: str) -> bool:
    """Whether an id in prose names one record, unlike a product, a bus line or `Q3-2026`."""
    if "@" in name:
        return True
    if not any(map(str.isalpha, name.removeprefix("v"))):
        return False  # A version.
    name = _YEAR.sub("", name)
    return sum(map(str.isdigit, name)) >= 5 or _SERIAL.search(name) is not None


def _is_minted(new: NewValue) -> bool:
    """Whether a value is an id that the caller is there to choose."""
    claim = new.claim
    if claim.kind != "id" or not claim.is_field or "@" in claim.text:
        return False
    key = key_words(claim.key)
    if key & words.MINTED_KEYS:
        return True
    if not new.tool or not key:
        return False
    # `create_ticket` may be given the ticket's id, but not the customer's.
    return words.name_has(new.tool, words.CREATING_VERBS) and key - {"id"} <= key_words(new.tool)


def _was_left_behind(scan: Scan, new: NewValue) -> bool:
    """Whether a call with a made-up id did not act, and the run went on by a call that worked."""
    if is_stated(new.claim, latest(result_of(scan.run))):
        return False
    with_it, without_it = [], []
    for tool in scan.tools:
        if tool.index <= new.step.index or tool.error or scan.returned_error(tool):
            continue
        if not is_stated(new.claim, tool.input):
            without_it.append(tool.index)
        elif is_action(tool):
            return False
        else:
            with_it.append(tool.index)
    if not without_it:
        return False
    if not with_it or with_it[-1] < without_it[-1]:
        return True
    # Which of two parallel calls began first is a race, so one beside it counts as one after it.
    surely_later = {step for step, _ in Order(scan.run).preceding({without_it[-1]: 1})}
    return surely_later.isdisjoint(with_it)


def _had_sources(scan: Scan, new: NewValue) -> bool:
    """Whether a value's model was to work from something, and not from its own knowledge."""
    prompt = new.step.input
    if _asks_for_summary(prompt) or _has_a_tools_result(prompt):
        return True
    text = RecentPrompt(prompt).text
    if new.claim.kind == "url" and "://" in text:
        return True
    return _quotes_a_look_up(scan, new.step, text) or words.NAMES_SOURCES.search(text) is not None


def _has_a_tools_result(prompt: Json) -> bool:
    """Whether one of a prompt's last messages is the result of a tool, other than a handoff."""
    if not is_history(prompt):
        return False
    tools = {}
    for message in messages_of(list(filter(is_message, prompt[-_RECENT_MESSAGES:]))):
        tools.update({call["id"]: call["name"] for call in message.get("tool_calls", ())})
        if message["role"] == "tool":
            name = message.get("name") or tools.get(message.get("tool_call_id"), "")
            if not words.is_handoff_tool(name):
                return True
    return False


def _quotes_a_look_up(scan: Scan, model: Step, prompt: str) -> bool:
    """Whether a prompt quotes what a tool, or an agent of plain code, had just come up with."""
    for step in preceding(scan.run.steps, model.index, _MOST_TRIED):
        is_code = _is_plain_code(scan, step) and not scan.run.transcript
        if not (is_tool(step) or is_code) or step.goto or words.is_handoff_tool(step.agent):
            continue
        lines = text_of(latest(step.output)).splitlines()
        sample = max(lines, key=len, default="")[:40]
        if len(sample) > 10 and sample in prompt and sample not in text_of(latest(step.input)):
            return True
    return False


def what_changed(new: NewValue) -> str:
    """The reason for a value that has an original."""
    assert new.original is not None
    return f"{_gave(new)} where its sources have {_shown(new.original)}"


def _what_is_new(new: NewValue) -> str:
    return f"its model {_gave(new)}, which is in none of its sources"


def _gave(new: NewValue) -> str:
    if new.tool:
        return f"called {new.tool} with {_shown(new.claim)}"
    return f"gave {_shown(new.claim)}"


def _shown(mention: Mention) -> str:
    """A value as it stands in a reason: after its key, or with its unit."""
    if mention.is_field and mention.key:
        return f"{shortened(mention.key, 40)} {quoted(mention.text)}"
    unit = _UNIT.match(mention.after)
    if mention.kind == "number" and unit and noun_of(mention.after):
        return quoted(mention.text + unit[0])
    return quoted(mention.text)


def empty_summaries(scan: Scan) -> Iterator[Finding]:
    """Find a model that was asked for a summary, and kept none of its source's several facts."""
    last_summaries = {
        reply.speaker.index: reply
        for reply in scan.replies
        if not reply.calls and _asks_for_summary(reply.step.input)
    }
    for reply in itertools.islice(last_summaries.values(), _MOST_TRIED):
        lost = _facts_lost(reply.step)
        if len(lost) > 1:
            named = ", ".join(map(_shown, lost[:3]))
            if len(lost) > 3:
                named += " and more"
            yield reply.finding(f"its summary has none of its source's facts: {named}")


def _asks_for_summary(prompt: Json) -> bool:
    """Whether a prompt opens or closes with that request. One deep in a policy is not its task."""
    first = last = prompt
    if is_history(prompt):
        first, last = prompt[0], prompt[-1]
    opening, closing = _instruction_in(first), _instruction_in(last)
    size = _ENDS_OF_A_PROMPT
    ends = "\n".join([opening[:size], closing[:size], closing[-size:]]).lower()
    # This is far quicker than the pattern.
    may_ask = "summar" in ends or "condense" in ends or "tl;dr" in ends or "tldr" in ends
    return may_ask and words.ASKS_FOR_SUMMARY.search(ends) is not None


def _instruction_in(message: Json) -> str:
    if is_message(message):
        if role_of(message) not in ("system", "user"):
            return ""
        message = content_of(message)
    return message if isinstance(message, str) else ""


def _facts_lost(model: Step) -> list[Mention]:
    """The figures, ids and links in a model's prompt, if its summary has no fact at all."""
    passages = [passage for passage in passages_of(model.output) if passage.text.strip()]
    if not passages or marks_in(model.output) or any(map(claims_in, passages)):
        return []
    summary = without_media(" ".join(passage.text for passage in passages))
    if gives_up(summary) or words.HAD_NOTHING.search(summary):
        return []
    source = RecentPrompt(model.input).text
    names_kept = sum(name in summary for name in set(_PROPER_NAME.findall(source)))
    if names_kept > 1:
        return []
    facts = {mention.readings: mention for mention in mentions_in(source) if _is_a_fact(mention)}
    return [fact for fact in facts.values() if fact.text not in summary]


def _is_a_fact(mention: Mention) -> bool:
    """Whether a value in a prompt is worth keeping, unlike the 3 of "in 3 sentences"."""
    if mention.kind != "number":
        return True
    if mention.is_spelled or noun_of(mention.after) in words.PARTS_OF_A_TEXT:
        return False
    return bool(mention.unit.dimension) or mention.number > 9
