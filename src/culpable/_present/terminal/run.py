"""One run, drawn for a terminal."""

from collections.abc import Iterator
from itertools import zip_longest

from culpable._model import Verdict
from culpable._model.verdict import summarize
from culpable._present import highlight
from culpable._present.payload import lines_of
from culpable._present.step_rows import Row, facts_of, outline
from culpable._present.terminal.console import Terminal, cells, clipped, padded, wrapped
from culpable._present.units import duration, moment
from culpable._text import shortened

_MOST_STEPS = 200
_ROOM = 2400
_ALL = 10**9
_SIDE_BY_SIDE = 76
_LABEL = 13
_ACCUSED = ("cause", "secondary", "bystander", "suspect")


def drawing(verdict: Verdict, terminal: Terminal) -> Iterator[str]:
    """The verdict, the tree, and the payloads around the cause or at both ends of the run."""
    run = verdict.run
    yield from summary(verdict, terminal)
    yield ""
    yield from _tree(verdict, terminal)
    yield ""
    if verdict.cause:
        sides = highlight.of_cause(verdict.cause, verdict)
    else:
        sides = highlight.Side(None, "input"), highlight.Side(None, "output")
    yield from _payloads(sides, verdict, terminal, _ROOM)
    if run.steps and not terminal.is_pipe:
        yield ""
        for line in wrapped("Add --step N for a step's checks and whole payloads.", terminal.width):
            yield terminal.paint(line, "dim")


def step_drawing(verdict: Verdict, index: int, terminal: Terminal) -> Iterator[str]:
    """One step: its checks, and its payloads uncut."""
    step = verdict.run.steps[index]
    for line in wrapped(
        "  ".join([f"{step.agent} (step {index})", *facts_of(step)]), terminal.width
    ):
        yield terminal.paint(line, "bold")
    if step.error:
        yield from _labelled("error", step.error, terminal)
    for check in verdict.checks:
        if index in (check.step, check.consumer_step):
            said = f"{check.name} ({check.source})" + (f": {check.reason}" if check.reason else "")
            yield from _labelled(check.status, said, terminal)
    yield ""
    yield from _payloads(highlight.of_step(index, verdict), verdict, terminal, _ALL)


def summary(verdict: Verdict, terminal: Terminal) -> Iterator[str]:
    """`str(verdict)`, with the run's own facts, fitted to the terminal."""
    run = verdict.run
    started, took = moment(run.started_at), duration(run.latency_ms)
    parts = summarize(verdict).with_facts(
        started=started and f"{started} UTC" + (took and f", took {took}"),
        thread=shortened(run.thread or "", 400),
        tags=shortened(", ".join(run.tags), 400),
        trace=shortened(run.trace_id or "", 400),
    )
    for line in wrapped(parts.heading, terminal.width):
        yield terminal.paint(line, verdict.status)
    for label, text in parts.rows():
        yield from _labelled(label, text, terminal)


def _labelled(label: str, text: str, terminal: Terminal) -> Iterator[str]:
    for line in wrapped(text, _ALL if terminal.is_pipe else terminal.width - _LABEL):
        yield terminal.paint(f"  {label}".ljust(_LABEL), "dim") + line
        label = ""


def _tree(verdict: Verdict, terminal: Terminal) -> Iterator[str]:
    title = clipped(verdict.run.name, terminal.width - 18)
    blames_input = verdict.cause is not None and verdict.cause.step is None
    yield terminal.paint(title, "bold") + terminal.paint(
        "  <== cause: input" * blames_input, "cause"
    )
    deepest = terminal.width // 9
    rails: list[str] = []
    for row in outline(verdict, _MOST_STEPS):
        del rails[row.depth :]
        indent = "".join(rails[:deepest])
        if row.left_out:
            yield terminal.paint(terminal.lines(f"{indent}│  ... {row.left_out:,} steps"), "dim")
        rails.append("   " if row.is_last else "│  ")
        branch = terminal.lines(indent + ("└─ " if row.is_last else "├─ "))
        yield from _row(row, branch, terminal.lines(indent + rails[-1]), terminal)


def _row(row: Row, branch: str, rail: str, terminal: Terminal) -> Iterator[str]:
    room = terminal.width - len(branch)
    tag = f"<== {row.standing}" if row.standing in _ACCUSED else row.standing
    name = clipped(f"{row.step.index} {row.step.agent}", min(room, 80))
    style = row.standing if row.standing in _ACCUSED else "bold"
    pieces = [terminal.paint(name, style)]
    tag_fits = cells(name) + 2 + len(tag) <= room
    left = room - cells(name) - 2 - (len(tag) + 2) * bool(tag and tag_fits)
    if left > 8 and (facts := clipped(", ".join(facts_of(row.step)), left)):
        pieces.append(terminal.paint(facts, "dim"))
    if tag and tag_fits:
        pieces.append(terminal.paint(tag, row.standing))
    yield terminal.paint(branch, "dim") + "  ".join(pieces)
    if tag and not tag_fits:
        yield terminal.paint(rail, "dim") + terminal.paint(tag, row.standing)
    if row.remark:
        for line in wrapped(shortened(row.remark, 300), room - 2):
            yield f"{terminal.paint(rail, 'dim')}  {line}"


def _payloads(
    sides: highlight.Exhibit, verdict: Verdict, terminal: Terminal, room: int
) -> Iterator[str]:
    beside = terminal.width >= _SIDE_BY_SIDE and room != _ALL
    width = (terminal.width - 3) // 2 if beside else terminal.width
    left, right = (list(_column(side, verdict, terminal, width, room)) for side in sides)
    if not beside:
        yield from (terminal.paint(*line) for line in [*left, ("", ""), *right])
        return
    width = max(cells(text) for text, _ in left)
    divider = terminal.paint(terminal.lines("│"), "dim")
    for (text, style), other in zip_longest(left, right, fillvalue=("", "")):
        cell = terminal.paint(padded(text, width), style)
        yield f"{cell} {divider} {terminal.paint(*other)}".rstrip()


def _column(
    side: highlight.Side, verdict: Verdict, terminal: Terminal, width: int, room: int
) -> Iterator[tuple[str, str]]:
    yield clipped(side.title(verdict.run), width), "bold"
    for line in lines_of(side.value(verdict.run), side.marks, room, whole=room == _ALL):
        gutter, style = ("> ", "marked") if line.marked else ("  ", "")
        indent = "  " * min(line.depth, width // 6)
        free = width - len(indent) - 4
        for number, text in enumerate(wrapped(line.key + line.text, free)):
            yield f"{gutter}{indent}{'  ' * bool(number)}{text}", style
        for number, text in enumerate(wrapped(line.note, free) if line.note else ()):
            yield f"  {indent}{'  ' if number else '^ '}{text}", "secondary"
