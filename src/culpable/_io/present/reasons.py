"""What the runs of one cause gave as their reasons, as `score` and the report both say it."""

from culpable._model.scores import CauseCount
from culpable._model.text import counted, shortened

_SHOWN = 3


def reasons_of(cause: CauseCount, limit: int) -> list[str]:
    """The commonest reasons, each with its count unless all runs gave the same."""
    shown = cause.reasons[:_SHOWN]
    rest = cause.count - sum(each.count for each in shown)
    if not shown:
        caveat = " (an example: the reasons were not counted)" * (cause.count > 1)
        return [shortened(cause.reason, limit) + caveat] if cause.reason else []
    if len(shown) == 1 and not rest:
        return [shortened(shown[0].name, limit)] if shown[0].name else []
    lines = [
        f"{shortened(each.name, limit) or 'no reason given'} ({counted(each.count, 'run')})"
        for each in shown
    ]
    return [*lines, f"and {counted(rest, 'other run')}"] if rest else lines
