"""Putting questions to a judge."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class NoAnswer:
    """Why a judge gave no answer."""

    reason: str
    skipped: bool = False
    """It was never asked."""
    problem: str | None = field(default=None, compare=False)
    """What was wrong with its reply, if asking again may help."""
    overflow: BaseException | None = field(default=None, compare=False)
