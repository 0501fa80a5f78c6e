"""Tells each record's format by its shape, and hands it to the reader of that format."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from culpable._io.formats import chat, evaluations, own, records
from culpable._io.formats.problems import FileProblems, OnProblem, Problems
from culpable._io.formats.records import JsonRecord, records_in, too_long
from culpable._io.formats.sources import Path, Source, Unreadable, files_in
from culpable._io.formats.spans.finished import Finished, SpanSource
from culpable._io.formats.spans.traces import Page, Traces, spans_in
from culpable._io.store.lines import decode
from culpable._model import Json, Run, Verdict
from culpable._model.errors import InputError
from culpable._model.values.parsing import parsed

Found: TypeAlias = Run | Verdict

_FORMATS = (
    "culpable's own, OTLP, Phoenix, MLflow, LangSmith, Langfuse, Who&When, Inspect or chat messages"
)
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
    files = [os.fspath(path) for path in paths if isinstance(path, str | os.PathLike)]
    spans = [path for path in paths if not isinstance(path, str | os.PathLike)]
    sources = [source_of(file) for file in files_in(files)]
    if spans:
        sources.append(SpanSource(spans))
    where = ", ".join(files) or SpanSource.NAME
    if where == "-":
        where = "standard input"

    def read() -> Iterator[tuple[str, Found]]:
        problems = Problems(on_problem)
        with contextlib.ExitStack() as cleanup:
            latest = {} if history else own.latest_revisions(sources, cleanup)
            yield from found_in(sources, latest, problems)
        problems.raise_if_nothing_was_read(where)

    return read()


def found_in(
    sources: list[Source], latest: own.Revisions, problems: Problems
) -> Iterator[tuple[str, Found]]:
    """The runs in some files, each with its file's name. Those made of spans come last."""
    with contextlib.closing(Traces()) as traces:
        for number, source in enumerate(sources):
            for found in FileReader(source, number, problems, latest, traces).read():
                problems.release()
                yield source.name, found
        for number, run in traces.runs(problems):
            problems.release()
            yield sources[number].name, run


class _Place(NamedTuple):
    """Where a value stands in its file."""

    record: str
    """Such as `trace.json, line 3`."""
    path: str = ""
    """Within that record, such as `data[2]`."""
    page: Page | None = None
    """Set if it is on a page of an API's answer."""

    def inside(self, step: str, page: Page | None) -> "_Place":
        return _Place(self.record, f"{self.path}{step}".lstrip(". "), page)

    def __str__(self) -> str:
        if self.path:
            return f"{self.record}, {self.path}"
        return self.record


