"""The files of a store: which one to add to, and keeping them within the limit and the disk."""

import contextlib
import errno
import functools
import os
import re
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from culpable._io.store import index
from culpable._io.store.open_file import MakeLine, OpenFile
from culpable._io.store.written import Written
from culpable._model.snapshot.digests import bytes_of_digests, forget_threads
from culpable._model.snapshot.private_files import FOLDER_MODE
from culpable._runtime.forks import new_reentrant_lock
from culpable._runtime.logs import log_fault

_FILE_BYTES = 64 * 2**20
_NAME = re.compile(r"runs-\d{8}T\d{6}-\d+-[0-9a-f]+(?P<feedback>-feedback)?\.jsonl")
_FILES_TO_GO_ON_IN = 32

_MOST_LEFT_FREE = 2**30
_SHARE_LEFT_FREE = 0.05
_MOST_UNMEASURED_BYTES = 2**20
_MOST_UNMEASURED_SECONDS = 1.0


class StoreFile(NamedTuple):
    """A file of runs. Files sort by when they were last written."""

    modified: float
    path: Path
    size: int
    holds_feedback: bool


def files_in(folder: Path) -> list[StoreFile]:
    """Return the files of a store, latest first. The folder may hold other things too."""
    try:
        entries = list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    files = []
    for entry in entries:
        name = _NAME.fullmatch(entry.name)
        if name is None:
            continue
        with contextlib.suppress(FileNotFoundError):  # Another process may be pruning.
            status = entry.stat()
            path = folder / entry.name
            files.append(StoreFile(status.st_mtime, path, status.st_size, bool(name["feedback"])))
    return sorted(files, reverse=True)


class Writer:
    """One process's writing to a store. Get it from `writer_for`.

    Runs with feedback go to files of their own, which the limit deletes last.
    """

    def __init__(self, folder: Path, limit: int | None) -> None:
        self.pid = os.getpid()
        self._folder = folder
        self._limit = limit
        self._file_bytes = _FILE_BYTES
        if limit:
            self._file_bytes = min(_FILE_BYTES, limit // 8)
        self._lock = new_reentrant_lock()
        self._open: dict[bool, OpenFile] = {}
        """By whether it holds feedback."""
        self._allowance = 0
        """How many bytes may be written before the disk's free space is measured again."""
        self._measure_at = 0.0

    def append(self, make_line: MakeLine, has_feedback: bool, thread: str | None) -> None:
        """Append a line, and return when the operating system has it. Raises `OSError`.

        Args:
            make_line: Returns the line for a place in a file. It may be called for a second file.
            has_feedback: Whether the line's run has feedback.
            thread: The run's thread. A new process goes on in the file of that thread's last turn.
        """

        def line_with_room(written: Written, start: int) -> bytes:
            line = make_line(written, start)
            self._allowance -= len(line)
            if self._allowance < 0 or time.monotonic() > self._measure_at:
                self._require_free_space(len(line), has_feedback)
            return line

        with self._lock:
            # Taken out, as the garbage collector may end another run in the middle of this.
            file = self._open.pop(has_feedback, None)
            is_new = file is None or file.size == 0
            try:
                if file is None and thread is not None and not has_feedback:
                    file = self._file_of_last_turn(thread)
                while file is None or not file.append(line_with_room, self._file_bytes):
                    file = OpenFile.new(self._folder, has_feedback)
                    is_new = True
            finally:
                if file is not None:
                    self._open[has_feedback] = file
            if is_new and self._limit:
                self._prune(self._limit)
            if not file.is_due_for_indexing():
                return
            file.unindexed_bytes = file.unindexed_lines = 0
        index.update(Path(file.path))

    def _file_of_last_turn(self, thread: str) -> OpenFile | None:
        """Return the file that holds a thread's history, if it is among the latest."""
        files = [file for file in files_in(self._folder) if not file.holds_feedback]
        for file in files[:_FILES_TO_GO_ON_IN]:
            entries = index.entries_with("thread", thread, file.path)
            if entries:
                return OpenFile.after(max(entries))
        return None

    def _require_free_space(self, size: int, has_feedback: bool) -> None:
        """Raise if `size` more bytes would leave the application too little of its disk."""
        self._allowance = 0
        try:
            disk = shutil.disk_usage(self._folder)
        except FileNotFoundError:
            self._folder.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
            disk = shutil.disk_usage(self._folder)
        if disk.total == 0:  # Some network file systems do not say.
            spare = _MOST_LEFT_FREE
        else:
            reserve = min(_MOST_LEFT_FREE, int(disk.total * _SHARE_LEFT_FREE))
            spare = disk.free - size - reserve
            # Feedback is rare and cannot be had again, so it may use half of the reserve.
            if spare < 0 and not (has_feedback and -spare < reserve // 2):
                raise OSError(
                    errno.ENOSPC,
                    f"its disk is nearly full, with {disk.free / 2**20:,.0f} MB free. Recording "
                    "goes on when there is room: free some, or set Monitor(record_limit=...)",
                )
        # Other processes draw on the same space.
        self._allowance = min(spare // 64, _MOST_UNMEASURED_BYTES)
        self._measure_at = time.monotonic() + _MOST_UNMEASURED_SECONDS

    def _prune(self, limit: int) -> None:
        """Delete files until the rest, and the open ones when they are full, fit the limit."""
        room = limit - sum(max(self._file_bytes, file.size) for file in self._open.values())
        open_paths = {file.path for file in self._open.values()}
        try:
            files = [file for file in files_in(self._folder) if str(file.path) not in open_paths]
            room -= bytes_of_digests(self._folder)
        except OSError as error:
            log_fault(None, f"record_limit is not being kept: {error}")
            return
        with_feedback = [file for file in files if file.holds_feedback]
        others = [file for file in files if not file.holds_feedback]
        deleted_until = 0.0
        # The very latest runs stay in any case, since their feedback is still to come.
        for file in [*others[:1], *with_feedback, *others[1:]]:
            room -= file.size
            with contextlib.suppress(OSError):
                room -= index.index_of(file.path).stat().st_size
            if room < 0:
                self._delete(file)
                if not file.holds_feedback:
                    deleted_until = max(deleted_until, file.modified)
        if deleted_until:
            forget_threads(self._folder, idle_since=deleted_until)

    def _delete(self, file: StoreFile) -> None:
        with contextlib.suppress(OSError):  # Another process may be pruning too.
            file.path.unlink()
            if file.holds_feedback:
                reason = f"runs with feedback have filled record_limit, so {file.path} was deleted"
                log_fault(None, reason)
            for hidden in self._folder.glob(f".{file.path.stem}.*"):
                hidden.unlink()


def writer_for(folder: Path, limit: int | None) -> Writer:
    """Return this process's writer, so that a monitor for each request still shares a file."""
    return _writer_in(os.getpid(), folder, limit)


@functools.lru_cache(maxsize=4)
def _writer_in(pid: int, folder: Path, limit: int | None) -> Writer:
    return Writer(folder, limit)
