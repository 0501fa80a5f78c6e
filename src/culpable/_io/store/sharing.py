"""Splits runs' values into pieces, which the lines of one file share. `pieces.py` reads them.

A piece is known by its content, so it does not matter which thread or adapter it comes from. The
first line that needs it holds it. The second holds a spare, so that the loss of one line costs no
other run. Later lines give only its number, which is the place in the file where it first stands.
A large value, such as an image, gets its spare later.

A long list is written in parts of eight items, and each item is a piece, so that a history shares
its messages however it grows or slides. A long list that is all new to the file may never come
again, so its parts are written whole, which is several times quicker.
"""

import functools
import json
import marshal
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from culpable._io.store.pieces import BYTES_TO_JOIN, LINKS, MOST_IN_A_VALUE, MOST_JOINED
from culpable._io.store.written import Packed, PartKind, Written, digest_of
from culpable._model import Json
from culpable._model.record import brief
from culpable._model.values.messages import is_message

# The sizes from which a value is a piece. A size is about the length of the JSON.
_SMALLEST_PIECE = 400
_SMALLEST_ITEM = 100
"""In a long list, which may well be a history. A message is a piece at any size."""
_SMALLEST_TEXT = 256
_ITEM_SIZE = 12
_PARTS = 8
"""The most items in one part of a list, and the most parts in one join."""
_WIDEST_OBJECT = 32
_WHOLE_PARTS_FROM = 32
"""The length from which a list that is new to the file has its parts written whole."""
_LARGEST_WHOLE_PART = 32_000
_ROWS_IN_A_PART = (4096, 512, 64, _PARTS)
_LINES_IN_A_PART = 512
_WORDS_IN_A_PART = 2048
"""The least length of a part of a text, if it ends with a line and if it ends with a word."""
_SAMPLE_OF_A_TEXT = 512
_LARGE_TEXT = 100_000
_LARGE_TABLE = 1000
_USES_BEFORE_A_SPARE = 32
"""A text or a table of those lengths gets its spare only when this many runs depend on it."""
_MESSAGE_KEYS = frozenset(["role", "content", "call_id"])
"""An object with one of these is taken for a message. A wrong guess only costs disk."""
_VALUES_IN_A_LIKENESS = 16
_OTHER_LINE_ENDS = "\x85\u2028\u2029"

ascii_json = json.JSONEncoder(default=brief, separators=(",", ":"), check_circular=False).encode


def json_on_one_line(data: object) -> bytes:
    """Return data as JSON that no reader will take for more than one line."""
    try:
        text = to_json(data, inf_nan_mode="null")  # Several times faster than the standard one.
    except PydanticSerializationError:  # A lone surrogate in a name or a reason.
        return ascii_json(data).encode()
    if text.isascii():
        return text
    for char in _OTHER_LINE_ENDS:
        text = text.replace(char.encode(), ascii_json(char)[1:-1].encode())
    return text


