"""The values that an output asserts: not its list numbers, its code or a tool call's settings."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from culpable._evidence import words
from culpable._evidence.facts.mentions import (
    Mention,
    as_digits,
    cleaned,
    may_hold_values,
    mentions_in,
)
from culpable._evidence.facts.units import key_words
from culpable._model import Json
from culpable._model.patterns import lazy_pattern
from culpable._model.values.hosted import is_hosted
from culpable._model.values.media import without_media
from culpable._model.values.messages import (
    ENVELOPE,
    calls_of,
    content_of,
    is_completion,
    is_message,
    is_result,
    unwrapped,
)
from culpable._model.values.parsing import parsed

LIST_NUMBER = lazy_pattern(r"^[ \t>*#|-]*\(?\d\d?(?:\.\d\d?)*[.)]\**(?=\s)")
"""What opens an item of a numbered list: `1.` or `2)`."""
_NO_CLAIM = lazy_pattern(
    rf"{LIST_NUMBER.pattern}"
    r"|(?<=[:;.,] )(?:\d\)|\d\.(?= [A-Z]))|\(\d\)|\[\^?\d\d?(?:[,-] ?\d\d?){0,9}\]"  # (1), [2]
    r"|\b(?=\w)(?:(?i:step|option|item|part|phase|point|question|tip) #?\d\d?\b(?![.,]\d)"
    r"|(?:24/7|2FA|[23]D|(?:16|32|64)-bit|401\(k\)|x86(?:[-_]64)?)(?!\w)"
    r"|(?i:utf|sha|aes|rsa|md|base|ipv|tls|ssl|http|oauth|covid|usb|wi-?fi|h\.)[-/ ]?"
    r"\d{1,4}(?:\.\d)?\b(?![.-]\d)|(?:ISO|RFC|IEEE|PEP)[- ]?\d+(?:[.-]\d+[a-z]*)?)",
    re.MULTILINE,
)
"""Digits that assert nothing: numbering, footnotes, and names such as `UTF-8` or `ISO 8601`."""
_CODE_BLOCK = lazy_pattern(
    r"^```(?!json|text|markdown|md|csv)\w+\n.*?(?:^```|\Z)", re.MULTILINE | re.S
)
_LIST_ITEM = lazy_pattern(r"^([ \t]*)(?:[#*]*[ ]?(\d\d?)[.)]|[-*\u2022] |\|)", re.MULTILINE)
_ENUMERATION = lazy_pattern(r"[^:.\n]{0,30}: ([^.\n]{1,300})")
_MASKS = ("***", "\u2022", "\u2026", "...")
_SMALL = 12


class Passage(NamedTuple):
    """A text or a number in an output."""

    key: str
    text: str
    tool: str | None = None
    """The tool that it is an argument for."""


class ToolResult(NamedTuple):
    """A tool's result, which an output only carries along."""

    content: Json


def parts_of(
    output: Json, key: str = "", tool: str | None = None
) -> Iterator[Passage | ToolResult]:
    """The passages and tool results in an output, without its messages' ids and token counts."""
    if isinstance(output, str):
        output = parsed(output)
    if isinstance(output, str):
        yield Passage(key, without_media(output), tool)
    elif isinstance(output, (list, tuple)):
        for item in output:
            yield from parts_of(item, key, tool)
    elif isinstance(output, dict):
        yield from _parts_of_mapping(output, tool)
    elif isinstance(output, (int, float)) and not isinstance(output, bool):
        yield Passage(key, as_digits(output), tool)


def _parts_of_mapping(value: dict[str, Json], tool: str | None) -> Iterator[Passage | ToolResult]:
    if is_result(value):
        yield ToolResult(content_of(value))
    elif is_message(value) or "tool_calls" in value:
        message = unwrapped(value)
        content = content_of(message)
        texts = content if isinstance(content, list) else [content]
        yield from parts_of([text for text in texts if isinstance(text, str)], "", tool)
        for call in calls_of(message):
            yield from parts_of(call["arguments"], "", call["name"])
    elif is_completion(value):
        yield from parts_of([c.get("message") for c in value["choices"] if isinstance(c, dict)])
    else:
        is_wrapped = not ENVELOPE.isdisjoint(value) or is_hosted(value)  # Such as `RemoveMessage`.
        for key, item in value.items():
            if key not in ENVELOPE and not (key == "id" and is_wrapped):
                yield from parts_of(item, key, tool)


