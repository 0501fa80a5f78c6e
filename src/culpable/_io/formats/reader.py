"""Tells each record's format by its shape, and hands it to the reader of that format."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from culpable._io.formats import chat, evaluations, own, records, who_and_when
from culpable._io.formats.problems import FileProblems, OnProblem, Problems, problem_at
from culpable._io.formats.records import JsonRecord, records_in, too_long
from culpable._io.formats.sources import Path, Source, Unreadable, files_in
from culpable._io.formats.spans import traces
from culpable._io.formats.spans.finished import Finished, SpanSource
from culpable._io.formats.spans.pages import Page, page_of
from culpable._io.store.lines import decode
from culpable._model import Json, Run, Verdict
from culpable._model.errors import InputError
from culpable._model.text import either
from culpable._model.values.parsing import parsed

Found: TypeAlias = Run | Verdict
_Read: TypeAlias = Iterable[Found] | None
"""The runs in an object, or `None` if it is in another format."""

_ENVELOPES = ("data", "runs", "traces", "spans", "observations", "results", "items", "records")


def located(
    paths: Sequence[Path | Finished],
    on_problem: OnProblem | None,
    history: bool,
    source_of: Callable[[str], Source] = Source,
) -> Iterator[tuple[str, Found]]:
    """Each run or verdict with the name of its file. A missing path raises before any is read."""
    if not paths:
        raise InputError("no file or folder was given")
    named: list[Path] = [each for each in paths if isinstance(each, str | os.PathLike)]
    sources = list(map(source_of, files_in(named)))
    where = ", ".join(os.fspath(path) for path in named) or SpanSource.NAME
    if others := [each for each in paths if not isinstance(each, str | os.PathLike)]:
        sources.append(SpanSource(others))
    return _read(sources, where, Problems(on_problem), history)


def _read(
    sources: list[Source], where: str, problems: Problems, history: bool
) -> Iterator[tuple[str, Found]]:
    with contextlib.ExitStack() as cleanup:
        revisions = own.Revisions([] if history else sources, cleanup)
        yield from found_in(sources, revisions, problems)
    problems.raise_if_nothing_was_read("standard input" if where == "-" else where)


def found_in(
    sources: list[Source], revisions: own.Revisions, problems: Problems
) -> Iterator[tuple[str, Found]]:
    with contextlib.closing(traces.Traces()) as spans:
        for number, source in enumerate(sources):
            for found in FileReader(source, number, problems, revisions, spans).read():
                problems.release()
                yield source.name, found
        for number, run in spans.runs(lambda at, cause: problems.add(problem_at(at, cause))):
            problems.release()
            yield sources[number].name, run


class FileReader:
    """Reads one file's records, each in the first format that takes it."""

    def __init__(
        self,
        source: Source,
        number: int,
        overall: Problems,
        revisions: own.Revisions,
        spans: traces.Traces,
    ) -> None:
        self._source = source
        self._number = number
        self._overall = overall
        self._problems = FileProblems(source.path, source.name, overall)
        self._revisions = revisions
        self._pieces = own.pieces_of(source)
        self._spans = spans
        self._page: Page | None = None
        """The page whose own items are being read."""

    def read(self) -> Iterator[Found]:
        try:
            for record in _with_conversations_whole(records_in(self._source.chunks())):
                if record.fault:
                    self._skip(record)
                else:
                    for found in self._found_in(record.value, record):
                        self._problems.release()
                        yield found
                if self._problems.is_hopeless:
                    break
        except Unreadable as error:
            self._problems.add(None, error)
        self._problems.close()

    def _skip(self, record: JsonRecord) -> None:
        if own.is_torn_store_line(record.value):
            # A crash during a store's first write leaves a store with no runs, not a bad file.
            self._problems.release()
            self._overall.release()
        self._problems.add(record.place, record.fault)

    def _found_in(self, value: Json, record: JsonRecord, within: str = "") -> Iterator[Found]:
        value = parsed(value)
        try:
            if isinstance(value, dict):
                found = self._from_object(value, record, within)
            elif isinstance(value, list) and any(map(chat.is_part_of_a_chat, value)):
                found = self._from_messages(value, record)
            elif isinstance(value, list):
                found = self._from_items(value, record, within)
            else:
                raise ValueError(f"expected a trace, but found {_described(value)}")
        except ValueError as error:
            self._problems.add(f"{record.place}, {within}" if within else record.place, error)
        else:
            yield from found

    def _from_items(self, items: list[Any], record: JsonRecord, within: str) -> Iterator[Found]:
        for place, item in enumerate(items):
            yield from self._found_in(item, record, f"{within}[{place}]")

    def _from_object(
        self, data: dict[str, Any], record: JsonRecord, within: str
    ) -> Iterable[Found]:
        for _, read in _FORMATS:
            found = read(self, data, record, within)
            if found is not None:
                return found
        if data.keys() >= {"run_id", "status", "suspects"}:
            raise ValueError("a verdict without its run: give the trace that it came from")
        names = either(name for name, _ in _FORMATS if name)
        raise ValueError(f"{_described(data)} is in no format that culpable reads ({names})")

    def _as_own(self, data: dict[str, Any], record: JsonRecord, within: str) -> _Read:
        if "culpable" not in data:
            if "steps" in data and "id" in data:
                return [own.run_of(data)]
            return None
        self._pieces.note(data)
        if self._revisions.is_replaced(data):
            self._problems.release()
            return ()
        return [decode(data, self._pieces)]

    def _as_spans(self, data: dict[str, Any], record: JsonRecord, within: str) -> _Read:
        members = traces.members(data)
        if members is not None:
            return self._on_page(None, members, record, f"{within} spans".lstrip())
        place = ", ".join(filter(None, (self._source.name, record.place, within)))
        if not self._spans.take(data, self._number, place, self._page):
            return None
        self._problems.release()
        return ()  # A trace becomes a run once every file has been read.

    def _as_who_and_when(self, data: dict[str, Any], record: JsonRecord, within: str) -> _Read:
        if not who_and_when.is_log(data):
            return None
        return [who_and_when.run_of(data)]

    def _as_inspect(self, data: dict[str, Any], record: JsonRecord, within: str) -> _Read:
        if evaluations.is_log(data):
            samples = evaluations.samples_in(data)
            return self._from_items(samples, record, f"{within}.samples".lstrip("."))
        if evaluations.is_sample(data):
            return [evaluations.run_of(data)]
        return None

    def _as_chat(self, data: dict[str, Any], record: JsonRecord, within: str) -> _Read:
        messages = chat.messages_in(data)
        if not messages:
            return None
        return self._from_messages(messages, record)

    def _as_envelope(self, data: dict[str, Any], record: JsonRecord, within: str) -> _Read:
        for key in _ENVELOPES:
            if isinstance(data.get(key), list):
                page = page_of(data)
                self._spans.note_page(page)
                return self._on_page(page, data[key], record, f"{within}.{key}".lstrip("."))
        return None

    def _on_page(
        self, page: Page | None, items: list[Any], record: JsonRecord, within: str
    ) -> Iterator[Found]:
        outer, self._page = self._page, page
        yield from self._found_in(items, record, within)
        self._page = outer

    def _from_messages(self, items: list[Any], record: JsonRecord) -> Iterable[Found]:
        messages = []
        for place, item in enumerate(map(parsed, items), 1):
            if chat.is_part_of_a_chat(item):
                messages.append(item)
            else:
                self._problems.add(f"{record.place}, message {place}", "it has no 'role'")
        return [chat.run_of(messages)]


