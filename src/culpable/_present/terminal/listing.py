"""Many runs, listed for a terminal."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from culpable._graph.prebuilt_agents import Workers
from culpable._model import Verdict
from culpable._present.terminal.console import Terminal, cells, clipped, padded, wrapped
from culpable._present.units import duration, moment
from culpable._text import one_line, shortened

_ID_TAIL = 10
_ROOM_FOR_FINDING = 30
_HEADINGS = ("run", "started (UTC)", "status", "name", "steps", "took", "finding")
_GIVEN_UP_IN_TURN = (5, 4, 3, 1)


class Entry(NamedTuple):
    """As little of a run as its line needs, since a store may hold millions."""

    id: str
    started_at: float | None
    status: str
    name: str
    steps: int
    latency_ms: float | None
    finding: str


def entry_of(verdict: Verdict) -> Entry:
    run, cause = verdict.run, verdict.cause
    if cause:
        agent, consumer = Workers(run).ends(cause, verdict)
        place = replace(cause, agent=agent, consumer=consumer).place
        finding = f"{place}: {cause.reason or cause.category}"
    else:
        finding = verdict.symptom or (str(verdict.gaps[0]) if verdict.gaps else "")
    name, finding = clipped(run.name, 24), shortened(finding, 200)
    return Entry(
        run.id, run.started_at, verdict.status, name, len(run.steps), run.latency_ms, finding
    )


def listing(entries: list[Entry], terminal: Terminal) -> Iterator[str]:
    """Oldest first, so that the latest is nearest the prompt. A pipe gets every column, uncut."""
    entries = sorted(entries, key=lambda entry: entry.started_at or 0)
    # Our ids begin with the time, so their ends tell them apart.
    tails_do = len({entry.id[-_ID_TAIL:] for entry in entries}) == len({e.id for e in entries})
    start = -_ID_TAIL if tails_do and not terminal.is_pipe else 0
    table = [_HEADINGS, *(_cells(entry, start) for entry in entries)]
    widths = {column: max(cells(row[column]) for row in table) for column in range(6)}
    for column in () if terminal.is_pipe else _GIVEN_UP_IN_TURN:
        if sum(widths.values()) + 2 * len(widths) + _ROOM_FOR_FINDING > terminal.width:
            del widths[column]
    left = terminal.width - sum(widths.values()) - 2 * len(widths)
    for row in table:
        pieces = {
            column: row[column].rjust(width) if column > 3 else padded(row[column], width)
            for column, width in widths.items()
        }
        pieces[2] = terminal.paint(pieces[2], row[2])
        finding = row[6] if terminal.is_pipe else clipped(row[6], left) if left > 3 else ""
        line = "  ".join([*pieces.values(), finding]).rstrip()
        yield terminal.paint(line, "dim" if row is _HEADINGS else "")
    statuses = Counter(entry.status for entry in entries).most_common()
    tally = ", ".join(f"{count:,} {status}" for status, count in statuses)
    total = f"{len(entries):,} run{'s' * (len(entries) != 1)}"
    yield ""
    yield from wrapped(f"{total}: {tally}. Add --run ID to draw one.", terminal.width)


def _cells(entry: Entry, id_start: int) -> tuple[str, ...]:
    return (
        one_line(entry.id[id_start:]),
        moment(entry.started_at) or "-",
        entry.status,
        entry.name,
        str(entry.steps),
        duration(entry.latency_ms) or "-",
        one_line(entry.finding),
    )
