"""Detectors of an id, a link or a figure that a model miscopied, made up or left out.

They do no arithmetic, so they say nothing of a figure that only differs from its sources. Nothing
counts as invented where the model saw more than is on record, such as an image or a hosted search.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator

from culpable._evidence import words
from culpable._evidence.detectors.actions import is_action
from culpable._evidence.detectors.scan import Finding, Scan
from culpable._evidence.detectors.wording import gives_up
from culpable._evidence.facts.claims import claims_in, passages_of
from culpable._evidence.facts.introduced import Introduced
from culpable._evidence.facts.mentions import Mention, mentions_in, squashed
from culpable._evidence.facts.near_copies import Originals
from culpable._evidence.facts.prompts import RecentPrompt
from culpable._evidence.facts.search import Texts, is_stated, strings_in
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
    leaves,
    messages_of,
    role_of,
    text_of,
)

_MOST_FINDINGS = 4
_MOST_TRIED = 24
_RECENT = 8
_ENDS_OF_A_PROMPT = 120
_HIDING_MARKS = frozenset({"redacted", "cut", "bytes", "iterator"})
_YEAR = lazy_pattern(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_SERIAL = lazy_pattern(r"[-_]\d{4}")
_PART_OF_AN_ID = lazy_pattern(r"(?=[A-Za-z]*\d)[A-Za-z\d]{6,}")
_PROPER_NAME = lazy_pattern(r"(?<=[a-z,] )[A-Z][a-z]{2,}")
_UNIT = lazy_pattern(r"[ -]?[^\W\d_]+|\u00b0\w")


def changed_values(scan: Scan) -> Iterator[Finding]:
    """Finds a model that gave a near copy of a value in its prompt, in the place of that value."""
    changed = filter(_is_changed, scan.once(_introduced))
    return _findings(scan, changed, what_changed)


def invented_values(scan: Scan) -> Iterator[Finding]:
    """Finds a model that worked from sources, and gave an id or a link that is in none of them."""
    invented = (each for each in scan.once(_introduced) if _is_invented(scan, each))
    return _findings(scan, invented, _what_is_new)


def invented_arguments(scan: Scan) -> Iterator[Finding]:
    """Finds a model that passed a tool an id which nothing earlier in the run had."""

    def reason(each: Introduced) -> str:
        called = f"its model called {each.tool} with {shown(each.claim)}"
        return f"{called}, which is in no earlier message, prompt or result"

    invented = (e for e in scan.once(_introduced) if _is_id_argument(e) and not _is_changed(e))
    return _findings(scan, invented, reason, _was_left_behind)


def _was_left_behind(scan: Scan, each: Introduced) -> bool:
    """Whether a call with a made-up id did not act, and the run went on by a call that worked."""
    if is_stated(each.claim, latest(result_of(scan.run))):
        return False
    later_calls = [step for step in scan.tools if step.index > each.step.index]
    with_it, without_it = [], []
    for call in later_calls:
        if call.error or scan.returned_error(call):
            continue
        if not is_stated(each.claim, call.input):
            without_it.append(call.index)
        elif is_action(call):
            return False
        else:
            with_it.append(call.index)
    if not (with_it and without_it):
        return bool(without_it)
    if with_it[-1] < without_it[-1]:
        return True
    # Which of two parallel calls began first is a race, so one beside it counts as one after it.
    after_the_other = {step for step, _ in Order(scan.run).preceding({without_it[-1]: 1})}
    return after_the_other.isdisjoint(with_it)


def unsourced_values(scan: Scan) -> Iterator[Finding]:
    """Finds a model that gave any other new figure. Most are calculated, so this is only a hint."""
    if not _sees_sources(scan):
        return iter(())
    figures = itertools.islice(scan.introductions.other_figures(), _MOST_TRIED)
    measured = (each for each in figures if each.claim.unit.dimension or each.claim.number >= 100)
    unsourced = (each for each in measured if _had_sources(scan, each))
    return _findings(scan, unsourced, _what_is_new)


def invented_ids(scan: Scan) -> set[str]:
    """The ids that models passed to tools, and that nothing earlier in the run had."""
    return {each.claim.text for each in scan.once(_introduced) if _is_id_argument(each)}


def author_of_id(scan: Scan, tool: Step) -> Finding | None:
    """The step that changed or made up an id which is one of a failed tool's arguments."""
    arguments = {leaf for _, leaf in leaves(tool.input) if isinstance(leaf, str)}

    def reason(each: Introduced) -> str:
        what = what_changed(each) if each.original else _what_is_new(each)
        return f"{what}, and {tool.agent} failed on it"

    ids = [
        each
        for each in scan.once(_introduced)
        if each.claim.kind == "id" and each.claim.text in arguments and each.step.index < tool.index
    ]
    by_model = next(_findings(scan, ids, reason), None)
    if by_model:
        return by_model
    miscopied = _miscopied_by_code(scan, tool, arguments)
    if miscopied:
        return Finding(miscopied.speaker.index, reason(miscopied))
    return None


