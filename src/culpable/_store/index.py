"""Finds a run's lines in a file of the store, without reading the file through.

Beside a large file stands a hidden index, with the place and the first keys of each line. It only
saves time: whoever finds it missing, behind or wrong brings it up to date.
"""

import contextlib
import json
import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

UNINDEXED_BYTES = 2**20
"""So much of a file's end is searched as it is."""
FILE_MODE = 0o660
APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)

_TEXT = rb'"(?:[^"\\\n]|\\.)*+"'
_HEAD = rb'\{"culpable":\d+,"revision":\d+,"id":%s,"thread":(?:null|%s),' % (_TEXT, _TEXT)
_HEAD += rb'(?:"aliases":\[%s(?:,%s)*+\],)?' % (_TEXT, _TEXT)
_LINE = re.compile(_HEAD)
_ROW = re.compile(rb"(\d+) (\d+) (%s|-)\n" % _HEAD)


class Entry(NamedTuple):
    """A line of the store. The greatest is the latest revision of the latest run."""

    run_id: str
    revision: int
    start: int
    path: Path

    def line(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.start)
            return file.readline()


def index_of(path: Path) -> Path:
    return path.with_name(f".{path.stem}.index")


def entries_with(key: bytes, path: Path) -> list[Entry]:
    """The lines of a file that have `key` among their first keys."""
    found: list[tuple[int, bytes]] = []
    with contextlib.suppress(OSError, ValueError), _mapped(path) as data:
        covered = update(path, data)
        if covered:
            with _mapped(index_of(path)) as rows:
                matches = (_ROW.match(rows, start) for start in _lines_with(key, rows, 0))
                found += [(int(row[1]), row[3]) for row in matches if row]
        for start in _lines_with(key, data, covered):
            if (head := _LINE.match(data, start)) and key in head[0]:
                found.append((start, head[0]))
    entries = []
    for start, text in found:
        with contextlib.suppress(ValueError):
            keys = json.loads(text[:-1] + b"}")
            entries.append(Entry(keys["id"], keys["revision"], start, path))
    return entries


def keep_up(path: Path) -> None:
    """For a file's writer. A failure only leaves the work to the next search."""
    with contextlib.suppress(OSError, ValueError), _mapped(path) as data:
        update(path, data)


def update(path: Path, data: mmap.mmap) -> int:
    """Indexes the end of a file if that has grown long. Returns how many bytes the index covers."""
    covered = _covered(path, data) if len(data) >= UNINDEXED_BYTES else 0
    if len(data) - covered < UNINDEXED_BYTES:
        return covered
    rows, start = [b"\n"], covered  # The last row may be torn.
    while end := data.find(b"\n", start) + 1:
        head = _LINE.match(data, start)
        rows.append(b"%d %d %s\n" % (start, end, head[0] if head else b"-"))
        start = end
    try:
        with open(os.open(index_of(path), APPEND, FILE_MODE), "ab") as file:
            file.write(b"".join(rows))
    except OSError:  # A store may be read-only.
        return covered
    return start


def _covered(path: Path, data: mmap.mmap) -> int:
    with contextlib.suppress(OSError, ValueError):
        with _mapped(index_of(path)) as rows:
            last_end = rows.rfind(b"\n")
            if row := _ROW.match(rows, rows.rfind(b"\n", 0, last_end) + 1):
                start, end, head = int(row[1]), int(row[2]), row[3]
                is_there = head == b"-" or data[start : start + len(head)] == head
                if is_there and data[end - 1 : end] == b"\n":
                    return end
        index_of(path).unlink()  # The file has been edited.
    return 0


@contextlib.contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def _lines_with(key: bytes, data: mmap.mmap, start: int) -> Iterator[int]:
    """Where each line that holds `key` starts."""
    while (found := data.find(key, start)) >= 0:
        yield max(data.rfind(b"\n", start, found) + 1, start)
        if not (start := data.find(b"\n", found) + 1):
            return
