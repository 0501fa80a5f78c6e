"""Whether a value stands in some recorded data, found by searching its text and not by parsing it.

The signs use this, since a history comes again at every turn and parsing it would cost more than
the turn. `grounded` parses, with `sources.py`.
"""

import re
import string
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from pydantic_core import to_json

from culpable._evidence.facts.mentions import Mention, as_digits, cleaned
from culpable._evidence.facts.notations import squashed
from culpable._model import Json
from culpable._model.patterns import lazy_pattern
from culpable._model.values.media import is_encoded, without_media
from culpable._model.values.messages import (
    METADATA,
    content_as_sent,
    is_history,
    is_message,
    role_of,
)

_MOST_PLACES = 64
_MOST_TEXT = 30_000
_MOST_MESSAGES = 500
_INSIDE_A_NUMBER = lazy_pattern(r"(?<=\d)|(?<=\d[.,])")
_MORE_DIGITS = lazy_pattern(r"[.,]?\d")
_RANDOM_ID = lazy_pattern(r"(?=[\d-]*[A-Za-z])[\w-]{20,100}")
_PREFIXED_NUMBER = lazy_pattern(r"\D{1,12}(\d{4,})")
_TRACKING = lazy_pattern(r"[?&]utm_.*")
_BETWEEN_DIGITS = "[.,'\u2019 \u00a0\u202f\u4e07\u5104\u4ebf]?"
_PUNCTUATION_AND_SPACE = (string.punctuation + string.whitespace).encode()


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
        elif isinstance(item, (dict, list, tuple)):
            if id(item) in seen:
                continue
            seen.add(id(item))
            waiting += item
            if isinstance(item, dict):
                waiting += [each for key, each in item.items() if key not in METADATA]
        elif isinstance(item, (int, float)) and not isinstance(item, bool):
            yield as_digits(item)


def is_quoted(value: str, text: str) -> bool:
    """Whether a value stands in a text as it is, and not as part of a longer number."""
    at = text.find(value)
    for _ in range(_MOST_PLACES):
        if at < 0:
            return False
        has_begun = value[0].isdigit() and _INSIDE_A_NUMBER.match(text, at)
        goes_on = value[-1].isdigit() and _MORE_DIGITS.match(text, at + len(value))
        if not has_begun and not goes_on:
            return True
        at = text.find(value, at + 1)
    return False


class Texts:
    """Some texts, in which to look for many values.

    Example:
        texts = Texts(strings_in({"order": "ord 4417"}))
        texts.state(Wanted(mentions_in("ORD-4417")[0]))  # True
    """

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = list(texts)

    @cached_property
    def _joined(self) -> str:
        return "\n".join(self._texts)

    @cached_property
    def _letters(self) -> bytes:
        return _letters_in(self._joined)

    def quote(self, value: str) -> bool:
        """Whether one of them has a value as it is."""
        if value not in self._joined:
            return False
        return any(is_quoted(value, text) for text in self._texts if value in text)

    def state(self, wanted: "Wanted") -> bool:
        """Whether one of them has a value in any spelling."""
        return wanted.may_be_in(self._letters) and any(map(wanted.is_in, self._texts))


class Wanted:
    """An id, a link or a figure to look for, in any spelling.

    A figure counts wherever its digits are, whatever the scale: 2.65 GW restates 2,650 MW.
    """

    def __init__(self, claim: Mention) -> None:
        self._claim = claim
        self._clues = {_letters_in(clue) for clue in _clues_to(claim)}

    def may_be_in(self, letters: bytes) -> bool:
        """Whether the letters and digits of a text have those that some spelling needs."""
        return any(map(letters.__contains__, self._clues))

    def is_in(self, text: str) -> bool:
        claim = self._claim
        if claim.kind == "number" and _RANDOM_ID.fullmatch(text):
            return False  # It has most short figures somewhere in it.
        if claim.text in text and is_quoted(claim.text, text):
            return True
        if not self.may_be_in(_letters_in(text)):
            return False
        readable = cleaned(without_media(text))
        if claim.kind == "url":
            readable = unquote(readable)
        return self._spellings.search(readable) is not None

    @cached_property
    def _spellings(self) -> re.Pattern[str]:
        return re.compile("|".join(_spellings_of(self._claim)), re.IGNORECASE)


def is_stated(claim: Mention, value: Json) -> bool:
    """Whether an id, a link or a figure is anywhere in a recorded value, in any spelling."""
    return Texts(strings_in(value)).state(Wanted(claim))


