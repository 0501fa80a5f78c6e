"""A payload as indented lines of bounded size, which always include the offending fields."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from culpable._model import Json
from culpable._model.text import counted, one_line, shortened
from culpable._model.values import messages
from culpable._model.values.parsing import as_text
from culpable._model.values.paths import Location, holds

_INLINE = 44
_BRIEF = 100
_CALLS = 3


class FieldMark(NamedTuple):
    """An offending field. A missing one is drawn where it should have stood."""

    location: Location
    note: str = ""


class Line(NamedTuple):
    """One line of a drawn payload."""

    depth: int
    key: str
    text: str = ""
    marked: bool = False
    note: str = ""


class LeftOut(NamedTuple):
    """So many items or fields in a row are not shown."""

    number: int


class _Detail(NamedTuple):
    """The limits on how much of a payload is drawn."""

    items: int
    depth: int
    characters: int
    tidy: bool = True
    """Whether a message loses its ids, token counts and empty fields."""


_WHOLE = _Detail(10**6, 70, 10**6, tidy=False)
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


def lines_of(value: Json, marks: Sequence[FieldMark], room: int | None) -> list[Line]:
    """Return `value` in as much detail as fits.

    Args:
        value: The payload.
        marks: The fields to mark, which are drawn however little room there is.
        room: About how many characters to use, where a line counts as 40 more. `None` is no limit.
    """
    top = Line(0, "")
    if room is None:
        return list(_lines(value, top, marks, _WHOLE))
    for detail in _DETAILS[:-1]:
        lines, used = [], 0
        for line in _lines(value, top, marks, detail):
            lines.append(line)
            used += 40 + len(line.key) + len(line.text)
            if used > room:
                break
        else:
            return lines
    return list(_lines(value, top, marks, _DETAILS[-1]))


def keys_shown(
    value: Json, each_end: int, wanted: Collection[str | int]
) -> Iterator[str | int | LeftOut]:
    """Yield the keys or indexes at both ends of a value, those in `wanted`, and the gaps between.

    The end of a list matters as much as its start: it holds the latest message.
    """
    keys = value if isinstance(value, dict) else range(len(value))
    middle = range(each_end, len(value) - each_end)
    left_out = 0
    for number, key in enumerate(keys):
        if number in middle and key not in wanted:
            left_out += 1
            continue
        if left_out:
            yield LeftOut(left_out)
            left_out = 0
        yield key
    if left_out:
        yield LeftOut(left_out)


def _lines(value: Json, line: Line, marks: Sequence[FieldMark], detail: _Detail) -> Iterator[Line]:
    """Yield the lines of a value. `line` has their depth and key, and `marks` lead through it."""
    depth = line.depth
    here = [mark for mark in marks if len(mark.location) == depth]
    below = [mark for mark in marks if len(mark.location) > depth]
    marked = line.marked or bool(here)
    note = "; ".join(dict.fromkeys(one_line(mark.note) for mark in here if mark.note))
    text = ""
    if not isinstance(value, dict | list):
        text = _scalar(value, max(detail.characters, 400 * marked))
    elif not below and depth >= detail.depth:
        text = _message_line(value) or _inline(value) or _folded(value)
    else:
        if detail.tidy and messages.is_message(value):
            value = _tidied(value, {mark.location[depth] for mark in below})
        if not below:
            text = _inline(value)
    if text:
        yield Line(depth, line.key, text, marked, note)
        return
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    yield Line(depth, line.key, opening, marked)
    yield from _members(value, Line(depth + 1, "", marked=marked), below, detail)
    yield Line(depth, "", closing, marked, note)


def _members(value: Json, line: Line, marks: list[FieldMark], detail: _Detail) -> Iterator[Line]:
    """Yield the lines of a value's items or fields, and of the marked ones that it lacks."""
    marks_at = defaultdict(list)
    for mark in marks:
        marks_at[mark.location[line.depth - 1]].append(mark)
    for key in keys_shown(value, detail.items // 2, set(marks_at)):
        if isinstance(key, LeftOut):
            yield line._replace(text=f"... {key.number:,} more")
            continue
        item, finer = value[key], detail
        if (
            isinstance(item, list) and item and messages.is_call(item[0])
        ):  # A count says too little.
            finer = detail._replace(depth=max(detail.depth, line.depth + 1))
        yield from _lines(item, line._replace(key=_key(key)), marks_at[key], finer)
    for mark in marks:
        key = mark.location[line.depth - 1]
        if not holds(value, (key,)):
            yield Line(line.depth, _key(key), "(missing)", True, one_line(mark.note))


def _tidied(message: Json, marked: Collection[str | int]) -> Json:
    kept = {key: item for key, item in message.items() if key in marked}
    return messages.without_metadata(message) | kept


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
    text = _key(key) + _scalar(shortened(value[key], 70), 70)
    if len(value) > 1:
        text += f", ... {len(value) - 1:,} more"
    return f"{{{text}}}"


def _message_line(value: Json) -> str:
    """A chat message or a tool call on one line. For any other value it is empty."""
    if messages.is_call(value):
        return one_line(f"{{{_call(messages.call_of(value))}}}")
    if not messages.is_message(value):
        return ""
    message = messages.unwrapped(value)
    speaker = " ".join(filter(None, (messages.role_of(message), as_text(message.get("name")))))
    content, calls = messages.content_of(message), messages.calls_of(message)
    parts = [f"calls {_call(call)}" for call in calls[:_CALLS]]
    if content or not calls:
        parts.insert(0, _brief(content or ""))
    if len(calls) > _CALLS:
        parts.append(f"... {len(calls) - _CALLS:,} more")
    return one_line(f"{{{shortened(speaker, 60)}: {', '.join(parts)}}}")


def _call(call: messages.Message) -> str:
    name, arguments = shortened(call["name"], 60), call["arguments"]
    if isinstance(arguments, str | None):  # They are not JSON, or there are none.
        return f"{name}({shortened(arguments or '', _BRIEF)})"
    return f"{name}({_brief(arguments)})"


def _brief(value: Json) -> str:
    if isinstance(value, str):
        return _scalar(shortened(value, _BRIEF), _BRIEF)
    return shortened(json.dumps(value, ensure_ascii=False), _BRIEF)
