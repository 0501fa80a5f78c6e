"""Splits text into JSON records, one at a time.

JSON Lines, one document, documents back to back and the items of a top-level list are all the same
here: values that follow each other. A bad line or document is reported and skipped. A broken list
is reported and not mended: what follows the break is not read.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from pydantic_core import from_json

from culpable._io.formats.sources import Unreadable
from culpable._model import Json
from culpable._model.values.marks import mark
from culpable._model.values.parsing import MAX_DEPTH, is_too_deep, without_surrogates

MAX_CHARACTERS = 128_000_000
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep, which is the limit"

_decode = json.JSONDecoder(parse_constant=lambda name: mark("number", name.lower())).raw_decode
# Files that were joined have a BOM or an end-of-file mark between their records.
_CONTENT = re.compile(r"[^ \t\r\n\ufeff\x1a\x1e]")
_LOG_LINE = re.compile(r"\[(?!null)\w")
"""The start of `[INFO] ...` or `[2026-01-01] ...`, which opens no list."""
_RECORD_START = r"""(?=[^\s\0\]},"]|"[\[{])"""
_LONGEST_TOKEN = 16
_LONGEST_INDENT = 64


class JsonRecord(NamedTuple):
    """One JSON value in a file, or the reason why it cannot be read."""

    value: Json
    line: int
    item: int
    """Its place in a top-level list, from 1. Outside a list, 0."""
    fault: str | None = None
    """Why it cannot be read. `value` is then the start of its text."""
    is_misencoded: bool = False
    """The fault is a byte that is no UTF-8."""
    size: int = 0
    """The length of its text, or 0 if that is no JSON."""

    @property
    def place(self) -> str:
        if self.item:
            return f"line {self.line}, item {self.item}"
        return f"line {self.line}"


def records_in(chunks: Iterator[str]) -> Iterator[JsonRecord]:
    """The records in a text that comes in pieces. Raises `Unreadable` if it cannot go on."""
    text = _Text(chunks)
    text.next_character()
    first_indent = text.indent()
    while text.next_character():
        indent = max(first_indent, text.indent())
        if text.opens_a_list():
            yield from _items(text, indent)
            continue
        record = text.take_line() or text.take(item=0)
        yield record
        if not record.size:  # Its end is not known.
            text.skip_to_next_record(indent)


def _items(text: "_Text", indent: int) -> Iterator[JsonRecord]:
    """The items of the list that opens here, as far as the first that is no JSON."""
    opened_on = text.line()
    text.at += 1
    item = 0
    while character := text.next_character():
        if character in ",]":
            text.at += 1
            if character == "]":
                return
            continue
        item += 1
        record = text.take(item)
        if record.size:
            yield record
        elif record.line == opened_on:
            # Each line may be a list, and this one torn.
            yield record._replace(fault=f"{record.fault}; the rest of the list is not read")
            text.skip_to_next_record(indent)
            return
        else:
            yield record._replace(fault=f"{record.fault}; the rest of the file is not read")
            text.close()
            return
    fault = f"the list that opens on line {opened_on} is never closed"
    yield JsonRecord("[", text.line(), item + 1, fault)


def too_long(what: str) -> str:
    """The message for something over `MAX_CHARACTERS`."""
    limit = f"the limit of {MAX_CHARACTERS:,} characters"
    return f"{what} is longer than {limit}: export it as JSON Lines or as a list"


class _Text:
    """A window on the text, which holds little more than the record being read."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self.at = 0
        """The reading position in the window."""
        self._chunks = chunks
        self._text = ""
        self._line = 1
        self._counted = 0
        """The position up to which `_line` has counted."""
        self._has_dropped_text = False
        self._failure: Unreadable | None = None

    def line(self) -> int:
        """The number of the line that the reading position is on."""
        self._line += self._text.count("\n", self._counted, self.at)
        self._counted = self.at
        return self._line

    def indent(self) -> int:
        """The blanks before the reading position, or 0 if its line has anything else there."""
        before = self._text[max(self.at - _LONGEST_INDENT, 0) : self.at].rpartition("\n")[2]
        if before.isspace():
            return len(before)
        return 0

    def next_character(self) -> str:
        """Move to the next character that is not blank, and return it. At the end, `""`."""
        while True:
            match = _CONTENT.search(self._text, self.at)
            if match:
                self.at = match.start()
                return match[0]
            self.at = len(self._text)
            if not self._read_on():
                if self._failure:
                    raise self._failure
                return ""

    def opens_a_list(self) -> bool:
        return self._text[self.at] == "[" and not _LOG_LINE.match(self._text, self.at)

    def close(self) -> None:
        """Give up the rest of the text."""
        self._chunks = iter(())
        self.at = len(self._text)

    def take_line(self) -> JsonRecord | None:
        """Take the rest of this line as a record. Return `None` if it is no sound one.

        pydantic's parser is quicker than the standard one, and itself refuses bad bytes, lone
        surrogates and deep nesting, which `take` has to search for. It cannot tell where a value
        ends, nor explain a fault.
        """
        end = self._text.find("\n", self.at)
        if end < 0:
            return None
        # Within a list, since it would accept one level more than `MAX_DEPTH`.
        source = f"[{self._text[self.at : end]}]"
        try:
            (value,) = from_json(source, allow_inf_nan=False, cache_strings="keys")
        except (ValueError, TypeError):
            return None
        record = JsonRecord(value, self.line(), 0, size=end - self.at)
        self.at = self._counted = end
        return record

    def take(self, item: int) -> JsonRecord:
        """Take the record that starts here. If it has no `size`, the position stays."""
        line = self.line()
        try:
            value, end = self._parse()
        except _NoRecord as error:
            return JsonRecord(self._text[self.at : self.at + 80], line, item, str(error))
        source = self._text[self.at : end]
        bad_byte = self._bad_byte_in(source)
        self.at = end
        if bad_byte:
            return JsonRecord(source[:80], line, item, bad_byte, True, len(source))
        if source.count("{") + source.count("[") > MAX_DEPTH and is_too_deep(value):
            return JsonRecord(source[:80], line, item, TOO_DEEP, size=len(source))
        return JsonRecord(without_surrogates(value, source), line, item, size=len(source))

    def _parse(self) -> tuple[Json, int]:
        """The value that starts here, and where it ends. Reads as much more as that takes."""
        is_whole = False
        while True:
            try:
                return _decode(self._text, self.at)
            except RecursionError:
                raise _NoRecord(TOO_DEEP) from None
            except json.JSONDecodeError as error:
                ran_out = self._ran_out(error)
                can_go_on = ran_out and not is_whole
                if can_go_on and len(self._text) - self.at > MAX_CHARACTERS // 32:
                    self._read_to_its_end()
                    is_whole = True
                elif not (can_go_on and self._read_on()):
                    raise _NoRecord(self._explained(error, ran_out)) from None
            except ValueError:
                raise _NoRecord("it holds a number with thousands of digits") from None

    def _ran_out(self, error: json.JSONDecodeError) -> bool:
        """Whether the parser may have stopped only because the window ends."""
        if error.msg.startswith("Unterminated"):
            return True
        is_near_the_end = error.pos > len(self._text) - _LONGEST_TOKEN
        return is_near_the_end and "\n" not in self._text[error.pos :]

    def _read_to_its_end(self) -> None:
        """Read the rest of a large record. Parsing one to find it too long takes gigabytes."""
        nesting = _Nesting()
        nesting.closes_in(self._text[self.at :])
        size = len(self._text) - self.at
        more = []
        while size <= MAX_CHARACTERS and (chunk := self._next_chunk()) is not None:
            more.append(chunk)
            if nesting.closes_in(chunk):
                break
            size += len(chunk)
        self._add(more)
        if size > MAX_CHARACTERS:
            raise _NoRecord(too_long("it"))

    def _bad_byte_in(self, source: str) -> str | None:
        """The fault of the record here, if decoding left a byte of it as a lone surrogate."""
        try:
            if not source.isascii():
                source.encode()
        except UnicodeEncodeError as error:
            byte, where = ord(source[error.start]) - 0xDC00, self._where(self.at + error.start)
            return f"byte 0x{byte:x} at {where} is not UTF-8: save the file as UTF-8"
        return None

    def _explained(self, error: json.JSONDecodeError, ran_out: bool) -> str:
        """What is wrong with the record here, in a user's words."""
        if ran_out and self._failure:
            raise self._failure
        if self._text[self.at] not in '{"' and not self.opens_a_list():
            start = self._text[self.at : self.at + 24].splitlines()[0]
            return f"not JSON: it starts with {start!r}"
        rest = self._text[error.pos : error.pos + _LONGEST_TOKEN].lstrip()
        if ran_out and not rest.startswith(("}", "]", ",")):
            return "the JSON is cut short: the file ends in the middle of it"
        near = self._text[error.pos - 1 : error.pos + 1]
        is_on_its_first_line = self._text.find("\n", self.at, error.pos - 1) < 0
        if is_on_its_first_line and (near.endswith(("\r", "\n")) or near in ("\n{", "\n[")):
            return "the JSON is cut short: the line ends in the middle of it"
        return f"not valid JSON: {error.msg.removesuffix(' at')} at {self._where(error.pos)}"

    def _where(self, index: int) -> str:
        line = self.line() + self._text.count("\n", self.at, index)
        newline = self._text.rfind("\n", 0, index)
        if newline < 0 and self._has_dropped_text:
            return f"character {index - self.at + 1} of the record"
        return f"line {line}, column {index - newline}"

    def skip_to_next_record(self, indent: int) -> None:
        """Move to the next line that is indented by `indent` at most, and closes nothing."""
        # A crash can leave zero bytes where a line should have been.
        pattern = re.compile(rf"[\r\n]\0*+[ \t]{{0,{indent}}}{_RECORD_START}")
        most = 8 * MAX_CHARACTERS
        skipped = 0
        while skipped <= most:
            match = pattern.search(self._text, self.at)
            if match:
                self.at = match.end()
                return
            near_the_end = max(self.at, len(self._text) - 80)
            skipped += near_the_end - self.at
            self.at = near_the_end
            if not self._read_on():
                self.at = len(self._text)
                return
        raise Unreadable(f"no JSON record starts in {most:,} characters")

    def _read_on(self) -> bool:
        """Read more text, if there is any. Tripling it means a long record is parsed few times."""
        unread = len(self._text) - self.at
        wanted = 2 * unread
        more = []
        while wanted >= 0 and (chunk := self._next_chunk()) is not None:
            more.append(chunk)
            wanted -= len(chunk)
            if unread < 1 << 16:
                break  # A pipe may have no more to give yet.
        if more:
            self._add(more)
        return bool(more)

    def _next_chunk(self) -> str | None:
        if self._failure:
            return None
        try:
            return next(self._chunks, None)
        except Unreadable as failure:
            self._failure = failure  # Raised once the text before it has been used.
            return None

    def _add(self, more: list[str]) -> None:
        """Add text to the window, and drop what has been read."""
        self.line()
        start = max(self.at - _LONGEST_INDENT, 0)
        self._has_dropped_text = self._has_dropped_text or start > 0
        self._text = "".join([self._text[start:], *more])
        self.at -= start
        self._counted = self.at


class _NoRecord(Exception):
    """The text at the reading position is no JSON value within the limits."""


class _Nesting:
    """Counts the brackets outside strings, which is many times faster than parsing."""

    _NO_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
    _AS_PARENTHESES = bytes.maketrans(b"[{]}", b"(())")

    def __init__(self) -> None:
        self._depth = 0
        self._in_string = False
        self._ends_in_a_backslash = False

    def closes_in(self, piece: str) -> bool:
        """Whether the value that an earlier piece opened may end in this piece of its text."""
        if self._ends_in_a_backslash:
            piece = "\\" + piece
        piece = piece.replace("\\\\", "").replace('\\"', "")
        self._ends_in_a_backslash = piece.endswith("\\")

        # The parts between quotation marks are in turn outside a string and inside one.
        parts = piece.split('"')
        outside = "".join(parts[int(self._in_string) :: 2]).encode("ascii", "ignore")
        if len(parts) % 2 == 0:
            self._in_string = not self._in_string

        unpaired = outside.translate(self._AS_PARENTHESES, self._NO_BRACKETS)
        for _ in range(MAX_DEPTH):
            if b"()" not in unpaired:
                break
            unpaired = unpaired.replace(b"()", b"")
        closing = unpaired.count(b")")
        closes = 0 < self._depth <= closing
        self._depth += len(unpaired) - 2 * closing
        return closes
