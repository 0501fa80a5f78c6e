"""The lock that lets one thread of one process at a time revise a stored run."""

import contextlib
import os
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from culpable._model.snapshot.private_files import FILE_MODE, FOLDER_MODE
from culpable._runtime.forks import new_reentrant_lock
from culpable._runtime.logs import Losses

_PATIENCE_SECONDS = 30.0

# The operating system's lock belongs to a whole process, so its threads take turns first.
_in_this_process = new_reentrant_lock()
_unlocked = Losses()

if sys.platform == "win32":
    import msvcrt

    def _try_to_lock(descriptor: int, byte: int) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _try_to_lock(descriptor: int, byte: int) -> None:
        # Not `flock`, which a child that is forked meanwhile would inherit and hold.
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)


@contextlib.contextmanager
def locked(folder: Path, run_id: str) -> Iterator[None]:
    """Hold the lock on a stored run, which is one byte of an empty file. It dies with the process.

    If it cannot be had, this warns and goes on: not to write would lose more.
    """
    folder.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
    with _in_this_process, contextlib.ExitStack() as cleanup:
        try:
            descriptor = _open_lock_file(folder / ".lock")
            cleanup.callback(os.close, descriptor)
            _wait_for_lock(descriptor, zlib.crc32(ascii(run_id).encode()) % 2**30)
        except OSError as error:
            what = f"{folder} was not locked, so feedback from two processes at once may be lost"
            _unlocked.note(what, str(error))
        yield


def _open_lock_file(path: Path) -> int:
    try:
        return os.open(path, os.O_RDWR)
    except FileNotFoundError:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, FILE_MODE)
    # It holds nothing, and every user who writes to the folder must be able to lock it.
    with contextlib.suppress(OSError):
        path.chmod(FILE_MODE)
    return descriptor


def _wait_for_lock(descriptor: int, byte: int) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            _try_to_lock(descriptor, byte)
            return
        except (BlockingIOError, PermissionError):
            if time.monotonic() > deadline:
                raise TimeoutError("another process holds its lock, and may be stopped") from None
        time.sleep(0.001)
