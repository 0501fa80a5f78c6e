"""One run, drawn for a terminal."""

from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from culpable._io.present import highlight
from culpable._io.present.payload import lines_of
from culpable._io.present.prompts import marked_prompt
from culpable._io.present.step_rows import Row, facts_of, rows_of
from culpable._io.present.terminal.console import (
    COLUMN_GAP,
    UNLIMITED,
    Blocks,
    Terminal,
    clipped,
    column,
    indented,
    literal,
    table,
)
from culpable._io.present.units import duration, moment
from culpable._model import Verdict
from culpable._model.metadata import pairs_in
from culpable._model.sections import summarize
from culpable._model.summary import LABEL_WIDTH
from culpable._model.text import shortened

_MOST_STEPS = 200
_ROOM = 2400
_SIDE_BY_SIDE = 76
_ACCUSED = ("cause", "secondary", "bystander", "suspect")


def run_view(verdict: Verdict, terminal: Terminal) -> Blocks:
    """The verdict, the tree, and the payloads around the cause or at both ends of the run."""
    yield from _summary(verdict)
    yield from ("", _tree(verdict, deepest=terminal.width // 9), "")
    if verdict.cause:
        sides = highlight.of_cause(verdict.cause, verdict)
    else:
        sides = highlight.Side(None, "input"), highlight.Side(None, "output")
    yield from _payloads(sides, verdict, terminal, whole=False)
    if verdict.cause and (prompt := marked_prompt(verdict.cause, verdict.run)):
        yield from ("", literal(f"the prompt of {verdict.cause.agent}", "bold"))
        yield from (indented(literal(line)) for line in prompt.splitlines())
    if verdict.run.steps and terminal.wraps:
        yield from ("", literal("Add --step N for a step's checks and whole payloads.", "dim"))


def step_view(verdict: Verdict, index: int, terminal: Terminal) -> Blocks:
    """One step's checks, and its payloads uncut."""
    step = verdict.run.steps[index]
    yield literal("  ".join([f"{step.label} (step {index})", *facts_of(step)]), "bold")
    rows = []
    if step.source:
        rows.append(("source", step.source))
    if step.error:
        rows.append(("error", step.error))
    if step.error_source:
        rows.append(("raised at", step.error_source))
    for check in verdict.checks:
        if index in (check.step, check.consumer_step):
            said = f"{check.name} ({check.source})" + (f": {check.reason}" if check.reason else "")
            rows.append((check.status, said))
    yield from (_labelled(rows), "")
    yield from _payloads(highlight.of_step(index, verdict), verdict, terminal, whole=True)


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
    summary = summarize(verdict).with_facts(
        started=started and f"{started} UTC" + (took and f", took {took}"),
        thread=shortened(run.thread or "", 400),
        tags=shortened(", ".join(run.tags), 400),
        metadata=shortened(", ".join(pairs_in(run.metadata)), 400),
        trace=shortened(run.trace_id or "", 400),
    )
    return literal(summary.heading, verdict.status), _labelled(summary.rows())


def _labelled(rows: Iterable[tuple[str, str]]) -> RenderableType:
    labels = column(width=LABEL_WIDTH + 1 - COLUMN_GAP)  # The text starts where `str` has it.
    return indented(table([labels, column()], ((literal(a, "dim"), b) for a, b in rows)))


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
    is_accused = row.standing in _ACCUSED
    tag = cause_tag if row.standing == "cause" else row.standing
    parts = [
        (clipped(f"{row.step.index} {row.step.label}", 80), row.standing if is_accused else "bold"),
        (clipped(", ".join(facts_of(row.step)), 200), "dim"),
        ("<== " * is_accused + tag, row.standing),
    ]
    line = literal("  ").join(literal(text, style) for text, style in parts if text)
    return Group(line, indented(literal(shortened(row.remark, 300)))) if row.remark else line


def _payloads(
    sides: highlight.Sides, verdict: Verdict, terminal: Terminal, *, whole: bool
) -> Blocks:
    beside = terminal.width >= _SIDE_BY_SIDE and not whole
    width = (terminal.width - 3) // 2 if beside else terminal.width
    if not (beside or terminal.wraps):
        width = UNLIMITED
    left, right = (_payload(side, verdict, terminal, width, whole) for side in sides)
    if not beside:
        return *left, "", *right
    both = Table(box=box.MINIMAL, show_header=False, show_edge=False, pad_edge=False)
    both.border_style = "dim"
    both.add_row(Group(*left), Group(*right))
    return (both,)


def _payload(
    side: highlight.Side, verdict: Verdict, terminal: Terminal, width: int, whole: bool
) -> Iterator[Text]:
    yield literal(clipped(side.title(verdict.run), width), "bold")
    for line in lines_of(side.value(verdict.run), side.marks, _ROOM, whole=whole):
        gutter, style = ("> ", "marked") if line.marked else ("  ", "")
        indent = "  " * min(line.depth, width // 6)
        free = width - len(indent) - 4
        for number, text in enumerate(terminal.wrapped(line.key + line.text, free)):
            yield literal(f"{gutter}{indent}{'  ' * bool(number)}{text}", style)
        if line.note:
            for number, text in enumerate(terminal.wrapped(line.note, free)):
                yield literal(f"  {indent}{'  ' if number else '^ '}{text}", "secondary")
