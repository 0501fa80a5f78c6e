"""Writing files that hold users' data, so that only their owner and group can read them."""

import os
import stat
from pathlib import Path

FILE_MODE = 0o660
FOLDER_MODE = 0o770


def write_private(path: str | os.PathLike[str], content: bytes) -> None:
    """Write a file that is as private as the store, creating its folder if need be.

    A file that is already there is replaced in one step, and never becomes more open than it was.
    A pipe or a device, such as `/dev/stdout`, is written to as it is.

    Args:
        path: Where to write. A symbolic link is followed.
        content: All that the file is to hold.
    """
    mode = FILE_MODE
    if os.path.exists(path):
        existing = os.stat(path).st_mode
        if not stat.S_ISREG(existing):
            Path(path).write_bytes(content)
            return
        mode &= existing
    target = Path(os.path.realpath(path))
    target.parent.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
    draft = target.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
        draft.replace(target)
    except OSError as error:
        error.filename = os.fspath(path)  # The user has never heard of the draft.
        raise
    finally:
        draft.unlink(missing_ok=True)


def append_private(path: str | os.PathLike[str], content: bytes) -> None:
    """Add to a private file in one write, so that processes can share it."""
    Path(path).parent.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, FILE_MODE), "ab") as file:
        file.write(content)
