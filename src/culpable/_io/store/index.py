"""Finds a run's lines in one file of the store, without reading the whole file.

Beside each large file stands a hidden SQLite database that gives the place of each line by its
run's id, thread and aliases. It only saves time. Whoever finds it missing, behind or damaged brings
it up to date, and whoever cannot write it searches the file instead.
"""

import contextlib
import json
import os
import re
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, TypeAlias

from culpable._model.snapshot.private_files import FILE_MODE
from culpable._runtime.forks import no_fork, reset_in_child

UNINDEXED_BYTES = 2**20
"""The end of a file is searched directly until it has grown this long."""

Field: TypeAlias = Literal["id", "thread", "alias"]

_BUSY_SECONDS = 0.05
_PROBE_SECONDS = 0.25
_TEXT = rb'"(?:[^"\\\n]++|\\.)*+"'
_ALIAS = re.compile(_TEXT)
_HEAD = re.compile(
    rb"(?:\xef\xbb\xbf)?"  # An editor may have put a byte order mark before the first line.
    rb'\{"culpable":\d+,"revision":(?P<revision>\d{1,19}),"id":(?P<id>%s),'
    rb'"thread":(?:null|(?P<thread>%s)),(?:"aliases":\[(?P<aliases>%s(?:,%s)*+)\],)?'
    % (_TEXT, _TEXT, _TEXT, _TEXT)
)
_TABLES = (
    "CREATE TABLE IF NOT EXISTS lines (field, value, start, id, revision,"
    " PRIMARY KEY (field, value, start)) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS last_line (start, end, beginning)",
)


class Entry(NamedTuple):
    """The place of one line. The greatest entry is the latest revision of the latest run."""

    run_id: str
    revision: int
    start: int
    path: Path


class _LastLine(NamedTuple):
    """The last line that an index covers. If the file no longer has it, the file was edited."""

    start: int
    end: int
    beginning: bytes


_NO_LINE = _LastLine(0, 0, b"")

_Row: TypeAlias = tuple[Field, bytes, int, bytes, bytes]
"""A field, its value, and the line's start, run id and revision. Bytes are as in the line."""


class _Probe:
    """Finds out whether SQLite works in a forked child.

    If one of the application's threads was inside SQLite at the fork, its locks stay held, and any
    use of it hangs. A child therefore first tries it in a thread that it can afford to lose.
    """

    def __init__(self) -> None:
        self._is_due = False
        self._has_passed = True
        reset_in_child(self, _Probe._doubt)

    def _doubt(self) -> None:
        self._is_due = True
        self._has_passed = False

    def passes(self) -> bool:
        if self._is_due:
            self._is_due = False
            thread = threading.Thread(target=self._use_each_lock, daemon=True)
            with contextlib.suppress(RuntimeError):  # No thread could be started.
                thread.start()
                thread.join(_PROBE_SECONDS)
        return self._has_passed

    def _use_each_lock(self) -> None:
        for name in (":memory:", os.devnull):
            with (
                contextlib.suppress(sqlite3.Error),
                contextlib.closing(sqlite3.connect(name)) as db,
            ):
                db.execute("SELECT random()")
        self._has_passed = True


_probe = _Probe()


def index_of(path: Path) -> Path:
    """Return where the index of a file of the store is kept."""
    return path.with_name(f".{path.stem}.sqlite")


def entries_with(field: Field, value: str, path: Path) -> list[Entry]:
    """Return the lines of a file whose run has this id, thread or alias."""
    text = json.dumps(value).encode()
    try:
        with path.open("rb") as file:
            rows, covered = _look_up(field, text, path, file)
            rows += _search(field, text, file, covered)
            if file.tell() - covered >= UNINDEXED_BYTES:
                update(path)
    except (FileNotFoundError, PermissionError):  # Pruned just now, or another user's.
        return []
    return _entries_of(rows, path)


def last_entries(path: Path, size: int) -> list[Entry]:
    """Return the lines that begin in the last `size` bytes of a file. Raises `OSError`."""
    with path.open("rb") as file:
        start = max(0, os.fstat(file.fileno()).st_size - size)
        rows, _ = _rows_after(_LastLine(start, start, b""), file)
    return _entries_of([row for row in rows if row[0] == "id"], path)


def _entries_of(rows: list[_Row], path: Path) -> list[Entry]:
    entries = []
    for _, _, start, run_id, revision in rows:
        with contextlib.suppress(ValueError, TypeError):
            entries.append(Entry(json.loads(run_id), int(revision), start, path))
    return entries