class Packer:
    """Turns one line's long values into pieces, and changes none of those values.

    It notes the pieces in `written` at once. If the line is not written, call `written.forget()`.

    Args:
        written: What the file holds.
        start: The place in the file where the first of `entries` will stand.

    Example:
        packer = Packer(written, start)
        packer.pack(step_fields)
        pieces = b"{%b}" % b",".join(packer.entries)
    """

    def __init__(self, written: Written, start: int) -> None:
        self.entries: list[bytes] = []
        """`"number":piece` for each piece that the line must hold."""
        self.has_large_pieces = False
        self._written = written
        self._start = start
        self._next_number = start
        self._numbers: dict[bytes, int] = {}
        """By digest, the pieces in `entries`."""
        self._seen: dict[object, Packed] = {}
        """The line's texts, its containers by `id`, and its lists' parts by their items' `id`."""
        self._likenesses: dict[int, int] = {}
        """By `id`, the likeness of some of the line's items."""
        self._joins: dict[tuple[int, ...], int] = {}
        self._joined = 0
        """At least as many bytes as a reader has to join."""
        self._has_huge_value = False
        self._needs_spare = True
        """`False` only while the parts of a large text or table are packed."""

    def pack(self, fields: dict[str, Any]) -> None:
        """In a run's or a step's fields, replace each long value by a link to its piece."""
        for name in LINKS:
            if name not in fields:
                continue
            value = fields[name]
            kind = type(value)
            if kind is dict or kind is list or (kind is str and len(value) >= _SMALLEST_TEXT):
                link, _, whole_size = self._value(value)
                if link:
                    del fields[name]
                    fields[LINKS[name]] = link
                if whole_size > MOST_IN_A_VALUE // 2:
                    self._has_huge_value = True

    def is_readable(self) -> bool:
        """Whether the line stays within what a reader will put together."""
        return self._joined <= MOST_JOINED and not self._has_huge_value

    def _value(self, value: Any, smallest: int = _SMALLEST_PIECE) -> Packed:
        """Pack a text, a list or an object. From the size `smallest` on, it is a piece."""
        kind = type(value)
        key = value if kind is str else id(value)
        packed = self._seen.get(key)
        if packed and packed[1] < smallest:
            return packed
        if kind is str:
            packed = self._text(value)
        elif len(value) > (_PARTS if kind is list else _WIDEST_OBJECT):
            packed = self._in_parts(value)
        elif kind is dict and not _MESSAGE_KEYS.isdisjoint(value):
            packed = self._container(value, smallest=0)
        else:
            packed = self._container(value, smallest)
        self._seen[key] = packed
        return packed

    def _container(self, value: Any, smallest: int) -> Packed:
        """Pack a short list or object, or a part of a long one."""
        is_a_list = type(value) is list
        entries = enumerate(value) if is_a_list else value.items()
        smallest_text, smallest_inside = _SMALLEST_TEXT, _SMALLEST_PIECE
        if is_a_list and smallest == 0:  # It is a part.
            smallest_text = smallest_inside = _SMALLEST_ITEM
        size = _ITEM_SIZE * len(value)
        size_in_pieces = 0
        keys: list[str | int] = []
        rest = value
        for key, item in entries:
            if not item:
                continue
            kind = type(item)
            if kind is str and len(item) < smallest_text:
                size += len(item)
            elif kind is dict or kind is list or kind is str:
                link, link_size, whole_size = self._value(item, smallest_inside)
                size += link_size
                size_in_pieces += whole_size - link_size
                if link and (is_a_list or type(key) is str):
                    if not keys:
                        rest = value.copy()
                    keys.append(key)
                    rest[key] = link

        whole_size = size + size_in_pieces
        if size >= smallest:
            return self._number_for(json_on_one_line([rest, *keys])), 0, whole_size
        if keys:
            return [rest, *keys], size, whole_size
        return None, size, whole_size

    def _in_parts(self, value: Any) -> Packed:
        """Pack a long list or object, so that when it has grown only its last parts are new."""
        items = list(value.values()) if type(value) is dict else value
        if _is_table(items):
            if len(items) >= _LARGE_TABLE:
                sample = json_on_one_line(items[_LARGE_TABLE - _PARTS : _LARGE_TABLE])
                self._needs_spare = self._written.count_use(sample) >= _USES_BEFORE_A_SPARE
            packed = self._joined_parts(value, _spans(0, len(items), _ROWS_IN_A_PART), self._rows)
            self._needs_spare = True
            return packed

        # A history may have lost its first messages, or gained a prompt or a summary before them.
        # Its first part ends where a known one begins, so that the others are as they were before.
        second = self._start_of_a_known_part(items, 1)
        spans = (slice(0, second or _PARTS), *_spans(second or _PARTS, len(items), (_PARTS,)))
        is_new = (
            second is None
            and len(items) >= _WHOLE_PARTS_FROM
            and self._written.knows_all_lists
            and self._start_of_a_known_part(items, len(items) // 2) is None
        )

        def pack_part(part: Any, span: slice) -> Packed:
            return self._part(part, self._likeness_of(items[span.start]), is_new)

        return self._joined_parts(value, spans, pack_part)

    def _joined_parts(
        self, value: Any, spans: Iterable[slice], pack_part: Callable[[Any, slice], Packed]
    ) -> Packed:
        """Pack the parts of a list or an object that are new to the line, and join them all."""
        kind = type(value)
        identities: tuple[object, ...]
        if kind is dict:
            entries = list(value.items())
            identities = tuple(zip(value, map(id, value.values()), strict=True))
        else:
            entries = value
            identities = tuple(map(id, value))
        numbers, whole_size = [], 0
        for span in spans:
            packed = self._seen.get(identities[span])
            if packed is None:
                packed = self._seen[identities[span]] = pack_part(kind(entries[span]), span)
            numbers.append(packed[0])
            whole_size += packed[2]
        return self._join(numbers, BYTES_TO_JOIN[kind] * len(value)), 0, whole_size

    def _rows(self, rows: Any, _span: slice) -> Packed:
        data = json_on_one_line([rows])
        return self._number_for(data), 0, len(data)

    def _start_of_a_known_part(self, items: list[Json], start: int) -> int | None:
        """Return the last of eight indexes from `start` whose item has begun a part before."""
        for index in reversed(range(start, start + _PARTS)):
            if self._likeness_of(items[index]) in self._written.parts:
                return index
        return None

    def _likeness_of(self, item: Json) -> int:
        if id(item) not in self._likenesses:
            self._likenesses[id(item)] = _likeness(item)
        return self._likenesses[id(item)]

    def _part(self, part: Any, likeness: int, is_new: bool) -> Packed:
        """Pack a part of a long list or object. `likeness` is that of its first item."""
        written = self._written
        is_full = len(part) == _PARTS
        if is_full and (is_new or written.parts.get(likeness) is PartKind.WHOLE):
            data = json_on_one_line([part])
            digest = digest_of(data)
            if len(data) <= _LARGEST_WHOLE_PART and (is_new or written.has(digest)):
                written.parts[likeness] = PartKind.WHOLE
                return self._number_by_digest(data, digest), 0, len(data)
        if written.parts.get(likeness) is not PartKind.LARGE:
            written.parts[likeness] = PartKind.SPLIT
            if is_full and type(part) is list and is_message(part[-1]):
                return self._messages(part, likeness)
        return self._container(part, smallest=0)

    def _messages(self, messages: list[Json], likeness: int) -> Packed:
        """Pack a part of a history, which earlier turns are likely to have had."""
        try:
            # Quick, and unlike `==` it tells 1 from True. Later versions depend on object identity.
            content = marshal.dumps(messages, 2)
        except ValueError:  # It holds something that is no plain data.
            return self._container(messages, smallest=0)
        packed = self._written.recall(content)
        if packed:
            self._joined += packed[2]
            return packed
        packed = self._container(messages, smallest=0)
        if len(content) >= _LARGE_TEXT:
            self._written.parts[likeness] = PartKind.LARGE
        elif packed[0] < self._start:
            self._written.remember(content, packed)
        return packed

    def _text(self, text: str) -> Packed:
        uses = 0
        if len(text) >= _LARGE_TEXT:
            # Not by its beginning, which images of one kind have in common.
            uses = self._written.count_use(text[_LARGE_TEXT - _SAMPLE_OF_A_TEXT : _LARGE_TEXT])
        packed = self._written.recall(text)
        if packed and uses != _USES_BEFORE_A_SPARE:
            self._joined += len(text)
            return packed

        needs_spare = not 0 < uses < _USES_BEFORE_A_SPARE
        if len(text) < _WORDS_IN_A_PART:
            number = self._number_for(json_on_one_line(text))
        else:
            number = self._text_in_parts(text, needs_spare)
        packed = number, 0, len(text)
        if number < self._start or not needs_spare:
            self._written.remember(text, packed)
        return packed

    def _text_in_parts(self, text: str, needs_spare: bool) -> int:
        """Pack a text in parts, so that texts that begin alike share their beginning."""
        self._needs_spare = needs_spare
        numbers = []
        for part in _parts_of_text(text):
            packed = self._seen.get(part)
            if packed is None:
                packed = self._seen[part] = self._number_for(json_on_one_line(part)), 0, len(part)
            numbers.append(packed[0])
        number = self._join(numbers, len(text))
        self._needs_spare = True
        return number

    def _join(self, numbers: list[int], size: int) -> int:
        """Return the piece that is these pieces end to end: a tree of joins, if they are many."""
        self._joined += size
        while len(numbers) > _PARTS:
            numbers = [self._one_join(numbers[span]) for span in _spans(0, len(numbers), (_PARTS,))]
        return self._one_join(numbers)

    def _one_join(self, numbers: list[int]) -> int:
        if len(numbers) == 1:
            return numbers[0]
        key = tuple(numbers)
        if key not in self._joins:
            self._joins[key] = self._number_for(to_json({"join": numbers}))
        return self._joins[key]

    def _number_for(self, data: bytes) -> int:
        """Return the number of the piece with this JSON, and add it to the line if need be."""
        return self._number_by_digest(data, digest_of(data))

    def _number_by_digest(self, data: bytes, digest: bytes) -> int:
        written = self._written
        number = written.complete.get(digest) or self._numbers.get(digest)
        if number:
            return number
        if not self._needs_spare and digest in written.large:
            return written.large[digest]

        number = written.without_spare.pop(digest, 0) or written.large.pop(digest, 0)
        if number:
            written.complete[digest] = number
        elif self._needs_spare:
            number = written.without_spare[digest] = self._next_number
        else:
            number = written.large[digest] = self._next_number
            self.has_large_pieces = True
        self._numbers[digest] = number
        entry = b'"%d":%b' % (number, data)
        self.entries.append(entry)
        self._next_number += len(entry) + len(",")
        return number


def _likeness(item: Json) -> int:
    """Return a quick hash that an item has in every turn, even under a new id. Others may too."""
    texts = []
    values = [item]
    for value in islice(values, _VALUES_IN_A_LIKENESS):  # The list grows as it is read.
        kind = type(value)
        if kind is str:
            texts.append(value[-_SAMPLE_OF_A_TEXT:])
        elif kind is list:
            values += value[:2]
        elif kind is dict and len(value) <= _WIDEST_OBJECT:
            values += [inner for key, inner in value.items() if inner and key != "id"]
    return hash(tuple(texts))


def _is_table(items: list[Json]) -> bool:
    """Whether a list seems to be rows of short cells, which take longer to walk than to write."""
    sample = items[:: -(len(items) // 4)]
    return not any(map(is_message, sample)) and not _has_long_text(sample)


def _has_long_text(values: Iterable[Json]) -> bool:
    for value in values:
        if isinstance(value, str):
            if len(value) >= _SMALLEST_ITEM:
                return True
        elif isinstance(value, dict):
            if _has_long_text(value.values()):
                return True
        elif isinstance(value, list) and _has_long_text(value):
            return True
    return False


@functools.lru_cache(maxsize=32)
def _spans(start: int, end: int, lengths: tuple[int, ...]) -> tuple[slice, ...]:
    """Divide a range into as many parts of each length as fit, and the rest."""
    spans = []
    for length in lengths:
        for stop in range(start + length, end + 1, length):
            spans.append(slice(start, stop))
            start = stop
    if start < end:
        spans.append(slice(start, end))
    return tuple(spans)


def _parts_of_text(text: str) -> Iterator[str]:
    """Yield a text in parts that end with a line, or else with a word. Encoded media stays whole.

    Where a part ends depends on the text near it, so a text that has lost its first lines soon
    falls into the same parts again.
    """
    start = 0
    while start < len(text):
        end = text.find("\n", start + _LINES_IN_A_PART, start + _WORDS_IN_A_PART) + 1
        if not end:
            end = text.find(" ", start + _WORDS_IN_A_PART) + 1 or len(text)
        yield text[start:end]
        start = end