def passages_of(output: Json) -> Iterator[Passage]:
    """The texts and numbers that an output says itself."""
    return (part for part in parts_of(output) if isinstance(part, Passage))


def claims_in(passage: Passage, lines: str | None = None) -> list[Mention]:
    """The values that a passage asserts.

    Args:
        passage: A text or a number in an output.
        lines: The part of its text to read, if not all. Spelled-out numbers are then left out.
    """
    text = passage.text if lines is None else lines
    if not may_hold_values(text):
        return []
    text = cleaned(text)
    if "```" in text:
        text = _CODE_BLOCK.sub(" ; ", text)
    mentions = mentions_in(_NO_CLAIM.sub(" ; ", text), passage.key, in_words=lines is None)
    list_lengths: set[int] = set()
    if "\n" in text and any(mention.kind == "number" for mention in mentions):
        list_lengths = _lengths_of_lists(passage.text)
    claims = []
    for mention in mentions:
        is_masked = "@" in mention.text and mention.before.endswith(_MASKS)
        is_a_setting = passage.tool and _is_callers_choice(mention)
        if is_masked or is_a_setting or _is_bound_of_day(mention):
            continue
        if mention.kind != "number" or _is_figure(mention, list_lengths):
            claims.append(mention)
    return claims


def is_amount(mention: Mention) -> bool:
    """Whether a number is a field that holds a sum of money."""
    if not mention.is_field:
        return False
    return mention.unit.dimension == "money" or bool(words.AMOUNT_KEYS & key_words(mention.key))


def _is_bound_of_day(mention: Mention) -> bool:
    """Whether a time is the 00:00 or 23:59 with which a timestamp stands for a whole day."""
    is_bound = mention.kind == "time" and mention.text.startswith(("00:00", "23:59"))
    return is_bound and re.search(r"\d[T ]$", mention.before) is not None


def _is_callers_choice(mention: Mention) -> bool:
    """Whether an argument only says how a tool is to work, or what to search for."""
    key = key_words(mention.key)
    if mention.key == "q" or not words.FREE_TEXT_KEYS.isdisjoint(key):
        return mention.kind != "id" or not mention.is_field
    if mention.kind != "number" or not mention.is_field:
        return False
    is_small = mention.number <= _SMALL and not is_amount(mention)
    return is_small or not words.SETTING_KEYS.isdisjoint(key)


def _is_figure(number: Mention, lengths: set[int]) -> bool:
    """Whether a number tells of the world, and is no idiom or count of its own list."""
    value, unit = number.number, number.unit
    if number.is_spelled:
        if number.text.lower() in ("hundred", "thousand", "million", "billion", "dozen"):
            return False
        if value == 1 and unit.name in ("second", "minute", "day", "%"):
            return False
        is_a_measure = unit.dimension and not words.BEFORE_A_PART.search(number.before)
        return value > _SMALL or bool(is_a_measure)
    if unit.dimension or not re.match(r" [^\W\d]", number.after):
        return True
    listed = _ENUMERATION.match(number.after)
    if listed and value == len(re.split(r",? (?:and|or) |[,;] ", listed[1])):
        return False
    return value not in lengths


def _lengths_of_lists(text: str) -> set[int]:
    """How many items the text's own lists have."""
    items = _LIST_ITEM.findall(text)
    numbers = [int(number) for _, number in items if number]
    lengths = {one for one, following in pairwise([*numbers, 0]) if following <= one}
    bullets = sum(not indent and not number for indent, number in items)
    if "\n|" in text:
        bullets -= 2  # A table has a heading and a rule.
    return (lengths | {bullets}) - {0}
