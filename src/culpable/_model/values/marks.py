"""The placeholders that stand in a snapshot for what it does not hold."""

from typing import Literal, TypeAlias

from culpable._model.patterns import lazy_pattern
from culpable._model.record import Json

Mark: TypeAlias = Literal[
    "redacted", "cut", "cycle", "number", "bytes", "iterator", "object", "removed"
]

_PREFIX = "<culpable:"
_MARK = lazy_pattern(_PREFIX + r"([a-z]+)[ >]")


def mark(kind: Mark, detail: str = "") -> str:
    return f"{_PREFIX}{kind} {detail}>" if detail else f"{_PREFIX}{kind}>"


REDACTED = mark("redacted")


def is_marked(text: str) -> bool:
    """Whether a text is a placeholder, or has one in it."""
    return _PREFIX in text


def marks_in(value: Json) -> set[str]:
    """The kinds of placeholder anywhere in `value`. None means that the snapshot is whole."""
    found: set[str] = set()
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str):
            if _PREFIX in item:
                found.update(_MARK.findall(item))
        elif isinstance(item, dict):
            waiting += item
            waiting += item.values()
        elif isinstance(item, list):
            waiting += item
    return found
