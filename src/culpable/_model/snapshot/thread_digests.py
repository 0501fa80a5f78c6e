"""The digests of each thread's secrets, kept beside a store's runs.

A thread that has hidden a secret has one small file, so a look-up costs the same however large the
store is, and no thread can crowd out another. Processes only append. The file's time is that of the
thread's last turn, and the file is deleted together with the runs of that age.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from culpable._model.snapshot.private_files import append_private

_FOLDER = ".secrets"


class ThreadDigests:
    """One thread's digests, as they stood when this was made."""

    def __init__(self, store: Path, tag: str) -> None:
        """`store` is the store's folder. `tag` is the thread's keyed hash, in hexadecimal."""
        self._path = os.path.join(store, _FOLDER, tag)
        self.all: set[str] = set()
        with contextlib.suppress(OSError), open(self._path, "rb", buffering=0) as file:
            self.all = set(file.read().decode(errors="replace").split())

    def add(self, digests: Iterable[str]) -> None:
        """Keep these digests, and note that the thread is still in use."""
        new = set(digests) - self.all
        with contextlib.suppress(OSError):  # The run's own write fails too, and says so.
            if new:
                # The break comes first, so that a torn line cannot swallow this one.
                append_private(self._path, f"\n{' '.join(sorted(new))}".encode())
            elif self.all:
                os.utime(self._path)


def bytes_of_digests(store: Path) -> int:
    """Return how much room the threads' digests take in a store."""
    return sum(status.st_size for _, status in _files_in(store))


def forget_threads(store: Path, idle_since: float) -> None:
    """Delete the digests of the threads whose last turn came before this time."""
    for path, status in _files_in(store):
        if status.st_mtime < idle_since:
            with contextlib.suppress(OSError):  # Another process may be pruning too.
                path.unlink()


def _files_in(store: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for path in (store / _FOLDER).glob("*"):
        with contextlib.suppress(FileNotFoundError):  # Pruned just now.
            yield path, path.stat()