class FileReader:
    """Reads one file's records, each in the first format that takes it."""

    def __init__(
        self, source: Source, number: int, overall: Problems, latest: own.Revisions, traces: Traces
    ) -> None:
        self._source = source
        self._number = number
        self._overall = overall
        self._problems = FileProblems(overall.add)
        self._latest = latest
        self._pieces = own.pieces_of(source)
        self._traces = traces

    def read(self) -> Iterator[Found]:
        try:
            for record in _with_conversations_whole(records_in(self._source.chunks())):
                place = f"{self._source.name}, {record.place}"
                if record.fault:
                    self._skip(record, place)
                else:
                    for found in self._from_value(record.value, _Place(place)):
                        self._problems.release()
                        yield found
                if self._problems.is_hopeless:
                    break
        except Unreadable as error:
            self._problems.add_at(self._source.name, error)
        self._problems.close(self._source.path)

    def _skip(self, record: JsonRecord, place: str) -> None:
        if own.begins_a_store_line(record.value):
            # A crash during a store's first write leaves a store with no runs, not a bad file.
            self._problems.release()
            self._overall.release()
        self._problems.add_at(place, record.fault)

    def _from_value(self, value: Json, place: _Place) -> Iterable[Found]:
        value = parsed(value)
        try:
            if isinstance(value, dict):
                return self._from_object(value, place)
            if not isinstance(value, list):
                raise ValueError(f"expected a trace, but found {_described(value)}")
            if any(map(chat.is_part_of_a_chat, value)):
                return self._from_messages(value, place)
        except ValueError as error:
            self._problems.add_at(str(place), error)
            return ()
        return self._from_items(value, place)

    def _from_items(self, items: list[Any], place: _Place) -> Iterator[Found]:
        for index, item in enumerate(items):
            yield from self._from_value(item, place.inside(f"[{index}]", place.page))

    def _from_object(self, data: dict[str, Any], place: _Place) -> Iterable[Found]:
        """The runs in an object. The stricter tests of its format come first."""
        if "culpable" in data:
            return self._from_store_line(data)
        if "steps" in data and "id" in data:
            return [own.run_of(data)]

        spans = spans_in(data)
        if spans is not None:
            return self._from_envelope(spans, place.inside(" spans", None))
        if self._traces.take(data, self._number, str(place), place.page):
            self._problems.release()
            return ()  # A trace becomes a run once every file has been read.

        if evaluations.is_who_and_when(data):
            return [evaluations.run_of_who_and_when(data)]
        if evaluations.is_inspect_log(data):
            samples = evaluations.inspect_samples(data)
            return self._from_items(samples, place.inside(".samples", place.page))
        if evaluations.is_inspect_sample(data):
            return [evaluations.run_of_inspect_sample(data)]
        messages = chat.messages_in(data)
        if messages:
            return self._from_messages(messages, place)

        for key in _ENVELOPES:
            if isinstance(data.get(key), list):
                page = self._traces.note_page(data)
                return self._from_envelope(data[key], place.inside(f".{key}", page))
        if data.keys() >= {"run_id", "status", "suspects"}:
            raise ValueError("a verdict without its run: give the trace that it came from")
        raise ValueError(f"{_described(data)} is in no format that culpable reads ({_FORMATS})")

    def _from_envelope(self, items: list[Any], place: _Place) -> Iterator[Found]:
        # Lazily, or an error that `on_problem` raises would be taken for the envelope's own.
        yield from self._from_value(items, place)

    def _from_store_line(self, line: dict[str, Any]) -> Iterable[Found]:
        self._pieces.note(line)
        if own.take_if_latest(line, self._latest):
            return [decode(line, self._pieces)]
        self._problems.release()
        return ()

    def _from_messages(self, items: list[Any], place: _Place) -> Iterable[Found]:
        messages = []
        for number, item in enumerate(map(parsed, items), 1):
            if chat.is_part_of_a_chat(item):
                messages.append(item)
            else:
                self._problems.add_at(f"{place.record}, message {number}", "it has no 'role'")
        return [chat.run_of(messages)]


class _Conversation:
    """Chat messages that came as records of their own: the items of a list, or one a line."""

    def __init__(self, first: JsonRecord) -> None:
        self.is_a_list = first.item > 0
        self.is_damaged = False
        self.record = JsonRecord([], first.line, 0)
        self._size = 0

    def goes_on_past(self, record: JsonRecord, is_a_message: bool) -> bool:
        if self.is_a_list:
            return record.item > 1
        return not record.item and (is_a_message or record.fault is not None)

    def add(self, message: Json, size: int) -> None:
        self.record.value.append(message)
        self._size += size
        if self._size > records.MAX_CHARACTERS:
            raise Unreadable(too_long(f"the conversation on line {self.record.line}"))


def _with_conversations_whole(file_records: Iterator[JsonRecord]) -> Iterator[JsonRecord]:
    """The records, with each sequence of chat messages joined into one record."""
    conversation: _Conversation | None = None
    for record in file_records:
        value = None if record.fault else parsed(record.value)
        is_a_message = chat.is_part_of_a_chat(value)
        if conversation and not conversation.goes_on_past(record, is_a_message):
            if not conversation.is_damaged:
                yield conversation.record
            conversation = None
        if is_a_message:
            conversation = conversation or _Conversation(record)
            conversation.add(value, record.size)
            continue
        if conversation and conversation.is_a_list and record.fault:
            conversation.is_damaged = True  # Part of it would read as a chat that broke off.
        yield record
    if conversation and not conversation.is_damaged:
        yield conversation.record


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
