"""Writes to the store, and finds one run in it."""

import contextlib
import json
import mmap
import os
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from culpable._model import Verdict
from culpable._store.lines import decode, encode, key_text

_FILE_BYTES = 64 * 2**20
_OURS = re.compile(r"runs-\d{8}T\d{6}-\d+-[0-9a-f]+\.jsonl")
_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_LINE_START = b'{"culpable":'
_HEAD_BYTES = 128


class _File:
    """The file that one process is writing. No two processes share one, so no lines can mix."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.lock = threading.Lock()
        self.path: str | None = None
        self.size = 0


class Store:
    """A folder of runs and their verdicts, to which several processes may write."""

    def __init__(self, folder: str | os.PathLike[str], limit: int | None = None) -> None:
        """Opens nothing yet. Past `limit` bytes in all, the oldest files are deleted."""
        self.folder = Path(folder).expanduser().absolute()
        self._limit = limit
        self._file_bytes = min(_FILE_BYTES, limit // 8) if limit else _FILE_BYTES
        self._file = _File()

    def write(self, verdict: Verdict, revised: bool = False) -> None:
        """Appends a verdict, and returns when the operating system has it. Raises `OSError`."""
        line = encode(verdict, time.time_ns() if revised else 0)
        if self._file.pid != os.getpid():  # Forked, perhaps while another thread held the lock.
            self._file = _File()
        file = self._file
        with file.lock:
            if file.path is None or file.size + len(line) > self._file_bytes:
                seconds, nanoseconds = divmod(time.time_ns(), 10**9)
                stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(seconds))
                name = f"runs-{stamp}-{nanoseconds:09}-{os.urandom(4).hex()}.jsonl"
                file.path, file.size = str(self.folder / name), 0
            try:
                size = self._append(file.path, line)
            except BaseException:
                if os.path.exists(file.path) and os.path.getsize(file.path) != file.size:
                    file.path = None  # It ends in a torn line, which must not swallow the next.
                raise
            first, file.size = not file.size, size
            if first and self._limit:
                self._prune(self._limit - self._file_bytes, file.path)

    def _append(self, path: str, line: bytes) -> int:
        """Appends a line, and returns the new size of the file."""
        # Opened for each line: a descriptor would go on writing to a file that was deleted.
        try:
            descriptor = os.open(path, _FLAGS, 0o666)
        except FileNotFoundError:
            self.folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, _FLAGS, 0o666)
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
                if room < 0:
                    with contextlib.suppress(OSError):
                        path.unlink()

    def _newest_first(self, since: float = 0) -> list[tuple[Path, int]]:
        found = []
        for path in self.folder.glob("runs-*.jsonl"):
            with contextlib.suppress(OSError):  # Another process may be pruning too.
                if _OURS.fullmatch(path.name) and (status := path.stat()).st_mtime >= since:
                    found.append((status.st_mtime_ns, path, status.st_size))
        return [(path, size) for _, path, size in sorted(found, reverse=True)]

    def find(self, run_id: str) -> Verdict | None:
        """The latest verdict on a run."""
        return self._latest(key_text("id", run_id))

    def latest_on(
        self, thread: str, name: str, before: str | None = None, since: float = 0
    ) -> Verdict | None:
        """The latest verdict on a thread's latest run of this name, with an id below `before`."""
        return self._latest(key_text("thread", thread), name, before, since)

    def _latest(
        self, key: bytes, name: str | None = None, before: str | None = None, since: float = 0
    ) -> Verdict | None:
        best, best_rank = None, ("", -1)
        for path, size in self._newest_first(since):
            for line in _lines_with(key, path) if size else ():
                with contextlib.suppress(ValueError, KeyError):  # Torn.
                    head = json.loads(line[: line.index(b',"thread":')] + b"}")
                    rank = head["id"], head["revision"]
                    if rank > best_rank and (before is None or head["id"] < before):
                        verdict = decode(json.loads(line))
                        if name in (None, verdict.run.name):
                            best, best_rank = verdict, rank
        return best


def _lines_with(key: bytes, path: Path) -> Iterator[bytes]:
    """The lines that have `key` near their start, last first."""
    with (
        contextlib.suppress(OSError, ValueError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        end = len(data)
        while (found := data.rfind(key, 0, end)) >= 0:
            start = data.rfind(b"\n", 0, found) + 1
            end = found
            if found - start <= _HEAD_BYTES and data[start:found].startswith(_LINE_START):
                stop = data.find(b"\n", found)
                yield data[start : stop if stop >= 0 else None]
