"""The values that an output asserts: not its list numbers, its code or a tool call's settings."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from culpable._evidence.facts.fields import as_digits, cleaned
from culpable._evidence.facts.mentions import Mention, may_hold_values, mentions_in
from culpable._evidence.facts.units import key_words
from culpable._model import Json
from culpable._values.messages import (
    ENVELOPE,
    calls_of,
    content_of,
    is_completion,
    is_message,
    is_result,
    unwrapped,
)
from culpable._values.parsing import parsed

_NO_CLAIM = re.compile(
    r"^[ \t>*#|-]*\(?\d\d?(?:\.\d\d?)*[.)]\**(?=\s)"  # 1. First, 2) Second
    r"|(?<=[:;.,] )(?:\d\)|\d\.(?= [A-Z]))|\(\d\)|\[\^?\d\d?(?:[,-] ?\d\d?){0,9}\]"  # (1), [2]
    r"|\b(?i:step|option|item|part|phase|point|question|tip) #?\d\d?\b(?![.,]\d)"
    r"|\b(?:24/7|2FA|[23]D|(?:16|32|64)-bit|401\(k\)|x86(?:[-_]64)?)(?!\w)"
    r"|\b(?i:utf|sha|aes|rsa|md|base|ipv|tls|ssl|http|oauth|covid|usb|wi-?fi|h\.)[-/ ]?"
    r"\d{1,4}(?:\.\d)?\b(?![.-]\d)|\b(?:ISO|RFC|IEEE|PEP)[- ]?\d+(?:[.-]\d+[a-z]*)?",
    re.MULTILINE,
)
_CODE = re.compile(r"^```(?!json|text|markdown|md|csv)\w+\n.*?(?:^```|\Z)", re.MULTILINE | re.S)
_ITEM = re.compile(r"^([ \t]*)(?:[#*]*[ ]?(\d\d?)[.)]|[-*\u2022] |\|)", re.MULTILINE)
_ENUMERATION = re.compile(r"[^:.\n]{0,30}: ([^.\n]{1,300})")
_PART_OF = re.compile(r"\b(?:first|last|final|other|these|those|following|day or) $", re.I)
_SETTINGS = """limit max maximum min top page offset size count num timeout retry retrie attempt
temperature depth index seed threshold width height precision line"""
_SETTING = frozenset(_SETTINGS.split())
_FREE_TEXT = frozenset({"query", "querie", "sql", "code", "command", "expression", "pattern"})
_AMOUNT = frozenset({"amount", "total", "price", "cost", "fee", "refund", "balance"})
_MASKS = ("***", "\u2022", "\u2026", "...")
_SMALL = 12


class Passage(NamedTuple):
    """A text or a number in an output."""

    key: str
    text: str
    tool: str | None = None
    """The tool that it is an argument for."""


class Result(NamedTuple):
    """A tool's result, which an output only carries along."""

    content: Json


def parts_of(output: Json, key: str = "", tool: str | None = None) -> Iterator[Passage | Result]:
    """In order, without the ids and token counts that come with messages."""
    output = parsed(output)
    if isinstance(output, str):
        yield Passage(key, output, tool)
    elif isinstance(output, list | tuple):
        for item in output:
            yield from parts_of(item, key, tool)
    elif isinstance(output, dict):
        yield from _parts_of_object(output, tool)
    elif isinstance(output, int | float) and not isinstance(output, bool):
        yield Passage(key, as_digits(output), tool)


def _parts_of_object(value: dict[str, Json], tool: str | None) -> Iterator[Passage | Result]:
    if is_result(value):
        yield Result(content_of(value))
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
        for key, item in value.items():
            if key not in ENVELOPE:
                yield from parts_of(item, key, tool)


def passages_of(output: Json, tool: str | None = None) -> Iterator[Passage]:
    return (part for part in parts_of(output, "", tool) if isinstance(part, Passage))


def claims_in(passage: Passage) -> list[Mention]:
    key, text, tool = passage
    if not may_hold_values(text):
        return []
    text = _NO_CLAIM.sub(" ; ", _CODE.sub(" ; ", cleaned(text)))
    mentions = mentions_in(text, key)
    lengths = _lengths_of_lists(passage.text) if mentions and "\n" in text else set()
    return [
        each
        for each in mentions
        if not (tool and _is_callers_choice(each))
        and not is_bound_of_day(each)
        and not ("@" in each.text and each.before.endswith(_MASKS))
        and (each.kind != "number" or _is_figure(each, lengths))
    ]


def is_amount(mention: Mention) -> bool:
    """Whether it is a field that holds a sum of money."""
    is_money = mention.unit.dimension == "money" or not _AMOUNT.isdisjoint(key_words(mention.key))
    return mention.is_field and is_money


def is_bound_of_day(mention: Mention) -> bool:
    """Whether it is the 00:00 or 23:59 with which a timestamp stands for a whole day."""
    is_bound = mention.kind == "time" and mention.text.startswith(("00:00", "23:59"))
    return is_bound and re.search(r"\d[T ]$", mention.before) is not None


def _is_callers_choice(mention: Mention) -> bool:
    """Whether an argument only says how a tool is to work, or what to search for."""
    words = key_words(mention.key)
    if mention.key == "q" or not _FREE_TEXT.isdisjoint(words):
        return mention.kind != "id" or not mention.is_field
    if mention.kind != "number" or not mention.is_field:
        return False
    return not _SETTING.isdisjoint(words) or (mention.number <= _SMALL and not is_amount(mention))


def _is_figure(number: Mention, lengths: set[int]) -> bool:
    """Whether a number tells of the world, and is no idiom or count of its own list."""
    value, unit = number.number, number.unit
    if number.is_spelled:
        if number.text.lower() in ("hundred", "thousand", "million", "billion", "dozen"):
            return False
        if value == 1 and unit.name in ("second", "minute", "day", "%"):
            return False
        return value > _SMALL or bool(unit.dimension and not _PART_OF.search(number.before))
    if unit.dimension or not re.match(r" [^\W\d]", number.after):
        return True
    listed = _ENUMERATION.match(number.after)
    items = len(re.split(r",? (?:and|or) |[,;] ", listed[1])) if listed else None
    return value not in lengths and value != items


def _lengths_of_lists(text: str) -> set[int]:
    """How many items the text's own lists have."""
    items = _ITEM.findall(text)
    numbers = [int(number) for _, number in items if number]
    ends = {one for one, other in zip(numbers, [*numbers[1:], 0], strict=False) if other <= one}
    bullets = sum(not indent and not number for indent, number in items)
    # A table has a heading and a rule.
    return (ends | {bullets - 2 * ("\n|" in text)}) - {0}
