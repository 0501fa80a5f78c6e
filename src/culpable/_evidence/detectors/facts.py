"""Detectors of a figure, an id or a link that a step changed, made up or left out."""

import itertools
import re
import weakref
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cached_property

from culpable._evidence.detectors.scan import Finding, Scan
from culpable._evidence.detectors.wording import gives_up
from culpable._evidence.facts import briefing
from culpable._evidence.facts.changes import Change, is_calculated, is_counter
from culpable._evidence.facts.claims import claims_in, is_amount, passages_of
from culpable._evidence.facts.introduced import Given, Introduced, introduced_in
from culpable._evidence.facts.mentions import Mention, may_hold_values
from culpable._evidence.facts.sources import Sources
from culpable._evidence.facts.units import PERCENT, key_words, may_be_alike, noun_of
from culpable._model import Run, Step
from culpable._model.run import is_agent, is_tool, read_by
from culpable._text import quoted, shortened
from culpable._values.marks import marks_in
from culpable._values.messages import is_history, is_result, latest, leaves, text_of

_MINTED = frozenset({"new", "idempotency", "request", "correlation", "trace", "session", "call"})
_CREATES = re.compile(r"create|add|insert|register|new|save|write|put|upsert", re.IGNORECASE)
_EXAMPLE = re.compile(
    r"(?:\be\.g\.|for (?:example|instance)|such as|\blike|\bformat)\W{1,6}$", re.I
)
_OF_THE_TEXT = frozenset({"word", "sentence", "bullet", "line", "paragraph", "character", "point"})
_HAD_NOTHING = re.compile(
    r"(?:\bno|\bnot|n['\u2019]t)\b[^.]{0,40}\b(?:information|findings|data|figures|results|sources)\b",
    re.IGNORECASE,
)
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}")
_FEW_FIGURES = 3
_SOME_FIGURES = 12
_MOST_FINDINGS = 4
_MOST_TRIED = 24
_RECENT_SOURCES = 8


class _Facts:
    """What the detectors here share about one run."""

    def __init__(self, run: Run, models: list[Step]) -> None:
        self._run, self._models = run, models

    @cached_property
    def introduced(self) -> list[Introduced]:
        return introduced_in(self._run, self._models)

    @cached_property
    def finders(self) -> list[Step]:
        """The tools, and the steps of plain code that said something of their own."""
        backed = {step.parent for step in self._models} | {step.index for step in self._models}
        return [
            step
            for step in self._run.steps
            if (is_tool(step) and not step.agent.startswith("transfer_") and not step.goto)
            or (is_agent(step) and step.index not in backed and briefing.makes_values(step))
        ]


_FACTS: weakref.WeakKeyDictionary[Scan, _Facts] = weakref.WeakKeyDictionary()


def _facts_of(scan: Scan) -> _Facts:
    if scan not in _FACTS:
        _FACTS[scan] = _Facts(scan.run, scan.models)
    return _FACTS[scan]


def introduced(scan: Scan) -> list[Introduced]:
    return _facts_of(scan).introduced if _states_values(scan) else []


def _states_values(scan: Scan) -> bool:
    """A quick test, which spares the walk where every step gave only words.

    A group chat's log is passed over too. It has each speaker's words, but not what the speaker's
    browser or program showed it.
    """
    if scan.run.transcript and not any(is_history(step.input) for step in scan.models):
        return False
    outputs = (step.output for step in scan.run.steps)
    return bool(scan.tools) or any(type(o) is not str or may_hold_values(o) for o in outputs)


def _findings(
    scan: Scan, is_wanted: Callable[[Introduced], object], reason: Callable[[Introduced], str]
) -> Iterator[Finding]:
    """The first few, and one for each step. The costly tests come last, and are made on few."""
    named: set[int] = set()
    for each in itertools.islice(filter(is_wanted, introduced(scan)), _MOST_TRIED):
        if each.speaker.index in named or not _is_passed_on(each):
            continue
        if each.change or briefing.is_all_on_record(each.step, in_transcript=scan.run.transcript):
            named.add(each.speaker.index)
            yield Finding(each.speaker.index, reason(each))
        if len(named) == _MOST_FINDINGS:
            return


def _is_passed_on(each: Introduced) -> bool:
    """Whether it left its agent, and did not stay in a draft that the agent threw away."""
    if each.tool or each.speaker is each.step:
        return True
    said = Sources()
    said.add(each.speaker.output)
    return said.states(each.claim)


def changed_values(scan: Scan) -> Iterator[Finding]:
    return _findings(scan, _is_changed, what_changed)


