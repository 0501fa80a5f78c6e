"""Recorded data as named texts and lists, with strings of JSON and tables opened."""

import csv
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from culpable._evidence.facts.mentions import as_digits, cleaned
from culpable._model import Json
from culpable._model.patterns import lazy_pattern
from culpable._model.values.media import without_media
from culpable._model.values.messages import (
    calls_of,
    content_of,
    is_completion,
    is_history,
    is_message,
    unwrapped,
)
from culpable._model.values.parsing import parsed

_CSV_ROW = lazy_pattern(r'[^\W\d]"?,[^\s,]|,"?[^\W\d]')
_RULE = lazy_pattern(r"[\s|:-]*")

_PickMessages: TypeAlias = Callable[[list[Json]], list[Json]]


class Field(NamedTuple):
    """A text, a number or a collection, with its name."""

    key: str
    """The nearest key above it, or its column's heading."""
    value: str | list[Json]
    """A text, a number as text, or the items of a collection, which come as fields too."""


def fields_in(value: Json, pick: _PickMessages = list, key: str = "") -> Iterator[Field]:
    """All that `value` says, in order. Of a history, only the messages that `pick` returns."""
    if isinstance(value, str):
        data = parsed(value)
        if data is not value:
            yield from fields_in(data, pick, key)
        elif value:
            text = without_media(value)
            yield Field(key, cleaned(text))
            for rows in _tables_in(text):
                yield from fields_in(rows, pick, key)
    elif isinstance(value, dict):
        yield from _fields_of_mapping(value, pick, key)
    elif is_history(value):
        for message in pick(value):
            yield from fields_in(message, pick)
    elif isinstance(value, list | tuple):
        yield Field(key, list(value))
        for item in value:
            yield from fields_in(item, pick, key)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield Field(key, as_digits(value))


def _fields_of_mapping(value: dict[str, Json], pick: _PickMessages, key: str) -> Iterator[Field]:
    if is_message(value):
        message = unwrapped(value)
        for part in (content_of(message), *(call["arguments"] for call in calls_of(message))):
            yield from fields_in(part, pick)
    elif is_completion(value):
        for choice in value["choices"]:
            yield from fields_in(choice, pick)
    else:
        is_a_collection = len(value) > 1 and len(set(map(type, value.values()))) == 1
        if is_a_collection:
            yield Field(key, list(value.values()))
        for name, item in value.items():
            if not name.replace("_", "").isalpha():  # An id may be a key.
                yield Field(key, name)
            yield from fields_in(item, pick, name)


def _tables_in(text: str) -> Iterator[list[dict[str, str]]]:
    """The rows of each CSV, TSV or Markdown table in a text, by heading."""
    if "\n" not in text and (" " in text or "," not in text):
        return
    for delimiter in filter(text.__contains__, ",\t|"):
        lines = (line for line in text.splitlines() if not _RULE.fullmatch(line))
        for _, block in itertools.groupby(lines, lambda line: delimiter in line):  # noqa: B023
            rows = _rows_of(list(block), delimiter)
            if not rows:
                continue
            if len(rows) > 1 and not any(cell[:1].isdigit() for cell in rows[0]):
                headings = rows.pop(0)
            else:
                headings = ["_" * at for at in range(len(rows[0]))]
            yield [dict(zip(headings, row, strict=False)) for row in rows]


def _rows_of(lines: list[str], delimiter: str) -> list[list[str]]:
    if delimiter not in lines[0] or "{" in lines[0]:
        return []
    if delimiter == "," and not _CSV_ROW.search(lines[0]):
        return []
    try:
        rows = csv.reader((line.strip(" |") for line in lines), delimiter=delimiter)
        cells = [[cell.strip(" *") for cell in row] for row in rows]
    except csv.Error:
        return []
    if not cells or len(cells[0]) < 2:
        return []
    return cells
