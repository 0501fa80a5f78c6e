"""The digests of each thread's secrets, in a few small files beside a store's runs.

Every turn of a thread looks its digests up, so that must cost the same however large the store is.
A thread belongs to one of 64 files, and each line there is a thread's tag followed by digests.
Processes only append. A file that is full becomes the `.old` one, in place of the one before.
"""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from culpable._model.snapshot.private_files import append_private

_FILES = 64
_MOST_BYTES = 128 * 1024
_FEWEST_BYTES = 512
_SHARE_OF_LIMIT = 20


class ThreadDigests:
    """One thread's digests, as they stood when this was made."""

    def __init__(self, folder: Path, limit: int | None, tag: str) -> None:
        """`limit` is the store's, in bytes. `tag` is the thread's keyed hash, in hexadecimal."""
        self._tag = tag
        self._path = os.path.join(folder, f".secrets-{int(tag, 16) % _FILES:02}")
        self._full_at = _MOST_BYTES
        if limit:
            share = int(limit) // (_SHARE_OF_LIMIT * 2 * _FILES)
            self._full_at = max(_FEWEST_BYTES, min(_MOST_BYTES, share))
        # In this order, a file that is renamed meanwhile is read twice and not missed.
        self._recent = self._read(self._path)
        self.all = self._recent | self._read(f"{self._path}.old")

    def add(self, digests: Iterable[str]) -> None:
        """Keep these digests, and save the thread's older ones from being dropped."""
        new = self.all.union(digests) - self._recent
        if not new:
            return
        # The break comes first, so that a torn line cannot swallow this one.
        line = f"\n{self._tag} {' '.join(sorted(new))}".encode()
        with contextlib.suppress(OSError):  # The run's own write fails too, and says so.
            size = append_private(self._path, line)
            # Only the write that filled it renames it, unless that process died first.
            size_before = size - len(line)
            if size_before < self._full_at <= size or size_before > 2 * self._full_at:
                os.replace(self._path, f"{self._path}.old")

    def _read(self, path: str) -> set[str]:
        try:
            with open(path, "rb", buffering=0) as file:
                content = file.read()
        except OSError:
            return set()
        digests: set[str] = set()
        for rest in content.split(f"\n{self._tag} ".encode())[1:]:
            line = rest.partition(b"\n")[0]
            digests.update(line.decode(errors="replace").split())
        return digests