def _is_changed(each: Introduced) -> bool:
    change = each.change
    if change is None or is_counter(each.claim) or _is_minted(each) or _is_example(each.claim):
        return False
    if change.new.kind == "number" and change.is_worked_out and not change.is_slip:
        return False
    if not each.by_model:
        return not briefing.makes_values(each.step) and _is_miscopied(each.step, change)
    if change.new.kind in ("id", "url"):
        return True
    # With much to calculate from, a figure that merely differs may well be right.
    if change.is_slip:
        digits = len(change.new.number.normalize().as_tuple().digits)
        is_long = digits > 3 or (digits == 3 and change.new.number >= 1000)
        return is_long or _has_few_like_it(each, _SOME_FIGURES)
    is_setting = each.tool and each.claim.is_field and not is_amount(each.claim)
    return not is_setting and _has_few_like_it(each)


def _is_miscopied(step: Step, change: Change) -> bool:
    """Code may calculate with constants that are not on record, so a difference is not enough."""
    old, new, shared = change
    if change.is_slip:
        return True
    passes_on = briefing.passes_on(step)
    if new.kind != "number":
        return shared > 0 if passes_on else shared > 1 and not new.is_field
    is_near = abs(new.number - old.number) <= max(Decimal(1), old.number / 10)
    if is_near or is_amount(new) or is_amount(old) or new.unit.dimension in ("money", "percent"):
        return False
    if not new.unit.dimension:
        return passes_on and not new.is_field and shared > 0
    return passes_on or (shared > 0 and not new.is_field)


def _has_few_like_it(each: Introduced, most: int = _FEW_FIGURES) -> bool:
    """Whether so few given values are of its kind that all simple arithmetic on them was tried."""
    claim = each.claim
    alike = {
        old.readings
        for old in each.given.sources.mentions
        if old.kind == claim.kind
        and (claim.unit == PERCENT or _may_add_up(old, claim))  # Any two numbers give a share.
    }
    moments = {old.readings for old in each.given.sources.mentions if old.kind == "date"}
    is_span = claim.unit.dimension == "time" and len(moments) > 1
    return each.given.is_whole and len(alike) <= most and not is_span


def _may_add_up(old: Mention, claim: Mention) -> bool:
    is_comparable = old.unit.dimension or claim.unit.dimension in ("", "money")
    return bool(is_comparable) and may_be_alike(old.unit, claim.unit)


def what_changed(each: Introduced) -> str:
    assert each.change is not None
    gave = f"called {each.tool} with" if each.tool else "gave"
    return f"{gave} {_shown(each.claim)} where its sources have {_shown(each.change.old)}"


def _shown(mention: Mention) -> str:
    if mention.is_field and mention.key:
        return f"{shortened(mention.key, 40)} {quoted(mention.text)}"
    unit = re.match(r"[ -]?[^\W\d_]+|\u00b0\w", mention.after) if mention.kind == "number" else None
    return quoted(mention.text + (unit[0] if unit and noun_of(mention.after) else ""))


def invented_values(scan: Scan) -> Iterator[Finding]:
    """An id or a link from nowhere, or a figure that there was too little to calculate from."""

    def is_invented(each: Introduced) -> bool:
        claim = each.claim
        # The day and the hour that a tool is asked about are its caller's to choose.
        is_argument = each.tool and (claim.is_field or claim.kind in ("date", "time"))
        if is_argument or not _is_unsourced(each):
            return False
        if claim.kind == "number" and not _is_telling(claim):
            return False
        if claim.kind == "id" and _is_built_on_a_given_id(each):
            return False
        is_name = claim.kind in ("id", "url")
        return (is_name or _has_few_like_it(each)) and _had_sources(scan, each)

    return _findings(scan, is_invented, _what_is_new)


def unsourced_values(scan: Scan) -> Iterator[Finding]:
    """Any other new or changed value. Most are right, and come of longer arithmetic."""

    def is_doubtful(each: Introduced) -> bool:
        if not each.by_model:
            return not briefing.makes_values(each.step) and not _is_changed(each)
        return _is_unsourced(each) and (bool(each.change) or _had_sources(scan, each))

    def reason(each: Introduced) -> str:
        return what_changed(each) if each.change else _what_is_new(each)

    return _findings(scan, is_doubtful, reason)


def _is_unsourced(each: Introduced) -> bool:
    claim = each.claim
    is_choice = is_counter(claim) or _is_example(claim) or _is_minted(each)
    return each.by_model and not is_choice and not _is_changed(each)


def _is_telling(number: Mention) -> bool:
    is_measured = number.unit.dimension or number.number >= 100
    return bool(is_measured) and not is_calculated(number)


def _is_built_on_a_given_id(each: Introduced) -> bool:
    parts = re.findall(r"(?=[A-Za-z]*\d)[A-Za-z\d]{6,}", each.claim.text)
    return any(map(each.given.sources.has_word, parts))


def _is_example(claim: Mention) -> bool:
    return _EXAMPLE.search(claim.before) is not None


