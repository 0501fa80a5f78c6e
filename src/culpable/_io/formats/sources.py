"""Finds the files that paths and URLs name, and gives each one's text."""

import contextlib
import functools
import importlib
import io
import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import IO, Any, TypeAlias

from culpable._io.formats.unpacking import Unreadable, text_in
from culpable._model.errors import InputError
from culpable._model.text import one_line

__all__ = ["Path", "Source", "Unreadable", "files_in", "is_pipe"]

Path: TypeAlias = str | os.PathLike[str]

_CHUNK = 1 << 18
_TRACE_FILE = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(://|::)")


def files_in(paths: Iterable[Path]) -> list[str]:
    """The files under `paths`, each once. Raises `InputError` for a path that does not exist."""
    found: dict[str, str] = {}
    for path in (os.fspath(path) for path in paths):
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
        self.name = "standard input" if path == "-" else one_line(name or path)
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
                    if len(head) >= _CHUNK:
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
                    yield from text_in(file)
                else:
                    yield from text_in(io.BufferedReader(file))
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
