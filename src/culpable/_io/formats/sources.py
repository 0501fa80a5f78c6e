"""Finds the files that paths and URLs name, and gives each one's text, through gzip if need be."""

import codecs
import contextlib
import functools
import gzip
import importlib
import io
import itertools
import json
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any, TypeAlias

from culpable._model.errors import InputError
from culpable._model.text import one_line

Path: TypeAlias = str | os.PathLike[str]

MAX_UNPACKED_BYTES = 128_000_000
MAX_UNPACKING_RATIO = 200
"""A gzip file is refused when it has unpacked to more than both of these."""

_CHUNK = 1 << 18
_HEAD = 1 << 18
_GZIP = b"\x1f\x8b"
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive: unpack it first, or convert an Inspect log with "
    "`inspect log convert --to json`",
    b"PAR1": "a Parquet file: export it as JSON first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it first",
    b"\xfd7zXZ": "compressed with xz: unpack it first",
    b"BZh9": "compressed with bzip2: unpack it first",
    b"SQLite format": "an SQLite database: export its traces as JSON first",
}
_TRACE_FILE = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(://|::)")


class Unreadable(InputError):
    """A file cannot be read any further."""


def files_in(paths: Iterable[Path]) -> list[str]:
    """The files under `paths`, each once. Raises `InputError` for a path that does not exist."""
    by_real_path: dict[str, str] = {}
    for path in (os.fspath(path) for path in paths):
        if path == "-":
            by_real_path[path] = path
        elif os.path.isdir(path):
            for name in _files_under(path):
                by_real_path.setdefault(os.path.realpath(name), name)
        elif os.path.exists(path):
            by_real_path.setdefault(os.path.realpath(path), path)
        elif _URL.match(path):
            by_real_path |= {name: name for name in _files_at(path)}
        else:
            raise InputError(f"{one_line(path)}: no such file or folder")
    return list(by_real_path.values())


def _files_under(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:
        raise InputError(one_line(f"{error.filename}: {error.strerror}"))

    files = []
    for root, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if name[0] != "."]
        files += [os.path.join(root, name) for name in names if _is_trace_file(name)]
    return sorted(files)


def _is_trace_file(name: str) -> bool:
    return not name.startswith(".") and bool(_TRACE_FILE.search(name))


def _files_at(url: str) -> list[str]:
    try:
        system, path = _fsspec().core.url_to_fs(url)
        if system.isfile(path):
            return [url]
        if not system.isdir(path):
            raise FileNotFoundError("no such file or folder")
        # Built on the URL as given, whose host and chained protocols `find` leaves out.
        base = path.rstrip("/")
        below = sorted(name.removeprefix(base) for name in system.find(path))
    except Exception as error:  # Each file system raises its own.
        raise InputError(one_line(f"{url}: {error}")) from error
    first, chain, rest = url.partition("::")
    return [
        f"{first.removesuffix('/')}/{name.lstrip('/')}{chain}{rest}"
        for name in below
        if "/." not in name and _is_trace_file(name)
    ]


def _fsspec() -> Any:
    try:
        return importlib.import_module("fsspec")
    except ImportError:
        raise ImportError("reading a URL needs fsspec: pip install fsspec") from None


def is_pipe(path: str) -> bool:
    """Whether `path` can be read once only: standard input, a named pipe or a device."""
    is_on_disk = os.path.isfile(path) or os.path.isdir(path)
    return path == "-" or (os.path.exists(path) and not is_on_disk)


class Source:
    """One file's text. A pipe can be read once only, unless it is kept."""

    def __init__(self, path: str, name: str | None = None) -> None:
        self.name = one_line(name or path)
        if path == "-":
            self.name = "standard input"
        self.path = path
        self.can_be_read_twice = not is_pipe(path)
        self._begun: Iterator[str] | None = None
        """The text of a pipe whose head has been read."""
        self._kept: IO[str] | None = None
        """The copy of a pipe."""
        self._length: int | None = None
        self._failure: Unreadable | None = None
        """Why a pipe could not be read to its end. `chunks` raises it in its turn."""

    def head(self) -> str:
        """The start of the text, which `chunks` will give again."""
        chunks = self.chunks()
        head = ""
        if self.can_be_read_twice:
            with contextlib.suppress(Unreadable):
                for chunk in chunks:
                    head += chunk
                    if len(head) >= _HEAD:
                        break
            return head
        try:
            head = next(chunks, "")  # A pipe may have no more to give yet.
        except Unreadable as error:
            self._failure = error
        self._begun = itertools.chain([head], chunks)
        return head

    def keep(self, cleanup: contextlib.ExitStack) -> None:
        """Copy a pipe to a temporary file, which lasts until `cleanup` closes."""
        if self.can_be_read_twice:
            return
        import tempfile

        kept = tempfile.TemporaryFile("w+", encoding="utf-8", errors="surrogatepass", newline="")  # noqa: SIM115
        cleanup.enter_context(kept)
        try:
            kept.writelines(self.chunks())
        except Unreadable as error:
            self._failure = error
        self._kept = kept
        self.can_be_read_twice = True

    def chunks(self) -> Iterator[str]:
        """The text in pieces. Raises `Unreadable` after the last that could be read."""
        if self._kept is not None:
            self._kept.seek(0)
            yield from iter(functools.partial(self._kept.read, _CHUNK), "")
        elif self._begun is not None:
            yield from self._begun
        else:
            yield from self._read_to_known_length()
        if self._failure is not None:
            raise self._failure

    def _read_to_known_length(self) -> Iterator[str]:
        """The text, as far as it went when it was first read to its end.

        A store may grow between two readings, and a run revised meanwhile would be read twice.
        """
        length = 0
        for chunk in self._read():
            if self._length is not None and length + len(chunk) >= self._length:
                yield chunk[: self._length - length]
                return
            length += len(chunk)
            yield chunk
        self._length = length

    def _read(self) -> Iterator[str]:
        try:
            with self._open() as file:
                if hasattr(file, "peek"):
                    yield from _text_in(file)
                else:
                    yield from _text_in(io.BufferedReader(file))
        except OSError as error:
            raise Unreadable(one_line(error.strerror or str(error))) from error

    def _open(self) -> contextlib.AbstractContextManager[Any]:
        if self.path == "-":
            if sys.stdin is None:
                raise Unreadable("it is closed")
            if hasattr(sys.stdin, "buffer"):
                return contextlib.nullcontext(sys.stdin.buffer)
            return io.BytesIO(sys.stdin.read().encode("utf-8", "surrogateescape"))
        if _URL.match(self.path) and not os.path.exists(self.path):
            file: contextlib.AbstractContextManager[Any] = _fsspec().open(self.path, "rb")
            return file
        return open(self.path, "rb")


def _text_in(file: io.BufferedReader) -> Iterator[str]:
    """The text of a binary file, in pieces. Raises `Unreadable` where it cannot go on.

    A byte that is not UTF-8 becomes a lone surrogate, so that only its own record is lost.
    """
    try:
        start = file.peek(16)
        pieces = _pieces_of(file)
        if start.startswith(_GZIP):
            packed = _CountedFile(file)
            unpacked = gzip.open(packed)  # type: ignore[call-overload]  # noqa: SIM115
            start = unpacked.peek(16)
            pieces = _within_the_limit(_pieces_of(unpacked), packed)
        _refuse_other_files(start)
        if start.startswith(b"\0\0\0\0"):  # A crash has left zeros, which say nothing of the rest.
            start = b""
        yield from codecs.iterdecode(pieces, json.detect_encoding(start), "surrogateescape")
    except EOFError:
        raise Unreadable("the gzip data is cut short") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise Unreadable(f"the gzip data is damaged ({error})") from None
    except UnicodeDecodeError as error:
        problem = f"it is not valid {error.encoding} ({error.reason}): save it as UTF-8"
        raise Unreadable(problem) from None


def _refuse_other_files(start: bytes) -> None:
    for signature, what in _OTHER_FILES.items():
        if start.startswith(signature):
            raise Unreadable(f"it is {what}")


def _pieces_of(stream: io.BufferedIOBase) -> Iterator[bytes]:
    while piece := stream.read1(_CHUNK):
        yield piece


class _CountedFile:
    """A packed file that counts the bytes that gzip takes, as a pipe cannot tell its position."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.count = 0
        self._file = file

    def read(self, size: int) -> bytes:
        # In small pieces, so that the count stays close to what has been unpacked.
        data = self._file.read(min(size, 8192))
        self.count += len(data)
        return data


def _within_the_limit(pieces: Iterator[bytes], packed: _CountedFile) -> Iterator[bytes]:
    """The pieces of a gzip file, unless it unpacks to far more than any log does.

    While the ratio is too high the pieces are held back, since parsing them would take many
    times their size in memory before the limit was reached.
    """
    size = 0
    held: list[bytes] = []
    for piece in pieces:
        size += len(piece)
        held.append(piece)
        if size <= MAX_UNPACKING_RATIO * packed.count:
            yield from held
            held.clear()
        elif size > MAX_UNPACKED_BYTES:
            raise Unreadable(
                f"it unpacks to more than {MAX_UNPACKED_BYTES:,} bytes and more than "
                f"{MAX_UNPACKING_RATIO} times its size, which is the limit: unpack it first"
            )
    yield from held
