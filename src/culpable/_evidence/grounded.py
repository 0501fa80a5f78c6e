"""A check for invented facts that needs no model."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from culpable._evidence.mentions import Day, Mention, mentions_in, spelled_numbers, squashed
from culpable._model import Json, Step
from culpable._text import shortened
from culpable._values.marks import marks_in
from culpable._values.messages import (
    ENVELOPE,
    content_of,
    is_completion,
    is_message,
    is_result,
    without_metadata,
)

_MOST_NAMED = 8
_NO_CLAIM = re.compile(
    r"<culpable:[^<>]*>"
    r"|^[ \t>*#|-]*\(?\d\d?(?:\.\d\d?)*[.)]\**(?=\s)"  # 1. First, 2) Second
    r"|(?<=[:;.,] )(?:\(?\d\)|\d\.(?= [A-Z]))|\[\^?\d\d?(?:[,-] ?\d\d?)*\]"  # (1) in a line, [2]
    r"|\b(?:[Ss]tep|[Oo]ption) \d\d?\b(?![.,]\d)|\b24/7\b|\b2FA\b|\b[23]D\b",
    re.MULTILINE,
)
_DIGIT_GROUPS = re.compile(r"(?<![\w.,-])\(?\d+(?:(?:\) ?|[ -]\(?)\d+){1,8}(?![\w-]|[.,:]\d)")
_LABELLED = re.compile(r"\b[A-Za-z]{1,12}[ #:]{1,3}\d+\b")
_MEASURE = re.compile(
    r"[ -]?(business |working )?((second|minute|hour|day|week|month|year|dollar|euro)s?|kg|km)\b"
)


def grounded(step: Step) -> bool:
    """Passes if each number, date, id and URL in the output is in the input or a tool's result.

    For steps that report facts. One that calculates, or mints ids, rightly says new things.
    """
    claims, results = _split(step.output)
    calls = [[call.output, call.error] for call in getattr(step, "calls", ())]
    given = [step.input, results, calls]
    if not any(any(mentions_in(text)) for text in claims):
        return True
    known = _Known(without_metadata(given))
    missing = list(dict.fromkeys(name for text in claims for name in known.lacks(text)))
    if not missing:
        return True
    named = ", ".join(shortened(name, 100) for name in missing[:_MOST_NAMED])
    if len(missing) > _MOST_NAMED:
        named += f" and {len(missing) - _MOST_NAMED} more"
    if "cut" in marks_in(given):
        raise LookupError(f"{named} may be in the part of the input that was too large to record")
    raise AssertionError(f"not in the input or any tool result: {named}")


def _split(output: Json) -> tuple[list[str], list[Json]]:
    """What the output says, and the tool results that it only carries along."""
    claims, results, waiting = [], [], [output]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            claims.append(_NO_CLAIM.sub(" ; ", value))
        elif isinstance(value, list | tuple):
            waiting += reversed(value)
        elif isinstance(value, dict):
            if is_result(value):
                results.append(content_of(value))
            else:
                waiting += reversed(_said_in(value))
        elif isinstance(value, int | float) and not isinstance(value, bool):
            claims.append(_plain(value))
    return claims, results


def _said_in(value: dict[str, Json]) -> list[Json]:
    if is_message(value):
        content = content_of(value)
        if isinstance(content, list):
            return [part for part in content if isinstance(part, str)]
        return [content]
    if is_completion(value):
        return [choice.get("message") for choice in value["choices"] if isinstance(choice, dict)]
    return [item for key, item in value.items() if key not in ENVELOPE]


def _plain(number: float) -> str:
    text = format(Decimal(repr(number)), "f")
    return text + "0" if re.search(r"\.\d{3}$", text) else text  # Or 1.234 might be 1234.


class _Known:
    """All that a step was given."""

    def __init__(self, given: Json) -> None:
        self._readings: defaultdict[str, set[Any]] = defaultdict(set)
        self._counts: set[int] = set()
        self._text = " ;\n".join(self._texts_in(given))
        self._learn(mentions_in(self._text))
        self._readings["number"].update(spelled_numbers(self._text))
        self._readings["id"].update(map(squashed, _LABELLED.findall(self._text)))
        self._runs = {squashed(run) for run in _DIGIT_GROUPS.findall(self._text)}
        self._runs.update(re.findall(r"\d{4,}", self._text))
        self._readings["number"].update(Decimal(run) for run in self._runs if len(run) > 6)

    def lacks(self, text: str) -> list[str]:
        # A phone or card number is the same however its digits are grouped.
        text = _DIGIT_GROUPS.sub(lambda run: "" if squashed(run[0]) in self._runs else run[0], text)
        return [mention.text for mention in mentions_in(text) if not self._has(mention)]

    def _texts_in(self, given: Json) -> Iterator[str]:
        waiting = [("", given)]
        while waiting:
            key, value = waiting.pop()
            if isinstance(value, dict):
                yield from value
                waiting += value.items()
            elif isinstance(value, list):
                if key:
                    self._counts.add(len(value))
                waiting += [(key, item) for item in value]
            elif isinstance(value, str):
                # A tool's result is often JSON inside a string.
                yield re.sub(r"<culpable:[^<>]*>|\\[nt]", " ", value).replace("\\/", "/")
            elif isinstance(value, int | float) and not isinstance(value, bool):
                yield _plain(value)
                if key.lower().endswith("cents"):
                    self._readings["number"].add(Decimal(repr(value)).scaleb(-2))

    def _learn(self, mentions: Iterable[Mention]) -> None:
        numbers = self._readings["number"]
        for mention in mentions:
            self._readings[mention.kind] |= mention.readings
            if mention.kind == "date":
                numbers.update(Decimal(year) for year, _, _ in mention.readings if year)
            elif mention.kind in ("id", "url"):
                # Order 4417 is ORD-4417, but the digits of a hash are no numbers.
                parts = re.split(r"[\W_]+", mention.text)
                numbers.update(
                    Decimal(found[1])
                    for part in parts
                    if (found := re.fullmatch(r"[A-Za-z]*(\d+)", part))
                )

    def _has(self, mention: Mention) -> bool:
        if mention.readings & self._readings[mention.kind]:
            return True
        if mention.kind == "date":
            return any(map(self._has_day, mention.readings))
        if mention.kind == "number":
            return self._has_number(mention)
        if mention.kind == "time":
            hours = {hour % 12 or 12 for hour, minute in mention.readings if not minute}
            return any(re.search(rf"\b{hour} ?(-|to|until|o'clock)", self._text) for hour in hours)
        # Given without its scheme, or as a part of something longer.
        if mention.kind == "url":
            (address,) = mention.readings
            return bool(re.search(rf"(?<![\w-]){re.escape(address)}(?![.-]?\w)", self._text))
        name = rf"(?<![^\W_]){re.escape(mention.text)}(?![^\W_])"
        return bool(re.search(name, self._text, re.IGNORECASE))

    def _has_day(self, said: Day) -> bool:
        year, month, day = said
        return any(
            month == known_month
            and day in (None, known_day)
            and (
                year in (None, known_year) or (not known_year and year in self._readings["number"])
            )
            for known_year, known_month, known_day in self._readings["date"]
        )

    def _has_number(self, mention: Mention) -> bool:
        if mention.text.isdecimal():
            value = int(mention.text)
            if re.match("st|nd|rd|th", mention.after):
                return any(value == day for _, _, day in self._readings["date"])
            return value in self._counts and bool(
                re.match(r" [A-Za-z]", mention.after) and not _MEASURE.match(mention.after)
            )
        return any(
            abs(known - value) * 2 <= Decimal(1).scaleb(exponent)
            for value in mention.readings
            # 3.14 and 1.2 million are rounded. A whole number has to be exact.
            if (exponent := int(value.as_tuple().exponent))
            for known in self._readings["number"]
        )
