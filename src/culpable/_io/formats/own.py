"""Our own formats: the store's lines, and runs as `Run.to_dict` gives them."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from culpable._io.formats.imported import redacted
from culpable._io.formats.records import MAX_CHARACTERS, records_in
from culpable._io.formats.sources import Source, Unreadable, is_pipe
from culpable._io.store.earlier import EarlierPieces
from culpable._model import Json, Run

_STORE_KEY = re.compile(r'"culpable"\s*:\s*\d')
_STORE_LINE = re.compile(r'\{"culpable": ?\d+, ?"')
_REVISED = re.compile(r'"revision": ?[1-9]')


def is_torn_store_line(start: str) -> bool:
    return '{"culpable"'.startswith(start.partition("\n")[0][:11]) and start[:3] == '{"c'


def run_of(data: dict[str, Any]) -> Run:
    # Anyone can write such a line, so its values are not known to be redacted.
    return redacted(Run.from_dict(data))


def pieces_of(source: Source) -> EarlierPieces:
    """Return a holder for the pieces that the lines of a store's file share."""
    if is_pipe(source.path):
        return EarlierPieces(again=None)
    return EarlierPieces(again=_objects_in(Source(source.path)))


def _objects_in(source: Source) -> Iterator[dict[str, Any]]:
    # Whatever is wrong with the file is reported by the reading that this one serves.
    with contextlib.suppress(Unreadable):
        for record in records_in(source.chunks()):
            if isinstance(record.value, dict):
                yield record.value


class Revisions:
    """The latest revision of each stored run that was revised."""

    def __init__(self, sources: Iterable[Source], cleanup: contextlib.ExitStack) -> None:
        self.latest: dict[str, float] = {}
        for source in sources:
            if not _STORE_KEY.search(head := source.head()):
                continue
            source.keep(cleanup)
            chunks = source.chunks()
            # Whatever is wrong with a file is reported when it is read in earnest.
            with contextlib.suppress(Unreadable):
                for record in records_in(_revised(chunks) if _STORE_LINE.match(head) else chunks):
                    run_id, revision = _identity(record.value)
                    if revision > self.latest.get(run_id, 0):
                        self.latest[run_id] = revision

    def is_replaced(self, data: dict[str, Any]) -> bool:
        if not self.latest:
            return False
        run_id, revision = _identity(data)
        latest = self.latest.get(run_id)
        if latest is None:
            return False
        if revision >= latest:
            self.latest[run_id] = float("inf")  # A copy of the latest line is not read again.
        return revision < latest


def _identity(data: Json) -> tuple[str, int]:
    if isinstance(data, dict) and "culpable" in data and isinstance(data.get("run"), dict):
        run_id, revision = data["run"].get("id"), data.get("revision", 0)
        if isinstance(run_id, str) and isinstance(revision, int):
            return run_id, revision
    return "", 0


def _revised(chunks: Iterator[str]) -> Iterator[str]:
    """The lines whose start shows a revision. They are still parsed, since one may be torn."""
    begun: list[str] = []
    size = 0
    for chunk in chunks:
        *lines, rest = chunk.replace("\r", "\n").split("\n")
        if lines:
            lines[0] = "".join([*begun, lines[0]])
            begun, size = [], 0
        if (size := size + len(rest)) <= MAX_CHARACTERS:
            begun.append(rest)
        yield "".join(f"{line}\n" for line in lines if _REVISED.search(line, 0, 48))
    yield "".join(begun)
