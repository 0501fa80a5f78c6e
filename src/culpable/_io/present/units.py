"""Durations, times, rates, reasons and lists of names, as every view words them."""

from collections.abc import Sequence
from datetime import UTC, datetime

from culpable._model.scores import CauseCount, Drift
from culpable._model.text import counted, shortened

_REASONS = 3


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return ""
    if milliseconds < 0.05:
        return "<0.1 ms"
    if milliseconds < 9.95:
        return f"{milliseconds:.1f} ms"
    if milliseconds < 999.5:
        return f"{milliseconds:.0f} ms"
    if milliseconds < 120_000:
        return f"{milliseconds / 1000:.1f} s"
    return f"{milliseconds / 60_000:.1f} min"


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


def rates_of(drift: Drift) -> list[str]:
    """How often a change was seen in the baseline, and now."""
    return [percent(count / max(total, 1)) for count, total in (drift.before, drift.after)]


def first_few(names: Sequence[str], most: int) -> str:
    """Some names by commas, and `...` for any after the first `most`."""
    if len(names) > most:
        names = [*names[:most], "..."]
    return ", ".join(names)


def see(run_ids: Sequence[str]) -> str:
    """The words that point to a few runs."""
    return f"see {' '.join(run_ids[:2])}"


def reasons_of(cause: CauseCount, limit: int) -> list[str]:
    """The commonest reasons of a cause, each with its count unless all runs gave the same."""
    shown = cause.reasons[:_REASONS]
    rest = cause.count - sum(reason.count for reason in shown)
    if not shown:
        lines = [shortened(cause.reason, limit)]
        if cause.reason and cause.count > 1:
            lines[0] += " (an example: the reasons were not counted)"
    elif len(shown) == 1 and not rest:
        lines = [shortened(shown[0].name, limit)]
    else:
        lines = [
            f"{shortened(reason.name, limit) or 'no reason given'} ({counted(reason.count, 'run')})"
            for reason in shown
        ]
        if rest:
            lines.append(f"and {counted(rest, 'other run')}")
    return [line for line in lines if line]
