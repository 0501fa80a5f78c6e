"""One file of a store that this process is adding lines to."""

import contextlib
import os
import socket
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Self, TypeAlias

from culpable._io.store import index
from culpable._io.store.earlier import PiecesByPlace
from culpable._io.store.pieces import Assembler
from culpable._io.store.sharing import json_on_one_line
from culpable._io.store.written import Written
from culpable._model.snapshot.private_files import FILE_MODE, FOLDER_MODE

MakeLine: TypeAlias = Callable[[Written, int], bytes]
"""Is given the pieces that a file holds and a place in it, and returns the line for that place."""

_APPEND = os.O_RDWR | os.O_APPEND | getattr(os, "O_BINARY", 0)
_LANDMARK = 200

if sys.platform == "win32":

    def _lock(descriptor: int) -> None:
        raise OSError("each process keeps to files of its own")
else:
    import fcntl

    def _lock(descriptor: int) -> None:
        # Not `lockf`, which a thread that reads the file would release by closing it.
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


class OpenFile:
    """A file that this process is adding to, and what it knows the file to hold.

    Another process of this machine may add to it too. Each locks it for one line, and neither waits
    for the other: whoever finds it locked, cut short or gone begins a new file.
    """

    def __init__(self, path: str, token: str) -> None:
        self.path = path
        self.size = 0
        self.unindexed_bytes = 0
        self.unindexed_lines = 0
        self._written = Written(token)
        self._is_ours = True
        """Whether this process began the file."""
        self._landmark = (0, b"")
        """The place and the beginning of the last line that we know of."""

    @classmethod
    def new(cls, folder: Path, holds_feedback: bool) -> Self:
        """Return a file with a new name, which its first line will create."""
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(seconds))
        token = os.urandom(4).hex() + _home_tag(folder)
        name = f"runs-{stamp}-{nanoseconds:09}-{token}"
        if holds_feedback:
            name += "-feedback"
        return cls(str(folder / f"{name}.jsonl"), token)

    @classmethod
    def after(cls, entry: index.Entry) -> Self | None:
        """Return another process's file, knowing the pieces of one line, or `None` if it cannot."""
        token = entry.path.stem.rpartition("-")[2]
        if not token.endswith(_home_tag(entry.path.parent)):
            return None
        file = cls(str(entry.path), token)
        file._is_ours = False
        try:
            with entry.path.open("rb") as raw:
                raw.seek(entry.start)
                text = raw.readline()
            if not text.endswith(b"\n"):
                return None  # Our line would run on from it.
            with contextlib.closing(PiecesByPlace(entry.path)) as pieces:
                line = pieces.line_at(entry.start)
                if (line.get("file"), line.get("at")) != (token, entry.start):
                    return None  # An earlier release wrote it, or it has been edited.
                assembler = Assembler(line, pieces)
                assembler.restore()
                for number, piece in assembler.pieces_used():
                    is_complete = number < entry.start or line.get("keep") is True
                    file._written.learn(number, json_on_one_line(piece), is_complete)
        except (OSError, ValueError, LookupError):
            return None
        file._note_last(entry.start, text)
        return file

    def is_due_for_indexing(self) -> bool:
        """Each update of an index has a fixed cost, so a few large lines wait for more."""
        if self.unindexed_bytes < index.UNINDEXED_BYTES:
            return False
        return self.unindexed_lines >= 256 or self.unindexed_bytes >= 8 * index.UNINDEXED_BYTES

    def append(self, make_line: MakeLine, most_bytes: int) -> bool:
        """Append a line, or return `False` if it must go to a new file. Raises `OSError`.

        Args:
            make_line: Makes the line.
            most_bytes: The size past which the file may grow only by its first line.
        """
        # Opened for each line: a descriptor would go on writing to a file that was deleted.
        descriptor = self._open()
        if descriptor is None:
            return False
        try:
            if not self._take_turn(descriptor):
                return False
            end = os.lseek(descriptor, 0, os.SEEK_END)
            line_break = b""
            if end != self.size:
                if end < self.size or not self._has_last_line(descriptor):
                    return False
                if _read(descriptor, end - 1, 1) != b"\n":
                    line_break = b"\n"  # A failed write, or somebody else, has left half a line.
            if self._written.is_full():
                self._written.forget()
            start = end + len(line_break)
            line = make_line(self._written, start)
            if end and start + len(line) > most_bytes:
                self._written.forget()
                return False
            rest = memoryview(line_break + line)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        except BaseException:
            self._written.forget()  # It has noted pieces that are not in the file.
            raise
        finally:
            os.close(descriptor)
        self._note_last(start, line)
        self.unindexed_bytes += len(line)
        self.unindexed_lines += 1
        return True

    def _open(self) -> int | None:
        """Return a descriptor, or `None` if the file has gone or is closed to us."""
        if self.size:
            try:
                return os.open(self.path, _APPEND)
            except (FileNotFoundError, PermissionError):
                return None
        try:
            return os.open(self.path, _APPEND | os.O_CREAT, FILE_MODE)
        except FileNotFoundError:
            Path(self.path).parent.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
            return os.open(self.path, _APPEND | os.O_CREAT, FILE_MODE)

    def _take_turn(self, descriptor: int) -> bool:
        """Lock the file until the descriptor is closed. Return whether we may write."""
        try:
            _lock(descriptor)
        except BlockingIOError:
            return self.size == 0  # Nobody else writes to a file that has no line yet.
        except OSError:  # The file system has no locks.
            return self._is_ours
        return True

    def _note_last(self, start: int, line: bytes) -> None:
        self.size = start + len(line)
        self._landmark = (start, line[:_LANDMARK])

    def _has_last_line(self, descriptor: int) -> bool:
        """Whether the file has only grown, and has not been cut short and written again."""
        start, beginning = self._landmark
        if not beginning:
            return True
        if _read(descriptor, start, len(beginning)) != beginning:
            return False
        return _read(descriptor, self.size - 1, 1) == b"\n"


def _home_tag(folder: Path) -> str:
    """Return the end of the token of each file that this machine begins in a folder.

    No other file is added to. A copy and its original would give one number to different pieces,
    and a lock need not hold between machines.
    """
    return f"{zlib.crc32(os.fsencode(f'{socket.gethostname()}:{folder}')):08x}"


def _read(descriptor: int, start: int, length: int) -> bytes:
    os.lseek(descriptor, start, os.SEEK_SET)
    return os.read(descriptor, length)
