"""Markdown in which recorded text stays text: it stands only in code spans and code blocks."""

import re
from collections.abc import Iterable

from culpable._model.text import one_line, shortened

_BACKTICKS = re.compile("`+")


def code(text: str, limit: int = 400) -> str:
    """Return `text` as a code span that nothing in it can end."""
    text = one_line(shortened(text, limit))
    ticks = _more_backticks_than(text, at_least=1)
    if len(ticks) > 1 or not text:
        text = f" {text} "
    return f"{ticks}{text}{ticks}"


def block(text: str, language: str = "text") -> str:
    """Return `text` as a code block that nothing in it can end."""
    lines = [one_line(line.expandtabs(4)) for line in text.replace("\r\n", "\n").split("\n")]
    fence = _more_backticks_than(text, at_least=3)
    return "\n".join([fence + language, *lines, fence])


def bullets(items: Iterable[str]) -> str:
    """Return a list of items that are Markdown already."""
    return "\n".join(f"- {item}" for item in items)


def _more_backticks_than(text: str, at_least: int) -> str:
    longest = max(map(len, _BACKTICKS.findall(text)), default=0)
    return "`" * max(at_least, longest + 1)