def _miscopied_by_code(scan: Scan, tool: Step, arguments: set[str]) -> Introduced | None:
    """One of a tool's ids, if the first step to give it had been given a near copy of it."""
    earlier = scan.run.steps[max(0, tool.index - _MOST_TRIED) : tool.index]
    for text in sorted(arguments):
        if len(text) > 64 or [each.kind for each in mentions_in(text)] != ["id"]:
            continue
        claim = Mention("id", text, frozenset([squashed(text)]))
        givers = (step for step in earlier if Texts(strings_in(latest(step.output))).quote(text))
        step = next(givers, None)
        if step is None or not is_agent(step) or step.index in scan.children:
            continue
        if scan.introductions.was_stated(claim, step):
            continue
        originals = Originals(RecentPrompt({"input": step.input}).text).candidates_for(claim)
        if len(originals) == 1:
            return Introduced(claim, step, step, None, originals[0])
    return None


def _sees_sources(scan: Scan) -> bool:
    """False for a group chat's log, which lacks what each speaker's own browser showed it."""
    return not scan.run.transcript or any(is_history(step.input) for step in scan.models)


def _introduced(scan: Scan) -> list[Introduced]:
    if not (scan.models or scan.tools) or not _sees_sources(scan):
        return []
    return [
        each
        for each in scan.introductions.names_and_miscopies
        if not _is_minted(each) and not words.BEFORE_AN_EXAMPLE.search(each.claim.before)
    ]


def _findings(
    scan: Scan,
    wanted: Iterable[Introduced],
    reason: Callable[[Introduced], str],
    is_recovered: Callable[[Scan, Introduced], bool] | None = None,
) -> Iterator[Finding]:
    """The first few findings, and one for each agent."""
    named: set[int] = set()
    for each in itertools.islice(wanted, _MOST_TRIED):
        if each.speaker.index in named or not _is_passed_on(each):
            continue
        if each.original or _is_all_on_record(each.step, scan):
            named.add(each.speaker.index)
            recovered = is_recovered is not None and is_recovered(scan, each)
            yield Finding(each.speaker.index, reason(each), recovered=recovered)
        if len(named) == _MOST_FINDINGS:
            return


def _is_passed_on(each: Introduced) -> bool:
    """Whether a value left its agent, and did not stay in a draft that the agent threw away."""
    if each.tool or each.speaker is each.step:
        return True
    return is_stated(each.claim, each.speaker.output)


def _is_all_on_record(call: Step, scan: Scan) -> bool:
    """Whether we see all that a model saw: no image, hosted search or history on a server."""
    prompt = call.input
    if prompt is None or any(map(words.HOSTED_TOOL.search, call.tools or ())):
        return False
    if any(model.index <= call.index for model, _ in scan.hosted_calls[:1]):
        return False
    if is_history(prompt):
        messages = [each for each in prompt if is_message(each)]
        asked = [content_of(each) for each in messages if role_of(each) == "user"]
        is_continued = not asked and role_of(messages[0]) == "tool"
        if is_continued or any(isinstance(content, list) for content in asked):
            return False
    hidden = marks_in(prompt) & _HIDING_MARKS
    if scan.run.transcript:  # A long chat is cut from each turn's input, but its steps have it all.
        hidden.discard("cut")
    return not hidden


def _is_id_argument(each: Introduced) -> bool:
    return bool(each.tool) and each.claim.is_field and each.claim.kind == "id"


def _is_changed(each: Introduced) -> bool:
    if each.original is None:
        return False
    if each.claim.kind == "url":
        return not (each.tool and each.claim.is_field)  # A browser is there to open new pages.
    if each.claim.kind == "id":
        return _is_id_argument(each) or _is_serial(each.claim.text)
    return True


def _is_invented(scan: Scan, each: Introduced) -> bool:
    claim = each.claim
    if _is_changed(each) or (each.tool and claim.is_field):
        return False
    if claim.kind == "id":
        if not _is_serial(claim.text):
            return False
        parts = _PART_OF_AN_ID.findall(claim.text)
        if any(scan.introductions.was_quoted(part, each.step) for part in parts):
            return False  # It is built on a given id.
    return _had_sources(scan, each)


def _is_serial(name: str) -> bool:
    """Whether an id in prose names one record, unlike a product, a bus line or `Q3-2026`."""
    if "@" in name:
        return True
    if not any(map(str.isalpha, name.removeprefix("v"))):
        return False  # A version.
    name = _YEAR.sub("", name)
    return sum(map(str.isdigit, name)) >= 5 or _SERIAL.search(name) is not None


def _is_minted(each: Introduced) -> bool:
    """Whether it is an id that the caller is there to choose."""
    claim = each.claim
    if claim.kind != "id" or not claim.is_field or "@" in claim.text:
        return False
    key = key_words(claim.key)
    if not words.MINTED_KEYS.isdisjoint(key):
        return True
    if not each.tool or not key:
        return False
    # `create_ticket` may be given the ticket's id, but not the customer's.
    creates = not words.CREATES.isdisjoint(words.words_in_name(each.tool))
    return creates and key - {"id"} <= key_words(each.tool)


