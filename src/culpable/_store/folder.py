"""Writes to the store, and finds one run in it."""

import contextlib
import json
import os
import re
import threading
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from culpable._model import Gap, Verdict, evolve
from culpable._model.verdict import MOST_TURNS
from culpable._store.index import (
    APPEND,
    FILE_MODE,
    UNINDEXED_BYTES,
    entries_with,
    index_of,
    keep_up,
)
from culpable._store.lines import alias_text, decode, encode, key_text

_FILE_BYTES = 64 * 2**20
_OURS = re.compile(r"runs-\d{8}T\d{6}-\d+-[0-9a-f]+\.jsonl")
_LONGEST_LINE = 100_000_000  # Readers refuse 128,000,000 characters.
_SHORT_LINE = 2**16
_FOLDER_MODE = 0o770


class _File:
    """The file that one process is writing. No two processes share one, so no lines can mix."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.lock = threading.Lock()
        self.path: str | None = None
        self.size = 0
        self.indexed = 0


class Store:
    """A folder of runs and their verdicts, to which several processes may write."""

    def __init__(self, folder: str | os.PathLike[str], limit: int | None = None) -> None:
        """Opens nothing yet. Past `limit` bytes in all, the oldest files are deleted."""
        self.folder = Path(folder).expanduser().absolute()
        self._limit = limit
        self._file_bytes = min(_FILE_BYTES, limit // 8) if limit else _FILE_BYTES
        self._longest_line = _LONGEST_LINE
        if limit:
            self._longest_line = min(_LONGEST_LINE, max(limit // 8, min(limit // 2, _SHORT_LINE)))
        self._file = _File()

    def write(self, verdict: Verdict, revised: bool = False) -> Verdict:
        """Appends a verdict, and returns when the operating system has it. Raises `OSError`.

        The verdict that it returns has a gap if the run was too large to be stored whole.
        """
        revision = time.time_ns() if revised else 0
        line = encode(verdict, revision)
        if len(line) > self._longest_line:
            verdict, line = self._cut_to_fit(verdict, revision, len(line))
        if self._file.pid != os.getpid():  # Forked, perhaps while another thread held the lock.
            self._file = _File()
        file = self._file
        with file.lock:
            if file.path is None or file.size + len(line) > self._file_bytes:
                seconds, nanoseconds = divmod(time.time_ns(), 10**9)
                stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(seconds))
                name = f"runs-{stamp}-{nanoseconds:09}-{os.urandom(4).hex()}.jsonl"
                file.path, file.size = str(self.folder / name), 0
                file.indexed = 0
            try:
                size = self._append(file.path, line)
            except BaseException:
                if os.path.exists(file.path) and os.path.getsize(file.path) != file.size:
                    file.path = None  # It ends in a torn line, which must not swallow the next.
                raise
            first, file.size = not file.size, size
            if first and self._limit:
                self._prune(self._limit - max(self._file_bytes, size), file.path)
            if size - file.indexed >= UNINDEXED_BYTES:
                file.indexed = size
                keep_up(Path(file.path))
        return verdict

    def _cut_to_fit(self, verdict: Verdict, revision: int, size: int) -> tuple[Verdict, bytes]:
        excess = f"it takes {size:,} bytes, and one run may take {self._longest_line:,}"
        gap = Gap(name="record", reason=f"its largest values were not stored: {excess}")
        verdict = evolve(verdict, gaps=(*verdict.gaps, gap))
        share = self._longest_line // (4 * len(verdict.run.steps) + 4)
        for longest_value in (self._longest_line // 4, share, 0):
            if len(line := encode(verdict, revision, longest_value)) <= self._longest_line:
                return verdict, line
        raise OSError(excess)

    def _append(self, path: str, line: bytes) -> int:
        """Appends a line, and returns the new size of the file."""
        # Opened for each line: a descriptor would go on writing to a file that was deleted.
        try:
            descriptor = os.open(path, APPEND, FILE_MODE)
        except FileNotFoundError:
            self.folder.mkdir(_FOLDER_MODE, parents=True, exist_ok=True)
            descriptor = os.open(path, APPEND, FILE_MODE)
        try:
            if os.lseek(descriptor, 0, os.SEEK_END) not in (0, self._file.size):
                line = b"\n" + line  # Something else has written here, perhaps half a line.
            rest = memoryview(line)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
            return os.lseek(descriptor, 0, os.SEEK_CUR)
        finally:
            os.close(descriptor)

    def _prune(self, room: int, current: str) -> None:
        for path, size in self._newest_first():
            if str(path) != current:
                room -= size
                with contextlib.suppress(OSError):
                    room -= index_of(path).stat().st_size if size >= UNINDEXED_BYTES else 0
                for each in (path, index_of(path)) if room < 0 else ():
                    with contextlib.suppress(OSError):
                        each.unlink()

    def _newest_first(self, since: float = 0) -> list[tuple[Path, int]]:
        found = []
        for path in self.folder.glob("runs-*.jsonl"):
            with contextlib.suppress(OSError):  # Another process may be pruning too.
                if _OURS.fullmatch(path.name) and (status := path.stat()).st_mtime >= since:
                    found.append((status.st_mtime_ns, path, status.st_size))
        return [(path, size) for _, path, size in sorted(found, reverse=True)]

    def find(self, run_id: str) -> Verdict | None:
        """The latest verdict on a run, by its id or else by an alias."""
        known_as = self._latest_first(alias_text(run_id), None)
        return self._latest(key_text("id", run_id)) or next(
            (each for each in known_as if run_id in each.run.aliases), None
        )

    def latest_on(
        self, thread: str, name: str, before: str | None = None, since: float = 0
    ) -> Verdict | None:
        """The latest verdict on a thread's latest run of this name, with an id below `before`."""
        return self._latest(key_text("thread", thread), name, before, since)

    def turns_before(self, thread: str, run_id: str) -> list[Verdict]:
        """The latest verdict on each of a thread's last runs before this one, latest first."""
        return list(islice(self._latest_first(key_text("thread", thread), run_id), MOST_TURNS))

    def _latest(
        self, key: bytes, name: str | None = None, before: str | None = None, since: float = 0
    ) -> Verdict | None:
        found = self._latest_first(key, before, since)
        return next((each for each in found if name in (None, each.run.name)), None)

    def _latest_first(self, key: bytes, before: str | None, since: float = 0) -> Iterator[Verdict]:
        """The latest verdict on each run that has `key`, and an id below `before`."""
        files = (path for path, _ in self._newest_first(since))
        for entry in sorted({e for path in files for e in entries_with(key, path)}, reverse=True):
            if before is None or entry.run_id < before:
                with contextlib.suppress(OSError, ValueError):  # Pruned meanwhile, or torn.
                    verdict = decode(json.loads(entry.line()))
                    if verdict.run.id == entry.run_id:
                        before = entry.run_id  # Its older revisions follow.
                        yield verdict
