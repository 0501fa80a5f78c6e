"""`Store`: writes verdicts to a folder, revises them, and finds one run in it."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from culpable._io.store.earlier import Incomplete, PiecesByPlace
from culpable._io.store.files import files_in, writer_for
from culpable._io.store.index import Entry, Field, entries_with, last_entries
from culpable._io.store.lines import TooLarge, decode, encode
from culpable._io.store.lock import locked
from culpable._io.store.written import Written
from culpable._model import Gap, Run, Signal, Verdict, evolve
from culpable._model.signals import added_up, is_feedback
from culpable._model.verdict import MOST_TURNS
from culpable._runtime.logs import log_fault

_LONGEST_LINE = 100_000_000  # Readers refuse 128,000,000 characters.
_SHORT_LINE = 2**16
_CLOCK_SKEW_SECONDS = 3600
_RECENT_RUNS = 100
_RECENT_FILES = 32
_RECENT_BYTES = 16 * 2**20


class Superseded(Exception):
    """A revision was not written, because the run's stored verdict had changed meanwhile."""

    def __init__(self, latest: Verdict) -> None:
        super().__init__(latest.run.id)
        self.latest = latest


class _Revision(NamedTuple):
    number: int
    verdict: Verdict


class Store:
    """A folder of runs and their verdicts, to which any threads and processes may write.

    A line is never changed. A run's later verdict is a further line with a higher revision, and it
    has all the signals of the one before. Readers therefore need only the highest revision.

    Args:
        folder: Where the files go. It is created on the first write.
        limit: The most bytes that it may hold. Past that, the oldest files are deleted.

    Example:
        store = Store("runs")
        store.write(verdict)
        assert store.find(verdict.run_id).status == verdict.status
    """

    def __init__(self, folder: str | os.PathLike[str], limit: int | None = None) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self.limit = limit
        self._longest_line = _LONGEST_LINE
        if limit:
            self._longest_line = min(_LONGEST_LINE, max(limit // 8, min(limit // 2, _SHORT_LINE)))
        self._writer = writer_for(self.folder, limit)

    def write(self, verdict: Verdict, revised: bool = False) -> Verdict:
        """Store a verdict, and return it as it was stored. Raises `OSError`.

        Args:
            verdict: It gains a gap if its run is too large to be stored whole.
            revised: Whether the store may have the run already. The verdict then gains the stored
                signals that it lacks. To weigh those too, use `revise`.
        """
        if not revised:
            return self._append(verdict, revision=0)
        with locked(self.folder, verdict.run.id):
            latest = self._latest_of(verdict.run)
            if latest is not None:
                stored = latest.verdict
                if verdict.run.ending == "paused" and stored.run.ending != "paused":
                    verdict = evolve(stored, signals=verdict.signals)  # It has been resumed since.
                verdict = with_signals(verdict, added_up(stored.signals, verdict.signals))
            return self._append(verdict, _number_after(latest))

    def revise(self, verdict: Verdict, unless: Callable[[Verdict], bool]) -> Verdict:
        """Store a run's new verdict, unless its latest has something that this one did not weigh.

        Nobody can revise the run between that test and the write.

        Args:
            verdict: The new verdict.
            unless: Is given the latest stored verdict, if there is one.

        Raises:
            Superseded: If `unless` returned `True`.
            OSError: If the store cannot be written.
        """
        with locked(self.folder, verdict.run.id):
            latest = self._latest_of(verdict.run)
            if latest is not None and unless(latest.verdict):
                raise Superseded(latest.verdict)
            return self._append(verdict, _number_after(latest))

    def latest(self, run_id: str) -> Verdict | None:
        """Return the latest verdict on the run with this id."""
        latest = next(self._latest_first("id", run_id), None)
        return latest.verdict if latest else None

    def find(self, run_id: str) -> Verdict | None:
        """Return the latest verdict on a run, by its id or else by an alias."""
        verdict = self.latest(run_id)
        if verdict is not None:
            return verdict
        for _, verdict in self._latest_first("alias", run_id):
            if run_id in verdict.run.aliases:
                return verdict
        return None

    def latest_on(
        self, thread: str, name: str | None = None, before: str | None = None, since: float = 0
    ) -> Verdict | None:
        """Return the latest verdict on a thread's latest run.

        Args:
            thread: The thread's id.
            name: Only a run of this name counts.
            before: Only a run with a lower id counts. Ids sort by time.
            since: Files that were last written before this time are not searched.
        """
        for _, verdict in self._latest_first("thread", thread, before, since):
            if name is None or verdict.run.name == name:
                return verdict
        return None

    def turns_before(self, thread: str, run_id: str) -> list[Verdict]:
        """Return the latest verdict on each of a thread's runs before this one, latest first."""
        turns = self._latest_first("thread", thread, before=run_id)
        return [verdict for _, verdict in islice(turns, MOST_TURNS)]

    def recent(self) -> list[Verdict]:
        """Return the latest verdict on each of the last runs that were stored.

        It reads the ends of the newest files only, so its time does not grow with the store.
        """
        files = files_in(self.folder)[:_RECENT_FILES]
        entries = []
        for file in files:
            with contextlib.suppress(OSError):  # Pruned just now, or another user's.
                entries += last_entries(file.path, _RECENT_BYTES // len(files))
        latest = {entry.run_id: entry for entry in sorted(entries)}
        with contextlib.closing(_LineReader()) as reader:
            verdicts = map(reader.verdict_at, list(latest.values())[-_RECENT_RUNS:])
            return [verdict for verdict in verdicts if verdict is not None]

    def _append(self, verdict: Verdict, revision: int) -> Verdict:
        try:
            self._append_line(verdict, revision)
        except TooLarge as excess:
            return self._append_cut(verdict, revision, excess)
        return verdict

    def _append_cut(self, verdict: Verdict, revision: int, excess: TooLarge) -> Verdict:
        """Store a run without its largest values, and return its verdict with a gap."""
        gap = Gap(name="record", reason=f"its largest values were not stored: {excess}")
        verdict = evolve(verdict, gaps=(*verdict.gaps, gap))
        share = self._longest_line // (4 * len(verdict.run.steps) + 4)
        for longest_value in (self._longest_line // 4, share, 0):
            with contextlib.suppress(TooLarge):
                self._append_line(verdict, revision, longest_value)
                return verdict
        raise OSError(str(excess))

    def _append_line(self, verdict: Verdict, revision: int, longest: int | None = None) -> None:
        def make_line(written: Written, start: int) -> bytes:
            line = encode(verdict, revision, written, start, longest)
            if len(line) > self._longest_line:
                most = self._longest_line
                raise TooLarge(f"it takes {len(line):,} bytes, and one run may take {most:,}")
            return line

        if self._writer.pid != os.getpid():  # Servers written in C fork without Python's hooks.
            self._writer = writer_for(self.folder, self.limit)
        has_feedback = any(map(is_feedback, verdict.signals))
        self._writer.append(make_line, has_feedback, verdict.run.thread)

    def _latest_of(self, run: Run) -> _Revision | None:
        """Return a run's latest revision. Files from long before the run are searched last."""
        since = min(run.started_at or 0, time.time()) - _CLOCK_SKEW_SECONDS
        latest = next(self._latest_first("id", run.id, since=since), None)
        if latest is None and since > 0:
            return next(self._latest_first("id", run.id), None)
        return latest

    def _latest_first(
        self, field: Field, value: str, before: str | None = None, since: float = 0
    ) -> Iterator[_Revision]:
        """Yield the latest revision of each run that has this value, and an id below `before`."""
        entries: set[Entry] = set()
        for file in files_in(self.folder):
            if file.modified >= since:
                entries.update(entries_with(field, value, file.path))
        with contextlib.closing(_LineReader()) as reader:
            for entry in sorted(entries, reverse=True):
                if before is not None and entry.run_id >= before:
                    continue
                verdict = reader.verdict_at(entry)
                if verdict is not None and verdict.run.id == entry.run_id:
                    before = entry.run_id  # That skips its older revisions, which come next.
                    yield _Revision(entry.revision, verdict)


class _LineReader:
    """Reads lines by their place. Those of one file read the pieces that they share only once."""

    def __init__(self) -> None:
        self._files: dict[Path, PiecesByPlace] = {}

    def verdict_at(self, entry: Entry) -> Verdict | None:
        """Return a line's verdict, or `None` if it cannot be read."""
        try:
            if entry.path not in self._files:
                if len(self._files) >= _RECENT_FILES:
                    self.close()
                self._files[entry.path] = PiecesByPlace(entry.path)
            pieces = self._files[entry.path]
            return decode(pieces.line_at(entry.start), pieces)
        except Incomplete as error:
            log_fault(None, f"{entry.path}: {error}")
        except (FileNotFoundError, ValueError):  # Pruned just now, or torn.
            pass
        return None

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()


def with_signals(verdict: Verdict, signals: tuple[Signal, ...]) -> Verdict:
    """Return a verdict that has these signals, as its run does, and is otherwise the same."""
    return evolve(verdict, signals=signals, run=evolve(verdict.run, signals=signals))


def _number_after(latest: _Revision | None) -> int:
    """Revisions are numbered by the clock, but another machine's may be ahead of ours."""
    if latest is None:
        return time.time_ns()
    return max(time.time_ns(), latest.number + 1)
