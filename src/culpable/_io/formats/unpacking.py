"""Turns a file's bytes into text, through gzip if it is compressed."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterator

from culpable._model.errors import InputError

MAX_UNPACKED_BYTES = 128_000_000
MAX_UNPACKING_RATIO = 200
"""A gzip file is refused when it has unpacked to more than both of these."""

_CHUNK = 1 << 18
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


class Unreadable(InputError):
    """A file cannot be read any further."""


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


def text_in(file: io.BufferedReader) -> Iterator[str]:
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
