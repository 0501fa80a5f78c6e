"""Detectors that follow what a user's comment says back into the run."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

from culpable._evidence import words
from culpable._evidence.detectors.facts import introductions_in, what_changed
from culpable._evidence.detectors.scan import Finding, Scan
from culpable._evidence.facts.mentions import Mention, mentions_in
from culpable._evidence.facts.search import is_stated
from culpable._evidence.facts.sources import Sources
from culpable._model import Json, Run, Step
from culpable._model.graph.provenance import answer_of, dropper_of, finder_of, traced_back
from culpable._model.patterns import lazy_pattern
from culpable._model.signals import comments_in
from culpable._model.values.messages import content_of, is_history, is_message, role_of

_QUOTED = lazy_pattern(
    r"""["\u201c]([^"\u201c\u201d]{2,80})["\u201d]"""
    r"""|(?<!\w)['\u2018]([^'\u2018\u2019]{2,80})['\u2019](?!\w)"""
)
_FIGURE = lazy_pattern(
    r"(?<![\w.,])([A-Z]{1,5}-?\d{2,}|\d+(?:[.,]\d+)*)(?:[ -]([a-z]{2,}|[A-Z]{2,3}\b))?"
)
_MOST_QUOTES = 8
_LONGEST_COMMENT = 4000


class _Quote(NamedTuple):
    """A value that the comment quotes."""

    forms: list[str]
    """Ways to look for it, the most telling first."""
    is_missed: bool
    """Its sentence says that the result lacks something."""


class _Tracer:
    """Where the values that a comment quotes came from and were lost. Each is traced once."""

    def __init__(self, scan: Scan) -> None:
        run = scan.run
        self.origin_of = functools.cache(lambda value: traced_back(run, value, tuple))
        self.dropper_of = functools.cache(lambda value: _dropper(run, value))


def _comment(scan: Scan) -> str:
    return comments_in(scan.signals)[:_LONGEST_COMMENT]


def _quotes(scan: Scan) -> list[_Quote]:
    quotes = []
    for sentence in words.SENTENCE_END.split(_comment(scan)):
        is_missed = words.SAYS_IT_IS_MISSING.search(sentence) is not None
        for forms in _forms_in(sentence):
            legible = [form for form in forms if any(map(str.isalnum, form))]
            quotes.append(_Quote(legible, is_missed))
    return quotes[:_MOST_QUOTES]


def _forms_in(sentence: str) -> Iterator[list[str]]:
    """For each quotation, name and figure in a sentence, the ways to look for it."""
    for in_double_quotes, in_single_quotes in _QUOTED.findall(sentence):
        yield [in_double_quotes or in_single_quotes]
    for mention in mentions_in(sentence):
        if mention.kind != "number":
            yield [mention.text]
            sentence = sentence.replace(mention.text, ";")
    for figure, unit in _FIGURE.findall(sentence):
        forms = []
        if unit:
            forms.append(f"{figure} {unit}")
        if len(figure) > 1:  # A lone digit is everywhere.
            forms.append(figure)
        yield forms


def quoted_forms(scan: Scan) -> list[list[str]]:
    """For each value that the comment quotes, the ways to look for it."""
    return [quote.forms for quote in _quotes(scan)]


def quoted_values(scan: Scan) -> Iterator[Finding]:
    """Find each step that introduced or dropped a value which the comment quotes."""
    for quote in _quotes(scan):
        tracer = scan.once(_Tracer)
        origin = next(filter(None, map(tracer.origin_of, quote.forms)), None)
        if origin is None:
            continue
        dropper = tracer.dropper_of(origin.value)
        if dropper is None:
            if origin.step is not None and origin.in_result:
                reason = f"it introduced {origin.value!r}, which the complaint quotes"
                yield Finding(origin.step, reason)
        elif not quote.is_missed:  # Otherwise `dropped_values` reports it.
            reason = f"it did not pass on {origin.value!r}, which the complaint names"
            yield Finding(dropper.index, reason)


def dropped_values(scan: Scan) -> Iterator[Finding]:
    """Find the step that received a value which the comment misses, and did not pass it on."""
    for quote in _quotes(scan):
        if not quote.is_missed:
            continue
        for form in quote.forms:
            dropper = scan.once(_Tracer).dropper_of(form)
            if dropper:
                reason = f"received {form!r} and did not pass it on, and the complaint misses it"
                yield Finding(dropper.index, reason)
                break


def _dropper(run: Run, value: str) -> Step | None:
    """The step that lost a value, or `None` if the answer has it in any spelling."""
    answer = answer_of(run)
    if finder_of(value)(answer):
        return None
    mentions = mentions_in(value)
    if mentions:
        stated = Sources()
        stated.add(answer)
        if all(map(stated.states, mentions)):
            return None
    return dropper_of(run, value)


def disputed_values(scan: Scan) -> Iterator[Finding]:
    """Find a model that gave one figure which the comment quotes, and had been given the other.

    "It is 14 days, not 60" names the model that read 14 and wrote 60.
    """
    quoted = [each for each in mentions_in(_comment(scan)) if each.kind == "number"]
    if len(quoted) < 2:
        return
    answer = answer_of(scan.run)
    for new in scan.once(introductions_in).other_figures():
        is_quoted = any(new.claim.readings & figure.readings for figure in quoted)
        if not is_quoted or not is_stated(new.claim, answer):
            continue
        original = _given_and_lost(quoted, new.step, answer)
        if original:
            changed = what_changed(dataclasses.replace(new, original=original))
            yield Finding(new.speaker.index, f"{changed}, and the complaint quotes both")
            return


def _given_and_lost(figures: list[Mention], model: Step, answer: Json) -> Mention | None:
    """The first of some figures that a model was told, and that the run's answer lacks."""
    prompt = model.input
    if is_history(prompt):
        messages = filter(is_message, prompt)
        prompt = [content_of(each) for each in messages if role_of(each) != "assistant"]
    for figure in figures:
        if is_stated(figure, prompt) and not is_stated(figure, answer):
            return figure
    return None
