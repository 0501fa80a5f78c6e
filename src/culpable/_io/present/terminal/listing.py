"""Many runs, listed for a terminal."""

from collections import Counter
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from culpable._io.present.terminal.console import (
    COLUMN_GAP,
    Blocks,
    Terminal,
    clipped,
    column,
    literal,
    table,
)
from culpable._io.present.units import duration, moment
from culpable._model import Verdict
from culpable._model.text import counted, one_line, shortened

_ID_TAIL = 10
_ROOM_FOR_FINDING = 30
_HEADINGS = ("run", "started (UTC)", "status", "name", "steps", "took", "finding")
_STATUS, _NUMBERS, _FINDING = 2, (4, 5), 6
_GIVEN_UP_IN_TURN = (5, 4, 3, 1)
_ROWS_AT_ONCE = 500
"""rich holds a whole table in memory before it gives the first line."""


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
    run, cause = verdict.run, verdict.cause
    if cause:
        finding = f"{cause.place}: {cause.reason or cause.category}"
        if cause.basis == "suspected":
            finding = f"likely {finding}"
    else:
        finding = verdict.symptom or (str(verdict.gaps[0]) if verdict.gaps else "")
    name, finding = clipped(run.name, 24), shortened(finding, 200)
    return ListedRun(
        run.id, run.started_at, verdict.status, name, len(run.steps), run.latency_ms, finding
    )


def listing(entries: list[ListedRun], terminal: Terminal) -> Blocks:
    """A table of runs, with the latest nearest the prompt. A pipe gets every column, uncut."""
    entries = sorted(entries, key=lambda entry: entry.started_at or 0)
    # Our ids begin with the time, so their ends tell them apart.
    tails_do = len({entry.id[-_ID_TAIL:] for entry in entries}) == len({e.id for e in entries})
    rows = [_cells(entry, -_ID_TAIL if tails_do and terminal.wraps else 0) for entry in entries]
    widths = _widths([_HEADINGS, *rows], terminal)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        columns = [
            column("" if start else _HEADINGS[at], right=at in _NUMBERS, width=width)
            for at, width in widths.items()
        ]
        yield table(columns, (_fitted(row, widths) for row in rows[start : start + _ROWS_AT_ONCE]))
    statuses = Counter(entry.status for entry in entries).most_common()
    tally = ", ".join(f"{count:,} {status}" for status, count in statuses)
    yield from ("", literal(f"{counted(len(entries), 'run')}: {tally}. Add --run ID to draw one."))


def _widths(rows: list[tuple[str, ...]], terminal: Terminal) -> dict[int, int]:
    """The width of each column that there is room for."""
    widths = {at: max(cell_len(row[at]) for row in rows) for at in range(len(_HEADINGS))}
    if not terminal.wraps:
        return widths

    def room() -> int:
        return terminal.width - sum(widths.values()) - COLUMN_GAP * len(widths)

    longest = widths.pop(_FINDING)
    for at in _GIVEN_UP_IN_TURN:
        if room() < _ROOM_FOR_FINDING:
            del widths[at]
    return widths | {_FINDING: min(longest, room())} if room() >= len("finding") else widths


def _fitted(row: tuple[str, ...], widths: dict[int, int]) -> list[Text]:
    return [
        literal(clipped(row[at], width), row[at] if at == _STATUS else "")
        for at, width in widths.items()
    ]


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
