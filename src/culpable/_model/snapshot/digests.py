"""Keyed hashes of secrets, by which another process can recognise a secret that it never saw.

A digest reads `16:3fa94c1d22b0`: the secret's length and its hash. A `+` after the length says that
the secret has spaces in it. The key is a file in the store, so a run that is copied out of the
store gives no way to test a guess.

A thread that has hidden a secret has one small file of digests, so a look-up costs the same however
large the store is, and no thread can crowd out another. Processes only append. The file's time is
that of the thread's last turn, and the file is deleted together with the runs of that age.
"""

import contextlib
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from culpable._model.patterns import lazy_pattern
from culpable._model.snapshot.known import forms_of
from culpable._model.snapshot.private_files import append_private

_KEY_FILE = "secrets.key"
_THREADS_FOLDER = ".secrets"
_KEY_BYTES = 64
_LONGEST = 4096
_SEARCHED_FULLY = 256
_DIGEST = lazy_pattern(r"([1-9][0-9]{0,3})(\+?):[0-9a-f]+")
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"


def read_key(folder: Path) -> bytes | None:
    """Return a store's key, or `None` if no run in it has hidden a secret."""
    try:
        with open(os.path.join(folder, _KEY_FILE), "rb", buffering=0) as file:
            key = file.read(_KEY_BYTES)
    except OSError:
        return None
    return key if len(key) == _KEY_BYTES else None


def create_key(folder: Path) -> bytes | None:
    """Return a store's new key, or `None` if the store cannot be written to."""
    try:
        # Processes that do this at once each append a key, and all then read the first.
        append_private(folder / _KEY_FILE, os.urandom(_KEY_BYTES // 2).hex().encode())
    except OSError:
        return None
    return read_key(folder)


class Digester:
    """Makes and recognises the digests of one thread, or of one run that has no thread."""

    def __init__(self, key: bytes, scope: str) -> None:
        # With the scope in it, one secret has unrelated digests in different threads.
        self._hash = hashlib.blake2b(_encoded(f"{scope}\0"), key=key, digest_size=6)
        self.tag = self._hash.hexdigest()
        """A name for the scope that does not give it away."""

    def digests_of(self, secrets: Iterable[str]) -> list[str]:
        """Return a digest for each form in which each secret may be written."""
        forms = [form for secret in secrets for form in forms_of(secret)]
        return sorted(self._digest(form) for form in forms if len(form) <= _LONGEST)

    def secrets_in(self, texts: Iterable[str], digests: Iterable[str]) -> Iterator[str]:
        """Yield the parts of `texts` that have one of these digests."""
        wanted: defaultdict[tuple[int, bool], set[str]] = defaultdict(set)
        for digest in digests:
            if parts := _DIGEST.fullmatch(digest):
                wanted[int(parts[1]), bool(parts[2])].add(digest.partition(":")[2])
        whole_texts = set(texts)
        words = {word for text in whole_texts for word in text.split()}
        for (length, has_spaces), hashes in wanted.items():
            for candidate in _parts_of(whole_texts if has_spaces else words, length):
                if self._hash_of(candidate) in hashes:
                    yield candidate

    def _digest(self, form: str) -> str:
        spaces = "" if form.split() == [form] else "+"
        return f"{len(form)}{spaces}:{self._hash_of(form)}"

    def _hash_of(self, text: str) -> str:
        hasher = self._hash.copy()
        hasher.update(_encoded(text))
        return hasher.hexdigest()


def _parts_of(texts: Iterable[str], length: int) -> Iterator[str]:
    """The parts of this length: all in a short text, and in a long one those between words."""
    between_words = re.compile(rf"{_WORD_START}(?=(.{{{length}}})(?![A-Za-z0-9]))", re.DOTALL)
    for text in texts:
        if len(text) > length + _SEARCHED_FULLY:
            yield from (match[1] for match in between_words.finditer(text))
        elif len(text) >= length:
            yield from (text[at : at + length] for at in range(len(text) - length + 1))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


class ThreadDigests:
    """One thread's digests, as they stood when this was made."""

    def __init__(self, store: Path, tag: str) -> None:
        """`store` is the store's folder. `tag` is the thread's keyed hash, in hexadecimal."""
        self._path = os.path.join(store, _THREADS_FOLDER, tag)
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
    for path in (store / _THREADS_FOLDER).glob("*"):
        with contextlib.suppress(FileNotFoundError):  # Pruned just now.
            yield path, path.stat()