def update(path: Path) -> None:
    """Add a file's new lines to its index. A failure only leaves the work to the next search."""
    with contextlib.suppress(OSError, sqlite3.Error), path.open("rb", buffering=2**18) as file:
        # SQLite would make the file readable to everyone.
        with no_fork:
            os.close(os.open(index_of(path), os.O_WRONLY | os.O_CREAT, FILE_MODE))
        with _connected(path) as index:
            for table in _TABLES:
                index.execute(table)
            noted = _last_line(index)
        is_sound = _has_line(file, noted)
        rows, last = _rows_after(noted if is_sound else _NO_LINE, file)
        with _connected(path) as index:
            index.execute("BEGIN IMMEDIATE")
            if _last_line(index) != noted:
                return  # Somebody else was quicker.
            if not is_sound:
                index.execute("DELETE FROM lines")
            index.executemany("INSERT OR IGNORE INTO lines VALUES (?, ?, ?, ?, ?)", rows)
            index.execute("DELETE FROM last_line")
            index.execute("INSERT INTO last_line VALUES (?, ?, ?)", last)
            index.execute("COMMIT")


@contextlib.contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a file's index, which is deleted if it proves to be damaged.

    A connection must not cross a fork, so none outlives one use.
    """
    address = f"{index_of(path).as_uri()}?mode=rw"
    with no_fork:
        if not _probe.passes():
            raise sqlite3.OperationalError("SQLite did not survive a fork")
        index = sqlite3.connect(address, timeout=_BUSY_SECONDS, isolation_level=None, uri=True)
        try:
            with contextlib.closing(index):
                index.execute("PRAGMA synchronous = OFF")
                yield index
        except sqlite3.DatabaseError as error:
            # An operational error is a busy, read-only or full disk, or an index that is empty.
            if not isinstance(error, sqlite3.OperationalError):
                with contextlib.suppress(OSError):
                    index_of(path).unlink()
            raise


def _look_up(field: Field, text: bytes, path: Path, file: BinaryIO) -> tuple[list[_Row], int]:
    """Return the rows that the index has, and how many of the file's bytes it covers."""
    if os.fstat(file.fileno()).st_size < UNINDEXED_BYTES:
        return [], 0
    try:
        with _connected(path) as index:
            last = _last_line(index)
            query = "SELECT * FROM lines WHERE field = ? AND value = ?"
            rows = index.execute(query, (field, text)).fetchall()
    except sqlite3.Error:
        return [], 0
    if not _has_line(file, last):
        return [], 0
    return rows, last.end


def _last_line(index: sqlite3.Connection) -> _LastLine:
    row = index.execute("SELECT start, end, beginning FROM last_line").fetchone()
    if row is None:
        return _NO_LINE
    if [type(value) for value in row] != [int, int, bytes] or not 0 <= row[0] <= row[1]:
        raise sqlite3.DatabaseError("the index is damaged")
    return _LastLine(*row)


def _has_line(file: BinaryIO, line: _LastLine) -> bool:
    if line.end == 0:
        return True
    file.seek(line.start)
    if file.read(len(line.beginning)) != line.beginning:
        return False
    file.seek(line.end - 1)
    return file.read(1) == b"\n"


def _rows_after(last: _LastLine, file: BinaryIO) -> tuple[list[_Row], _LastLine]:
    """Return the rows of the whole lines that follow `last`, and the last of those lines."""
    rows: list[_Row] = []
    start, end, beginning = last
    file.seek(end)
    for line in file:
        if not line.endswith(b"\n"):
            break  # It is still being written.
        start, end, beginning = end, end + len(line), line[:100]
        rows += _rows_of(_HEAD.match(line), start)
    return rows, _LastLine(start, end, beginning)


def _search(field: Field, text: bytes, file: BinaryIO, start: int) -> list[_Row]:
    """Return the rows that an index would have for the lines from `start` on."""
    rows = []
    sought = text if field == "alias" else b',"%s":%s,' % (field.encode(), text)
    file.seek(start)
    while block := file.read(UNINDEXED_BYTES):
        block += file.readline()
        found = block.find(sought)
        while found >= 0:
            line_start = block.rfind(b"\n", 0, found) + 1
            for row in _rows_of(_HEAD.match(block, line_start), start + line_start):
                if row[:2] == (field, text):
                    rows.append(row)
            line_end = block.find(b"\n", found)
            if line_end < 0:
                break
            found = block.find(sought, line_end)
        start += len(block)
    return rows


def _rows_of(head: re.Match[bytes] | None, start: int) -> list[_Row]:
    if head is None:
        return []
    revision, run_id, thread, aliases = head.groups()
    rows: list[_Row] = [("id", run_id, start, run_id, revision)]
    if thread:
        rows.append(("thread", thread, start, run_id, revision))
    if aliases:
        rows += [("alias", alias, start, run_id, revision) for alias in _ALIAS.findall(aliases)]
    return rows
