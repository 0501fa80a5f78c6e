"""Runs for a terminal: one drawn as a tree, or many as a list."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich import box
from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text
from rich.tree import Tree

from culpable._io.present import highlight
from culpable._io.present.payload import lines_of
from culpable._io.present.prompts import marked_prompt
from culpable._io.present.step_rows import Row, facts_of, rows_of
from culpable._io.present.terminal import console
from culpable._io.present.terminal.console import Blocks, Terminal, clipped, indented, literal
from culpable._io.present.units import duration, moment
from culpable._model import Run, Verdict
from culpable._model.metadata import pairs_in
from culpable._model.sections import LABEL_WIDTH, summarize
from culpable._model.text import counted, one_line, shortened

_MOST_STEPS = 200
_ROOM = 2400
_SIDE_BY_SIDE = 76
_ACCUSED = ("cause", "secondary", "bystander", "suspect")
_ID_TAIL = 10
_ROOM_FOR_FINDING = 30
_HEADINGS = ("run", "started (UTC)", "status", "name", "steps", "took", "finding")
_ID, _STARTED, _STATUS, _NAME, _STEPS, _TOOK, _FINDING = range(7)


def run_view(verdict: Verdict, terminal: Terminal) -> Blocks:
    """The verdict, the tree, and the payloads around the cause or at both ends of the run."""
    run, cause = verdict.run, verdict.cause
    yield from _summary(verdict)
    yield from ("", _tree(verdict, deepest=terminal.width // 9), "")
    sides = highlight.of_verdict(verdict)
    if terminal.width >= _SIDE_BY_SIDE:
        yield _side_by_side(sides, run, terminal)
    else:
        yield from _one_below_the_other(sides, run, terminal, _ROOM)
    prompt = cause and marked_prompt(cause, run)
    if cause and prompt:
        yield from ("", literal(f"the prompt of {cause.agent}", "bold"))
        yield from (indented(literal(line)) for line in prompt.splitlines())
    if run.steps and terminal.wraps:
        yield from ("", literal("Add --step N for a step's checks and whole payloads.", "dim"))


def step_view(verdict: Verdict, index: int, terminal: Terminal) -> Blocks:
    """One step's checks, and its payloads uncut."""
    step = verdict.run.steps[index]
    yield literal("  ".join([f"{step.label} (step {index})", *facts_of(step)]), "bold")
    facts = {"source": step.source, "error": step.error, "raised at": step.error_source}
    rows = [(label, text) for label, text in facts.items() if text]
    for check in verdict.checks:
        if index in (check.step, check.consumer_step):
            line = f"{check.name} ({check.source})"
            if check.reason:
                line += f": {check.reason}"
            rows.append((check.status, line))
    yield from (_labelled(rows), "")
    yield from _one_below_the_other(highlight.of_step(index, verdict), verdict.run, terminal, None)


def history_view(verdicts: list[Verdict]) -> Blocks:
    """Each verdict that one run has had."""
    for number, verdict in enumerate(verdicts, 1):
        if number > 1:
            yield ""
        yield literal(f"verdict {number} of {len(verdicts)}", "bold")
        yield from _summary(verdict)


def _summary(verdict: Verdict) -> Blocks:
    run = verdict.run
    started, took = moment(run.started_at), duration(run.latency_ms)
    if started:
        started += " UTC"
    if started and took:
        started += f", took {took}"
    summary = summarize(verdict).with_facts(
        started=started,
        thread=shortened(run.thread or "", 400),
        tags=shortened(", ".join(run.tags), 400),
        metadata=shortened(", ".join(pairs_in(run.metadata)), 400),
        trace=shortened(run.trace_id or "", 400),
    )
    return literal(summary.heading, verdict.status), _labelled(summary.rows())


def _labelled(rows: Iterable[tuple[str, str]]) -> RenderableType:
    labels = Column(width=LABEL_WIDTH + 1 - console.COLUMN_GAP)  # As wide as `str` has them.
    return indented(console.table([(literal(label, "dim"), text) for label, text in rows], labels))


