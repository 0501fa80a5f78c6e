"""A payload as indented lines of bounded size, which always include the offending fields."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from culpable._model import Json
from culpable._model.text import counted, one_line, shortened
from culpable._model.values.messages import (
    Message,
    call_of,
    calls_of,
    content_of,
    is_call,
    is_message,
    role_of,
    unwrapped,
    without_metadata,
)
from culpable._model.values.parsing import as_text
from culpable._model.values.paths import Location

_INLINE = 44
_SAID = 100
_CALLS = 3


class FieldMark(NamedTuple):
    """An offending field. A missing one is drawn where it should have stood."""

    location: Location
    note: str = ""


class Line(NamedTuple):
    """One line of a drawn payload."""

    depth: int
    key: str
    text: str
    marked: bool = False
    note: str = ""


class _Detail(NamedTuple):
    """The limits on how much of a payload is drawn."""

    items: int
    depth: int
    characters: int
    tidy: bool = True
    """Whether a message loses its ids, token counts and empty fields."""


_DETAILS = (
    _Detail(10**6, 70, 10**6),
    _Detail(200, 16, 8000),
    _Detail(40, 8, 1600),
    _Detail(16, 5, 500),
    _Detail(8, 4, 240),
    _Detail(8, 2, 160),
    _Detail(8, 1, 100),
    _Detail(3, 1, 60),
)


def lines_of(
    value: Json, marks: Sequence[FieldMark], room: int, *, whole: bool = False
) -> list[Line]:
    """`value` in as much detail as fits about `room` characters, where a line counts as 40 more."""
    if whole:
        return list(_lines(value, "", 0, marks, _DETAILS[0]._replace(tidy=False), False))
    for detail in _DETAILS[:-1]:
        lines, left = [], room
        for line in _lines(value, "", 0, marks, detail, False):
            lines.append(line)
            if (left := left - 40 - len(line.key) - len(line.text)) < 0:
                break
        else:
            return lines
    return list(_lines(value, "", 0, marks, _DETAILS[-1], False))


def _lines(
    value: Json, key: str, depth: int, marks: Sequence[FieldMark], detail: _Detail, inside: bool
) -> Iterator[Line]:
    here = [mark for mark in marks if len(mark.location) == depth]
    below = [mark for mark in marks if len(mark.location) > depth]
    marked = inside or bool(here)
    note = "; ".join(dict.fromkeys(one_line(mark.note) for mark in here if mark.note))
    if not isinstance(value, dict | list):
        yield Line(depth, key, _scalar(value, max(detail.characters, 400 * marked)), marked, note)
        return
    is_folded = not below and depth >= detail.depth
    if is_folded and isinstance(value, dict) and (said := _message_line(value)):
        yield Line(depth, key, said, marked, note)
        return
    if detail.tidy and is_message(value):
        objected_to = {mark.location[depth] for mark in below}
        kept = {at: item for at, item in value.items() if at in objected_to}  # type: ignore[union-attr]
        value = without_metadata(value) | kept
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    if not below and (whole := _inline(value) or (is_folded and _folded(value))):
        yield Line(depth, key, whole, marked, note)
        return
    yield Line(depth, key, opening, marked)
    places: list[str | int] = list(value) if isinstance(value, dict) else list(range(len(value)))
    wanted = dict.fromkeys(mark.location[depth] for mark in below)
    left_out = 0
    for number, at in enumerate(places):
        # The end of a list matters as much as its start: it holds the latest message.
        if detail.items // 2 <= number < len(places) - detail.items // 2 and at not in wanted:
            left_out += 1
            continue
        if left_out:
            yield Line(depth + 1, "", f"... {left_out:,} more", marked)
        left_out = 0
        own = [mark for mark in below if mark.location[depth] == at]
        item, finer = value[at], detail
        if isinstance(item, list) and item and is_call(item[0]):  # A count says too little.
            finer = detail._replace(depth=max(detail.depth, depth + 2))
        yield from _lines(item, _key(at), depth + 1, own, finer, marked)
    for mark in below:
        if (at := mark.location[depth]) not in places:
            yield Line(depth + 1, _key(at), "(missing)", True, one_line(mark.note))
    yield Line(depth, "", closing, marked, note)


def _key(at: str | int) -> str:
    return f"{_scalar(at, 80)}: " if isinstance(at, str) else ""


def _scalar(value: Json, characters: int) -> str:
    more = ""
    if isinstance(value, str) and len(value) > characters + 30:
        value, more = value[:characters], f" ... {len(value) - characters:,} more characters"
    return one_line(json.dumps(value, ensure_ascii=False)) + more


def _inline(value: Json) -> str:
    items = value.values() if isinstance(value, dict) else value
    if len(value) > 12 or any(isinstance(item, dict | list) and item for item in items):
        return ""
    text = one_line(json.dumps(value, ensure_ascii=False))
    return text if len(text) <= _INLINE else ""


def _folded(value: Json) -> str:
    if isinstance(value, list):
        return f"[ ... {counted(len(value), 'item')} ]"
    # An object's first text says more than a count of its fields.
    key = next((key for key, item in value.items() if isinstance(item, str) and item), None)
    if key is None:
        return f"{{ ... {counted(len(value), 'field')} }}"
    more = f", ... {len(value) - 1:,} more" if len(value) > 1 else ""
    return f"{{{_key(key)}{_scalar(shortened(value[key], 70), 70)}{more}}}"


def _message_line(value: Json) -> str:
    """A chat message or a tool call on one line. For any other value it is empty."""
    if is_call(value):
        return one_line(f"{{{_call(call_of(value))}}}")
    if not is_message(value):
        return ""
    message = unwrapped(value)
    speaker = " ".join(filter(None, (role_of(message), as_text(message.get("name")))))
    content, calls = content_of(message), calls_of(message)
    parts = [_brief(content or "")] if content or not calls else []
    parts += [f"calls {_call(each)}" for each in calls[:_CALLS]]
    if len(calls) > _CALLS:
        parts.append(f"... {len(calls) - _CALLS:,} more")
    return one_line(f"{{{shortened(speaker, 60)}: {', '.join(parts)}}}")


def _call(call: Message) -> str:
    given = call["arguments"]
    given = shortened(given or "", _SAID) if isinstance(given, str | None) else _brief(given)
    return f"{shortened(call['name'], 60)}({given})"


def _brief(value: Json) -> str:
    if isinstance(value, str):
        return _scalar(shortened(value, _SAID), _SAID)
    return shortened(json.dumps(value, ensure_ascii=False), _SAID)
