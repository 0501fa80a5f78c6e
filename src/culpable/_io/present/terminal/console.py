"""Print rich's tables and trees, with recorded text kept as text."""

import io
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import TextIO, TypeAlias

from rich.cells import cell_len, set_cell_size
from rich.color import ColorSystem
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text
from rich.theme import Theme

from culpable._model.text import one_line

Blocks: TypeAlias = Iterable[RenderableType]
"""What a view gives: texts, tables and trees, one below the other."""
Cell: TypeAlias = RenderableType | list[str]
"""A table's cell. A list holds its lines."""

COLUMN_GAP = 2
UNLIMITED = 10**6

_NARROWEST = 30
_PIPE_WIDTH = 120
_THEME = Theme(
    {
        **dict.fromkeys(("cause", "attributed", "marked"), "bold red"),
        **dict.fromkeys(("secondary", "failed"), "red"),
        **dict.fromkeys(("suspect", "unexplained", "gap"), "yellow"),
        "bystander": "cyan",
        "passed": "green",
    }
)


class Terminal:
    """A stream to print on. A pipe gets no colour, and tables and trees at full width.

    Args:
        stream: Where to print. There need be none if only `lines` is wanted.
        wrap: Whether to fit long lines to the window.
    """

    def __init__(self, stream: TextIO | None = None, *, wrap: bool = True) -> None:
        self._stream = stream = stream or io.StringIO()
        is_tty = stream.isatty()
        self._has_colour = (
            is_tty and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        )
        self.wraps = wrap and (is_tty or "COLUMNS" in os.environ)
        self.width = _PIPE_WIDTH
        if self.wraps:
            self.width = max(shutil.get_terminal_size((_PIPE_WIDTH, 24)).columns, _NARROWEST)
        self._console = _console_on(stream, self.width if self.wraps else UNLIMITED)

    def print(self, blocks: Blocks) -> None:
        # `Console.print` leaves spaces at the ends of lines, and exits with 1 on a closed pipe.
        for line in self.lines(blocks):
            print(line, file=self._stream)

    def lines(self, blocks: Blocks) -> Iterator[str]:
        for block in blocks:
            yield from map(self._joined, self._console.render_lines(block, pad=False))

    def styled(self, text: str, style: str) -> str:
        """`text` in a style of the theme's or of rich's, if there is colour and such a style."""
        if not self._has_colour:
            return text
        found = self._console.get_style(style, default="none")
        return found.render(text, color_system=ColorSystem.STANDARD)

    def wrapped(self, text: str, width: int) -> list[str]:
        """`text`, escaped, in lines of at most `width` columns."""
        text = one_line(text)
        if cell_len(text) <= width:
            return [text]
        lines = Text(text).wrap(self._console, width, overflow="fold")
        return [line.plain.rstrip() for line in lines]

    def _joined(self, segments: list[Segment]) -> str:
        line = ""
        for text, style, _ in reversed(segments):
            if not line:
                text = text.rstrip()
            if style and self._has_colour and text.strip():
                text = style.render(text, color_system=ColorSystem.STANDARD)
            line = text + line
        return line


def _console_on(stream: TextIO, width: int | None = None) -> Console:
    """A rich console that reads no markup or emoji codes, and highlights nothing."""
    return Console(
        file=stream,
        width=width,
        height=width and 25,  # Without both, a dumb terminal is 80 wide.
        force_terminal=stream.isatty(),
        force_jupyter=False,
        theme=_THEME,
        markup=False,
        emoji=False,
        highlight=False,
    )


def live_line(stream: TextIO) -> Live:
    """Start a line that can be rewritten, and that is gone once it is stopped."""
    console = _console_on(stream)
    console.soft_wrap = True  # Warnings are printed above the line, and stay whole.
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    live.start()
    return live


def literal(text: str = "", style: str = "") -> Text:
    """`text` with its control characters escaped. It wraps where it must, and is never cut."""
    return Text(one_line(text), style, overflow="fold")


def clipped(text: str, width: int) -> str:
    """`text`, escaped and cut to `width` columns."""
    text = one_line(text[: 4 * width + 8])
    if cell_len(text) <= width:
        return text
    return set_cell_size(text, width - 3).rstrip() + "..."


def indented(block: RenderableType) -> Padding:
    return Padding(block, (0, 0, 0, 2), expand=False)


def more_than(shown: int, items: Sized) -> Blocks:
    """A line that counts the items that were not shown, if there are any."""
    if len(items) > shown:
        yield literal(f"  and {len(items) - shown:,} more; --json has all")


def table(rows: Iterable[Sequence[Cell]], *columns: Column) -> Table:
    """A table without borders, which wraps its cells and cuts none.

    Args:
        rows: The cells of each row.
        columns: The first columns, where they need a heading, a width or an alignment.
    """
    grid = Table(
        *columns,
        box=None,
        padding=(0, COLUMN_GAP, 0, 0),
        show_header=any(column.header for column in columns),
        header_style="dim",
        pad_edge=False,
    )
    for row in rows:
        grid.add_row(*map(_renderable, row))
    for column in grid.columns:
        column.overflow = "fold"
    return grid


def _renderable(cell: Cell) -> RenderableType:
    if isinstance(cell, list):
        return Group(*map(literal, cell))
    if isinstance(cell, str):
        return literal(cell)
    return cell


def section(heading: str, rows: Iterable[Sequence[Cell]], figures: int = 1) -> Blocks:
    """A heading over a table, of whose columns the first `figures` are aligned to the right."""
    columns = [Column(justify="right") for _ in range(figures)]
    return literal(heading, "dim"), indented(table(rows, *columns))
