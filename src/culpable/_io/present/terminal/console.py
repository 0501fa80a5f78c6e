"""Prints rich's tables and trees, with recorded text kept as text."""

import io
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import TextIO, TypeAlias

from rich.cells import cell_len, set_cell_size
from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text
from rich.theme import Theme

from culpable._model.text import one_line

Blocks: TypeAlias = Iterable[RenderableType]
"""What a view gives: texts, tables and trees, one below the other."""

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
    """A stream to print on. A pipe gets no colour, and tables and trees at full width."""

    def __init__(self, stream: TextIO | None = None, *, wrap: bool = True) -> None:
        """Takes no stream if only `lines` is wanted. `wrap=False` keeps long lines whole."""
        self._stream = stream = stream or io.StringIO()
        is_tty = stream.isatty()
        self._has_colour = (
            is_tty and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        )
        self.wraps = wrap and (is_tty or "COLUMNS" in os.environ)
        width = shutil.get_terminal_size((_PIPE_WIDTH, 24)).columns if self.wraps else _PIPE_WIDTH
        self.width = max(width, _NARROWEST)
        self._console = console_on(stream, self.width if self.wraps else UNLIMITED)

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
            text = text if line else text.rstrip()
            if style and self._has_colour and text.strip():
                text = style.render(text, color_system=ColorSystem.STANDARD)
            line = text + line
        return line


def console_on(stream: TextIO, width: int | None = None) -> Console:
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


def literal(text: str = "", style: str = "") -> Text:
    """`text` with its control characters escaped. It wraps where it must, and is never cut."""
    return Text(one_line(text), style, overflow="fold")


def clipped(text: str, width: int) -> str:
    """`text`, escaped and cut to `width` columns."""
    text = one_line(text[: 4 * width + 8])
    return text if cell_len(text) <= width else set_cell_size(text, width - 3).rstrip() + "..."


def indented(block: RenderableType) -> Padding:
    return Padding(block, (0, 0, 0, 2), expand=False)


def more_than(shown: int, items: Sized) -> Blocks:
    """A line that counts the items that were not shown, if there are any."""
    if len(items) > shown:
        yield literal(f"  and {len(items) - shown:,} more; --json has all")


def column(
    heading: str = "", *, right: bool = False, width: int | None = None, widest: int | None = None
) -> Column:
    """A column that wraps its cells and cuts none."""
    return Column(
        heading,
        justify="right" if right else "left",
        overflow="fold",
        width=width,
        max_width=widest,
    )


def table(columns: Sequence[Column], rows: Iterable[Sequence[RenderableType]]) -> Table:
    """A table without borders. It has a row of headings if any column has one."""
    grid = Table(
        *columns,
        box=None,
        padding=(0, COLUMN_GAP, 0, 0),
        show_header=any(each.header for each in columns),
        header_style="dim",
        pad_edge=False,
    )
    for row in rows:
        grid.add_row(*(literal(cell) if isinstance(cell, str) else cell for cell in row))
    return grid
