"""Durations, times, rates and lists of names as text."""

from collections.abc import Sequence
from datetime import UTC, datetime


def duration(milliseconds: float | None) -> str:
    """A duration as text."""
    if milliseconds is None:
        return ""
    if milliseconds < 9.95:
        return f"{milliseconds:.1f} ms" if milliseconds >= 0.05 else "<0.1 ms"
    if milliseconds < 999.5:
        return f"{milliseconds:.0f} ms"
    seconds = milliseconds / 1000
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def moment(seconds: float | None) -> str:
    """A time in UTC, so that it reads the same wherever a report is opened."""
    if seconds is None:
        return ""
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"
    except (OverflowError, OSError, ValueError):
        return ""


def percent(rate: float) -> str:
    """A rate as a percentage, which is never 100% with a failure, nor 0% with a pass."""
    if rate in (0, 1):
        return f"{rate:.0%}"
    return f"{min(max(rate, 0.001), 0.999):.1%}"


def first_few(names: Sequence[str], most: int) -> str:
    """Some names by commas, and `...` for any after the first `most`."""
    if len(names) > most:
        names = [*names[:most], "..."]
    return ", ".join(names)
