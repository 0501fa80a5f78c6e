"""Our own formats: the store's lines, and runs as `Run.to_dict` gives them."""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from culpable._io.formats.imported import redacted
from culpable._io.formats.records import MAX_CHARACTERS, records_in
from culpable._io.formats.sources import Source, Unreadable, is_pipe
from culpable._io.store.earlier import EarlierPieces
from culpable._model import Run

Revisions: TypeAlias = dict[str, float]
"""For each stored run that was revised, the revision that is to be read."""
TAKEN = math.inf
"""The revision of a run that has been read, or is another reader's to read."""

_STORE_KEY = re.compile(r'"culpable"\s*:\s*\d')
_STORE_LINE = re.compile(r'\{"culpable": ?\d+, ?"')
_REVISED = re.compile(r'"revision": ?[1-9]')


def begins_a_store_line(text: str) -> bool:
    """Whether a text starts as a store's lines do, even if it was torn off after `{"c`."""
    start = text.partition("\n")[0][:11]
    return len(start) >= 3 and '{"culpable"'.startswith(start)


def run_of(data: dict[str, Any]) -> Run:
    # Anyone can write such a line, so its values are not known to be redacted.
    return redacted(Run.from_dict(data))


def pieces_of(source: Source) -> EarlierPieces:
    """A holder for the pieces that the lines of a store's file share."""
    if is_pipe(source.path):
        return EarlierPieces(again=None)
    return EarlierPieces(again=_objects_in(Source(source.path).chunks()))


def latest_revisions(sources: Iterable[Source], cleanup: contextlib.ExitStack) -> Revisions:
    """The revisions in those sources that are stores. A pipe is kept until `cleanup` closes."""
    latest: Revisions = {}
    for source in sources:
        head = source.head()
        if not _STORE_KEY.search(head):
            continue
        source.keep(cleanup)
        chunks = source.chunks()
        if _STORE_LINE.match(head):  # No tool has reformatted it.
            chunks = _revised_lines(chunks)
        for run_id, revision in map(_id_and_revision, _objects_in(chunks)):
            if revision > latest.get(run_id, 0):
                latest[run_id] = revision
    return latest


def take_if_latest(line: dict[str, Any], latest: Revisions) -> bool:
    """Whether a store's line is to be read. If so, note that a copy of it is not."""
    run_id, revision = _id_and_revision(line)
    if run_id not in latest:
        return True
    if revision < latest[run_id]:
        return False
    latest[run_id] = TAKEN
    return True


def _objects_in(chunks: Iterator[str]) -> Iterator[dict[str, Any]]:
    # Whatever is wrong with the file is reported when its runs are read.
    with contextlib.suppress(Unreadable):
        for record in records_in(chunks):
            if isinstance(record.value, dict):
                yield record.value


def _id_and_revision(line: dict[str, Any]) -> tuple[str, int]:
    if "culpable" in line and isinstance(line.get("run"), dict):
        run_id, revision = line["run"].get("id"), line.get("revision", 0)
        if isinstance(run_id, str) and isinstance(revision, int):
            return run_id, revision
    return "", 0


def _revised_lines(chunks: Iterator[str]) -> Iterator[str]:
    """The lines whose start shows a revision. They are still parsed, since one may be torn."""
    unfinished: list[str] = []
    size = 0
    for chunk in chunks:
        *lines, rest = chunk.replace("\r", "\n").split("\n")
        if lines:
            lines[0] = "".join([*unfinished, lines[0]])
            unfinished, size = [], 0
        size += len(rest)
        if size <= MAX_CHARACTERS:
            unfinished.append(rest)
        yield "".join(f"{line}\n" for line in lines if _REVISED.search(line, 0, 48))
    yield "".join(unfinished)