def _had_sources(scan: Scan, each: Introduced) -> bool:
    """Whether its model was to work from something, and not from its own knowledge."""
    prompt = each.step.input
    if _asks_for_summary(prompt) or _has_a_tools_result(prompt):
        return True
    text = RecentPrompt(prompt).text
    if each.claim.kind == "url" and "://" in text:
        return True
    return _has_a_look_up(scan, each.step, text) or words.NAMES_SOURCES.search(text) is not None


def _has_a_tools_result(prompt: Json) -> bool:
    """Whether one of a prompt's last messages is the result of a tool, other than a handoff."""
    if not is_history(prompt):
        return False
    tools = {}
    for message in messages_of([each for each in prompt[-_RECENT:] if is_message(each)]):
        tools.update({call["id"]: call["name"] for call in message.get("tool_calls", ())})
        if message["role"] == "tool":
            name = message.get("name") or tools.get(message.get("tool_call_id"), "")
            if not words.is_handoff_tool(name):
                return True
    return False


def _has_a_look_up(scan: Scan, model: Step, prompt: str) -> bool:
    """Whether a prompt quotes what a tool, or an agent of plain code, had just come up with."""
    for step in scan.run.steps[max(0, model.index - _MOST_TRIED) : model.index]:
        is_code = is_agent(step) and step.index not in scan.children and not scan.run.transcript
        if not (is_tool(step) or is_code) or step.goto or words.is_handoff_tool(step.agent):
            continue
        lines = text_of(latest(step.output)).splitlines()
        found = max(lines, key=len, default="")[:40]
        if len(found) > 10 and found in prompt and found not in text_of(latest(step.input)):
            return True
    return False


def what_changed(each: Introduced) -> str:
    assert each.original is not None
    return f"{_gave(each)} where its sources have {shown(each.original)}"


def _what_is_new(each: Introduced) -> str:
    return f"its model {_gave(each)}, which is in none of its sources"


def _gave(each: Introduced) -> str:
    if each.tool:
        return f"called {each.tool} with {shown(each.claim)}"
    return f"gave {shown(each.claim)}"


def shown(mention: Mention) -> str:
    """A value as it stands in a reason: after its key, or with its unit."""
    if mention.is_field and mention.key:
        return f"{shortened(mention.key, 40)} {quoted(mention.text)}"
    unit = _UNIT.match(mention.after)
    if mention.kind == "number" and unit and noun_of(mention.after):
        return quoted(mention.text + unit[0])
    return quoted(mention.text)


def empty_summaries(scan: Scan) -> Iterator[Finding]:
    """Finds a model that was asked for a summary, and kept none of its source's several facts."""
    summaries = {
        reply.speaker.index: reply.step
        for reply in scan.replies
        if not reply.calls and _asks_for_summary(reply.step.input)
    }
    for speaker, call in itertools.islice(summaries.items(), _MOST_TRIED):
        lost = _facts_lost(call)
        if len(lost) > 1:
            named = ", ".join(map(shown, lost[:3]))
            if len(lost) > 3:
                named += " and more"
            yield Finding(speaker, f"its summary has none of its source's facts: {named}")


def _asks_for_summary(prompt: Json) -> bool:
    """Whether a prompt opens or closes with that request. One deep in a policy is not its task."""
    first = last = prompt
    if is_history(prompt):
        first, last = prompt[0], prompt[-1]
    opening, closing = _instruction_in(first), _instruction_in(last)
    size = _ENDS_OF_A_PROMPT
    ends = "\n".join([opening[:size], closing[:size], closing[-size:]])
    may_ask = "umma" in ends or "ondense" in ends or ";" in ends  # Far quicker than the pattern.
    return may_ask and words.ASKS_FOR_SUMMARY.search(ends) is not None


def _instruction_in(message: Json) -> str:
    if is_message(message):
        if role_of(message) not in ("system", "user"):
            return ""
        message = content_of(message)
    return message if isinstance(message, str) else ""


def _facts_lost(call: Step) -> list[Mention]:
    """The figures, ids and links in a model's prompt, if its summary has no fact at all."""
    passages = [each for each in passages_of(call.output) if each.text.strip()]
    if not passages or marks_in(call.output) or any(map(claims_in, passages)):
        return []
    said = without_media(" ".join(each.text for each in passages))
    if gives_up(said) or words.HAD_NOTHING.search(said):
        return []
    source = RecentPrompt(call.input).text
    names_kept = sum(name in said for name in set(_PROPER_NAME.findall(source)))
    if names_kept > 1:
        return []
    facts = {each.readings: each for each in mentions_in(source) if _is_a_fact(each)}
    return [each for each in facts.values() if each.text not in said]


def _is_a_fact(mention: Mention) -> bool:
    if mention.kind != "number":
        return True
    if mention.is_spelled or noun_of(mention.after) in words.PARTS_OF_A_TEXT:
        return False
    return bool(mention.unit.dimension) or mention.number > 9
