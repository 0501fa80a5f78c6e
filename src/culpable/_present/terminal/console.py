"""What a terminal can show: its width, its characters and its colours."""

import os
import shutil
import unicodedata
from dataclasses import dataclass
from typing import Self, TextIO

from culpable._text import one_line

_NARROWEST = 30
_PIPE_WIDTH = 120
_COLOURS = {
    "bold": "1",
    "dim": "2",
    **dict.fromkeys(("cause", "attributed", "marked"), "1;31"),
    **dict.fromkeys(("secondary", "failed"), "31"),
    **dict.fromkeys(("suspect", "unexplained", "gap"), "33"),
    "bystander": "36",
    "passed": "32",
}
_PLAIN = str.maketrans("├└│─", "|`|-")


@dataclass(frozen=True)
class Terminal:
    width: int
    is_pipe: bool
    colour: bool
    unicode: bool

    @classmethod
    def behind(cls, stream: TextIO) -> Self:
        is_tty = stream.isatty()
        asks = is_tty or "COLUMNS" in os.environ
        width = shutil.get_terminal_size((_PIPE_WIDTH, 24)).columns if asks else _PIPE_WIDTH
        return cls(
            width=max(width, _NARROWEST),
            is_pipe=not asks,
            colour=is_tty and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb",
            unicode=(stream.encoding or "").lower().startswith("utf"),
        )

    def paint(self, text: str, style: str) -> str:
        code = _COLOURS.get(style) if self.colour and text.strip() else None
        return f"\x1b[{code}m{text}\x1b[0m" if code else text

    def lines(self, drawing: str) -> str:
        """Box-drawing characters, or ASCII in their place."""
        return drawing if self.unicode else drawing.translate(_PLAIN)


def cells(text: str) -> int:
    """How many columns printable text takes."""
    return len(text) if text.isascii() else sum(map(_cells, text))


def _cells(char: str) -> int:
    if unicodedata.category(char) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1


def padded(text: str, width: int) -> str:
    return text + " " * (width - cells(text))


def clipped(text: str, width: int) -> str:
    """`text` made safe, and cut to `width` columns."""
    text = one_line(text[: 4 * width + 8])
    return text if cells(text) <= width else text[: _fitting(text, 0, width - 3)] + "..."


def wrapped(text: str, width: int) -> list[str]:
    """`text` made safe, in lines of `width` columns that break at a space where one is near."""
    text, lines, start = one_line(text), [], 0
    while (end := max(_fitting(text, start, width), start + 1)) < len(text):
        space = text.rfind(" ", start + (end - start) // 2, end + 1)
        lines.append(text[start : space if space > start else end])
        start = space + 1 if space > start else end
    return [*lines, text[start:]]


def _fitting(text: str, start: int, width: int) -> int:
    for end in range(start, len(text)):
        if (width := width - _cells(text[end])) < 0:
            return end
    return len(text)