def _tree(verdict: Verdict, deepest: int) -> Tree:
    """The steps as a tree. Those below `deepest` are drawn at that depth, to leave them room."""
    title = literal(clipped(verdict.run.name, 100), "bold")
    is_likely = verdict.cause is not None and verdict.cause.basis == "suspected"
    cause_tag = "likely cause" if is_likely else "cause"
    if verdict.cause and verdict.cause.step is None:
        title.append(f"  <== {cause_tag}: input", "cause")
    parents = [Tree(title, guide_style="dim")]
    for row in rows_of(verdict, _MOST_STEPS, fold=True):
        del parents[min(row.depth, deepest) + 1 :]
        if row.left_out:
            parents[-1].add(literal(f"... {row.left_out:,} steps", "dim"))
        parents.append(parents[-1].add(_node(row, cause_tag)))
    return parents[0]


def _node(row: Row, cause_tag: str) -> RenderableType:
    name_style, tag = "bold", str(row.standing)
    if row.standing == "cause":
        tag = cause_tag
    if row.standing in _ACCUSED:
        name_style, tag = row.standing, f"<== {tag}"
    parts = [
        literal(clipped(f"{row.step.index} {row.step.label}", 80), name_style),
        literal(clipped(", ".join(facts_of(row.step)), 200), "dim"),
        literal(tag, row.standing),
    ]
    line = literal("  ").join(filter(None, parts))
    if not row.remark:
        return line
    return Group(line, indented(literal(shortened(row.remark, 300))))


def _side_by_side(sides: highlight.Sides, run: Run, terminal: Terminal) -> Table:
    width = (terminal.width - 3) // 2
    both = Table(box=box.MINIMAL, show_header=False, show_edge=False, pad_edge=False)
    both.border_style = "dim"
    both.add_row(*(Group(*_payload(side, run, terminal, width, _ROOM)) for side in sides))
    return both


def _one_below_the_other(
    sides: highlight.Sides, run: Run, terminal: Terminal, room: int | None
) -> Blocks:
    width = terminal.width if terminal.wraps else console.UNLIMITED
    first, second = (_payload(side, run, terminal, width, room) for side in sides)
    return *first, "", *second


def _payload(
    side: highlight.Side, run: Run, terminal: Terminal, width: int, room: int | None
) -> Iterator[Text]:
    yield literal(clipped(side.title(run), width), "bold")
    for line in lines_of(side.value(run), side.marks, room):
        indent = "  " * min(line.depth, width // 6)
        free = width - len(indent) - 4
        gutter, style = "  ", ""
        if line.marked:
            gutter, style = "> ", "marked"
        first, *rest = terminal.wrapped(line.key + line.text, free)
        yield literal(f"{gutter}{indent}{first}", style)
        yield from (literal(f"{gutter}{indent}  {text}", style) for text in rest)
        if line.note:
            first, *rest = terminal.wrapped(line.note, free)
            yield literal(f"  {indent}^ {first}", "secondary")
            yield from (literal(f"  {indent}  {text}", "secondary") for text in rest)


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
    """Return what a listing keeps of a verdict."""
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
    """Yield a table's lines, with the latest run last. A pipe gets every column, uncut.

    No cell wraps, so the lines are padded here. A table of rich's takes twenty times as long.
    """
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
    """Return the width of each column that there is room for."""
    widths = {at: max(cell_len(row[at]) for row in rows) for at in range(len(_HEADINGS))}
    if not terminal.wraps:
        return widths

    def room() -> int:
        return terminal.width - sum(widths.values()) - console.COLUMN_GAP * len(widths)

    longest = widths.pop(_FINDING)
    for at in (_TOOK, _STEPS, _NAME, _STARTED):
        if room() < _ROOM_FOR_FINDING:
            del widths[at]
    if room() >= len(_HEADINGS[_FINDING]):
        widths[_FINDING] = min(longest, room())
    else:  # A long id gives way, so that the line still fits.
        widths[_ID] += min(room() + console.COLUMN_GAP, 0)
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
    return (" " * console.COLUMN_GAP).join(cells).rstrip()
