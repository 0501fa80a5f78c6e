"""Detectors that follow what a user's comment says back into the run."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from culpable._evidence.detectors.facts import introduced, what_changed
from culpable._evidence.detectors.scan import Finding, Scan
from culpable._evidence.facts import briefing
from culpable._evidence.facts.mentions import mentions_in
from culpable._evidence.facts.sources import Sources
from culpable._graph.provenance import answer_of, dropper_of, finder_of, traced_back
from culpable._model import Run, Step
from culpable._model.signals import comments_in

_QUOTED = re.compile(
    r"""["\u201c]([^"\u201c\u201d]{2,80})["\u201d]|(?<!\w)['\u2018]([^'\u2018\u2019]{2,80})['\u2019](?!\w)"""
)
_FIGURE = re.compile(
    r"(?<![\w.,])([A-Z]{1,5}-?\d{2,}|\d+(?:[.,]\d+)*)(?:[ -]([a-z]{2,}|[A-Z]{2,3}\b))?"
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_MISSES = re.compile(
    r"\b(?:missing|missed|omit\w*|le(?:ft|aves?) (?:\w+ )?out|forg[eo]t\w*|dropp?(?:ed|s)|ignor\w+"
    r"|skipp?(?:ed|s)|no (?:mention|word)|nothing about|nowhere|what (?:about|happened to)"
    r"|where(?: is|'s| are) the|lacks?|(?:should|supposed to)(?: have|'ve)? (?:say|said|be|mention|"
    r"includ|stat|list)\w*)\b"
    r"|(?:\bnever|\bnot|n['\u2019]t|\bfail(?:s|ed) to) (?:even |to )?"
    r"(?:say|said|mention|includ|tell|told|giv|gave|stat|list|show|report|cite|there|in the)",
    re.IGNORECASE,
)
_MOST_QUOTES = 8
_LONGEST_COMMENT = 4000


class _Quote(NamedTuple):
    forms: list[str]
    """Ways to look for it, the most telling first."""
    is_missed: bool
    """Its sentence says that the result lacks something."""


def _quotes(scan: Scan) -> list[_Quote]:
    quotes = []
    for sentence in _SENTENCE_END.split(comments_in(scan.signals)[:_LONGEST_COMMENT]):
        found = [[one or other] for one, other in _QUOTED.findall(sentence)]
        names = [each.text for each in mentions_in(sentence) if each.kind != "number"]
        for name in names:
            found.append([name])
            sentence = sentence.replace(name, ";")
        # A figure is tried with the word after it, and alone if it is long enough to be telling.
        found += [
            [f"{figure} {unit}"] * bool(unit) + [figure] * (len(figure) > 1)
            for figure, unit in _FIGURE.findall(sentence)
        ]
        is_missed = bool(found and _MISSES.search(sentence))
        quotes += [
            _Quote([form for form in forms if re.search(r"[^\W_]", form)], is_missed)
            for forms in found
        ]
    return quotes[:_MOST_QUOTES]


def quoted_forms(scan: Scan) -> list[list[str]]:
    """For each value that the comment quotes, the ways to look for it."""
    return [quote.forms for quote in _quotes(scan)]


def quoted_values(scan: Scan) -> Iterator[Finding]:
    """Each step that introduced a value which the comment quotes, or dropped one that it names."""
    run = scan.run
    for quote in _quotes(scan):
        found = next(filter(None, (traced_back(run, form, tuple) for form in quote.forms)), None)
        if found is None:
            continue
        if dropper := _dropper(run, found.value):
            if not quote.is_missed:  # Otherwise it is a sign.
                reason = f"it did not pass on {found.value!r}, which the complaint names"
                yield Finding(dropper.index, reason)
        elif found.step is not None and found.in_result:
            reason = f"it introduced {found.value!r}, which the complaint quotes"
            yield Finding(found.step, reason)


def dropped_values(scan: Scan) -> Iterator[Finding]:
    """The step that received a value which the comment misses, and did not pass it on."""
    for quote in _quotes(scan):
        for form in quote.forms if quote.is_missed else ():
            if dropper := _dropper(scan.run, form):
                reason = f"received {form!r} and did not pass it on, and the complaint misses it"
                yield Finding(dropper.index, reason)
                break


def _dropper(run: Run, value: str) -> Step | None:
    """`None` also if the answer has the value in another spelling."""
    answer = Sources()
    answer.add(answer_of(run))
    mentions = mentions_in(value)
    if finder_of(value)(answer_of(run)) or (mentions and all(map(answer.states, mentions))):
        return None
    return dropper_of(run, value)


def disputed_values(scan: Scan) -> Iterator[Finding]:
    """A value of the answer that the comment quotes, and that took the place of another."""
    comment = comments_in(scan.signals)[:_LONGEST_COMMENT]
    quoted = {reading for each in mentions_in(comment) for reading in each.readings}
    if not quoted:
        return
    answer = Sources()
    answer.add(answer_of(scan.run))
    for each in introduced(scan):
        if each.change is None or quoted.isdisjoint(each.claim.readings):
            continue
        if each.by_model:  # It may have had much to calculate from.
            is_wrong = not quoted.isdisjoint(each.change.old.readings)
        else:
            is_wrong = not briefing.makes_values(each.step)
        if is_wrong and not each.change.is_worked_out and answer.states(each.claim):
            yield Finding(each.speaker.index, f"{what_changed(each)}, and the complaint quotes it")
            return
