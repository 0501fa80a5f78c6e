"""Many runs, listed for a terminal.

No cell wraps, so the lines are padded here. A table of rich's takes twenty times as long.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rich.cells import cell_len

from culpable._io.present.terminal.console import COLUMN_GAP, Terminal, clipped
from culpable._io.present.units import duration, moment
from culpable._model import Verdict
from culpable._model.text import counted, one_line, shortened

_ID_TAIL = 10
_ROOM_FOR_FINDING = 30
_HEADINGS = ("run", "started (UTC)", "status", "name", "steps", "took", "finding")
_STARTED, _STATUS, _NAME, _STEPS, _TOOK, _FINDING = range(1, 7)
_GIVEN_UP_IN_TURN = (_TOOK, _STEPS, _NAME, _STARTED)


class ListedRun(NamedTuple):
    """The fields of a run that its line needs. They are few, since a store may hold millions."""

    id: str
    started_at: float | None
    status: str
    name: str
    steps: int
    latency_ms: float | None
    finding: str


def entry_of(verdict: Verdict) -> ListedRun:
    """Returns what a listing keeps of a verdict."""
    run = verdict.run
    name, finding = clipped(run.name, 24), shortened(_finding(verdict), 200)
    return ListedRun(
        run.id, run.started_at, verdict.status, name, len(run.steps), run.latency_ms, finding
    )


def _finding(verdict: Verdict) -> str:
    cause = verdict.cause
    if cause:
        finding = f"{cause.place}: {cause.reason or cause.category}"
        if cause.basis == "suspected":
            return f"likely {finding}"
        return finding
    if verdict.gaps and not verdict.symptom:
        return str(verdict.gaps[0])
    return verdict.symptom or ""


def listing(entries: list[ListedRun], terminal: Terminal) -> Iterator[str]:
    """Yields a table's lines, with the latest run last. A pipe gets every column, uncut."""
    entries = sorted(entries, key=lambda entry: entry.started_at or 0)
    # Our ids begin with the time, so their ends tell them apart.
    ids = {entry.id for entry in entries}
    id_start = 0
    if terminal.wraps and len({each[-_ID_TAIL:] for each in ids}) == len(ids):
        id_start = -_ID_TAIL
    rows = [_cells(entry, id_start) for entry in entries]
    widths = _widths([_HEADINGS, *rows], terminal)
    yield terminal.styled(_line(_HEADINGS, widths, terminal), "dim")
    for row in rows:
        yield _line(row, widths, terminal)

    statuses = Counter(entry.status for entry in entries).most_common()
    tally = ", ".join(f"{count:,} {status}" for status, count in statuses)
    closing = f"{counted(len(entries), 'run')}: {tally}. Add --run ID to draw one."
    yield ""
    yield from terminal.lines([closing])


def _cells(entry: ListedRun, id_start: int) -> tuple[str, ...]:
    return (
        one_line(entry.id[id_start:]),
        moment(entry.started_at) or "-",
        entry.status,
        entry.name,
        str(entry.steps),
        duration(entry.latency_ms) or "-",
        one_line(entry.finding),
    )


def _widths(rows: list[tuple[str, ...]], terminal: Terminal) -> dict[int, int]:
    """Returns the width of each column that there is room for."""
    widths = {at: max(cell_len(row[at]) for row in rows) for at in range(len(_HEADINGS))}
    if not terminal.wraps:
        return widths

    def room() -> int:
        return terminal.width - sum(widths.values()) - COLUMN_GAP * len(widths)

    longest = widths.pop(_FINDING)
    for at in _GIVEN_UP_IN_TURN:
        if room() < _ROOM_FOR_FINDING:
            del widths[at]
    if room() >= len(_HEADINGS[_FINDING]):
        widths[_FINDING] = min(longest, room())
    else:  # A long id gives way, so that the line still fits.
        widths[0] += min(room() + COLUMN_GAP, 0)
    return widths


def _line(row: tuple[str, ...], widths: dict[int, int], terminal: Terminal) -> str:
    cells = []
    for at, width in widths.items():
        text = row[at]
        if terminal.wraps:
            text = clipped(text, width)
        padding = " " * (width - cell_len(text))
        if at == _STATUS:
            text = terminal.styled(text, text)
        if at in (_STEPS, _TOOK):
            cells.append(padding + text)
        else:
            cells.append(text + padding)
    return (" " * COLUMN_GAP).join(cells).rstrip()
