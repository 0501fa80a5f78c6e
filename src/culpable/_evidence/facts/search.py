"""Whether a value stands in some recorded data, found by searching its text and not by parsing it.

The signs use this, since a history comes again at every turn and parsing it would cost more than
the turn. `grounded` parses, with `sources.py`.
"""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from urllib.parse import unquote

from culpable._evidence.facts.fields import as_digits, cleaned
from culpable._evidence.facts.mentions import Mention, squashed
from culpable._model import Json
from culpable._model.values.media import is_encoded, without_media
from culpable._model.values.messages import content_of, is_history, is_message, role_of

_MOST_PLACES = 8
_BEGAN = re.compile(r"\d[.,]?\Z")
_GOES_ON = re.compile(r"[.,]?\d")
_PREFIXED_NUMBER = re.compile(r"\D{1,12}(\d{4,})")
_RANDOM_ID = re.compile(r"(?=[\d-]*[A-Za-z])[\w-]{20,100}")
_BOOKKEEPING = frozenset({"response_metadata", "usage_metadata"})
_TRACKING = re.compile(r"[?&]utm_.*")
_BETWEEN_DIGITS = "[.,'\u2019 \u00a0\u202f\u4e07\u5104\u4ebf]?"


def strings_in(value: Json, seen: set[int] | None = None) -> Iterator[str]:
    """Each text, key and number in a value, as text. Media and token counts are left out.

    Args:
        value: Recorded data.
        seen: The `id` of each list and mapping that has been read already. Snapshots share those.
    """
    if seen is None:
        seen = set()
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str):
            if item and not is_encoded(item):
                yield item
        elif isinstance(item, dict | list | tuple):
            if id(item) not in seen:
                seen.add(id(item))
                waiting.extend(item)
                if isinstance(item, dict):
                    waiting.extend(each for key, each in item.items() if key not in _BOOKKEEPING)
        elif isinstance(item, int | float) and not isinstance(item, bool):
            yield as_digits(item)


class PromptTexts:
    """What a model was told, one text for each message and the latest first.

    Its own earlier replies are left out. A message is read only when a search gets that far back.

    Args:
        prompt: The input of a model call.
        read: The text of each message that has been read, by its `id`. One run's prompts share it.
    """

    def __init__(self, prompt: Json, read: dict[int, str] | None = None) -> None:
        self._messages = prompt if is_history(prompt) else [prompt]
        self._read = {} if read is None else read

    def __iter__(self) -> Iterator[str]:
        for message in reversed(self._messages):
            if id(message) not in self._read:
                self._read[id(message)] = _text_told(message)
            yield self._read[id(message)]


def _text_told(message: Json) -> str:
    if is_message(message):
        if role_of(message) == "assistant":
            return ""
        message = content_of(message)
    return "\n".join(strings_in(message))


def is_quoted(value: str, texts: Iterable[str]) -> bool:
    """Whether a value stands in one of the texts as it is, and not as part of a longer number."""
    for text in texts:
        at = text.find(value)
        for _ in range(_MOST_PLACES):
            if at < 0:
                break
            has_begun = value[0].isdigit() and _BEGAN.search(text, max(0, at - 2), at)
            goes_on = value[-1].isdigit() and _GOES_ON.match(text, at + len(value))
            if not has_begun and not goes_on:
                return True
            at = text.find(value, at + 1)
    return False


def is_stated(claim: Mention, texts: list[str] | PromptTexts) -> bool:
    """Whether an id, a link or a figure is in one of the texts, in any spelling.

    A figure counts wherever its digits are, whatever the scale: 2.65 GW restates 2,650 MW.
    """
    if claim.kind == "number":  # A random id has most short figures somewhere in it.
        texts = [text for text in texts if not _RANDOM_ID.fullmatch(text)]
    if is_quoted(claim.text, texts):
        return True
    spellings = re.compile("|".join(_spellings_of(claim)), re.IGNORECASE)
    for text in texts:
        readable = cleaned(without_media(text))
        if claim.kind == "url":
            readable = unquote(readable)
        if spellings.search(readable):
            return True
    return False


def significant_digits(number: Decimal) -> str:
    """The digits of a number without the zeros at either end: `125` for 12.50 and for 1,250."""
    return "".join(map(str, number.as_tuple().digits)).strip("0")


def _spellings_of(claim: Mention) -> Iterator[str]:
    """Patterns for the ways in which the same value may be written."""
    yield rf"(?<!\d){re.escape(claim.text)}(?!\d)"
    for reading in claim.readings:
        if claim.kind == "url":
            yield re.escape(_TRACKING.sub("", reading).rstrip("/"))
        elif claim.kind == "number":
            digits = significant_digits(reading) or "0"
            yield rf"(?<![1-9]){_BETWEEN_DIGITS.join(digits)}(?![1-9])"
        elif claim.kind == "id" and (letters := squashed(reading)):
            yield r"[\W_]{0,3}".join(map(re.escape, letters)) + r"(?!\d)"
    prefixed = _PREFIXED_NUMBER.fullmatch(claim.text)
    if claim.kind == "id" and prefixed:  # Order 4417 is ORD-4417.
        yield rf"(?<![\w-]){prefixed[1]}(?!\d)"