def _had_sources(scan: Scan, each: Introduced) -> bool:
    """Whether its model was to work from something, and not from its own knowledge."""
    prompt, fields = each.step.input, each.given.fields
    if briefing.is_named_summary(each.speaker) or briefing.asks_for_summary(prompt):
        return True
    if each.claim.kind == "url" and any(old.kind == "url" for old in each.given.sources.mentions):
        return True
    recent = prompt[-_RECENT_SOURCES:] if is_history(prompt) else ()
    if any(is_result(message) and not _is_handoff(message) for message in recent):
        return True
    earlier = (s for s in reversed(_facts_of(scan).finders) if s.index < each.step.index)
    texts = [text for _, text in fields if isinstance(text, str)]
    for finder in itertools.islice(earlier, _RECENT_SOURCES):
        found = max(text_of(latest(finder.output)).splitlines() or [""], key=len)[:40]
        if len(found) > 10 and any(found in text for text in texts):
            return True
    return briefing.names_sources(fields)


def _is_handoff(result: dict[str, object]) -> bool:
    said = text_of(result)[:200]
    return "transfer" in said.lower() or '{"assistant":' in said


def _what_is_new(each: Introduced) -> str:
    gave = f"called {each.tool} with" if each.tool else "gave"
    return f"its model {gave} {_shown(each.claim)}, which is in none of its sources"


def invented_arguments(scan: Scan) -> Iterator[Finding]:
    """An id that a model passed to a tool, and that nothing earlier in the run had."""

    def is_invented(each: Introduced) -> bool:
        is_argument = each.tool and each.claim.is_field and each.claim.kind == "id"
        return bool(is_argument) and _is_unsourced(each)

    def reason(each: Introduced) -> str:
        called = f"its model called {each.tool} with {_shown(each.claim)}"
        return f"{called}, which is in no earlier message, prompt or result"

    return _findings(scan, is_invented, reason)


def author_of_id(scan: Scan, tool: Step) -> Finding | None:
    """The step that changed or made up an id which is one of this tool's arguments."""
    arguments = {leaf for _, leaf in leaves(tool.input) if isinstance(leaf, str)}

    def is_its_id(each: Introduced) -> bool:
        is_passed = each.step.index < tool.index and each.claim.text in arguments
        return is_passed and each.claim.kind == "id" and (_is_changed(each) or _is_unsourced(each))

    def reason(each: Introduced) -> str:
        found = what_changed(each) if each.change else _what_is_new(each)
        return f"{found}, and {tool.agent} failed on it"

    return next(_findings(scan, is_its_id, reason), None)


def _is_minted(each: Introduced) -> bool:
    """Whether it is an id that the caller is there to choose."""
    if each.claim.kind != "id" or not each.claim.is_field or "@" in each.claim.text:
        return False
    words = key_words(each.claim.key)
    if not _MINTED.isdisjoint(words) or not words.isdisjoint({"name", "path", "file", "filename"}):
        return True
    # `create_ticket` may be given the ticket's id, but not the customer's.
    names_its_own = bool(words) and words - {"id"} <= key_words(each.tool or "")
    return bool(each.tool and _CREATES.match(each.tool) and names_its_own)


def empty_summaries(scan: Scan) -> Iterator[Finding]:
    """A summary with none of the figures, ids and links of a source that had several."""
    summaries = {
        reply.speaker.index: (reply.step.input, reply.step.output)
        for reply in scan.replies
        if not reply.calls
        and (
            briefing.is_named_summary(reply.speaker) or briefing.asks_for_summary(reply.step.input)
        )
    }
    for name, steps in scan.by_agent.items():
        for step in steps if is_agent(steps[0]) and briefing.is_named_summary(steps[0]) else ():
            if (
                step.ending == "returned"
                and step.index not in scan.children
                and "title" not in name
            ):
                summaries.setdefault(step.index, (read_by(step), step.output))
    for index, (source, summary) in itertools.islice(summaries.items(), _MOST_TRIED):
        if lost := _all_lost(Given([source], {}), summary):
            named = ", ".join(map(_shown, lost[:3])) + (" and more" if lost[3:] else "")
            yield Finding(index, f"its summary has none of its source's facts: {named}")


def _all_lost(source: Given, summary: object) -> list[Mention]:
    given = {text for _, text in source.fields if isinstance(text, str)}
    passages = [each for each in passages_of(latest(summary)) if each.text.strip()]
    passages = [each for each in passages if each.text not in given or not each.key]
    if not passages or marks_in(summary) or any(map(claims_in, passages)):
        return []
    said = " ".join(each.text for each in passages)
    if gives_up(said) or _HAD_NOTHING.search(said):
        return []
    if sum(name in said for name in set(_NAME.findall(" ".join(given)))) > 1:
        return []
    facts = {
        each.readings: each
        for each in source.sources.mentions
        if not (each.is_spelled or is_counter(each) or noun_of(each.after) in _OF_THE_TEXT)
        and (each.kind != "number" or each.unit.dimension or each.number > 9)
        and each.text not in said
    }
    return list(facts.values()) if len(facts) > 1 else []