# The first that takes an object reads it, so the stricter tests come first.
_FORMATS = (
    ("culpable's own", FileReader._as_own),
    ("OTLP, Phoenix, MLflow, LangSmith, Langfuse", FileReader._as_spans),
    ("Who&When", FileReader._as_who_and_when),
    ("Inspect", FileReader._as_inspect),
    ("chat messages", FileReader._as_chat),
    ("", FileReader._as_envelope),
)


class _Conversation:
    """Chat messages that came as records of their own: the items of a list, or one a line."""

    def __init__(self, first: JsonRecord) -> None:
        self._line = first.line
        self._is_a_list = first.item > 0
        self._messages: list[Json] = []
        self._size = 0
        self._is_damaged = False

    def goes_on_past(self, record: JsonRecord, is_a_message: bool) -> bool:
        if self._is_a_list:
            return record.item > 1
        return not record.item and (is_a_message or record.fault is not None)

    def add(self, message: Json, size: int) -> None:
        self._messages.append(message)
        self._size += size
        if self._size > records.MAX_CHARACTERS:
            raise Unreadable(too_long(f"the conversation on line {self._line}"))

    def note_fault(self) -> None:
        # Part of a list would read as a conversation that broke off.
        self._is_damaged = self._is_a_list

    def whole(self) -> Iterator[JsonRecord]:
        if not self._is_damaged:
            yield JsonRecord(self._messages, self._line, 0)


def _with_conversations_whole(found: Iterator[JsonRecord]) -> Iterator[JsonRecord]:
    """The records, with each sequence of chat messages joined into one record."""
    conversation: _Conversation | None = None
    for record in found:
        if conversation is None and type(record.value) is dict and "culpable" in record.value:
            yield record  # A store's line: by far the most common record.
            continue
        value = None if record.fault else parsed(record.value)
        is_a_message = chat.is_part_of_a_chat(value)
        if conversation and not conversation.goes_on_past(record, is_a_message):
            yield from conversation.whole()
            conversation = None
        if is_a_message:
            conversation = conversation or _Conversation(record)
            conversation.add(value, record.size)
            continue
        if conversation and record.fault:
            conversation.note_fault()
        yield record
    if conversation:
        yield from conversation.whole()


def _described(value: Json) -> str:
    """What kind of value this is, for a message."""
    if not isinstance(value, dict):
        return {str: "text", bool: "a boolean", type(None): "null"}.get(type(value), "a number")
    if not value:
        return "an empty object"
    keys = [repr(key[:30]) for key in list(value)[:4]]
    if len(value) > 4:
        keys.append("...")
    return f"an object with {', '.join(keys)}"
