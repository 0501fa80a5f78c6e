"""Splits text into JSON records, one at a time, and resumes after a bad one.

JSON Lines, one document, documents back to back and the items of a top-level list are all the same
here: values that follow each other.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from culpable._formats.brackets import Brackets
from culpable._formats.sources import Unreadable
from culpable._model import Json
from culpable._values.marks import mark
from culpable._values.parsing import MAX_DEPTH, is_too_deep

MAX_CHARACTERS = 128_000_000
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep, which is the limit"

_decode = json.JSONDecoder(parse_constant=lambda name: mark("number", name.lower())).raw_decode
_CONTENT = re.compile(r"[^ \t\n\ufeff\x1a\x1e]")
_NO_UTF8 = re.compile("[\udc80-\udcff]")
_BRACKET_OR_STRING = re.compile(r'[\[\]{}]|"(?:[^"\\\n]++|\\.)*+"?')
_RECORD_START = r"""(?=[^\s\0\]},"]|"[\[{])"""
_NO_LIST = re.compile(r"\[(?!null)\w")
_LONGEST_TOKEN = 16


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

    @property
    def place(self) -> str:
        return f"line {self.line}, item {self.item}" if self.item else f"line {self.line}"


def records_in(chunks: Iterator[str]) -> Iterator[JsonRecord]:
    text = _Text(chunks)
    text.next_character()
    text.indent = len(text.margin() or "")
    while first := text.next_character():
        if first == "[" and text.opens_a_list():
            yield from _items(text)
            continue
        record = text.take(0)
        yield record
        if record.fault:
            text.skip_to_next_record()


def _items(text: "_Text") -> Iterator[JsonRecord]:
    opened_on = text.line()
    text.at += 1
    item = 0
    while first := text.next_character():
        if first == "]":
            text.at += 1
            return
        if first == ",":
            text.at += 1
            continue
        if item and first == "[" and text.margin() == "" and text.line() == opened_on + 1:
            break  # One list a line, and this one lacks its end.
        item += 1
        record = text.take(item)
        yield record
        if record.fault and not text.skip_item():
            text.skip_to_next_record()
            return
    fault = f"the list that opens on line {opened_on} is never closed"
    yield JsonRecord("[", text.line(), item + 1, fault)


class _Text:
    """A window on the text, which holds little more than the record being read."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self.at = 0
        self.indent = 0
        """That of the first record."""
        self._chunks = chunks
        self._text = ""
        self._line = 1
        self._counted = 0
        self._dropped = False
        self._has_bad_bytes = False
        self._failure: Unreadable | None = None
        self._most_skipped = MAX_CHARACTERS

    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self.at)
        self._counted = self.at
        return self._line

    def margin(self) -> str | None:
        """The indentation before this place, if nothing else stands before it on its line."""
        _, newline, before = self._text[max(self.at - 64, 0) : self.at].rpartition("\n")
        return before if (newline or self.at < 64) and not before.strip() else None

    def next_character(self) -> str:
        while not (found := _CONTENT.search(self._text, self.at)):
            self.at = len(self._text)
            if not self._read_on():
                if self._failure:
                    raise self._failure
                return ""
        self.at = found.start()
        return found[0]

    def opens_a_list(self) -> bool:
        """Whether the `[` here opens a list, and not a log line's `[INFO]` or date."""
        return not _NO_LIST.match(self._text, self.at)

    def take(self, item: int) -> JsonRecord:
        """The record that starts here. Moves past it only if it is good."""
        line, bad_byte, is_measured = self.line(), "", False
        while True:
            try:
                value, end = _decode(self._text, self.at)
            except json.JSONDecodeError as error:
                ran_out = error.msg.startswith("Unterminated") or (
                    error.pos > len(self._text) - _LONGEST_TOKEN
                    and "\n" not in self._text[error.pos :]
                )
                if ran_out and not is_measured and self._unread() > MAX_CHARACTERS // 32:
                    is_measured = True
                    if self._read_to_its_end():
                        continue
                    self._most_skipped = 8 * MAX_CHARACTERS
                    fault = _too_long("it")
                elif ran_out and self._read_on():
                    continue
                else:
                    fault = self._explained(error, ran_out)
            except RecursionError:
                fault = TOO_DEEP
            except ValueError:
                fault = "it holds a number with thousands of digits"
            else:
                bad_byte = self._bad_byte(end) if self._has_bad_bytes else ""
                if not (fault := bad_byte or self._too_deep(value, end)):
                    self.at = end
                    return JsonRecord(value, line, item)
            return JsonRecord(self._text[self.at : self.at + 80], line, item, fault, bool(bad_byte))

    def _unread(self) -> int:
        return len(self._text) - self.at

    def _read_to_its_end(self) -> bool:
        """Reads on without parsing, which takes gigabytes. `False` if it is over the limit."""
        brackets, size = Brackets(), self._unread()
        brackets.close_in(self._text[self.at :])
        more = []
        while size <= MAX_CHARACTERS and (chunk := self._next_chunk()) is not None:
            more.append(chunk)
            if brackets.close_in(chunk):
                break
            size += len(chunk)
        self._add(more)
        return size <= MAX_CHARACTERS

    def _bad_byte(self, end: int) -> str:
        if not (bad := _NO_UTF8.search(self._text, self.at, end)):
            return ""
        byte, where = ord(bad[0]) - 0xDC00, self._where(bad.start())
        return f"byte 0x{byte:x} at {where} is not UTF-8: save the file as UTF-8"

    def _too_deep(self, value: Json, end: int) -> str:
        text, start = self._text, self.at
        brackets = text.count("{", start, end) + text.count("[", start, end)
        return TOO_DEEP if brackets > MAX_DEPTH and is_too_deep(value) else ""

    def _explained(self, error: json.JSONDecodeError, ran_out: bool) -> str:
        if ran_out and self._failure:
            raise self._failure
        if self._text[self.at] not in '{"' and not (
            self._text[self.at] == "[" and self.opens_a_list()
        ):
            start = self._text[self.at : self.at + 24].partition("\n")[0]
            return f"not JSON: it starts with {start!r}"
        rest = self._text[error.pos : error.pos + _LONGEST_TOKEN].lstrip()
        if ran_out and not rest.startswith(("}", "]", ",")):
            return "the JSON is cut short: the file ends in the middle of it"
        near = self._text[error.pos - 1 : error.pos + 1]
        on_first_line = self._text.find("\n", self.at, error.pos - 1) < 0
        if on_first_line and (near.endswith("\n") or near in ("\n{", "\n[")):
            return "the JSON is cut short: the line ends in the middle of it"
        return f"not valid JSON: {error.msg.removesuffix(' at')} at {self._where(error.pos)}"

    def _where(self, index: int) -> str:
        line = self.line() + self._text.count("\n", self.at, index)
        newline = self._text.rfind("\n", 0, index)
        if newline < 0 and self._dropped:
            return f"character {index - self.at + 1} of the record"
        return f"line {line}, column {index - newline}"

    def skip_to_next_record(self) -> None:
        """Moves to the next line that is neither indented below this one nor closes it."""
        indent = max(self.indent, len(self.margin() or ""))
        self._skip_to(re.compile(rf"\n\0*+[ \t]{{0,{indent}}}{_RECORD_START}"))

    def skip_item(self) -> bool:
        """Moves past a bad item of a list. `False` if its end cannot be told."""
        if (margin := self.margin()) is not None:
            self._skip_to(re.compile(rf"\n(?={margin}[\[{{]|\])"))
            return self.at < len(self._text)
        while self._text.find("\n", self.at) < 0 and self._read_on():
            pass
        line_end = self._text.find("\n", self.at)
        depth = 0
        for token in _BRACKET_OR_STRING.finditer(
            self._text, self.at, line_end if line_end >= 0 else len(self._text)
        ):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth <= 0 and token[0] in "]}":
                closes_the_list = depth < 0 and token[0] == "]"
                self.at = token.start() if closes_the_list else token.end()
                return True
            if depth > 100 * MAX_DEPTH:
                break
        return False

    def _skip_to(self, pattern: re.Pattern[str]) -> None:
        skipped = 0
        while not (found := pattern.search(self._text, self.at)):
            near_end = max(self.at, len(self._text) - 80)
            skipped += near_end - self.at
            self.at = near_end
            if skipped > self._most_skipped:
                raise Unreadable(f"no JSON record starts in {self._most_skipped:,} characters")
            if not self._read_on():
                self.at = len(self._text)
                return
        self.at = found.end()

    def _read_on(self) -> bool:
        """Reads more text, if there is any. Tripling it means a long record is parsed few times."""
        unread = self._unread()
        if unread > MAX_CHARACTERS:
            raise Unreadable(_too_long(f"the record on line {self.line()}"))
        more, wanted = [], min(2 * unread, MAX_CHARACTERS - unread)
        while wanted >= 0 and (chunk := self._next_chunk()) is not None:
            more.append(chunk)
            wanted -= len(chunk)
            if unread < 1 << 16:
                break  # A pipe may have no more to give yet.
        if more:
            self._add(more)
        return bool(more)

    def _next_chunk(self) -> str | None:
        try:
            return None if self._failure else next(self._chunks, None)
        except Unreadable as failure:
            self._failure = failure  # Raised once the text before it has been used.
            return None

    def _add(self, more: list[str]) -> None:
        self._has_bad_bytes |= not all(map(_is_unicode, more))
        self.line()
        start = max(self.at - 64, 0)
        self._dropped |= start > 0
        self._text = "".join([self._text[start:], *more])
        self.at = self._counted = self.at - start


def _too_long(what: str) -> str:
    limit = f"the limit of {MAX_CHARACTERS:,} characters"
    return f"{what} is longer than {limit}: export it as JSON Lines or as a list"


def _is_unicode(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
