"""The wording of messages, and users' text made safe for a log line or a terminal."""

import difflib
from collections.abc import Iterable


def one_line(text: str) -> str:
    """Return `text` with newlines, control characters and direction overrides escaped."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() else char.encode("unicode_escape").decode() for char in text
    )


def shortened(text: str, limit: int) -> str:
    """Return `text`, cut to `limit` characters with `...` at the end if it is longer."""
    return text if len(text) <= limit else text[: limit - 3] + "..."


def quoted(value: object, limit: int = 120) -> str:
    """Return JSON data as it appears inside a message."""
    return shortened(repr(value), limit)


def counted(count: int, what: str) -> str:
    """Return a count with its noun: `1 run`, or `2,000 runs`."""
    return f"{count:,} {what}{'s' * (count != 1)}"


def either(options: Iterable[str]) -> str:
    """Return the options as `a, b or c`."""
    *most, last = options
    return f"{', '.join(most)} or {last}" if most else last


def error_text(error: BaseException) -> str:
    """Return `Type: message`, also for an exception whose `__str__` is broken."""
    try:
        message = shortened(str(error), 10_000).encode("utf-8", "backslashreplace").decode()
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def kind_of_error(text: str) -> str:
    """Return the type in what `error_text` gave, or `error` if the text names none."""
    kind = text.partition(":")[0]
    return kind if kind.isidentifier() else "error"


def is_misspelling(written: str, wanted: str) -> bool:
    """Whether two different names are near enough to have been meant as one."""
    one, other = (name.lower().replace("_", "").replace("-", "") for name in (written, wanted))
    if written == wanted or abs(len(one) - len(other)) > 1 or one[-1:].isdigit():
        return False
    return one == other or difflib.SequenceMatcher(None, one, other).ratio() >= 0.85


def unknown_name(what: str, name: str, known: Iterable[str], where: str) -> str:
    """Return the message for a name that matches nothing."""
    names = sorted(set(known))
    close = difflib.get_close_matches(name, names, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return one_line(f"No {what} named {name!r} {where}.{guess} Known: {', '.join(names) or 'none'}")
