"""Finds the files, and turns each into text whatever its compression and encoding."""

import codecs
import contextlib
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
from culpable._text import one_line

Path: TypeAlias = str | os.PathLike[str]

_CHUNK = 1 << 18
_TRACE_FILE = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(://|::)")
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive: unpack it first",
    b"PAR1": "a Parquet file: export it as JSON first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it first",
    b"\xfd7zXZ": "compressed with xz: unpack it first",
    b"BZh9": "compressed with bzip2: unpack it first",
    b"SQLite format": "an SQLite database: export its traces as JSON first",
}


class Unreadable(InputError):
    """A file cannot be read any further."""


def files_in(paths: Iterable[Path]) -> list[str]:
    """The files under `paths`, each once. Raises `InputError` for a path that does not exist."""
    found: dict[str, str] = {}
    for path in [os.fspath(each) for each in paths]:
        if path == "-":
            found[path] = path
        elif os.path.isdir(path):
            for name in _files_under(path):
                found.setdefault(os.path.realpath(name), name)
        elif os.path.exists(path):
            found.setdefault(os.path.realpath(path), path)
        elif _URL.match(path):
            found |= {name: name for name in _files_at(path)}
        else:
            raise InputError(f"{one_line(path)}: no such file or folder")
    return list(found.values())


def _files_under(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:
        raise InputError(one_line(f"{error.filename}: {error.strerror}"))

    found = []
    for root, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if name[0] != "."]
        found += [os.path.join(root, name) for name in names if _is_trace_file(name)]
    return sorted(found)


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
    import importlib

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

    def __init__(self, path: str) -> None:
        self.name = "standard input" if path == "-" else one_line(path)
        self.path = path
        self.can_be_read_twice = not is_pipe(path)
        self._begun: Iterator[str] | None = None
        self._kept: IO[str] | None = None

    def head(self) -> str:
        """The first piece of the text, which `chunks` will give again."""
        chunks = self.chunks()
        try:
            first = next(chunks, "")
        except Unreadable as error:
            first, chunks = "", _Failed(error)
        if not self.can_be_read_twice:
            self._begun = itertools.chain([first], chunks)
        return first

    def keep(self, cleanup: contextlib.ExitStack) -> None:
        """Copies a pipe to a temporary file, which lasts until `cleanup` closes."""
        if not self.can_be_read_twice:
            import tempfile

            kept = tempfile.TemporaryFile("w+", encoding="utf-8", errors="surrogatepass")  # noqa: SIM115
            cleanup.enter_context(kept)
            try:
                kept.writelines(self.chunks())
                self._begun = None
            except Unreadable as error:
                self._begun = _Failed(error)
            self._kept, self.can_be_read_twice = kept, True

    def chunks(self) -> Iterator[str]:
        """The text in pieces. Newlines are `\\n`, and a non-UTF-8 byte is a lone surrogate."""
        if kept := self._kept:
            kept.seek(0)
            return itertools.chain(iter(lambda: kept.read(_CHUNK), ""), self._begun or ())
        return self._begun or self._read()

    def _read(self) -> Iterator[str]:
        try:
            with self._open() as file:
                read = getattr(file, "read1", file.read)
                yield from _decoded(_unpacked(iter(lambda: read(_CHUNK), b"")))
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


class _Failed(Iterator[str]):
    def __init__(self, error: Unreadable) -> None:
        self._error = error

    def __next__(self) -> str:
        raise self._error


def _with_start(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    start = b""
    while len(start) < 16 and (chunk := next(chunks, None)) is not None:
        start += chunk
    return start[:16], itertools.chain([start], chunks)


def _unpacked(chunks: Iterator[bytes]) -> Iterator[bytes]:
    start, chunks = _with_start(chunks)
    if not start.startswith(b"\x1f\x8b"):
        yield from chunks
        return
    # Not the gzip module, which drops the last good bytes of a file that is cut short.
    member = zlib.decompressobj(wbits=31)
    try:
        for data in chunks:
            while data := data.lstrip(b"\0") if member.eof else data:
                if member.eof:
                    member = zlib.decompressobj(wbits=31)
                yield member.decompress(data, _CHUNK)
                data = member.unused_data if member.eof else member.unconsumed_tail
        yield member.flush()
    except zlib.error as error:
        raise Unreadable(f"the gzip data is damaged ({error})") from None
    if not member.eof:
        raise Unreadable("the gzip data is cut short")


def _decoded(chunks: Iterator[bytes]) -> Iterator[str]:
    start, chunks = _with_start(chunks)
    for magic, what in _OTHER_FILES.items():
        if start.startswith(magic):
            raise Unreadable(f"it is {what}")
    # Four zero bytes are what a crash leaves, not UTF-32.
    encoding = json.detect_encoding(start) if any(start[:4]) else "utf-8"
    errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), True)
    try:
        yield from filter(None, map(decoder.decode, chunks))
        if text := decoder.decode(b"", True):
            yield text
    except UnicodeDecodeError as error:
        raise Unreadable(f"it is not valid {encoding} ({error.reason}): save it as UTF-8") from None