def significant_digits(number: Decimal) -> str:
    """The digits of a number without the zeros at either end: `125` for 12.50 and for 1,250."""
    return "".join(map(str, number.as_tuple().digits)).strip("0")


def _letters_in(text: str) -> bytes:
    """A text's ASCII letters and digits, in lower case. All spellings of a value share these."""
    return cleaned(text).encode("ascii", "ignore").translate(None, _PUNCTUATION_AND_SPACE).lower()


def _clues_to(claim: Mention) -> Iterator[str]:
    """Texts of which each of `_spellings_of` holds one, but for case and punctuation."""
    yield claim.text
    for reading in claim.readings:
        if claim.kind == "url":
            yield reading.partition("/")[0].partition("?")[0]  # The rest may be percent-encoded.
        elif claim.kind == "number":
            yield significant_digits(reading)
        elif claim.kind == "id":
            yield reading
    prefixed = _PREFIXED_NUMBER.fullmatch(claim.text)
    if prefixed:
        yield prefixed[1]


def _spellings_of(claim: Mention) -> Iterator[str]:
    """Patterns for the ways in which the same value may be written."""
    yield rf"(?<!\d){re.escape(claim.text)}(?!\d)"
    for reading in claim.readings:
        if claim.kind == "url":
            yield re.escape(_TRACKING.sub("", reading).rstrip("/"))
        elif claim.kind == "number":
            digits = significant_digits(reading) or "0"
            yield rf"(?<![1-9]){_BETWEEN_DIGITS.join(digits)}(?![1-9])"
        elif claim.kind == "id" and squashed(reading):
            yield r"[\W_]{0,3}".join(map(re.escape, squashed(reading))) + r"(?!\d)"
    prefixed = _PREFIXED_NUMBER.fullmatch(claim.text)
    if claim.kind == "id" and prefixed:  # Order 4417 is ORD-4417.
        yield rf"(?<![\w-]){prefixed[1]}(?!\d)"


class MessageText(NamedTuple):
    text: str
    is_the_models_own: bool


class RecentPrompt:
    """The last messages of a model's prompt. One is read only when a search gets that far back.

    Args:
        prompt: The input of a model call.
        already_read: By their `id`, the messages that other prompts of the run have read. It gains
            those of this one.
    """

    def __init__(self, prompt: Json, already_read: dict[int, MessageText] | None = None) -> None:
        self._already_read = {} if already_read is None else already_read
        self._unread = prompt[-_MOST_MESSAGES:] if is_history(prompt) else [prompt]
        self._room = _MOST_TEXT
        self._texts: list[str] = []
        """Of the messages read so far, the latest first."""
        self._told: list[str] = []
        """The same, without the model's own replies."""
        self._is_quoted: dict[str, bool] = {}

    @cached_property
    def text(self) -> str:
        """What the model was told, the latest first. Its own replies are left out."""
        while self._read_one_more():
            pass
        return cleaned(without_media("\n".join(self._told)))

    def quotes(self, value: str) -> bool:
        """Whether the model was told a value as it is, or had itself said so before."""
        if value not in self._is_quoted:
            self._is_quoted[value] = self._search(value)
        return self._is_quoted[value]

    def _search(self, value: str) -> bool:
        for text in self._texts:
            if value in text and is_quoted(value, text):
                return True
        while self._read_one_more():
            if is_quoted(value, self._texts[-1]):
                return True
        return False

    def _read_one_more(self) -> bool:
        """Read the next message back, unless there is none or enough has been read."""
        if not self._unread or self._room <= 0:
            return False
        message = self._unread.pop()
        if id(message) not in self._already_read:
            self._already_read[id(message)] = _text_of_message(message)
        text, is_the_models_own = self._already_read[id(message)]
        self._texts.append(text[: self._room])
        if not is_the_models_own:
            self._told.append(self._texts[-1])
            self._room -= len(text)
        return True


def _text_of_message(message: Json) -> MessageText:
    content, role = message, None
    if is_message(message):
        content, role = content_as_sent(message), role_of(message)
    if isinstance(content, str) and not is_encoded(content):
        text = content
    elif role == "tool" and isinstance(content, (dict, list)):
        # An importer has parsed it. To write it out again is far quicker than to walk it.
        text = without_media(to_json(content, indent=0).decode()[:_MOST_TEXT])
    else:
        text = _first_strings_in(content)
    return MessageText(text, role == "assistant")


def _first_strings_in(value: Json) -> str:
    texts = []
    room = _MOST_TEXT
    for text in strings_in(value):
        texts.append(text)
        room -= len(text) + 1
        if room < 0:
            break
    return "\n".join(texts)
